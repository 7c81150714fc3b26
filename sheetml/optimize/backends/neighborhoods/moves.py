"""The neighborhood of a point in a local search, sampled a batch at a time."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.optimize.backends.neighborhoods.permutation_moves import PermutationMoves
from sheetml.optimize.context import SolveContext
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.reductions.equality_projection import EqualityProjection

# From a point and a count, up to that many neighbors, one in each row.
type Move = Callable[[Array, int], Array]
# Changes each row of a matrix of points in place.
type Mutation = Callable[[Array], None]

# A step is between the width of the search region and this many powers of 10 less.
STEP_DECADES = 6
# The weight of the latest batch in a move's success rate.
LEARNING_RATE = 0.03
# Every move is tried at least as often as one with this fraction of the mean success rate.
EXPLORATION_FRACTION, MIN_SUCCESS_RATE = 0.15, 1e-6


def find_unpermuted_variables(bounds: Bounds, permutations: Sequence[Index]) -> Index:
    """Find the free variables that are in no permutation."""
    is_unpermuted = bounds.is_free
    for group in permutations:
        is_unpermuted[group] = False
    return np.flatnonzero(is_unpermuted)


class Neighborhood:
    """Each batch comes from one move, chosen in proportion to its recent success rate."""

    def __init__(
        self, context: SolveContext, bounds: Bounds, region: Bounds, generator: np.random.Generator
    ) -> None:
        traced, self._bounds, self._generator = context.traced, bounds, generator
        self._projection = EqualityProjection(context, bounds)
        self._permutation_moves = [
            PermutationMoves(indices, len(group), generator)
            for group in traced.permutations
            if len(indices := group[bounds.is_free[group]]) > 1
        ]
        self.moves = [move for moves in self._permutation_moves for move in moves.list_moves()]
        self._move_owners = [moves for moves in self._permutation_moves for _ in moves.list_moves()]
        self._is_scored = np.zeros(0, bool)
        unpermuted = find_unpermuted_variables(bounds, traced.permutations)
        for is_integer in (False, True):
            if (indices := unpermuted[traced.is_integer[unpermuted] == is_integer]).size:
                moves = VariableMoves(indices, is_integer, bounds, region, generator)
                self.moves += moves.list_moves()
        self._is_permuted = np.zeros_like(traced.is_integer)
        for group in traced.permutations:
            self._is_permuted[group] = True
        offset = 0
        for area in traced.problem.areas:
            grid = offset + np.arange(area.size).reshape(area.shape)
            offset += area.size
            is_uniform = np.ptp(traced.is_integer[grid].astype(int)) == 0
            if min(area.shape) > 1 and is_uniform and not self._is_permuted[grid].any():
                self.moves += _list_grid_moves(grid, generator)
        self._success_rates, self._move_index = np.ones(len(self.moves)), 0

    def sample_points(self, x: Array, count: int) -> Array:
        """Build up to `count` points that differ from `x`, and are integral and within bounds."""
        rates = self._success_rates
        weights = (rates + (EXPLORATION_FRACTION * rates.mean() + MIN_SUCCESS_RATE)).cumsum()
        self._move_index = int(weights.searchsorted(self._generator.random() * weights[-1]))
        moved_points = self.moves[self._move_index](x, count)
        points = self._projection.project_points(moved_points)
        is_clipped = ((points != moved_points) & self._is_permuted).any(axis=1)
        self._is_scored = (points != x).any(axis=1) & ~is_clipped
        return points[self._is_scored]

    def focus_on_changes(self, reference: Array | None) -> None:
        for moves in self._permutation_moves:
            moves.focus_on_changes(reference)

    def record_result(self, merits: Array, is_improved: bool) -> None:
        """Record the `merits` of the last batch, and whether one improved on its origin."""
        rates, index = self._success_rates, self._move_index
        rates[index] += LEARNING_RATE * (is_improved - rates[index])
        if index < len(self._move_owners):
            self._move_owners[index].record_merits(self._is_scored, merits)


class VariableMoves:
    """The moves on `indices`, which are all integer or all continuous. A binary's step is a flip.

    Swaps and transfers preserve a total, such as a cardinality.
    """

    def __init__(
        self,
        indices: Index,
        is_integer: bool,
        bounds: Bounds,
        region: Bounds,
        generator: np.random.Generator,
    ) -> None:
        self._indices, self._is_integer, self._bounds = indices, is_integer, bounds
        self._widths, self._generator = region.upper - region.lower, generator

    def list_moves(self) -> list[Move]:
        step, swap = self._step_variable, self._swap_values
        sequences: list[list[Mutation]] = [[step]]
        if len(self._indices) > 1:
            sequences += [[swap], [self._transfer_amount], [step, step], [swap, step], [swap, swap]]
        if not self._is_integer:
            sequences.append([self._step_all_variables])
        return [partial(_apply_mutations, sequence) for sequence in sequences]

    def _sample_variables(self, points: Array) -> tuple[Index, Index]:
        count = len(points)
        draws = self._generator.integers(len(self._indices), size=count)
        return np.arange(count), self._indices[draws]

    def _sample_scales(self, count: int) -> Array:
        return 10 ** -(STEP_DECADES * self._generator.random(count) ** 2)

    def _sample_values(self, values: Array, indices: Index) -> Array:
        """Step from `values`, away from a bound that they are at, and no further than a bound."""
        lower, upper = self._bounds.lower[indices], self._bounds.upper[indices]
        scales = self._widths[indices] * self._sample_scales(len(values))
        steps = scales * self._generator.standard_normal(len(values))
        if self._is_integer:
            steps = np.copysign(np.ceil(np.abs(steps)), steps)
        is_blocked = values == np.where(steps > 0, upper, lower)
        return np.minimum(np.maximum(values + np.where(is_blocked, -steps, steps), lower), upper)

    def _step_variable(self, points: Array) -> None:
        rows, indices = self._sample_variables(points)
        points[rows, indices] = self._sample_values(points[rows, indices], indices)

    def _step_all_variables(self, points: Array) -> None:
        steps = self._generator.standard_normal((len(points), len(self._indices)))
        steps *= self._sample_scales(len(points))[:, None] * self._widths[self._indices]
        points[:, self._indices] += steps

    def _transfer_amount(self, points: Array) -> None:
        (rows, targets), (_, sources) = (self._sample_variables(points) for _ in range(2))
        values, source_values = points[rows, targets], points[rows, sources]
        amounts = np.clip(
            self._sample_values(values, targets) - values,
            source_values - self._bounds.upper[sources],
            source_values - self._bounds.lower[sources],
        )
        points[rows, targets] += amounts
        points[rows, sources] -= amounts

    def _swap_values(self, points: Array) -> None:
        _swap_unequal_values(points, self._indices[None], self._generator)


def _apply_mutations(mutations: Sequence[Mutation], x: Array, count: int) -> Array:
    points = np.repeat(x[None], count, axis=0)
    for mutate in mutations:
        mutate(points)
    return points


def _list_grid_moves(grid: Index, generator: np.random.Generator) -> list[Move]:
    """List the moves that preserve the row or column totals of a range, as an assignment must."""
    return [
        partial(_apply_mutations, [partial(mutate, groups=groups, generator=generator)])
        for mutate in (_swap_unequal_values, _swap_groups)
        for groups in (grid, grid.T)
    ]


def _swap_unequal_values(points: Array, groups: Index, generator: np.random.Generator) -> None:
    """In each point, swap two unequal values within one random row of `groups`."""
    rows = np.arange(len(points))
    indices = groups[generator.integers(len(groups), size=len(rows))]
    values = points[rows[:, None], indices]
    first = indices[rows, generator.integers(groups.shape[1], size=len(rows))]
    keys = generator.random(values.shape) * (values != points[rows, first, None])
    second = indices[rows, keys.argmax(axis=1)]
    points[rows, first], points[rows, second] = points[rows, second], points[rows, first]


def _swap_groups(points: Array, groups: Index, generator: np.random.Generator) -> None:
    """In each point, swap the values of two random rows of `groups`."""
    rows = np.arange(len(points))[:, None]
    first, second = groups[generator.integers(len(groups), size=(2, len(points)))]
    points[rows, first], points[rows, second] = points[rows, second], points[rows, first]
