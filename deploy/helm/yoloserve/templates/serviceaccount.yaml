{{- if (.Values.serviceAccount).create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "yoloserve.serviceAccount" . | quote }}
  labels:
    {{- include "yoloserve.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- range $name, $value := . }}
    {{ quote $name }}: {{ include "yoloserve.string" $value }}
    {{- end }}
  {{- end }}
{{- end }}
