{{- $name := include "tidepool.fullname" . }}

{{- /* A role and its binding. Takes the root, a name, a namespace (none for the whole cluster) and rules. */}}
{{- define "tidepool.grant" }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" .name "labels" (include "tidepool.labels" .root | fromYaml) }}
{{- if .namespace }}{{ $_ := set $metadata "namespace" .namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- include .rules .root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "tidepool.fullname" .root }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}

{{- /* It writes a Cluster's two Secrets, and reads none. The reply to a patch would show one, so it may not patch. */}}
{{- define "tidepool.clusterRules" -}}
- {apiGroups: [tidepool.dev], resources: [clusters], verbs: [get, list, watch, patch]}
- {apiGroups: [tidepool.dev], resources: [clusters/status, applications/status], verbs: [patch]}
- {apiGroups: [tidepool.dev], resources: [applications], verbs: [get, list, watch, create, delete]}
- {apiGroups: [""], resources: [pods], verbs: [get, create, patch, delete]}
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch]}
- {apiGroups: [""], resources: [secrets], verbs: [create, update]}
- {apiGroups: [""], resources: [services, persistentvolumeclaims], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, patch]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- if eq .Values.reach "port-forward" }}
- {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
{{- end }}
{{- end }}

{{- define "tidepool.allocatorRules" -}}
- {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
- {apiGroups: [tidepool.dev], resources: [queues], verbs: [list, watch]}
- {apiGroups: [tidepool.dev], resources: [queues/status], verbs: [patch]}
{{- end }}

{{- define "tidepool.leaseRules" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "tidepool.fullname" . }}], verbs: [get, update]}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "tidepool.fullname" . }}-root-key], verbs: [get]}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tidepool.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- include "tidepool.grant" (dict "root" . "name" (print $name "-lease") "namespace" .Release.Namespace "rules" "tidepool.leaseRules") }}
{{- include "tidepool.grant" (dict "root" . "name" (print $name "-allocator") "rules" "tidepool.allocatorRules") }}
{{- range .Values.watchNamespaces | default (list "") }}
{{- include "tidepool.grant" (dict "root" $ "name" (print $name "-clusters") "namespace" . "rules" "tidepool.clusterRules") }}
{{- end }}
{{- /* Whoever may create a Cluster or an Application may create pods, so the rest of edit gives no further power. */}}
{{- range $role := list "view" "edit" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-{{ $role }}
  labels:
    {{- include "tidepool.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - {apiGroups: [tidepool.dev], resources: [clusters, applications], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  {{- if eq $role "edit" }}
  - {apiGroups: [tidepool.dev], resources: [clusters, applications], verbs: [create, update, patch, delete, deletecollection]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, create]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list]}
  - {apiGroups: [""], resources: [pods/exec, pods/portforward], verbs: [get, create]}
  {{- end }}
{{- end }}
{{- range $queue, $subjects := .Values.queueViewers }}
{{- $metadata := dict "name" (print $name "-queue-" $queue) "labels" (include "tidepool.labels" $ | fromYaml) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  - {apiGroups: [tidepool.dev], resources: [queues], resourceNames: [{{ quote $queue }}], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $metadata.name }}}
subjects: {{- toYaml $subjects | nindent 2 }}
{{- end }}
