# Tenants rank their own work, and never displace each other. Give each tenant's namespace the label `tenant`.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: tenant-high
  annotations:
    priorityoperator.dev/preemption: managed
value: 2000
preemptionPolicy: Never
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: tenant-low
value: 1000
preemptionPolicy: Never
---
apiVersion: priorityoperator.dev/v1alpha1
kind: PriorityPolicy
metadata:
  name: tenants
spec:
  namespaceSelector:
    matchExpressions:
      - {key: tenant, operator: Exists}
  allowedClasses: [tenant-low, tenant-high]
  defaultClass: tenant-low
---
apiVersion: priorityoperator.dev/v1alpha1
kind: EvictionPolicy
metadata:
  name: tenants
spec:
  namespaceSelector:
    matchExpressions:
      - {key: tenant, operator: Exists}
  asPreemptor: {victimsFrom: SameNamespace}
