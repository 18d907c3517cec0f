{{- /* Fewer members cannot spare one, and a budget of none would block every drain of a node. */ -}}
{{- if ge (int .Values.replicas) 3 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "ringkeeper.name" . }}
  labels: {{- include "ringkeeper.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "ringkeeper.memberLabels" . | nindent 6 }}
{{- end }}
