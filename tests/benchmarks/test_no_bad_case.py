"""`default` has no bad case among the first of `make bench-bad-cases`."""

from benchmarks.bad_cases import cases
from benchmarks.bad_cases.search import losses

SPREADING = "work, one pod at a time, against kube-packing"


def test_default_only_loses_work_to_kube_packing_and_only_by_spreading_replicas():
    """Replicas take an empty node before they share one, which a later pod may have needed."""
    for seed in range(200):
        case = cases.generated(seed)
        if found := losses(case):
            assert {each.kind for each in found} == {SPREADING}, (seed, found)
            no_sets = [group._replace(is_replica_set=False) for group in case.groups]
            assert not losses(case._replace(groups=no_sets)), seed
