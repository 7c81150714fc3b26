"""The statistical sections of a fit's report. The long tables appear only on the Fit sheet."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from sheetml.audit.provenance.record_format import (
    CELL_HEADER,
    INFLUENCE_TITLE,
    NAME_HEADER,
    STANDARD_ERROR_HEADER,
    VALUE_HEADER,
)
from sheetml.formatting import format_scalar
from sheetml.grid import Scalar
from sheetml.optimize import Interval
from sheetml.render.document import ReportRow, ReportSection, ReportTable
from sheetml.render.number_styles import NumberStyle, format_confidence_level
from sheetml.reports.diagnostics_report import build_diagnostics_sections, build_effects_section
from sheetml.reports.fit_record import FitRecord
from sheetml.stats import BinaryPredictions, Estimate, MulticlassPredictions, Statistics
from sheetml.stats.evaluation.metrics import ConfusionMatrix, Metrics

if TYPE_CHECKING:
    from sheetml.stats.evaluation.cross_validation import GridSearchResult, ValidationResult

MAX_INFLUENTIAL_ROWS = 5
MAX_CORRELATION_COLUMNS = 12
MAX_TERMINAL_CLASSES = 5
MISSING_REASON_HEADER = "Why no std. error"
_MODEL_P_HEADER = "Model p"
HEADER_STYLES = {
    **dict.fromkeys(["t", "z", "VIF"], NumberStyle.TEST_STATISTIC),
    **dict.fromkeys(["p", _MODEL_P_HEADER], NumberStyle.P_VALUE),
}

ROW_SET_TITLES = {
    "train": "Training rows",
    "test": "Test rows",
    "cv": "Cross-validated",
    "holdout": "Held out",
}
METRIC_ACRONYMS = ("mae", "mse", "rmse", "msle", "mape", "auc", "ks", "aic", "bic")
METRIC_TITLES = {
    **{name: name.upper() for name in METRIC_ACRONYMS},
    "r2": "R²",
    "adjusted_r2": "Adjusted R²",
    "pseudo_r2": "Pseudo R²",
    "null_log_likelihood": "Null log-likelihood",
    "log_likelihood": "Log-likelihood",
    "residual_std_error": "Residual std. error",
    "macro_f1": "Macro F1",
    "weighted_f1": "Weighted F1",
}
MAIN_METRICS = (
    *("observations", "r2", "adjusted_r2", "rmse", "auc", "accuracy", "log_loss", "pseudo_r2"),
    *("aic", "model_p"),
)
FOLD_METRICS = ("objective", "rmse", "mae", "r2", "accuracy", "log_loss", "auc")
METRIC_LEGEND = {
    "Lowest": "the lowest probability in the group. Predicted and Observed are its rates.",
    "Gain": "the share of all positive cases in this group and those above it.",
    "Flagged": "the share of all cases that are predicted positive.",
}

type Columns = dict[str, ReportRow]


class InfluentialRow(NamedTuple):
    """`position` is the row's number on the sheet, or its column in a horizontal layout."""

    position: Scalar
    id: Scalar
    cooks_distance: float


def format_metric_name(name: str) -> str:
    return METRIC_TITLES.get(name) or name.replace("_", " ").capitalize()


def build_statistics_sections(record: FitRecord) -> list[ReportSection]:
    if (statistics := record.statistics) is None:
        return []
    sections = [
        _build_derived_section(record, statistics),
        _build_refit_section(record, statistics),
        build_effects_section(statistics, record.get_label),
        _build_metrics_section(statistics),
        _build_likelihood_section(statistics),
        *build_diagnostics_sections(statistics.diagnostics),
        _build_correlation_section(record, statistics),
        _build_influence_section(record),
    ]
    if validation := statistics.validation:
        if validation.grid_search_result:
            sections.append(_build_grid_search_section(record, validation.grid_search_result))
        sections.append(_build_folds_section(validation))
    sections += _iter_classification_sections(statistics)
    return [section for section in sections if section is not None]


def _build_table(columns: Columns, style: NumberStyle = NumberStyle.ALIGNED) -> ReportTable:
    """Build a table of those `columns` that are not empty."""
    return ReportTable.from_columns(columns, {}, {}).with_number_styles(style, HEADER_STYLES)


def build_inference_columns(estimates: Sequence[Estimate], level: float) -> Columns:
    """Build the standard errors, Wald tests and confidence intervals of `estimates`."""
    is_normal = all(math.isinf(estimate.degrees_of_freedom) for estimate in estimates)
    intervals = [estimate.interval for estimate in estimates]
    return {
        STANDARD_ERROR_HEADER: [estimate.std_error for estimate in estimates],
        "z" if is_normal else "t": [estimate.statistic for estimate in estimates],
        "p": [estimate.p_value for estimate in estimates],
        **_build_interval_columns(format_confidence_level(level), intervals),
        MISSING_REASON_HEADER: [estimate.missing_reason.value for estimate in estimates],
    }


def _build_key_columns(record: FitRecord, estimates: Sequence[Estimate]) -> Columns:
    return {
        CELL_HEADER: [str(estimate.cell) for estimate in estimates],
        NAME_HEADER: [record.get_label(estimate.cell) for estimate in estimates],
    }


def _build_derived_section(record: FitRecord, statistics: Statistics) -> ReportSection | None:
    if not (estimates := statistics.derived_estimates):
        return None
    columns = {
        **_build_key_columns(record, estimates),
        VALUE_HEADER: [estimate.value for estimate in estimates],
        **build_inference_columns(estimates, statistics.level),
    }
    return ReportSection("Intervals of cells", table=_build_table(columns))


def _build_refit_section(record: FitRecord, statistics: Statistics) -> ReportSection | None:
    estimates = [
        estimate
        for estimate in (*statistics.estimates, *statistics.derived_estimates)
        if estimate.profile_interval or estimate.bootstrap_interval
    ]
    if not estimates:
        return None
    columns = {
        **_build_key_columns(record, estimates),
        **_build_interval_columns("Profile", [item.profile_interval for item in estimates]),
        **_build_interval_columns("Bootstrap", [item.bootstrap_interval for item in estimates]),
        "Bootstrap error": [estimate.bootstrap_std_error for estimate in estimates],
    }
    title = f"{format_confidence_level(statistics.level)} intervals by refitting"
    return ReportSection(title, table=_build_table(columns))


def _build_interval_columns(name: str, intervals: Sequence[Interval | None]) -> Columns:
    endpoints = [interval or (None, None) for interval in intervals]
    return {
        f"{name} from": [lower for lower, _ in endpoints],
        f"{name} to": [upper for _, upper in endpoints],
    }


def _collect_metrics(statistics: Statistics) -> dict[str, Metrics]:
    """Collect the finite metrics of each set of rows, with the fit's adjusted or pseudo R²."""
    diagnostics = statistics.diagnostics
    fit_metrics = {"adjusted_r2": diagnostics.adjusted_r2, "pseudo_r2": diagnostics.pseudo_r2}
    metrics_by_set = {"train": {}, **statistics.get_metrics()}
    collected = {
        set_name: _drop_missing({**metrics, **(fit_metrics if set_name == "train" else {})})
        for set_name, metrics in metrics_by_set.items()
    }
    return {set_name: metrics for set_name, metrics in collected.items() if metrics}


def _drop_missing(metrics: Mapping[str, float | None]) -> Metrics:
    return {
        name: value for name, value in metrics.items() if not (value is None or math.isnan(value))
    }


def build_main_metrics_section(record: FitRecord) -> ReportSection | None:
    """Build the few metrics that head a sheet or a page, with a row for each set of rows."""
    if (statistics := record.statistics) is None:
        return None
    metrics_by_set = _collect_metrics(statistics)
    for set_name, predictions in statistics.get_predictions().items():
        counts = predictions.counts
        count = len(predictions.observed) if counts is None else float(counts.sum())
        metrics_by_set.setdefault(set_name, {})["observations"] = count
    model_test = statistics.diagnostics.f_test or statistics.diagnostics.likelihood_ratio_test
    model_p = model_test.p_value if model_test else None
    if fit_metrics := _drop_missing({**statistics.likelihood_metrics, "model_p": model_p}):
        metrics_by_set = {"train": {}, **metrics_by_set}
        metrics_by_set["train"] |= fit_metrics
    if not metrics_by_set:
        return None
    columns: Columns = {"Rows": [ROW_SET_TITLES[set_name] for set_name in metrics_by_set]}
    for name in MAIN_METRICS:
        values = [metrics.get(name) for metrics in metrics_by_set.values()]
        columns[format_metric_name(name)] = values
    table = _build_table(columns, NumberStyle.SIGNIFICANT)
    notes = _list_validation_notes(statistics)
    return ReportSection("Main metrics", table=table, notes=notes, is_sheet_only=True)


def _list_validation_notes(statistics: Statistics) -> list[str]:
    note = statistics.validation.describe() if statistics.validation else ""
    return [note] if note else []


def _build_likelihood_section(statistics: Statistics) -> ReportSection | None:
    null_log_likelihood = statistics.diagnostics.null_log_likelihood
    metrics = {**statistics.likelihood_metrics, "null_log_likelihood": null_log_likelihood}
    columns: Columns = {
        format_metric_name(name): [value] for name, value in _drop_missing(metrics).items()
    }
    table = _build_table(columns, NumberStyle.SIGNIFICANT)
    return ReportSection("Likelihood", table=table) if columns else None


def _build_correlation_section(record: FitRecord, statistics: Statistics) -> ReportSection | None:
    indices = [index for index, estimate in enumerate(statistics.estimates) if estimate.std_error]
    if statistics.correlations is None or not 1 < len(indices) <= MAX_CORRELATION_COLUMNS:
        return None
    cells = [statistics.estimates[index].cell for index in indices]
    names = [record.get_label(cell) or str(cell) for cell in cells]
    matrix = statistics.correlations[indices][:, indices].tolist()
    rows = [[name, *row] for name, row in zip(names, matrix, strict=True)]
    table = ReportTable(["", *names], rows).with_number_styles(NumberStyle.PROPORTION)
    return ReportSection("Correlations of the estimates", table=table, is_sheet_only=True)


def _build_metrics_section(statistics: Statistics) -> ReportSection | None:
    if not (metrics_by_set := _collect_metrics(statistics)):
        return None
    columns = metrics_by_set.values()
    names = dict.fromkeys(name for metrics in columns for name in metrics)
    rows: list[ReportRow] = [
        [format_metric_name(name), *(metrics.get(name) for metrics in columns)] for name in names
    ]
    table = ReportTable(["", *(ROW_SET_TITLES[name] for name in metrics_by_set)], rows)
    table = table.with_number_styles(NumberStyle.SIGNIFICANT)
    note = _describe_predictions(statistics)
    notes = [*filter(None, [note]), *_list_validation_notes(statistics)]
    return ReportSection("Metrics", table=table, notes=notes)


def _describe_predictions(statistics: Statistics) -> str:
    """Name the observed and predicted columns and the positive class, as far as they exist."""
    sentences = []
    if (pairing := statistics.pairing) and pairing.observed_label:
        predicted = f"; predicted: {pairing.predicted_label}" if pairing.predicted_label else ""
        sentences.append(f"Observed: {pairing.observed_label}{predicted}.")
    predictions = next(iter(statistics.get_predictions().values()), None)
    if isinstance(predictions, BinaryPredictions):
        sentences.append(
            f"The probability is that of {_quote_label(predictions.labels[1])}, which is predicted "
            f"from {format_scalar(predictions.threshold)} up."
        )
    elif isinstance(predictions, MulticlassPredictions) and len(predictions.labels) == 2:
        sentences.append(f"The positive class is {_quote_label(predictions.labels[1])}.")
    return " ".join(sentences)


def _quote_label(label: Scalar) -> str:
    return f'"{label}"' if isinstance(label, str) else format_scalar(label)


def find_influential_rows(record: FitRecord) -> list[InfluentialRow]:
    """Find the rows with the largest Cook's distances, in descending order."""
    influence = record.statistics.influence if record.statistics else None
    if not (influence and record.row_audit):
        return []
    rows = []
    for index in influence.find_most_influential(MAX_INFLUENTIAL_ROWS).tolist():
        position, row_id = record.row_audit.identify_record(index)
        rows.append(InfluentialRow(position, row_id, float(influence.cooks_distances[index])))
    return rows


def _build_influence_section(record: FitRecord) -> ReportSection | None:
    rows, audit = find_influential_rows(record), record.row_audit
    if not (rows and audit):
        return None
    position_header = "Column" if audit.row_terms.is_horizontal else "Row"
    id_header = f"{audit.id_header} (id)" if audit.id_header == position_header else audit.id_header
    columns: Columns = {
        position_header: [row.position for row in rows],
        id_header: [row.id for row in rows],
        "Cook's distance": [row.cooks_distance for row in rows],
    }
    table = _build_table(columns).with_number_styles(
        NumberStyle.EXACT, {"Cook's distance": NumberStyle.SIGNIFICANT}
    )
    return ReportSection(INFLUENCE_TITLE, table=table)


def _build_grid_search_section(record: FitRecord, result: GridSearchResult) -> ReportSection:
    rows: list[ReportRow] = [
        [
            trial.value,
            trial.score,
            "chosen" if trial.value == result.value else "",
        ]
        for trial in result.trials
    ]
    table = ReportTable(["Value", format_metric_name(result.metric_name), ""], rows)
    return ReportSection(
        f"Choice of {record.describe_cell(result.cell)}",
        table=table.with_number_styles(NumberStyle.ALIGNED, {"Value": NumberStyle.EXACT}),
        notes=["The best of several scores is optimistically biased, and so are its metrics."],
    )


def _build_folds_section(validation: ValidationResult) -> ReportSection:
    folds = validation.folds
    fold_metrics = [fold.compute_metrics() for fold in folds]
    columns: Columns = {
        "Fold": range(1, len(folds) + 1),
        "Rows": [len(fold.record_indices) for fold in folds],
    }
    for name in FOLD_METRICS:
        values = [_drop_missing(metrics).get(name) for metrics in fold_metrics]
        columns[format_metric_name(name)] = values
    columns["Verdict"] = ["" if fold.is_optimal else "not confirmed" for fold in folds]
    are_all_optimal = all(fold.is_optimal for fold in folds)
    return ReportSection(
        "Held-out rows", table=_build_table(columns), is_sheet_only=are_all_optimal
    )


def _iter_classification_sections(statistics: Statistics) -> Iterator[ReportSection]:
    row_sets = statistics.get_predictions()
    for set_index, (name, predictions) in enumerate(row_sets.items()):
        if not isinstance(predictions, BinaryPredictions | MulticlassPredictions):
            continue
        suffix = f": {ROW_SET_TITLES[name].lower()}" if len(row_sets) > 1 else ""
        matrix = predictions.confusion_matrix
        labels = [format_scalar(label) for label in matrix.labels]
        yield ReportSection(
            f"Confusion matrix{suffix}",
            table=_build_confusion_table(matrix, labels),
            is_sheet_only=set_index > 0 or len(labels) > MAX_TERMINAL_CLASSES,
        )
        class_metrics = [
            *map(matrix.compute_class_metrics, range(len(labels))),
            matrix.compute_average_metrics(is_weighted=False),
            matrix.compute_average_metrics(is_weighted=True),
        ]
        class_column: Columns = {"Class": [*labels, "Macro average", "Weighted average"]}
        yield _build_metric_listing(f"By class{suffix}", class_metrics, class_column)
        if isinstance(predictions, BinaryPredictions):
            curve = predictions.threshold_curve
            deciles, cutoffs = curve.compute_decile_metrics(), curve.compute_cutoff_metrics()
            yield _build_metric_listing(f"Calibration and gains by decile{suffix}", deciles, {})
            yield _build_metric_listing(f"Cut-offs{suffix}", cutoffs, {})


def _build_confusion_table(matrix: ConfusionMatrix, labels: Sequence[str]) -> ReportTable:
    rows: list[ReportRow] = [
        [f"Observed {label}", *counts]
        for label, counts in zip(labels, matrix.counts.tolist(), strict=True)
    ]
    return ReportTable(["", *(f"Predicted {label}" for label in labels)], rows)


def _build_metric_listing(
    title: str, rows: Sequence[Metrics], key_columns: Columns
) -> ReportSection:
    """Build a sheet-only table with `key_columns`, and then one column for each metric."""
    columns: Columns = {
        format_metric_name(name): [_drop_missing(row).get(name) for row in rows] for name in rows[0]
    }
    table = ReportTable.from_columns(key_columns | columns, {}, METRIC_LEGEND)
    table = table.with_number_styles(NumberStyle.PROPORTION)
    return ReportSection(title, table=table, is_sheet_only=True)
