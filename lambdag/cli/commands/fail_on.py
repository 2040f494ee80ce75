"""The findings for which `lambdag simulate --fail-on` exits 3."""

import enum
from collections.abc import Iterable, Iterator
from typing import assert_never

from lambdag.cli.terminal import first_of
from lambdag.model.errors import BadInput
from lambdag.model.values.text import counted
from lambdag.offline.drain.report import Drained
from lambdag.offline.simulate import Simulation

EXIT_CODE = 3


class Finding(enum.StrEnum):
    """A word that the flag takes."""

    PENDING = "pending"
    SKIPPED = "skipped"
    PREEMPTED = "preempted"
    LOST = "lost"
    BLOCKED = "blocked"


def findings_named(words: Iterable[str]) -> list[Finding]:
    known = [each.value for each in Finding]
    for word in (words := list(dict.fromkeys(words))):
        if word not in known:
            raise BadInput(f"--fail-on: unknown word {word!r}; choose from: {', '.join(known)}")
    return list(map(Finding, words))


def causes(
    findings: Iterable[Finding], result: Simulation, drained: Drained | None
) -> Iterator[str]:
    """A line for each of the findings that applies."""
    for finding in findings:
        names, noun, fate = _subjects(finding, result, drained)
        if names := list(dict.fromkeys(names)):
            yield f"--fail-on {finding}: {counted(len(names), noun)} {fate}: {first_of(names)}"


def _subjects(
    finding: Finding, result: Simulation, drained: Drained | None
) -> tuple[Iterable[str], str, str]:
    match finding:
        case Finding.PENDING:
            return result.unschedulable, "pod", "would stay pending"
        case Finding.SKIPPED:
            # A job that has finished needs no room, and every dump has some.
            unfinished = (each for each in result.skipped if each.reason != "Finished")
            return (f"{each.kind} {each.name}" for each in unfinished), "object", "went unchecked"
        case Finding.PREEMPTED:
            victims = (each for victims in result.preemptions.values() for each in victims)
            return victims, "pod", "would be preempted"
        case Finding.LOST:
            return drained.lost if drained else (), "pod", "would be lost"
        case Finding.BLOCKED:
            budgets = drained.blocked_by if drained else ()
            return budgets, "PodDisruptionBudget", "would block the drain"
        case _:
            assert_never(finding)
