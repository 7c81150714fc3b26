"""A program in units that suit HiGHS and Clarabel.

Their tolerances are absolute, they take 1e20 for infinity, and they drop coefficients below 1e-12.
The factors are powers of two, which change no digit, and are 1 unless all values are far from 1.
"""

from dataclasses import dataclass, replace

import numpy as np

from sheetml.array_types import Array
from sheetml.optimize import tolerances
from sheetml.optimize.backends.base import BackendResult, DualSolution
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.reductions.quadratic_program import QuadraticProgram

MIN_UNSCALED, MAX_UNSCALED = 1e-4, 1e7
# Amounts in this range are scaled to the typical size. Larger ones stand for "no limit".
MIN_LARGE_AMOUNT, MAX_LARGE_AMOUNT, TYPICAL_AMOUNT = 1e5, 1e11, 100.0


@dataclass(frozen=True)
class Scaling:
    """The divisors of all variables, of each row's coefficients, and of the costs."""

    variable_scale: float
    row_scales: Array
    cost_scale: float

    @classmethod
    def from_program(cls, program: QuadraticProgram) -> Scaling:
        limits, (rows, _, values) = program.right_hand_sides, program.matrix
        smallest, largest = np.full(len(limits), np.inf), np.zeros(len(limits))
        np.minimum.at(smallest, rows, np.abs(values))
        np.maximum.at(largest, rows, np.abs(values))
        # Tiny coefficients with a limit near 0 may be rounding error, as in a balance check.
        is_tiny = (largest < MIN_UNSCALED) & (np.abs(limits) > tolerances.SOLVER_PRECISION)
        row_sizes = np.where(is_tiny, largest, np.where(smallest > MAX_UNSCALED, smallest, 1.0))
        row_scales = _round_to_power_of_two(row_sizes)
        curvatures = np.zeros(1) if program.hessian is None else program.hessian.diagonal()
        sizes = np.abs(
            np.concatenate([limits / largest, *program.bounds, program.cost / curvatures])
        )
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        is_ordinary = not len(sizes) or (
            sizes.max() >= MIN_UNSCALED and sizes.min() <= MAX_UNSCALED
        )
        if is_ordinary or program.is_integer.any():
            return cls(1.0, row_scales, 1.0)
        variable_scale = float(_round_to_power_of_two(np.clip(1.0, sizes.min(), sizes.max())))
        if program.hessian is None:
            return cls(variable_scale, row_scales, 1.0)
        cost_size = np.maximum(np.abs(program.cost).max(), variable_scale * curvatures.max())
        return cls(variable_scale, row_scales, float(_round_to_power_of_two(np.asarray(cost_size))))

    @property
    def objective_scale(self) -> float:
        return self.cost_scale * self.variable_scale

    def apply(self, program: QuadraticProgram) -> QuadraticProgram:
        matrix, hessian = program.matrix, program.hessian
        return replace(
            program,
            cost=program.cost / self.cost_scale,
            hessian=None if hessian is None else hessian * (self.variable_scale / self.cost_scale),
            matrix=matrix._replace(values=matrix.values / self.row_scales[matrix.rows]),
            right_hand_sides=program.right_hand_sides / self.row_scales / self.variable_scale,
            bounds=Bounds(*(side / self.variable_scale for side in program.bounds)),
            constant=program.constant / self.objective_scale,
            cones=tuple(c._replace(offsets=c.offsets / self.variable_scale) for c in program.cones),
        )

    def invert(self, result: BackendResult) -> BackendResult:
        bound = result.loss_bound
        return replace(
            result,
            x=_multiply_optional(result.x, self.variable_scale),
            duals=result.duals and self._invert_duals(result.duals),
            loss_bound=None if bound is None else bound * self.objective_scale,
        )

    def _invert_duals(self, duals: DualSolution) -> DualSolution:
        return DualSolution(
            duals.constraints * self.cost_scale / self.row_scales,
            duals.bounds * self.cost_scale,
            _multiply_optional(duals.costs, self.cost_scale),
            _multiply_optional(duals.cost_ranges, self.cost_scale),
            _multiply_optional(duals.limit_ranges, self.row_scales[:, None] * self.variable_scale),
        )


def scale_continuous_columns(program: QuadraticProgram) -> tuple[QuadraticProgram, float]:
    """Divide the continuous columns of a mixed-integer program, their rows and the objective.

    HiGHS's cuts fail on amounts in the hundreds of millions. Also return the divisor, which is 1
    unless every limit and bound of those columns is large.
    """
    (rows, columns, values), limits = program.matrix, program.right_hand_sides
    is_continuous = ~program.is_integer
    coefficients = np.zeros(len(limits))
    np.maximum.at(coefficients, rows, np.abs(values) * is_continuous[columns])
    has_continuous = coefficients > 0
    sizes = [limits[has_continuous] / coefficients[has_continuous]]
    magnitudes = np.abs(np.concatenate([*sizes, *(side[is_continuous] for side in program.bounds)]))
    smallest = magnitudes[magnitudes > 0].min(initial=np.inf)
    if not MIN_LARGE_AMOUNT < smallest < MAX_LARGE_AMOUNT:
        return program, 1.0
    scale = float(_round_to_power_of_two(smallest / TYPICAL_AMOUNT))
    column_scales, row_scales = (np.where(m, scale, 1.0) for m in (is_continuous, has_continuous))
    scaled = replace(
        program,
        cost=program.cost * column_scales / scale,
        matrix=program.matrix._replace(values=values * column_scales[columns] / row_scales[rows]),
        right_hand_sides=limits / row_scales,
        bounds=Bounds(*(side / column_scales for side in program.bounds)),
        constant=program.constant / scale,
    )
    return scaled, scale


def _multiply_optional(values: Array | None, factor: Array | float) -> Array | None:
    return None if values is None else values * factor


def _round_to_power_of_two(sizes: Array) -> Array:
    """A size of 0 or infinity gives 1."""
    return np.where(np.isfinite(sizes) & (sizes > 0), 2.0 ** np.floor(np.log2(sizes)), 1.0)
