"""Local search over the integer variables of a problem that also has continuous ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from sheetml.array_types import Array
from sheetml.optimize.backends.base import BackendResult, ProblemFeature, Task, Termination
from sheetml.optimize.backends.branch_and_bound import Subproblems
from sheetml.optimize.budget import NEIGHBOUR_SEARCH_WORK
from sheetml.optimize.context import SolveContext

TIME_FRACTION = 0.5


@dataclass(frozen=True)
class NeighborSearch:
    """Move one integer of `start` by 1, or two against each other, and optimize the rest again."""

    subproblems: Subproblems
    start: Array
    name = "sheetml neighborhood search"

    def find_unsupported_features(self, task: Task) -> list[ProblemFeature]:
        return []

    def minimize(self, task: Task, context: SolveContext) -> BackendResult:
        (lower, upper), incumbent = self.subproblems.bounds, context.incumbent
        free = np.flatnonzero(self.subproblems.is_integer & (lower < upper)).tolist()
        allocation = context.budget.allocate_search(NEIGHBOUR_SEARCH_WORK, TIME_FRACTION)
        best, pass_score = self.start, None

        def generate_moves() -> Iterator[dict[int, int]]:
            yield from ({column: step} for column in free for step in (-1, 1))
            yield from ({down: -1, up: 1} for down, up in permutations(free, 2))

        while pass_score != incumbent.score:
            pass_score = incumbent.score
            for move in generate_moves():
                if not all(lower[c] <= best[c] + step <= upper[c] for c, step in move.items()):
                    continue
                if allocation.is_exhausted:
                    return BackendResult(incumbent.x, Termination.LIMIT_REACHED)
                z, previous_score = best.copy(), incumbent.score
                z[list(move)] += list(move.values())
                try:
                    self.subproblems.complete_point(z)
                finally:
                    context.log.backend = self.name
                if incumbent.score < previous_score:
                    best = np.append(incumbent.x, z[len(incumbent.x) :])
        return BackendResult(incumbent.x, Termination.CONVERGED)
