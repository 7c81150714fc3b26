"""Order statistics: medians, percentiles and trimmed means."""

from collections.abc import Callable

import numpy as np

from sheetml.autodiff import Numbers, Tracer, is_tracing_literally
from sheetml.functions.kernels.aggregate_inputs import Sample
from sheetml.functions.kernels.flattened_ranges import FlattenedRanges
from sheetml.functions.kernels.rounding import round_to_excel_precision
from sheetml.functions.parameters import Flattened, Number, Variadic
from sheetml.functions.registry import function
from sheetml.functions.results import check_size, set_error_where
from sheetml.grid import Kind, Values

# A position within this distance of an integer is that integer, up to rounding error.
_POSITION_TOLERANCE = 1e-12


def _interpolate(select: Callable[[Numbers], Numbers], position: Numbers) -> Numbers:
    """Interpolate linearly between the order statistics that `select` gives by zero-based index."""
    index = np.asarray(np.floor(position + _POSITION_TOLERANCE))
    fraction = position - index
    lower = select(index)
    if not isinstance(fraction, Tracer) or is_tracing_literally():
        fraction = np.where(np.abs(fraction) < _POSITION_TOLERANCE, 0.0, fraction)
    upper = select(index + np.asarray(fraction > 0))
    return lower + fraction * (upper - lower)


def _compute_quantile(sample: Sample, position: Numbers) -> Values:
    count = sample.count()
    is_outside = (position < -_POSITION_TOLERANCE) | (position > count - 1 + _POSITION_TOLERANCE)
    quantile = _interpolate(sample.build_order_selector(), position)
    return set_error_where(is_outside | (count == 0), Kind.NUM, quantile)


@function("SMALL", Flattened(), Number())
def small(sample: Sample, k: Numbers) -> Values:
    """Return the k-th smallest number."""
    is_outside = (k < 1) | (k > sample.count())
    return set_error_where(is_outside, Kind.NUM, sample.build_order_selector()(k - 1))


@function("LARGE", Flattened(), Number())
def large(sample: Sample, k: Numbers) -> Values:
    """Return the k-th largest number."""
    return small(sample, sample.count() + 1 - k)


@function("MEDIAN", Variadic())
def median(sample: Sample) -> Values:
    """Return the median."""
    select = sample.build_order_selector()
    middle = (sample.count() - 1) / 2
    result = (select(np.floor(middle)) + select(np.ceil(middle))) / 2
    return set_error_where(middle < 0, Kind.NUM, result)


@function("PERCENTILE.INC PERCENTILE", Flattened(), Number(at_least=0, at_most=1))
def percentile_inc(sample: Sample, k: Numbers) -> Values:
    """Return a percentile, where 0 is the minimum and 1 is the maximum."""
    return _compute_quantile(sample, k * (sample.count() - 1))


@function("PERCENTILE.EXC", Flattened(), Number(above=0, below=1))
def percentile_exc(sample: Sample, k: Numbers) -> Values:
    """Return a percentile, where the i-th of n sorted numbers is at i/(n+1)."""
    return _compute_quantile(sample, k * (sample.count() + 1) - 1)


@function("QUARTILE.INC QUARTILE", Flattened(), Number(at_least=0, below=5))
def quartile_inc(sample: Sample, quart: Numbers) -> Values:
    """Return a quartile, from 0 for the minimum to 4 for the maximum."""
    return percentile_inc(sample, np.trunc(quart) / 4)


@function("QUARTILE.EXC", Flattened(), Number(is_integer=True, above=0, below=4))
def quartile_exc(sample: Sample, quart: Numbers) -> Values:
    """Return a quartile from 1 to 3, by the method of PERCENTILE.EXC."""
    return percentile_exc(sample, quart / 4)


def _sum_trimmed_windows(sample: Sample, ranges: FlattenedRanges, trim_count: Numbers) -> Numbers:
    """Sum each window of `ranges` without its `trim_count` smallest and largest numbers.

    A range query sums the numbers strictly between the lowest and the highest retained value. The
    retained ties at these two values are counted separately.
    """
    numbers, is_counted = sample.get_flattened_numbers(ranges)
    select = sample.build_order_selector()
    retained_count = sample.count() - 2 * trim_count
    lowest, highest = select(trim_count), select(trim_count + retained_count - 1)
    above_lowest = np.nextafter(lowest, np.inf)
    interior = ranges.select_between(numbers, is_counted, above_lowest, highest)
    up_to_lowest = ranges.select_between(numbers, is_counted, -np.inf, above_lowest)
    lowest_count = up_to_lowest.count().reshape(lowest.shape) - trim_count
    highest_count = retained_count - lowest_count - interior.count().reshape(lowest.shape)
    interior_sum = interior.fold(np.add, numbers, 0.0).reshape(lowest.shape)
    return interior_sum + lowest_count * lowest + highest_count * highest


@function("TRIMMEAN", Flattened(), Number(at_least=0, below=1))
def trimmean(sample: Sample, percent: Numbers) -> Values:
    """Return the trimmed mean, which excludes a fraction of the numbers, half from each tail."""
    count = sample.count()
    trim_count = np.floor(round_to_excel_precision(count * np.asarray(percent) / 2))
    if sample.is_untraced and sample.flattened_ranges:
        trimmed_sum = _sum_trimmed_windows(sample, sample.flattened_ranges, trim_count)
    else:
        # The ranks lie along a fifth axis.
        ranks = np.arange(max(count.max(), 1))
        check_size((*trim_count.shape, len(ranks)))
        is_retained = (ranks >= trim_count[..., None]) & (ranks < (count - trim_count)[..., None])
        sorted_numbers = sample.build_order_selector()(ranks)[:, :, :, None]
        trimmed_sum = np.where(is_retained, sorted_numbers, 0.0).sum(4)
    return set_error_where(count == 0, Kind.NUM, trimmed_sum / (count - 2 * trim_count))
