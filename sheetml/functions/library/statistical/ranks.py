"""Ranks and percentile ranks. A filled-down rank sorts the numbers once for its whole block."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sheetml.autodiff import Numbers, Tracer
from sheetml.functions.kernels.aggregate_inputs import Sample
from sheetml.functions.kernels.flattened_ranges import flatten_ranges
from sheetml.functions.kernels.rounding import round_to_digits
from sheetml.functions.parameters import Logical, Number, RangeOrArray
from sheetml.functions.ranges import Range
from sheetml.functions.registry import function
from sheetml.functions.results import (
    MAX_TRACED_COMPARISONS,
    apply_errors,
    materialize_errors,
    materialize_errors_if_literal,
    set_error_where,
)
from sheetml.grid import Kind, Values


class _RankCounts(NamedTuple):
    """How many of the reference numbers are below, equal to and above each `x`."""

    below: Numbers
    equal: Numbers
    above: Numbers


def _count_by_comparison(x: Numbers, reference: Range | Values) -> _RankCounts:
    ranges = flatten_ranges([reference])
    (cells,), start, end = ranges
    cells = materialize_errors_if_literal(cells)
    shape = np.broadcast_shapes(x.shape, start.shape, end.shape)
    if isinstance(x, Tracer) or isinstance(cells.numbers, Tracer):
        max_length = (end - start).max()
        if np.prod(shape) * max_length <= MAX_TRACED_COMPARISONS:
            # Pairwise comparisons along a fifth axis, which the tape can record.
            indices = start[..., None] + np.arange(max_length)
            candidates = cells[np.minimum(indices, cells.size - 1)]
            is_counted = (indices < end[..., None]) & (candidates.dense_kinds == Kind.NUMBER)
            return _RankCounts._make(
                np.where(is_counted, compare(candidates.numbers, x[..., None]) * 1.0, 0.0).sum(4)
                for compare in (np.less, np.equal, np.greater)
            )
    x = np.asarray(x)
    is_counted = materialize_errors(cells).dense_kinds == Kind.NUMBER
    return _RankCounts._make(
        ranges.select_between(cells.numbers, is_counted, low, high).count().reshape(shape)
        for low, high in pairwise((-np.inf, x, np.nextafter(x, np.inf), np.inf))
    )


def _compute_rank(
    number: Numbers, reference: Range | Values, is_ascending: Numbers, tie_weight: float
) -> Values:
    below, equal, above = _count_by_comparison(number, reference)
    preceding_count: Numbers = np.where(is_ascending, below, above)
    rank = 1 + preceding_count + tie_weight * (equal - 1)
    return set_error_where(equal == 0, Kind.NA, rank)


@function("RANK.EQ RANK", Number(), RangeOrArray(), Logical(default=False))
def rank_eq(number: Numbers, reference: Range | Values, is_ascending: Numbers) -> Values:
    """Return a number's rank, by default in descending order. Ties get their best rank."""
    return _compute_rank(number, reference, is_ascending, tie_weight=0.0)


@function("RANK.AVG", Number(), RangeOrArray(), Logical(default=False))
def rank_avg(number: Numbers, reference: Range | Values, is_ascending: Numbers) -> Values:
    """Return a number's rank, by default in descending order. Ties get their mean rank."""
    return _compute_rank(number, reference, is_ascending, tie_weight=0.5)


def _compute_percent_rank(
    array: Range | Values, x: Numbers, significance: Numbers, margin: int
) -> Values:
    """Interpolate the rank of `x` on a scale that extends `margin` ranks beyond each end."""
    sample = Sample([array])
    below, equal, above = _count_by_comparison(x, array)
    select = sample.build_order_selector()
    lower, upper = select(below - 1), select(below)
    position = np.where(equal > 0, below, below - (upper - x) / (upper - lower)) + margin
    max_position = sample.count() - 1 + 2 * margin
    fraction = np.where(max_position == 0, 1.0, position / max_position)
    truncated = round_to_digits(fraction, significance, np.trunc)
    is_outside = (below + equal == 0) | (above + equal == 0)
    return apply_errors(set_error_where(is_outside, Kind.NA, truncated), sample.errors)


_PERCENT_RANK_PARAMETERS = (
    RangeOrArray(),
    Number(),
    Number(is_integer=True, at_least=1, default=3.0),
)


@function("PERCENTRANK.INC PERCENTRANK", *_PERCENT_RANK_PARAMETERS)
def percentrank_inc(array: Range | Values, x: Numbers, significance: Numbers) -> Values:
    """Return a number's percentile rank from 0 to 1 inclusive, truncated to given digits."""
    return _compute_percent_rank(array, x, significance, margin=0)


@function("PERCENTRANK.EXC", *_PERCENT_RANK_PARAMETERS)
def percentrank_exc(array: Range | Values, x: Numbers, significance: Numbers) -> Values:
    """Return a number's percentile rank from 0 to 1 exclusive, truncated to given digits."""
    return _compute_percent_rank(array, x, significance, margin=1)
