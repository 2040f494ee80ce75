"""KubeRay. It makes the head and then the workers, without waiting for any of them."""

from tests.installed.played import kueue
from tests.installed.played.run import NO_GPU, ONE_GPU, digest, marked, under, until

VERSION, PREFIX = "ray.io/v1", "ray.io"
KINDS = "RayCluster", "RayJob", "RayService"
_PODS = 5


def cluster(run):
    made = yield from kueue.submit(run, VERSION, "RayCluster", _spec(run))
    yield from _create_pods(run, made)


def job(run):
    """The submitter is a batch Job, which is made once the cluster is ready."""
    made = yield from kueue.submit(run, VERSION, "RayJob", {"rayClusterSpec": _spec(run)})
    yield from _create_cluster(run, made, made["spec"]["rayClusterSpec"])
    yield from until(lambda: len(run.ready()) == _PODS)
    submitter = {"template": run.template(NO_GPU, restartPolicy="Never")}
    run.create("batch/v1", "Job", submitter, owner=made, labels=_origin(made))


def service(run):
    spec = {"rayClusterConfig": _spec(run)}
    made = yield from kueue.submit(run, VERSION, "RayService", spec, suspends_in="rayClusterConfig")
    yield from _create_cluster(run, made, made["spec"]["rayClusterConfig"])


def _spec(run):
    def group(name, replicas, hosts):
        sizes = {"replicas": replicas, "minReplicas": 0, "maxReplicas": 8, "numOfHosts": hosts}
        return {"groupName": name, **sizes, "template": run.template(ONE_GPU)}

    head = {"rayStartParams": {}, "template": run.template(NO_GPU)}
    return {"headGroupSpec": head, "workerGroupSpecs": [group("one", 2, 1), group("slice", 1, 2)]}


def _origin(owner):
    names = {"cr-name": owner["metadata"]["name"], "crd": owner["kind"]}
    return under(PREFIX, {f"originated-from-{key}": value for key, value in names.items()})


def _create_cluster(run, owner, spec):
    name = f"{run.name}-{digest(run.name)[:5]}"
    made = run.create(VERSION, "RayCluster", spec, name, owner, labels=_origin(owner))
    yield from _create_pods(run, made)


def _create_pods(run, owner):
    name, spec = owner["metadata"]["name"], owner["spec"]

    def create(template, node_type, group, keys):
        keys |= {"cluster": name, "node-type": node_type, "group": group, "is-ray-node": "yes"}
        pod_name = f"{name}-{group}-{digest(str(keys))[:5]}"
        run.create_pod(pod_name, marked(template, under(PREFIX, keys)), owner)

    create(spec["headGroupSpec"]["template"], "head", "headgroup", {})
    for group in spec["workerGroupSpecs"]:
        for replica in range(group["replicas"]):
            for host in range(group["numOfHosts"]):
                yield
                keys = {"worker-group-replica-index": replica}
                if group["numOfHosts"] > 1:
                    keys["worker-group-replica-name"] = f"{group['groupName']}-r{replica}"
                    keys["replica-host-index"] = host
                create(group["template"], "worker", group["groupName"], keys)
