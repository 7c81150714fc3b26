"""Aggregates over the records of a database range that match a criteria range."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sheetml.array_types import Mask
from sheetml.functions.coercion import to_texts
from sheetml.functions.context import EvaluationContext
from sheetml.functions.errors import UnsupportedError
from sheetml.functions.kernels.criteria import Criteria, match_criterion
from sheetml.functions.kernels.sort_keys import SortKeys, factorize_rows
from sheetml.functions.parameters import AnyValue, ReferenceArgument
from sheetml.functions.partial_reads import PartialSource
from sheetml.functions.ranges import Range, require_uniform
from sheetml.functions.registry import find_function, function
from sheetml.functions.results import apply_errors, make_error, make_scalar, to_values
from sheetml.grid import Cell, FormulaKind, Kind, Scalar, Values


def _read_table(reference: Range) -> Values:
    """Read the used cells of `reference` as a 2-D array."""
    require_uniform(*map(np.shape, reference.edges))
    height, width = reference.compute_used_shape()
    # One blank row represents all the unused rows.
    return reference.truncate(height + 1, width).read_values()[0, 0]


def _get_headers(table: Values) -> list[str]:
    return [text.lower() for text in to_texts(table[0])[0]]


class _Database:
    """A range of records with a header row. Only the cells that are read need to be calculated."""

    def __init__(self, reference: Range) -> None:
        self._source = PartialSource(reference.source)
        self._table = _read_table(reference.with_source(self._source))
        self._require_calculated(np.s_[0])
        self.headers = _get_headers(self._table)
        self.record_count = self._table.shape[0] - 1

    def _require_calculated(self, index: Any) -> None:
        """Raise `UnknownPrecedentError` if any cell of `self._table[index]` has no value yet."""
        for error in self._source.errors:
            is_required = np.zeros(self._table.shape, bool)
            is_required[index] = True
            height, width = error.area.shape
            restricted_error = error.restrict(is_required[:height, :width])
            if restricted_error.is_missing.any():
                raise restricted_error

    def read_column(self, column: int, is_selected: Mask) -> Values:
        """Read one column of the selected records."""
        index = np.flatnonzero(is_selected) + 1, column
        self._require_calculated(index)
        return self._table[index]


def _match_field_criterion(criterion: Values, cells: Values) -> Mask:
    text = criterion.item()
    is_text = Criteria.parse(criterion).operands.dense_kinds[0] == Kind.TEXT
    # Unlike in COUNTIF, text without an operator matches as a prefix.
    is_prefix = is_text and not str(text).startswith(("<", "=", ">"))
    return match_criterion(make_scalar(f"{text}*") if is_prefix else criterion, cells)


def _match_computed_criterion(context: EvaluationContext, cell: Cell, record_count: int) -> Mask:
    """Evaluate the formula in `cell`, which refers to the first record, for each record."""
    formula = context.source.workbook.sheets[cell.sheet].find_formula(cell)
    if not formula:
        results = context.source.read(cell.area)[:, 0]
    elif formula.kind == FormulaKind.FILL:
        area = cell.area._replace(bottom=cell.row + record_count - 1)
        results = context.evaluate_refilled(formula, area)[:, 0]
    else:
        raise UnsupportedError("a computed criterion that is an array formula")
    return np.asarray((results.numbers != 0) & (results.dense_kinds < Kind.TEXT))


def _select_records(context: EvaluationContext, database: _Database, criteria: Range) -> Mask:
    """Find the records that match all the criteria in at least one row of `criteria`.

    A criterion whose header is not a field of `database` is a computed criterion.
    """
    table = _read_table(criteria)
    is_match = np.ones(
        (table.shape[0] - 1, database.record_count), bool
    )  # (criteria rows, records)
    for column, header in enumerate(_get_headers(table)):
        for row in np.flatnonzero(table.dense_kinds[1:, column] != Kind.BLANK).tolist():
            criterion = table[row + 1 : row + 2, column]
            if not header or header not in database.headers:
                sheet, top, left, _, _ = criteria.bounds
                cell = Cell(sheet, top + row + 1, left + column)
                is_match[row] &= _match_computed_criterion(context, cell, database.record_count)
            elif criterion.item() != "" and is_match[row].any():
                cells = database.read_column(database.headers.index(header), is_match[row])
                candidates = np.flatnonzero(is_match[row])
                is_match[row, candidates] = _match_field_criterion(criterion, cells)
    return np.asarray(is_match.any(axis=0))


def _read_field(
    database: _Database, field: Scalar, is_selected: Mask, is_field_optional: bool
) -> Values | None:
    """Read `field`, a header or a column number, of the selected records; None if it is invalid."""
    if field is None and is_field_optional:
        return Values(np.ones(np.count_nonzero(is_selected)))
    if isinstance(field, str) and field.lower() in database.headers:
        return database.read_column(database.headers.index(field.lower()), is_selected)
    if isinstance(field, float | bool) and 1 <= field < len(database.headers) + 1:
        return database.read_column(int(field) - 1, is_selected)
    return None


def _get_single_value(values: Values) -> Values:
    if values.size == 1:
        return values
    return make_error(Kind.NUM if values.size else Kind.VALUE)


def _make_aggregator(function_name: str) -> Callable[[Values], Values]:
    """Wrap the worksheet function `function_name` so that it treats values as a range's cells."""

    def aggregate(values: Values) -> Values:
        # Two blanks make an array of any input, so that its text is not coerced to a number.
        cells = Values.concatenate([values, Values.full((1, 1, 1, 2), None)], 3)
        excel_function = find_function(function_name)
        assert excel_function is not None
        sample, errors = excel_function.parameters[0].prepare([cells])
        return apply_errors(to_values(excel_function.body(sample)), errors)

    return aggregate


def _declare_database_function(
    name: str,
    description: str,
    aggregate: Callable[[Values], Values],
    is_field_optional: bool = False,
) -> None:
    def body(
        context: EvaluationContext, database_range: Range, field: Values, criteria: Range
    ) -> Values:
        database = _Database(database_range)
        require_uniform(*map(np.shape, criteria.edges))
        if database_range.height < 2 or criteria.height < 2:
            return make_error(Kind.VALUE)
        is_selected = _select_records(context, database, criteria)
        fields = field.reshape(-1)
        distinct_indices, inverse = factorize_rows(*SortKeys(fields, needs_order=False).codes)
        columns = (
            _read_field(database, distinct_field, is_selected, is_field_optional)
            for distinct_field in fields[distinct_indices].to_scalars()
        )
        results = [
            make_error(Kind.VALUE) if column is None else aggregate(column.reshape(1, 1, 1, -1))
            for column in columns
        ]
        return Values.concatenate(results, 0)[inverse].reshape(*field.shape)

    body.__doc__ = f"Return the {description} of a field in the records that match the criteria."
    function(name, ReferenceArgument(), AnyValue(), ReferenceArgument(), needs_context=True)(body)


_declare_database_function("DGET", "single value", _get_single_value)
_declare_database_function("DSUM", "sum", _make_aggregator("SUM"))
_declare_database_function("DPRODUCT", "product", _make_aggregator("PRODUCT"))
_declare_database_function("DAVERAGE", "mean", _make_aggregator("AVERAGE"))
_declare_database_function("DMIN", "minimum", _make_aggregator("MIN"))
_declare_database_function("DMAX", "maximum", _make_aggregator("MAX"))
_declare_database_function(
    "DCOUNT", "count of numbers", _make_aggregator("COUNT"), is_field_optional=True
)
_declare_database_function(
    "DCOUNTA", "count of non-blank cells", _make_aggregator("COUNTA"), is_field_optional=True
)
_declare_database_function("DVAR", "sample variance", _make_aggregator("VAR"))
_declare_database_function("DVARP", "population variance", _make_aggregator("VARP"))
_declare_database_function("DSTDEV", "sample standard deviation", _make_aggregator("STDEV"))
_declare_database_function("DSTDEVP", "population standard deviation", _make_aggregator("STDEVP"))
