"""Constraints on the variables themselves: bounds, integrality and permutations."""

from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.autodiff import Numbers, Tracer
from sheetml.errors import SheetmlError
from sheetml.grid import Area
from sheetml.optimize.problem import COMPARISONS, Constraint, Problem

type Selection = Index | Mask | int

# A bound of an integer variable that a formula computes may miss the integer by this much.
INTEGER_BOUND_TOLERANCE = 1e-9


class Bounds(NamedTuple):
    lower: Array
    upper: Array

    @property
    def is_free(self) -> Mask:
        return self.lower < self.upper

    @property
    def has_finite_bound(self) -> bool:
        """Whether a variable that is not fixed has a bound."""
        return bool(((np.isfinite(self.lower) | np.isfinite(self.upper)) & self.is_free).any())

    def clip(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def is_at_bound(self, x: Array) -> Mask:
        return (x <= self.lower) | (x >= self.upper)

    def is_blocking(self, x: Array, gradient: Array) -> Mask:
        """Find the variables that a bound prevents from following the negative `gradient`."""
        return ((x <= self.lower) & (gradient >= 0)) | ((x >= self.upper) & (gradient <= 0))

    def replace_bounds(
        self, variables: Selection, lower: Array | float, upper: Array | float
    ) -> Bounds:
        bounds = Bounds(self.lower.copy(), self.upper.copy())
        bounds.lower[variables], bounds.upper[variables] = lower, upper
        return bounds

    def fix_variables(self, variables: Selection, values: Array | float) -> Bounds:
        return self.replace_bounds(variables, values, values)


class BoundsBuilder:
    """Reads the integer constraints of a problem at once, and each comparison on request."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        variable_count = sum(area.size for area in problem.areas)
        self._lower = np.full(variable_count, -np.inf)
        self._upper = np.full(variable_count, np.inf)
        # An explicit lower limit exempts a variable from Solver's non-negative option.
        self._has_lower_limit = np.zeros(variable_count, bool)
        self.is_integer = np.zeros(variable_count, bool)
        self.permutations: list[Index] = []
        for constraint in problem.constraints:
            if constraint.relation not in COMPARISONS:
                self._add_integrality(constraint)

    def _find_variable_indices(self, area: Area) -> Index:
        """Find each cell's index among the variables, or -1."""
        indices, offset = np.full(area.shape, -1, np.intp), 0
        for variables in self.problem.areas:
            if common := variables.intersect(area):
                rows, columns = np.ogrid[
                    common.top : common.bottom + 1, common.left : common.right + 1
                ]
                positions = (rows - variables.top) * variables.shape[1] + columns - variables.left
                indices[rows - area.top, columns - area.left] = offset + positions
            offset += variables.size
        return indices.ravel()

    def _add_integrality(self, constraint: Constraint) -> None:
        indices = self._find_variable_indices(constraint.left)
        if (indices < 0).any():
            raise SheetmlError(
                f"The constraint {constraint} includes cells that are not variables. "
                "Only variable cells can be integer, binary or all different."
            )
        if constraint.relation != "integer":
            lowest, highest = (0, 1) if constraint.relation == "binary" else (1, len(indices))
            np.maximum.at(self._lower, indices, lowest)
            np.minimum.at(self._upper, indices, highest)
            self._has_lower_limit[indices] = True
        if not self.problem.relax_integers:
            self.is_integer[indices] = True
            if constraint.relation == "different":
                self.permutations.append(indices)

    def add_comparison(self, constraint: Constraint, limits: Numbers) -> Index:
        """Make bounds of the variable cells with constant limits; return the other cells."""
        indices = self._find_variable_indices(constraint.left)
        is_bound = (indices >= 0) & (not isinstance(limits, Tracer))
        if constraint.relation == ">=":
            self._has_lower_limit[indices[indices >= 0]] = True
        if is_bound.any() and constraint.relation != "<=":
            np.maximum.at(self._lower, indices[is_bound], limits[is_bound])
            self._has_lower_limit[indices[is_bound]] = True
        if is_bound.any() and constraint.relation != ">=":
            np.minimum.at(self._upper, indices[is_bound], limits[is_bound])
        return np.flatnonzero(~is_bound)

    @property
    def has_default_lower_bound(self) -> Mask:
        """The variables that only Solver's non-negative option keeps from going below 0."""
        return ~self._has_lower_limit & self.problem.non_negative

    def build_bounds(self) -> Bounds:
        lower, upper = np.where(self.has_default_lower_bound, 0.0, self._lower), self._upper
        return Bounds(
            # Adding 0 turns -0 into 0.
            np.where(self.is_integer, np.ceil(lower - INTEGER_BOUND_TOLERANCE), lower) + 0.0,
            np.where(self.is_integer, np.floor(upper + INTEGER_BOUND_TOLERANCE), upper),
        )
