{{- define "yoloserve.args" -}}
{{- if not .Values.models }}
  {{- fail "models must name at least one model" }}
{{- end }}
{{- if hasKey .Values.settings "api_key" }}
  {{- fail "settings.api_key would be readable in the RayService: use apiKey.secretName" }}
{{- end }}
{{- if hasKey .Values.settings "admin_key" }}
  {{- fail "settings.admin_key would be readable in the RayService: use adminKey.secretName" }}
{{- end }}
{{- if hasKey .Values.settings "store" }}
  {{- fail "settings.store would be readable in the RayService: use store.secretName" }}
{{- end }}
{{- if regexMatch `://[^"]*@` (pick .Values.settings "camera" "cameras" | toJson) }}
  {{- fail "a camera's password would be readable in the RayService: use cameraAddresses.secretName" }}
{{- end }}
{{- if and .Values.cameraAddresses.secretName (hasKey .Values.settings "camera") }}
  {{- fail "settings.camera would hide the cameras of cameraAddresses.secretName: put them all in the Secret" }}
{{- end }}
{{- range $option, $value := dict "webhook" "webhooks" "webhook_secret" "webhookSecret" "mqtt" "mqtt" }}
  {{- if hasKey $.Values.settings $option }}
    {{- if or (eq $option "webhook_secret") (regexMatch `://[^"/]*@` (get $.Values.settings $option | toJson)) }}
      {{- fail (printf "the secret in settings.%s would be readable in the RayService: use %s.secretName" $option $value) }}
    {{- else if (get $.Values $value).secretName }}
      {{- fail (printf "settings.%s would hide %s.secretName: leave one out" $option $value) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $backend := ternary (.Values.worker.backend | default "auto") "cpu" .Values.worker.gpu }}
{{- merge (dict "model" .Values.models "backend" $backend) (omit .Values.settings "allowed_host") | toYaml }}
{{- end }}

{{/*
The names that a server with no key answers to, so that a web page cannot reach it through
`kubectl port-forward`. Empty, which means any, if it is open to the outside by names that we do not know.
*/}}
{{- define "yoloserve.allowedHosts" -}}
{{- $own := join "," .Values.settings.allowed_host }}
{{- $ingress := .Values.ingress }}
{{- $host := ternary $ingress.host "" $ingress.enabled }}
{{- $unknown := or (ne .Values.service.type "ClusterIP") (and $ingress.enabled (or (not $host) (contains "*" $host))) }}
{{- if and (not .Values.apiKey.secretName) (or $own (not $unknown)) }}
{{- $service := printf "%s-serve-svc.%s" (include "yoloserve.name" .) .Release.Namespace }}
{{- $names := list $service (print $service ".svc") (print $service ".svc.cluster.local") $own }}
{{- ternary "" $host (contains "*" $host) | append $names | compact | join "," }}
{{- end }}
{{- end }}

{{- define "yoloserve.serveConfig" -}}
{{- $queue := .Values.settings.max_queue | default (ternary 256 64 .Values.worker.gpu) }}
{{- if ge (float64 .Values.autoscaling.target_ongoing_requests) (float64 $queue) }}
  {{- fail "autoscaling.target_ongoing_requests must be under max_queue, or no replica is added" }}
{{- end -}}
proxy_location: EveryNode
http_options:
  host: 0.0.0.0
  port: 8000
applications:
  - name: yoloserve
    route_prefix: /
    import_path: yoloserve.service.ray.deployment:application
    args:
      {{- include "yoloserve.args" . | nindent 6 }}
    deployments:
      - name: Detector
        # Our proxy rules and the replica refuse what is over its max_queue, in JSON.
        max_ongoing_requests: 4096
        autoscaling_config:
          {{- toYaml .Values.autoscaling | nindent 10 }}
        ray_actor_options:
          num_cpus: 1
          {{- if .Values.worker.gpu }}
          num_gpus: {{ divf (div 10000 .Values.worker.replicasPerPod) 10000 }}
          {{- end }}
{{- end }}
