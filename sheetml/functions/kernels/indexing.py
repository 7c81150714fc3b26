"""Select cells, rows and columns of a range or an array by zero-based position."""

from functools import cached_property, partial

import numpy as np

from sheetml.array_types import Mask
from sheetml.autodiff import Numbers, Tracer, get_primal_value, is_tracing_literally, require_domain
from sheetml.autodiff.rules.indexing import DynamicGather, gather_dynamic
from sheetml.functions.padded_values import PaddedValues, map_padded
from sheetml.functions.partial_reads import read_available
from sheetml.functions.ranges import Position, Range, dereference, get_array_shape, require_uniform
from sheetml.functions.results import (
    SCALAR_SHAPE,
    apply_step_function,
    mask_to_errors,
    set_error_where,
)
from sheetml.grid import Kind, Values


def gather_cells(
    table: Range | Values, row: Numbers, column: Numbers, bounds_error: int = Kind.REF
) -> Values:
    """Return the value of `table` at each `row` and `column`, or `bounds_error` outside it."""
    traced_values = _try_gather_traced(table, row, column, bounds_error)
    if traced_values is not None:
        return traced_values
    row, column, is_outside = _check_bounds(table, row, column)
    if isinstance(table, Range):
        top, left, _, _ = table.edges
        values = table.read_cells(top + row, left + column, ~is_outside)
    else:
        if isinstance(table, PaddedValues):
            row = np.minimum(row, table.used_row_count)
            table = table.materialize_rows(table.used_row_count + 1)
        block_rows, block_columns, _, _ = np.indices((*table.shape[:2], 1, 1), sparse=True)
        values = table[block_rows, block_columns, row, column]
    return set_error_where(is_outside, bounds_error, values)


def index_table(
    table: Range | Values, row: Numbers, column: Numbers, bounds_error: int = Kind.REF
) -> Range | Values:
    """Index as `gather_cells` does, but None selects a whole axis, and a range gives a range."""
    height, width = get_array_shape(table)
    if row is None and np.all(height == 1):
        row = 0
    if column is None and np.all(width == 1):
        column = 0
    first_row = 0 if row is None else row
    first_column = 0 if column is None else column
    if any(np.shape(position)[2:] not in ((), (1, 1)) for position in (row, column)):
        # Excel has no nested arrays, so each selection gives its first value.
        return gather_cells(table, first_row, first_column, bounds_error)
    if isinstance(table, PaddedValues) and row is None:
        return map_padded(
            lambda rows: dereference(index_table(rows, None, column, bounds_error)), table
        )
    if isinstance(table, Values):
        rows = np.arange(height).reshape(-1, 1) if row is None else row
        columns = np.arange(width) if column is None else column
        return gather_cells(table, rows, columns, bounds_error)
    if row is not None and column is not None:
        traced_values = _try_gather_traced(table, row, column, bounds_error)
        if traced_values:
            return _TracedCellRange(table, row, column, traced_values)
    row_offset, column_offset, is_outside = _check_bounds(table, first_row, first_column)
    top, left, bottom, right = table.edges
    return table.with_edges(
        top + row_offset,
        left + column_offset,
        bottom if row is None else top + row_offset,
        right if column is None else left + column_offset,
        mask_to_errors(is_outside, bounds_error),
    )


def _check_bounds(table: Range | Values, row: Numbers, column: Numbers) -> tuple[Position, ...]:
    """Return `row` and `column` as valid integer offsets, and the mask of those outside `table`."""
    height, width = get_array_shape(table)
    row = np.asarray(row) + np.zeros(SCALAR_SHAPE)
    column = np.asarray(column) + np.zeros(SCALAR_SHAPE)
    is_row_inside = (row >= 0) & (row < height)
    is_column_inside = (column >= 0) & (column < width)
    return (
        np.where(is_row_inside, row, 0).astype(np.intp),
        np.where(is_column_inside, column, 0).astype(np.intp),
        ~(is_row_inside & is_column_inside),
    )


def _try_gather_traced(
    table: Range | Values, row: Numbers, column: Numbers, bounds_error: int
) -> Values | None:
    """Record a dynamic gather on the tape, if a position is traced and selects numbers."""
    if not isinstance(row, Tracer) and not isinstance(column, Tracer):
        return None
    if bounds_error == Kind.NA:
        # The tape cannot distinguish #N/A from other errors.
        _, _, is_outside = _check_bounds(table, get_primal_value(row), get_primal_value(column))
        if is_outside.any():
            return None
    height, width = get_array_shape(table)
    if isinstance(table, Range):
        bounds = table.clip_to_used().bounds
        source, is_missing = read_available(table.source, bounds)
        if is_missing is not None:
            return None
        top, left, _, _ = table.edges
        source_row, source_column = top - bounds.top + row, left - bounds.left + column
    elif table.shape[:2] == (1, 1):
        source, source_row, source_column = table[0, 0], row, column
    else:
        return None

    # One appended blank represents all the cells that were clipped.
    candidates = Values.concatenate([source.reshape(-1), Values.full((1,), None)], 0)
    is_read = (source_row < source.shape[0]) & (source_column < source.shape[1])
    is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    indices = np.where(is_read, source_row * source.shape[1] + source_column, source.size)
    indices = require_domain(is_inside, indices)
    is_literal = is_tracing_literally()
    is_numeric = candidates.dense_kinds <= (Kind.NUMBER if is_literal else Kind.BLANK)
    if (gather_dynamic(is_numeric * 1.0, get_primal_value(indices)) == 0).any():
        return None
    if is_literal:
        # This leaves a guard that no position selects another kind, whose NaN would be no error.
        np.asarray(apply_step_function(partial(_find_selected, ~is_numeric), indices))
    return Values(gather_dynamic(np.where(is_numeric, candidates.numbers, np.nan), indices))


def _find_selected(is_marked: Mask, indices: Numbers) -> Numbers:
    """Return 1 where `is_marked[indices]` is true, and 0 elsewhere, also for an index of NaN."""
    return (DynamicGather().evaluate(is_marked * 1.0, np.asarray(indices)) == 1) * 1.0


class _TracedCellRange(Range):
    """One cell at a traced position. Its value is traced, and `edges` concretizes the position."""

    def __init__(self, table: Range, row: Numbers, column: Numbers, values: Values) -> None:
        self.source, self.sheet = table.source, table.sheet
        self.height = self.width = 1
        self._table, self._row, self._column = table, row, column
        self._values = values

    @cached_property
    def edges(self) -> tuple[Position, ...]:  # type: ignore[override]
        row_offset, column_offset, _ = _check_bounds(self._table, self._row, self._column)
        top, left, _, _ = self._table.edges
        row, column = top + row_offset, left + column_offset
        return self._table.with_edges(row, column, row, column).edges

    def read_values(self) -> Values:
        return self._values


def is_row(vector: Range | Values) -> bool:
    """Test whether `vector` is horizontal. A single value counts as a column."""
    height, width = get_array_shape(vector)
    is_horizontal = (height == 1) & (width > 1)
    if np.any(is_horizontal) and np.any(height > 1):
        require_uniform(np.shape(height), np.shape(width))
    return bool(np.any(is_horizontal))
