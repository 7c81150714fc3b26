"""Project candidates onto the linear equalities, such as weights that total 1.

A random point satisfies an equality in continuous variables with probability 0.
"""

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff import Evaluation
from sheetml.autodiff.forward_mode import to_dense
from sheetml.optimize.context import SolveContext
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.model.probe_points import perturb_point

MAX_JACOBIAN_ENTRIES = 20_000
# A step may take variables to their bounds. The next one is made without them.
MAX_PROJECTION_STEPS = 4
LINEARITY_TOLERANCE = RESIDUAL_TOLERANCE = 1e-12
# Added to the diagonal of the normal equations, which redundant equalities make singular.
REGULARIZATION = 1e-13
# Estimated seconds: for a step, for each point in it, and for each multiplication.
STEP_COST, POINT_COST, MULTIPLICATION_COST = 5e-5, 5e-7, 1e-9


class EqualityProjection:
    """The least change in the continuous variables that are not at a bound."""

    def __init__(self, context: SolveContext, bounds: Bounds) -> None:
        self._budget, self._bounds = context.budget, bounds
        self._is_continuous = ~context.traced.is_integer
        matrix, right_hand_sides = _extract_linear_equalities(context)
        norms = np.linalg.norm(matrix * self._is_continuous, axis=1)
        is_adjustable = norms > 0
        self._matrix = matrix[is_adjustable] / norms[is_adjustable, None]
        self._right_hand_sides = right_hand_sides[is_adjustable] / norms[is_adjustable]

    def project_points(self, points: Array) -> Array:
        """Clip each row of `points` to the bounds, and project it."""
        matrix, points = self._matrix, self._bounds.clip(points)
        for _ in range(MAX_PROJECTION_STEPS if matrix.size else 0):
            residuals = self._right_hand_sides - points @ matrix.T
            tolerances = RESIDUAL_TOLERANCE * (np.abs(points) @ np.abs(matrix.T))
            indices = np.flatnonzero((np.abs(residuals) > tolerances).any(axis=1))
            if not indices.size:
                break
            is_movable = self._is_continuous & ~self._bounds.is_at_bound(points[indices])
            jacobians = matrix * is_movable[:, None]
            normal_matrices = jacobians @ matrix.T + REGULARIZATION * np.eye(len(matrix))
            multipliers = np.linalg.solve(normal_matrices, residuals[indices, :, None])
            steps = (multipliers.mT @ jacobians)[:, 0]
            points[indices] = self._bounds.clip(points[indices] + steps)
            point_cost = POINT_COST + MULTIPLICATION_COST * matrix.size * (len(matrix) + 1)
            self._budget.work += STEP_COST + len(indices) * point_cost
        return points


def _extract_linear_equalities(context: SolveContext) -> tuple[Array, Array]:
    """Find `A` and `b` of `A x = b`: the equalities with the same gradient at two probe points."""
    traced, x = context.traced, context.incumbent.x
    output = traced.graph.constraint_residuals
    is_too_large = output.size * x.size > MAX_JACOBIAN_ENTRIES
    if not traced.is_equality.any() or traced.is_integer.all() or is_too_large:
        return np.zeros((0, x.size)), np.zeros(0)
    probes = [
        Evaluation(traced.graph.variables, perturb_point(centre)) for centre in (x, 2 * x + 1)
    ]
    jacobian, second_jacobian = (to_dense(probe.compute_jacobian(output)) for probe in probes)
    is_linear = np.isclose(jacobian, second_jacobian, rtol=LINEARITY_TOLERANCE, atol=0).all(axis=1)
    right_hand_sides = jacobian @ probes[0].x - probes[0].evaluate(output)
    is_selected = traced.is_equality & is_linear & np.isfinite(right_hand_sides)
    return jacobian[is_selected], right_hand_sides[is_selected]
