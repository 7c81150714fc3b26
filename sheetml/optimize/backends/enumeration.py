"""Exhaustive enumeration of a few integer variables and permutations."""

import math

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.optimize.backends.base import BackendResult, ProblemFeature, Task, Termination
from sheetml.optimize.backends.neighborhoods.batch_scoring import BatchScorer
from sheetml.optimize.backends.neighborhoods.moves import find_unpermuted_variables
from sheetml.optimize.budget import CONVEX_ENUMERATION_WORK, ENUMERATION_WORK
from sheetml.optimize.context import SolveContext

BATCH_SIZE, COST_SAMPLE_SIZE = 2048, 16
# Estimated seconds to generate one variable of one point.
DECODING_COST = 2e-8
# An enumeration that the deadline ends has seen only a corner of the space.
MAX_TIME_FRACTION = 0.3


class Enumeration:
    name = "sheetml enumeration"

    def find_unsupported_features(self, task: Task) -> list[ProblemFeature]:
        return []

    def is_affordable(self, task: Task, context: SolveContext) -> bool:
        traced = context.traced
        permuted = [index for group in traced.permutations for index in group.tolist()]
        if not traced.is_integer[task.bounds.is_free].all() or len(set(permuted)) < len(permuted):
            return False
        max_work = CONVEX_ENUMERATION_WORK if task.program else ENUMERATION_WORK
        max_work = min(max_work, MAX_TIME_FRACTION * context.budget.remaining_seconds)
        point_count = math.prod(_list_radices(task, context))
        decoding_cost = DECODING_COST * task.x0.size
        if point_count * decoding_cost > max_work:
            return False
        ranks = context.create_generator().integers(int(point_count), size=COST_SAMPLE_SIZE)
        scoring_cost = BatchScorer(context).estimate_point_cost(_decode_ranks(task, context, ranks))
        return point_count * (decoding_cost + scoring_cost) <= max_work

    def minimize(self, task: Task, context: SolveContext) -> BackendResult:
        scorer, point_count = BatchScorer(context), int(math.prod(_list_radices(task, context)))
        for start in range(0, point_count, BATCH_SIZE):
            ranks = np.arange(start, min(start + BATCH_SIZE, point_count))
            points = _decode_ranks(task, context, ranks)
            if len(points := points[(points == task.bounds.clip(points)).all(axis=1)]):
                scorer.score_points(points)
            context.budget.iteration_count += len(ranks)
        return BackendResult(context.incumbent.x, Termination.CONVERGED)


def _list_radices(task: Task, context: SolveContext) -> list[float]:
    """Count the values of each unpermuted variable, and of each digit of each Lehmer code."""
    (lower, upper), groups = task.bounds, context.traced.permutations
    radices: list[float] = (upper - lower + 1)[
        find_unpermuted_variables(task.bounds, groups)
    ].tolist()
    return radices + [float(radix) for group in groups for radix in range(len(group), 0, -1)]


def _decode_ranks(task: Task, context: SolveContext, ranks: Index) -> Array:
    """Build the points that have these `ranks` in lexicographic order, one in each row."""
    groups = context.traced.permutations
    unpermuted = find_unpermuted_variables(task.bounds, groups)
    indices = np.concatenate([unpermuted, *groups])
    columns = np.repeat(task.x0[:, None], len(ranks), axis=1)
    for index, radix in zip(indices[::-1], _list_radices(task, context)[::-1], strict=True):
        ranks, columns[index] = np.divmod(ranks, int(radix))
    columns[unpermuted] += task.bounds.lower[unpermuted, None]
    for group in groups:
        digits = columns[group]
        for position in reversed(range(len(group) - 1)):
            digits[position + 1 :] += digits[position + 1 :] >= digits[position]
        columns[group] = digits + 1
    return columns.T
