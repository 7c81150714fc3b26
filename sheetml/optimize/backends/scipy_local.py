"""The local methods of scipy.optimize, with the graph's exact derivatives."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff.forward_mode import to_dense
from sheetml.optimize import tolerances
from sheetml.optimize.backends.base import BackendResult, ProblemFeature, Task, Termination
from sheetml.optimize.backends.scipy_adapter import ScaledProblem, compress_least_squares
from sheetml.optimize.context import SolveContext
from sheetml.optimize.model.derivatives import ITERATION_COST, MAX_DENSE_VARIABLES, NumericProblem
from sheetml.optimize.reductions.augmented_lagrangian import (
    AugmentedLagrangian,
    minimize_with_multipliers,
)

# A Jacobian is compressed once its rows times its squared columns exceed this.
MAX_UNCOMPRESSED_FLOPS = 1e6
MAX_DIRECT_SPARSE_COLUMNS = 300
# Line searches need a finite value in place of an error: the scaled loss at x0 plus this.
ERROR_PENALTY = 1e3
# The scaled gradient at which the Newton decrement is about `HANDOVER_REDUCTION`.
BACKEND_GRADIENT_TOLERANCE = tolerances.BACKEND_REDUCTION**0.5
STEP_TOLERANCE = 1e-13
GRADIENT_EVALUATIONS, MAX_CHEAP_SLSQP_VARIABLES = 3, 30
# A run is repeated, at most `MAX_RUNS` times in all, if the loss changed by this factor.
MAX_SCALE_RATIO, MAX_RUNS = 1e3, 3
# A quasi-Newton iteration does much less than a Newton iteration, so it gets more of them.
QUASI_NEWTON_ITERATION_FACTOR, L_BFGS_HISTORY = 10, 30


class ScipyBackend(ABC):
    name: str
    has_absolute_tolerance = True

    @abstractmethod
    def find_unsupported_features(self, task: Task) -> list[ProblemFeature]: ...

    @abstractmethod
    def _call_scipy(self, scaled: ScaledProblem, task: Task) -> BackendResult: ...

    def minimize(self, task: Task, context: SolveContext) -> BackendResult:
        """scipy's tolerances are relative to the start, so a run that went far is repeated."""
        if task.problem.components.count > 1:
            task = replace(task, problem=task.problem.unseparated.restrict_to_branch(task.x0))
        last_iteration = context.budget.iteration_count + task.max_iterations
        for _ in range(MAX_RUNS):
            start_scale = _compute_objective_scale(task.problem, task.x0)
            result = self._minimize_scaled(task, context)
            assert result.x is not None
            ratio = _compute_objective_scale(task.problem, result.x) / start_scale
            remaining_iterations = last_iteration - context.budget.iteration_count
            is_rescaled = ratio > MAX_SCALE_RATIO or ratio < 1 / MAX_SCALE_RATIO
            is_diverged = np.abs(result.x).max() >= task.problem.divergence_threshold
            is_diverged |= task.problem.has_vanished(result.x).all()
            if (
                not (self.has_absolute_tolerance and is_rescaled and remaining_iterations > 0)
                or is_diverged
            ):
                break
            task = replace(task, x0=result.x, max_iterations=remaining_iterations)
        return result

    def _estimate_iteration_cost(self, problem: NumericProblem) -> float:
        return problem.iteration_cost

    def _minimize_scaled(self, task: Task, context: SolveContext) -> BackendResult:
        problem = task.problem
        if not np.isfinite(problem.compute_losses(problem.evaluate(task.x0))).all():
            return BackendResult(task.x0, Termination.FAILED)
        if not task.bounds.is_free.any():
            return BackendResult(task.x0, Termination.CONVERGED)
        scaled = ScaledProblem(
            task,
            context,
            problem.estimate_typical_x(task.x0),
            self._estimate_iteration_cost(problem),
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                return self._call_scipy(scaled, task)
            except ValueError, OverflowError, UnboundLocalError, np.linalg.LinAlgError:
                # scipy raises these when its own linear algebra overflows or finds no step.
                return BackendResult(scaled.convert_to_x(scaled.last_iterate), Termination.FAILED)


def _estimate_gradient_cost(problem: NumericProblem) -> float:
    return GRADIENT_EVALUATIONS * problem.graph.evaluation_cost + ITERATION_COST


def _compute_objective_scale(problem: NumericProblem, x: Array) -> np.float64:
    return problem.compute_objective_scales(problem.evaluate(x)).sum()


def _convert_result(
    scaled: ScaledProblem, y: Array, has_converged: bool, multipliers: Array | None = None
) -> BackendResult:
    if scaled.compute_loss(np.clip(y, scaled.lower, scaled.upper)) == np.inf:
        return BackendResult(scaled.convert_to_x(scaled.last_iterate), Termination.FAILED)
    termination = Termination.CONVERGED if has_converged else Termination.LIMIT_REACHED
    return BackendResult(scaled.snap_to_bounds(y), termination, multipliers)


def _find_constraints(task: Task) -> list[ProblemFeature]:
    return [ProblemFeature.CONSTRAINTS] if task.problem.constraints.size else []


def _find_excess_variables(task: Task) -> list[ProblemFeature]:
    return [ProblemFeature.TOO_MANY_VARIABLES] if task.x0.size > MAX_DENSE_VARIABLES else []


class LeastSquares(ScipyBackend):
    """The trust-region reflective method, for a sum of squares with at most bounds."""

    name = "scipy.optimize.least_squares"
    has_absolute_tolerance = False

    def find_unsupported_features(self, task: Task) -> list[ProblemFeature]:
        is_squares = task.problem.residuals is not None
        return _find_constraints(task) if is_squares else [ProblemFeature.NOT_LEAST_SQUARES]

    def _call_scipy(self, scaled: ScaledProblem, task: Task) -> BackendResult:
        from scipy.optimize import least_squares

        assert task.problem.residuals
        row_count, column_count = task.problem.residuals.size, len(scaled.y0)
        is_compressed = (
            column_count <= MAX_DIRECT_SPARSE_COLUMNS
            and row_count > 2 * column_count
            and row_count * column_count**2 > MAX_UNCOMPRESSED_FLOPS
        )

        def compute_residuals(y: Array) -> Array:
            residuals = scaled.compute_residuals(y)
            if is_compressed:
                return np.append(np.linalg.norm(residuals), np.zeros(column_count))
            return residuals

        def compute_jacobian(y: Array) -> Any:
            jacobian = scaled.compute_residual_jacobian(y)
            if is_compressed:
                return compress_least_squares(scaled.compute_residuals(y), jacobian)
            return to_dense(jacobian) if column_count <= MAX_DIRECT_SPARSE_COLUMNS else jacobian

        result = least_squares(
            compute_residuals,
            scaled.y0,
            compute_jacobian,
            bounds=(scaled.lower, scaled.upper),
            x_scale="jac",
            ftol=tolerances.BACKEND_REDUCTION,
            xtol=STEP_TOLERANCE,
            # This one is absolute, so it serves only to stop where the gradient is 0.
            gtol=tolerances.EPSILON**2,
            max_nfev=task.max_iterations,
            callback=scaled.receive_callback,
        )
        return _convert_result(scaled, result.x, result.status > 0)


class TrustExact(ScipyBackend):
    """Newton's method with nearly exact trust-region steps, for an unconstrained problem."""

    name = "scipy.optimize.minimize (trust-exact)"

    def find_unsupported_features(self, task: Task) -> list[ProblemFeature]:
        bounds = [ProblemFeature.BOUNDS] if task.bounds.has_finite_bound else []
        return _find_constraints(task) + bounds + _find_excess_variables(task)

    def _call_scipy(self, scaled: ScaledProblem, task: Task) -> BackendResult:
        from scipy.optimize import minimize

        result = minimize(
            scaled.compute_loss,
            scaled.y0,
            method="trust-exact",
            jac=scaled.compute_gradient,
            hess=lambda y: to_dense(scaled.compute_hessian(y)),
            callback=scaled.receive_callback,
            options={
                "maxiter": task.max_iterations,
                "gtol": BACKEND_GRADIENT_TOLERANCE,
                "initial_trust_radius": len(scaled.y0) ** 0.5,
                "max_trust_radius": tolerances.DIVERGENCE_FACTOR**2,
            },
        )
        # Status 2 means that the model predicts no further reduction.
        return _convert_result(scaled, result.x, result.status in (0, 2))


class Slsqp(ScipyBackend):
    """Sequential least-squares quadratic programming, for bounds and constraints."""

    name = "scipy.optimize.minimize (slsqp)"

    def _estimate_iteration_cost(self, problem: NumericProblem) -> float:
        """Its subproblem is dense, so with many variables it costs as much as a Newton step."""
        is_small = problem.start.size <= MAX_CHEAP_SLSQP_VARIABLES
        return _estimate_gradient_cost(problem) if is_small else problem.iteration_cost

    def find_unsupported_features(self, task: Task) -> list[ProblemFeature]:
        return _find_excess_variables(task)

    def _call_scipy(self, scaled: ScaledProblem, task: Task) -> BackendResult:
        from scipy.optimize import Bounds, minimize

        is_equality = task.problem.is_equality
        constraints = [
            {
                "type": kind,
                "fun": lambda y, rows=rows: -scaled.compute_constraints(y)[rows],
                "jac": lambda y, rows=rows: -to_dense(scaled.compute_constraint_jacobian(y))[rows],
            }
            for kind, rows in (("eq", is_equality), ("ineq", ~is_equality))
            if rows.any()
        ]
        error_value = scaled.compute_loss(scaled.y0) + ERROR_PENALTY
        result = minimize(
            lambda y: np.nan_to_num(scaled.compute_loss(y), posinf=error_value),
            scaled.y0,
            method="SLSQP",
            jac=scaled.compute_gradient,
            bounds=Bounds(scaled.lower, scaled.upper),
            constraints=constraints,
            callback=scaled.receive_callback,
            options={"maxiter": task.max_iterations, "ftol": tolerances.NEWTON_DECREMENT},
        )
        multipliers = np.zeros(len(is_equality))
        if result.success and constraints:
            # scipy lists the equalities first.
            multipliers[np.argsort(~is_equality, kind="stable")] = result.multipliers
        return _convert_result(
            scaled, result.x, result.success, scaled.unscale_multipliers(multipliers)
        )


class TrustConstr(ScipyBackend):
    """A trust-region interior-point method on sparse matrices, for many constraints."""

    name = "scipy.optimize.minimize (trust-constr)"

    def find_unsupported_features(self, task: Task) -> list[ProblemFeature]:
        return [] if task.problem.has_affordable_hessian else [ProblemFeature.DENSE_HESSIAN]

    def _call_scipy(self, scaled: ScaledProblem, task: Task) -> BackendResult:
        from scipy.optimize import Bounds, NonlinearConstraint, minimize
        from scipy.sparse import csr_array

        def compute_constraint_hessian(y: Array, multipliers: Array) -> Any:
            hessian = scaled.compute_constraint_hessian(y, multipliers)
            return csr_array((len(y), len(y)) if hessian is None else hessian)

        constraint = NonlinearConstraint(
            scaled.compute_constraints,
            np.where(task.problem.is_equality, 0.0, -np.inf),
            0.0,
            jac=lambda y: csr_array(scaled.compute_constraint_jacobian(y)),
            hess=compute_constraint_hessian,
        )
        # The barrier needs a start strictly inside the bounds.
        margins = np.minimum(1e-2, (scaled.upper - scaled.lower) / 4)
        has_constraints = task.problem.constraints.size > 0
        error_value = scaled.compute_loss(scaled.y0) + ERROR_PENALTY
        result = minimize(
            lambda y: np.nan_to_num(scaled.compute_loss(y), posinf=error_value),
            np.clip(scaled.y0, scaled.lower + margins, scaled.upper - margins),
            method="trust-constr",
            jac=scaled.compute_gradient,
            hess=lambda y: csr_array(scaled.compute_hessian(y)),
            bounds=Bounds(scaled.lower, scaled.upper) if task.bounds.has_finite_bound else None,
            constraints=[constraint] if has_constraints else [],
            callback=scaled.receive_callback,
            options={"maxiter": task.max_iterations, "sparse_jacobian": True},
        )
        multipliers = scaled.unscale_multipliers(result.v[0]) if has_constraints else None
        return _convert_result(scaled, result.x, result.status in (1, 2), multipliers)


class LimitedMemoryBfgs(ScipyBackend):
    """L-BFGS-B, for many variables. Constraints enter through an augmented Lagrangian."""

    name = "scipy.optimize.minimize (l-bfgs-b)"

    def _estimate_iteration_cost(self, problem: NumericProblem) -> float:
        return _estimate_gradient_cost(problem)

    def find_unsupported_features(self, task: Task) -> list[ProblemFeature]:
        return []

    def _call_scipy(self, scaled: ScaledProblem, task: Task) -> BackendResult:
        if not task.problem.constraints.size:
            result = self._minimize_bounded(scaled, scaled.y0, task.max_iterations, None)
            return _convert_result(scaled, result.x, result.status != 1)

        def minimize_subproblem(x: Array, lagrangian: AugmentedLagrangian) -> Array:
            y = scaled.convert_to_y(x)
            return scaled.convert_to_x(
                self._minimize_bounded(scaled, y, task.max_iterations, lagrangian).x
            )

        x, multipliers, has_converged = minimize_with_multipliers(
            task.problem, task.x0, task.get_multipliers(), minimize_subproblem
        )
        return _convert_result(scaled, scaled.convert_to_y(x), has_converged, multipliers)

    def _minimize_bounded(
        self,
        scaled: ScaledProblem,
        y0: Array,
        max_iterations: int,
        lagrangian: AugmentedLagrangian | None,
    ) -> Any:
        from scipy.optimize import Bounds, minimize

        def compute_merit(y: Array) -> tuple[float, Array]:
            loss = scaled.compute_loss(y)
            if lagrangian is None:
                return loss, scaled.compute_gradient(y)
            point = scaled.evaluate(y)
            multipliers = lagrangian.compute_shifted_multipliers(point)
            gradient = scaled.problem.compute_lagrangian_gradient(point, multipliers)
            penalty = float(lagrangian.compute_values(point).sum()) / scaled.loss_scale
            return loss + penalty, scaled.scale_gradient(gradient)

        error_value = compute_merit(y0)[0] + ERROR_PENALTY

        def compute_finite_merit(y: Array) -> tuple[float, Array]:
            merit, gradient = compute_merit(y)
            return (merit, gradient) if np.isfinite(merit) else (error_value, np.zeros(len(y)))

        return minimize(
            compute_finite_merit,
            y0,
            method="L-BFGS-B",
            jac=True,
            bounds=Bounds(scaled.lower, scaled.upper),
            callback=scaled.receive_callback,
            options={
                "maxiter": QUASI_NEWTON_ITERATION_FACTOR * max_iterations,
                "ftol": tolerances.EPSILON,
                "gtol": tolerances.NEWTON_DECREMENT,
                "maxcor": L_BFGS_HISTORY,
            },
        )
