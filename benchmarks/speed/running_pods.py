"""Running pods of realistic size, as a Deployment's controller and a kubelet would leave them."""

import hashlib
import uuid

import msgspec

from benchmarks.speed import copies
from lambdag.model.api.wire import Json
from lambdag.sandbox import manifests
from lambdag.sandbox.control_plane import Sandbox
from tests import objects

REPLICAS = 100
_TIME = "2026-01-01T00:00:00Z"
_MOUNTS = {"config": "/etc/app", "scratch": "/tmp", "token": "/var/run/secrets/token"}


def fill(sandbox: Sandbox, node_count: int, pod_count: int) -> int:
    """Returns the size of a pod, in bytes of JSON."""
    for app in range(pod_count // REPLICAS):
        own, *others = (_identity(app * REPLICAS + each, node_count) for each in range(REPLICAS))
        made = copies.create(sandbox, _pod(app, *own), own, others)
    return len(msgspec.json.encode(made))


def _identity(number: int, node_count: int) -> tuple[str, str, str]:
    """The end of its name, its node, and its container's id."""
    digest = hashlib.sha256(str(number).encode()).hexdigest()
    return f"-r{number:06}", f"node-{number % node_count:05}", digest


def _pod(app: int, suffix: str, node_name: str, container_id: str) -> Json:
    name, revision = f"service-{app}", hashlib.sha256(str(app).encode()).hexdigest()
    metadata = objects.owned_by("ReplicaSet", f"{name}-{revision[:10]}", str(uuid.uuid4()))
    metadata["labels"] = {"app": name, "pod-template-hash": revision[:10], "team": f"t{app % 20}"}
    metadata["labels"] |= {f"app.kubernetes.io/{key}": name for key in ("name", "instance")}
    metadata["annotations"] = {"checksum/config": revision, "prometheus.io/port": "9090"}
    containers = [
        _container("main", name, 250 + app % 7 * 50, 20),
        _container("proxy", name, 50, 8),
    ]
    volumes = [
        {"name": "config", "configMap": {"name": name}},
        {"name": "scratch", "emptyDir": {}},
        {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}},
    ]
    spec = {"containers": containers, "volumes": volumes, "nodeName": node_name}
    spec["serviceAccountName"] = name
    pod = manifests.pod(f"{name}-{revision[:10]}{suffix}", {}, metadata, **spec)
    return pod | {"status": _status(containers, container_id, revision)}


def _container(name: str, app: str, millicores: int, variables: int) -> Json:
    probe = {"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 10}
    return manifests.container(
        {"cpu": f"{millicores}m", "memory": f"{2 * millicores}Mi"},
        name,
        image=f"registry.example.com/{app}/{name}:1.2.3",
        env=[{"name": f"SETTING_{n}", "value": f"{app}.example.com/{n}"} for n in range(variables)],
        ports=[{"name": name, "containerPort": 8080 + variables}],
        livenessProbe=probe,
        readinessProbe=probe,
        volumeMounts=[{"name": each, "mountPath": path} for each, path in _MOUNTS.items()],
    )


def _status(containers: list[Json], container_id: str, revision: str) -> Json:
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    return {
        "phase": "Running",
        "startTime": _TIME,
        "conditions": [{"type": k, "status": "True", "lastTransitionTime": _TIME} for k in kinds],
        "containerStatuses": [
            {key: each[key] for key in ("name", "image", "resources")}
            | {"ready": True, "started": True, "restartCount": 0}
            | {"imageID": f"{each['image']}@sha256:{revision[::-1]}"}
            | {"containerID": f"containerd://{container_id}"}
            | {"state": {"running": {"startedAt": _TIME}}}
            | {"allocatedResources": each["resources"]["requests"]}
            for each in containers
        ],
    }
