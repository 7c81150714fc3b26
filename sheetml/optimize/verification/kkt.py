"""The Newton refinement of a backend's point, and the check of the optimality conditions.

Only this check makes a point of a nonlinear problem `optimal`, whatever a backend reports.
"""

from dataclasses import replace

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.autodiff import Evaluation
from sheetml.autodiff.forward_mode import to_dense
from sheetml.optimize import tolerances
from sheetml.optimize.context import SolveContext
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.model.derivatives import NumericProblem, compute_variable_scales
from sheetml.optimize.model.separability import find_connected_components
from sheetml.optimize.verification.kkt_report import KktReport, NewtonAnalysis, find_active_set
from sheetml.optimize.verification.newton_step import (
    LocalModel,
    can_sum_exactly,
    compute_batched_steps,
    compute_exact_gradient,
    compute_newton_step,
    estimate_multipliers,
)
from sheetml.optimize.verification.sparse_kkt import analyze_large_problem

MAX_REFINEMENT_STEPS = 12
MIN_COMPONENTS_TO_BATCH = 4
# Relative steps: too small to take; and small enough to take without checking again.
MIN_STEP, UNCHECKED_STEP = 1e-13, 1e-9
# At a stationary point, steps that shrink less than this are rounding error or divergence.
MAX_STEP_RATIO = 0.7
# A step may leave this violation, for the next to remove.
MAX_TRANSIENT_VIOLATION = 1e-5
# Two variables are tied if the projector onto the null space couples them by more than this.
MIN_COUPLING = 1e-6


def check_kkt_conditions(
    problem: NumericProblem, point: Evaluation, bounds: Bounds, multipliers: Array, typical_x: Array
) -> KktReport:
    """`multipliers` is an estimate, which weights the curvature of the constraints."""
    if problem.is_large:
        analysis = analyze_large_problem(problem, point, bounds, multipliers, typical_x)
    else:
        analysis = _DenseAnalyzer(problem, point, bounds, multipliers, typical_x).analyze()
    return KktReport.from_analysis(problem, point, analysis, typical_x)


class _DenseAnalyzer:
    def __init__(
        self,
        problem: NumericProblem,
        point: Evaluation,
        bounds: Bounds,
        multipliers: Array,
        typical_x: Array,
    ) -> None:
        self.problem, self.point, self.bounds = problem, point, bounds
        self.sizes = np.maximum(np.abs(point.x), typical_x)
        self.objective_scales = problem.compute_objective_scales(point)
        self.is_active = find_active_set(problem, point, multipliers)
        self.constraint_jacobian = np.zeros((len(multipliers), problem.components.width))
        if self.is_active.any():
            self.constraint_jacobian = to_dense(problem.compute_constraint_jacobian(point))
        residuals = problem.residuals
        self.residual_jacobian = None if residuals is None else point.compute_jacobian(residuals)
        if residuals is not None and residuals.is_affine:
            self.gradients, hessians = problem.compute_quadratic_model(point)
        else:
            self.gradients = problem.components.to_components(problem.compute_gradient(point))
            hessians = problem.compute_component_hessians(point)
        self.hessians = hessians + problem.compute_component_constraint_hessians(point, multipliers)
        self.analysis = NewtonAnalysis.create_unknown(problem)

    def analyze(self) -> NewtonAnalysis:
        if self.problem.components.count >= MIN_COMPONENTS_TO_BATCH and not self.is_active.any():
            self._analyze_batch()
        for component in np.flatnonzero(np.isnan(self.analysis.decrements)).tolist():
            self._analyze_component(component)
        return self.analysis

    def _analyze_batch(self) -> None:
        components, analysis = self.problem.components, self.analysis
        x, lower, upper = map(components.to_components, (self.point.x, *self.bounds))
        is_held = Bounds(lower, upper).is_blocking(x, self.gradients)
        scales = compute_variable_scales(x, self.gradients, self.hessians, self.objective_scales)
        steps, decrements = compute_batched_steps(self.gradients, self.hessians, scales, is_held)
        analysis.step, analysis.decrements = components.from_components(steps), decrements
        analysis.scaled_norms = np.linalg.norm(scales * x, axis=1)
        analysis.first_order_residuals = 0 * decrements

    def _analyze_component(self, component: int) -> None:
        components, analysis = self.problem.components, self.analysis
        variables = components.component_variables[component]
        variables = variables[variables < self.point.x.size]
        rows = np.arange(len(self.is_active))[components.component_constraints[component]]
        rows = rows[self.is_active[rows]]
        if (model := self._build_model(component, variables, rows)) is None:
            return
        multipliers, is_held = estimate_multipliers(model)
        step = compute_newton_step(model, multipliers, is_held)
        analysis.multipliers[rows], analysis.step[variables] = multipliers, step.step / model.scales
        analysis.scaled_norms[component] = np.linalg.norm(model.scales * self.point.x[variables])
        analysis.decrements[component] = np.nan if step.has_negative_curvature else step.decrement
        extent = np.linalg.norm(model.scales * self.sizes[variables] * ~is_held)
        analysis.first_order_residuals[component] = (
            np.abs(multipliers * model.constraint_residuals).sum()
            + step.null_space_gradient * extent
        )
        analysis.weak_variables += variables[np.abs(step.weak_directions).argmax(axis=0)].tolist()
        analysis.non_identifiable_groups += [
            variables[group].tolist() for group in _group_tied_variables(step.null_space)
        ]

    def _build_model(self, component: int, variables: Index, rows: Index) -> LocalModel | None:
        """Return None if a derivative is not finite."""
        problem, width, x = self.problem, len(variables), self.point.x[variables]
        gradient = self.gradients[component, :width]
        hessian = self.hessians[component, :width, :width]
        jacobian = residuals = None
        if problem.residuals is not None and self.residual_jacobian is not None:
            terms = problem.components.component_terms[component]
            jacobian = self.residual_jacobian[terms, :width]
            residuals = self.point.evaluate(problem.residuals)[terms]
            if can_sum_exactly(jacobian):
                gradient = compute_exact_gradient(jacobian, residuals)
        is_at_lower, is_at_upper = (
            x <= self.bounds.lower[variables],
            x >= self.bounds.upper[variables],
        )
        # An infinite derivative, as of SQRT at 0, does not matter where a bound blocks it.
        is_blocked = (is_at_lower & (is_at_upper | (gradient > 0))) | (is_at_upper & (gradient < 0))
        is_singular = is_blocked & ~np.isfinite(gradient + np.diagonal(hessian))
        gradient = np.where(is_singular, np.sign(np.nan_to_num(gradient)), gradient)
        hessian = np.where(is_singular[:, None] | is_singular, 0.0, hessian)
        constraint_jacobian = self.constraint_jacobian[rows, :width]
        constraint_residuals = self.point.evaluate(problem.constraints)[rows]
        arrays = (gradient, hessian, constraint_jacobian, constraint_residuals)
        if not np.isfinite(sum(array.sum() for array in arrays)):
            return None
        scales = compute_variable_scales(x, gradient, hessian, self.objective_scales[component])
        return LocalModel(
            scales,
            gradient / scales,
            (hessian + hessian.T) / (2 * scales * scales[:, None]),
            constraint_jacobian / scales,
            constraint_residuals,
            problem.is_equality[rows],
            is_at_lower,
            is_at_upper,
            jacobian,
            residuals,
        )


def _group_tied_variables(null_space: Array) -> list[Index]:
    if not null_space.size:
        return []
    is_tied = np.abs(null_space @ null_space.T) > MIN_COUPLING
    rows, columns = is_tied.nonzero()
    labels = find_connected_components(len(is_tied), [(rows, columns)])
    return [np.flatnonzero(labels == label) for label in np.unique(labels[np.diagonal(is_tied)])]


def refine_point(
    problem: NumericProblem, x: Array, bounds: Bounds, multipliers: Array, context: SolveContext
) -> KktReport:
    """Take Newton steps for as long as they help, and check the point where they end."""
    components, typical_x, point = problem.components, problem.typical_x, problem.evaluate(x)
    is_active, previous_steps = np.ones(components.count, bool), np.full(components.count, np.inf)
    if not multipliers.any() and not problem.constraints.is_affine:
        multipliers = check_kkt_conditions(
            problem, point, bounds, multipliers, typical_x
        ).multipliers
    for _ in range(MAX_REFINEMENT_STEPS):
        report = check_kkt_conditions(problem, point, bounds, multipliers, typical_x)
        relative_steps = np.abs(report.step) / np.maximum(np.abs(point.x), typical_x)
        steps = components.to_components(relative_steps).max(axis=1)
        is_shrinking = steps < MAX_STEP_RATIO * previous_steps
        is_active &= (steps > MIN_STEP) & (is_shrinking | ~report.is_stationary)
        if not is_active.any():
            break
        trial, is_acceptable = _find_trial_point(problem, point, report, bounds)
        is_active &= is_acceptable
        if not is_active.any():
            break
        point = problem.evaluate(
            np.where(is_active[components.variable_components], trial, point.x)
        )
        previous_steps, multipliers = steps, report.multipliers
        context.record_iteration(problem, point)
        is_settled = report.is_stationary.all() and not report.weakly_determined
        if is_settled and steps.max() < UNCHECKED_STEP and not len(multipliers):
            return replace(report, x=point.x)
    return report


def _find_trial_point(
    problem: NumericProblem, point: Evaluation, report: KktReport, bounds: Bounds
) -> tuple[Array, Mask]:
    """Project the step onto the bounds or, where that is no gain, stop it at the first bound."""
    components, target = problem.components, point.x + report.step
    projected = bounds.clip(target)
    is_acceptable = _is_step_acceptable(problem, point, problem.evaluate(projected), report)
    is_crossing = (projected != target) & (projected != point.x)
    if is_acceptable.all() or not is_crossing.any():
        return projected, is_acceptable
    ratios = np.where(is_crossing, (projected - point.x) / report.step, 1.0)
    fractions = np.ones(components.count)
    np.minimum.at(fractions, components.variable_components, ratios)
    fractions = np.where(is_acceptable, 1.0, fractions)[components.variable_components]
    x = np.where(ratios <= fractions, projected, bounds.clip(point.x + fractions * report.step))
    return x, _is_step_acceptable(problem, point, problem.evaluate(x), report)


def _is_step_acceptable(
    problem: NumericProblem, point: Evaluation, trial: Evaluation, report: KktReport
) -> Mask:
    """Accept a step that halves the violation, or that costs no more than restoring it should."""
    components = problem.components
    losses, trial_losses = problem.compute_losses(point), problem.compute_losses(trial)
    violations, trial_violations = map(problem.compute_violations, (point, trial))
    restoration_cost = components.sum_by_component(
        np.abs(report.multipliers * point.evaluate(problem.constraints)),
        components.constraint_components,
    )
    is_restoring = (violations > tolerances.FEASIBILITY) & (trial_violations < 0.5 * violations)
    is_descending = trial_losses <= losses + report.rounding_error + 2 * restoration_cost
    is_descending &= trial_violations <= np.maximum(violations, MAX_TRANSIENT_VIOLATION)
    return (is_restoring & np.isfinite(trial_losses)) | is_descending
