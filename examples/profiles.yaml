# Fill reserved nodes first, and let pods pick `pack` or a profile of our own.
# yaml-language-server: $schema=../config.schema.json
apiVersion: lambdag.io/v1
kind: SchedulerConfig
prefer:
  - matchLabels: {karpenter.sh/capacity-type: reserved}
  - matchExpressions:
      - {key: karpenter.sh/capacity-type, operator: NotIn, values: [on-demand]}
defaultProfile: default
allowedProfiles: [pack, roomy]
profiles:
  roomy:  # For pods that burst far above their requests.
    tiers:
      - scorers: [{name: soft-taints, weight: 3}, {name: node-affinity, weight: 2}]
      - scorers: [{name: dominant-share}]
        tolerance: 5
      - scorers: [{name: balance}, {name: image-locality}]
