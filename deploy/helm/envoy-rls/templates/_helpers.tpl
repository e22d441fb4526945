{{- define "envoy-rls.name" -}}
{{- ternary .Release.Name (printf "%s-envoy-rls" .Release.Name) (contains "envoy-rls" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "envoy-rls.selector" -}}
app.kubernetes.io/name: envoy-rls
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "envoy-rls.metadata" -}}
name: {{ include "envoy-rls.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "envoy-rls.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
  helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}
