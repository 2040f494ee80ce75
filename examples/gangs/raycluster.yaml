# The gang is the head and `minReplicas` workers. The third worker is placed if it fits.
#   lambdag simulate examples/gangs/cluster.yaml examples/gangs/raycluster.yaml
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: etl
spec:
  enableInTreeAutoscaling: true
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        schedulerName: lambda-g
        containers:
          - name: ray-head
            image: rayproject/ray:2.46.0
            resources:
              limits: {cpu: "2", memory: 8Gi}
  workerGroupSpecs:
    - groupName: cpu
      replicas: 3
      minReplicas: 2
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          schedulerName: lambda-g
          containers:
            - name: ray-worker
              image: rayproject/ray:2.46.0
              resources:
                limits: {cpu: "16", memory: 64Gi}
