# Managed pods, such as those of the class `urgent`, get room by moves first, if that adds at most two minutes.
# A lower Deployment's pod needs no label: its replacement starts elsewhere first, and only then is it evicted.
# Label a pod movable=true to let it move for an equal too, or where it has to be evicted first, as in a
# StatefulSet. Label it movable=false and it is never moved, though it may still be evicted.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: urgent
  annotations:
    priorityoperator.dev/preemption: managed
value: 100000
preemptionPolicy: Never
---
apiVersion: priorityoperator.dev/v1alpha1
kind: EvictionPolicy
metadata:
  name: moves-first
spec:
  asPreemptor: {moves: First}
---
apiVersion: priorityoperator.dev/v1alpha1
kind: EvictionPolicy
metadata:
  name: movable
spec:
  podSelector:
    matchLabels: {movable: "true"}
  asVictim: {movable: true}
---
apiVersion: priorityoperator.dev/v1alpha1
kind: EvictionPolicy
metadata:
  name: not-movable
spec:
  podSelector:
    matchLabels: {movable: "false"}
  asVictim: {movable: false}
