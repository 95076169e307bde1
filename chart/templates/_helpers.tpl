{{- define "labels" -}}
labels:
  app.kubernetes.io/name: priority-operator
{{- end }}

{{- define "namespaced" -}}
namespace: {{ .Values.namespace | quote }}
{{ include "labels" . }}
{{- end }}

{{- define "exemptNamespaces" -}}
["kube-system", {{ .Values.namespace | quote }}]
{{- end }}

{{/* What the two Deployments' pods share, up to their own part of the spec. It takes `name` and `Values`. */}}
{{- define "podTemplate" -}}
metadata:
  labels:
    {{- merge (dict "app.kubernetes.io/name" .name) .Values.podLabels | toYaml | nindent 4 }}
  {{- with .Values.podAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ .name }}
  priorityClassName: system-cluster-critical
  {{- range $field := list "imagePullSecrets" "nodeSelector" }}
  {{- with get $.Values $field }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  securityContext:
    {{- toYaml .Values.podSecurityContext | nindent 4 }}
  volumes:
    - name: tmp
      emptyDir: {medium: Memory, sizeLimit: 8Mi}
    {{- range .Values.extraVolumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{- define "container" -}}
image: {{ .Values.image | quote }}
env:
  - name: POD_NAMESPACE
    valueFrom:
      fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
  {{- range .Values.extraEnv }}
  - {{ toJson . }}
  {{- end }}
securityContext:
  {{- toYaml .Values.securityContext | nindent 2 }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  {{- range .Values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "webhookMetadata" -}}
name: priority-operator
{{ include "labels" . }}
{{- if .Values.certManager.enabled }}
annotations:
  cert-manager.io/inject-ca-from: {{ .Values.namespace }}/priority-operator
{{- end }}
{{- end }}

{{/* Admission writes a default class with no owner; a class that the pod's author set has one. */}}
{{- define "authorNamedClass" -}}
has(object.spec.priorityClassName) &&
(size(object.metadata.?managedFields.orValue([])) == 0 ||
object.metadata.managedFields.exists(entry, has(entry.fieldsV1) &&
'f:spec' in entry.fieldsV1 && 'f:priorityClassName' in entry.fieldsV1['f:spec']))
{{- end }}
