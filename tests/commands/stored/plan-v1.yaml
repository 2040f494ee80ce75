# A plan from `lambdag rebalance`, for `lambdag apply`. No pod but those under `moves` is evicted.
# To do less, delete whole clearings: each is a paragraph below, with a comment at its top.
# A clearing can need room that an earlier one frees, so delete from the end if in doubt.
apiVersion: lambdag.io/v1
kind: RebalancePlan
goal: pending
cluster: u-kube-system
createdAt: '2026-01-31T09:30:00Z'
clearings:

# Room for ml/big: 1 move
- placements:
  - pod: ml/big
    node: gpu-1
    uid: u-big
  moves:
  - pod: shop/web-0
    from: gpu-1
    to: gpu-2
    uid: u-web-0
    owner: ReplicaSet/web
    ownerUid: u-web
    template: 5d41402a
    budget: web
    cost: 1.0

# Room for ml/job-0 and 1 more: 2 moves
- placements:
  - pod: ml/job-0
    node: gpu-3
    uid: u-0
  - pod: ml/job-1
    node: gpu-3
    uid: u-1
  moves:
  - pod: ml/tune-0
    from: gpu-3
    to: gpu-4
    uid: u-tune-0
    owner: Job/tune
    cost: 2.5
    gang: ml/tune
  - pod: ml/tune-1
    from: gpu-4
    to: gpu-4
    uid: u-tune-1
    owner: Job/tune
    cost: 2.5
    gang: ml/tune
