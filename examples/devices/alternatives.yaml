# Two H100s if any node has them, or else an L4. The first two pods each get a pair under one PCIe
# root, and the third gets the L4.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: training
spec:
  spec:
    devices:
      requests:
        - name: gpu
          firstAvailable:
            - name: h100
              deviceClassName: gpu
              count: 2
              selectors:
                - cel:
                    expression: device.attributes["gpu.example.com"].model == "h100"
            - name: l4
              deviceClassName: gpu
              selectors:
                - cel:
                    expression: device.attributes["gpu.example.com"].model == "l4"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: training
spec:
  replicas: 3
  selector:
    matchLabels: {app: training}
  template:
    metadata:
      labels: {app: training}
    spec:
      schedulerName: lambda-g
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: training}
      containers:
        - name: main
          image: registry.example.com/training
          resources:
            requests: {cpu: "2", memory: 8Gi}
            claims: [{name: gpu}]
