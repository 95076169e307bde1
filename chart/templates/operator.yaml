apiVersion: apps/v1
kind: Deployment
metadata:
  name: priority-operator
  {{- include "namespaced" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: priority-operator
  template:
    {{- include "podTemplate" (dict "name" "priority-operator" "Values" .Values) | nindent 4 }}
      {{- range $field := list "affinity" "tolerations" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- range .Values.topologySpreadConstraints }}
        - {{ toJson . }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: priority-operator
        {{- end }}
        {{- end }}
      containers:
        - name: operator
          command: [priority-operator, run]
          {{- with .Values.extraArgs }}
          args: {{ toStrings . | toJson }}
          {{- end }}
          {{- include "container" . | nindent 10 }}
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
            {{- toYaml .Values.resources | nindent 12 }}
---
apiVersion: v1
kind: Service
metadata:
  name: priority-operator
  {{- include "namespaced" . | nindent 2 }}
spec:
  selector:
    app.kubernetes.io/name: priority-operator
  ports:
    - {name: webhook, port: 9443, targetPort: webhook}
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: priority-operator
  {{- include "namespaced" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: priority-operator
