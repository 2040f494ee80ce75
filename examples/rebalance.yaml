# lambdag rebalance examples/rebalance.yaml
# 12 of 32 GPUs are free, but no node has the 8 that research/train waits for.
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  labels: {kubernetes.io/hostname: gpu-1}
status:
  allocatable: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-2
  labels: {kubernetes.io/hostname: gpu-2}
status:
  allocatable: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-3
  labels: {kubernetes.io/hostname: gpu-3}
status:
  allocatable: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-4
  labels: {kubernetes.io/hostname: gpu-4}
status:
  allocatable: {cpu: 96, memory: 768Gi, nvidia.com/gpu: 8, pods: 110}
---
apiVersion: v1
kind: Namespace
metadata:
  name: serving
  labels: {lambdag.io/schedule: "true"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: chat, namespace: serving}
spec:
  replicas: 3
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat}
    spec:
      containers:
        - name: main
          image: chat
          resources:
            limits: {cpu: 32, memory: 256Gi, nvidia.com/gpu: 4}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: embed, namespace: serving}
spec:
  replicas: 4
  selector:
    matchLabels: {app: embed}
  template:
    metadata:
      labels: {app: embed}
    spec:
      containers:
        - name: main
          image: embed
          resources:
            limits: {cpu: 16, memory: 128Gi, nvidia.com/gpu: 2}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: embed, namespace: serving}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: embed}
---
apiVersion: v1
kind: Pod
metadata:
  name: chat-5d4f-a
  namespace: serving
  labels: {app: chat}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: chat-5d4f, controller: true}]
spec:
  nodeName: gpu-1
  containers:
    - name: main
      image: chat
      resources:
        limits: {cpu: 32, memory: 256Gi, nvidia.com/gpu: 4}
---
apiVersion: v1
kind: Pod
metadata:
  name: chat-5d4f-b
  namespace: serving
  labels: {app: chat}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: chat-5d4f, controller: true}]
spec:
  nodeName: gpu-2
  containers:
    - name: main
      image: chat
      resources:
        limits: {cpu: 32, memory: 256Gi, nvidia.com/gpu: 4}
---
apiVersion: v1
kind: Pod
metadata:
  name: chat-5d4f-c
  namespace: serving
  labels: {app: chat}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: chat-5d4f, controller: true}]
spec:
  nodeName: gpu-3
  containers:
    - name: main
      image: chat
      resources:
        limits: {cpu: 32, memory: 256Gi, nvidia.com/gpu: 4}
---
apiVersion: v1
kind: Pod
metadata:
  name: embed-5d4f-a
  namespace: serving
  labels: {app: embed}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed-5d4f, controller: true}]
spec:
  nodeName: gpu-1
  containers:
    - name: main
      image: embed
      resources:
        limits: {cpu: 16, memory: 128Gi, nvidia.com/gpu: 2}
---
apiVersion: v1
kind: Pod
metadata:
  name: embed-5d4f-b
  namespace: serving
  labels: {app: embed}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed-5d4f, controller: true}]
spec:
  nodeName: gpu-2
  containers:
    - name: main
      image: embed
      resources:
        limits: {cpu: 16, memory: 128Gi, nvidia.com/gpu: 2}
---
apiVersion: v1
kind: Pod
metadata:
  name: embed-5d4f-c
  namespace: serving
  labels: {app: embed}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed-5d4f, controller: true}]
spec:
  nodeName: gpu-4
  containers:
    - name: main
      image: embed
      resources:
        limits: {cpu: 16, memory: 128Gi, nvidia.com/gpu: 2}
---
apiVersion: v1
kind: Pod
metadata:
  name: embed-5d4f-d
  namespace: serving
  labels: {app: embed}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: embed-5d4f, controller: true}]
spec:
  nodeName: gpu-4
  containers:
    - name: main
      image: embed
      resources:
        limits: {cpu: 16, memory: 128Gi, nvidia.com/gpu: 2}
---
apiVersion: v1
kind: Pod
metadata: {name: train, namespace: research}
spec:
  schedulerName: lambda-g
  containers:
    - name: main
      image: train
      resources:
        limits: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8}
