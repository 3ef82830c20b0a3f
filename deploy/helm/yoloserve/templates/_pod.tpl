{{/* What the head's and the workers' pods share. */}}

{{/* Takes (list $ group), where group is .Values.head or .Values.worker. */}}
{{- define "yoloserve.podMetadata" -}}
{{- $root := first . -}}
labels:
  {{- include "yoloserve.selector" $root | nindent 2 }}
annotations:
  {{- range $name, $value := (last .).podAnnotations }}
  {{ quote $name }}: {{ include "yoloserve.string" $value }}
  {{- end }}
  {{- /*
  A changed pod makes KubeRay start a new cluster beside the old. Without this it would restart
  the replicas in place for a new model, and ignore new limits on the number of workers.
  */}}
  checksum/serve-config: {{ include "yoloserve.serveConfig" $root | sha256sum }}
  checksum/pod-limits: {{ include "yoloserve.podLimits" $root | sha256sum }}
  {{- /* KubeRay leaves tolerations out when it compares pods. */}}
  checksum/tolerations: {{ list $root.Values.head.tolerations $root.Values.worker.tolerations | toJson | sha256sum }}
{{- end }}

{{/* Takes (list $ group) too. */}}
{{- define "yoloserve.podSpec" -}}
{{- /* A Service named yoloserve would otherwise set YOLOSERVE_PORT=tcp://... */ -}}
enableServiceLinks: false
terminationGracePeriodSeconds: 100
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with include "yoloserve.serviceAccount" (first .) }}
serviceAccountName: {{ quote . }}
{{- end }}
{{- with (last .).initContainers }}
initContainers:
  {{- range . }}
  {{- /* Each is as restricted as Ray's container, unless it says otherwise. */}}
  - {{ mergeOverwrite (include "yoloserve.securityContext" $ | fromYaml) . | toJson }}
  {{- end }}
{{- end }}
{{- range $field, $value := pick (last .) "affinity" "nodeSelector" "runtimeClassName" "tolerations" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "yoloserve.securityContext" -}}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "yoloserve.fixedEnv" -}}
# The same as FAST in service/ray/local.py.
RAY_SERVE_ENABLE_HA_PROXY: "1"
RAY_SERVE_THROUGHPUT_OPTIMIZED: "1"
RAY_SERVE_HAPROXY_TUNE_BUFSIZE: "262144"
RAY_SERVE_HAPROXY_METRICS_ENABLED: "0"
RAY_worker_niceness: "0"
RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS: "1"
# HAProxy with our rules for overload.
RAY_SERVE_HAPROXY_BINARY_PATH: /opt/venv/bin/yoloserve-haproxy
# On SIGTERM Ray drains the node for this long, which is just under the pod's grace period.
RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S: "90"
RAY_USAGE_STATS_ENABLED: "0"
YOLOSERVE_CACHE_DIR: /cache
{{- if .Values.worker.gpu }}
# Without `video`, NVIDIA's runtime leaves out the libraries of the GPU's decoders.
NVIDIA_DRIVER_CAPABILITIES: compute,utility,video
{{- end }}
{{- with include "yoloserve.allowedHosts" . }}
YOLOSERVE_ALLOWED_HOST: {{ quote . }}
{{- end }}
{{- with .Values.settings.cors_origin }}
# The proxy does not see the application's arguments.
YOLOSERVE_CORS_ORIGIN: {{ join "," . | quote }}
{{- end }}
{{- end }}

{{- define "yoloserve.container" -}}
image: {{ .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
{{ include "yoloserve.securityContext" . }}
{{- /* These ask Ray's agent and not a replica, so no engine build is too long for them. */}}
startupProbe:
  httpGet: {path: /api/healthz, port: 52365}
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 120
livenessProbe:
  httpGet: {path: /api/healthz, port: 52365}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 12
env:
  {{- range $name, $value := mergeOverwrite (include "yoloserve.fixedEnv" . | fromYaml) .Values.env }}
  - name: {{ $name }}
    value: {{ include "yoloserve.string" $value }}
  {{- end }}
  {{- $receivers := dict "YOLOSERVE_WEBHOOK" .Values.webhooks "YOLOSERVE_WEBHOOK_SECRET" .Values.webhookSecret "YOLOSERVE_MQTT" .Values.mqtt }}
  {{- range $name, $source := dict "YOLOSERVE_API_KEY" .Values.apiKey "YOLOSERVE_ADMIN_KEY" .Values.adminKey "YOLOSERVE_CAMERA" .Values.cameraAddresses "YOLOSERVE_STORE" .Values.store | merge $receivers }}
  {{- if $source.secretName }}
  - name: {{ $name }}
    valueFrom:
      secretKeyRef:
        name: {{ quote $source.secretName }}
        key: {{ quote $source.secretKey }}
  {{- end }}
  {{- end }}
{{- end }}

{{/* The worker's resources, with one whole GPU unless they name a part of one. */}}
{{- define "yoloserve.workerResources" -}}
{{- $resources := deepCopy .resources }}
{{- $parts := list }}
{{- range $name, $count := $resources.limits }}
  {{- if regexMatch `^nvidia\.com/(mig-.*|gpu\.shared)$` $name }}
    {{- $parts = append $parts (toString $count) }}
  {{- end }}
{{- end }}
{{- if and $parts (ne (join "+" $parts) "1") }}
  {{- fail "worker.resources.limits must name one GPU slice, with a count of 1, as a pod uses only one" }}
{{- end }}
{{- if and .gpu (not $parts) }}
  {{- $resources = merge (dict "limits" (dict "nvidia.com/gpu" 1)) $resources }}
{{- end }}
{{- toYaml $resources }}
{{- end }}
