{{/* Leaves room for the suffixes that Kubernetes adds within its 63 characters. */}}
{{- define "ringkeeper.name" -}}
{{- $name := contains "ringkeeper" .Release.Name | ternary .Release.Name (print .Release.Name "-ringkeeper") -}}
{{- $name | trunc 44 | trimSuffix "-" -}}
{{- end }}

{{- define "ringkeeper.labels" -}}
app.kubernetes.io/name: ringkeeper
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "ringkeeper.memberLabels" -}}
{{ include "ringkeeper.labels" . }}
app.kubernetes.io/component: member
{{- end }}

{{- define "ringkeeper.hasPlainPort" -}}
{{- if or (not .Values.tls.clients.secretName) .Values.tls.clients.allowPlain }}true{{ end -}}
{{- end }}

{{- define "ringkeeper.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext: {{ toJson .Values.podSecurityContext }}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{- define "ringkeeper.container" -}}
image: {{ print .Values.image.repository ":" .Values.image.tag | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- with .Values.superUser.secretName }}
env:
  - name: SUPER_PASSWORD
    valueFrom:
      secretKeyRef:
        name: {{ quote . }}
        key: password
{{- end }}
{{- end }}

{{- define "ringkeeper.claim" -}}
accessModes: [ReadWriteOnce]
{{- with .className }}
storageClassName: {{ quote . }}
{{- end }}
resources:
  requests:
    storage: {{ .size }}
{{- end }}

{{/* The members that a smaller replicas deletes still have their votes until the others have restarted. */}}
{{- define "ringkeeper.checkResize" -}}
{{- $wanted := int .Values.replicas -}}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace (include "ringkeeper.name" .) -}}
{{- $running := int .spec.replicas -}}
{{- if le (mul $wanted 2) $running -}}
{{- fail (printf "Going from %d to %d members would lose the quorum; keep at least %d in one step." $running $wanted (add1 (div $running 2))) -}}
{{- end -}}
{{- if and (lt $wanted $running) (ne .status.currentRevision .status.updateRevision) (lt $running (int (dig "metadata" "annotations" "ringkeeper/former-replicas" "0" .))) -}}
{{- fail "The members are still restarting to shrink; wait for kubectl rollout status, then try again." -}}
{{- end -}}
{{- ne $wanted $running | ternary $running (dig "metadata" "annotations" "ringkeeper/former-replicas" "0" .) -}}
{{- else -}}0{{- end -}}
{{- end }}
