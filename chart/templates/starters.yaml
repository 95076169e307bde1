{{- range $name, $class := .Values.classes }}
{{- $policy := $class.managed | default false | ternary "Never" "PreemptLowerPriority" }}
{{- /*
preemptionPolicy is immutable, and Helm recreates only hooks. So when it changes, the class is rendered twice:
as a hook that replaces the stored one, and as usual. The hook is never the global default, since admission
could refuse that and leave the class deleted.
*/}}
{{- $stored := lookup "scheduling.k8s.io/v1" "PriorityClass" "" $name }}
{{- $recreate := and $.Release.IsUpgrade $stored (ne $policy (get $stored "preemptionPolicy")) }}
{{- if and $recreate (get $stored "globalDefault") (not (hasKey $class "globalDefault")) }}
{{- fail (printf "class %s must be recreated, and is the global default: set classes.%s.globalDefault" $name $name) }}
{{- end }}
{{- range $asHook := $recreate | empty | ternary (list false) (list true false) }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ $name | quote }}
  {{- if $asHook }}
  labels:
    app.kubernetes.io/managed-by: Helm
  {{- end }}
  annotations:
    # Workloads that name a missing class cannot start.
    helm.sh/resource-policy: keep
    # These let Argo CD and Flux recreate the class when they cannot patch it.
    argocd.argoproj.io/sync-options: Force=true,ServerSideApply=false
    kustomize.toolkit.fluxcd.io/force: enabled
    {{- if $class.managed }}
    priorityoperator.dev/preemption: managed
    {{- end }}
    {{- if $asHook }}
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation
    meta.helm.sh/release-name: {{ $.Release.Name | quote }}
    meta.helm.sh/release-namespace: {{ $.Release.Namespace | quote }}
    {{- end }}
value: {{ int64 $class.value }}
description: {{ $class.description | default "" | quote }}
preemptionPolicy: {{ $policy }}
{{- if and $class.globalDefault (not $asHook) }}
globalDefault: true
{{- end }}
{{- end }}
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
