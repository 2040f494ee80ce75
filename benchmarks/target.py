"""A measured figure, and the bound that it must keep."""

from typing import NamedTuple


class Target(NamedTuple):
    """A figure and its bound, which is a minimum unless `is_ceiling`.

    A figure that equals a strict bound misses it. `error` is the figure's standard error.
    """

    title: str
    measured: float
    bound: float
    is_ceiling: bool = False
    is_strict: bool = False
    error: float = 0

    @property
    def is_met(self) -> bool:
        if self.measured == self.bound:
            return not self.is_strict
        return self.measured < self.bound if self.is_ceiling else self.measured > self.bound

    @property
    def condition(self) -> str:
        floor, ceiling = "><" if self.is_strict else "≥≤"
        return f"{ceiling if self.is_ceiling else floor} {self.bound:g}"
