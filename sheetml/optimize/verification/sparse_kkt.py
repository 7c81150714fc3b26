"""The Newton step of a problem too large for dense matrices, by sparse factorization.

The step solves the quadratic subproblem by the primal-dual active-set method.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.autodiff import Evaluation
from sheetml.optimize import tolerances
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.model.derivatives import NumericProblem
from sheetml.optimize.model.kkt_system import factorize_kkt_system, is_reduced_hessian_positive
from sheetml.optimize.verification.kkt_report import NewtonAnalysis, find_active_set

MAX_ACTIVE_SET_UPDATES = 30
# Curvature above minus this, in scaled units, is not negative.
CONVEXITY_SHIFT = 1e-7
# Changes of sign below this, in scaled units, do not change the active set.
SIGN_TOLERANCE = 1e-11


@dataclass(frozen=True)
class _Subproblem:
    """Minimize `gradient·d + d·hessian·d/2` subject to `jacobian @ d + residuals` <= or = 0."""

    gradient: Array
    hessian: Any
    jacobian: Any
    residuals: Array
    is_equality: Mask
    bounds: Bounds

    def reduce(self, is_free: Mask, is_active: Mask) -> tuple[Any, Any]:
        """Get the Hessian and the active constraints' Jacobian for the free variables."""
        return self.hessian[is_free][:, is_free], self.jacobian[is_active][:, is_free]


def analyze_large_problem(
    problem: NumericProblem, point: Evaluation, bounds: Bounds, multipliers: Array, typical_x: Array
) -> NewtonAnalysis:
    sizes = np.maximum(np.abs(point.x), typical_x)
    if not problem.has_affordable_hessian:
        return _analyze_first_order(problem, point, bounds, multipliers, sizes)
    from scipy.sparse import csr_array, diags_array

    hessian = csr_array(problem.compute_hessian(point))
    if (constraint_hessian := problem.compute_constraint_hessian(point, multipliers)) is not None:
        hessian = hessian + csr_array(constraint_hessian)
    scaling, gradient = diags_array(sizes), problem.compute_gradient(point) * sizes
    hessian = scaling @ hessian @ scaling
    jacobian = csr_array(problem.compute_constraint_jacobian(point)) @ scaling
    analysis = NewtonAnalysis.create_unknown(problem)
    if not np.isfinite(gradient.sum() + hessian.sum() + jacobian.sum()):
        return analysis
    loss_scale = max(np.abs(gradient).max(), abs(hessian).max()) or 1.0
    row_scales = abs(jacobian).sum(axis=1)
    row_scales = np.where(row_scales > 0, row_scales, 1.0)
    subproblem = _Subproblem(
        gradient / loss_scale,
        hessian / loss_scale,
        csr_array(diags_array(1 / row_scales) @ jacobian),
        point.evaluate(problem.constraints) / row_scales,
        problem.is_equality,
        Bounds(*((side - point.x) / sizes for side in bounds)),
    )
    is_active = find_active_set(problem, point, np.zeros_like(multipliers))
    if (solution := _solve_subproblem(subproblem, is_active)) is None:
        return analysis
    step, scaled_multipliers, is_convex = solution
    analysis.step, analysis.multipliers = step * sizes, scaled_multipliers * loss_scale / row_scales
    lagrangian_gradient = subproblem.gradient + scaled_multipliers @ subproblem.jacobian
    decrement = 0.5 * abs(lagrangian_gradient @ step) * loss_scale
    analysis.decrements[0] = decrement if is_convex else np.nan
    analysis.first_order_residuals[0] = (
        loss_scale * np.abs(scaled_multipliers * subproblem.residuals).sum()
    )
    analysis.scaled_norms[0] = np.sqrt(np.abs(hessian.diagonal()) @ (point.x / sizes) ** 2)
    return analysis


def _solve_subproblem(subproblem: _Subproblem, is_active: Mask) -> tuple[Array, Array, bool] | None:
    """Find the step, the multipliers and whether the reduced Hessian is positive semidefinite."""
    lower, upper = subproblem.bounds
    is_at_lower, is_at_upper = lower >= 0, upper <= 0
    for _ in range(MAX_ACTIVE_SET_UPDATES):
        is_free = ~(is_at_lower | is_at_upper)
        held_step = np.where(is_at_lower, lower, np.where(is_at_upper, upper, 0.0))
        if (solution := _solve_on_active_set(subproblem, held_step, is_free, is_active)) is None:
            return None
        step, multipliers = solution
        gradient = (
            subproblem.gradient + subproblem.hessian @ step + multipliers @ subproblem.jacobian
        )
        residuals = subproblem.residuals + subproblem.jacobian @ step
        is_fixed = lower == upper
        next_sets = (
            subproblem.is_equality
            | np.where(is_active, multipliers > -SIGN_TOLERANCE, residuals > SIGN_TOLERANCE),
            is_fixed
            | np.where(is_at_lower, gradient > -SIGN_TOLERANCE, step < lower - SIGN_TOLERANCE),
            is_fixed
            | np.where(is_at_upper, gradient < SIGN_TOLERANCE, step > upper + SIGN_TOLERANCE),
        )
        if all(map(np.array_equal, next_sets, (is_active, is_at_lower, is_at_upper), strict=True)):
            matrices = subproblem.reduce(is_free, is_active)
            return step, multipliers, is_reduced_hessian_positive(*matrices, CONVEXITY_SHIFT)
        is_active, is_at_lower, is_at_upper = next_sets
    return None


def _solve_on_active_set(
    subproblem: _Subproblem, held_step: Array, is_free: Mask, is_active: Mask
) -> tuple[Array, Array] | None:
    if (solve_system := factorize_kkt_system(*subproblem.reduce(is_free, is_active))) is None:
        return None
    gradient = (subproblem.gradient + subproblem.hessian @ held_step)[is_free]
    residuals = (subproblem.residuals + subproblem.jacobian @ held_step)[is_active]
    step, multipliers = held_step.copy(), np.zeros(len(is_active))
    solution = solve_system(-np.append(gradient, residuals))
    step[is_free], multipliers[is_active] = np.split(solution, [len(gradient)])
    return step, multipliers


def _analyze_first_order(
    problem: NumericProblem, point: Evaluation, bounds: Bounds, multipliers: Array, sizes: Array
) -> NewtonAnalysis:
    """Check only the projected gradient of the Lagrangian, with the backend's `multipliers`."""
    gradient = problem.compute_lagrangian_gradient(point, multipliers)
    projected = np.abs(gradient * sizes)[~bounds.is_blocking(point.x, gradient)].max(initial=0)
    is_level = projected <= tolerances.PROJECTED_GRADIENT * problem.compute_objective_scales(point)
    complementarity = np.abs(multipliers * point.evaluate(problem.constraints)).sum(keepdims=True)
    decrements = np.where(is_level, 0.0, np.nan)
    return NewtonAnalysis(
        np.zeros(len(sizes)), multipliers, decrements, complementarity, np.zeros(1)
    )
