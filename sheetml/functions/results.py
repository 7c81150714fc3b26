"""Build cell values from numpy results, and propagate Excel's error values."""

from collections.abc import Callable, Iterable, Sequence
from math import isfinite, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sheetml.array_types import Mask
from sheetml.autodiff import (
    Numbers,
    Tracer,
    find_error_mask,
    is_tracing_literally,
    mark_formula_result,
    require_domain,
)
from sheetml.autodiff.rules.elementwise import Elementwise
from sheetml.functions.errors import SplitBlockError, UnsupportedError
from sheetml.grid import ERROR_CODES, ErrorValue, Kind, Scalar, Values

# The error `Kind` at each position and 0 where there is no error, or None if there are no errors.
type ErrorKinds = NDArray[np.uint8] | None

SCALAR_SHAPE = (1, 1, 1, 1)
# A block is split if it would hold more values than this at once.
_MAX_BLOCK_VALUES = 4_000_000
MAX_ARRAY_SIZE = 60_000_000
MAX_TEXT_LENGTH = 32_767
# Up to this many comparisons of traced numbers go on the tape; beyond it they are concretized.
MAX_TRACED_COMPARISONS = 1_000_000


def make_scalar(value: Scalar) -> Values:
    return Values.full(SCALAR_SHAPE, value)


def make_error(kind: int) -> Values:
    return make_scalar(ErrorValue(ERROR_CODES[kind]))


def make_numbers(array: Numbers) -> Values:
    """Wrap `array`, with #NUM! for non-finite numbers. A traced array is not checked."""
    if isinstance(array, Tracer):
        return Values(mark_formula_result(array))
    # A finite sum shows that all terms are finite, without allocating a mask.
    if isfinite(array.item() if array.size == 1 else np.add.reduce(array, None)):
        return Values(array)
    is_error = ~np.isfinite(array)
    return Values(np.where(is_error, np.nan, array), is_error * np.uint8(Kind.NUM))


def make_booleans(array: Numbers) -> Values:
    return Values(array.astype(float), np.full(array.shape, Kind.BOOLEAN, np.uint8))


def make_texts(array: NDArray[Any]) -> Values:
    return Values(np.zeros(array.shape), np.full(array.shape, Kind.TEXT, np.uint8), array)


def to_values(result: Any) -> Values:
    """Convert numbers, booleans, texts or `Values` to four axes, by adding leading ones."""
    if not isinstance(result, Values):
        array = result if isinstance(result, Tracer) else np.asarray(result)
        if array.dtype == bool:
            result = make_booleans(array)
        elif array.dtype.kind in "OUT":  # Objects, or either of numpy's string types
            result = make_texts(array.astype(object))
        else:
            result = make_numbers(array if array.dtype == float else array.astype(float))
    missing_axes = SCALAR_SHAPE[len(result.shape) :]
    values: Values = result.reshape(*missing_axes, *result.shape) if missing_axes else result
    return values


def get_errors(values: Values) -> ErrorKinds:
    if values.kinds is None or values.kinds.max(initial=0) < Kind.ERROR:
        return None
    return np.where(values.kinds >= Kind.ERROR, values.kinds, np.uint8(0))


def find_first_array_error(values: Values) -> ErrorKinds:
    """Find the first error, in row-major order, in each cell's array."""
    errors = get_errors(values)
    if errors is None:
        return None
    flat_errors = errors.reshape(*errors.shape[:2], 1, -1)
    return np.take_along_axis(flat_errors, (flat_errors != 0).argmax(axis=3, keepdims=True), 3)


def get_type_mismatch_errors(argument: Values) -> ErrorKinds:
    """Return the result for an `argument` of the wrong type: its first error, or else #VALUE!."""
    value_error = np.full(SCALAR_SHAPE, Kind.VALUE, np.uint8)
    return merge_errors([find_first_array_error(argument), value_error])


def reduce_to_first_error(reduce_min: Callable[[Numbers], Numbers], values: Values) -> ErrorKinds:
    """Find the first error among each cell's part of `values`.

    `reduce_min` maps an array of the shape of `values` to the minimum of each cell's part.
    """
    errors = get_errors(values)
    if errors is None:
        return None
    # The index `errors.size` is a sentinel for no error.
    indices = np.where(errors, np.arange(errors.size).reshape(errors.shape), errors.size)
    first_indices = reduce_min(indices).astype(np.intp)
    first_errors: ErrorKinds = np.append(errors.ravel(), np.uint8(0))[first_indices]
    return first_errors


def mask_to_errors(is_error: Mask, kind: int) -> ErrorKinds:
    return is_error * np.uint8(kind) if is_error.any() else None


def merge_errors(error_arrays: Iterable[ErrorKinds]) -> ErrorKinds:
    """Select, at each position, the error of the first of `error_arrays` that has one."""
    merged = None
    for errors in error_arrays:
        if errors is not None:
            merged = errors if merged is None else np.where(merged, merged, errors)
    return merged


def apply_errors(values: Values, errors: ErrorKinds) -> Values:
    """Replace `values` by `errors` wherever there is one."""
    if errors is None:
        return values
    return select_values(errors != 0, Values(np.full(errors.shape, np.nan), errors), values)


def set_error_where(condition: Numbers, kind: int, result: Any) -> Values:
    """Convert `result` to values, with the error `kind` where `condition` is true."""
    values = to_values(result)
    if isinstance(condition, Tracer):
        numbers = require_domain(~condition, values.numbers)
        return values.broadcast_to(numbers.shape).with_numbers(numbers)
    if not np.any(condition):
        return values
    return select_values(np.asarray(condition), make_error(kind), values)


def select_values(condition: Numbers, if_true: Values, if_false: Values) -> Values:
    """Select elementwise, as `numpy.where` does."""
    has_texts = if_true.texts is not None or if_false.texts is not None
    is_traced = isinstance(condition, Tracer)
    if is_traced and (has_texts or (if_true.dense_kinds != if_false.dense_kinds).any()):
        # Only numbers are on the tape, so a choice between kinds must be concretized.
        concrete = select_values(np.asarray(condition), if_true, if_false)
        return set_error_where(find_error_mask(condition), Kind.NUM, concrete)
    numbers = np.where(condition, if_true.numbers, if_false.numbers)
    if if_true.kinds is None and if_false.kinds is None:
        return Values(numbers)
    if is_traced:
        return Values(numbers, np.broadcast_to(if_true.dense_kinds, numbers.shape))
    kinds = np.where(condition, if_true.dense_kinds, if_false.dense_kinds)
    if not kinds.any():
        return Values(numbers)
    if not has_texts:
        return Values(numbers, kinds)
    texts = [
        np.array(None) if branch.texts is None else branch.texts for branch in (if_true, if_false)
    ]
    return Values(numbers, kinds, np.broadcast_to(np.where(condition, *texts), kinds.shape))


def apply_step_function(compute: Callable[..., Any], *arguments: Numbers) -> Numbers:
    """Apply the piecewise constant `compute` as one tape operation, which needs no guards."""
    return Elementwise("step", compute, (None,) * len(arguments), category="step")(*arguments)


def materialize_errors(values: Values) -> Values:
    """Give non-finite traced numbers the kind #NUM!, for functions that inspect errors."""
    if not isinstance(values.numbers, Tracer):
        return values
    is_hidden_error = find_error_mask(values.numbers) & (values.dense_kinds < Kind.ERROR)
    return set_error_where(is_hidden_error, Kind.NUM, values) if is_hidden_error.any() else values


def materialize_errors_if_literal(values: Values) -> Values:
    """Materialize errors in a literal trace, for a function that skips or ignores them."""
    return materialize_errors(values).reshape(*values.shape) if is_tracing_literally() else values


def replace_blanks_with_zero(values: Values) -> Values:
    """Convert `values` to a formula's result, which is never blank."""
    if values.kinds is None or Kind.BLANK not in values.kinds:
        return values
    kinds = np.where(values.kinds == Kind.BLANK, np.uint8(Kind.NUMBER), values.kinds)
    return Values(values.numbers, kinds if kinds.any() else None, values.texts)


def check_size(shape: Sequence[int]) -> None:
    """Raise if values of the four-axis `shape` are too large. Call it before allocating them."""
    row_count, column_count, array_size = shape[0], shape[1], prod(shape[2:])
    if array_size > MAX_ARRAY_SIZE:
        raise UnsupportedError(f"an array of more than {MAX_ARRAY_SIZE:,} values")
    cell_count = row_count * column_count
    if array_size > 1 and cell_count > 1 and cell_count * array_size > _MAX_BLOCK_VALUES:
        axis = int(column_count > row_count)
        raise SplitBlockError(axis, max(1, _MAX_BLOCK_VALUES // (array_size * shape[1 - axis])))


def resize_array(values: Values, height: int, width: int) -> Values:
    """Truncate each cell's array or pad it with #N/A. A single row or column broadcasts."""
    for axis, target_length in ((2, height), (3, width)):
        length = values.shape[axis]
        if length > target_length:
            values = values[(slice(None),) * axis + (slice(target_length),)]
        elif 1 < length < target_length:
            padding_shape = list(values.shape)
            padding_shape[axis] = target_length - length
            padding = make_error(Kind.NA).broadcast_to(tuple(padding_shape))
            values = Values.concatenate([values, padding], axis)
    return values


def align_arrays(arguments: Sequence[Values]) -> Sequence[Values]:
    """Resize the `arguments` of an elementwise operation so that they broadcast together."""
    for values in arguments:
        if values.numbers.shape[2:] != (1, 1):
            break
    else:
        return arguments
    shape = [max(lengths) for lengths in zip(*(values.shape for values in arguments), strict=True)]
    check_size(shape)
    return [resize_array(values, shape[2], shape[3]) for values in arguments]
