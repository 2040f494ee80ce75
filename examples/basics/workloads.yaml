# Memory-heavy replicas go where memory is plentiful.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cache
spec:
  replicas: 3
  selector:
    matchLabels: {app: cache}
  template:
    metadata:
      labels: {app: cache}
    spec:
      schedulerName: lambda-g
      containers:
        - name: cache
          image: redis:7
          resources:
            requests: {cpu: "1", memory: 16Gi}
---
# CPU-heavy work goes where cores are.
apiVersion: batch/v1
kind: Job
metadata:
  name: encode
spec:
  parallelism: 2
  completions: 10
  template:
    metadata:
      annotations:
        example.com/iops: "2000"  # It counts with declared-dimensions.yaml.
    spec:
      schedulerName: lambda-g
      restartPolicy: Never
      containers:
        - name: encode
          image: busybox
          resources:
            requests: {cpu: "4", memory: 6Gi}
---
# The GPU node is in the lambda-g pool, so this pod tolerates the pool's taint.
apiVersion: v1
kind: Pod
metadata:
  name: train
spec:
  schedulerName: lambda-g
  tolerations:
    - {key: lambdag.io/scheduler, operator: Equal, value: lambda-g, effect: NoSchedule}
  containers:
    - name: train
      image: busybox
      resources:
        limits: {cpu: "16", memory: 64Gi, nvidia.com/gpu: "2"}
---
# This one does not. It stays Pending, and is told what to add.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
spec:
  schedulerName: lambda-g
  containers:
    - name: notebook
      image: busybox
      resources:
        limits: {cpu: "2", memory: 8Gi, nvidia.com/gpu: "1"}
