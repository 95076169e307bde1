# A model server takes GPUs from batch pods, which claim theirs through Dynamic Resource Allocation.
# It needs Kubernetes 1.34, and NVIDIA's DRA driver for the DeviceClass gpu.nvidia.com.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: serving
  annotations:
    priorityoperator.dev/preemption: managed
value: 10000
preemptionPolicy: Never
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-large-gpus
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: gpu.nvidia.com
            count: 2
            selectors:
              - cel:
                  expression: device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('70Gi'))
      constraints:
        - matchAttribute: resource.kubernetes.io/pcieRoot
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: model-server
spec:
  selector:
    matchLabels: {app: model-server}
  template:
    metadata:
      labels: {app: model-server}
    spec:
      priorityClassName: serving
      resourceClaims:
        - {name: gpus, resourceClaimTemplateName: two-large-gpus}
      containers:
        - name: server
          image: registry.example.com/model-server
          resources:
            claims: [{name: gpus}]
