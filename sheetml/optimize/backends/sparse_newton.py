"""A primal-dual interior-point Newton method with a filter line search, on sparse matrices.

It follows Wächter and Biegler (2006), and takes over where trust-constr's conjugate gradients
stall, as on a hanging chain of 1,000 links. Each inequality has a slack variable, so z = (y, s).
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from sheetml.array_types import Array
from sheetml.optimize.backends.base import BackendResult, ProblemFeature, Task, Termination
from sheetml.optimize.backends.scipy_adapter import ScaledProblem
from sheetml.optimize.context import SolveContext
from sheetml.optimize.model.kkt_system import factorize_kkt_system, is_reduced_hessian_positive

# The barrier parameter falls once the optimality error is within `BARRIER_ERROR_FACTOR` of it.
INITIAL_BARRIER, FINAL_BARRIER, BARRIER_ERROR_FACTOR, BARRIER_DECAY = 1e-1, 1e-11, 10.0, 0.2
BOUND_MARGIN, FRACTION_TO_BOUNDARY = 1e-2, 0.995
MIN_SHIFT, MAX_SHIFT, SHIFT_GROWTH = 1e-10, 1e12, 10.0
MAX_BACKTRACKS, MAX_CORRECTIONS = 25, 4
# A trial point must improve on each filter entry by this fraction of the entry's violation.
FILTER_MARGIN = 1e-5
# The violation may grow to this multiple of that at the start, or of `MIN_VIOLATION_LIMIT`.
MAX_VIOLATION_GROWTH, MIN_VIOLATION_LIMIT = 10.0, 1e-3


class _Trial(NamedTuple):
    z: Array
    residuals: Array
    violation: float
    barrier_loss: float


class SparseNewton:
    name = "sheetml sparse newton"

    def find_unsupported_features(self, task: Task) -> list[ProblemFeature]:
        return [] if task.problem.has_affordable_hessian else [ProblemFeature.DENSE_HESSIAN]

    def minimize(self, task: Task, context: SolveContext) -> BackendResult:
        scaled = ScaledProblem(
            task, context, task.problem.estimate_typical_x(task.x0), task.problem.iteration_cost
        )
        method, termination = _InteriorPoint(scaled), Termination.LIMIT_REACHED
        with suppress(StopIteration):
            for _ in range(task.max_iterations):
                if ending := method.iterate():
                    termination = ending
                    break
                scaled.record_iteration(method.y)
        multipliers = scaled.unscale_multipliers(method.multipliers / method.loss_factor)
        return BackendResult(scaled.snap_to_bounds(method.y), termination, multipliers)


class _InteriorPoint:
    """`bound_multipliers` and the distances to the bounds are (2, size): lower, then upper."""

    def __init__(self, scaled: ScaledProblem) -> None:
        from scipy.sparse import eye_array

        self.scaled, self.count = scaled, len(scaled.y0)
        is_inequality = ~scaled.problem.is_equality
        self.slack_matrix = eye_array(len(is_inequality), format="csc")[:, is_inequality]
        slacks = -scaled.compute_constraints(scaled.y0)[is_inequality]
        self.lower = np.append(scaled.lower, np.zeros(len(slacks)))
        self.upper = np.append(scaled.upper, np.full(len(slacks), np.inf))
        margins = np.minimum(BOUND_MARGIN, (self.upper - self.lower) / 4)
        z = np.clip(np.append(scaled.y0, slacks), self.lower + margins, self.upper - margins)
        self.loss_factor = 1 / (np.abs(scaled.compute_gradient(z[: self.count])).max() or 1.0)
        self.barrier, self.shift = INITIAL_BARRIER, 0.0
        self.multipliers = np.zeros(len(is_inequality))
        self.bound_multipliers = self.barrier / self._compute_distances(z)
        self.current = self._evaluate(z)
        self.max_violation = MAX_VIOLATION_GROWTH * max(self.current.violation, MIN_VIOLATION_LIMIT)
        self.filter: list[_Trial] = []

    @property
    def y(self) -> Array:
        return self.current.z[: self.count]

    def _compute_distances(self, z: Array) -> Array:
        return np.array([z - self.lower, self.upper - z])

    def _evaluate(self, z: Array) -> _Trial:
        y, distances = z[: self.count], self._compute_distances(z)
        loss = self.loss_factor * self.scaled.compute_loss(y)
        loss -= self.barrier * np.log(distances[np.isfinite(distances)]).sum()
        residuals = self.scaled.compute_constraints(y) + self.slack_matrix @ z[self.count :]
        return _Trial(z, residuals, float(np.abs(residuals).sum()), loss)

    def iterate(self) -> Termination | None:
        """Take one step, or say why there is none to take."""
        from scipy.sparse import csr_array, diags_array, hstack

        scaled, z = self.scaled, self.current.z
        distances = self._compute_distances(z)
        gradient = np.zeros(len(z))
        gradient[: self.count] = self.loss_factor * scaled.compute_gradient(self.y)
        blocks = [csr_array(scaled.compute_constraint_jacobian(self.y)), self.slack_matrix]
        jacobian = hstack(blocks, format="csr")
        if self._update_barrier(gradient + self.multipliers @ jacobian, distances):
            return Termination.CONVERGED
        hessian = csr_array(scaled.compute_hessian(self.y)) * self.loss_factor
        if (curvature := scaled.compute_constraint_hessian(self.y, self.multipliers)) is not None:
            hessian = hessian + csr_array(curvature)
        hessian.resize(len(z), len(z))
        hessian = hessian + diags_array((self.bound_multipliers / distances).sum(axis=0))
        gradient += self.barrier * (1 / distances[1] - 1 / distances[0])
        self.shift = self.shift / SHIFT_GROWTH if self.shift > MIN_SHIFT else 0.0
        # A larger shift both makes the subproblem convex and shortens a step that was rejected.
        while self.shift < MAX_SHIFT:
            if is_reduced_hessian_positive(hessian, jacobian, max(self.shift, MIN_SHIFT)):
                shifted = hessian + diags_array(np.full(len(z), self.shift))
                solve_system = factorize_kkt_system(shifted, jacobian)
                if solve_system and self._search_line(solve_system, gradient):
                    return None
            self.shift = max(SHIFT_GROWTH * self.shift, MIN_SHIFT**0.5)
        return Termination.FAILED

    def _update_barrier(self, lagrangian_gradient: Array, distances: Array) -> bool:
        """Lower the barrier while its subproblem is solved. Return whether the last one is."""
        dual_residuals = lagrangian_gradient - self.bound_multipliers[0] + self.bound_multipliers[1]
        dual_error = np.abs(dual_residuals).max() / max(
            1.0, np.abs(self.multipliers).mean() if self.multipliers.size else 1.0
        )
        error = max(dual_error, np.abs(self.current.residuals).max(initial=0))
        products = (self.bound_multipliers * distances)[np.isfinite(distances)]
        while (
            max(error, np.abs(products - self.barrier).max(initial=0))
            <= BARRIER_ERROR_FACTOR * self.barrier
        ):
            if self.barrier <= FINAL_BARRIER:
                return True
            self.barrier = max(FINAL_BARRIER, min(BARRIER_DECAY * self.barrier, self.barrier**1.5))
            self.current, self.filter = self._evaluate(self.current.z), []
        return False

    def _search_line(self, solve_system: Callable[[Array], Array], gradient: Array) -> bool:
        """Backtrack to a point that the filter accepts, with second-order corrections."""
        z, distances = self.current.z, self._compute_distances(self.current.z)
        step, multipliers = np.split(
            solve_system(-np.append(gradient, self.current.residuals)), [len(z)]
        )
        changes = np.array([step, -step])
        length = _limit_step(distances, changes)
        for _ in range(MAX_BACKTRACKS):
            if trial := self._correct_trial(solve_system, self._evaluate(z + length * step)):
                dual_steps = (self.barrier - self.bound_multipliers * changes) / distances
                dual_steps -= self.bound_multipliers
                self.bound_multipliers += (
                    _limit_step(self.bound_multipliers, dual_steps) * dual_steps
                )
                self.multipliers += length * (multipliers - self.multipliers)
                if trial.barrier_loss >= self.current.barrier_loss:
                    self.filter.append(self.current)
                self.current = trial
                return True
            length /= 2
        return False

    def _correct_trial(
        self, solve_system: Callable[[Array], Array], trial: _Trial
    ) -> _Trial | None:
        """Move `trial` back towards curved constraints until it is acceptable, or stops gaining."""
        for _ in range(MAX_CORRECTIONS):
            if self._is_acceptable(trial):
                return trial
            size = len(trial.z)
            step = solve_system(-np.append(np.zeros(size), trial.residuals))[:size]
            length = _limit_step(self._compute_distances(trial.z), np.array([step, -step]))
            corrected = self._evaluate(trial.z + length * step)
            if not corrected.violation < trial.violation:
                break
            trial = corrected
        return None

    def _is_acceptable(self, trial: _Trial) -> bool:
        if not (np.isfinite(trial.barrier_loss) and trial.violation <= self.max_violation):
            return False
        noise = np.spacing(abs(trial.barrier_loss)) * len(trial.z) ** 0.5
        return all(
            trial.violation < (1 - FILTER_MARGIN) * entry.violation
            or trial.barrier_loss <= entry.barrier_loss - FILTER_MARGIN * entry.violation + noise
            for entry in (self.current, *self.filter)
        )


def _limit_step(values: Array, changes: Any) -> float:
    """Find the largest fraction of `changes`, up to 1, that keeps `values` positive."""
    is_falling = changes < 0
    return float((-FRACTION_TO_BOUNDARY * values / changes)[is_falling].min(initial=1.0))
