"""The annotations that say whether a pod may be moved, or a node emptied. Snapshots keep them."""

MOVABLE = "lambdag.io/movable"
CHECKPOINTED_AT = "lambdag.io/checkpointed-at"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
EXPENDABLE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
PREFER_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
EVICTION_COST = "scheduling.koordinator.sh/eviction-cost"
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
OF_OTHER_PROJECTS = (
    SAFE_TO_EVICT,
    EXPENDABLE_VOLUMES,
    SCALE_DOWN_DISABLED,
    PREFER_NO_EVICTION,
    DO_NOT_DISRUPT,
    EVICTION_COST,
    DELETION_COST,
)
