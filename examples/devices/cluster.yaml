# Three GPU nodes, and the devices that their driver publishes. The other files here are workloads:
#   lambdag simulate examples/devices/cluster.yaml examples/devices/minimum-memory.yaml
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "gpu.example.com" &&
          device.attributes["gpu.example.com"].type == "gpu"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: shared-gpu
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "gpu.example.com" &&
          device.attributes["gpu.example.com"].type == "shared"
---
apiVersion: v1
kind: Node
metadata:
  name: large
  labels: {kubernetes.io/hostname: large}
status:
  allocatable: {cpu: "32", memory: 256Gi, pods: "110"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: large
spec:
  driver: gpu.example.com
  nodeName: large
  pool: {name: large, generation: 1, resourceSliceCount: 1}
  devices:
    - name: gpu-0
      attributes:
        type: {string: gpu}
        model: {string: h100}
        resource.kubernetes.io/pcieRoot: {string: "pci0000:10"}
      capacity:
        memory: {value: 80Gi}
    - name: gpu-1
      attributes:
        type: {string: gpu}
        model: {string: h100}
        resource.kubernetes.io/pcieRoot: {string: "pci0000:80"}
      capacity:
        memory: {value: 80Gi}
    - name: gpu-2
      attributes:
        type: {string: gpu}
        model: {string: h100}
        resource.kubernetes.io/pcieRoot: {string: "pci0000:10"}
      capacity:
        memory: {value: 80Gi}
    - name: gpu-3
      attributes:
        type: {string: gpu}
        model: {string: h100}
        resource.kubernetes.io/pcieRoot: {string: "pci0000:80"}
      capacity:
        memory: {value: 80Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: small
  labels: {kubernetes.io/hostname: small}
status:
  allocatable: {cpu: "32", memory: 256Gi, pods: "110"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: small
spec:
  driver: gpu.example.com
  nodeName: small
  pool: {name: small, generation: 1, resourceSliceCount: 1}
  devices:
    - name: gpu-0
      attributes:
        type: {string: gpu}
        model: {string: l4}
        resource.kubernetes.io/pcieRoot: {string: "pci0000:10"}
      capacity:
        memory: {value: 24Gi}
    - name: gpu-1
      attributes:
        type: {string: gpu}
        model: {string: t4}
        resource.kubernetes.io/pcieRoot: {string: "pci0000:10"}
      capacity:
        memory: {value: 16Gi}
---
apiVersion: v1
kind: Node
metadata:
  name: shared
  labels: {kubernetes.io/hostname: shared}
status:
  allocatable: {cpu: "32", memory: 256Gi, pods: "110"}
---
# Several claims can each take some of these GPUs' memory.
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata:
  name: shared
spec:
  driver: gpu.example.com
  nodeName: shared
  pool: {name: shared, generation: 1, resourceSliceCount: 1}
  devices:
    - name: gpu-0
      allowMultipleAllocations: true
      attributes:
        type: {string: shared}
        model: {string: l40}
        resource.kubernetes.io/pcieRoot: {string: "pci0000:10"}
      capacity:
        memory:
          value: 48Gi
          requestPolicy: {default: 8Gi, validRange: {min: 1Gi, step: 1Gi}}
    - name: gpu-1
      allowMultipleAllocations: true
      attributes:
        type: {string: shared}
        model: {string: l40}
        resource.kubernetes.io/pcieRoot: {string: "pci0000:10"}
      capacity:
        memory:
          value: 48Gi
          requestPolicy: {default: 8Gi, validRange: {min: 1Gi, step: 1Gi}}
