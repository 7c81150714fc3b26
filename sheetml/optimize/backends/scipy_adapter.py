"""A task for scipy.optimize: fixed variables removed, the rest scaled, errors as infinity."""

from typing import Any

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff import Evaluation
from sheetml.autodiff.forward_mode import Matrix, to_dense
from sheetml.optimize.backends.base import Task
from sheetml.optimize.context import SolveContext

# An infinite derivative, as of SQRT at 0, still says which way to go.
MAX_SCALED_DERIVATIVE = 1e8
# These methods end just inside an active bound. This distance, in scaled variables, is closed.
BOUND_SNAP_DISTANCE = 1e-7
# Estimated seconds that scipy spends around one evaluation.
CALL_COST = 5e-5


class ScaledProblem:
    """The variables are `y = (x - x0) / scales`, and the loss is divided by its scale at `x0`."""

    def __init__(self, task: Task, context: SolveContext, scales: Array, work: float) -> None:
        """`work` is the estimated cost of an iteration."""
        self._work = work
        self.problem, self._task, self._context = task.problem, task, context
        self.free_indices = np.flatnonzero(task.bounds.is_free)
        self.scales = scales[self.free_indices]
        self.y0 = np.zeros(len(self.free_indices))
        self.lower, self.upper = (
            (side - task.x0)[self.free_indices] / self.scales for side in task.bounds
        )
        point = self.problem.evaluate(task.x0)
        self.loss_scale = float(self.problem.compute_objective_scales(point).sum())
        if not self.loss_scale > 0:
            changes = np.abs(self.problem.compute_gradient(point)) * scales
            self.loss_scale = float(np.nan_to_num(changes, posinf=0).sum()) or 1.0
        self.row_scales = np.ones(self.problem.constraints.size)
        if self.problem.constraints.size:
            norms = abs(self.compute_constraint_jacobian(self.y0)).sum(axis=1)
            self.row_scales = np.where(
                norms > 0, norms, self.problem.compute_constraint_scales(point)
            )
        # The latest iterate at which the model has no error value.
        self.last_iterate = self.y0

    def _unscale(self, y: Array) -> Array:
        x = self._task.x0.copy()
        x[self.free_indices] += np.nan_to_num(y) * self.scales
        return x

    def convert_to_x(self, y: Array) -> Array:
        return self._task.bounds.clip(self._unscale(y))

    def convert_to_y(self, x: Array) -> Array:
        return (x - self._task.x0)[self.free_indices] / self.scales

    def evaluate(self, y: Array) -> Evaluation:
        """trust-constr steps outside the bounds, and needs the true values there."""
        is_inside = ((y >= self.lower) & (y <= self.upper)).all()
        return self.problem.evaluate(self.convert_to_x(y) if is_inside else self._unscale(y))

    def compute_loss(self, y: Array) -> float:
        self._context.consume_budget(self.problem.graph.evaluation_cost + CALL_COST)
        loss = float(self.problem.compute_losses(self.evaluate(y)).sum()) / self.loss_scale
        return loss if np.isfinite(loss) else np.inf

    def scale_gradient(self, gradient: Array) -> Array:
        scaled: Array = _make_finite(gradient[self.free_indices] * self.scales / self.loss_scale)
        return scaled

    def compute_gradient(self, y: Array) -> Array:
        return self.scale_gradient(self.problem.compute_gradient(self.evaluate(y)))

    def _scale_columns(self, matrix: Matrix) -> Matrix:
        if len(self.free_indices) < matrix.shape[1]:
            matrix = matrix[:, self.free_indices]
        scaled = matrix * self.scales
        return scaled if isinstance(scaled, np.ndarray) else scaled.tocsr()

    def _scale_hessian(self, hessian: Matrix, divisor: float) -> Matrix:
        return _make_finite(self._scale_columns(self._scale_columns(hessian).T) / divisor)

    def compute_hessian(self, y: Array) -> Matrix:
        return self._scale_hessian(self.problem.compute_hessian(self.evaluate(y)), self.loss_scale)

    def compute_residuals(self, y: Array) -> Array:
        assert self.problem.residuals
        if self.compute_loss(y) == np.inf:
            return np.full(self.problem.residuals.size, np.inf)
        residuals: Array = self.evaluate(y).evaluate(self.problem.residuals) / self.loss_scale**0.5
        return residuals

    def compute_residual_jacobian(self, y: Array) -> Matrix:
        assert self.problem.residuals
        jacobian = self._scale_columns(self.evaluate(y).compute_jacobian(self.problem.residuals))
        return _make_finite(jacobian / self.loss_scale**0.5)

    def compute_constraints(self, y: Array) -> Array:
        """Compute the scaled residuals, where an error value is a large violation."""
        residuals = self.evaluate(y).evaluate(self.problem.constraints) / self.row_scales
        return np.nan_to_num(residuals, nan=MAX_SCALED_DERIVATIVE)

    def compute_constraint_jacobian(self, y: Array) -> Matrix:
        jacobian = self.problem.compute_constraint_jacobian(self.evaluate(y))
        scaled = self._scale_columns(jacobian) * (1 / self.row_scales)[:, None]
        return _make_finite(scaled if isinstance(scaled, np.ndarray) else scaled.tocsr())

    def compute_constraint_hessian(self, y: Array, multipliers: Array) -> Matrix | None:
        weights = multipliers / self.row_scales
        hessian = self.problem.compute_constraint_hessian(self.evaluate(y), weights)
        return None if hessian is None else self._scale_hessian(hessian, 1.0)

    def unscale_multipliers(self, multipliers: Array) -> Array:
        return np.nan_to_num(multipliers * self.loss_scale / self.row_scales, posinf=0, neginf=0)

    def record_iteration(self, y: Array) -> None:
        """Count an iteration. Raise StopIteration, which ends scipy's loop, if `y` diverges."""
        point = self.problem.evaluate(self.convert_to_x(y))
        is_finite = np.isfinite(self.problem.compute_losses(point)).all()
        if is_finite and not np.array_equal(y, self.last_iterate):
            self.last_iterate = y.copy()
            self._context.record_iteration(self.problem, point, self._work)
            if np.abs(point.x).max() >= self.problem.divergence_threshold:
                raise StopIteration

    def receive_callback(self, intermediate_result: Any) -> None:
        """scipy recognizes this form of callback by the name of its parameter."""
        self.record_iteration(intermediate_result.x)

    def snap_to_bounds(self, y: Array) -> Array:
        """Convert `y` to x, with the variables that are next to a bound put on it."""
        x = snapped = self.convert_to_x(y)
        y = np.clip(y, self.lower, self.upper)
        for scaled_bound, bound in zip((self.lower, self.upper), self._task.bounds, strict=True):
            indices = self.free_indices[np.abs(y - scaled_bound) <= BOUND_SNAP_DISTANCE]
            snapped = snapped.copy()
            snapped[indices] = bound[indices]
        if (snapped == x).all():
            return x
        before, after = (
            self.problem.compute_losses(self.problem.evaluate(p)) for p in (x, snapped)
        )
        # Next to a singular bound, as for LN(x) at 0, even that distance matters.
        is_harmless = after.sum() <= before.sum() + 100 * BOUND_SNAP_DISTANCE * abs(before.sum())
        is_restorable = self.problem.constraints.size and np.isfinite(after).all()
        return snapped if is_harmless or is_restorable else x


def compress_least_squares(residuals: Array, jacobian: Matrix) -> Array:
    """Compute an (n + 1, n) Jacobian for the residual vector (‖r‖, 0, ..., 0).

    It has the same gradient and Gauss-Newton Hessian as the original, and spares scipy a singular
    value decomposition of a tall matrix in each iteration.
    """
    gram = to_dense(jacobian.T @ jacobian)
    first_row = residuals @ jacobian / (np.linalg.norm(residuals) or 1.0)
    norms = np.sqrt(np.diagonal(gram))
    norms = np.where(norms > 0, norms, 1.0)
    remainder = (gram - np.outer(first_row, first_row)) / norms / norms[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(remainder)
    return np.vstack([first_row, (eigenvectors * np.sqrt(eigenvalues.clip(0))).T * norms])


def _make_finite(matrix: Matrix) -> Matrix:
    """`matrix` is changed in place."""
    values = matrix if isinstance(matrix, np.ndarray) else matrix.data
    if not np.isfinite(values.sum()):
        np.nan_to_num(values, False, posinf=MAX_SCALED_DERIVATIVE, neginf=-MAX_SCALED_DERIVATIVE)
    return matrix
