{{- range $name, $class := .Values.classes }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $name | quote }}
  annotations:
    # Workloads that name a missing class cannot start.
    helm.sh/resource-policy: keep
    {{- if $class.managed }}
    priorityoperator.dev/preemption: managed
    {{- end }}
value: {{ int64 $class.value }}
description: {{ $class.description | default "" | quote }}
preemptionPolicy: {{ $class.managed | default false | ternary "Never" "PreemptLowerPriority" }}
{{- end }}
{{- range $kind, $policies := dict "PriorityPolicy" .Values.priorityPolicies "EvictionPolicy" .Values.evictionPolicies }}
{{- range $name, $spec := $policies }}
---
apiVersion: priorityoperator.dev/v1alpha1
kind: {{ $kind }}
metadata:
  name: {{ $name | quote }}
spec: {{ toJson $spec }}
{{- end }}
{{- end }}
