# A master and a worker, which start together or not at all.
#   lambdag simulate examples/gangs/cluster.yaml examples/gangs/pytorchjob.yaml
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: resnet
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &trainer
        spec:
          schedulerName: lambda-g
          containers:
            - name: pytorch
              image: busybox
              command: [sleep, "600"]
              resources:
                limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
    Worker:
      replicas: 1
      restartPolicy: OnFailure
      template: *trainer
