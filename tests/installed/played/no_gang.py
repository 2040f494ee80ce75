"""The kinds whose pods must each run before the next exists, and so are never a gang."""

from tests.installed.played import kueue
from tests.installed.played.run import ONE_GPU, digest, marked, under, until

SPARK = "sparkoperator.k8s.io/v1beta2", "SparkApplication"
_SIZE = 4


def stateful_set(run):
    template = run.template(ONE_GPU)
    spec = {"replicas": _SIZE, "selector": {"matchLabels": template["metadata"]["labels"]}}
    if run.queued:
        labels, annotations = kueue.group_of(f"statefulset-{run.name}", _SIZE)
        annotations |= under(kueue.PREFIX, {"pod-group-fast-admission": "true"})
        template = marked(template, labels, annotations | kueue.serving("statefulset"))
    run.create("apps/v1", "StatefulSet", spec | {"template": template})
    yield


def spark(run):
    """The driver owns the executors, and makes the next once the last one runs."""
    app = run.create(*SPARK, {"driver": {"cores": 1}, "executor": {"instances": _SIZE - 1}})
    labels = {
        "spark-app-selector": f"spark-{digest(run.name)}",
        **(kueue.QUEUE if run.queued else {}),
    }
    template = marked(run.template(ONE_GPU, restartPolicy="Never"), labels)
    driver = run.create_pod(f"{run.name}-driver", marked(template, {"spark-role": "driver"}), app)
    for number in range(1, _SIZE):
        yield from until(lambda number=number: len(run.ready()) == number)
        own = {"spark-role": "executor", "spark-exec-id": str(number)}
        run.create_pod(f"{run.name}-exec-{number}", marked(template, own), driver)
