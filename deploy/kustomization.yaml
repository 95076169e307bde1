# Generated from chart/ by `make generate`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- crds.yaml
- namespace.yaml
- rbac.yaml
- state.yaml
- operator.yaml
- admission.yaml
- webhooks.yaml
- policies.yaml
