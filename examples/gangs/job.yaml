# The label alone makes a Job a gang of `parallelism` pods. The annotations keep it in one rack.
#   lambdag simulate examples/gangs --config examples/gangs/topology.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
spec:
  parallelism: 2
  completions: 2
  completionMode: Indexed
  template:
    metadata:
      labels:
        lambdag.io/gang: pretrain
      annotations:
        lambdag.io/topology-mode: hard
        lambdag.io/highest-tier: "1"
    spec:
      schedulerName: lambda-g-strict
      restartPolicy: Never
      containers:
        - name: worker
          image: busybox
          resources:
            limits: {nvidia.com/gpu: "8"}
