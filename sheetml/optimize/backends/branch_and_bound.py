"""Branch and bound for a nonlinear problem with integer variables."""

import heapq
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple, Protocol

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.optimize import tolerances
from sheetml.optimize.backends.base import BackendResult, ProblemFeature, Task, Termination
from sheetml.optimize.budget import Allocation
from sheetml.optimize.context import SolveContext
from sheetml.optimize.model.bounds import Bounds

MIN_RELATIVE_GAP = 1e-8


class Relaxation(NamedTuple):
    """The best point `z` with integrality dropped, if any, within `bounds`.

    It `is_exact` if `loss` is the global minimum, or if there is provably no point.
    """

    z: Array | None
    loss: float
    bounds: Bounds
    is_exact: bool


class Branching(NamedTuple):
    """The column to split, and which side of its value to explore first."""

    column: int
    is_upward: bool


class Subproblems(Protocol):
    """The continuous problems at the nodes. Their columns begin with the problem's variables."""

    @property
    def bounds(self) -> Bounds: ...

    @property
    def is_integer(self) -> Mask: ...

    def solve_relaxation(self, z: Array, bounds: Bounds) -> Relaxation: ...

    def complete_point(self, z: Array) -> None:
        """Round the integer columns, optimize the others, and offer that to the incumbent."""

    def select_branching(self, z: Array, is_fractional: Mask) -> Branching: ...


def select_most_fractional(z: Array, is_fractional: Mask) -> Branching:
    column = int((np.abs(z - np.rint(z)) * is_fractional).argmax())
    return Branching(column, bool(np.rint(z[column]) > z[column]))


@dataclass(frozen=True)
class BranchAndBound:
    """It converges only if every relaxation was exact, and no node can beat the incumbent."""

    subproblems: Subproblems
    allocation: Allocation
    name = "sheetml branch and bound"

    def find_unsupported_features(self, task: Task) -> list[ProblemFeature]:
        return []

    def minimize(self, task: Task, context: SolveContext) -> BackendResult:
        try:
            return self._search_tree(task, context)
        finally:
            # At the deadline, the method to report is this one, not that of the last node.
            context.log.backend = self.name

    def _search_tree(self, task: Task, context: SolveContext) -> BackendResult:
        subproblems, incumbent = self.subproblems, context.incumbent
        serials, is_exact = count(), True
        queue: list[tuple[float, int, Array, Bounds]] = [
            (-np.inf, next(serials), task.x0, subproblems.bounds)
        ]
        # The lowest bound of the nodes that are closed without being infeasible.
        closed_bound = np.inf

        def can_improve(bound: float, gap: float) -> bool:
            violation, loss = incumbent.score
            return violation > 0 or bound < loss - max(gap, MIN_RELATIVE_GAP) * abs(loss)

        while queue and not self.allocation.is_exhausted:
            bound, _, z, bounds = heapq.heappop(queue)
            # Dive into one side of each split, and queue the other.
            while can_improve(bound, context.options.gap or 0.0):
                relaxation = subproblems.solve_relaxation(z, bounds)
                is_exact &= relaxation.is_exact
                if relaxation.z is None:
                    bound = np.inf
                    break
                z, bound, bounds = relaxation.z, relaxation.loss, relaxation.bounds
                is_fractional = np.abs(z - np.rint(z)) >= tolerances.INTEGRALITY
                if not can_improve(bound, context.options.gap or 0.0):
                    break
                if not (is_fractional := is_fractional & subproblems.is_integer).any():
                    subproblems.complete_point(z)
                    # Rounding may cost much, as a big-M row magnifies the least fraction.
                    is_fractional = subproblems.is_integer & (z != np.rint(z))
                    if not is_fractional.any() or not can_improve(bound, 0.0):
                        break
                column, is_upward = subproblems.select_branching(z, is_fractional)
                down = bounds.replace_bounds(column, bounds.lower[column], np.floor(z[column]))
                up = bounds.replace_bounds(column, np.ceil(z[column]), bounds.upper[column])
                bounds, sibling = (up, down) if is_upward else (down, up)
                heapq.heappush(queue, (bound, next(serials), z, sibling))
            closed_bound = min(closed_bound, bound)
        loss_bound = min([closed_bound, *(entry[0] for entry in queue)])
        is_finished = is_exact and not (loss_bound < np.inf and can_improve(loss_bound, 0.0))
        if is_finished and incumbent.score.violation:
            return BackendResult(None, Termination.INFEASIBLE)
        return BackendResult(
            incumbent.x,
            Termination.CONVERGED if is_finished else Termination.LIMIT_REACHED,
            loss_bound=min(loss_bound, incumbent.score.loss)
            if is_exact and loss_bound > -np.inf
            else None,
        )
