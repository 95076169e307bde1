# Shipped empty and filled in later, so that no process needs the right to create Secrets.
# The operator creates a Lease that the installer has left out.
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
