# Generated from chart/ by `make generate`.
# Shipped empty and filled in later, so that no process needs the right to create Secrets.
# The operator creates a Lease that the installer has left out.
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
