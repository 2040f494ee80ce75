# For `--node-types` of `lambdag capacity`. Amounts are allocatable, and the figures are made up.
currency: $
per: hour
nodeTypes:
  - {name: m6i.xlarge, cpu: 3920m, memory: 14.5Gi, pods: 58, price: 0.19, zones: &both [eu-west-1a, eu-west-1b]}
  - {name: m6i.4xlarge, cpu: 15890m, memory: 59Gi, pods: 234, price: 0.77, zones: *both}
  - {name: r6i.2xlarge, cpu: 7910m, memory: 60Gi, pods: 58, price: 0.50, zones: *both}
  - name: g5.2xlarge
    cpu: 7910m
    memory: 30Gi
    pods: 58
    resources: {nvidia.com/gpu: 1}
    price: 1.21
    zones: [eu-west-1a]
    labels: {example.com/pool: gpu}
    taints: ["nvidia.com/gpu=true:NoSchedule"]
  - name: g5.12xlarge
    cpu: 47810m
    memory: 180Gi
    pods: 737
    resources: {nvidia.com/gpu: 4}
    price: 5.67
    zones: [eu-west-1a]
    labels: {example.com/pool: gpu}
    taints: [{key: nvidia.com/gpu, value: "true", effect: NoSchedule}]
    max: 2
