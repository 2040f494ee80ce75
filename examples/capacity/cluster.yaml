# Two small nodes, a DaemonSet, and more work than they can hold:
#   lambdag capacity examples/capacity/cluster.yaml --node-types examples/capacity/node-types.csv
apiVersion: v1
kind: Node
metadata:
  name: general-a
  labels:
    kubernetes.io/hostname: general-a
    node.kubernetes.io/instance-type: m6i.xlarge
    topology.kubernetes.io/zone: eu-west-1a
status:
  allocatable: {cpu: 3920m, memory: 14848Mi, pods: "58"}
---
apiVersion: v1
kind: Node
metadata:
  name: general-b
  labels:
    kubernetes.io/hostname: general-b
    node.kubernetes.io/instance-type: m6i.xlarge
    topology.kubernetes.io/zone: eu-west-1b
status:
  allocatable: {cpu: 3920m, memory: 14848Mi, pods: "58"}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: logs
spec:
  selector:
    matchLabels: {app: logs}
  template:
    metadata:
      labels: {app: logs}
    spec:
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: busybox
          resources:
            requests: {cpu: 200m, memory: 512Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 12
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app: web}
      containers:
        - name: web
          image: busybox
          resources:
            requests: {cpu: 1800m, memory: 4Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  parallelism: 2
  template:
    metadata:
      labels: {lambdag.io/gang: train}
    spec:
      restartPolicy: Never
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: worker
          image: busybox
          resources:
            requests: {cpu: "16", memory: 64Gi}
            limits: {nvidia.com/gpu: "2"}
---
apiVersion: v1
kind: Pod
metadata:
  name: in-memory-db
spec:
  containers:
    - name: db
      image: busybox
      resources:
        requests: {cpu: "4", memory: 200Gi}
