import pytest

from tests.helpers import error_line, lambdag


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--shadow=other"], "--shadow needs --dry-run"),
        (["--dry-run", "--webhook-self-signed=a"], "serves no webhook"),
        (["--webhook-certs=a", "--webhook-self-signed=a"], "choose"),
        (["--namespace=../other"], "not a Kubernetes name"),
        (["--hold-security-context=[]"], "--hold-security-context: Expected `object`"),
        (["--hold-pod-security-context={a"], "--hold-pod-security-context: JSON is malformed"),
        (["--webhook-listen=9443"], "--webhook-listen: expected HOST:PORT"),
    ],
)
def test_flags_that_cannot_work(flags, cause, tmp_path):
    assert cause in error_line(lambdag("run", *flags, "--kubeconfig", tmp_path / "none"), 2)


def test_the_lease_of_a_kubernetes_component_is_never_taken(write, tmp_path):
    config = {"apiVersion": "lambdag.io/v1", "kind": "SchedulerConfig"}
    path = write([config | {"schedulerName": "kube-scheduler"}])
    result = lambdag("run", "--config", path, "--kubeconfig", tmp_path / "none")
    assert "belongs to Kubernetes" in error_line(result, 2)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["default-scheduler"], "belongs to kube-scheduler"),
        (["lambda-g-strict"], "already answers to lambda-g-strict"),
        (["volcano", "volcano"], "already answers to volcano"),
        ([""], "lower-case"),
    ],
)
def test_names_that_lambdag_cannot_answer_to(names, cause, write, tmp_path):
    config = {"apiVersion": "lambdag.io/v1", "kind": "SchedulerConfig"}
    path = write([config | {"extraSchedulerNames": names}])
    line = error_line(lambdag("run", "--config", path, "--kubeconfig", tmp_path / "none"), 2)
    assert "extraSchedulerNames: " in line
    assert cause in line
