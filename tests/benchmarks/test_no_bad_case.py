"""The first cases of `make bench-bad-cases`: `default` loses none but the known ones."""

from benchmarks.bad_cases import cases
from benchmarks.bad_cases.search import losses

UNFORESEEN = "work, one pod at a time, against kube-packing"
# In each, a pod that fits only the largest nodes comes after smaller ones have gone there.
KNOWN = {
    74: {UNFORESEEN},  # They kept off GPU nodes, though no pod ever asked for a GPU.
    130: {UNFORESEEN},  # They would have stranded CPU on the other nodes.
}


def test_default_has_no_new_bad_case():
    found = {seed: {each.kind for each in losses(cases.generated(seed))} for seed in range(200)}
    assert {seed: kinds for seed, kinds in found.items() if kinds} == KNOWN
