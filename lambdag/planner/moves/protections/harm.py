"""The destinations for which a move would break a rule that holds now, or gather a workload.

A pod's own filters say only whether it may arrive. These checks also see what it leaves behind.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from lambdag.cluster.nodes.attributes import MISSING
from lambdag.cluster.pods.by_node import Placement
from lambdag.cluster.pods.reliances import PartnerRule, SpreadRule, rules_of
from lambdag.cluster.state import Cluster
from lambdag.kernels import domains
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.node import BETA_ZONE, ZONE
from lambdag.model.pods.pod import Pod

FormerRow = Callable[[Placement], int]  # Where a pod, or the one that it replaces, was at first.


def keep_harmless(
    cluster: Cluster,
    pod: Pod,
    source: int,
    mask: Mask,
    fellows: Sequence[Placement],
    former_row: FormerRow,
) -> str | None:
    """Clear the harmful nodes, and return the harm that cleared the last.

    `fellows` are the pods that were evicted with it, where they were. A rule that counts several
    of them is judged when the last of those is placed.
    """
    for harm in _clear_each(cluster, pod, source, mask, fellows, former_row):
        if not mask.any():
            return harm
    return None


def _clear_each(
    cluster: Cluster,
    pod: Pod,
    source: int,
    mask: Mask,
    fellows: Sequence[Placement],
    former_row: FormerRow,
) -> Iterator[str]:
    for rule in cluster.existing_constraints.reliances.counting(pod):
        moved = [each for each in fellows if cluster.selector_counts.counts(rule.pods, each.pod)]
        if any(each.pod.uid not in cluster.placements for each in moved):
            continue
        if isinstance(rule, SpreadRule):
            mask &= _keeps_skew(cluster, rule, source, moved)
            yield f"would exceed the maxSkew of a spread over {rule.spread.topology_key}"
            continue
        codes = cluster.attributes.label(rule.topology_key).codes()
        for code in dict.fromkeys(codes[[source, *(row for _, row in moved)]].tolist()):
            if code != MISSING and (other := _stranded(cluster, rule, codes == code)):
                mask &= codes == code
                yield f"would break the required affinity of pod {other.key}"
    siblings = [each for each in fellows if each.pod.controller == pod.controller]
    if all(each.pod.uid in cluster.placements for each in siblings):
        yield from _clear_gathering(cluster, pod, source, mask, siblings, former_row)


def _stranded(cluster: Cluster, rule: PartnerRule, domain: Mask) -> Pod | None:
    """A pod in the domain that has this rule, and no partner there besides itself."""
    holders = cluster.existing_constraints.reliances.holders[rule].rows
    if not len(holders := holders[domain[holders]]):
        return None
    partners = cluster.selector_counts.count(rule.pods)
    is_near = domain[partners.rows]
    if (count := partners.counts[is_near].sum()) > 1:
        return None
    # A single partner serves all but itself.
    row = int(partners.rows[is_near][0] if count else holders[0])
    for pod in cluster.placed.on(row):
        is_holder = not pod.terminating and rule in rules_of(pod)
        if is_holder and (not count or cluster.selector_counts.counts(rule.pods, pod)):
            return pod
    return None


def _keeps_skew(cluster: Cluster, rule: SpreadRule, source: int, moved: list[Placement]) -> Mask:
    """By node: whether each domain's skew would stay within the limit, or at least not grow."""
    spread, tally = rule.spread, cluster.selector_counts.count(rule.pods)
    eligible = cluster.selection.spread_nodes(spread, rule.constraints, rule.required_keys)
    codes, code_limit = cluster.attributes.label(spread.topology_key).domains()

    def excess(rows: Ints, counts: Ints) -> tuple[Ints, bool]:
        """Each node's domain over the minimum, and whether one more pod can raise that."""
        totals = np.empty(len(codes), np.int64)
        found, lowest, second = domains.spread_totals(
            codes, code_limit, rows, counts, eligible, totals
        )
        if found < spread.min_domains:
            return totals, False
        return totals - lowest, second > lowest

    left = [source, *(row for _, row in moved)]
    came = [cluster.placements[pod.uid].row for pod, _ in moved]
    before, _ = excess(
        np.concatenate([tally.rows, left + came]),
        np.concatenate([tally.counts, [1] * len(left) + [-1] * len(came)]),
    )
    now, has_one_lowest = excess(tally.rows, tally.counts)
    slack = np.maximum(before, spread.max_skew) - now
    least = slack.min(where=eligible, initial=0)
    kept: Mask = (slack > 0) | ~eligible
    if least < 0:  # The minimum has fallen too far. Only filling the lowest domain brings it back.
        kept = eligible & (now == 0) & (has_one_lowest and least == -1)
    return kept


def _clear_gathering(
    cluster: Cluster,
    pod: Pod,
    source: int,
    mask: Mask,
    moved: list[Placement],
    former_row: FormerRow,
) -> Iterator[str]:
    """If all its siblings share a node or a zone, it may join them only if all began in one."""
    if pod.controller is None:
        return
    rows, zones = set[int](), set[str | None]()
    placements, nodes = cluster.placements, cluster.table.nodes
    for uid in cluster.controlled.uids(pod.controller):
        sibling, row = placements[uid]
        if not (sibling.terminating or sibling.preempted) and nodes[row]:
            rows.add(row)
            zones.add(zone := _zone(cluster, row))
            # Mostly the first two settle it, however large the workload is.
            if len(rows) > 1 and (
                len(zones) > 1 or zone is None or (not moved and zone == _zone(cluster, source))
            ):
                return
    if not rows:
        return
    before = {source, *(row for _, row in moved)}
    uids = {each.uid for each, _ in moved}
    others = (placements[u] for u in cluster.controlled.uids(pod.controller) if u not in uids)
    before.update(
        former_row(each) for each in others if not each.pod.terminating and nodes[each.row]
    )
    if len(rows) == 1 and len(before) > 1:
        mask[list(rows)] = False
        yield "would leave its workload on one node"
    if (zone := zones.pop()) is not None and len({_zone(cluster, row) for row in before}) > 1:
        label = cluster.attributes.label
        mask[label(ZONE).rows_with(zone)] = False
        older = label(BETA_ZONE).rows_with(zone)
        mask[older[~label(ZONE).is_present(older)]] = False
        yield "would leave its workload in one zone"


def _zone(cluster: Cluster, row: int) -> str | None:
    node = cluster.table.nodes[row]
    return None if node is None else node.labels.get(ZONE) or node.labels.get(BETA_ZONE)
