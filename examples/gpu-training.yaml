# Inference takes GPUs from training, but a run gets 30 minutes to reach a checkpoint,
# and at most 10 are stopped in an hour. Label training pods workload=training.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: inference
  annotations:
    priorityoperator.dev/preemption: managed
value: 10000
preemptionPolicy: Never
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: training
value: 100
preemptionPolicy: Never
---
apiVersion: priorityoperator.dev/v1alpha1
kind: EvictionPolicy
metadata:
  name: training
spec:
  podSelector:
    matchLabels: {workload: training}
  asVictim: {minRunTime: 30m}
  budget: {maxEvictions: 10, per: 1h}
