"""The root nearest the start, for a value to reach."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from sheetml.array_types import Array
from sheetml.optimize import tolerances
from sheetml.optimize.backends.base import BackendResult, ProblemFeature, Task, Termination
from sheetml.optimize.budget import ROOT_SCAN_WORK
from sheetml.optimize.context import SolveContext

# Distances from the start, in units of its size: finest where roots are most likely.
SCAN_DISTANCES = [
    *np.geomspace(1e-8, 1e-3, 15, endpoint=False).tolist(),
    *np.geomspace(1e-3, 1e2, 64).tolist(),
    *np.geomspace(2e2, 1e12, 32).tolist(),
]
MAX_BRENT_ITERATIONS, EDGE_BISECTION_STEPS = 200, 60
# Where there is no root, a jump across the target, as rounding to cents makes, is taken if it is
# within this fraction of the residual at the start. A pole or a larger jump is not.
MAX_JUMP_FRACTION = 1e-2

type Residual = Callable[[float], float]


class NearestRoot:
    """Scans outwards on both sides of the start, and applies Brent's method to each bracket.

    Several variables move along the gradient at the start.
    """

    name = "scipy.optimize.brentq"

    def find_unsupported_features(self, task: Task) -> list[ProblemFeature]:
        return [ProblemFeature.CONSTRAINTS] if task.problem.is_equality.any() else []

    def minimize(self, task: Task, context: SolveContext) -> BackendResult:
        """`x` is None if no feasible root was found."""
        traced, line = context.traced, _SearchLine(task)

        @cache
        def compute_residual(value: float) -> float:
            objective, work = traced.compute_objective(line.get_point(value))
            context.budget.iteration_count += 1
            context.consume_budget(work)
            return objective - traced.problem.target if np.isfinite(objective) else np.nan

        start_residual, jump = abs(compute_residual(line.start)), None
        allocation = context.budget.allocate(ROOT_SCAN_WORK)
        for candidates in _generate_candidates(compute_residual, line):
            for value in sorted(candidates, key=lambda value: abs(value - line.start)):
                x, residual = line.get_point(value), abs(compute_residual(value))
                if context.evaluate_candidate(x).violation:
                    continue
                if traced.reaches_target(residual, tolerances.SOLVER_PRECISION):
                    return BackendResult(x, Termination.CONVERGED)
                is_small_jump = residual <= MAX_JUMP_FRACTION * start_residual
                if jump is None and is_small_jump and task.problem.structure.discontinuities:
                    jump = x
            if allocation.is_exhausted:
                break
        return BackendResult(jump, Termination.FAILED if jump is None else Termination.CONVERGED)


class _SearchLine:
    """The line through the start, by the value of the variable that changes most along it."""

    def __init__(self, task: Task) -> None:
        self._x0, self._bounds = task.x0, task.bounds
        gradient = task.problem.compute_gradient(task.problem.evaluate(task.x0))
        direction = np.where(task.bounds.is_free & np.isfinite(gradient), gradient, 0.0)
        direction = direction if direction.any() else task.bounds.is_free.astype(float)
        self._index = int(np.abs(direction).argmax())
        self._direction = direction / (direction[self._index] or 1.0)
        self.start = float(task.x0[self._index])

    def get_point(self, value: float) -> Array:
        x = self._x0 + (value - self.start) * self._direction
        x[self._index] = value
        return self._bounds.clip(x)

    def get_value(self, distance: float) -> float:
        """Get the value at a signed `distance` from the start, within the bounds."""
        return float(self.get_point(self.start + distance * (abs(self.start) or 1.0))[self._index])


def _generate_candidates(compute_residual: Residual, line: _SearchLine) -> Iterator[list[float]]:
    """Generate the sign changes and the minima of |residual|, nearest to the start first."""
    if compute_residual(line.start) == 0:
        yield [line.start]
    sides = {sign: [line.start, line.start] for sign in (1, -1)}
    for distance in SCAN_DISTANCES:
        candidates = []
        for sign, values in sides.items():
            values.append(line.get_value(sign * distance))
            inner, middle, outer = values[-3:]
            if middle != outer:
                root = _find_root(compute_residual, middle, outer)
                candidates += [root, _find_minimum(compute_residual, inner, middle, outer)]
        yield [value for value in candidates if value is not None]


def _find_minimum(
    compute_residual: Residual, inner: float, middle: float, outer: float
) -> float | None:
    """Search a dip of the residual, which may hide a double root or two close ones."""
    from scipy.optimize import minimize_scalar

    sign = np.sign(compute_residual(middle))

    def compute_size(value: float) -> float:
        return float(sign * compute_residual(value))

    if not compute_size(inner) > compute_size(middle) < compute_size(outer):
        return None
    minimum = float(minimize_scalar(compute_size, bracket=(inner, middle, outer)).x)
    return _find_root(compute_residual, inner, minimum) if compute_size(minimum) < 0 else minimum


def _find_root(compute_residual: Residual, inner: float, outer: float) -> float | None:
    from scipy.optimize import brentq

    if np.isnan(compute_residual(inner)) and np.isnan(compute_residual(outer)):
        return None
    if np.isnan(compute_residual(inner)):
        inner, outer = outer, inner
    if np.isnan(compute_residual(outer)):
        outer = _approach_domain_edge(compute_residual, inner, outer)
    if np.sign(compute_residual(inner)) == np.sign(compute_residual(outer)):
        return None
    try:
        root = brentq(
            compute_residual, inner, outer, xtol=1e-300, maxiter=MAX_BRENT_ITERATIONS, disp=False
        )
    except ValueError:
        # An error value lies inside the interval.
        return None
    return float(root)


def _approach_domain_edge(compute_residual: Residual, valid: float, invalid: float) -> float:
    """Bisect towards the error values until the residual changes sign."""
    sign = np.sign(compute_residual(valid))
    for _ in range(EDGE_BISECTION_STEPS):
        middle = (valid + invalid) / 2
        valid, invalid = (
            (valid, middle) if np.isnan(compute_residual(middle)) else (middle, invalid)
        )
        if np.sign(compute_residual(valid)) != sign:
            break
    return valid
