# Four nodes of different shapes, as `kubectl get nodes -o yaml` lists them.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata:
      name: compute-1
      labels:
        example.com/iops: "3000"
    status:
      allocatable: {cpu: "16", memory: 32Gi, pods: "110"}
  - apiVersion: v1
    kind: Node
    metadata:
      name: memory-1
      labels:
        example.com/iops: "16000"
        karpenter.sh/capacity-type: reserved
    status:
      allocatable: {cpu: "8", memory: 128Gi, pods: "110"}
  - apiVersion: v1
    kind: Node
    metadata:
      name: gpu-1
      labels:
        lambdag.io/scheduler: lambda-g
    spec:
      taints:
        - {key: lambdag.io/scheduler, value: lambda-g, effect: NoSchedule}
    status:
      allocatable: {cpu: "32", memory: 128Gi, nvidia.com/gpu: "4", pods: "110"}
  - apiVersion: v1
    kind: Node
    metadata:
      name: batch-1
      labels:
        lambdag.io/scheduler: volcano
    status:
      allocatable: {cpu: "64", memory: 256Gi, pods: "110"}
