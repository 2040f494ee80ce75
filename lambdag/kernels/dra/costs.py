"""What makes one device, or one set of devices, better than another. Lower is better."""

from typing import NamedTuple

from lambdag.kernels.dra import fragments
from lambdag.kernels.dra import tables as devices
from lambdag.kernels.dra.fragments import Forecast
from lambdag.kernels.dra.tables import LACKING, DeviceTable, FreeDevices, RequestTable
from lambdag.kernels.jit import Codes, Floats, Ints, inlined

REPEATS, RANK, CHOICE, FRAGMENTS, SCATTER, SIZE, SLACK = range(7)
CRITERION_COUNT = 7
_FADING = 1 / 8  # From one locality attribute to the next.


class Criteria(NamedTuple):
    """With no criteria, the first device that fits is taken."""

    criteria: Ints  # In order of rank.
    tolerances: Floats  # By criterion.
    ranks: Ints  # By device: its place in the admin's list.
    groups: Codes  # [locality attribute, device]
    kinds: Ints  # By device: equal where all that the guide and the forecast know of it is.
    rank_decides: bool  # It outranks the order of the alternatives.
    breaks_ties: bool  # It is worth the time only on the chosen node.


class ScoreScratch(NamedTuple):
    """Working memory for judging one node."""

    surveys: Floats  # [stage, line, need]: as the node is, after the picks so far, and in a trial.
    free: Floats  # By stage.
    pods: Floats  # [2, shape]: without the pod, and with it.
    room: Floats
    trail: Ints
    digests: Ints  # Of the trials made for one pick.
    results: Floats


@inlined
def is_better(first: Floats, second: Floats, guide: Criteria) -> bool:
    for criterion in guide.criteria:
        gap = first[criterion] - second[criterion]
        if abs(gap) > guide.tolerances[criterion]:
            return bool(gap < 0)
    return False


@inlined
def survey(
    hardware: DeviceTable,
    free_devices: FreeDevices,
    forecast: Forecast,
    sheet: ScoreScratch,
    nearby: Ints,
    stage: int,
) -> None:
    lines = sheet.surveys[stage]
    for line in range(fragments.SCRATCH):
        for need in range(lines.shape[1]):
            lines[line, need] = 0.0
    sheet.free[stage] = 0.0
    for device in nearby:
        if fragments.leads_card(hardware, forecast, device):
            sheet.free[stage] += fragments.add_card(
                hardware, free_devices, forecast, device, 1.0, lines, sheet.trail
            )


@inlined
def fragments_at(forecast: Forecast, sheet: ScoreScratch, stage: int, with_pod: int) -> float:
    mix = (forecast.counts, forecast.needs, forecast.weights, forecast.fill)
    usable = fragments.usable(sheet.surveys[stage], sheet.pods[with_pod], *mix)
    return float(sheet.free[stage] - usable)


@inlined
def fragments_after(
    hardware: DeviceTable,
    free_devices: FreeDevices,
    wishes: RequestTable,
    forecast: Forecast,
    sheet: ScoreScratch,
    stage: int,
    alternative: int,
    device: int,
) -> float:
    trial = sheet.surveys[2]
    for line in range(fragments.SCRATCH):
        for need in range(trial.shape[1]):
            trial[line, need] = sheet.surveys[stage, line, need]
    sheet.free[2] = sheet.free[stage]
    for step in range(2 * (forecast.is_counted[device] and not wishes.is_admin[alternative])):
        sign = 2 * step - 1  # The card leaves the survey as it is, and returns as it would be.
        sheet.free[2] += fragments.add_card(
            hardware, free_devices, forecast, device, float(sign), trial, sheet.trail
        )
        devices.take(hardware, free_devices, wishes.takes, alternative, device, -sign)
    return fragments_at(forecast, sheet, 2, 1)


@inlined
def card_digest(
    hardware: DeviceTable, free_devices: FreeDevices, guide: Criteria, device: int
) -> int:
    """Equal for devices whose taking would leave the same fragments."""
    digest, card = guide.kinds[device], hardware.cards[device]
    for at in range(hardware.member_starts[card], hardware.member_starts[card + 1]):
        member = hardware.members[at]
        digest = devices.mix_state(
            devices.mix(digest, guide.kinds[member]), hardware, free_devices, member
        )
    return int(digest)


@inlined
def scatter(guide: Criteria, picked: Ints, device: int) -> float:
    """The groups that the device adds. One that lacks the attribute is a group of its own."""
    total, weight = 0.0, 1.0
    for attribute in range(len(guide.groups) if len(picked) else 0):
        code, is_new = guide.groups[attribute, device], True
        for other in picked:
            is_new &= code == LACKING or code != guide.groups[attribute, other]
        total += weight * is_new
        weight *= _FADING
    return total


@inlined
def slack(
    hardware: DeviceTable, free_devices: FreeDevices, guide: Criteria, nearby: Ints, device: int
) -> float:
    """The fullest card, then the place that shuts out the least, then the fullest group."""
    free = devices.free_share(hardware, free_devices, device)
    if not guide.breaks_ties:
        return free
    card, still_open, idle_neighbours = hardware.cards[device], 0.0, 0
    devices.draw(hardware, free_devices, device, 1)
    for at in range(hardware.member_starts[card], hardware.member_starts[card + 1]):
        member = hardware.members[at]
        if member != device and not free_devices.users[member]:
            still_open += hardware.worths[member] * devices.has_counters(
                hardware, free_devices, member
            )
    devices.draw(hardware, free_devices, device, -1)
    for other in nearby:
        for attribute in range(len(guide.groups) * (not free_devices.users[other])):
            code = guide.groups[attribute, device]
            idle_neighbours += code != LACKING and code == guide.groups[attribute, other]
    return free - 1e-4 * still_open + 1e-8 * idle_neighbours
