"""Kueue. It has quota for every job, so it keeps none out of another's way."""

import copy

from tests.installed.played.run import digest, under

PREFIX = "kueue.x-k8s.io"
QUEUE = under(PREFIX, {"queue-name": "team"})
GROUP, PARENT = f"{PREFIX}/pod-group-name", f"{PREFIX}/pod-suspending-parent"
FLAVOR = {"example.com/flavor": "gpu"}  # Every node has this label.
ADMISSION, TOPOLOGY = ({"name": f"{PREFIX}/{name}"} for name in ("admission", "topology"))


def submit(run, version, kind, spec, *, suspends_in="", gates=True, **metadata):
    """Creates a job, which Kueue suspends and then resumes.

    Its templates get the flavor's labels, or else the `gates` of topology-aware scheduling. With
    those, Kueue itself finds room for the pods that come later, which this one does not play.
    """
    if not run.queued:
        return run.create(version, kind, spec, **metadata)

    def suspended(spec, value):
        (spec.setdefault(suspends_in, {}) if suspends_in else spec)["suspend"] = value
        return spec

    job = run.create(version, kind, suspended(copy.deepcopy(spec), True), labels=QUEUE, **metadata)
    yield
    spec = copy.deepcopy(spec)
    for number, template in enumerate(_templates(spec)):
        template["metadata"]["labels"][f"{PREFIX}/podset"] = f"set-{number}"
        template["metadata"]["annotations"] = under(PREFIX, {"workload": f"job-{run.name}"})
        if gates:
            template["spec"]["schedulingGates"] = [TOPOLOGY]
        else:
            template["spec"]["nodeSelector"] |= FLAVOR
    return run.patch(job, {"spec": suspended(spec, False)})


def serving(parent):
    """What it adds to the templates of a StatefulSet or LeaderWorkerSet."""
    return {PARENT: parent, f"{PREFIX}/pod-group-serving": "true"}


def group_of(name, size):
    """The labels and annotations of a pod group."""
    labels = QUEUE | {GROUP: f"{name}-{digest(name)[:5]}"}
    return labels, under(PREFIX, {"pod-group-total-count": size})


def admit(pod):
    metadata = pod["metadata"]
    if PARENT in metadata["annotations"] or QUEUE.items() <= metadata["labels"].items():
        metadata["labels"][f"{PREFIX}/managed"] = "true"
        pod["spec"]["schedulingGates"] = [ADMISSION]


def lift_gates(run):
    """Lifts them one pod at a time. A LeaderWorkerSet's pod first gets its group, by a patch."""
    lifted = set()
    while True:
        yield
        gated = (each for each in run.pods() if each["spec"].get("schedulingGates"))
        if not (pod := next((p for p in gated if p["metadata"]["uid"] not in lifted), None)):
            continue
        lifted.add(pod["metadata"]["uid"])
        annotations = pod["metadata"].get("annotations", {})
        if size := annotations.get("leaderworkerset.sigs.k8s.io/size"):
            labels, added = group_of(f"leaderworkerset-{run.name}-0", size)
            run.patch(pod, {"metadata": {"labels": labels, "annotations": added}})
            yield
        run.patch(pod, {"spec": {"nodeSelector": FLAVOR, "schedulingGates": None}})


def _templates(value):
    if isinstance(value, dict) and "containers" in value.get("spec", ()):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _templates(child)
