"""Stand-ins, the gated pods that hold room against kube-scheduler, and the Job that owns them."""

from http import HTTPStatus
from typing import NamedTuple

from lambdag.kube import clock
from lambdag.kube.client.api import Api, ApiError, decode_reply
from lambdag.kube.watch import kinds, listing
from lambdag.model.api.wire import Json
from lambdag.model.pods.pod import HOLD_GATE, KUBE_SCHEDULER, Pod
from lambdag.model.values import quantity

# The first label exempts them from our webhook.
_LABELS = {"app.kubernetes.io/name": "lambda-g", "app.kubernetes.io/component": "stand-in"}


class Job(NamedTuple):
    """A Job that runs no pod. At its deadline Kubernetes deletes it, and the pods that it owns."""

    name: str
    uid: str


class Security(NamedTuple):
    """The security contexts of a stand-in and of its container."""

    pod: Json
    container: Json

    def with_keys(self, pod: Json, container: Json) -> "Security":
        """Each key replaces ours. The API server takes a null for an absent key."""
        return Security(self.pod | pod, self.container | container)


# It passes the Pod Security level of that name. It has no uid, since OpenShift assigns one.
RESTRICTED = Security(
    {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    },
)


def manifest(
    name: str,
    title: str,
    priority_class: str,
    requests: quantity.Resources,
    security: Security = RESTRICTED,
) -> Json:
    """A stand-in. `title` says whose room it holds."""
    metadata = {"name": name, "labels": _LABELS, "annotations": {"lambdag.io/holds-for": title}}
    spec = _pod_spec(requests, security) | {"priorityClassName": priority_class}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


class StandInWriter:
    """Reads and writes the stand-ins of one namespace."""

    def __init__(self, api: Api, namespace: str, security: Security) -> None:
        self._api = api
        self.security = security
        self._pods = f"/api/v1/namespaces/{namespace}/pods"
        self._jobs = f"/apis/batch/v1/namespaces/{namespace}/jobs"

    async def list(self) -> list[Pod]:
        selector = f"spec.nodeName=,spec.schedulerName={KUBE_SCHEDULER}"
        unbound = kinds.Kind("stand-ins", self._pods, kinds.read_pod, selector)
        pods, _ = await listing.list_all(self._api, unbound)
        return [pod for pod in pods if pod.is_stand_in]

    async def create(self, stand_in: Json, owner: Job | None) -> bool:
        """False if it was there already, and so has whatever owner it had."""
        metadata = stand_in["metadata"] | _owned_by(owner)
        try:
            await self._api.request("POST", self._pods, stand_in | {"metadata": metadata})
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT or "already exists" not in str(error):
                raise
            return False
        return True

    async def scheduler_after_admission(self, name: str, labels: dict[str, str]) -> str:
        """The scheduler that a pod with these labels would name. It is only a dry run."""
        spec = _pod_spec((), self.security)
        pod = {"kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec}
        reply = await self._api.request("POST", self._pods, pod, params={"dryRun": "All"})
        return decode_reply(reply, kinds.PartialObject).spec.scheduler_name

    async def set_owner(self, name: str, owner: Job) -> None:
        patch = {"metadata": _owned_by(owner)}  # A plain merge replaces the whole list.
        await self._api.request("PATCH", f"{self._pods}/{name}", patch, is_custom=True)

    async def nominate(self, name: str, node_name: str) -> None:
        """Always changes the pod: kube-scheduler notes a gated pod's nomination only on updates."""
        patch = {
            "metadata": {"annotations": {"lambdag.io/refreshed-at": clock.micro_timestamp()}},
            "status": {"nominatedNodeName": node_name},
        }
        await self._api.request("PATCH", f"{self._pods}/{name}/status", patch)

    async def delete(self, name: str) -> None:
        await self._delete(f"{self._pods}/{name}")

    async def create_job(self, prefix: str, deadline_seconds: int) -> Job:
        spec = {
            "parallelism": 0,
            "activeDeadlineSeconds": deadline_seconds,
            "ttlSecondsAfterFinished": 0,
            "template": {"spec": _pod_spec((), self.security)},
        }
        metadata = {"generateName": prefix, "labels": _LABELS}
        job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}
        reply = await self._api.request("POST", self._jobs, job)
        created = decode_reply(reply, kinds.PartialObject).metadata
        return Job(created.name, created.uid)

    async def set_deadline(self, job: Job, seconds_from_its_start: int) -> None:
        patch = {"spec": {"activeDeadlineSeconds": seconds_from_its_start}}
        await self._api.request("PATCH", f"{self._jobs}/{job.name}", patch)

    async def delete_job(self, job: Job) -> None:
        await self._delete(f"{self._jobs}/{job.name}")

    async def _delete(self, path: str) -> None:
        try:
            await self._api.request("DELETE", path, {"propagationPolicy": "Background"})
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise


def _owned_by(job: Job | None) -> Json:
    owners = [{"apiVersion": "batch/v1", "kind": "Job", **job._asdict()}] if job else []
    return {"ownerReferences": owners}


def _pod_spec(requests: quantity.Resources, security: Security) -> Json:
    """It could not run even without its gate."""
    # Stated zeros leave a LimitRange nothing to add, and hugepages need one of the two.
    amounts = {quantity.CPU: "0", quantity.MEMORY: "0"} | {
        name: quantity.spelled(amount if name == quantity.CPU else 1000 * amount)
        for name, amount in requests
    }
    container = {
        "name": "stand-in",
        "image": "registry.k8s.io/pause:3.10",
        # Extended resources and hugepages need limits.
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": security.container,
    }
    return {
        "schedulerName": KUBE_SCHEDULER,
        "schedulingGates": [{"name": HOLD_GATE}],
        "nodeSelector": {HOLD_GATE: "no-node-has-this-label"},
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "securityContext": security.pod,
        "containers": [container],
    }
