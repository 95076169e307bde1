# Generated from chart/ by `make generate`.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: priority-operator
  labels:
    app.kubernetes.io/name: priority-operator
webhooks:
  - name: default-class.priorityoperator.dev
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 2
    clientConfig:
      service: {namespace: "priority-operator", name: priority-operator, port: 9443, path: /default-class}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: "*"}
    matchConditions:
      - name: not-exempt
        expression: >-
          !(request.namespace in ["kube-system", "priority-operator"])
      - name: classless
        expression: >-
          !(has(object.spec.priorityClassName) &&
          (size(object.metadata.?managedFields.orValue([])) == 0 ||
          object.metadata.managedFields.exists(entry, has(entry.fieldsV1) &&
          'f:spec' in entry.fieldsV1 && 'f:priorityClassName' in entry.fieldsV1['f:spec'])))
---
# `configure-admission` adds the CA bundles, the class webhook's secret path, and match conditions that spare
# namespaces without a default class. There is no namespaceSelector: AKS rewrites that field.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: priority-operator
  labels:
    app.kubernetes.io/name: priority-operator
webhooks:
  - name: global-default.priorityoperator.dev
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    clientConfig:
      service: {namespace: "priority-operator", name: priority-operator, port: 9443}
    rules:
      - {apiGroups: [scheduling.k8s.io], apiVersions: [v1], resources: [priorityclasses], operations: [CREATE, UPDATE], scope: "*"}
    matchConditions:
      - name: newly-default
        expression: >-
          object.?globalDefault.orValue(false) && (oldObject == null || !oldObject.?globalDefault.orValue(false))
  - name: device-holds.priorityoperator.dev
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 2
    clientConfig:
      service: {namespace: "priority-operator", name: priority-operator, port: 9443, path: /device-holds}
    rules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims/status], operations: [UPDATE], scope: "*"}
    matchConditions:
      - name: newly-reserved
        expression: >-
          size(object.?status.?reservedFor.orValue([])) > size(oldObject.?status.?reservedFor.orValue([]))
