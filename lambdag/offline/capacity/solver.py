"""Solves integer programs with HiGHS, within a limit of work that does not depend on time."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import highspy
import numpy as np

from lambdag.kernels.jit import Floats

_OPTIONS = {
    "output_flag": False,
    "threads": 1,
    "mip_max_nodes": 200,
    # These do work that the limit on nodes does not count, and seldom gain by it here.
    "mip_allow_restart": False,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_pscost_minreliable": 0,
    "mip_pool_soft_limit": 100,
}
Terms = list[tuple[int, float]]  # Variables with their coefficients.


class Solution(NamedTuple):
    """The variables' values, and whether no others are better by more than the gap."""

    values: Floats
    is_best: bool
    work: int  # Iterations of the simplex method, times the size of the model.


class Model:
    """Variables, numbered as they are added, and linear constraints on them."""

    def __init__(self) -> None:
        self._lower, self._upper, self._is_integer = list[float](), list[float](), list[bool]()
        self._starts, self._variables, self._coefficients = [0], list[int](), list[float]()
        self._least, self._most = list[float](), list[float]()

    def variable(self, upper: float, *, lower: float = 0, is_integer: bool = True) -> int:
        self._lower.append(lower)
        self._upper.append(upper)
        self._is_integer.append(is_integer)
        return len(self._upper) - 1

    def require(self, terms: Terms, *, least: float = -math.inf, most: float = math.inf) -> None:
        """No variable may be in the terms twice."""
        self._variables += (variable for variable, _ in terms)
        self._coefficients += (coefficient for _, coefficient in terms)
        self._starts.append(len(self._variables))
        self._least.append(least)
        self._most.append(most)

    def minimize(self, objective: Terms, gap: float) -> Solution | None:
        """None if there is no solution, or none was found."""
        costs, program = np.zeros(len(self._upper)), highspy.HighsLp()
        for variable, cost in objective:
            costs[variable] = cost
        program.num_col_, program.num_row_ = len(costs), len(self._least)
        program.col_cost_, program.col_lower_, program.col_upper_ = costs, self._lower, self._upper
        program.row_lower_, program.row_upper_ = self._least, self._most
        kinds = highspy.HighsVarType.kContinuous, highspy.HighsVarType.kInteger
        program.integrality_ = [kinds[each] for each in self._is_integer]
        matrix = program.a_matrix_
        matrix.format_ = highspy.MatrixFormat.kRowwise
        matrix.start_, matrix.index_ = self._starts, self._variables
        matrix.value_ = self._coefficients
        solver = highspy.Highs()  # type: ignore[no-untyped-call]
        for name, value in (*_OPTIONS.items(), ("mip_rel_gap", gap)):
            solver.setOptionValue(name, value)
        solver.passModel(program)
        solver.run()
        if solver.getInfo().primal_solution_status != highspy.kSolutionStatusFeasible:
            return None
        is_best = solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
        work = solver.getInfo().simplex_iteration_count * (len(costs) + len(self._least))
        return Solution(np.array(solver.getSolution().col_value), is_best, work)


def times(variables: Iterable[int], coefficient: float = 1) -> Terms:
    return [(each, coefficient) for each in variables]
