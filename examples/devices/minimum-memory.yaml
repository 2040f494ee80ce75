# Any GPU with 20 GiB will do. The pod gets the 24 GiB card, and the 80 GiB ones stay free.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: inference
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu
            selectors:
              - cel:
                  expression: >-
                    device.capacity["gpu.example.com"].memory.compareTo(quantity("20Gi")) >= 0
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  replicas: 1
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
    spec:
      schedulerName: lambda-g
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: inference}
      containers:
        - name: main
          image: registry.example.com/inference
          resources:
            requests: {cpu: "2", memory: 8Gi}
            claims: [{name: gpu}]
