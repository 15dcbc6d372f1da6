{{- if .Values.devicePlugin.enabled }}
{{- $plugin := .Values.devicePlugin }}
{{- $unit := mul (regexFind "^[0-9]+" $plugin.unit) (ternary 1024 1 (hasSuffix "Gi" $plugin.unit)) }}
{{- $page := ternary 1024 2 (eq $plugin.pageSize "1Gi") }}
{{- if mod $unit $page }}
{{- fail (printf "devicePlugin.unit %s is no multiple of devicePlugin.pageSize %s: choose a unit of whole pages" $plugin.unit $plugin.pageSize) }}
{{- end }}
{{- if and (hasSuffix "Mi" $plugin.unit) (not (mod $unit 1024)) }}
{{- fail (printf "devicePlugin.unit is part of the resource's name, which has one spelling: write %dGi" (div $unit 1024)) }}
{{- end }}
{{- $selectors := $plugin.selectors }}
{{- if and $plugin.withoutRdma (or $selectors.cards $selectors.vendors $selectors.drivers $selectors.linkTypes) }}
{{- fail "devicePlugin.selectors choose cards, and devicePlugin.withoutRdma uses none: set only one of them" }}
{{- end }}
{{- $hugepages := dict (printf "hugepages-%s" $plugin.pageSize) (printf "%dMi" (mul $unit (add $plugin.units $plugin.spares))) }}
{{- $selector := dict "app.kubernetes.io/name" "tidepool" "app.kubernetes.io/instance" .Release.Name "app.kubernetes.io/component" "device-plugin" }}
{{- $labels := merge (dict) $selector (include "tidepool.labels" . | fromYaml) }}
{{- if and $plugin.priorityQuota (hasPrefix "system-" ($plugin.priorityClassName | default "")) }}
# It limits nothing, but GKE wants one.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "tidepool.fullname" . }}-critical-pods
  namespace: {{ .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote $plugin.priorityClassName }}]}
---
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "tidepool.fullname" . | trunc 49 | trimSuffix "-" }}-device-plugin
  namespace: {{ .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  # Two plugins must never share a node.
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {{- toYaml $labels | nindent 8 }}
    spec:
      # To raise the lock limit of tenants' processes, and to see which pools are still mounted.
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {{- merge (dict) $plugin.nodeSelector (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      {{- with $plugin.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with $plugin.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $plugin.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: device-plugin
          image: {{ include "tidepool.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/local/bin/rdma-device-plugin]
          args:
            - {{ printf "--hugepages-dir=%s" $plugin.hugepagesDir | quote }}
            - --unit={{ $plugin.unit }}
            - --units={{ int $plugin.units }}
            - --spares={{ int $plugin.spares }}
            - --registrations={{ int $plugin.registrations }}
            - --reclaim-after={{ int $plugin.reclaimAfterSeconds }}
            - --sysfs=/host/sys
            - --listen=0.0.0.0:9406
            {{- if $plugin.withoutRdma }}
            - --without-rdma
            {{- end }}
            {{- range $flag, $values := dict "card" $selectors.cards "vendor" $selectors.vendors "driver" $selectors.drivers "link-type" $selectors.linkTypes }}
            {{- range $values }}
            - {{ printf "--%s=%s" $flag . | quote }}
            {{- end }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9406}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          # The plugin holds the pages for its tenants, so they are on its books and not on theirs.
          resources: {{- merge (dict "requests" $hugepages "limits" (deepCopy $hugepages)) (include "tidepool.resources" $plugin.resources | fromYaml) | toYaml | nindent 12 }}
          securityContext:
            privileged: true
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # At the host's own path, which is the one that the kubelet is told.
            - {name: hugepages, mountPath: {{ quote $plugin.hugepagesDir }}}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources}
            - {name: records, mountPath: /var/lib/kubelet/plugins/tidepool-mempool}
            - {name: sysfs, mountPath: /host/sys, readOnly: true}
      volumes:
        - name: hugepages
          hostPath: {path: {{ quote $plugin.hugepagesDir }}, type: Directory}
        - name: device-plugins
          hostPath: {path: {{ $plugin.devicePluginDir | default (printf "%s/device-plugins" $plugin.kubeletDir) | quote }}, type: Directory}
        - name: pod-resources
          hostPath: {path: {{ printf "%s/pod-resources" $plugin.kubeletDir | quote }}, type: Directory}
        - name: records
          hostPath: {path: {{ printf "%s/plugins/tidepool-mempool" $plugin.kubeletDir | quote }}, type: DirectoryOrCreate}
        - name: sysfs
          hostPath: {path: /sys, type: Directory}
{{- end }}
