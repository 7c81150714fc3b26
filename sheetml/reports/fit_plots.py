"""The diagnostic plots of a fit. No series has more than a few hundred points."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sheetml.formatting import format_scalar
from sheetml.grid import Workbook
from sheetml.layout.hidden_cells import find_hidden_records
from sheetml.render.plot import MAX_POINT_COUNT, Plot, PlotSeries, sample_rows
from sheetml.reports.fit_record import FitRecord
from sheetml.reports.statistics_report import ROW_SET_TITLES
from sheetml.stats import BinaryPredictions, Predictions, RegressionPredictions
from sheetml.stats.row_columns import sample_evenly

_MIN_HISTORY_LENGTH = 3
_CURVE_POINT_COUNT = 60
# Probabilities are clipped by this much, to keep their log odds finite.
_MIN_PROBABILITY = 1e-9
_UNIT_INTERVAL = np.array([0.0, 1.0])


def create_plots(record: FitRecord) -> list[Plot]:
    plots: list[Plot] = []
    predictions_by_set = record.statistics.get_predictions() if record.statistics else {}
    predictions = next(iter(predictions_by_set.values()), None)
    can_show_rows = not (record.has_hidden_outcomes or record.has_replaced_rows)
    if isinstance(predictions, RegressionPredictions) and can_show_rows:
        plots += _create_regression_plots(predictions)
    elif isinstance(predictions, BinaryPredictions):
        if can_show_rows:
            plots.append(_create_outcome_plot(predictions))
        plots += [_create_roc_plot(predictions_by_set), _create_calibration_plot(predictions)]
    history = np.array(record.solution.history)
    if len(history) >= _MIN_HISTORY_LENGTH:
        indices = sample_evenly(np.arange(len(history)), MAX_POINT_COUNT)
        series = PlotSeries("Objective", indices.astype(float), history[indices], "line")
        plots.append(Plot("Convergence", "Improvement", "Objective", [series]))
    return plots


def create_visible_plots(workbook: Workbook, record: FitRecord) -> list[Plot]:
    """Create the plots without the points of hidden rows. Summaries such as ROC use all rows."""
    curve_plots = [record.curve_plot] if record.curve_plot else []
    return curve_plots + _create_visible_diagnostic_plots(workbook, record)


def _create_visible_diagnostic_plots(workbook: Workbook, record: FitRecord) -> list[Plot]:
    statistics, audit = record.statistics, record.row_audit
    if statistics is None or (pairing := statistics.pairing) is None:
        return create_plots(record)
    if not any(sheet.hidden_rows for sheet in workbook.sheets.values()):
        return create_plots(record)
    summary_plots = create_plots(replace(record, has_hidden_outcomes=True))
    predictions: Predictions | None = pairing.train or pairing.test
    if audit is None or predictions is None or predictions.record_indices.min() < 0:
        # The rows of the predictions are unknown, so any of them may be hidden.
        return summary_plots
    term_area = audit.row_terms.cells
    is_hidden = find_hidden_records(workbook, term_area, audit.row_terms.is_horizontal)
    is_visible = np.isin(predictions.record_indices, np.flatnonzero(~is_hidden))
    # The outcomes may be on another sheet, with other rows hidden.
    has_other_hidden_rows = any(
        area and area.sheet != term_area.sheet and find_hidden_records(workbook, area, False).any()
        for area in pairing.areas
    )
    if has_other_hidden_rows or not is_visible.any():
        return summary_plots
    pairing = replace(pairing, train=predictions.select(is_visible), test=None)
    visible_record = replace(record, statistics=replace(statistics, pairing=pairing))
    summary_titles = {plot.title for plot in summary_plots}
    row_plots = [plot for plot in create_plots(visible_record) if plot.title not in summary_titles]
    return row_plots + summary_plots


def _create_regression_plots(predictions: RegressionPredictions) -> list[Plot]:
    residuals = predictions.observed - predictions.predicted
    indices, suffix = sample_rows(predictions.predicted, residuals)
    fitted = predictions.predicted[indices]
    limits = np.array([fitted.min(), fitted.max()])
    observed_series = PlotSeries("Rows", fitted, predictions.observed[indices])
    diagonal = PlotSeries("Equal", limits, limits, "dashes")
    residual_series = PlotSeries("Rows", fitted, residuals[indices])
    return [
        Plot(f"Observed against fitted{suffix}", "Fitted", "Observed", [observed_series, diagonal]),
        Plot(f"Residuals{suffix}", "Fitted", "Residual", [residual_series]),
    ]


def _create_outcome_plot(predictions: BinaryPredictions) -> Plot:
    """Plot the 0/1 outcomes and the logistic curve against the predicted log odds."""
    residuals = predictions.observed - predictions.predicted
    indices, suffix = sample_rows(predictions.predicted, residuals)
    probabilities = np.clip(predictions.predicted[indices], _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    log_odds = np.log(probabilities / (1 - probabilities))
    curve_x = np.linspace(log_odds.min(), log_odds.max(), _CURVE_POINT_COUNT)
    y_title = f"P({format_scalar(predictions.labels[1])})"
    series = [
        PlotSeries("Observed", log_odds, predictions.observed[indices].astype(float)),
        PlotSeries(y_title, curve_x, 1 / (1 + np.exp(-curve_x)), "line"),
    ]
    title = f"Outcomes and probability{suffix}"
    return Plot(title, "Log odds", y_title, series, has_unit_axes=(False, True))


def _create_roc_plot(predictions_by_set: Mapping[str, Predictions]) -> Plot:
    series = []
    for set_name, predictions in predictions_by_set.items():
        if not isinstance(predictions, BinaryPredictions):
            continue
        false_rates, true_rates = predictions.threshold_curve.roc
        # A set with only one class has no curve.
        if np.isfinite(true_rates[-1] + false_rates[-1]):
            # The points are evenly spaced in the sum of the two rates, which rises from 0 to 2.
            indices = np.searchsorted(false_rates + true_rates, np.linspace(0, 2, MAX_POINT_COUNT))
            indices = np.unique(np.minimum(indices, len(true_rates) - 1))
            name = ROW_SET_TITLES[set_name]
            series.append(PlotSeries(name, false_rates[indices], true_rates[indices], "line"))
    series.append(PlotSeries("Chance", _UNIT_INTERVAL, _UNIT_INTERVAL, "dashes"))
    return Plot("ROC", "False positive rate", "True positive rate", series, (True, True))


def _create_calibration_plot(predictions: BinaryPredictions) -> Plot:
    deciles = predictions.threshold_curve.compute_decile_metrics()
    predicted_rates = np.array([decile["predicted"] for decile in deciles])
    observed_rates = np.array([decile["observed"] for decile in deciles])
    series = [
        PlotSeries("Deciles", predicted_rates, observed_rates),
        PlotSeries("Equal", _UNIT_INTERVAL, _UNIT_INTERVAL, "dashes"),
    ]
    return Plot("Calibration", "Predicted rate", "Observed rate", series, (True, True))
