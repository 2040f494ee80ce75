"""The quick set for scores."""

from lambdag.sandbox.control_plane import open_sandbox
from lambdag.sandbox.releases import LATER_GATES
from tests.differential.scores import PLUGINS, compare_scores


def test_every_scorer_gives_kube_schedulers_points():
    with open_sandbox(LATER_GATES) as sandbox:
        disagreements, varied = compare_scores(sandbox, [0], [LATER_GATES])
    assert not disagreements
    assert min(varied["kube-default"][plugin] for plugin in PLUGINS) > 20
    quiet = {plugin for plugin in PLUGINS if varied["kube-packing"][plugin] <= 20}
    assert quiet == {"NodeResourcesBalancedAllocation"}
