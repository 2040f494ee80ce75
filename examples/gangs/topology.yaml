# The network, from node labels. On EKS or GKE, or with Topograph, name a preset instead.
#   lambdag topology examples/gangs --config examples/gangs/topology.yaml
apiVersion: lambdag.io/v1
kind: SchedulerConfig
topology:
  labels: [example.com/rack, example.com/row]  # Tiers 1 and 2.
