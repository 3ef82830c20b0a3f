{{- $worker := .Values.worker -}}
{{- if lt (int $worker.replicasPerPod) 1 }}
  {{- fail "worker.replicasPerPod must be at least 1" }}
{{- end -}}
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: {{ include "yoloserve.name" . }}
  labels:
    {{- include "yoloserve.labels" . | nindent 4 }}
spec:
  serveConfigV2: |
    {{- include "yoloserve.serveConfig" . | nindent 4 }}
  upgradeStrategy:
    type: NewCluster
  # KubeRay gives this Service the port named `serve` and no other.
  serveService:
    metadata:
      name: {{ include "yoloserve.name" . }}-serve-svc
      {{- with .Values.service.annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      type: {{ .Values.service.type }}
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: {{ $worker.idleSeconds }}
      imagePullPolicy: {{ .Values.imagePullPolicy }}
      {{- include "yoloserve.securityContext" . | nindent 6 }}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"
        object-store-memory: "134217728"
      template:
        metadata:
          {{- include "yoloserve.podMetadata" (list . .Values.head) | nindent 10 }}
        spec:
          {{- include "yoloserve.podSpec" (list . .Values.head) | nindent 10 }}
          containers:
            - name: ray-head
              {{- include "yoloserve.container" . | nindent 14 }}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              # KubeRay deploys the application only to a ready head, so this cannot wait for it.
              readinessProbe:
                httpGet: {path: /api/healthz, port: 52365}
                periodSeconds: 5
                timeoutSeconds: 5
                failureThreshold: 10
              resources:
                {{- toYaml .Values.head.resources | nindent 16 }}
    workerGroupSpecs:
      - groupName: {{ ternary "gpu" "cpu" $worker.gpu }}
        {{- /* No `replicas`: Ray's autoscaler owns it. */}}
        {{- include "yoloserve.podLimits" . | trim | nindent 8 }}
        rayStartParams:
          # To Ray a CPU is only a slot, and each replica takes one.
          num-cpus: {{ quote $worker.replicasPerPod }}
          # Each camera host takes one. KubeRay hands this to a shell, and so it is quoted twice.
          resources: '"{\"camera_hosts\": {{ include "yoloserve.hostsPerPod" . }}}"'
          {{- if $worker.gpu }}
          # Ray's autoscaler would not count a MIG slice as a GPU, and so never add a pod.
          num-gpus: "1"
          {{- end }}
          object-store-memory: "134217728"
        template:
          metadata:
            {{- include "yoloserve.podMetadata" (list . $worker) | nindent 12 }}
          spec:
            {{- include "yoloserve.podSpec" (list . $worker) | nindent 12 }}
            automountServiceAccountToken: false
            containers:
              - name: ray-worker
                {{- include "yoloserve.container" . | nindent 16 }}
                ports:
                  - {name: serve, containerPort: 8000}
                # The proxy's own check fails while the node drains. The second needs a replica.
                # A pod with only cameras has no proxy, so it is not ready and gets no request.
                readinessProbe:
                  exec:
                    command:
                      - bash
                      - -c
                      - >-
                        for path in -/healthz readyz; do
                        wget -q --no-proxy -t 1 -T 4 -O /dev/null http://127.0.0.1:8000/$path || exit 1;
                        done
                  periodSeconds: 5
                  timeoutSeconds: 10
                  failureThreshold: 2
                resources:
                  {{- include "yoloserve.workerResources" $worker | nindent 18 }}
                volumeMounts:
                  - {name: models, mountPath: /models, readOnly: true}
                  - {name: cache, mountPath: /cache}
            volumes:
              {{- range $name := list "models" "cache" }}
              - name: {{ $name }}
                {{- get $.Values.volumes $name | default (dict "emptyDir" dict) | toYaml | nindent 16 }}
              {{- end }}
