"""Figures of the coefficients: confidence intervals, and contours of the objective."""

from collections.abc import Iterator

import numpy as np
from matplotlib.colors import BoundaryNorm

from sheetml.array_types import Array
from sheetml.engine import Calculator
from sheetml.optimize import Problem, TracedProblem
from sheetml.reports.fit_record import FitRecord
from sheetml.reports.html.svg_figure import (
    COLORS,
    DEFAULT_FIGURE_HEIGHT,
    REFERENCE_COLOR,
    SvgFigure,
    wrap_label,
)

_MAX_INTERVAL_COUNT = 30
_INCHES_PER_INTERVAL = 0.2
# The grid is sized for about this much work, by the traced problem's estimate of its cost.
_GRID_BUDGET_SECONDS = 0.4
_MIN_GRID_SIZE = 9
_MAX_GRID_SIZE = 31
# The cost is measured at a nearby point, where the trace may be invalid and evaluation slower.
_COST_PROBE_STEP = 1e-3
_HALF_WIDTH_STANDARD_ERRORS = 3
_CONTOUR_LEVEL_COUNT = 10
_COLORMAP_SIZE = 256


def draw_intervals(record: FitRecord) -> Iterator[SvgFigure]:
    """Draw a forest plot of the coefficients that have a confidence interval, if any has."""
    statistics = record.statistics
    if statistics is None:
        return
    estimates = [
        estimate
        for estimate in statistics.estimates
        if estimate.interval or estimate.bootstrap_interval
    ]
    if not estimates:
        return
    figure = SvgFigure(f"Coefficients with {statistics.level:.0%} intervals")
    if len(estimates) > _MAX_INTERVAL_COUNT:
        figure.title += f" (the first {_MAX_INTERVAL_COUNT} of {len(estimates):,})"
        estimates = estimates[:_MAX_INTERVAL_COUNT]
    positions = np.arange(len(estimates))
    intervals = [estimate.interval or estimate.bootstrap_interval for estimate in estimates]
    lower, upper = np.array(intervals).T
    labels = [record.get_label(estimate.cell) or estimate.cell.address for estimate in estimates]
    labels = list(map(wrap_label, labels))
    line_count = 1 + max(label.count("\n") for label in labels)
    height = max(DEFAULT_FIGURE_HEIGHT, _INCHES_PER_INTERVAL * line_count * len(estimates))
    with figure.open_axes(height=height) as axes:
        axes.axvline(0, color=REFERENCE_COLOR, linewidth=1, linestyle="--")
        axes.hlines(positions, lower, upper, linewidth=2)
        axes.plot([estimate.value for estimate in estimates], positions, "o", markersize=5)
        axes.set_yticks(positions, labels)
        axes.set_ylim(len(estimates) - 0.5, -0.5)
    yield figure


def draw_objective_surface(calculator: Calculator, record: FitRecord) -> Iterator[SvgFigure]:
    """Draw contours of the objective over two variables, unless the problem has no such surface.

    They are the two continuous variables with the largest z scores, or else the first two.
    """
    solution, problem = record.solution, record.solution.problem
    variables = solution.variables
    free_indices = [
        index
        for index, variable in enumerate(variables)
        if not variable.is_integer and variable.lower < variable.upper
    ]
    if problem.objective is None or problem.sense == "reach" or len(free_indices) < 2:
        return
    # A linear objective is a plane, whose optimum only the constraints decide.
    has_linear_objective = variables[0].cost is not None
    if has_linear_objective or any(map(calculator.graph.find_blocks_in, problem.areas)):
        return
    x = np.array([variable.value for variable in variables])
    standard_errors = np.full(x.size, np.nan)
    if record.statistics and (estimates := record.statistics.estimates):
        standard_errors = np.array([estimate.std_error or np.nan for estimate in estimates])
    z_scores = {i: np.nan_to_num(abs(x[i]) / standard_errors[i]) for i in free_indices}
    pair = sorted(sorted(free_indices, key=lambda index: -z_scores[index])[:2])
    default_half_widths = np.where(x != 0, np.abs(x) / 2, 1.0)
    half_widths = np.where(
        np.isnan(standard_errors),
        default_half_widths,
        _HALF_WIDTH_STANDARD_ERRORS * standard_errors,
    )
    grid_x, grid_y, losses = _evaluate_grid(calculator, problem, x, pair, half_widths)
    is_maximized = problem.sense == "maximize"
    objectives = np.ma.masked_invalid(-losses if is_maximized else losses)
    if objectives.count() < grid_x.size or not np.ptp(objectives.compressed()):
        return
    figure = SvgFigure("The objective's surface", "The dot is the fit.")
    if x.size > len(pair):
        figure.caption += " The other variables are fixed at their fitted values."
    if solution.constraints:
        figure.caption += " The constraints are not shown."
    cells = [variables[index].cell for index in pair]
    x_label, y_label = (f"{cell.address} {record.get_label(cell)}" for cell in cells)
    # Levels at quantiles show the shape near the optimum, where the surface is flattest.
    levels = np.unique(
        np.quantile(objectives.compressed(), np.linspace(0, 1, _CONTOUR_LEVEL_COUNT))
    )
    colormap, norm = "Blues" if is_maximized else "Blues_r", BoundaryNorm(levels, _COLORMAP_SIZE)
    with figure.open_axes(x_label, y_label) as axes:
        contours = axes.contourf(grid_x, grid_y, objectives, levels, cmap=colormap, norm=norm)
        objective_label = wrap_label(record.get_label(problem.objective))
        axes.figure.colorbar(contours, format="%.5g", label=objective_label)
        axes.plot(*x[pair], "o", color=COLORS[1], markeredgecolor="white", clip_on=False)
        axes.locator_params(nbins=4)
    yield figure


def _evaluate_grid(
    calculator: Calculator, problem: Problem, x: Array, pair: list[int], half_widths: Array
) -> tuple[Array, Array, Array]:
    """Evaluate the loss on a grid of the two variables `pair`, within `half_widths` of `x`.

    Return the two axes, of shape (n,), and the losses, of shape (n, n) with a row for each y.
    """
    with np.errstate(all="ignore"):
        traced = TracedProblem(calculator, problem, x)
        _, seconds_per_point = traced.compute_score(x * (1 + _COST_PROBE_STEP))
        affordable_size = (_GRID_BUDGET_SECONDS / seconds_per_point) ** 0.5
        size = int(np.clip(affordable_size, _MIN_GRID_SIZE, _MAX_GRID_SIZE))
        lower, upper = traced.bounds.clip(x - half_widths), traced.bounds.clip(x + half_widths)
        grid_x, grid_y = (np.linspace(lower[index], upper[index], size) for index in pair)
        losses = np.empty((size, size))
        for row, column in np.ndindex(size, size):
            point = x.copy()
            point[pair] = grid_x[column], grid_y[row]
            losses[row, column] = traced.compute_score(point)[0].loss
    # The evaluations may have left a grid point in the variable cells.
    calculator.set_values(problem.build_assignments(x))
    return grid_x, grid_y, losses
