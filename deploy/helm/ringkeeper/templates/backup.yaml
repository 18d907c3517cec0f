{{- if .Values.backup.enabled }}
{{- $name := include "ringkeeper.name" . }}
{{- if not .Values.superUser.secretName }}
{{- fail "Only the super user may take a backup; set superUser.secretName." }}
{{- end }}
{{- $tls := not (include "ringkeeper.hasPlainPort" .) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}-backup
  labels: {{- include "ringkeeper.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec: {{- include "ringkeeper.claim" .Values.backup | nindent 2 }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $name }}-backup
  labels: {{- include "ringkeeper.labels" . | nindent 4 }}
spec:
  schedule: {{ quote .Values.backup.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 3000
      template:
        metadata:
          labels: {{- include "ringkeeper.labels" . | nindent 12 }}
        spec:
          {{- include "ringkeeper.pod" . | nindent 10 }}
          restartPolicy: Never
          containers:
            - name: backup
              {{- include "ringkeeper.container" . | nindent 14 }}
              command:
                - bash
                - -euc
                # Older backups go only after a new one has been read back.
                - |
                  cd /backups
                  printf -v file '%(%Y%m%dT%H%M%S)T.backup' -1
                  RKCLI_AUTH=digest:super:$SUPER_PASSWORD rkcli \
                  {{- if $tls }}
                    -Dzookeeper.client.secure=true -Dzookeeper.ssl.trustStore.location=/tls/ca.crt \
                    -Dzookeeper.ssl.keyStore.location=/tls/tls.crt -Dzookeeper.ssl.keyStore.keyLocation=/tls/tls.key \
                  {{- end }}
                    -server {{ $name }}:{{ ternary 2281 2181 $tls }} backup "$file"
                  printf '%s\0' *.backup | head -z -n -{{ int .Values.backup.keep }} | xargs -0 rm -f --
              volumeMounts:
                - { name: backups, mountPath: /backups }
                {{- if $tls }}
                - { name: tls, mountPath: /tls, readOnly: true }
                {{- end }}
          volumes:
            {{- if $tls }}
            - name: tls
              secret:
                secretName: {{ .Values.backup.tlsSecretName | default .Values.tls.clients.secretName | quote }}
            {{- end }}
            - name: backups
              persistentVolumeClaim:
                claimName: {{ $name }}-backup
{{- end }}
