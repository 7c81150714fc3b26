"""Trust-region Newton's method within bounds, for all components of a problem at once.

scipy has no batch axis, so this serves separable problems, grouped fits and restarts. Variables
are scaled by their curvature, and an error value at a trial point only shrinks the trust region.
Shapes use k for the number of components and n for the variables in each.
"""

from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.autodiff import Evaluation
from sheetml.optimize import tolerances
from sheetml.optimize.backends.base import BackendResult, ProblemFeature, Task, Termination
from sheetml.optimize.context import SolveContext
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.model.derivatives import (
    ITERATION_COST,
    NumericProblem,
    compute_variable_scales,
)
from sheetml.optimize.reductions.augmented_lagrangian import (
    AugmentedLagrangian,
    minimize_with_multipliers,
)

# Thresholds on the ratio of the actual to the predicted reduction, as in Nocedal and Wright.
ACCEPTANCE_RATIO, SHRINK_RATIO, EXPANSION_RATIO = 1e-4, 0.25, 0.75
RADIUS_FACTOR = 3
# A variable's scale falls by at most this factor in one iteration.
SCALE_DECAY = 0.7
MAX_ACTIVE_SET_UPDATES, MAX_SHIFT_ITERATIONS, MAX_SUBPROBLEM_ITERATIONS = 4, 30, 150
# A step may exceed the radius by this factor.
RADIUS_SLACK = 1.05
# Fractions of the largest eigenvalue.
EIGENVALUE_FLOOR, NEGATIVE_CURVATURE = 1e-15, 1e-10
MIN_RELATIVE_RADIUS = 1e-15


class QuadraticModel(NamedTuple):
    gradient: Array  # (k, n)
    hessian: Array  # (k, n, n)
    scales: Array  # (k, n); the trust region bounds the norm of `scales * step`


class BatchedNewton:
    name = "sheetml batched newton"

    def find_unsupported_features(self, task: Task) -> list[ProblemFeature]:
        return []

    def minimize(self, task: Task, context: SolveContext) -> BackendResult:
        problem, bounds = task.problem, task.bounds
        if not problem.constraints.size:
            x, has_converged = _run_trust_region_newton(
                problem, task.x0, bounds, task.max_iterations, context
            )
            termination = _get_termination(bool(has_converged.all()))
            return BackendResult(x, termination, converged_components=has_converged)
        max_iterations = min(task.max_iterations, MAX_SUBPROBLEM_ITERATIONS)
        x, multipliers, is_feasible = minimize_with_multipliers(
            problem,
            task.x0,
            task.get_multipliers(),
            lambda x, terms: _run_trust_region_newton(
                problem, x, bounds, max_iterations, context, terms
            )[0],
        )
        return BackendResult(x, _get_termination(is_feasible), multipliers)


def _get_termination(has_converged: bool) -> Termination:
    return Termination.CONVERGED if has_converged else Termination.LIMIT_REACHED


def _run_trust_region_newton(
    problem: NumericProblem,
    x0: Array,
    bounds: Bounds,
    max_iterations: int,
    context: SolveContext,
    lagrangian: AugmentedLagrangian | None = None,
) -> tuple[Array, Mask]:
    """Run trust-region Newton steps from the (variables,) `x0`, with a radius for each component.

    Return the last iterate, and the (components,) mask of those that converged.
    """
    components = problem.components

    def compute_merit(point: Evaluation) -> Array:
        losses = problem.compute_losses(point)
        return losses + lagrangian.compute_values(point) if lagrangian else losses

    lower, upper = map(components.to_components, bounds)
    point = problem.evaluate(x0)
    merit = compute_merit(point)
    is_active, has_moved = np.isfinite(merit), True
    has_converged = np.zeros(components.count, bool)
    scales, radius = np.zeros(lower.shape), np.zeros(components.count)
    for _ in range(max_iterations):
        if has_moved:
            x = components.to_components(point.x)
            gradient, hessian, objective_scale = _build_model(problem, point, lagrangian)
            new_scales = compute_variable_scales(x, gradient, hessian, objective_scale)
            scales = np.maximum(new_scales, SCALE_DECAY * scales)
            extent = np.maximum(_compute_norms(scales * x), np.sqrt(2 * objective_scale))
            initial_radius = np.where(extent > 0, extent, _compute_norms(scales))
            radius = np.where(radius > 0, radius, initial_radius)
        # Most components of a batch finish long before the last.
        rows = slice(None) if is_active.all() or not is_active.any() else is_active
        x_trial, is_full_step = x.copy(), np.zeros(components.count, bool)
        model = QuadraticModel(gradient[rows], hessian[rows], scales[rows])
        x_trial[rows], is_full_step[rows] = _compute_trial_point(
            x[rows], model, radius[rows], Bounds(lower[rows], upper[rows])
        )
        step = x_trial - x
        predicted = -np.vecdot(step, gradient + 0.5 * np.matvec(hessian, step))
        is_close = np.abs(predicted) <= tolerances.BACKEND_REDUCTION * objective_scale
        has_converged |= is_active & is_full_step & is_close
        is_active &= ~has_converged & (radius > MIN_RELATIVE_RADIUS * extent)
        is_active &= np.abs(x).max(axis=1) < problem.divergence_threshold
        if not is_active.any():
            break
        trial = problem.evaluate(
            components.from_components(np.where(is_active[:, None], x_trial, x))
        )
        trial_merit = compute_merit(trial)
        is_valid = (predicted > 0) & np.isfinite(trial_merit)
        ratio = np.where(is_valid, (merit - trial_merit) / predicted, -1.0)
        is_accepted = is_active & (ratio > ACCEPTANCE_RATIO)
        is_active &= is_accepted | (np.abs(predicted) > tolerances.EPSILON / 2 * objective_scale)
        radius = _update_radius(radius, ratio, _compute_norms(scales * step))
        if has_moved := bool(is_accepted.any()):
            accepted = np.where(is_accepted[:, None], x_trial, x)
            point = problem.evaluate(components.from_components(accepted))
            merit = np.where(is_accepted, trial_merit, merit)
            context.record_iteration(problem, point)
        else:
            context.consume_budget(problem.graph.evaluation_cost + ITERATION_COST)
    return point.x, has_converged


def _build_model(
    problem: NumericProblem, point: Evaluation, lagrangian: AugmentedLagrangian | None
) -> tuple[Array, Array, Array]:
    """Compute the merit function's finite gradient and Hessian, and its scale."""
    gradient, hessian = problem.compute_quadratic_model(point)
    objective_scale = problem.compute_objective_scales(point)
    if lagrangian:
        added_gradient, added_hessian = lagrangian.compute_quadratic_model(point)
        gradient, hessian = gradient + added_gradient, hessian + added_hessian
        objective_scale = objective_scale + np.abs(lagrangian.compute_values(point))
    if not np.isfinite(gradient.sum() + hessian.sum()):
        # An infinite derivative, as of SQRT at 0, still says which way to go.
        steep = np.sign(gradient) * (1 + objective_scale[:, None])
        gradient = np.nan_to_num(np.where(np.isinf(gradient), steep, gradient))
        hessian = np.nan_to_num(hessian, posinf=0, neginf=0)
    return gradient, hessian, objective_scale


def _update_radius(radius: Array, ratio: Array, step_length: Array) -> Array:
    expanded = np.maximum(radius, RADIUS_FACTOR * step_length)
    shrunk = np.minimum(radius, np.where(step_length > 0, step_length, radius)) / RADIUS_FACTOR
    return np.where(
        ratio > EXPANSION_RATIO, expanded, np.where(ratio < SHRINK_RATIO, shrunk, radius)
    )


def _compute_norms(vectors: Array) -> Array:
    norms: Array = np.sqrt(np.vecdot(vectors, vectors))
    return norms


def _compute_trial_point(
    x: Array, model: QuadraticModel, radius: Array, bounds: Bounds
) -> tuple[Array, Mask]:
    """Minimize `model` within `radius` and `bounds`; also say which steps are full Newton steps.

    A variable whose step crosses a bound is fixed there, and the others' step is computed again.
    """
    gradient, hessian, scales = model
    is_fixed = bounds.is_blocking(x, gradient)
    scaled_hessian = hessian / scales[:, :, None] / scales[:, None, :]
    x_trial, is_full_step = x, np.ones(len(x), bool)
    for _ in range(MAX_ACTIVE_SET_UPDATES):
        shifted_gradient = gradient + np.matvec(hessian, np.where(is_fixed, x_trial - x, 0.0))
        reduced_gradient = np.where(is_fixed, 0.0, shifted_gradient / scales)
        # Identity rows decouple the fixed variables and keep the batch rectangular.
        is_fixed_entry = is_fixed[:, :, None] | is_fixed[:, None, :]
        reduced_hessian = np.where(is_fixed_entry, np.eye(x.shape[1]), scaled_hessian)
        step, is_interior = _solve_trust_region_subproblem(
            reduced_gradient, reduced_hessian, radius
        )
        x_unclipped = np.where(is_fixed, x_trial, x + step / scales)
        x_trial = bounds.clip(x_unclipped)
        is_full_step &= is_interior
        if not (is_clipped := x_trial != x_unclipped).any():
            break
        is_fixed |= is_clipped
        is_full_step &= ~(is_clipped & (x_trial != x)).any(axis=1)
    return x_trial, is_full_step


def _solve_trust_region_subproblem(
    gradient: Array, hessian: Array, radius: Array
) -> tuple[Array, Mask]:
    """Find Moré and Sorensen's step for each component, and whether it is inside the region."""
    eigenvalues, eigenvectors = np.linalg.eigh(hessian)
    projections = np.vecmat(gradient, eigenvectors)
    largest = np.maximum(np.abs(eigenvalues).max(axis=1, keepdims=True), EIGENVALUE_FLOOR)
    is_indefinite = eigenvalues[:, :1] < -NEGATIVE_CURVATURE * largest
    eigenvalues = np.where(is_indefinite, eigenvalues - eigenvalues[:, :1], np.abs(eigenvalues))
    eigenvalues += EIGENVALUE_FLOOR * largest
    lower_bounds = np.abs(projections) / radius[:, None] - eigenvalues
    shift = np.maximum(0.0, lower_bounds.max(axis=1, keepdims=True))
    for _ in range(MAX_SHIFT_ITERATIONS):
        step = -projections / (eigenvalues + shift)
        length = _compute_norms(step)
        if not (is_outside := length > RADIUS_SLACK * radius).any():
            break
        derivative = (step**2 / (eigenvalues + shift)).sum(axis=1)
        shift = (
            shift + np.where(is_outside, (length / radius - 1) * length**2 / derivative, 0)[:, None]
        )
    # The hard case: with no gradient along the negative curvature, follow it to the boundary.
    is_unshifted = shift[:, 0] == 0
    remainder = np.sqrt(np.maximum(0.0, radius**2 - length**2))
    step[:, 0] += np.where(
        is_indefinite[:, 0] & is_unshifted, np.copysign(remainder, step[:, 0]), 0
    )
    return np.matvec(eigenvectors, step), is_unshifted & ~is_indefinite[:, 0]
