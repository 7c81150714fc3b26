"""GROUPBY and PIVOTBY: an aggregate of the values in each group of rows.

A total depth is the number of levels that get a total: 1 for the grand total, 2 to add the first
field's subtotals. If it is negative, totals precede their groups. A sort order lists 1-based column
numbers, counting the fields and then the values; a negative number sorts in descending order.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Index
from sheetml.functions.closures import Closure
from sheetml.functions.coercion import to_logicals
from sheetml.functions.errors import UnsupportedError
from sheetml.functions.kernels.sort_keys import SortKeys
from sheetml.functions.library.lookup.dynamic_arrays import argsort_rows, to_truncated_list
from sheetml.functions.parameters import Number, RawArgument, Uniform, UniformArray
from sheetml.functions.ranges import FormulaValue, dereference, require_uniform
from sheetml.functions.registry import function
from sheetml.functions.results import apply_errors, find_first_array_error, make_error
from sheetml.grid import Kind, Values


class _FieldHeaders(IntEnum):
    NONE = 0
    HIDDEN = 1
    GENERATED = 2
    SHOWN = 3


class _RelativeTo(IntEnum):
    COLUMN_TOTAL = 0
    ROW_TOTAL = 1
    GRAND_TOTAL = 2


_HEADERS_IN_INPUT = _FieldHeaders.HIDDEN, _FieldHeaders.SHOWN
_HEADERS_IN_OUTPUT = _FieldHeaders.GENERATED, _FieldHeaders.SHOWN


def _make_option(minimum: int, maximum: int, default: float | None) -> Uniform:
    return Uniform(
        Number(
            is_integer=True,
            at_least=minimum,
            at_most=maximum,
            domain_error=Kind.VALUE,
            default=default,
        )
    )


_FIELD_HEADERS = _make_option(0, 3, None)
_TOTAL_DEPTH = _make_option(-255, 255, 1.0)
_OPTIONAL_ARRAY = UniformArray(default=None)


class _Group(NamedTuple):
    labels: Values  # (field count,)
    rows: Index


@dataclass(frozen=True)
class _Aggregator:
    """Applies `closure` to groups of rows. `rows` excludes the header and filtered rows."""

    values: Values
    rows: Index
    closure: Closure

    @classmethod
    def from_arguments(
        cls,
        values: Values,
        closure: FormulaValue,
        field_headers: float | None,
        filter_array: Values | None,
        *field_arrays: Values,
    ) -> _Aggregator | None:
        """Return None if the arguments are invalid or their heights differ."""
        if dereference(closure).size > 1:
            raise UnsupportedError("GROUPBY or PIVOTBY with several functions at once")
        height = values.shape[0]
        if field_headers is None:
            has_header = values.dense_kinds[:2, 0].tolist() == [Kind.TEXT, Kind.NUMBER]
        else:
            has_header = field_headers in _HEADERS_IN_INPUT
        is_included, errors = to_logicals(filter_array or Values(np.ones((height, 1))))
        if not isinstance(closure, Closure) or errors is not None:
            return None
        if is_included.shape != (height, 1) or any(
            fields.shape[0] != height for fields in field_arrays
        ):
            return None
        first_row = int(has_header)
        return cls(values, first_row + np.flatnonzero(np.asarray(is_included)[first_row:]), closure)

    def aggregate(self, rows: Index, column: int, total_rows: Index | None = None) -> Values:
        """Aggregate `rows` of one column of the values.

        A function of two arguments, such as PERCENTOF, also receives `total_rows`, by default all.
        """
        if not rows.size:
            return Values.from_scalars([""])
        selections = [rows]
        if 1 not in self.closure.argument_counts:
            selections.append(self.rows if total_rows is None else total_rows)
        arguments = (self.values[indices, column].reshape(1, 1, -1, 1) for indices in selections)
        result = dereference(self.closure(*arguments))
        require_uniform(result.shape)
        return (result if result.size == 1 else make_error(Kind.CALC)).reshape(1)

    def find_groups(
        self, fields: Values, total_depth: float, sort_order: Values | None
    ) -> list[_Group] | None:
        """List the groups and totals in output order; None if an option is out of range."""
        depth, field_count = int(abs(total_depth)), fields.shape[1]
        sort_columns = to_truncated_list(sort_order) if sort_order else []
        column_count = field_count + self.values.shape[1]
        if depth > field_count or not all(
            1 <= abs(number) <= column_count for number in sort_columns
        ):
            return None
        (codes,) = SortKeys(fields, needs_order=False).codes

        def iter_groups(rows: Index, level: int) -> Iterator[_Group]:
            """Yield the groups within `rows`, which agree in their first `level` fields."""
            total_labels = [""] * (field_count - level)
            if level == 0:
                total_labels[0] = "Grand Total" if depth > 1 else "Total"
            labels = Values.concatenate(
                [fields[rows[0], :level], Values.from_scalars(total_labels)], 0
            )
            is_output = level < depth or level == field_count
            if is_output and total_depth < 0:
                yield _Group(labels, rows)
            if level < field_count:
                subgroups = _split_by_code(rows, codes[rows, level])
                for subgroup in self._sort_groups(subgroups, fields, level, sort_columns):
                    yield from iter_groups(subgroup, level + 1)
            if is_output and total_depth >= 0:
                yield _Group(labels, rows)

        return list(iter_groups(self.rows, 0))

    def _sort_groups(
        self, groups: list[Index], fields: Values, level: int, sort_columns: Sequence[float]
    ) -> list[Index]:
        """Sort by the aggregates that `sort_columns` selects, and then by the field at `level`."""
        keys: list[Values] = []
        sort_orders: list[float] = []
        for number in sort_columns:
            value_column = int(abs(number)) - fields.shape[1] - 1
            if value_column >= 0:
                aggregates = [self.aggregate(rows, value_column) for rows in groups]
                keys.append(Values.concatenate(aggregates, 0))
                sort_orders.append(np.sign(number))
        keys.append(fields[[rows[0] for rows in groups], level])
        sort_orders.append(-1.0 if -(level + 1) in sort_columns else 1.0)
        return [groups[index] for index in argsort_rows(keys, sort_orders)]


def _split_by_code(rows: Index, codes: Index) -> list[Index]:
    order = np.argsort(codes, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(codes[order])) + 1)


def _build_header_row(array: Values, prefix: str, field_headers: float | None) -> Values:
    if field_headers == _FieldHeaders.SHOWN:
        return array[:1]
    headers = (f"{prefix} {column + 1}" for column in range(array.shape[1]))
    return Values.from_scalars(headers).reshape(1, -1)


def _make_argument_error(closure: FormulaValue) -> Values:
    """Return the error that was passed instead of a function, or else #VALUE!."""
    errors = None if isinstance(closure, Closure) else find_first_array_error(dereference(closure))
    return apply_errors(make_error(Kind.VALUE), errors)


def _build_output_rows(
    groups: Sequence[_Group], aggregate_row: Callable[[Index], list[Values]]
) -> list[Values]:
    return [
        Values.concatenate([group.labels, *aggregate_row(group.rows)], 0).reshape(1, -1)
        for group in groups
    ]


@function(
    "GROUPBY",
    UniformArray(),
    UniformArray(),
    RawArgument(),
    _FIELD_HEADERS,
    _TOTAL_DEPTH,
    _OPTIONAL_ARRAY,
    _OPTIONAL_ARRAY,
    _make_option(0, 1, 0.0),
    skips_empty=True,
)
def groupby(
    row_fields: Values,
    values: Values,
    closure: FormulaValue,
    field_headers: float | None,
    total_depth: float,
    sort_order: Values | None,
    filter_array: Values | None,
    is_table_relationship: float,
) -> Values:
    """Return an aggregate of values for each distinct combination of row fields, with totals."""
    if is_table_relationship and sort_order and row_fields.shape[1] > 1:
        raise UnsupportedError("GROUPBY that sorts its fields as a table")
    aggregator = _Aggregator.from_arguments(
        values, closure, field_headers, filter_array, row_fields
    )
    if not aggregator or not aggregator.rows.size:
        return _make_argument_error(closure)
    groups = aggregator.find_groups(row_fields, total_depth, sort_order)
    if not groups:
        return make_error(Kind.VALUE)
    columns = range(values.shape[1])
    output_rows = _build_output_rows(
        groups, lambda rows: [aggregator.aggregate(rows, column) for column in columns]
    )
    if field_headers in _HEADERS_IN_OUTPUT:
        headers = (
            _build_header_row(row_fields, "Row Field", field_headers),
            _build_header_row(values, "Value", field_headers),
        )
        output_rows.insert(0, Values.concatenate(headers, 1))
    return Values.concatenate(output_rows, 0)


@function(
    "PIVOTBY",
    UniformArray(),
    UniformArray(),
    UniformArray(),
    RawArgument(),
    _FIELD_HEADERS,
    _TOTAL_DEPTH,
    _OPTIONAL_ARRAY,
    _TOTAL_DEPTH,
    _OPTIONAL_ARRAY,
    _OPTIONAL_ARRAY,
    _make_option(0, 4, 0.0),
    skips_empty=True,
)
def pivotby(
    row_fields: Values,
    column_fields: Values,
    values: Values,
    closure: FormulaValue,
    field_headers: float | None,
    row_total_depth: float,
    row_sort_order: Values | None,
    column_total_depth: float,
    column_sort_order: Values | None,
    filter_array: Values | None,
    relative_to: float,
) -> Values:
    """Return a pivot table that aggregates values by row fields and column fields."""
    value_count = values.shape[1]
    shows_headers = field_headers in _HEADERS_IN_OUTPUT
    if relative_to > _RelativeTo.GRAND_TOTAL:
        raise UnsupportedError("PIVOTBY relative to a parent's total")
    has_multiple_subtotals = value_count > 1 and abs(column_total_depth) > 1
    if column_fields.shape[1] > 1 and (shows_headers or has_multiple_subtotals):
        raise UnsupportedError("PIVOTBY with headers or subtotals over several column fields")
    aggregator = _Aggregator.from_arguments(
        values, closure, field_headers, filter_array, row_fields, column_fields
    )
    if not aggregator or not aggregator.rows.size:
        return _make_argument_error(closure)
    row_groups = aggregator.find_groups(row_fields, row_total_depth, row_sort_order)
    column_groups = aggregator.find_groups(column_fields, column_total_depth, column_sort_order)
    if not row_groups or not column_groups:
        return make_error(Kind.VALUE)
    column_masks = [np.isin(np.arange(values.shape[0]), group.rows) for group in column_groups]
    if value_count > 1 and column_total_depth:
        # Excel leaves the total empty if there are several columns of values.
        column_masks[0 if column_total_depth < 0 else -1][:] = False

    def aggregate_row(rows: Index) -> list[Values]:
        aggregates: list[Values] = []
        for group, is_member in zip(column_groups, column_masks, strict=True):
            total_rows = {
                _RelativeTo.COLUMN_TOTAL: group.rows,
                _RelativeTo.ROW_TOTAL: rows,
                _RelativeTo.GRAND_TOTAL: aggregator.rows,
            }[_RelativeTo(int(relative_to))]
            aggregates += (
                aggregator.aggregate(rows[is_member[rows]], column, total_rows)
                for column in range(value_count)
            )
        return aggregates

    corner = Values.full((column_fields.shape[1], row_fields.shape[1]), "")
    labels = [group.labels.reshape(-1, 1) for group in column_groups for _ in range(value_count)]
    header_blocks = [[corner, *labels]]
    if shows_headers:
        column_header = _build_header_row(column_fields, "Column Field", field_headers)
        row_header = _build_header_row(row_fields, "Row Field", field_headers)
        value_headers = [_build_header_row(values, "Value", field_headers)] * len(column_groups)
        header_blocks.insert(0, [corner, column_header, Values.full((1, len(labels) - 1), "")])
        header_blocks.append([row_header, *value_headers])
    header_rows = [Values.concatenate(blocks, 1) for blocks in header_blocks]
    return Values.concatenate([*header_rows, *_build_output_rows(row_groups, aggregate_row)], 0)
