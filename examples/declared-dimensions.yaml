# Score what the kubelet does not know. compute-1 has the IOPS for only one encode pod:
#   lambdag simulate examples/basics --config examples/declared-dimensions.yaml
apiVersion: lambdag.io/v1
kind: SchedulerConfig
dimensions:
  - name: iops
    nodeLabel: example.com/iops
    podAnnotation: example.com/iops
  - name: network
    nodeAnnotation: example.com/network-gbps
    podAnnotation: example.com/network-gbps
  # In MiB for each GPU, as NVIDIA's feature discovery labels it, so it suits nodes with one GPU.
  - name: gpu-memory
    nodeLabel: nvidia.com/gpu.memory
    podAnnotation: example.com/gpu-memory-mib
