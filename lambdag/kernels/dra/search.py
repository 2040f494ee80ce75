"""The search over many nodes."""

from typing import NamedTuple

from lambdag.kernels.dra import alternatives, costs, fragments
from lambdag.kernels.dra import tables as devices
from lambdag.kernels.dra.state import BUDGET, FOUND, GAVE_UP, Search
from lambdag.kernels.dra.tables import MATCH, DeviceTable, FreeDevices, RequestTable
from lambdag.kernels.jit import Floats, Ints, Mask, inlined, inlined_kernel, kernel

# Steps back. A node gets the first number until the second is spent, and from then on the third.
STEPS_PER_NODE = 10_000
STEPS_PER_SEARCH = 200_000
LEAST_STEPS = 20
_STEPS_TO_CHOOSE = 200  # Past these, a node is scored by the first devices that fit.


class Nodes(NamedTuple):
    """What a search reads of the nodes, besides their devices."""

    allocatable: Ints
    used: Ints
    columns: Ints  # The forecast's resources.
    amounts: Ints  # What the pod takes of them.
    is_unsettled: Mask  # It can use a pool that is skipped, so "all" has no meaning there.


@inlined
def _digest(search: Search, nodes: Nodes, nearby: Ints, row: int) -> int:
    """Equal for nodes that would be scored alike. Only scores rest on it."""
    requests, digest = search.requests, devices.mix(1, nodes.is_unsettled[row])
    if len(search.forecast.needs):
        digest = devices.mix(digest, search.forecast.admits_kinds[row])
        for column in nodes.columns:
            digest = devices.mix(digest, nodes.allocatable[column, row] - nodes.used[column, row])
    for device in nearby:
        digest = devices.mix(digest, search.criteria.kinds[device])
        digest = devices.mix_state(digest, search.table, search.free, device)
        for alternative in range(len(requests.counts)):
            digest = devices.mix(digest, requests.matches[alternative, device])
        for constraint in range(len(requests.is_distinct)):
            digest = devices.mix(digest, requests.codes[constraint, device])
        for attribute in range(len(search.criteria.groups)):
            digest = devices.mix(digest, search.criteria.groups[attribute, device])
    return digest


@inlined
def _first_with(seen: Ints, digest: int, index: int) -> int:
    """The first index that was noted with this digest."""
    last = seen.shape[1] - 1
    for step in range(last):
        at = (digest + step) & last
        if not seen[1, at]:
            seen[0, at], seen[1, at] = digest, index + 1
        if seen[0, at] == digest:
            return int(seen[1, at] - 1)
    return index


@inlined
def _survey_node(search: Search, nodes: Nodes, nearby: Ints, row: int) -> bool:
    """Survey the node, and see what its other resources hold with and without the pod.

    False if the pod can make no difference there.
    """
    scoring = search.scoring
    costs.survey(search.table, search.free, search.forecast, scoring, nearby, 0)
    is_at_stake = len(search.requests.claims) > 0
    for need in range(len(search.forecast.counts)):
        is_at_stake |= scoring.surveys[0, fragments.PLACES, need] >= search.forecast.counts[need]
    for with_pod in range(2 * is_at_stake):
        for index in range(len(nodes.columns)):
            column = nodes.columns[index]
            unused = max(nodes.allocatable[column, row] - nodes.used[column, row], 0)
            scoring.room[index] = max(unused - with_pod * nodes.amounts[index], 0)
        fragments.count_pods(search.forecast, row, scoring.room, scoring.pods[with_pod])
    return is_at_stake


@inlined_kernel
def search_nodes(
    search: Search, nodes: Nodes, rows: Ints, seen: Ints, outcomes: Ints, found: Floats
) -> None:
    """Write each row's outcome and, if there are criteria, the costs of its best devices.

    `seen` is zeros, [2, a power of two above the rows]. The scratch keeps the last row's result.
    """
    scratch, spare = search.scratch, STEPS_PER_SEARCH
    is_scored, is_forecast = len(search.criteria.order) > 0, len(search.forecast.needs) > 0
    for index in range(len(rows)):
        row = rows[index]
        nearby = scratch.nearby[: devices.gather(search.table, row, scratch.nearby)]
        if is_scored:
            alike = _first_with(seen, _digest(search, nodes, nearby, row), index)
            if alike != index:
                outcomes[index] = outcomes[alike]
                for criterion in range(costs.CRITERION_COUNT):
                    found[index, criterion] = found[alike, criterion]
                continue
            if is_forecast and not _survey_node(search, nodes, nearby, row):
                outcomes[index] = FOUND
                continue

        outcome = FOUND
        for attempt in range(0 if is_scored else 1, 2 if len(search.requests.claims) else 0):
            steps = min(max(spare, LEAST_STEPS), STEPS_PER_NODE if attempt else _STEPS_TO_CHOOSE)
            scratch.notes[BUDGET] = steps
            outcome = alternatives.solve(search, nearby, nodes.is_unsettled[row], attempt == 0)
            spare -= steps - scratch.notes[BUDGET]
            if outcome != GAVE_UP:
                break
        outcomes[index] = outcome
        if is_scored and outcome == FOUND:
            for criterion in range(costs.CRITERION_COUNT):
                found[index, criterion] = scratch.keys[-3, criterion]
            for with_pod in range(is_forecast * (1 if len(search.requests.claims) else 2)):
                stranded = costs.fragments_at(search.forecast, search.scoring, 0, with_pod)
                found[index, costs.FRAGMENTS] += stranded if with_pod else -stranded


@kernel
def count_slots(
    table: DeviceTable, free: FreeDevices, requests: RequestTable, nearby: Ints, slots: Ints
) -> None:
    """Lower each node's `slots` to a bound on how often its devices can serve the requests."""
    for row in range(len(slots)):
        count = devices.gather(table, row, nearby)
        for request in range(len(requests.claims) if slots[row] else 0):
            copies = 0
            starts = requests.alternative_starts
            for alternative in range(starts[request], starts[request + 1]):
                supply = 0
                for device in nearby[:count]:
                    if requests.matches[alternative, device] == MATCH:
                        supply += _copies_on(table, free, requests, alternative, device)
                copies += supply // max(requests.counts[alternative], 1)
            slots[row] = min(slots[row], copies)


@inlined
def _copies_on(
    table: DeviceTable, free: FreeDevices, requests: RequestTable, alternative: int, device: int
) -> int:
    if requests.is_admin[alternative]:
        return int(fragments.UNBOUNDED)
    if free.owners[device] or not devices.has_counters(table, free, device):
        return 0
    copies = int(fragments.UNBOUNDED) if table.is_shared[device] else 1
    start = table.room_starts[device]
    for at in range(start, table.room_starts[device + 1]):
        amount = requests.takes[alternative, table.types[device], at - start]
        if amount > 0:
            copies = min(copies, max(free.room[at], 0) // amount)
    return copies
