{{- $name := include "ringkeeper.name" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "ringkeeper.labels" . | nindent 4 }}
data:
  zoo.cfg: |
    dataDir=/data
    clientPort=2181
    {{- if not (include "ringkeeper.hasPlainPort" .) }}
    clientPortAddress=127.0.0.1
    {{- end }}
    standaloneEnabled=false
    quorumListenOnAllIPs=true
    metricsProvider.className=org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider
    metricsProvider.httpHost=0.0.0.0
    metricsProvider.httpPort=7000
    {{- range until (int .Values.replicas) }}
    server.{{ add1 . }}={{ $name }}-{{ . }}.{{ $name }}-members.{{ $.Release.Namespace }}.svc.{{ $.Values.clusterDomain }}:2888:3888
    {{- end }}
    {{- if .Values.tls.clients.secretName }}
    secureClientPort=2281
    ssl.keyStore.location=/tls/clients/tls.crt
    ssl.keyStore.keyLocation=/tls/clients/tls.key
    ssl.trustStore.location=/tls/clients/ca.crt
    {{- end }}
    {{- if .Values.tls.members.secretName }}
    sslQuorum=true
    ssl.quorum.keyStore.location=/tls/members/tls.crt
    ssl.quorum.keyStore.keyLocation=/tls/members/tls.key
    ssl.quorum.trustStore.location=/tls/members/ca.crt
    {{- end }}
    {{- range $key, $value := .Values.config }}
    {{- if and (eq $key "reconfigEnabled") (eq (lower (toString $value)) "true") }}
    {{- fail "With reconfigEnabled the members would not follow replicas; remove it from config." }}
    {{- end }}
    {{- if kindIs "map" $value }}
    {{- fail "A key in config is a line of zoo.cfg; with --set, write each dot in it as \\." }}
    {{- end }}
    {{ $key }}={{ kindIs "string" $value | ternary $value (toJson $value) }}
    {{- end }}
  start: |
    set -euo pipefail
    export ZOO_MY_ID=$((${HOSTNAME##*-} + 1))
    {{- if .Values.superUser.secretName }}
    digest=$(printf super:%s "${SUPER_PASSWORD:?}" | sha1sum | head -c 40 | tr a-f A-F | basenc --base16 -d | base64)
    export SERVER_JVMFLAGS=-DDigestAuthenticationProvider.superDigest=super:$digest
    unset SUPER_PASSWORD
    {{- end }}
    exec /docker-entrypoint.sh zkServer.sh start-foreground
