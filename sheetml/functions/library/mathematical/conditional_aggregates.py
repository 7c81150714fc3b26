"""Counts, sums, means and extrema of the cells that match criteria.

The ranges are flattened to one dimension, whose positions are called rows here. Each result of a
block selects among the rows from its `start` up to its `end`.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Index, Mask
from sheetml.autodiff import Numbers, Tracer
from sheetml.functions.kernels.criteria import Criteria, match_criterion
from sheetml.functions.kernels.flattened_ranges import FlattenedRanges, flatten_ranges
from sheetml.functions.kernels.range_queries import QueryAxis, RangeQuery, expand_intervals
from sheetml.functions.kernels.sort_keys import SortKeys, factorize_rows
from sheetml.functions.operators import COMPARISONS, divide
from sheetml.functions.parameters import AnyValue, ReferenceArgument
from sheetml.functions.partial_reads import MissingIndexSource, PartialSource, UnknownPrecedentError
from sheetml.functions.ranges import Range
from sheetml.functions.registry import function
from sheetml.functions.results import (
    MAX_TRACED_COMPARISONS,
    apply_errors,
    get_errors,
    make_scalar,
    materialize_errors_if_literal,
    reduce_to_first_error,
    set_error_where,
    to_values,
)
from sheetml.grid import MAX_COLUMNS, MAX_ROWS, Kind, Values

_RANGE_AND_CRITERION = ReferenceArgument(), AnyValue(accepts_errors=True)


class _Condition(NamedTuple):
    cells: Values  # (row count,)
    criteria: Criteria  # (result count,)


class _MatchingRows:
    """For each result, the rows that match all criteria and, given `value_range`, hold a number.

    A result depends on a cell of `value_range` only if its row matches the criteria, and on a cell
    of a criteria range only if its row matches the criteria that were tested earlier.

    Comparisons of traced numbers use a dense matrix of results by rows, so that the tape records
    their discontinuities. Otherwise a `RangeQuery` answers all the results together.
    """

    def __init__(
        self, value_range: Range | None, ranges_and_criteria: Sequence[Range | Values]
    ) -> None:
        ranges = [
            item for item in (*ranges_and_criteria[::2], value_range) if isinstance(item, Range)
        ]
        criteria_values = [item for item in ranges_and_criteria[1::2] if isinstance(item, Values)]
        height, width = ranges[0].height, ranges[0].width
        self.has_shape_mismatch = reduce(
            np.logical_or,
            [(reference.height != height) | (reference.width != width) for reference in ranges],
        )
        (range_cells, start, end), missing_cells = _flatten_available(_resize_to_first(*ranges))
        # The blank cells below the last used row, which are never read, that match the criteria.
        self.unread_match_count = height * width - (end - start)
        self._values = range_cells[-1]
        self._shape = np.broadcast_shapes(
            start.shape, end.shape, *(criterion.shape for criterion in criteria_values)
        )
        start, end = (np.broadcast_to(edge, self._shape).ravel() for edge in (start, end))

        # Whether a row matches the criteria that all results share.
        is_match = np.ones(self._values.size, bool)
        is_eligible = is_match.copy()
        if value_range is not None:
            kinds = self._values.dense_kinds
            is_eligible = (kinds == Kind.NUMBER) | (kinds >= Kind.ERROR)
        varying_conditions: list[_Condition] = []
        traced_conditions: list[_Condition] = []
        can_trace = (
            not missing_cells
            and len(start) * (end - start).max() <= MAX_TRACED_COMPARISONS
            and (value_range is None or get_errors(self._values) is None)
        )
        # Criteria ranges with missing cells are tested last, when the fewest rows are candidates.
        # The value range follows them.
        value_index = len(criteria_values)
        test_order = sorted(
            range(len(range_cells)),
            key=lambda index: (index == value_index, index in missing_cells),
        )
        for index in test_order:
            if index in missing_cells:
                missing_cells[index].block_matches(
                    is_match, start, end, varying_conditions, self._shape
                )
            if index == value_index:
                break
            cells, criterion = range_cells[index], criteria_values[index]
            criterion_indices = np.arange(criterion.size).reshape(criterion.shape)
            criteria = Criteria.parse(criterion).take(
                np.broadcast_to(criterion_indices, self._shape).ravel()
            )
            matches_blank = criteria.matches_blank().reshape(self._shape)
            self.unread_match_count = self.unread_match_count * matches_blank
            if not missing_cells:
                cells = _drop_unused_variables(cells, is_eligible & is_match)
            cells = materialize_errors_if_literal(cells)
            if can_trace and _is_traceable(cells, criteria):
                traced_conditions.append(_Condition(cells, criteria))
            elif criterion.size == 1:
                is_match &= match_criterion(criterion, cells)
            else:
                varying_conditions.append(_Condition(cells, criteria))
        is_eligible &= is_match

        self._is_traced = bool(traced_conditions)
        if self._is_traced:
            self._rows, self._match_matrix = _build_match_matrix(
                is_eligible, start, end, varying_conditions, traced_conditions
            )
        else:
            self._query_indices, self._query = _build_query(
                np.flatnonzero(is_eligible), start, end, varying_conditions
            )

    def count(self) -> Numbers:
        if self._is_traced:
            return self._match_matrix.sum(axis=1).reshape(self._shape)
        return self._query.count()[self._query_indices].reshape(self._shape)

    def fold(self, combine: np.ufunc, identity: float, numbers: Numbers = None) -> Numbers:
        """Reduce the matching rows of `numbers`, by default the value range, with `combine`."""
        numbers = self._values.numbers if numbers is None else numbers
        if self._is_traced:
            terms = np.where(self._match_matrix, numbers[self._rows], identity)
            result = combine.reduce(terms, axis=1)
        else:
            result = self._query.fold(combine, numbers, identity)[self._query_indices]
        return result.reshape(self._shape)

    def propagate_errors(self, result: Numbers | Values) -> Values:
        """Replace `result` by a matching row's error, or by #VALUE! if the shapes differ."""
        find_min_index = partial(self.fold, np.minimum, self._values.size)
        values = apply_errors(
            to_values(result), reduce_to_first_error(find_min_index, self._values)
        )
        return set_error_where(self.has_shape_mismatch, Kind.VALUE, values)


class _MissingCells(NamedTuple):
    """The cells of a range that are not calculated yet."""

    error: UnknownPrecedentError
    # For each row, its index in `error.area` if it is missing, or else -1.
    indices: Index

    def block_matches(
        self,
        is_match: Mask,
        start: Index,
        end: Index,
        conditions: Sequence[_Condition],
        shape: tuple[int, ...],
    ) -> None:
        """Block the results for which a missing cell's row matches the criteria so far."""
        rows = np.flatnonzero(is_match & (self.indices >= 0))
        if rows.size:
            query_indices, query = _build_query(rows, start, end, conditions)
            is_required = np.zeros(self.error.area.shape, bool)
            is_required.flat[self.indices[query.find_rows()]] = True
            is_blocked = query.count()[query_indices].reshape(shape) > 0
            self.error.restrict(is_required).block_results(is_blocked)


def _flatten_available(ranges: Sequence[Range]) -> tuple[FlattenedRanges, dict[int, _MissingCells]]:
    """Flatten `ranges` with blanks for missing cells. Also return those, by the range's index."""
    sources = [PartialSource(reference.source) for reference in ranges]
    flattened = flatten_ranges(list(map(Range.with_source, ranges, sources, strict=True)))
    errors = {index: source.errors[0] for index, source in enumerate(sources) if source.errors}
    if not errors:
        return flattened, {}
    index_sources = [
        MissingIndexSource(source, errors.get(index)) for index, source in enumerate(sources)
    ]
    index_ranges = list(map(Range.with_source, ranges, index_sources, strict=True))
    index_cells = flatten_ranges(index_ranges).cells
    return flattened, {
        index: _MissingCells(error, np.nan_to_num(index_cells[index].numbers).astype(np.intp) - 1)
        for index, error in errors.items()
    }


def _drop_unused_variables(cells: Values, is_candidate: Mask) -> Values:
    """Make `cells` constant if they depend on variables only in rows that are not candidates."""
    if not isinstance(cells.numbers, Tracer):
        return cells
    constants = np.zeros(cells.size)
    if is_candidate.any():
        candidate_numbers = cells.numbers[is_candidate]
        if isinstance(candidate_numbers, Tracer):
            return cells
        constants[is_candidate] = candidate_numbers
    return cells.with_numbers(constants)


def _is_traceable(cells: Values, criteria: Criteria) -> bool:
    """Test whether `criteria` apply one operator to numbers or booleans, some of them traced."""
    operators, operands = criteria
    if not isinstance(cells.numbers, Tracer) and not isinstance(operands.numbers, Tracer):
        return False
    has_numeric_operands = bool(np.isin(operands.dense_kinds, (Kind.NUMBER, Kind.BOOLEAN)).all())
    is_numeric = has_numeric_operands and Kind.TEXT not in cells.dense_kinds
    return is_numeric and bool((operators == operators[0]).all())


def _build_match_matrix(
    is_eligible: Mask,
    start: Index,
    end: Index,
    varying_conditions: Sequence[_Condition],
    traced_conditions: Sequence[_Condition],
) -> tuple[Index, Numbers]:
    """Return each result's rows, and 1 where they match. Both are (results, longest range)."""
    unclipped_rows = start[:, None] + np.arange((end - start).max())
    rows = np.minimum(unclipped_rows, end[:, None] - 1)
    matches: Numbers = (unclipped_rows < end[:, None]) & is_eligible[rows]
    for cells, criteria in varying_conditions:
        result_indices, (codes, low, high) = criteria.find_code_intervals(cells)
        row_codes = codes[rows[result_indices]]
        is_in_interval = (row_codes >= low[:, None]) & (row_codes < high[:, None])
        is_in_any_interval = np.zeros(rows.shape, bool)
        np.logical_or.at(is_in_any_interval, result_indices, is_in_interval)
        matches &= is_in_any_interval
    for cells, (operators, operands) in traced_conditions:
        comparison = COMPARISONS[operators[0]](cells.numbers[rows], operands.numbers[:, None])
        is_same_kind = cells.dense_kinds[rows] == operands.dense_kinds[:, None]
        matches = matches * np.where(is_same_kind, comparison * 1.0, float(operators[0] == "<>"))
    return rows, matches


def _build_query(
    rows: Index, start: Index, end: Index, conditions: Sequence[_Condition]
) -> tuple[Index, RangeQuery]:
    """Build an orthogonal range query over `rows`, with an axis for position and each condition.

    Results with the same range and criteria share an entry. Return each result's entry, and the
    query.
    """
    key_columns = [start, end]
    for _, (operators, operands) in conditions:
        key_columns.append(np.unique(operators, return_inverse=True)[1])
        key_columns += SortKeys(operands, needs_order=False).codes
    distinct_results, query_indices = factorize_rows(*key_columns)
    # Each entry is a union of boxes, and starts as one.
    box_entries = np.arange(len(distinct_results))
    positions = np.arange(max(end.max(), rows.max(initial=0) + 1))
    axes = [QueryAxis(positions, start[distinct_results], end[distinct_results])]
    for cells, criteria in conditions:
        interval_entries, intervals = criteria.take(distinct_results).find_code_intervals(cells)
        # Each box becomes one box for each interval of its entry's criterion.
        box_indices, interval_indices = expand_intervals(
            interval_entries.searchsorted(box_entries),
            interval_entries.searchsorted(box_entries, "right"),
        )
        box_entries = box_entries[box_indices]
        new_axis = intervals.take_boxes(interval_indices)
        other_axes = []
        for axis in (axis.take_boxes(box_indices) for axis in axes):
            if np.array_equal(axis.codes, new_axis.codes):
                # Two criteria on one range share an axis.
                low, high = np.maximum(axis.low, new_axis.low), np.minimum(axis.high, new_axis.high)
                new_axis = QueryAxis(new_axis.codes, low, high)
            else:
                other_axes.append(axis)
        axes = [*other_axes, new_axis]
    restricting_axes = [
        axis for axis in axes if axis.low.any() or (axis.high <= axis.codes.max()).any()
    ]
    query = RangeQuery(len(distinct_results), box_entries, rows, restricting_axes or axes[:1])
    return query_indices, query


def _resize_to_first(*ranges: Range) -> list[Range]:
    """Give all `ranges` the shape of the first, reduced so that none extends beyond its sheet."""
    corners = [reference.edges[:2] for reference in ranges]
    row_offset = reduce(np.minimum, [MAX_ROWS - top for top, _ in corners], ranges[0].height - 1)
    column_offset = reduce(
        np.minimum, [MAX_COLUMNS - left for _, left in corners], ranges[0].width - 1
    )
    return [
        reference.with_edges(top, left, top + row_offset, left + column_offset)
        for reference, (top, left) in zip(ranges, corners, strict=True)
    ]


@function("COUNTIF", *_RANGE_AND_CRITERION)
@function("COUNTIFS", *_RANGE_AND_CRITERION, repeated_parameter_count=2)
def countifs(*ranges_and_criteria: Range | Values) -> Values:
    """Return the number of cells that match all criteria."""
    matches = _MatchingRows(None, ranges_and_criteria)
    count = matches.count() + matches.unread_match_count
    return set_error_where(matches.has_shape_mismatch, Kind.VALUE, count)


@function("COUNTBLANK", ReferenceArgument())
def countblank(reference: Range) -> Values:
    """Return the number of cells that are blank or contain empty text."""
    return countifs(reference, make_scalar(""))


@function("SUMIFS", ReferenceArgument(), *_RANGE_AND_CRITERION, repeated_parameter_count=2)
def sumifs(sum_range: Range, *ranges_and_criteria: Range | Values) -> Values:
    """Return the sum of the numbers in the rows that match all criteria."""
    matches = _MatchingRows(sum_range, ranges_and_criteria)
    return matches.propagate_errors(matches.fold(np.add, 0.0))


@function("AVERAGEIFS", ReferenceArgument(), *_RANGE_AND_CRITERION, repeated_parameter_count=2)
def averageifs(average_range: Range, *ranges_and_criteria: Range | Values) -> Values:
    """Return the mean of the numbers in the rows that match all criteria."""
    matches = _MatchingRows(average_range, ranges_and_criteria)
    return matches.propagate_errors(divide(matches.fold(np.add, 0.0), matches.count()))


@function("SUMIF", *_RANGE_AND_CRITERION, ReferenceArgument(default=None), skips_empty=True)
def sumif(criteria_range: Range, criterion: Values, sum_range: Range | None) -> Values:
    """Return the sum of the cells that match a criterion, or of the corresponding cells."""
    criteria_range, sum_range = _resize_to_first(criteria_range, sum_range or criteria_range)
    return sumifs(sum_range, criteria_range, criterion)


@function("AVERAGEIF", *_RANGE_AND_CRITERION, ReferenceArgument(default=None), skips_empty=True)
def averageif(criteria_range: Range, criterion: Values, average_range: Range | None) -> Values:
    """Return the mean of the cells that match a criterion, or of the corresponding cells."""
    criteria_range, average_range = _resize_to_first(
        criteria_range, average_range or criteria_range
    )
    return averageifs(average_range, criteria_range, criterion)


def _find_extremum(combine: np.ufunc, identity: float, matches: _MatchingRows) -> Values:
    extremum = np.where(matches.count() > 0, matches.fold(combine, identity), 0.0)
    return matches.propagate_errors(extremum)


@function("MAXIFS", ReferenceArgument(), *_RANGE_AND_CRITERION, repeated_parameter_count=2)
def maxifs(max_range: Range, *ranges_and_criteria: Range | Values) -> Values:
    """Return the maximum in the rows that match all criteria, or 0 if there are none."""
    return _find_extremum(np.maximum, -np.inf, _MatchingRows(max_range, ranges_and_criteria))


@function("MINIFS", ReferenceArgument(), *_RANGE_AND_CRITERION, repeated_parameter_count=2)
def minifs(min_range: Range, *ranges_and_criteria: Range | Values) -> Values:
    """Return the minimum in the rows that match all criteria, or 0 if there are none."""
    return _find_extremum(np.minimum, np.inf, _MatchingRows(min_range, ranges_and_criteria))
