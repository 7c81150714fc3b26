"""Lookups in tables and vectors. A filled-down lookup builds one index for its whole block.

A vector is one row or column. Search results are zero-based positions, with NaN for no match.
"""

from enum import IntEnum
from functools import partial

import numpy as np

from sheetml.autodiff import (
    Numbers,
    Tracer,
    find_error_mask,
    get_primal_value,
    is_tracing_literally,
)
from sheetml.functions.errors import UnsupportedError
from sheetml.functions.kernels import search
from sheetml.functions.kernels.indexing import gather_cells, index_table, is_row
from sheetml.functions.parameters import (
    AnyValue,
    ArrayEvaluatedRange,
    Logical,
    Number,
    RangeOrArray,
    RawArgument,
    Uniform,
)
from sheetml.functions.ranges import (
    FormulaValue,
    Range,
    RangeUnion,
    dereference,
    get_array_shape,
    require_uniform,
)
from sheetml.functions.registry import function
from sheetml.functions.results import (
    SCALAR_SHAPE,
    align_arrays,
    make_error,
    select_values,
    set_error_where,
    to_values,
)
from sheetml.grid import Kind, Values

type _Table = Range | Values


class _MatchMode(IntEnum):
    NEXT_SMALLER = -1
    EXACT = 0
    NEXT_LARGER = 1
    WILDCARD = 2
    REGEX = 3


class _SearchMode(IntEnum):
    FIRST_TO_LAST = 1
    LAST_TO_FIRST = -1
    BINARY_ASCENDING = 2
    BINARY_DESCENDING = -2


_make_position = partial(Number, is_integer=True, domain_error=Kind.VALUE)
_MATCH_MODE = Uniform(Number(is_integer=True, default=0.0))
_SEARCH_MODE = Uniform(Number(is_integer=True, default=1.0))


def _get_vector(
    table: _Table, vector_index: Numbers, is_horizontal: bool, bounds_error: int = Kind.REF
) -> _Table:
    """Return the row of `table` at `vector_index` if `is_horizontal`, and otherwise the column."""
    if is_horizontal:
        return index_table(table, vector_index, None, bounds_error)
    return index_table(table, None, vector_index, bounds_error)


def _get_element(
    table: _Table, position: Numbers, vector_index: Numbers, is_horizontal: bool, bounds_error: int
) -> Values:
    """Return the element at `position` along the vector that `_get_vector` would select."""
    row, column = (vector_index, position) if is_horizontal else (position, vector_index)
    return gather_cells(table, row, column, bounds_error)


def _find_by_match_type(lookup_value: Values, vector: _Table, match_type: float) -> Numbers:
    """Search an ascending (1), descending (-1) or unsorted (0) vector. A blank never matches."""
    method: search.SearchMethod = search.search_exact
    if match_type:
        method = partial(search.search_approximate, sort_order=1 if match_type > 0 else -1)
    positions = search.find_positions(lookup_value, vector, method)
    if lookup_value.kinds is None:
        return positions
    return np.where(lookup_value.kinds == Kind.BLANK, np.nan, positions)


def _is_unmatched(positions: Numbers) -> Numbers:
    # A failed search is never traced.
    return np.isnan(get_primal_value(positions))


def _is_vector(table: _Table) -> Numbers:
    height, width = get_array_shape(table)
    return np.minimum(height, width) == 1


@function("MATCH", AnyValue(), RangeOrArray(), Uniform(Number(default=1.0)))
def match(lookup_value: Values, lookup_array: _Table, match_type: float) -> Values:
    """Return the position of a value in a row or column."""
    positions = _find_by_match_type(lookup_value, lookup_array, match_type)
    is_missing = _is_unmatched(positions) | ~_is_vector(lookup_array)
    return set_error_where(is_missing, Kind.NA, positions + 1)


def _look_up_in_table(
    lookup_value: Values, table: _Table, index_num: Numbers, is_sorted: bool, is_horizontal: bool
) -> Values:
    positions = _find_by_match_type(lookup_value, _get_vector(table, 0, is_horizontal), is_sorted)
    elements = _get_element(table, positions, index_num - 1, is_horizontal, Kind.REF)
    result = set_error_where(_is_unmatched(positions), Kind.NA, elements)
    if isinstance(table, Values) and table.shape[2:] == (1, 1):
        return set_error_where(table.dense_kinds == Kind.TEXT, Kind.VALUE, result)
    return result


_TABLE_LOOKUP_PARAMETERS = (
    AnyValue(),
    RangeOrArray(),
    _make_position(at_least=1),
    Uniform(Logical(default=True)),
)


@function("VLOOKUP", *_TABLE_LOOKUP_PARAMETERS)
def vlookup(
    lookup_value: Values, table_array: _Table, col_index_num: Numbers, range_lookup: bool
) -> Values:
    """Return a value from the row whose first cell matches a lookup value."""
    return _look_up_in_table(
        lookup_value, table_array, col_index_num, range_lookup, is_horizontal=False
    )


@function("HLOOKUP", *_TABLE_LOOKUP_PARAMETERS)
def hlookup(
    lookup_value: Values, table_array: _Table, row_index_num: Numbers, range_lookup: bool
) -> Values:
    """Return a value from the column whose first cell matches a lookup value."""
    return _look_up_in_table(
        lookup_value, table_array, row_index_num, range_lookup, is_horizontal=True
    )


@function("LOOKUP", AnyValue(), ArrayEvaluatedRange(), ArrayEvaluatedRange(default=None))
def lookup(lookup_value: Values, lookup_array: _Table, result_vector: _Table | None) -> Values:
    """Return the result for the last value in a sorted vector that is at most a lookup value."""
    height, width = get_array_shape(lookup_array)
    if np.any(width > height) and np.any((height >= width) & (height > 1)):
        require_uniform(np.shape(height), np.shape(width))
    is_horizontal = bool(np.any(width > height))
    positions = _find_by_match_type(lookup_value, _get_vector(lookup_array, 0, is_horizontal), 1)
    if result_vector is None:
        last_vector_index = np.minimum(height, width) - 1
        return _get_element(lookup_array, positions, last_vector_index, is_horizontal, Kind.NA)
    is_valid = _is_vector(result_vector)
    is_result_horizontal = is_row(result_vector)
    if isinstance(result_vector, Range):
        # Excel reads past the end of a result range that is too short.
        top, left, bottom, right = result_vector.edges
        last_position = np.maximum(height, width) - 1
        if is_result_horizontal:
            right = left + last_position
        else:
            bottom = top + last_position
        result_vector = result_vector.with_edges(top, left, bottom, right)
    result = _get_element(result_vector, positions, 0, is_result_horizontal, Kind.NA)
    return set_error_where(~is_valid, Kind.NA, result)


def _find_by_modes(
    lookup_value: Values, vector: _Table, match_mode: float, search_mode: float
) -> Numbers | None:
    """Search as XMATCH and XLOOKUP do. Return None if the modes are invalid."""
    if match_mode not in _MatchMode or search_mode not in _SearchMode:
        return None
    from_end = search_mode == _SearchMode.LAST_TO_FIRST
    method: search.SearchMethod
    if search_mode in (_SearchMode.BINARY_ASCENDING, _SearchMode.BINARY_DESCENDING):
        if match_mode in (_MatchMode.WILDCARD, _MatchMode.REGEX):
            return None
        sort_order = 1 if search_mode == _SearchMode.BINARY_ASCENDING else -1
        method = partial(search.search_binary, match_mode=int(match_mode), sort_order=sort_order)
    elif match_mode == _MatchMode.REGEX:
        # Imported here so that other lookups do not load the regular expression engine.
        from sheetml.functions.library.text.regex import matches_lookup_pattern

        method = partial(search.search_pattern, is_match=matches_lookup_pattern, from_end=from_end)
    elif match_mode in (_MatchMode.NEXT_SMALLER, _MatchMode.NEXT_LARGER):
        method = partial(search.search_nearest, match_mode=int(match_mode), from_end=from_end)
    elif not from_end and lookup_value.kinds is None:
        # `find_positions` can trace an exact search of numbers only if it is not a `partial`.
        method = search.search_exact
    else:
        allows_wildcards = match_mode == _MatchMode.WILDCARD
        method = partial(search.search_exact, from_end=from_end, allows_wildcards=allows_wildcards)
    return search.find_positions(lookup_value, vector, method)


@function("XMATCH", AnyValue(), ArrayEvaluatedRange(), _MATCH_MODE, _SEARCH_MODE, skips_empty=True)
def xmatch(
    lookup_value: Values, lookup_array: _Table, match_mode: float, search_mode: float
) -> Values:
    """Return the position of a value, or of the next smaller or larger one, in a row or column."""
    positions = _find_by_modes(lookup_value, lookup_array, match_mode, search_mode)
    if positions is None:
        return make_error(Kind.VALUE)
    result = set_error_where(_is_unmatched(positions), Kind.NA, positions + 1)
    return set_error_where(~_is_vector(lookup_array), Kind.VALUE, result)


@function(
    "XLOOKUP",
    AnyValue(),
    ArrayEvaluatedRange(),
    ArrayEvaluatedRange(),
    RawArgument(default=None),
    _MATCH_MODE,
    _SEARCH_MODE,
    skips_empty=True,
)
def xlookup(
    lookup_value: Values,
    lookup_array: _Table,
    return_array: _Table,
    if_not_found: FormulaValue | None,
    match_mode: float,
    search_mode: float,
) -> FormulaValue:
    """Return the row or column for a lookup value, or for the next smaller or larger one."""
    lookup_shape, return_shape = get_array_shape(lookup_array), get_array_shape(return_array)
    is_horizontal = is_row(lookup_array) or (
        np.all(lookup_shape[0] == 1) and np.any(return_shape[0] > 1)
    )
    axis = int(is_horizontal)
    is_compatible = _is_vector(lookup_array) & (lookup_shape[axis] == return_shape[axis])
    positions = _find_by_modes(lookup_value, lookup_array, match_mode, search_mode)
    if positions is None or not np.all(is_compatible):
        require_uniform(np.shape(is_compatible))
        return make_error(Kind.VALUE)
    result = _get_vector(return_array, positions, not is_horizontal, Kind.NA)
    is_unmatched = _is_unmatched(positions)
    if if_not_found is not None and isinstance(positions, Tracer) and is_tracing_literally():
        is_unmatched = find_error_mask(positions)
    if if_not_found is None or not is_unmatched.any():
        return result
    is_scalar_lookup = is_unmatched.shape[2:] == (1, 1)
    if is_scalar_lookup and is_unmatched.all():
        return if_not_found
    values, fallback = dereference(result), dereference(if_not_found)
    if is_scalar_lookup and values.shape[2:] != fallback.shape[2:]:
        require_uniform(is_unmatched.shape)
    lengths = zip(is_unmatched.shape[2:], fallback.shape[2:], strict=True)
    if any(1 < lookup_length < fallback_length for lookup_length, fallback_length in lengths):
        raise UnsupportedError(
            "XLOOKUP whose if_not_found is longer than its array of lookup values"
        )
    return select_values(is_unmatched, *align_arrays([fallback, values]))


@function(
    "INDEX",
    RawArgument(),
    _make_position(at_least=0),
    _make_position(at_least=0, default=None),
    Uniform(_make_position(at_least=1, default=1.0)),
)
def index(
    reference: FormulaValue, row_num: Numbers, column_num: Numbers | None, area_num: float
) -> FormulaValue:
    """Return the cell at a row and column of a range or array. 0 selects all rows or columns."""
    tables = reference if isinstance(reference, RangeUnion) else (reference,)
    if area_num > len(tables):
        return make_error(Kind.REF)
    table = tables[int(area_num) - 1]
    if column_num is None and is_row(table):
        row_num, column_num = np.ones(SCALAR_SHAPE), row_num
    elif column_num is None:
        if isinstance(table, Range) and np.any(table.width > 1):
            require_uniform(np.shape(table.width))
            return make_error(Kind.REF)
        column_num = np.zeros(SCALAR_SHAPE)
    result = _index_one_based(table, row_num, column_num)
    if isinstance(table, Values) and table.shape[2:] == (1, 1):
        # An error passed as the array takes precedence over a position out of range.
        is_error = table.dense_kinds >= Kind.ERROR
        if is_error.any():
            return select_values(is_error, table, to_values(result))
    return result


def _index_one_based(table: _Table, row_num: Numbers, column_num: Numbers) -> _Table:
    if isinstance(table, Range) and _is_zero_for_some_cells(row_num, column_num):
        # As in IF(n=0,0,INDEX(list,n)), where only some cells of the block select a whole vector.
        cell = _index_one_based(table, np.maximum(row_num, 1), np.maximum(column_num, 1))
        assert isinstance(cell, Range)
        positions = row_num, column_num, row_num, column_num
        edges = (
            np.where(position == 0, table_edge, cell_edge)
            for position, table_edge, cell_edge in zip(
                positions, table.edges, cell.edges, strict=True
            )
        )
        return cell.with_edges(*edges)
    height, width = get_array_shape(table)
    row, column = _to_zero_based(row_num, height), _to_zero_based(column_num, width)
    return index_table(table, row, column, Kind.REF)


def _is_zero_for_some_cells(*positions: Numbers) -> bool:
    """Test whether all `positions` are untraced scalars, and one is 0 in only part of the block."""
    return all(
        isinstance(position, np.ndarray) and position.shape[2:] in ((), (1, 1))
        for position in positions
    ) and any(position.any() and not position.all() for position in positions)


def _to_zero_based(position: Numbers, length: Numbers) -> Numbers | None:
    """Convert a position of INDEX for `index_table`, where None selects the whole axis."""
    if position.shape[2:] not in ((), (1, 1)) or np.all(length == 1):
        return np.maximum(position - 1, 0)
    if isinstance(position, Tracer) and not is_tracing_literally():
        # On the tape, position 0 is an error, from which the optimizer backtracks.
        return position - 1
    selects_all = np.asarray(position == 0)
    if selects_all.any() and not selects_all.all():
        require_uniform(selects_all.shape)
    return None if selects_all.all() else position - 1
