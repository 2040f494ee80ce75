"""LeaderWorkerSet. The real StatefulSet controller makes its pods."""

from lambdag.sandbox.client import NODES
from tests.cluster.departures import is_ready
from tests.installed.played import kueue
from tests.installed.played.exclusive import keep_exclusive
from tests.installed.played.run import ONE_GPU, RACK, digest, marked, node_of, under, until

KIND = "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"
PREFIX = "leaderworkerset.sigs.k8s.io"
EXCLUSIVE = f"{PREFIX}/exclusive-topology"
_SIZE = 4


def play(run, startup="LeaderCreated", exclusive=False):
    template = run.template(ONE_GPU)
    if run.queued:
        template = marked(
            template, annotations=kueue.serving("leaderworkerset.x-k8s.io/leaderworkerset")
        )
    group = {
        "size": _SIZE,
        "workerTemplate": template,
        "restartPolicy": "RecreateGroupOnPodRestart",
    }
    spec = {"replicas": 1, "startupPolicy": startup, "leaderWorkerTemplate": group}
    topology = {EXCLUSIVE: RACK} if exclusive else {}
    lws = run.create(*KIND, spec, annotations=topology, labels=kueue.QUEUE if run.queued else {})
    template = marked(
        template,
        under(PREFIX, {"name": run.name, "template-revision-hash": digest(run.name)[:10]}),
        under(PREFIX, {"size": _SIZE}) | topology,
    )
    leads = under(PREFIX, {"worker-index": 0})
    _create_set(run, run.name, lws, marked(template, leads), leads, replicas=1)

    def may_be_followed(pod):
        return (startup != "LeaderReady" or is_ready(pod)) and (not exclusive or node_of(pod))

    leader = yield from until(lambda: next(filter(may_be_followed, run.pods(leads)), None))
    name, labels = leader["metadata"]["name"], leader["metadata"]["labels"]
    own = {key: labels[key] for key in (f"{PREFIX}/group-index", f"{PREFIX}/group-key")}
    template = marked(template, own, under(PREFIX, {"leader-name": name}))
    if exclusive:
        node = run.client.request("GET", f"{NODES}/{node_of(leader)}")
        template["spec"]["nodeSelector"][RACK] = node["metadata"]["labels"][RACK]
    _create_set(run, name, leader, template, own, replicas=_SIZE - 1, ordinals={"start": 1})


def admit(pod):
    metadata, labels = pod["metadata"], pod["metadata"]["labels"]
    if f"{PREFIX}/name" not in labels:
        return
    ordinal = metadata["name"].rpartition("-")[2]
    if labels.setdefault(f"{PREFIX}/worker-index", ordinal) == "0":
        labels |= under(PREFIX, {"group-index": ordinal, "group-key": digest(metadata["name"])})
        if key := metadata["annotations"].get(EXCLUSIVE):
            keep_exclusive(pod, f"{PREFIX}/group-key", key)


def _create_set(run, name, owner, template, selects, **spec):
    spec |= {
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": under(PREFIX, {"name": run.name}) | selects},
        "template": template,
    }
    run.create("apps/v1", "StatefulSet", spec, name, owner)
