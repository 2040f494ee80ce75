# Three pods or none, as close together as the cluster allows. It needs Volcano's PodGroup
# definition, but not its scheduler.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: finetune
spec:
  minMember: 3
  networkTopology:
    mode: soft
---
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      annotations:
        scheduling.k8s.io/group-name: finetune
    spec:
      schedulerName: lambda-g-strict
      restartPolicy: Never
      containers:
        - name: worker
          image: busybox
          resources:
            limits: {nvidia.com/gpu: "4"}
