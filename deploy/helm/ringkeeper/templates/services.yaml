{{- $name := include "ringkeeper.name" . -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "ringkeeper.labels" . | nindent 4 }}
spec:
  selector: {{- include "ringkeeper.memberLabels" . | nindent 4 }}
  ports:
    {{- if include "ringkeeper.hasPlainPort" . }}
    - { name: client, port: 2181, targetPort: client }
    {{- end }}
    {{- if .Values.tls.clients.secretName }}
    - { name: client-tls, port: 2281, targetPort: client-tls }
    {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-members
  labels: {{- include "ringkeeper.memberLabels" . | nindent 4 }}
spec:
  clusterIP: None
  # Members must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector: {{- include "ringkeeper.memberLabels" . | nindent 4 }}
  ports:
    - { name: members, port: 2888, targetPort: members }
    - { name: metrics, port: 7000, targetPort: metrics }
