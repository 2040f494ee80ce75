# One model, served by a leader and a worker. Nothing here speaks of gangs: lambdag infers one for
# each group.
#   lambdag simulate examples/gangs/cluster.yaml examples/gangs/leaderworkerset.yaml
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: llm
spec:
  replicas: 1
  leaderWorkerTemplate:
    size: 2
    restartPolicy: RecreateGroupOnPodRestart
    workerTemplate:
      spec:
        schedulerName: lambda-g
        containers:
          - name: server
            image: busybox
            command: [sleep, infinity]
            resources:
              limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1"}
