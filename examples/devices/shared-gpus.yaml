# Four pods of 12 GiB fill one GPU, and leave the other whole.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: notebook
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: shared-gpu
            capacity:
              requests: {memory: 12Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: notebook
spec:
  replicas: 4
  selector:
    matchLabels: {app: notebook}
  template:
    metadata:
      labels: {app: notebook}
    spec:
      schedulerName: lambda-g
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: notebook}
      containers:
        - name: main
          image: registry.example.com/notebook
          resources:
            requests: {cpu: "2", memory: 8Gi}
            claims: [{name: gpu}]
