"""Kubeflow's training operator and mpi-operator, which make their pods one after another."""

from tests.installed.played import kueue
from tests.installed.played.run import ONE_GPU, marked, under, until

PREFIX = "training.kubeflow.org"
# By kind: the key of its replica specs, and the number of pods in each role.
JOBS = {
    "PyTorchJob": ("pytorchReplicaSpecs", {"Master": 1, "Worker": 3}),
    "TFJob": ("tfReplicaSpecs", {"Chief": 1, "PS": 1, "Worker": 2}),
    "XGBoostJob": ("xgbReplicaSpecs", {"Master": 1, "Worker": 3}),
    "PaddleJob": ("paddleReplicaSpecs", {"Worker": 4}),
    "JAXJob": ("jaxReplicaSpecs", {"Worker": 4}),
    "MPIJob": ("mpiReplicaSpecs", {"Worker": 3, "Launcher": 1}),
}
VERSION, MPI_VERSION = "kubeflow.org/v1", "kubeflow.org/v2beta1"


def training_job(run, kind):
    job, roles = yield from _submit(run, VERSION, kind)
    own = {"job-name": run.name, "operator-name": f"{kind.lower()}-controller"}
    for role, spec in roles.items():
        for index in range(spec["replicas"]):
            keys = own | {"replica-type": role.lower(), "replica-index": index}
            name = f"{run.name}-{role.lower()}-{index}"
            if role in ("Master", "Chief", "Launcher"):
                keys["job-role"] = "master"
            if role == "Launcher":
                name = name.removesuffix("-0")
                del keys["replica-index"]
            run.create_pod(name, marked(spec["template"], under(PREFIX, keys)), job)
            yield


def mpi_job(run, policy="AtStartup"):
    """The launcher comes last, and its pod is made by the real Job controller."""

    def template(role, **keys):
        keys |= {"job-name": run.name, "operator-name": "mpi-operator", "job-role": role.lower()}
        return marked(roles[role]["template"], under(PREFIX, keys))

    waits = policy == "WaitForWorkersReady"
    job, roles = yield from _submit(
        run, MPI_VERSION, "MPIJob", not waits, launcherCreationPolicy=policy
    )
    workers = roles["Worker"]["replicas"]
    for index in range(workers):
        worker = template("Worker", **{"replica-index": index})
        run.create_pod(f"{run.name}-worker-{index}", worker, job)
        yield
    if waits:
        yield from until(lambda: len(run.ready()) == workers)
    run.create("batch/v1", "Job", {"template": template("Launcher")}, f"{run.name}-launcher", job)


def _submit(run, version, kind, gates=True, **spec):
    key, counts = JOBS[kind]
    spec[key] = {
        role: {"replicas": count, "template": run.template(ONE_GPU, restartPolicy="Never")}
        for role, count in counts.items()
    }
    job = yield from kueue.submit(run, version, kind, spec, suspends_in="runPolicy", gates=gates)
    return job, {role: job["spec"][key][role] for role in counts}
