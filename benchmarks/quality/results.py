"""The figures of each draw, how two profiles compare, and the file that keeps them."""

import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from benchmarks.quality.simulation import Figures, standard_error
from lambdag.model.errors import BadInput


class NotRun(LookupError):
    """The run left out that profile or workload."""


class Gap(NamedTuple):
    """The mean of the differences between two series, draw by draw, with its standard error."""

    mean: float
    error: float

    @classmethod
    def between(cls, ours: list[float], theirs: list[float]) -> "Gap":
        """Over the draws that both have."""
        gaps = [a - b for a, b in zip(ours, theirs, strict=False)]
        return cls(statistics.fmean(gaps), standard_error(gaps))

    def times(self, factor: float) -> "Gap":
        return Gap(factor * self.mean, abs(factor) * self.error)

    @property
    def in_errors(self) -> float:
        """The mean in standard errors. Rounded, since one odd draw among equal ones makes it 1."""
        if abs(self.mean) < 1e-9:
            return 0.0
        return round(self.mean / self.error, 9) if self.error else self.mean * float("inf")


@dataclass(frozen=True)
class Result:
    """By profile, the figures of each draw of one workload, in order of seed."""

    draws: dict[str, list[Figures]]

    def values(self, profile: str, figure: str) -> list[float]:
        if profile not in self.draws:
            raise NotRun(profile)
        return [each[figure] for each in self.draws[profile]]

    def mean(self, profile: str, figure: str) -> float:
        return statistics.fmean(self.values(profile, figure))

    def error(self, profile: str, figure: str) -> float:
        return standard_error(self.values(profile, figure))

    def gap(self, profile: str, peer: str, figure: str) -> Gap:
        return Gap.between(self.values(profile, figure), self.values(peer, figure))

    def percent_gap(self, profile: str, peer: str, figure: str) -> Gap:
        gap = self.gap(profile, peer, figure)
        theirs = self.values(peer, figure)[: len(self.draws[profile])]
        return gap.times(100 / statistics.fmean(theirs))

    def can_compare(self, profile: str, peer: str) -> bool:
        """Whether they share enough draws for a standard error."""
        return all(len(self.draws.get(each, ())) > 1 for each in (profile, peer))


@dataclass(frozen=True)
class Record:
    """The results of a run, by workload."""

    first_seed: int
    results: dict[str, Result]

    @classmethod
    def read(cls, path: Path) -> "Record":
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except OSError as error:
            raise BadInput(f"{path}: {error.strerror}") from None
        except msgspec.DecodeError as error:
            raise BadInput(f"{path}: not the results of a run: {error}") from None

    def write(self, path: Path) -> None:
        path.write_bytes(msgspec.json.encode(self))

    def updated(self, results: dict[str, Result]) -> "Record":
        """Each row of those results replaces the same row here."""
        merged = dict(self.results)
        for name, result in results.items():
            merged[name] = Result(merged.get(name, result).draws | result.draws)
        return Record(self.first_seed, merged)
