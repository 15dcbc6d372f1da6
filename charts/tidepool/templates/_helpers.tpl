{{- define "tidepool.fullname" -}}
{{- $name := contains "tidepool" .Release.Name | ternary .Release.Name (printf "%s-tidepool" .Release.Name) }}
{{- .Values.fullnameOverride | default $name | trunc 45 | trimSuffix "-" }}
{{- end }}

{{- define "tidepool.labels" -}}
{{- $ours := dict
      "app.kubernetes.io/name" "tidepool"
      "app.kubernetes.io/instance" .Release.Name
      "app.kubernetes.io/version" .Chart.AppVersion
      "app.kubernetes.io/managed-by" .Release.Service }}
{{- merge $ours .Values.commonLabels | toYaml }}
{{- end }}

{{/* The NetworkPolicies of every Cluster admit the operator by its name and component. */}}
{{- define "tidepool.operatorSelector" -}}
app.kubernetes.io/name: tidepool
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: operator
{{- end }}

{{- define "tidepool.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* These resources, with the limit on CPU raised to the request if that is more. */}}
{{- define "tidepool.resources" -}}
{{- $resources := deepCopy (. | default dict) }}
{{- $cores := dict }}
{{- range list "requests" "limits" }}
{{- $cpu := get (get $resources . | default dict) "cpu" | default 0 | toString }}
{{- $_ := set $cores . (hasSuffix "m" $cpu | ternary (divf (trimSuffix "m" $cpu) 1000) (float64 $cpu)) }}
{{- end }}
{{- if and $cores.limits (gt $cores.requests $cores.limits) }}
{{- $_ := set $resources.limits "cpu" $resources.requests.cpu }}
{{- end }}
{{- toYaml $resources }}
{{- end }}
