# No image is published: build one, push it to your registry and name it here.
image: priority-operator:dev
imagePullSecrets: []
replicas: 2

namespace: priority-operator
createNamespace: true

# Enough for 5,000 nodes and 150,000 pods; docs/performance.md has a sizing table.
# There is no CPU limit, since throttling would slow the webhooks.
resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 1Gi

# The second Deployment, which writes the admission objects.
admission:
  resources:
    requests:
      cpu: 10m
      memory: 96Mi
    limits:
      memory: 256Mi

# Grants the right to delete pods, which an EvictionPolicy's `overridePDBsAfter` needs.
allowPdbOverride: false

# Lets cert-manager issue the webhooks' certificate: from a CA that the chart defines, or from your issuer,
# such as {kind: ClusterIssuer, name: internal}.
certManager:
  enabled: false
  issuerRef: {}

# For `priority-operator run`, such as [--verbose].
extraArgs: []
# For its replicas, in place of a soft spread over nodes and zones.
topologySpreadConstraints: []

# For the pods of both Deployments.
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
# No user is named: the image has one, and OpenShift assigns its own.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

# These two need the Prometheus Operator's CRDs.
serviceMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}

# Starter objects, by name. A managed class leaves preemption to the operator.
#   classes:
#     prod: {value: 1000000, managed: true}
#     dev: {value: 100, globalDefault: true}
#   evictionPolicies:
#     pause: {mode: Observe}
classes: {}
priorityPolicies: {}
evictionPolicies: {}
