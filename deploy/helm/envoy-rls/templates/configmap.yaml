{{- if eq (empty .Values.rules) (empty .Values.rulesConfigMap) }}
{{- fail "set either rules or rulesConfigMap" }}
{{- end }}
{{- with .Values.rules }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "envoy-rls.metadata" $ | nindent 2 }}
data:
  {{- range $name, $text := . }}
  {{- if not (kindIs "string" $text) }}
  {{- fail (printf "rules.%s must be the text of a file: write | after its name, or escape the dot in --set-file" $name) }}
  {{- end }}
  {{- end }}
  {{- toYaml . | nindent 2 }}
{{- end }}
