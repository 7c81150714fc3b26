"""Roots of equations, such as a rate of return, with derivatives by implicit differentiation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff.forward_mode import Tangent
from sheetml.autodiff.graph import Node, NodeEvaluator, Numbers, Op
from sheetml.autodiff.trace import is_tracing_literally
from sheetml.autodiff.tracer import Tracer, apply_op

# Computes the residual from the rate and then the arguments.
Equation = Callable[..., Numbers]

MAX_NEWTON_ITERATIONS = 100
BISECTION_COUNT = 64
# Newton's method has diverged at this rate.
MAX_RATE = 1e100
# These three are relative to 1 + rate.
STEP_TOLERANCE = 1e-11
FORWARD_DIFFERENCE_STEP = 1e-8
CENTRAL_DIFFERENCE_STEP = 1e-7
# The offsets in ln(1 + rate), on each side of the start, at which to look for a sign change.
BRACKET_OFFSETS = 0.01 * 1.3 ** np.arange(32)


def find_rate_root(
    equation: Equation, start: Numbers, *arguments: Numbers, use_bisection: bool = True
) -> Numbers:
    """Find the root above -1 that Newton's method converges to from `start`, or NaN.

    Each problem lies along the last axis, on which `start` and the residual have length 1. With
    `use_bisection`, a start from which Newton's method diverges still finds the nearest root.
    """
    inputs = (start, *arguments)
    shapes = tuple(map(np.shape, inputs))
    shape = (*np.broadcast_shapes(*shapes)[:-1], 1)
    search = RootSearch(equation, shapes, use_bisection)
    solution = apply_op(search, 2 * prod(shape), *inputs).reshape(2, *shape)
    rate, derivative = solution[0], solution[1]
    if isinstance(solution, Tracer) and not is_tracing_literally():
        # The search has no derivatives. Two traced Newton steps leave the root unchanged, but the
        # first gives it exact first derivatives, and the second exact second derivatives.
        for _ in range(2):
            rate = rate - equation(rate, *arguments) / derivative
    return rate


@dataclass(frozen=True)
class RootSearch(Op):
    """The roots, followed by the residuals' derivatives there. Each evaluation searches again."""

    equation: Equation
    shapes: tuple[tuple[int, ...], ...]
    use_bisection: bool

    def evaluate(self, *inputs: Array) -> Array:
        batch_shape = np.broadcast_shapes(*self.shapes)[:-1]
        # From here on, each array has a row for each problem.
        start, *arguments = (
            np.broadcast_to(flat.reshape(shape), (*batch_shape, shape[-1])).reshape(-1, shape[-1])
            for flat, shape in zip(inputs, self.shapes, strict=True)
        )
        roots = self._run_newton(start, arguments)
        if self.use_bisection and (has_diverged := np.isnan(roots[:, 0])).any():
            roots[has_diverged] = self._run_bisection(
                start[has_diverged], [argument[has_diverged] for argument in arguments]
            )
        step = CENTRAL_DIFFERENCE_STEP * (1 + roots)
        change = self.equation(roots + step, *arguments) - self.equation(roots - step, *arguments)
        return np.concatenate([roots, change / (2 * step)]).ravel()

    def evaluate_columns(self, *inputs: Array) -> Array:
        """Evaluate `inputs` that have a column for each point, or one for all, in one search."""
        rank = max(map(len, self.shapes))
        shapes = tuple(
            (columns.shape[1], *(1,) * (rank - len(shape)), *shape)
            for columns, shape in zip(inputs, self.shapes, strict=True)
        )
        solution = replace(self, shapes=shapes).evaluate(*(columns.T.ravel() for columns in inputs))
        point_count = max(shape[0] for shape in shapes)
        return solution.reshape(2, point_count, -1).transpose(0, 2, 1).reshape(-1, point_count)

    def _run_newton(self, rate: Array, arguments: list[Array]) -> Array:
        """Run Newton's method with forward differences. A row that does not converge gives NaN."""
        roots = np.full(rate.shape, np.nan)
        active_rows = np.arange(len(rate))
        for _ in range(MAX_NEWTON_ITERATIONS):
            residual = self.equation(rate, *arguments)
            increment = FORWARD_DIFFERENCE_STEP * (1 + rate)
            derivative = (self.equation(rate + increment, *arguments) - residual) / increment
            step = np.where(residual == 0, 0.0, residual / derivative)
            rate = rate - step
            # At a very large rate, a residual may be zero only because it underflows.
            is_reliable = np.isfinite(derivative) & ((derivative != 0) | (rate < 1))
            has_converged = (is_reliable & (np.abs(step) < STEP_TOLERANCE * (1 + rate)))[:, 0]
            roots[active_rows[has_converged]] = rate[has_converged]
            is_active = ~has_converged & ((rate > -1) & (rate < MAX_RATE))[:, 0]
            if not is_active.any():
                break
            if not is_active.all():
                active_rows, rate = active_rows[is_active], rate[is_active]
                arguments = [argument[is_active] for argument in arguments]
        return roots

    def _run_bisection(self, start: Array, arguments: list[Array]) -> Array:
        """Bracket the sign change nearest to `start`, and bisect the bracket in ln(1 + rate)."""
        start_sign = np.sign(self.equation(start, *arguments))
        near_end, far_end = start, np.full(start.shape, np.nan)
        for offset in np.outer(BRACKET_OFFSETS, (1, -1)).flat:
            trial = (1 + start) * np.exp(offset) - 1
            has_sign_change = (self.equation(trial, *arguments) * start_sign < 0) & (trial > -1)
            far_end = np.where(np.isnan(far_end) & has_sign_change, trial, far_end)
            if not np.isnan(far_end).any():
                break
        for _ in range(BISECTION_COUNT):
            midpoint = np.expm1((np.log1p(near_end) + np.log1p(far_end)) / 2)
            has_start_sign = self.equation(midpoint, *arguments) * start_sign > 0
            near_end = np.where(has_start_sign, midpoint, near_end)
            far_end = np.where(has_start_sign, far_end, midpoint)
        return far_end

    def vjp(self, node: Node, cotangent: Numbers) -> Sequence[Numbers | None]:
        return [None] * len(node.inputs)

    def jvp(self, node: Node, tangents: Sequence[Tangent | None], get_value: NodeEvaluator) -> None:
        return None
