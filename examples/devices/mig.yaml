# Seven small partitions land on one A100, so the other can still be had whole. This file has its
# own node, with three of the A100's MIG profiles:
#   lambdag simulate examples/devices/mig.yaml
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: embedding
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: mig
            selectors:
              - cel:
                  expression: device.attributes["gpu.example.com"].profile == "1g.5gb"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: embedding
spec:
  replicas: 7
  selector:
    matchLabels: {app: embedding}
  template:
    metadata:
      labels: {app: embedding}
    spec:
      schedulerName: lambda-g
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: embedding}
      containers:
        - name: main
          image: registry.example.com/embedding
          resources:
            requests: {cpu: "2", memory: 8Gi}
            claims: [{name: gpu}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: fine-tuning
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: mig
            selectors:
              - cel:
                  expression: device.attributes["gpu.example.com"].profile == "7g.40gb"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fine-tuning
spec:
  replicas: 1
  selector:
    matchLabels: {app: fine-tuning}
  template:
    metadata:
      labels: {app: fine-tuning}
    spec:
      schedulerName: lambda-g
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: fine-tuning}
      containers:
        - name: main
          image: registry.example.com/fine-tuning
          resources:
            requests: {cpu: "2", memory: 8Gi}
            claims: [{name: gpu}]
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: mig
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "gpu.example.com" &&
          device.attributes["gpu.example.com"].type == "mig"
---
apiVersion: v1
kind: Node
metadata:
  name: a100
  labels: {kubernetes.io/hostname: a100}
status:
  allocatable: {cpu: "32", memory: 256Gi, pods: "110"}
---
# Each place where a partition can be cut is a device. Those that overlap share counters.
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: a100
spec:
  driver: gpu.example.com
  nodeName: a100
  pool: {name: a100, generation: 1, resourceSliceCount: 1}
  sharedCounters:
    - name: gpu-0
      counters: &whole
        multiprocessors: {value: "98"}
        memory-slice-0: {value: "1"}
        memory-slice-1: {value: "1"}
        memory-slice-2: {value: "1"}
        memory-slice-3: {value: "1"}
        memory-slice-4: {value: "1"}
        memory-slice-5: {value: "1"}
        memory-slice-6: {value: "1"}
        memory-slice-7: {value: "1"}
    - {name: gpu-1, counters: *whole}
  devices:
    - name: gpu-0-7g40gb-0
      attributes: &is-7g40gb {type: {string: mig}, profile: {string: 7g.40gb}}
      capacity: &has-7g40gb {memory: {value: 40192Mi}}
      consumesCounters: [{counterSet: gpu-0, counters: *whole}]
    - name: gpu-0-3g20gb-0
      attributes: &is-3g20gb {type: {string: mig}, profile: {string: 3g.20gb}}
      capacity: &has-3g20gb {memory: {value: 19968Mi}}
      consumesCounters:
        - counterSet: gpu-0
          counters: &at-3g20gb-0
            multiprocessors: {value: "42"}
            memory-slice-0: {value: "1"}
            memory-slice-1: {value: "1"}
            memory-slice-2: {value: "1"}
            memory-slice-3: {value: "1"}
    - name: gpu-0-3g20gb-4
      attributes: *is-3g20gb
      capacity: *has-3g20gb
      consumesCounters:
        - counterSet: gpu-0
          counters: &at-3g20gb-4
            multiprocessors: {value: "42"}
            memory-slice-4: {value: "1"}
            memory-slice-5: {value: "1"}
            memory-slice-6: {value: "1"}
            memory-slice-7: {value: "1"}
    - name: gpu-0-1g5gb-0
      attributes: &is-1g5gb {type: {string: mig}, profile: {string: 1g.5gb}}
      capacity: &has-1g5gb {memory: {value: 4864Mi}}
      consumesCounters:
        - counterSet: gpu-0
          counters: &at-1g5gb-0
            multiprocessors: {value: "14"}
            memory-slice-0: {value: "1"}
    - name: gpu-0-1g5gb-1
      attributes: *is-1g5gb
      capacity: *has-1g5gb
      consumesCounters:
        - counterSet: gpu-0
          counters: &at-1g5gb-1
            multiprocessors: {value: "14"}
            memory-slice-1: {value: "1"}
    - name: gpu-0-1g5gb-2
      attributes: *is-1g5gb
      capacity: *has-1g5gb
      consumesCounters:
        - counterSet: gpu-0
          counters: &at-1g5gb-2
            multiprocessors: {value: "14"}
            memory-slice-2: {value: "1"}
    - name: gpu-0-1g5gb-3
      attributes: *is-1g5gb
      capacity: *has-1g5gb
      consumesCounters:
        - counterSet: gpu-0
          counters: &at-1g5gb-3
            multiprocessors: {value: "14"}
            memory-slice-3: {value: "1"}
    - name: gpu-0-1g5gb-4
      attributes: *is-1g5gb
      capacity: *has-1g5gb
      consumesCounters:
        - counterSet: gpu-0
          counters: &at-1g5gb-4
            multiprocessors: {value: "14"}
            memory-slice-4: {value: "1"}
    - name: gpu-0-1g5gb-5
      attributes: *is-1g5gb
      capacity: *has-1g5gb
      consumesCounters:
        - counterSet: gpu-0
          counters: &at-1g5gb-5
            multiprocessors: {value: "14"}
            memory-slice-5: {value: "1"}
    - name: gpu-0-1g5gb-6
      attributes: *is-1g5gb
      capacity: *has-1g5gb
      consumesCounters:
        - counterSet: gpu-0
          counters: &at-1g5gb-6
            multiprocessors: {value: "14"}
            memory-slice-6: {value: "1"}
    - name: gpu-1-7g40gb-0
      attributes: *is-7g40gb
      capacity: *has-7g40gb
      consumesCounters: [{counterSet: gpu-1, counters: *whole}]
    - name: gpu-1-3g20gb-0
      attributes: *is-3g20gb
      capacity: *has-3g20gb
      consumesCounters: [{counterSet: gpu-1, counters: *at-3g20gb-0}]
    - name: gpu-1-3g20gb-4
      attributes: *is-3g20gb
      capacity: *has-3g20gb
      consumesCounters: [{counterSet: gpu-1, counters: *at-3g20gb-4}]
    - name: gpu-1-1g5gb-0
      attributes: *is-1g5gb
      capacity: *has-1g5gb
      consumesCounters: [{counterSet: gpu-1, counters: *at-1g5gb-0}]
    - name: gpu-1-1g5gb-1
      attributes: *is-1g5gb
      capacity: *has-1g5gb
      consumesCounters: [{counterSet: gpu-1, counters: *at-1g5gb-1}]
    - name: gpu-1-1g5gb-2
      attributes: *is-1g5gb
      capacity: *has-1g5gb
      consumesCounters: [{counterSet: gpu-1, counters: *at-1g5gb-2}]
    - name: gpu-1-1g5gb-3
      attributes: *is-1g5gb
      capacity: *has-1g5gb
      consumesCounters: [{counterSet: gpu-1, counters: *at-1g5gb-3}]
    - name: gpu-1-1g5gb-4
      attributes: *is-1g5gb
      capacity: *has-1g5gb
      consumesCounters: [{counterSet: gpu-1, counters: *at-1g5gb-4}]
    - name: gpu-1-1g5gb-5
      attributes: *is-1g5gb
      capacity: *has-1g5gb
      consumesCounters: [{counterSet: gpu-1, counters: *at-1g5gb-5}]
    - name: gpu-1-1g5gb-6
      attributes: *is-1g5gb
      capacity: *has-1g5gb
      consumesCounters: [{counterSet: gpu-1, counters: *at-1g5gb-6}]
