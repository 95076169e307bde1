{{- define "labels" -}}
labels:
  app.kubernetes.io/name: priority-operator
{{- end }}

{{- define "namespaced" -}}
namespace: {{ .Values.namespace | quote }}
{{ include "labels" . }}
{{- end }}

{{- define "exempt" -}}
namespaceSelector:
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: [kube-system, {{ .Values.namespace | quote }}]
{{- end }}

{{/* Admission writes a default class with no owner; a class that the pod's author set has one. */}}
{{- define "authorNamedClass" -}}
has(object.spec.priorityClassName) &&
(size(object.metadata.?managedFields.orValue([])) == 0 ||
object.metadata.managedFields.exists(entry, has(entry.fieldsV1) &&
'f:spec' in entry.fieldsV1 && 'f:priorityClassName' in entry.fieldsV1['f:spec']))
{{- end }}
