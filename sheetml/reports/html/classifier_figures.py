"""Figures of a classifier: binned residuals, the decision boundary, and features by class."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from sheetml.array_types import Array, Index
from sheetml.audit.explanation.formula_labeler import FormulaLabeler
from sheetml.formatting import format_scalar
from sheetml.functions import UnsupportedError
from sheetml.grid import Scalar, Values
from sheetml.reports.classifier.decision_boundary import (
    compute_level_sets,
    create_grid_axis,
    find_support_vectors,
)
from sheetml.reports.classifier.decision_function import ClassPredictions, DecisionFunction
from sheetml.reports.classifier.training_rows import TrainingRows, VisibleClassifier
from sheetml.reports.html.svg_figure import COLORS, SvgFigure, add_legend, wrap_label
from sheetml.stats import BinaryPredictions
from sheetml.stats.evaluation.predictions import encode_classes
from sheetml.stats.row_columns import sample_evenly

_MAX_RESIDUAL_BINS = 40
_MAX_SCATTER_POINTS = 600
_MARKERS = "os^Dv"
_CONTOUR_COLOR = "#222222"

_MAX_FEATURE_COUNT = 12
# A feature with at most this many levels gets a bar chart, and a numeric one with more a histogram.
_MAX_LEVEL_COUNT = 12
_HISTOGRAM_BIN_COUNT = 20
_BAR_GROUP_WIDTH = 0.8
_SHARE_LABEL = "Share of the class"
_HISTOGRAM_HEIGHT = 2.4
_INCHES_PER_LABEL_LINE = 0.17


def draw_classifier_figures(labeler: FormulaLabeler, rows: TrainingRows) -> Iterator[SvgFigure]:
    """Draw the figures that apply to the classifier of `rows`."""
    if isinstance(rows.predictions, BinaryPredictions):
        yield _draw_binned_residuals(rows.predictions)
    classifier = VisibleClassifier.from_rows(labeler, rows)
    if classifier is None:
        return
    predictions, names = classifier.predictions, classifier.feature_names
    class_labels = list(map(format_scalar, predictions.labels))
    observed = predictions.observed.astype(np.intp)
    if coordinates := classifier.get_plane_coordinates():
        # No boundary can be drawn through a formula that has only its cached values.
        with suppress(UnsupportedError):
            yield _draw_boundary(classifier.function, predictions, coordinates, names, class_labels)
    for name, values in zip(names[:_MAX_FEATURE_COUNT], classifier.features, strict=False):
        if values.texts is None or encode_classes(values, _MAX_LEVEL_COUNT):
            yield _draw_feature_histogram(name, values, observed, class_labels)


def _draw_binned_residuals(predictions: BinaryPredictions) -> SvgFigure:
    """Plot mean residuals in bins of the probability, with a band of two standard errors.

    The single residuals of a binary outcome lie on two lines, and show nothing.
    """
    row_count = len(predictions.record_indices)
    weights = np.ones(row_count) if predictions.counts is None else predictions.counts
    bin_count = min(int(row_count**0.5), _MAX_RESIDUAL_BINS)
    bins = np.array_split(np.argsort(predictions.predicted), bin_count)
    bins = [indices for indices in bins if weights[indices].sum() > 0]
    pairs = np.column_stack([predictions.predicted, predictions.observed])  # (rows, 2)
    means = [np.average(pairs[indices], axis=0, weights=weights[indices]) for indices in bins]
    predicted_rates, observed_rates = np.reshape(means, (-1, 2)).T
    bin_weights = [weights[indices].sum() for indices in bins]
    half_widths = 2 * np.sqrt(predicted_rates * (1 - predicted_rates) / bin_weights)
    figure = SvgFigure("Binned residuals", "About 95% lie in the band if the model is correct.")
    with figure.open_axes("Predicted probability", "Observed minus predicted") as axes:
        axes.fill_between(predicted_rates, -half_widths, half_widths, alpha=0.12)
        axes.plot(predicted_rates, observed_rates - predicted_rates, "o", markersize=4)
    return figure


def _draw_boundary(
    function: DecisionFunction,
    predictions: ClassPredictions,
    features: list[Array],
    feature_names: list[str],
    class_labels: list[str],
) -> SvgFigure:
    """Draw the decision regions over two `features`, with any margin and its support vectors."""
    x, y = features
    grid_x, grid_y = np.meshgrid(create_grid_axis(x), create_grid_axis(y))
    grid_outputs, grid_scores = function.evaluate([grid_x.ravel(), grid_y.ravel()])
    observed = predictions.observed.astype(np.intp)
    sample = sample_evenly(np.arange(len(observed)), _MAX_SCATTER_POINTS)
    figure = SvgFigure("Decision boundary", "Calculated by the sheet's own formulas.")
    if len(sample) < len(observed):
        figure.caption += f" {len(sample)} of the {len(observed):,} rows are shown."
    with figure.open_axes(feature_names[0], feature_names[1]) as axes:
        level_sets = compute_level_sets(predictions, grid_outputs, grid_scores)
        for class_index, levels in enumerate(level_sets):
            if np.nanmin(levels) < 0 < np.nanmax(levels):
                grid_z, color = levels.reshape(grid_x.shape), _get_color(class_index)
                axes.contourf(grid_x, grid_y, grid_z, [0, np.inf], colors=[color], alpha=0.12)
                axes.contour(grid_x, grid_y, grid_z, [0], colors=_CONTOUR_COLOR, linewidths=1)
        handles: list[Any] = []
        for class_index in range(len(class_labels)):
            rows = sample[observed[sample] == class_index]
            marker, color = _MARKERS[class_index % len(_MARKERS)], _get_color(class_index)
            handles += axes.plot(x[rows], y[rows], marker, color=color, markersize=3.5)
        is_support = find_support_vectors(function, predictions)
        if is_support is not None and grid_scores is not None:
            _draw_margin(axes, grid_x, grid_y, grid_scores.reshape(grid_x.shape))
            rows = sample[is_support[sample]]
            handles.append(_draw_support_vectors(axes, x[rows], y[rows]))
            class_labels = [*class_labels, "Support vectors"]
            figure.caption += " The dashed lines are the margin."
        add_legend(axes, class_labels, handles)
    return figure


def _draw_margin(axes: Axes, grid_x: Array, grid_y: Array, scores: Array) -> None:
    axes.contour(
        grid_x, grid_y, scores, [-1, 1], colors=_CONTOUR_COLOR, linewidths=0.8, linestyles="dashed"
    )


def _draw_support_vectors(axes: Axes, x: Array, y: Array) -> Line2D:
    (handle,) = axes.plot(
        x, y, "o", markersize=8, markerfacecolor="none", markeredgewidth=0.7, color=_CONTOUR_COLOR
    )
    return handle


def _draw_feature_histogram(
    name: str, values: Values, observed: Index, class_labels: list[str]
) -> SvgFigure:
    """Draw the distribution of a feature's `values` within each `observed` class."""
    figure = SvgFigure(f"{name} by class")
    encoding = encode_classes(values, _MAX_LEVEL_COUNT)
    numbers = encoding[1] if encoding else values.numbers
    bins = np.arange(len(encoding[0]) + 1) if encoding else _HISTOGRAM_BIN_COUNT
    edges = np.histogram_bin_edges(numbers, bins)
    class_counts = [
        np.histogram(numbers[observed == index], edges)[0] for index in range(len(class_labels))
    ]
    shares = [counts / max(int(counts.sum()), 1) for counts in class_counts]
    if encoding:
        _draw_level_bars(figure, encoding[0], shares, class_labels)
        return figure
    with figure.open_axes(name, _SHARE_LABEL, height=_HISTOGRAM_HEIGHT) as axes:
        handles = []
        for class_index, fractions in enumerate(shares):
            color = _get_color(class_index)
            axes.stairs(fractions, edges, fill=True, color=color, alpha=0.15)
            handles.append(axes.stairs(fractions, edges, color=color, linewidth=1.4))
        add_legend(axes, class_labels, handles)
    return figure


def _draw_level_bars(
    figure: SvgFigure, levels: Sequence[Scalar], shares: Sequence[Array], class_labels: list[str]
) -> None:
    """Draw each class's `shares` of the `levels`. The bars are horizontal, so long names fit."""
    labels = [wrap_label(format_scalar(level)) for level in levels]
    line_count = 1 + max(label.count("\n") for label in labels)
    height = max(_HISTOGRAM_HEIGHT, 1 + _INCHES_PER_LABEL_LINE * line_count * len(labels))
    thickness = _BAR_GROUP_WIDTH / len(class_labels)
    positions = np.arange(len(labels))
    with figure.open_axes(_SHARE_LABEL, height=height) as axes:
        handles = []
        for class_index, fractions in enumerate(shares):
            edges = positions - _BAR_GROUP_WIDTH / 2 + class_index * thickness
            color = _get_color(class_index)
            handles.append(axes.barh(edges, fractions, thickness, align="edge", color=color)[0])
        axes.set_yticks(positions, labels)
        axes.invert_yaxis()
        add_legend(axes, class_labels, handles)


def _get_color(class_index: int) -> str:
    return COLORS[class_index % len(COLORS)]
