"""Constraints as a sequence of bound-constrained problems, by the method of multipliers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff import Evaluation
from sheetml.autodiff.forward_mode import to_dense
from sheetml.optimize import tolerances
from sheetml.optimize.model.derivatives import NumericProblem

MAX_OUTER_ITERATIONS = 25
# Violating a constraint by its own scale initially costs this many times the loss.
INITIAL_PENALTY = 100
# A constraint's penalty grows unless its error shrinks to this fraction in an outer iteration.
REQUIRED_ERROR_RATIO, PENALTY_GROWTH = 0.1, 10.0
# An infeasible iterate this many times larger than the last shows that the penalty is too weak.
MAX_ITERATE_GROWTH = 1e8
TARGET_ERROR = tolerances.FEASIBILITY / 10


@dataclass
class AugmentedLagrangian:
    """The terms that are added to the loss: a multiplier and a penalty for each constraint."""

    problem: NumericProblem
    multipliers: Array
    penalty_parameters: Array

    def compute_shifted_multipliers(self, point: Evaluation) -> Array:
        residuals = point.evaluate(self.problem.constraints)
        shifted: Array = self.multipliers + self.penalty_parameters * residuals
        return np.where(self.problem.is_equality, shifted, np.maximum(shifted, 0.0))

    def compute_values(self, point: Evaluation) -> Array:
        """Compute the added terms of each component, as (k,)."""
        shifted, components = self.compute_shifted_multipliers(point), self.problem.components
        terms = (shifted**2 - self.multipliers**2) / (2 * self.penalty_parameters)
        return components.sum_by_component(terms, components.constraint_components)

    def compute_quadratic_model(self, point: Evaluation) -> tuple[Array, Array]:
        """Compute the gradients (k, n) and Hessians (k, n, n) of the added terms."""
        problem, components = self.problem, self.problem.components
        shifted = self.compute_shifted_multipliers(point)
        jacobian, owners = (
            problem.compute_constraint_jacobian(point),
            components.constraint_components,
        )
        weights = np.sqrt(self.penalty_parameters * (problem.is_equality | (shifted > 0)))
        hessians = components.compute_grams(jacobian * weights[:, None], owners)
        hessians = hessians + problem.compute_component_constraint_hessians(point, shifted)
        return components.compute_vjps(jacobian, shifted, owners), hessians


def minimize_with_multipliers(
    problem: NumericProblem,
    x: Array,
    multipliers: Array,
    minimize_subproblem: Callable[[Array, AugmentedLagrangian], Array],
) -> tuple[Array, Array, bool]:
    """Return the last iterate, its multipliers, and whether the constraint error vanished."""
    lagrangian = AugmentedLagrangian(problem, multipliers, _choose_penalties(problem, x))
    errors = previous_errors = np.full(len(multipliers), np.inf)
    for _ in range(MAX_OUTER_ITERATIONS):
        x_trial = minimize_subproblem(x, lagrangian)
        point = problem.evaluate(x_trial)
        shifted = lagrangian.compute_shifted_multipliers(point)
        errors = np.abs(shifted - lagrangian.multipliers) / lagrangian.penalty_parameters
        errors /= problem.compute_constraint_scales(point)
        size = np.maximum(np.abs(x), problem.typical_x).max()
        if np.abs(x_trial).max() > MAX_ITERATE_GROWTH * size and errors.max() > 1:
            lagrangian.penalty_parameters *= PENALTY_GROWTH**2
            continue
        x, lagrangian.multipliers = x_trial, shifted
        if not errors.max() > TARGET_ERROR or np.abs(x).max() >= problem.divergence_threshold:
            break
        is_slow = (errors > REQUIRED_ERROR_RATIO * previous_errors) & (errors > TARGET_ERROR)
        lagrangian.penalty_parameters *= np.where(is_slow, PENALTY_GROWTH, 1.0)
        previous_errors = errors
    finite_multipliers = np.nan_to_num(lagrangian.multipliers, posinf=0, neginf=0)
    return x, finite_multipliers, bool(errors.max() <= TARGET_ERROR)


def _choose_penalties(problem: NumericProblem, x: Array) -> Array:
    components, point = problem.components, problem.evaluate(x)
    sizes = np.maximum(np.abs(x), problem.typical_x)
    gradient = np.nan_to_num(problem.compute_gradient(point), posinf=0, neginf=0)
    changes = components.sum_by_component(np.abs(gradient) * sizes, components.variable_components)
    loss_scales = np.maximum(changes, problem.compute_objective_scales(point))
    loss_scales = loss_scales[components.constraint_components]
    jacobian = abs(problem.compute_constraint_jacobian(point))
    if components.count == 1:
        row_scales = jacobian @ sizes
    else:
        row_sizes = components.to_components(sizes)[components.constraint_components]
        row_scales = (to_dense(jacobian) * row_sizes).sum(axis=1)
    row_scales = np.maximum(
        np.nan_to_num(row_scales, posinf=0), abs(point.evaluate(problem.constraints))
    )
    loss_scales, row_scales = (np.where(s > 0, s, 1.0) for s in (loss_scales, row_scales))
    penalties: Array = INITIAL_PENALTY * loss_scales / row_scales**2
    return penalties
