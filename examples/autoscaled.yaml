# An autoscaler gets three minutes to add a node before any real pod is evicted. Meanwhile a service pod
# takes the room of a placeholder at once, and the node is added for that placeholder.
# Pods labelled urgent=true do not wait. Keep the class of real pods at -10 or above: cluster-autoscaler
# adds no node for a lower one, and counts its room as free.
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
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: placeholder
value: -10
preemptionPolicy: Never
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: placeholder
spec:
  replicas: 1
  selector:
    matchLabels: {app: placeholder}
  template:
    metadata:
      labels: {app: placeholder}
    spec:
      priorityClassName: placeholder
      terminationGracePeriodSeconds: 0
      containers:
        - name: pause
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: "2"}
