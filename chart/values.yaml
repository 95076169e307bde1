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

nodeSelector: {}
tolerations: []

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
#   evictionPolicies:
#     pause: {mode: Observe}
classes: {}
priorityPolicies: {}
evictionPolicies: {}
