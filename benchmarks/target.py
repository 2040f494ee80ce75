"""A measured figure, and the bound that it must keep."""

from typing import NamedTuple


class Target(NamedTuple):
    """A figure and its bound, which is a minimum unless `is_ceiling`."""

    title: str
    measured: float
    bound: float
    is_ceiling: bool = False

    @property
    def is_met(self) -> bool:
        return self.measured <= self.bound if self.is_ceiling else self.measured >= self.bound
