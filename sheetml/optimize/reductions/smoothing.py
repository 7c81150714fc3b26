"""Smoothing continuation: follow the optimum as the kinks of ABS, MAX and MIN are sharpened."""

from sheetml.array_types import Array
from sheetml.optimize.backends.base import Backend, Task, run_backend
from sheetml.optimize.context import SolveContext
from sheetml.optimize.verification.kkt import refine_point
from sheetml.optimize.verification.kkt_report import KktReport

SMOOTHING_WIDTHS = [10.0**-exponent for exponent in range(1, 12)]
COARSE_SMOOTHING_WIDTHS = SMOOTHING_WIDTHS[1:8:2]
# A kink that is smoothed this finely is practically sharp, yet leaves Newton's method some digits.
VERIFIED_WIDTH = SMOOTHING_WIDTHS[6]
MIN_ITERATIONS_PER_WIDTH = 15


def minimize_with_smoothing(
    backend: Backend, task: Task, context: SolveContext, verify: bool
) -> tuple[Array, KktReport | None]:
    """Minimize the smoothed problem of `task`. With `verify`, check it at `VERIFIED_WIDTH`."""
    problem, budget = task.problem, context.budget
    x, multipliers, report = task.x0, task.get_multipliers(), None
    # The widths share the iterations, so that a slow problem is not slow at every width.
    last_iteration = budget.iteration_count + task.max_iterations // (2 if verify else 1)
    for width in SMOOTHING_WIDTHS if verify else COARSE_SMOOTHING_WIDTHS:
        problem.smoothing_width = width
        iterations = max(MIN_ITERATIONS_PER_WIDTH, (last_iteration - budget.iteration_count) // 2)
        subtask = Task(problem.restrict_to_branch(x), x, task.bounds, iterations, multipliers)
        result = run_backend(backend, subtask, context)
        assert result.x is not None
        x = result.x
        if result.multipliers is not None:
            multipliers = result.multipliers
        if verify and width == VERIFIED_WIDTH:
            report = refine_point(problem, x, task.bounds, multipliers, context)
            x, multipliers = report.x, report.multipliers
    return x, report
