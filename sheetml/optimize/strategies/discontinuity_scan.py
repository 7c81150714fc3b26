"""Where a model jumps as its indicators change, as at a price break, and does not only bend."""

from collections.abc import Iterator
from itertools import islice, product

import numpy as np

from sheetml.array_types import Array
from sheetml.optimize.budget import DISCONTINUITY_SCAN_WORK
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.model.structure import find_indicator_nodes
from sheetml.optimize.strategies.local_search import LocalSearch

# How far to look, in sizes of a variable; and past how many changes in each direction.
SCAN_RADIUS, MAX_CHANGES = 1e4, 4
# Enough to end on adjacent floats, so that a break at 1000 is found as 1000.
BISECTION_STEPS = 70
MIN_RELATIVE_JUMP = 1e-6


def find_points_beyond_jumps(search: LocalSearch, x: Array, bounds: Bounds) -> list[Array]:
    """Find the points just beyond the downward jumps that moving one variable at a time meets.

    An upward jump, such as a penalty for an invalid parameter, leads to no better region.
    """
    context = search.context
    points: list[Array] = []
    allocation = context.budget.allocate(DISCONTINUITY_SCAN_WORK)
    radius = SCAN_RADIUS * np.maximum(np.abs(x), search.problem.typical_x)
    # The scales of a score's violation and loss.
    scales = np.array([1.0, abs(context.evaluate_candidate(x).loss)])
    for index, sign in product(np.flatnonzero(bounds.is_free), (1, -1)):
        if allocation.is_exhausted:
            break
        end = x.copy()
        end[index] += sign * radius[index]
        for sides in islice(_locate_changes(search, x, bounds.clip(end)), MAX_CHANGES):
            before, after = np.array(list(map(context.evaluate_candidate, sides)))
            if (before - after > MIN_RELATIVE_JUMP * (np.abs(after) + scales)).any():
                points.append(sides[1])
    return points


def _locate_changes(search: LocalSearch, start: Array, end: Array) -> Iterator[tuple[Array, Array]]:
    """Bisect for both sides of each place between `start` and `end` where an indicator changes."""
    problem = search.problem
    nodes = find_indicator_nodes(problem.graph)

    def read_indicators(x: Array) -> list[bytes]:
        search.context.consume_budget(problem.graph.evaluation_cost)
        point = problem.evaluate(x)
        return [(point.evaluate(node) + 0.0).tobytes() for node in nodes]

    final_state = read_indicators(end)
    while (state := read_indicators(start)) != final_state:
        beyond = end
        for _ in range(BISECTION_STEPS):
            middle = (start + beyond) / 2
            start, beyond = (
                (middle, beyond) if read_indicators(middle) == state else (start, middle)
            )
        yield start, beyond
        start = beyond
