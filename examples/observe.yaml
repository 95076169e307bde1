# The pause switch: the operator records its plans, and evicts nothing.
apiVersion: priorityoperator.dev/v1alpha1
kind: EvictionPolicy
metadata:
  name: observe
spec:
  mode: Observe
