# Change this with helm upgrade, never with kubectl scale. One step can take away any minority.
replicas: 3

image:
  # Build deploy/docker/Dockerfile, and push it where your nodes can pull it.
  repository: ringkeeper
  tag: latest
  pullPolicy: IfNotPresent
  pullSecrets: []

# More lines for zoo.cfg. They override the chart's, and changing one restarts the members in turn.
config:
  4lw.commands.whitelist: srvr,mntr,ruok

storage:
  size: 8Gi
  # Empty for the cluster's default.
  className: ""

resources:
  requests:
    cpu: 500m
    memory: 512Mi

# "required" keeps members on different nodes. "preferred" lets a small test cluster share one.
antiAffinity: required
nodeSelector: {}
tolerations: []
topologySpreadConstraints: []
priorityClassName: ""
podAnnotations: {}
clusterDomain: cluster.local

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

# Each Secret holds tls.crt, tls.key and ca.crt, as cert-manager writes them. Renewals need no restart.
tls:
  clients:
    # Opens port 2281, which demands a certificate unless config sets ssl.clientAuth.
    secretName: ""
    # Whether port 2181 stays open beside it.
    allowPlain: false
  members:
    # The certificate must name *.RELEASE-ringkeeper-members.NAMESPACE.svc.cluster.local.
    secretName: ""

# A Secret whose key "password" becomes that of the digest user "super".
superUser:
  secretName: ""

# Needs the Prometheus operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# Needs superUser.
backup:
  enabled: false
  schedule: "17 * * * *"
  keep: 24
  # Without a plain port, the job shows the certificate in this Secret, by default the servers' own.
  # The servers' certificate must then name RELEASE-ringkeeper.
  tlsSecretName: ""
  # The volume outlives the release.
  size: 8Gi
  className: ""
