# `configure-admission` compiles PriorityPolicies into `validations`. The field is left out, so that applying
# this file again does not touch it; a policy must then have an audit annotation, and a null one records nothing.
{{- range $name, $action := dict "enforce" "Deny" "warn" "Warn" "warn-workloads" "Warn" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: priority-operator-{{ $name }}
  {{- include "labels" $ | nindent 2 }}
spec:
  failurePolicy: Ignore
  auditAnnotations:
    - {key: unused, valueExpression: "null"}
  matchConstraints:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ include "exemptNamespaces" $ }}}
    resourceRules:
  {{- if eq $name "warn-workloads" }}
      - {apiGroups: [apps], apiVersions: [v1], resources: [deployments, statefulsets, daemonsets], operations: [CREATE, UPDATE], scope: "*"}
      - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE, UPDATE], scope: "*"}
  variables:
    - name: className
      expression: >-
        (has(dyn(object.spec).jobTemplate) ? dyn(object.spec).jobTemplate.spec : dyn(object.spec))
        .template.spec.?priorityClassName.orValue('')
  {{- else }}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: "*"}
  variables:
    - name: className
      expression: >-
        {{ include "authorNamedClass" $ | indent 8 | trim }}
        ? object.spec.priorityClassName : ''
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: priority-operator-{{ $name }}
  {{- include "labels" $ | nindent 2 }}
spec:
  policyName: priority-operator-{{ $name }}
  validationActions: [{{ $action }}]
---
{{- end }}
# RBAC grants whole objects. This narrows the operator to the one field that it needs of each.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: priority-operator-limits
  {{- include "labels" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector: {}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE], scope: "*"}
      - {apiGroups: [scheduling.k8s.io], apiVersions: [v1], resources: [priorityclasses], operations: [UPDATE], scope: "*"}
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [deviceclasses], operations: [CREATE, UPDATE], scope: "*"}
  matchConditions:
    - name: by-the-operator
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Values.namespace }}:priority-operator'
  variables:
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
    - {name: newConditions, expression: "variables.new.?status.?conditions.orValue([])"}
    - {name: oldConditions, expression: "variables.old.?status.?conditions.orValue([])"}
    - {name: newLabels, expression: "variables.new.metadata.?labels.orValue({})"}
    - {name: oldLabels, expression: "variables.old.metadata.?labels.orValue({})"}
  validations:
    - message: the operator may not change an object's metadata
      expression: >-
        request.kind.kind == 'DeviceClass' ||
        ['annotations', 'finalizers', 'ownerReferences'].all(field,
        variables.new.metadata[?field] == variables.old.metadata[?field])
    - message: of an object's metadata the operator may only mark a ReplicaSet's pod as moving, and unmark it
      expression: >-
        request.kind.kind == 'DeviceClass' ||
        variables.newLabels == variables.oldLabels ||
        (request.kind.kind == 'Pod' && size(variables.newLabels) == size(variables.oldLabels) &&
        variables.oldLabels.all(key, key in variables.newLabels &&
        (key == 'pod-template-hash' || variables.newLabels[key] == variables.oldLabels[key])) &&
        (variables.oldLabels['pod-template-hash'] == variables.newLabels['pod-template-hash'] + '.moving' ||
        (variables.newLabels['pod-template-hash'] == variables.oldLabels['pod-template-hash'] + '.moving' &&
        has(variables.old.spec.nodeName) &&
        variables.old.metadata.?ownerReferences.orValue([]).exists(each, each.kind == 'ReplicaSet'))))
    - message: of a pod's status the operator may change only nominatedNodeName
      expression: >-
        request.kind.kind != 'Pod' ||
        (variables.old.status.all(field, field == 'nominatedNodeName' || field in variables.new.status) &&
        variables.new.status.all(field, field in ['nominatedNodeName', 'conditions'] ||
        (field in variables.old.status && variables.new.status[field] == variables.old.status[field])))
    - message: of a pod's conditions the operator may only set DisruptionTarget, on a bound pod that it may delete
      expression: >-
        request.kind.kind != 'Pod' || variables.newConditions == variables.oldConditions ||
        (has(variables.old.spec.nodeName) &&
        variables.newConditions.filter(each, each.type != 'DisruptionTarget') ==
        variables.oldConditions.filter(each, each.type != 'DisruptionTarget') &&
        variables.newConditions.filter(each, each.type == 'DisruptionTarget').map(each, each.status) == ['True'] &&
        authorizer.group('').resource('pods').namespace(request.namespace).name(request.name).check('delete').allowed())
    - message: of a PriorityClass the operator may only unset globalDefault
      expression: >-
        request.kind.kind != 'PriorityClass' ||
        (!variables.new.?globalDefault.orValue(false) && variables.new.?description == variables.old.?description)
    - message: the operator's DeviceClass may select nothing, and serve nothing
      expression: >-
        request.kind.kind != 'DeviceClass' ||
        (variables.new.spec.all(field, field == 'selectors') &&
        variables.new.spec.selectors.map(each, each.cel.expression) == ['false'])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: priority-operator-limits
  {{- include "labels" . | nindent 2 }}
spec:
  policyName: priority-operator-limits
  validationActions: [Deny]
---
# The right to create pods in its own namespace would let the operator run as any account there. A gated pod
# never runs, and the operator has no right to lift the gate.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: priority-operator-place-holders
  {{- include "labels" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Values.namespace | quote }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: "*"}
  matchConditions:
    - name: by-the-operator
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Values.namespace }}:priority-operator'
  validations:
    - message: the operator may create only place holders, which are gated and have no token
      expression: >-
        object.metadata.name.startsWith('place-of-') &&
        object.spec.?schedulingGates.orValue([]).exists(each, each.name == 'priorityoperator.dev/holds-a-place') &&
        !object.spec.?automountServiceAccountToken.orValue(true)
    - message: a place holder may not pass for one of the operator's pods, nor outlast its removal
      expression: >-
        !('app.kubernetes.io/name' in object.metadata.?labels.orValue({})) &&
        !has(object.metadata.ownerReferences) && !has(object.metadata.finalizers)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: priority-operator-place-holders
  {{- include "labels" . | nindent 2 }}
spec:
  policyName: priority-operator-place-holders
  validationActions: [Deny]
