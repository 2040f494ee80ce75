"""JobSet, and the JobSets that a TrainJob makes. The real Job controller makes their pods."""

from lambdag.sandbox.client import NODES, PODS
from tests.installed.played import kueue
from tests.installed.played.exclusive import keep_exclusive
from tests.installed.played.run import NO_GPU, ONE_GPU, RACK, digest, marked, node_of, under

KIND = "jobset.x-k8s.io/v1alpha2", "JobSet"
PREFIX = "jobset.sigs.k8s.io"
EXCLUSIVE = f"alpha.{PREFIX}/exclusive-topology"
INITIALIZERS = "dataset-initializer", "model-initializer"
_INDEX = "batch.kubernetes.io/job-completion-index"


def plain(run):
    return _play(run, [_entry(run, "driver", 1), _entry(run, "workers", 1, replicas=3)])


def one_job(run):
    return _play(run, [_entry(run, "workers", 4)])


def in_order(run):
    entries = [_entry(run, "driver", 1), _entry(run, "workers", 3)]
    return _play(run, entries, gates=False, startupPolicy={"startupPolicyOrder": "InOrder"})


def exclusive(run):
    return _play(run, [_entry(run, "workers", 4)], {EXCLUSIVE: RACK}, gates=False)


def train_job(run):
    """The stock runtime with initializers."""
    after = [{"name": name, "status": "Complete"} for name in INITIALIZERS]
    first = [_entry(run, name, 1, NO_GPU) for name in INITIALIZERS]
    return _play(run, [*first, _entry(run, "node", 4, dependsOn=after)])


def mpi_train_job(run):
    after = [{"name": "node", "status": "Ready"}]
    entries = [_entry(run, "node", 3), _entry(run, "launcher", 1, dependsOn=after)]
    return _play(run, entries, gates=False)


def admit(pod, client):
    """Returns why the pod is refused, if it is."""
    metadata = pod["metadata"]
    if not (key := metadata["annotations"].get(EXCLUSIVE)):
        return None
    if metadata["annotations"][_INDEX] == "0":
        return keep_exclusive(pod, f"{PREFIX}/job-key", key, namespaceSelector={})
    selector = f"{PREFIX}/job-key={metadata['labels'][f'{PREFIX}/job-key']},{_INDEX}=0"
    for node_name in filter(None, map(node_of, client.items(PODS, labelSelector=selector))):
        node = client.request("GET", f"{NODES}/{node_name}")
        pod["spec"]["nodeSelector"][key] = node["metadata"]["labels"][key]
        return None
    return "the leader pod is not yet scheduled"


def _entry(run, name, pods, requests=ONE_GPU, replicas=1, **fields):
    job = {"parallelism": pods, "completions": pods, "completionMode": "Indexed"}
    job["template"] = run.template(requests, restartPolicy="Never")
    return {"name": name, "replicas": replicas, "template": {"spec": job}, **fields}


def _play(run, entries, annotations=None, gates=True, **spec):
    spec["replicatedJobs"] = entries
    job_set = yield from kueue.submit(run, *KIND, spec, gates=gates, annotations=annotations or {})
    entries, made, written = job_set["spec"]["replicatedJobs"], set(), None
    while True:
        _finish_initializers(run)
        status = {entry["name"]: _status(run, entry) for entry in entries}
        if status != written:
            written = status
            run.patch(job_set, {"status": {"replicatedJobsStatus": list(status.values())}})
        for position, entry in enumerate(entries):
            if entry["name"] not in made and _may_start(job_set, position, status):
                made.add(entry["name"])
                for index in range(entry["replicas"]):
                    _create_job(run, job_set, position, index)
                    yield
        yield


def _may_start(job_set, position, status):
    entries = job_set["spec"]["replicatedJobs"]
    needs = entries[position].get("dependsOn", [])
    if "startupPolicy" in job_set["spec"]:
        needs = [{"name": each["name"], "status": "Ready"} for each in entries[:position]]
    replicas = {each["name"]: each["replicas"] for each in entries}
    counts = {"Ready": "ready", "Complete": "succeeded"}
    return all(status[n["name"]][counts[n["status"]]] == replicas[n["name"]] for n in needs)


def _status(run, entry):
    """How many of the entry's Jobs are ready, and have succeeded."""
    size = entry["template"]["spec"]["parallelism"]
    ready = succeeded = 0
    for index in range(entry["replicas"]):
        job = under(PREFIX, {"replicatedjob-name": entry["name"], "job-index": index})
        ready += len(run.ready(job)) == size
        succeeded += sum(pod["status"]["phase"] == "Succeeded" for pod in run.pods(job)) == size
    return {"name": entry["name"], "ready": ready, "succeeded": succeeded}


def _create_job(run, job_set, position, index):
    entries = job_set["spec"]["replicatedJobs"]
    entry, counts = entries[position], [each["replicas"] for each in entries]
    name = f"{run.name}-{entry['name']}-{index}"
    keys = {
        "jobset-name": run.name,
        "jobset-uid": job_set["metadata"]["uid"],
        "restart-attempt": 0,
        "replicatedjob-name": entry["name"],
        "replicatedjob-replicas": entry["replicas"],
        "global-replicas": sum(counts),
        "job-index": index,
        "job-global-index": sum(counts[:position]) + index,
        "job-key": digest(name),
    }
    labels = under(PREFIX, keys)
    annotations = labels | job_set["metadata"].get("annotations", {})
    spec = entry["template"]["spec"]
    spec = spec | {"template": marked(spec["template"], labels, annotations)}
    run.create("batch/v1", "Job", spec, name, job_set, labels=labels, annotations=annotations)


def _finish_initializers(run):
    for name in INITIALIZERS:
        for pod in run.ready(under(PREFIX, {"replicatedjob-name": name})):
            run.patch(pod, {"status": {"phase": "Succeeded"}}, "/status")
