"""Functions that slice, stack, flatten and wrap arrays."""

import numpy as np

from sheetml.functions.library.lookup.dynamic_arrays import to_truncated_list, transpose_if
from sheetml.functions.parameters import (
    ArrayArgument,
    ArrayEvaluatedRange,
    Logical,
    Number,
    Uniform,
    UniformArray,
)
from sheetml.functions.ranges import FormulaValue, Range, get_uniform_shape
from sheetml.functions.registry import function
from sheetml.functions.results import (
    apply_errors,
    check_size,
    find_first_array_error,
    make_error,
    materialize_errors,
)
from sheetml.grid import Kind, Values

# The axes of each cell's array, after the two axes of the block.
_ROW_AXIS = 2
_COLUMN_AXIS = 3

_OPTIONAL_COUNT = Uniform(Number(is_integer=True, default=None))
_PAD_WITH = UniformArray(default=None)


def _slice_array(array: Range | Values, rows: range, columns: range) -> FormulaValue:
    if not rows or not columns:
        return make_error(Kind.CALC)
    if isinstance(array, Values):
        return array[:, :, rows.start : rows.stop, columns.start : columns.stop]
    top, left, _, _ = array.edges
    return array.with_edges(top + rows[0], left + columns[0], top + rows[-1], left + columns[-1])


def _take_indices(length: int, count: float | None) -> range:
    if count is None:
        return range(length)
    return range(length)[: int(count)] if count >= 0 else range(length)[int(count) :]


def _drop_indices(length: int, count: float | None) -> range:
    if count is None:
        return range(length)
    return range(length)[int(count) :] if count >= 0 else range(length)[: int(count)]


@function("TAKE", ArrayEvaluatedRange(), _OPTIONAL_COUNT, _OPTIONAL_COUNT, skips_empty=True)
def take(array: Range | Values, rows: float | None, columns: float | None) -> FormulaValue:
    """Return the first rows and columns of an array or, for negative counts, the last."""
    height, width = get_uniform_shape(array)
    return _slice_array(array, _take_indices(height, rows), _take_indices(width, columns))


@function("DROP", ArrayEvaluatedRange(), _OPTIONAL_COUNT, _OPTIONAL_COUNT, skips_empty=True)
def drop(array: Range | Values, rows: float | None, columns: float | None) -> FormulaValue:
    """Return an array without its first rows and columns or, for negative counts, its last."""
    height, width = get_uniform_shape(array)
    return _slice_array(array, _drop_indices(height, rows), _drop_indices(width, columns))


def _choose_along_axis(array: Values, axis: int, vectors: tuple[Values, ...]) -> Values:
    """Select the positions listed in `vectors`, which count from 1, or from -1 at the end."""
    positions = [position for vector in vectors for position in to_truncated_list(vector)]
    is_in_range = all(1 <= abs(position) <= array.shape[axis] for position in positions)
    if not is_in_range or any(min(vector.shape) > 1 for vector in vectors):
        arguments = Values.concatenate([vector.reshape(1, 1, 1, -1) for vector in vectors], 3)
        return apply_errors(make_error(Kind.VALUE), find_first_array_error(arguments))
    indices = np.array([position - (position > 0) for position in positions], np.intp)
    return array[(slice(None),) * axis + (indices,)]


@function("CHOOSEROWS", ArrayArgument(), UniformArray(), repeated_parameter_count=1)
def chooserows(array: Values, *row_nums: Values) -> Values:
    """Return the specified rows of an array. Negative numbers count from the end."""
    return _choose_along_axis(array, _ROW_AXIS, row_nums)


@function("CHOOSECOLS", ArrayArgument(), UniformArray(), repeated_parameter_count=1)
def choosecols(array: Values, *column_nums: Values) -> Values:
    """Return the specified columns of an array. Negative numbers count from the end."""
    return _choose_along_axis(array, _COLUMN_AXIS, column_nums)


def _pad_axis(array: Values, axis: int, length: int, pad_with: Values | None = None) -> Values:
    """Extend `axis` of `array` to `length` with `pad_with`, by default #N/A."""
    shape = list(array.shape)
    shape[axis] = length
    check_size(shape)
    shape[axis] = length - array.shape[axis]
    if not shape[axis]:
        return array
    fill_value = make_error(Kind.NA) if pad_with is None else pad_with[:1, :1]
    return Values.concatenate([array, fill_value.broadcast_to(tuple(shape))], axis)


def _stack_arrays(arrays: tuple[Values, ...], stack_axis: int, pad_axis: int) -> Values:
    block_shape = np.broadcast_shapes(*(array.shape[:2] for array in arrays))
    max_length = max(array.shape[pad_axis] for array in arrays)
    check_size((*block_shape, max_length, sum(array.shape[stack_axis] for array in arrays)))
    padded_arrays = [
        _pad_axis(array.broadcast_to(block_shape + array.shape[2:]), pad_axis, max_length)
        for array in arrays
    ]
    return Values.concatenate(padded_arrays, stack_axis)


@function("VSTACK", ArrayArgument(), repeated_parameter_count=1)
def vstack(*arrays: Values) -> Values:
    """Return arrays stacked vertically."""
    return _stack_arrays(arrays, _ROW_AXIS, _COLUMN_AXIS)


@function("HSTACK", ArrayArgument(), repeated_parameter_count=1)
def hstack(*arrays: Values) -> Values:
    """Return arrays stacked horizontally."""
    return _stack_arrays(arrays, _COLUMN_AXIS, _ROW_AXIS)


@function("EXPAND", ArrayArgument(), _OPTIONAL_COUNT, _OPTIONAL_COUNT, _PAD_WITH, skips_empty=True)
def expand(
    array: Values, rows: float | None, columns: float | None, pad_with: Values | None
) -> Values:
    """Return an array padded to a given number of rows and columns."""
    for axis, length in ((_ROW_AXIS, rows), (_COLUMN_AXIS, columns)):
        if length is None:
            continue
        if length < array.shape[axis]:
            return make_error(Kind.VALUE)
        array = _pad_axis(array, axis, int(length), pad_with)
    return array


# Bit flags.
_IGNORE_BLANKS = 1
_IGNORE_ERRORS = 2
_FLATTEN_PARAMETERS = (
    UniformArray(),
    Uniform(Number(is_integer=True, at_least=0, at_most=3, domain_error=Kind.VALUE, default=0.0)),
    Uniform(Logical(default=False)),
)


@function("TOCOL", *_FLATTEN_PARAMETERS, skips_empty=True)
def tocol(array: Values, ignore: float, scan_by_column: bool) -> Values:
    """Return an array as one column, optionally without blanks (1), errors (2) or both (3)."""
    ignores_blanks = bool(int(ignore) & _IGNORE_BLANKS)
    ignores_errors = bool(int(ignore) & _IGNORE_ERRORS)
    if ignores_errors:
        array = materialize_errors(array)
    elements = transpose_if(array, scan_by_column).reshape(-1)
    kinds = elements.dense_kinds
    is_ignored = ((kinds == Kind.BLANK) & ignores_blanks) | ((kinds >= Kind.ERROR) & ignores_errors)
    return make_error(Kind.CALC) if is_ignored.all() else elements[~is_ignored].reshape(1, 1, -1, 1)


@function("TOROW", *_FLATTEN_PARAMETERS, skips_empty=True)
def torow(array: Values, ignore: float, scan_by_column: bool) -> Values:
    """Return an array as one row, optionally without blanks (1), errors (2) or both (3)."""
    return tocol(array, ignore, scan_by_column).reshape(1, -1)


_WRAP_PARAMETERS = UniformArray(), Uniform(Number(is_integer=True, at_least=1)), _PAD_WITH


@function("WRAPROWS", *_WRAP_PARAMETERS, skips_empty=True)
def wraprows(vector: Values, wrap_count: float, pad_with: Values | None) -> Values:
    """Return a row or column wrapped into rows of a given length."""
    if min(vector.shape) > 1:
        return make_error(Kind.VALUE)[0, 0]
    width = int(wrap_count)
    height = (vector.size + width - 1) // width
    padded = _pad_axis(vector.reshape(1, 1, 1, -1), _COLUMN_AXIS, height * width, pad_with)
    return padded.reshape(-1, width)


@function("WRAPCOLS", *_WRAP_PARAMETERS, skips_empty=True)
def wrapcols(vector: Values, wrap_count: float, pad_with: Values | None) -> Values:
    """Return a row or column wrapped into columns of a given length."""
    return wraprows(vector, wrap_count, pad_with).map_arrays(np.transpose)
