{{- if .Values.certManager.enabled }}
{{- if not .Values.certManager.issuerRef }}
# A CA of its own, so that the CA bundles stay the same when the serving certificate is renewed.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: priority-operator-self-signed
  {{- include "namespaced" . | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: priority-operator-ca
  {{- include "namespaced" . | nindent 2 }}
spec:
  isCA: true
  commonName: priority-operator-ca
  secretName: priority-operator-ca
  duration: 87600h0m0s
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: priority-operator-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: priority-operator-ca
  {{- include "namespaced" . | nindent 2 }}
spec:
  ca: {secretName: priority-operator-ca}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: priority-operator
  {{- include "namespaced" . | nindent 2 }}
spec:
  secretName: priority-operator-tls
  dnsNames: [priority-operator.{{ .Values.namespace }}.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256}
  issuerRef: {{ .Values.certManager.issuerRef | default (dict "kind" "Issuer" "name" "priority-operator-ca") | toJson }}
{{- end }}
