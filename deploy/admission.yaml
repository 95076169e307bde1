# Generated from chart/ by `make generate`.
# The only holder of the right to change admission objects. It reads no pods, and listens on no port.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: priority-operator-admission
  namespace: "priority-operator"
  labels:
    app.kubernetes.io/name: priority-operator
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: priority-operator-admission
  template:
    metadata:
      labels:
        app.kubernetes.io/name: priority-operator-admission
    spec:
      serviceAccountName: priority-operator-admission
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
      # It has no standby, so it leaves a lost node sooner than the usual five minutes.
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
      containers:
        - name: admission
          command: [priority-operator, configure-admission]
          image: "priority-operator:dev"
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 96Mi
