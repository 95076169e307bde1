# The only holder of the right to change admission objects. It reads no pods, and listens on no port.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: priority-operator-admission
  {{- include "namespaced" . | nindent 2 }}
spec:
  replicas: {{ min 1 .Values.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/name: priority-operator-admission
  template:
    {{- include "podTemplate" (dict "name" "priority-operator-admission" "Values" .Values) | nindent 4 }}
      {{- /* A rule that keeps the replicas apart would leave this pod no node in a small cluster. */}}
      {{- with omit .Values.affinity "podAntiAffinity" }}
      affinity: {{ toJson . }}
      {{- end }}
      # It has no standby, so it leaves a lost node sooner than the usual five minutes.
      tolerations:
        {{- range .Values.tolerations }}
        - {{ toJson . }}
        {{- end }}
        {{- range list "not-ready" "unreachable" }}
        - {key: node.kubernetes.io/{{ . }}, operator: Exists, effect: NoExecute, tolerationSeconds: 20}
        {{- end }}
      containers:
        - name: admission
          command: [priority-operator, configure-admission]
          {{- include "container" . | nindent 10 }}
          resources:
            {{- toYaml .Values.admission.resources | nindent 12 }}
