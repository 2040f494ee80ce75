# For `--prices` of `lambdag audit` and `lambdag rebalance`. The figures are made up.
currency: $
per: month
resources:  # For one core, one GiB or one device.
  cpu: 24.50
  memory: 3.25
  nvidia.com/gpu: 1800
instanceTypes:  # For a whole node with this node.kubernetes.io/instance-type.
  m6i.2xlarge: 280.50
