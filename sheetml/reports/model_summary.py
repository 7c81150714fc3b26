"""The fitted model as a reader sees it: its equations and, for one input or a series, its curve."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.audit.explanation.formula_labeler import FormulaLabeler
from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Values
from sheetml.internal_errors import log_internal_error
from sheetml.layout.data_columns import is_range_hidden
from sheetml.layout.hidden_cells import find_hidden_records
from sheetml.modeling.role_names import ROLES_SHEET, RoleName
from sheetml.optimize import Problem
from sheetml.prediction.hand_built import build_hand_built_model
from sheetml.prediction.intervals import Uncertainty, compute_curve_bands
from sheetml.prediction.row_model import RowModel
from sheetml.prediction.scoring import ScoringSheet
from sheetml.render.number_styles import format_confidence_level
from sheetml.render.plot import MAX_POINT_COUNT, Plot, PlotSeries, sample_rows
from sheetml.reports.equation import ColumnNames, format_equations, format_symbolic_equations
from sheetml.reports.visibility import has_hidden_cells
from sheetml.stats import Statistics
from sheetml.stats.evaluation.predictions import are_numbers

_GRID_POINT_COUNT = 80
# An input with fewer distinct values is a category, through which no curve is drawn.
_MIN_DISTINCT_INPUTS = 3
# The x axis is logarithmic if the largest input is this many times the median, as in a dilution
# series, and the inputs span at least `_MIN_LOG_AXIS_RANGE`.
_LOG_AXIS_SKEW = 8
_MIN_LOG_AXIS_RANGE = 100


class ModelSummary(NamedTuple):
    equations: list[str]
    curve_plot: Plot | None


class _TemplateAreas(NamedTuple):
    prediction: Area | None = None
    standardized_features: Area | None = None


def summarize_model(
    calculator: Calculator, problem: Problem, statistics: Statistics
) -> ModelSummary:
    """Summarize the fit that `calculator` holds, as far as its row formulas allow."""
    equations: list[str] = []
    curve_plot = None
    try:
        # Formulas that cannot be filled down new rows have no row model, as `predict` explains.
        with suppress(SheetmlError):
            template = _find_template_areas(calculator)
            predicted = None if statistics.pairing else template.prediction
            model = build_hand_built_model(
                calculator, problem, statistics, predicted, include_optional=False
            )
            names = ColumnNames(model, template.standardized_features)
            # A prediction that was extracted from a loss formula may come from a hidden column.
            if model.calculator is calculator or not has_hidden_cells(calculator.workbook):
                equations = format_equations(model, names)
            if model.is_series:
                curve_plot = _create_series_plot(model, names, statistics)
            else:
                curve_plot = _create_curve_plot(model, names, problem, statistics)
        if not equations:
            labeler = FormulaLabeler(calculator, problem.areas, exclude_hidden=True)
            equations = format_symbolic_equations(labeler, problem)
    except Exception as error:
        # A failure here must not lose the fit.
        log_internal_error(error, "the model's summary")
    return ModelSummary(equations, curve_plot)


def _find_template_areas(calculator: Calculator) -> _TemplateAreas:
    if not calculator.workbook.find_sheet(ROLES_SHEET):
        return _TemplateAreas()
    # The template modules are imported only for a workbook that may be a template.
    from sheetml.modeling.build.optional_columns import is_standardization_on
    from sheetml.modeling.roles import Roles

    if not (roles := Roles.from_workbook(calculator.workbook)):
        return _TemplateAreas()
    is_standardized = RoleName.CENTERS in roles and is_standardization_on(roles)
    features = roles[RoleName.FEATURES] if is_standardized else None
    return _TemplateAreas(roles[RoleName.PREDICTION], features)


def _read_visible_rows(model: RowModel, areas: Sequence[Area]) -> tuple[Mask, list[Array]]:
    """Return the mask of the rows with a visible number in all of `areas`, and those numbers."""
    workbook, is_plotted = model.calculator.workbook, np.ones(model.row_count, bool)
    if any(area.size != model.row_count or is_range_hidden(workbook, area) for area in areas):
        return ~is_plotted, [np.empty(0) for _ in areas]
    columns = [model.calculator.read(area).reshape(-1) for area in areas]
    for area, values in zip(areas, columns, strict=True):
        is_hidden = find_hidden_records(workbook, area, model.is_horizontal)
        is_plotted &= are_numbers(values) & ~is_hidden
    return is_plotted, [values.numbers[is_plotted] for values in columns]


def _create_series_plot(model: RowModel, names: ColumnNames, statistics: Statistics) -> Plot | None:
    """Plot the latest observed and fitted values of a series in their order."""
    # The row model of a series replaces its observed column by one that new rows supply.
    observed = statistics.pairing.areas[0] if statistics.pairing else None
    if observed is None or model.outcome.classes:
        return None
    is_plotted, (y, fitted) = _read_visible_rows(model, [observed, model.outcome.score])
    if len(y) < _MIN_DISTINCT_INPUTS:
        return None
    latest = slice(-MAX_POINT_COUNT, None)
    periods = np.flatnonzero(is_plotted)[latest] + 1.0
    suffix = f" (the last {len(periods)} of {len(y):,})" if len(periods) < len(y) else ""
    series = [
        PlotSeries("Observed", periods, y[latest]),
        PlotSeries("Fitted", periods, fitted[latest], "line"),
    ]
    return Plot(f"Fitted series{suffix}", "Fitted period", names.get_name(observed), series)


def _create_curve_plot(
    model: RowModel, names: ColumnNames, problem: Problem, statistics: Statistics
) -> Plot | None:
    """Plot the visible rows, the curve and its bands, if the model has a single numeric input."""
    observed = model.outcome.observed
    if observed is None or model.group_keys or len(model.required_inputs) != 1:
        return None
    (input_column,) = model.required_inputs
    if model.inputs[input_column].levels or list(model.outcome.classes) not in ([], [0, 1]):
        return None
    areas = model.inputs[input_column].source, observed, model.outcome.score
    is_plotted, (x, y, fitted) = _read_visible_rows(model, areas)
    if len(np.unique(x)) < _MIN_DISTINCT_INPUTS:
        return None
    has_log_x = _needs_log_axis(x)
    if has_log_x:
        grid = np.geomspace(x[x > 0].min(), x.max(), _GRID_POINT_COUNT)
    else:
        grid = np.linspace(x.min(), x.max(), _GRID_POINT_COUNT)
    indices, suffix = sample_rows(x, y - fitted)
    if has_log_x and not x.all():
        indices, suffix = indices[x[indices] > 0], f"{suffix}, without the rows at 0"
    series = [
        *_create_point_series(x[indices], y[indices], model.is_training[is_plotted][indices]),
        *_create_curve_series(model, problem, statistics, input_column, grid),
    ]
    x_title, y_title = map(names.get_name, areas[:2])
    has_unit_axes = False, bool(model.outcome.classes)
    return Plot(f"Fitted curve{suffix}", x_title, y_title, series, has_unit_axes, has_log_x)


def _needs_log_axis(x: Array) -> bool:
    if x.min() < 0:
        return False
    levels = np.unique(x[x > 0])
    is_skewed = levels[-1] >= _LOG_AXIS_SKEW * np.median(levels)
    return bool(is_skewed and levels[-1] >= _MIN_LOG_AXIS_RANGE * levels[0])


def _create_point_series(x: Array, y: Array, is_training: Mask) -> list[PlotSeries]:
    if is_training.all():
        return [PlotSeries("Observed", x, y)]
    return [
        PlotSeries("Training rows", x[is_training], y[is_training]),
        PlotSeries("Test rows", x[~is_training], y[~is_training]),
    ]


def _create_curve_series(
    model: RowModel, problem: Problem, statistics: Statistics, input_column: Area, grid: Array
) -> list[PlotSeries]:
    """Evaluate the curve at `grid`, with the bands that the fit's standard errors allow."""
    inputs, score = {input_column: Values(grid)}, model.outcome.score
    if not statistics.covariance_blocks:
        sheet = ScoringSheet(model, [score], grid.size)
        sheet.set_inputs(inputs)
        values = sheet.read_column(score)
        is_number = are_numbers(values)
        return [PlotSeries("Fitted", grid[is_number], values.numbers[is_number], "line")]
    bands = compute_curve_bands(model, Uncertainty.from_statistics(problem, statistics), inputs)
    is_finite = np.isfinite(bands.mean)
    series = [PlotSeries("Fitted", grid[is_finite], bands.mean[is_finite], "line")]
    for name, limits in (("confidence", bands.confidence), ("prediction", bands.prediction)):
        if limits and (is_finite := np.isfinite(limits.lower) & np.isfinite(limits.upper)).any():
            label = f"{format_confidence_level(statistics.level)} {name}"
            lower, upper = limits.lower[is_finite], limits.upper[is_finite]
            series.append(PlotSeries(label, grid[is_finite], lower, "band", upper))
    return series
