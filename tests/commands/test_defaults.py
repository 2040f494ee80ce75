"""Defaults with no counterpart to compare on a real API server; see also test_parity.py."""

import pytest

from lambdag.sandbox.manifests import pod

LIMITED = [{"name": "main", "resources": {"limits": {"cpu": 2}}}]


def test_a_dumped_pod_needs_neither_its_classes_nor_todays_limit_range(read):
    limit_range = {
        "kind": "LimitRange",
        "metadata": {"name": "defaults"},
        "spec": {"limits": [{"type": "Container", "default": {"memory": "1Gi"}}]},
    }
    classes = {"priorityClassName": "gone", "runtimeClassName": "gone"}
    (dumped,) = read([limit_range, pod("p", {"cpu": 1}, {"uid": "1"}, priority=7, **classes)]).pods
    assert (dumped.priority, dumped.unsupported) == (7, None)
    assert dict(dumped.requests) == {"cpu": 1000, "pods": 1}


def test_copies_that_share_a_uid_are_separate_pods_with_defaults(read):
    pods = read([pod(name, {}, {"uid": "1"}, containers=LIMITED) for name in "ab"]).pods
    assert len({each.uid for each in pods}) == 2
    assert [dict(each.requests)["cpu"] for each in pods] == [2000, 2000]


@pytest.mark.parametrize("field", ["priorityClassName", "runtimeClassName"])
def test_a_class_that_is_not_in_the_input_is_named(read, field):
    (found,) = read([pod("p", {}, **{field: "gold"})]).pods
    assert found.unsupported.startswith(f"spec.{field}: ")
    assert "gold" in found.unsupported


def test_generate_name_makes_distinct_pods(read):
    unnamed = pod("", {}, {"generateName": "run-"})
    assert len({each.name for each in read([unnamed, unnamed]).pods}) == 2


def test_allocatable_defaults_to_capacity(read):
    node = {"kind": "Node", "metadata": {"name": "n"}, "status": {"capacity": {"cpu": 2}}}
    assert read([node]).nodes[0].allocatable == (("cpu", 2000),)


def test_the_defaults_of_one_pod_do_not_reach_another_with_the_same_spec(read):
    limit_range = {
        "kind": "LimitRange",
        "metadata": {"name": "defaults", "namespace": "limited"},
        "spec": {"limits": [{"type": "Container", "default": {"memory": "1Ki"}}]},
    }
    pods = [pod("p", {"cpu": 1}, {"namespace": each}) for each in ("limited", "free")]
    limited, free = read([limit_range, *pods]).pods
    assert [dict(each.requests).get("memory") for each in (limited, free)] == [1024, None]
    assert limited.constraints.tolerations == free.constraints.tolerations
