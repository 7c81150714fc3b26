"""The decision boundary of a classifier with two inputs, from the sheet's own formulas."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.audit.explanation.formula_labeler import FormulaLabeler
from sheetml.engine import Calculator
from sheetml.formatting import format_scalar
from sheetml.functions import UnsupportedError
from sheetml.grid import Values
from sheetml.modeling.roles import Roles
from sheetml.render.plot import MAX_POINT_COUNT, Plot, PlotSeries
from sheetml.reports.classifier.decision_function import ClassPredictions, DecisionFunction
from sheetml.reports.classifier.training_rows import VisibleClassifier, find_training_rows
from sheetml.reports.fit_record import FitRecord
from sheetml.stats import BinaryPredictions
from sheetml.stats.row_columns import sample_evenly

# The boundary is evaluated on a square grid, padded by the range of the data over the divisor.
_GRID_SIZE = 70
_GRID_PADDING_DIVISOR = 20
# Each halves the distance from a point of a line to the true boundary.
_BISECTION_COUNT = 5
_MARGIN_TOLERANCE = 1e-4
# An Excel chart holds at most 255 series.
_MAX_SERIES_COUNT = 200


def create_boundary_plot(calculator: Calculator, record: FitRecord, roles: Roles) -> Plot | None:
    """Plot the training rows by class, with the boundary and any margin, if there is a plane."""
    rows = None if record.has_replaced_rows else find_training_rows(calculator, record, roles)
    labeler = FormulaLabeler(calculator, record.solution.problem.areas, exclude_hidden=True)
    classifier = VisibleClassifier.from_rows(labeler, rows) if rows else None
    coordinates = classifier.get_plane_coordinates() if classifier else None
    if classifier is None or coordinates is None:
        return None
    (x, y), predictions = coordinates, classifier.predictions
    series = []
    for class_index, label in enumerate(predictions.labels):
        indices = np.flatnonzero(predictions.observed == class_index)
        if indices.size:
            indices = sample_evenly(indices, MAX_POINT_COUNT)
            series.append(PlotSeries(format_scalar(label), x[indices], y[indices]))
    shown_count = sum(len(points.x) for points in series)
    suffix = f" ({shown_count:,} of {len(x):,} rows)" if shown_count < len(x) else ""
    try:
        series += _iter_lines(classifier, create_grid_axis(x), create_grid_axis(y))
    except UnsupportedError:
        # No boundary can be drawn through a formula that has only its cached values.
        return None
    x_title, y_title = classifier.feature_names
    return Plot(
        f"Decision boundary{suffix}", x_title, y_title, _pad_series(series[:_MAX_SERIES_COUNT])
    )


def _pad_series(all_series: list[PlotSeries]) -> list[PlotSeries]:
    """Repeat each series' last point: LibreOffice drops a literal series before a longer one."""
    length = max(len(series.x) for series in all_series)

    def pad_values(values: Array) -> Array:
        return np.pad(values, (0, length - len(values)), "edge")

    return [replace(item, x=pad_values(item.x), y=pad_values(item.y)) for item in all_series]


def create_grid_axis(feature: Array) -> Array:
    padding = np.ptp(feature) / _GRID_PADDING_DIVISOR
    return np.linspace(feature.min() - padding, feature.max() + padding, _GRID_SIZE)


def compute_level_sets(
    predictions: ClassPredictions, outputs: Values, scores: Array | None
) -> list[Array]:
    """Compute for each class a function that is positive exactly where that class is predicted."""
    if isinstance(predictions, BinaryPredictions):
        scores = outputs.numbers - predictions.threshold
    if scores is not None:
        return [-scores, scores]
    predicted_labels = outputs.to_scalars()
    return [
        np.array([predicted == label for predicted in predicted_labels]) - 0.5
        for label in predictions.labels
    ]


def find_support_vectors(function: DecisionFunction, predictions: ClassPredictions) -> Mask | None:
    """Mark the rows on or inside the margin, or return None if the classifier has no margin."""
    if function.score is None:
        return None
    margins = function.read_column(function.score).numbers * (2 * predictions.observed - 1)
    # Only a maximum-margin fit leaves several rows with a margin of exactly 1.
    if np.count_nonzero(np.abs(margins - 1) < _MARGIN_TOLERANCE) <= 1:
        return None
    is_support: Mask = margins < 1 + _MARGIN_TOLERANCE
    return is_support


def _iter_lines(classifier: VisibleClassifier, x: Array, y: Array) -> Iterator[PlotSeries]:
    """Trace the outlines of the classes' regions and of the margin, on the grid of `x` and `y`."""
    function, predictions = classifier.function, classifier.predictions
    # The last class's outline consists of parts of the others'.
    boundary_count = len(predictions.labels) - 1
    has_margin = find_support_vectors(function, predictions) is not None

    def find_regions(points: Array) -> list[Mask]:
        """Mark the `points`, given as (2, count) grid indices, that are in each region."""
        columns = [
            np.interp(indices, np.arange(len(axis)), axis)
            for indices, axis in zip(points, (x, y), strict=True)
        ]
        outputs, scores = function.evaluate(columns)
        level_sets = compute_level_sets(predictions, outputs, scores)[:boundary_count]
        regions = [levels > 0 for levels in level_sets]
        return [*regions, scores > 1, scores < -1] if has_margin and scores is not None else regions

    def find_region(index: int, points: Array) -> Mask:
        return find_regions(points)[index]

    grid = np.reshape(np.meshgrid(np.arange(len(x)), np.arange(len(y))), (2, -1)).astype(float)
    named_lines = set()
    for index, region in enumerate(find_regions(grid)):
        is_boundary = index < boundary_count
        name = "Boundary" if is_boundary else "Margin"
        for line in _trace_outlines(region.reshape(len(y), len(x)), partial(find_region, index)):
            x_indices, y_indices = line[sample_evenly(np.arange(len(line)), MAX_POINT_COUNT)].T
            yield PlotSeries(
                name,
                np.interp(x_indices, np.arange(len(x)), x),
                np.interp(y_indices, np.arange(len(y)), y),
                "contour" if is_boundary else "dashes",
                is_in_legend=name not in named_lines,
            )
            named_lines.add(name)


def _trace_outlines(region: Mask, is_inside: Callable[[Array], Mask]) -> list[Array]:
    """Outline the (y, x) grid `region` by marching squares, and refine each point by bisection.

    `is_inside` takes (2, count) grid indices. Each line is returned as (count, 2) grid indices.
    """
    from contourpy import contour_generator

    generator = contour_generator(z=region.astype(float), line_type="Separate")
    lines = [np.asarray(line, float) for line in generator.lines(0.5)]
    if not lines:
        return []
    # Each point is the middle of a grid edge that has one end in the region.
    points = np.concatenate(lines).T.round(1)
    start, end = np.floor(points), np.ceil(points)
    start_columns, start_rows = start.astype(np.intp)
    is_start_inside = region[start_rows, start_columns]
    for _ in range(_BISECTION_COUNT):
        is_like_start = is_inside(points) == is_start_inside
        start, end = np.where(is_like_start, points, start), np.where(is_like_start, end, points)
        points = (start + end) / 2
    line_ends = np.cumsum([len(line) for line in lines])
    return np.split(points.T, line_ends[:-1])
