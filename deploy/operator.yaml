# Generated from chart/ by `make generate`.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: priority-operator
  namespace: "priority-operator"
  labels:
    app.kubernetes.io/name: priority-operator
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: priority-operator
---
apiVersion: v1
kind: Service
metadata:
  name: priority-operator
  namespace: "priority-operator"
  labels:
    app.kubernetes.io/name: priority-operator
spec:
  selector:
    app.kubernetes.io/name: priority-operator
  ports:
    - {name: webhook, port: 9443, targetPort: webhook}
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: priority-operator
  namespace: "priority-operator"
  labels:
    app.kubernetes.io/name: priority-operator
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: priority-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: priority-operator
    spec:
      serviceAccountName: priority-operator
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: priority-operator
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: priority-operator
      containers:
        - name: operator
          command: [priority-operator, run]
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
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 15
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Gives the API server time to stop calling this replica's webhooks.
            preStop:
              sleep: {seconds: 3}
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 256Mi
