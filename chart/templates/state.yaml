# Shipped empty and filled in by the operator, which so needs no right to create Secrets or Leases.
apiVersion: v1
kind: Secret
metadata:
  name: priority-operator-tls
  {{- include "namespaced" . | nindent 2 }}
{{- range list "priority-operator" "priority-operator-default" }}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ . }}
  {{- include "namespaced" $ | nindent 2 }}
{{- end }}
