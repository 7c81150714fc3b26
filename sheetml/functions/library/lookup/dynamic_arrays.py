"""Dynamic array functions that generate, filter and sort arrays."""

import numpy as np

from sheetml.array_types import Index
from sheetml.autodiff import Numbers
from sheetml.functions.coercion import to_logicals, to_numbers
from sheetml.functions.kernels.sort_keys import SortKeys, factorize_rows
from sheetml.functions.padded_values import align_padded
from sheetml.functions.parameters import (
    ArrayArgument,
    Logical,
    Number,
    RangeOrArray,
    RawArgument,
    Uniform,
    UniformArray,
)
from sheetml.functions.ranges import FormulaValue, Range, dereference, require_uniform
from sheetml.functions.registry import function
from sheetml.functions.results import apply_errors, check_size, find_first_array_error, make_error
from sheetml.grid import Kind, Values

_LENGTH = Uniform(Number(is_integer=True, at_least=0, domain_error=Kind.VALUE, default=1.0))
_FLAG = Uniform(Logical(default=False))
_SORT_ORDERS = {1, -1}


def transpose_if(array: Values, condition: bool) -> Values:
    return array.map_arrays(np.transpose) if condition else array


def to_truncated_list(array: Values) -> list[float]:
    """Truncate the elements of `array`, in row-major order; NaN for any that is not a number."""
    return list(np.trunc(np.asarray(to_numbers(array)[0])).ravel().tolist())


def argsort_rows(columns: list[Values], sort_orders: list[float]) -> Index:
    """Sort stably by `columns`, each ascending (1) or descending (-1). Blanks always sort last."""
    ranks = []
    for column, sort_order in zip(columns, sort_orders, strict=True):
        keys = SortKeys(column.reshape(-1))
        (codes,) = keys.codes
        ranks.append(np.where(codes == keys.blank_code, keys.code_count, codes * sort_order))
    return np.lexsort(ranks[::-1])


@function("SEQUENCE", _LENGTH, _LENGTH, Number(default=1.0), Number(default=1.0), skips_empty=True)
def sequence(rows: float, columns: float, start: Numbers, step: Numbers) -> Numbers | Values:
    """Return an array of evenly spaced numbers, filled row by row."""
    height, width = int(rows), int(columns)
    if not height or not width:
        return make_error(Kind.CALC)
    start, step = start[:, :, :1, :1], step[:, :, :1, :1]
    check_size((*np.broadcast_shapes(start.shape, step.shape)[:2], height, width))
    return start + step * np.arange(height * width * 1.0).reshape(height, width)


@function("FILTER", ArrayArgument(), ArrayArgument(), RawArgument(default=None), skips_empty=True)
def filter_(array: Values, include: Values, if_empty: FormulaValue | None) -> Values:
    """Return the rows or columns of an array for which a condition is true."""
    require_uniform(array.shape, include.shape)
    if padded := align_padded([array, include]):
        padded_array, padded_include = padded
        if not to_logicals(padded_include.fill_rows)[0].any():
            array, include = padded_array.used_rows, padded_include.used_rows
    array, include = array[0, 0], include[0, 0]
    by_column = include.shape != (array.shape[0], 1)
    if by_column and include.shape != (1, array.shape[1]) and include.size > 1:
        return make_error(Kind.VALUE)
    conditions, errors = to_logicals(include.reshape(1, 1, 1, -1))
    if errors is not None:
        first_error = find_first_array_error(Values(errors * np.nan, errors))
        return apply_errors(make_error(Kind.VALUE), first_error)
    is_included = np.broadcast_to(np.asarray(conditions).ravel(), array.shape[by_column])
    if not is_included.any():
        return make_error(Kind.CALC) if if_empty is None else dereference(if_empty)
    return array[:, is_included] if by_column else array[is_included]


@function(
    "SORT",
    UniformArray(),
    UniformArray(default=1.0),
    UniformArray(default=1.0),
    _FLAG,
    skips_empty=True,
)
def sort(array: Values, sort_index: Values, sort_order: Values, by_column: bool) -> Values:
    """Return an array with its rows sorted by given columns, or its columns by given rows."""
    rows = transpose_if(array, by_column)
    column_numbers = to_truncated_list(sort_index)
    sort_orders = to_truncated_list(sort_order)
    if len(sort_orders) == 1:
        sort_orders *= len(column_numbers)
    if (
        len(sort_orders) != len(column_numbers)
        or not all(1 <= number <= rows.shape[1] for number in column_numbers)
        or not set(sort_orders) <= _SORT_ORDERS
    ):
        return make_error(Kind.VALUE)
    permutation = argsort_rows([rows[:, int(number) - 1] for number in column_numbers], sort_orders)
    return transpose_if(rows[permutation], by_column)


@function(
    "SORTBY",
    UniformArray(),
    UniformArray(),
    Uniform(Number(is_integer=True, default=1.0)),
    repeated_parameter_count=2,
    skips_empty=True,
)
def sortby(array: Values, *keys_and_orders: Values | float) -> Values:
    """Return an array with its rows or columns sorted by other arrays."""
    keys = [argument for argument in keys_and_orders if isinstance(argument, Values)]
    sort_orders = [argument for argument in keys_and_orders if not isinstance(argument, Values)]
    by_column = keys[0].shape != (array.shape[0], 1)
    key_shape = (1, array.shape[1]) if by_column else (array.shape[0], 1)
    if any(key.shape != key_shape for key in keys) or not set(sort_orders) <= _SORT_ORDERS:
        return make_error(Kind.VALUE)
    permutation = argsort_rows(keys, sort_orders)
    return array[:, permutation] if by_column else array[permutation]


@function("UNIQUE", UniformArray(), _FLAG, _FLAG, skips_empty=True)
def unique(array: Values, by_column: bool, exactly_once: bool) -> Values:
    """Return the distinct rows or columns of an array, or those that occur exactly once."""
    rows = transpose_if(array, by_column)
    first_indices, inverse = factorize_rows(*SortKeys(rows, needs_order=False).codes[0].T)
    indices = np.sort(first_indices[np.bincount(inverse) == 1] if exactly_once else first_indices)
    return transpose_if(rows[indices], by_column) if indices.size else make_error(Kind.CALC)


# Bit flags.
_TRIM_LEADING = 1
_TRIM_TRAILING = 2
_TRIM_MODE = Uniform(
    Number(is_integer=True, at_least=0, at_most=3, domain_error=Kind.VALUE, default=3.0)
)


@function("TRIMRANGE", RangeOrArray(), _TRIM_MODE, _TRIM_MODE, skips_empty=True)
def trimrange(reference: Range | Values, trim_rows: float, trim_columns: float) -> FormulaValue:
    """Return a range without its leading (1), trailing (2) or all outer (3) blanks."""
    if isinstance(reference, Values):
        return reference
    require_uniform(*map(np.shape, reference.edges))
    is_filled = reference.clip_to_used().read_values().dense_kinds[0, 0] != Kind.BLANK
    if not is_filled.any():
        return make_error(Kind.REF) if trim_rows or trim_columns else reference
    edges = list(reference.edges)
    for axis, trim_mode in enumerate((int(trim_rows), int(trim_columns))):
        filled_positions = reference.edges[axis] + np.flatnonzero(is_filled.any(axis=1 - axis))
        if trim_mode & _TRIM_LEADING:
            edges[axis] = filled_positions[0]
        if trim_mode & _TRIM_TRAILING:
            edges[axis + 2] = filled_positions[-1]
    return reference.with_edges(*edges)
