"""What makes one device, or one set of devices, better than another. Lower is better."""

from typing import NamedTuple

from lambdag.kernels.dra import fragments, value_sets
from lambdag.kernels.dra import tables as devices
from lambdag.kernels.dra.fragments import Forecast
from lambdag.kernels.dra.tables import DeviceTable, FreeDevices, RequestTable
from lambdag.kernels.dra.value_sets import LACKING
from lambdag.kernels.jit import Codes, Floats, Ints, inlined

REPEATS, RANK, CHOICE, FRAGMENTS, SCATTER, SIZE, SLACK = range(7)
CRITERION_COUNT = 7
_FADING = 1 / 8  # From one locality attribute to the next.


class Criteria(NamedTuple):
    """How to rank the devices of a node. With an empty `order`, the first that fits is taken."""

    order: Ints  # The criteria that count, the weightiest first.
    tolerances: Floats  # By criterion.
    ranks: Ints  # By device: its place in the admin's list.
    groups: Codes  # [locality attribute, device]
    lists: Codes  # See `value_sets`.
    kinds: Ints  # By device: equal where all that the criteria and the forecast know of it is.
    rank_decides: bool  # It outranks the order of the alternatives.
    breaks_ties: bool  # It is worth the time only on the chosen node.


class ScoreScratch(NamedTuple):
    """Working memory for scoring one node."""

    surveys: Floats  # [stage, line, need]: as the node is, after the picks so far, and in a trial.
    free_cards: Floats  # By stage.
    pods: Floats  # [2, shape]: without the pod, and with it.
    room: Floats
    trail: Ints
    digests: Ints  # Of the trials made for one pick.
    results: Floats


@inlined
def is_better(first: Floats, second: Floats, criteria: Criteria) -> bool:
    for criterion in criteria.order:
        gap = first[criterion] - second[criterion]
        if abs(gap) > criteria.tolerances[criterion]:
            return bool(gap < 0)
    return False


@inlined
def survey(
    table: DeviceTable,
    free: FreeDevices,
    forecast: Forecast,
    scratch: ScoreScratch,
    nearby: Ints,
    stage: int,
) -> None:
    """Sum up what the node's cards offer each need, into that stage of the scratch."""
    lines = scratch.surveys[stage]
    for line in range(fragments.SCRATCH):
        for need in range(lines.shape[1]):
            lines[line, need] = 0.0
    scratch.free_cards[stage] = 0.0
    for device in nearby:
        if fragments.leads_card(table, forecast.is_counted, device):
            scratch.free_cards[stage] += fragments.add_card(
                table, free, forecast, device, 1.0, lines, scratch.trail
            )


@inlined
def fragments_at(forecast: Forecast, scratch: ScoreScratch, stage: int, with_pod: int) -> float:
    """The free cards at that stage which the expected pods could not use."""
    mix = (forecast.counts, forecast.needs, forecast.weights, forecast.fill)
    usable = fragments.usable(scratch.surveys[stage], scratch.pods[with_pod], *mix)
    return float(scratch.free_cards[stage] - usable)


@inlined
def fragments_after(
    table: DeviceTable,
    free: FreeDevices,
    requests: RequestTable,
    forecast: Forecast,
    scratch: ScoreScratch,
    stage: int,
    alternative: int,
    device: int,
) -> float:
    """The node's fragments if the device were taken."""
    trial = scratch.surveys[2]
    for line in range(fragments.SCRATCH):
        for need in range(trial.shape[1]):
            trial[line, need] = scratch.surveys[stage, line, need]
    scratch.free_cards[2] = scratch.free_cards[stage]
    for step in range(2 * (forecast.is_counted[device] and not requests.is_admin[alternative])):
        sign = 2 * step - 1  # The card leaves the survey as it is, and returns as it would be.
        scratch.free_cards[2] += fragments.add_card(
            table, free, forecast, device, float(sign), trial, scratch.trail
        )
        devices.take(table, free, requests.takes, alternative, device, -sign)
    return fragments_at(forecast, scratch, 2, 1)


@inlined
def card_digest(table: DeviceTable, free: FreeDevices, criteria: Criteria, device: int) -> int:
    """Equal for devices whose taking would leave the same fragments."""
    digest, card = criteria.kinds[device], table.cards[device]
    for at in range(table.member_starts[card], table.member_starts[card + 1]):
        member = table.members[at]
        digest = devices.mix_state(devices.mix(digest, criteria.kinds[member]), table, free, member)
    return int(digest)


@inlined
def _joins_group(criteria: Criteria, attribute: int, picked: Ints, device: int) -> bool:
    """Whether it has a value in common with a picked device, and with all that overlap that one."""
    groups, lists = criteria.groups, criteria.lists
    code = groups[attribute, device]
    for position in range(value_sets.size(lists, code)):
        value, holder = value_sets.item(lists, code, position), LACKING
        for other in picked:
            if value_sets.holds(lists, groups[attribute, other], value):
                holder = groups[attribute, other]
                break
        is_common = holder != LACKING
        for slot in range(len(picked) if is_common and len(lists) else 0):
            own = groups[attribute, picked[slot]]
            if not value_sets.holds(lists, own, value):
                is_common &= not value_sets.overlap(lists, own, holder)
        if is_common:
            return True
    return False


@inlined
def scatter(criteria: Criteria, picked: Ints, device: int) -> float:
    """The groups that the device adds. One that lacks the attribute is a group of its own."""
    total, weight = 0.0, 1.0
    for attribute in range(len(criteria.groups) if len(picked) else 0):
        total += weight * (not _joins_group(criteria, attribute, picked, device))
        weight *= _FADING
    return total


@inlined
def slack(
    table: DeviceTable, free: FreeDevices, criteria: Criteria, nearby: Ints, device: int
) -> float:
    """The fullest card, then the place that shuts out the least, then the fullest group."""
    unused = devices.free_share(table, free, device)
    if not criteria.breaks_ties:
        return unused
    card, still_open, idle_neighbours = table.cards[device], 0.0, 0
    devices.consume_counters(table, free, device, 1)
    for at in range(table.member_starts[card], table.member_starts[card + 1]):
        member = table.members[at]
        if member != device and not free.users[member]:
            still_open += table.card_shares[member] * devices.has_counters(table, free, member)
    devices.consume_counters(table, free, device, -1)
    for other in nearby:
        for attribute in range(len(criteria.groups) * (not free.users[other])):
            own, theirs = criteria.groups[attribute, device], criteria.groups[attribute, other]
            idle_neighbours += value_sets.overlap(criteria.lists, own, theirs)
    return unused - 1e-4 * still_open + 1e-8 * idle_neighbours
