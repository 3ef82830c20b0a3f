{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "yoloserve.name" . }}
  labels:
    {{- merge (include "yoloserve.labels" . | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  # Every pod's /metrics speaks for the whole cluster, so only one pod of each is scraped.
  selector:
    matchLabels:
      {{- include "yoloserve.selector" . | nindent 6 }}
      ray.io/node-type: head
  podMetricsEndpoints:
    - port: serve
      path: /metrics
      interval: {{ .Values.podMonitor.interval }}
      {{- with .Values.apiKey.secretName }}
      authorization:
        type: Bearer
        credentials:
          name: {{ quote . }}
          key: {{ $.Values.podMonitor.secretKey | default $.Values.apiKey.secretKey | quote }}
      {{- end }}
{{- end }}
