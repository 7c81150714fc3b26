"""Inverse prediction: solve each row for one input from its observed value.

The interval is the set of inputs whose prediction interval contains the observed value. For a
straight line that is Fieller's interval.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Kind, Values
from sheetml.prediction.intervals import Uncertainty, compute_bands
from sheetml.prediction.row_model import RowModel
from sheetml.prediction.scored_rows import (
    CONFIDENCE_HEADERS,
    ConvertedInputs,
    ScoredRows,
    mask_values,
    score_inputs,
)
from sheetml.stats.evaluation.predictions import are_numbers, to_numbers_or_nan

# Maps a (row_count,) array of inputs to one value for each row.
type RowFunction = Callable[[Array], Array]

_INNER_POINT_COUNT = 33
_MAX_RESIDUAL_FRACTION = 1e-6
# Beyond the training range, roots are sought at these multiples of its length.
_OUTER_DISTANCES = np.geomspace(1 / 16, 4096, 17)
# Between 0 and the least positive input, they are sought at these fractions of the latter.
_FRACTIONS_TO_ZERO = np.geomspace(1e-6, 0.5, 8)


def score_inverse(
    model: RowModel, inputs: ConvertedInputs, column: Area, uncertainty: Uncertainty | None
) -> ScoredRows:
    """Solve for the input `column`, and score the rows there.

    `uncertainty` adds an interval, if the variance of a new observation is known.
    """
    observed_column, score = model.outcome.observed, model.outcome.score
    assert observed_column
    training_values = model.read_column(column)
    training_inputs = training_values.numbers[model.is_training & are_numbers(training_values)]
    if model.inputs[column].levels is not None or len(np.unique(training_inputs)) < 2:
        raise SheetmlError(
            f"--inverse needs an input with a range of numbers, which {model.get_header(column)} "
            "does not have."
        )
    inputs.values[column] = Values(np.full(inputs.row_count, training_inputs[0]))
    inputs.invalid_masks[column] = np.zeros(inputs.row_count, bool)
    sheet = inputs.create_sheet(model, [score, observed_column])
    observed_values = sheet.read_column(observed_column).map_arrays(np.copy)
    for source in model.sort_columns(
        model.find_precedents([observed_column]) & inputs.values.keys()
    ):
        is_invalid, header = inputs.invalid_masks[source], model.get_header(source)
        inputs.exclusions.exclude(
            is_invalid, header, inputs.values[source], "which is not a number"
        )
    inputs.exclusions.require_numbers(model.get_header(observed_column), observed_values)
    observed = np.where(inputs.exclusions.is_usable, observed_values.numbers, np.nan)

    def compute_residuals(x: Array) -> Array:
        sheet.set_inputs({column: Values(x)})
        residuals: Array = to_numbers_or_nan(sheet.read_column(score)) - observed
        return residuals

    def compute_band_excess(x: Array) -> Array:
        """Compute how far each observed value lies outside the prediction interval at `x`."""
        assert uncertainty
        sheet.set_inputs({column: Values(x)})
        limits = compute_bands(sheet, uncertainty).prediction
        assert limits
        excess: Array = np.maximum(limits.lower - observed, observed - limits.upper)
        return excess

    grid = _create_grid(training_inputs)
    with np.errstate(all="ignore"):
        roots = _find_roots(compute_residuals, grid, training_inputs, inputs)
        limits = {}
        if uncertainty and compute_bands(sheet, uncertainty).prediction:
            limits = _find_limits(compute_band_excess, grid, roots)
    is_unsolved = ~inputs.exclusions.is_usable
    inputs.values[column] = mask_values(Values(roots), is_unsolved, Kind.BLANK)
    inputs.invalid_masks[column] = is_unsolved
    return replace(score_inputs(model, inputs), prediction_column=column, interval_limits=limits)


def _create_grid(training_inputs: Array) -> Array:
    """Create ascending points that are dense where the training inputs are, and reach far out."""
    low, high = training_inputs.min(), training_inputs.max()
    distances = (high - low) * _OUTER_DISTANCES
    quantiles = np.quantile(np.unique(training_inputs), np.linspace(0, 1, _INNER_POINT_COUNT))
    points = [low - distances, quantiles, high + distances]
    if low >= 0:
        points.append(training_inputs[training_inputs > 0].min() * _FRACTIONS_TO_ZERO)
    return np.unique(np.concatenate(points))


def _find_roots(
    function: RowFunction, grid: Array, training_inputs: Array, inputs: ConvertedInputs
) -> Array:
    """Find each row's root within the training range, or else the one nearest to that range.

    A row with no root, or with several in the range, is excluded in `inputs`.
    """
    row_count = inputs.row_count
    distances = np.maximum(
        training_inputs.min() - grid[:-1], grid[1:] - training_inputs.max()
    ).clip(0)
    best_distances, brackets = np.full(row_count, np.inf), np.full(row_count, -1)
    inner_counts = np.zeros(row_count, np.intp)
    previous = function(np.full(row_count, grid[0]))
    for index, distance in enumerate(distances):
        current = function(np.full(row_count, grid[index + 1]))
        has_root = (previous * current < 0) | ((current == 0) & (np.abs(previous) > 0))
        inner_counts += has_root & (distance == 0)
        is_nearer = has_root & (distance < best_distances)
        best_distances[is_nearer], brackets[is_nearer] = distance, index
        previous = current
    rows = np.flatnonzero(brackets >= 0)
    lower, upper = grid[brackets], grid[brackets + 1]
    roots = _refine_roots(function, lower, upper, rows)
    # A sign also changes at a pole or a jump, where the residual stays large.
    end_residuals = np.maximum(np.abs(function(lower)), np.abs(function(upper)))
    is_root = (
        np.abs(function(np.where(np.isnan(roots), lower, roots)))
        <= _MAX_RESIDUAL_FRACTION * end_residuals
    )
    inputs.exclude_rows(inner_counts > 1, "The curve reaches the observed value more than once")
    inputs.exclude_rows(np.isnan(roots) | ~is_root, "The curve does not reach the observed value")
    return np.where(inputs.exclusions.is_usable, roots, np.nan)


def _find_limits(function: RowFunction, grid: Array, roots: Array) -> dict[str, Array]:
    """Find on each side of `roots` the nearest point at which `function` turns positive."""
    starts = np.where(np.isnan(roots), grid[0], roots)
    limits = {}
    for header, direction in zip(CONFIDENCE_HEADERS, (-1, 1), strict=True):
        indices = np.searchsorted(grid, starts, "left" if direction < 0 else "right")
        indices -= direction < 0
        inner, outer = starts.copy(), starts.copy()
        is_open, is_bracketed = ~np.isnan(roots), np.zeros(len(roots), bool)
        while (is_open := is_open & (indices >= 0) & (indices < len(grid))).any():
            outer[is_open] = grid[indices[is_open]]
            excess = function(outer)
            is_bracketed |= is_open & (excess > 0)
            is_open &= excess <= 0
            inner[is_open] = outer[is_open]
            indices += direction
        lower, upper = np.minimum(inner, outer), np.maximum(inner, outer)
        limits[header] = _refine_roots(function, lower, upper, np.flatnonzero(is_bracketed))
    return limits


def _refine_roots(function: RowFunction, lower: Array, upper: Array, rows: Index) -> Array:
    """Apply Chandrupatla's method to the brackets of `rows`. The other rows get NaN."""
    from scipy.optimize.elementwise import find_root

    def evaluate_rows(x: Array, active_rows: Index) -> Array:
        points = lower.copy()
        points[active_rows] = x
        return function(points).take(active_rows)

    roots = np.full(len(lower), np.nan)
    if len(rows):
        result = find_root(evaluate_rows, (lower[rows], upper[rows]), args=(rows,))
        roots[rows] = np.where(result.success, result.x, np.nan)
    return roots
