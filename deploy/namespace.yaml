# Generated from chart/ by `make generate`.
apiVersion: v1
kind: Namespace
metadata:
  name: "priority-operator"
  labels:
    app.kubernetes.io/name: priority-operator
    pod-security.kubernetes.io/enforce: restricted
---
# Some clusters, GKE among them, admit system classes only where a quota mentions them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: priority-operator
  namespace: "priority-operator"
  labels:
    app.kubernetes.io/name: priority-operator
spec:
  hard:
    pods: "100"
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}
