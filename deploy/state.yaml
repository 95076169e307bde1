# Generated from chart/ by `make generate`.
# Shipped empty and filled in by the operator, which so needs no right to create Secrets or Leases.
apiVersion: v1
kind: Secret
metadata:
  name: priority-operator-tls
  namespace: "priority-operator"
  labels:
    app.kubernetes.io/name: priority-operator
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: priority-operator
  namespace: "priority-operator"
  labels:
    app.kubernetes.io/name: priority-operator
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: priority-operator-default
  namespace: "priority-operator"
  labels:
    app.kubernetes.io/name: priority-operator
