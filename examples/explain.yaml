# lambdag explain default/report examples/explain.yaml
apiVersion: v1
kind: Node
metadata: {name: general}
status:
  allocatable: {cpu: 8, memory: 32Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata: {name: reserved}
spec:
  taints: [{key: team, value: ml, effect: NoSchedule}]
status:
  allocatable: {cpu: 16, memory: 64Gi, pods: 110}
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  nodeName: general
  containers:
    - {name: main, image: web, resources: {requests: {cpu: 6, memory: 8Gi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: report}
spec:
  schedulerName: lambda-g
  containers:
    - {name: main, image: report, resources: {requests: {cpu: 4, memory: 4Gi}}}
