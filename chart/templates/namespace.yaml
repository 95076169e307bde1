{{- if .Values.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Values.namespace | quote }}
  {{- include "labels" . | nindent 2 }}
    pod-security.kubernetes.io/enforce: restricted
---
{{- end }}
# Some clusters, GKE among them, admit system classes only where a quota mentions them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: priority-operator
  {{- include "namespaced" . | nindent 2 }}
spec:
  hard:
    pods: "100"
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical]}
