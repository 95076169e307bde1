# An autoscaler gets three minutes to add a node before anything is evicted.
# Pods labelled urgent=true do not wait.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: service
  annotations:
    priorityoperator.dev/preemption: managed
value: 1000
preemptionPolicy: Never
---
apiVersion: priorityoperator.dev/v1alpha1
kind: EvictionPolicy
metadata:
  name: autoscaler-first
spec:
  podSelector:
    matchExpressions:
      - {key: urgent, operator: NotIn, values: ["true"]}
  asPreemptor: {waitFor: 3m}
