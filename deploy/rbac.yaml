# Generated from chart/ by `make generate`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: priority-operator
  namespace: "priority-operator"
  labels:
    app.kubernetes.io/name: priority-operator
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: priority-operator-admission
  namespace: "priority-operator"
  labels:
    app.kubernetes.io/name: priority-operator
---
# docs/security.md gives the reason for each rule.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: priority-operator
  labels:
    app.kubernetes.io/name: priority-operator
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, persistentvolumeclaims]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, resourceclaims, resourceclaimtemplates, deviceclasses, devicetaintrules]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    resourceNames: [priority-operator-wake-up]
    verbs: [create, patch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch, patch]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [priorityoperator.dev]
    resources: [prioritypolicies, evictionpolicies]
    verbs: [list, watch]
  - apiGroups: [priorityoperator.dev]
    resources: [preemptions]
    verbs: [list, watch, create, delete]
  - apiGroups: [priorityoperator.dev]
    resources: [prioritypolicies/status, evictionpolicies/status, preemptions/status]
    verbs: [patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - validatingwebhookconfigurations
      - mutatingwebhookconfigurations
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: priority-operator-admission
  labels:
    app.kubernetes.io/name: priority-operator
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [priorityoperator.dev]
    resources: [prioritypolicies]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations, validatingadmissionpolicies]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    resourceNames: [priority-operator]
    verbs: [patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies]
    resourceNames: [priority-operator-enforce, priority-operator-warn, priority-operator-warn-workloads]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: priority-operator
  labels:
    app.kubernetes.io/name: priority-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: priority-operator}
subjects:
  - {kind: ServiceAccount, name: priority-operator, namespace: "priority-operator"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: priority-operator-admission
  labels:
    app.kubernetes.io/name: priority-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: priority-operator-admission}
subjects:
  - {kind: ServiceAccount, name: priority-operator-admission, namespace: "priority-operator"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: priority-operator
  namespace: "priority-operator"
  labels:
    app.kubernetes.io/name: priority-operator
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [priority-operator, priority-operator-default]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [priority-operator-tls]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: priority-operator-admission
  namespace: "priority-operator"
  labels:
    app.kubernetes.io/name: priority-operator
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [priority-operator-tls]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: priority-operator
  namespace: "priority-operator"
  labels:
    app.kubernetes.io/name: priority-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: priority-operator}
subjects:
  - {kind: ServiceAccount, name: priority-operator, namespace: "priority-operator"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: priority-operator-admission
  namespace: "priority-operator"
  labels:
    app.kubernetes.io/name: priority-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: priority-operator-admission}
subjects:
  - {kind: ServiceAccount, name: priority-operator-admission, namespace: "priority-operator"}
