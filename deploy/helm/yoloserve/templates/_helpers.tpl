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

{{/* A host reads 8 cameras: CAMERAS_EACH in service/server/hub/cameras.py. */}}
{{- define "yoloserve.hostsPerPod" -}}
{{- $cameras := dig "camerasPerPod" (ternary 16 8 .Values.worker.gpu) .Values.worker | int }}
{{- if or (lt $cameras 8) (mod $cameras 8) }}
  {{- fail "worker.camerasPerPod must be 8, 16, 24 or so on, as one process reads 8 cameras" }}
{{- end }}
{{- div $cameras 8 }}
{{- end }}

{{/* The least and the most worker pods, which replicas and cameras share. */}}
{{- define "yoloserve.podLimits" -}}
{{- $worker := .Values.worker }}
{{- $camerasPerPod := include "yoloserve.hostsPerPod" . | mul 8 }}
{{- /* Cameras that only a Secret or a file names cannot be counted here. */}}
{{- $listed := len (ternary .Values.settings.cameras dict (kindIs "map" .Values.settings.cameras)) }}
{{- $cameras := dict "min" $listed "max" (dig "maxCameras" 0 $worker | max $listed) }}
{{- range $end, $count := $cameras }}
{{- $replicas := get $.Values.autoscaling (print $end "_replicas") }}
{{ $end }}Replicas: {{ maxf (divf $replicas $worker.replicasPerPod) (divf $count $camerasPerPod) | ceil | int }}
{{- end }}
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
