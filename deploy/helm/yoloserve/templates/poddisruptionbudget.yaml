{{- $budget := .Values.podDisruptionBudget }}
{{- if ($budget).enabled }}
{{- /* The other forms need a number of pods to expect, which a RayCluster does not give Kubernetes. */}}
{{- if or (hasKey $budget "maxUnavailable") (not (regexMatch `^\d+$` (toString $budget.minAvailable))) }}
  {{- fail "podDisruptionBudget takes only minAvailable, as a whole number of worker pods" }}
{{- end }}
{{- range $type, $count := dict "worker" $budget.minAvailable "head" (ternary 1 0 $budget.keepHead) }}
{{- if int $count }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "yoloserve.name" $ }}-{{ $type }}
  labels:
    {{- include "yoloserve.labels" $ | nindent 4 }}
spec:
  minAvailable: {{ int $count }}
  selector:
    matchLabels:
      {{- include "yoloserve.selector" $ | nindent 6 }}
      ray.io/node-type: {{ $type }}
{{- end }}
{{- end }}
{{- end }}
