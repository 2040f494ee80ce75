# Three racks in one row: a and b with two large GPU nodes each, and c with two small ones. One pod
# already runs in rack a.
apiVersion: v1
kind: Node
metadata:
  name: a1
  labels: {example.com/rack: a, example.com/row: east}
status:
  allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8", pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: a2
  labels: {example.com/rack: a, example.com/row: east}
status:
  allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8", pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: b1
  labels: {example.com/rack: b, example.com/row: east}
status:
  allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8", pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: b2
  labels: {example.com/rack: b, example.com/row: east}
status:
  allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8", pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: c1
  labels: {example.com/rack: c, example.com/row: east}
status:
  allocatable: {cpu: "32", memory: 256Gi, nvidia.com/gpu: "2", pods: "110"}
---
apiVersion: v1
kind: Node
metadata:
  name: c2
  labels: {example.com/rack: c, example.com/row: east}
status:
  allocatable: {cpu: "32", memory: 256Gi, nvidia.com/gpu: "2", pods: "110"}
---
apiVersion: v1
kind: Pod
metadata:
  name: serving
spec:
  nodeName: a1
  containers:
    - name: model
      image: busybox
      resources:
        limits: {nvidia.com/gpu: "4"}
