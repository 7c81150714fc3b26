"""Modes, histograms and discrete probabilities."""

import numpy as np

from sheetml.autodiff import Numbers
from sheetml.functions.kernels.aggregate_inputs import PairedSample, Sample
from sheetml.functions.kernels.flattened_ranges import FlattenedRanges
from sheetml.functions.kernels.sort_keys import factorize_rows
from sheetml.functions.parameters import ArrayArgument, Number, RawArgument, VariadicArrays
from sheetml.functions.ranges import FormulaValue, require_uniform
from sheetml.functions.registry import function
from sheetml.functions.results import (
    apply_errors,
    check_size,
    find_first_array_error,
    make_error,
    set_error_where,
)
from sheetml.grid import Kind, Values

_PROBABILITY_SUM_TOLERANCE = 1e-7


def _find_modes(sample: Sample) -> tuple[Numbers, Numbers]:
    """Return the numbers along the last axis, and a mask of each mode's first occurrence."""
    numbers, is_counted = sample.flatten()
    keys = np.where(is_counted, np.asarray(numbers), np.nan)
    order = np.argsort(keys, axis=3, kind="stable")
    is_run_start = np.diff(np.take_along_axis(keys, order, 3), prepend=np.nan) != 0
    run_lengths = np.zeros(keys.shape)
    run_lengths[is_run_start] = np.diff(np.flatnonzero(is_run_start), append=is_run_start.size)
    frequencies = np.take_along_axis(run_lengths, order.argsort(axis=3), 3)
    return numbers, (frequencies > 1) & (frequencies == frequencies.max(axis=3, keepdims=True))


def _compute_expanding_mode(sample: Sample, ranges: FlattenedRanges) -> Values:
    """Compute the mode of expanding windows, as a running maximum of one score per element.

    The score encodes the frequency of the element's number at the time that the window reaches it
    and, to break ties, the index of the number's first occurrence in that window.
    """
    numbers, is_counted = sample.get_flattened_numbers(ranges)
    length = len(numbers)
    indices = np.arange(length)
    origins = ranges.find_origins(is_counted)
    # A group is the occurrences of one number within one family of nested windows.
    first_indices, groups = factorize_rows(
        is_counted * (origins + 1), np.unique(numbers, return_inverse=True)[1]
    )
    group_sizes = np.bincount(groups)
    group_starts = group_sizes.cumsum() - group_sizes
    earlier_count = np.argsort(np.argsort(groups, kind="stable")) - group_starts[groups]
    expands_backward = (is_counted & (origins > indices)).any()
    if expands_backward:
        frequencies, first_occurrences = group_sizes[groups] - earlier_count, indices
    else:
        frequencies, first_occurrences = earlier_count + 1, first_indices[groups]
    scores = is_counted * (frequencies * length - first_occurrences)
    best_score = ranges.fold(np.maximum, scores).astype(np.intp)
    return set_error_where(best_score <= length, Kind.NA, numbers[-best_score % length])


@function("MODE.SNGL MODE", VariadicArrays())
def mode_sngl(sample: Sample) -> Values:
    """Return the most frequent number; in a tie, the one that occurs first."""
    if sample.is_untraced and sample.flattened_ranges and sample.flattened_ranges.is_expanding():
        return _compute_expanding_mode(sample, sample.flattened_ranges)
    numbers, is_mode = _find_modes(sample)
    first_mode = np.take_along_axis(numbers, is_mode.argmax(axis=3, keepdims=True), 3)
    return set_error_where(~is_mode.any(axis=3, keepdims=True), Kind.NA, first_mode)


@function("MODE.MULT", VariadicArrays())
def mode_mult(sample: Sample) -> Numbers | Values:
    """Return a column of all the most frequent numbers."""
    numbers, is_mode = _find_modes(sample)
    require_uniform(is_mode.shape)
    return numbers[is_mode].reshape(-1, 1) if is_mode.any() else make_error(Kind.NA)


@function("FREQUENCY", ArrayArgument(), ArrayArgument())
def frequency(data_array: Values, bins_array: Values) -> Values:
    """Return a histogram: the count in each bin, given its upper bound, and above the highest."""
    require_uniform(data_array.shape, bins_array.shape)
    numbers, upper_bounds = (
        np.asarray(array.numbers)[array.dense_kinds == Kind.NUMBER]
        for array in (data_array, bins_array)
    )
    if not upper_bounds.size:
        upper_bounds = np.zeros(1)
    # The bins may be in any order. The overflow bin is the last.
    order = np.argsort(upper_bounds, kind="stable")
    bin_indices = np.append(order, len(order))[upper_bounds[order].searchsorted(numbers)]
    counts = np.bincount(bin_indices, minlength=len(order) + 1)
    result = Values(counts.reshape(1, 1, -1, 1) * 1.0)
    result = apply_errors(result, find_first_array_error(bins_array))
    return apply_errors(result, find_first_array_error(data_array))


@function("PROB", RawArgument(), RawArgument(), Number(), Number(default=None), skips_empty=True)
def prob(
    x_range: FormulaValue,
    prob_range: FormulaValue,
    lower_limit: Numbers,
    upper_limit: Numbers | None,
) -> Values:
    """Return the probability of one value, or of an interval, in a discrete distribution."""
    pairs = PairedSample(x_range, prob_range, allows_sharing=False)
    upper_limit = lower_limit if upper_limit is None else upper_limit
    result_shape = np.broadcast_shapes(pairs.count.shape, lower_limit.shape, upper_limit.shape)
    check_size((*result_shape, pairs.first.shape[3]))
    # The outcomes lie along a fifth axis.
    outcomes, probabilities = pairs.first[:, :, :, None], pairs.second[:, :, :, None]
    is_inside = (outcomes >= lower_limit[..., None]) & (outcomes <= upper_limit[..., None])
    is_unnormalized = np.abs(pairs.sum(pairs.second) - 1) > _PROBABILITY_SUM_TOLERANCE
    result = set_error_where(is_unnormalized, Kind.NUM, (probabilities * is_inside).sum(4))
    return apply_errors(set_error_where(pairs.count == 0, Kind.DIV0, result), pairs.errors)
