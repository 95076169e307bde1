# Dev and prod in one cluster. Prod takes room from dev, through the operator; dev cannot claim to be prod.
# Label each namespace tier=dev or tier=prod.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: prod
  annotations:
    priorityoperator.dev/preemption: managed
value: 1000000
preemptionPolicy: Never
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: dev
value: 100
preemptionPolicy: Never
---
apiVersion: priorityoperator.dev/v1alpha1
kind: PriorityPolicy
metadata:
  name: dev
spec:
  namespaceSelector:
    matchLabels: {tier: dev}
  allowedClasses: [dev]
  defaultClass: dev
---
apiVersion: priorityoperator.dev/v1alpha1
kind: PriorityPolicy
metadata:
  name: prod
spec:
  namespaceSelector:
    matchLabels: {tier: prod}
  maxPriority: 1000000
  defaultClass: prod
---
# A prod pod that was created while the operator was down has no class, and must still be safe.
apiVersion: priorityoperator.dev/v1alpha1
kind: EvictionPolicy
metadata:
  name: prod
spec:
  namespaceSelector:
    matchLabels: {tier: prod}
  asVictim: {protected: true}
