{{/* KubeRay allows 47 characters, as it adds suffixes of its own. */}}
{{- define "yoloserve.name" -}}
{{ .Release.Name | trunc 47 | trimSuffix "-" }}
{{- end }}

{{/* Not app.kubernetes.io/name, by which KubeRay's head Service selects its pod. */}}
{{- define "yoloserve.selector" -}}
app.kubernetes.io/part-of: yoloserve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "yoloserve.labels" -}}
{{ include "yoloserve.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* The worker pods that a number of replicas needs. Takes (list $ replicas). */}}
{{- define "yoloserve.pods" -}}
{{ divf (last .) (first .).Values.worker.replicasPerPod | ceil | int }}
{{- end }}

{{/* Empty if the pods are left with the accounts that KubeRay and Kubernetes give them. */}}
{{- define "yoloserve.serviceAccount" -}}
{{- with .Values.serviceAccount }}
{{- .name | default (ternary (include "yoloserve.name" $) "" .create) }}
{{- end }}
{{- end }}

{{/* A value, quoted, for a field that takes only strings. `quote` alone writes 1000000 as 1e+06. */}}
{{- define "yoloserve.string" -}}
{{ kindIs "string" . | ternary . (toJson .) | quote }}
{{- end }}
