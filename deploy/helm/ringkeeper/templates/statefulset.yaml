{{- $name := include "ringkeeper.name" . -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "ringkeeper.labels" . | nindent 4 }}
  annotations:
    ringkeeper/former-replicas: {{ include "ringkeeper.checkResize" . | quote }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-members
  # No member is ready until others run.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "ringkeeper.memberLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ringkeeper.memberLabels" . | nindent 8 }}
      annotations:
        {{- range $key, $value := .Values.podAnnotations }}
        {{ quote $key }}: {{ quote $value }}
        {{- end }}
        checksum/config: {{ include (print .Template.BasePath "/configmap.yaml") . | sha256sum }}
    spec:
      {{- include "ringkeeper.pod" . | nindent 6 }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      topologySpreadConstraints: {{ toJson .Values.topologySpreadConstraints }}
      affinity:
        podAntiAffinity:
          {{- $members := dict "matchLabels" (include "ringkeeper.memberLabels" . | fromYaml) }}
          {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $members }}
          {{- if eq .Values.antiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution:
            - {{ toJson $apart }}
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm: {{ toJson $apart }}
          {{- end }}
      containers:
        - name: ringkeeper
          {{- include "ringkeeper.container" . | nindent 10 }}
          command: [bash, /conf/start]
          resources: {{ toJson .Values.resources }}
          ports:
            - { name: client, containerPort: 2181 }
            - { name: client-tls, containerPort: 2281 }
            - { name: members, containerPort: 2888 }
            - { name: metrics, containerPort: 7000 }
          # /metrics needs every core, but no quorum, which a restart would not bring back.
          startupProbe:
            httpGet: { path: /metrics, port: metrics }
            periodSeconds: 1
            failureThreshold: 1800
          livenessProbe:
            httpGet: { path: /metrics, port: metrics }
            periodSeconds: 20
            timeoutSeconds: 10
          # Not /ready: a new member gets its place only once the roll has gone past it.
          readinessProbe:
            httpGet: { path: /started, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 5
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: conf, mountPath: /conf, readOnly: true }
            {{- range $side, $tls := .Values.tls }}
            {{- if $tls.secretName }}
            - { name: tls-{{ $side }}, mountPath: /tls/{{ $side }}, readOnly: true }
            {{- end }}
            {{- end }}
      volumes:
        - name: conf
          configMap:
            name: {{ $name }}
        {{- range $side, $tls := .Values.tls }}
        {{- if $tls.secretName }}
        - name: tls-{{ $side }}
          secret:
            secretName: {{ quote $tls.secretName }}
        {{- end }}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec: {{- include "ringkeeper.claim" .Values.storage | nindent 8 }}
