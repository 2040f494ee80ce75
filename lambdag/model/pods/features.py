"""The features that a node must declare before its kubelet will admit a pod."""

from lambdag.model.api import wire

RESTART_ALL = "RestartAllContainersOnContainerExits"
HOST_NETWORK_IN_USER_NAMESPACE = "UserNamespacesHostNetworkSupport"
BIND_MOUNT_OPTIONS = "VolumeBindMountOptions"
NO_FEATURES: frozenset[str] = frozenset()


def required_features(spec: wire.PodSpec) -> frozenset[str]:
    found = []
    for container in spec.containers + spec.init_containers:
        for rule in container.restart_policy_rules:
            if rule.action == "RestartAllContainers":
                found.append(RESTART_ALL)
        if container.volume_mounts:
            found.append(BIND_MOUNT_OPTIONS)
    # A pod that is placed again comes without the containers that someone added to debug it.
    for added in () if spec.node_name else spec.ephemeral_containers:
        if added.volume_mounts:
            found.append(BIND_MOUNT_OPTIONS)
    if spec.host_network and spec.host_users is False:
        found.append(HOST_NETWORK_IN_USER_NAMESPACE)
    return frozenset(found) if found else NO_FEATURES
