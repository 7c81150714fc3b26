"""Vectorize functions of Python scalars, such as text functions, for which numpy has no kernel."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial, wraps
from math import isfinite
from typing import Any

import numpy as np

from sheetml.autodiff.trace import active_trace
from sheetml.functions.operators import make_checked_texts
from sheetml.functions.ranges import require_uniform
from sheetml.functions.results import MAX_TEXT_LENGTH, to_values
from sheetml.grid import ErrorValue, Scalar, Values

VALUE_ERROR = ErrorValue("#VALUE!")
NUM_ERROR = ErrorValue("#NUM!")
NA_ERROR = ErrorValue("#N/A")
CALC_ERROR = ErrorValue("#CALC!")

# Results are memoized if less than this fraction of a sample of the calls is distinct.
_MAX_DISTINCT_FRACTION = 0.95
_SAMPLE_SIZE = 1000


def vectorize_scalar(compute: Callable[..., Scalar]) -> Callable[..., Values]:
    """Make `compute`, a function of Python scalars, broadcast over arrays or `Values`."""

    @wraps(compute)
    def vectorized(*arguments: Any) -> Values:
        results, shape = _map_elements(compute, arguments, NUM_ERROR)
        return _collect_results(results).reshape(*shape)

    return vectorized


def vectorize_spilling(compute: Callable[..., Sequence[Sequence[Scalar]]]) -> Callable[..., Values]:
    """Vectorize as `vectorize_scalar` does, for a `compute` that returns rows of values."""

    @wraps(compute)
    def vectorized(*arguments: Any) -> Values:
        tables, shape = _map_elements(compute, arguments, [[NUM_ERROR]])
        if shape[2:] != (1, 1):
            # Excel has no nested arrays, and keeps the first value of each.
            return _collect_results([table[0][0] for table in tables]).reshape(*shape)
        table_shapes = {(len(table), len(table[0])) for table in tables}
        if len(table_shapes) > 1:
            require_uniform(shape)
        items = [item for table in tables for row in table for item in row]
        return _collect_results(items).reshape(*shape[:2], *table_shapes.pop())

    return vectorized


def _map_elements(
    compute: Callable[..., Any], arguments: Sequence[Any], error_result: object
) -> tuple[list[Any], tuple[int, ...]]:
    """Call `compute` for each element of the broadcast `arguments`; also return their shape."""
    arrays = np.broadcast_arrays(*map(_to_untraced_array, arguments))
    columns = [array.ravel().tolist() for array in arrays]
    if active_trace.get():
        compute = partial(_call_if_finite, compute, error_result)
    if len(columns[0]) > _SAMPLE_SIZE:
        distinct_calls = set(zip(*(column[:_SAMPLE_SIZE] for column in columns), strict=True))
        if len(distinct_calls) < _MAX_DISTINCT_FRACTION * _SAMPLE_SIZE:
            compute = lru_cache(None, typed=True)(compute)
    return list(map(compute, *columns, strict=True)), arrays[0].shape


def _call_if_finite(compute: Callable[..., Any], error_result: object, *arguments: Scalar) -> Any:
    """Return `error_result` for a non-finite argument, which is how the tape stores an error."""
    has_error = any(type(argument) is float and not isfinite(argument) for argument in arguments)
    return error_result if has_error else compute(*arguments)


def _to_untraced_array(argument: Any) -> Any:
    if isinstance(argument, Values):
        scalars = argument.with_numbers(np.asarray(argument.numbers)).to_scalars()
        return np.array(scalars, object).reshape(argument.shape)
    return np.asarray(argument)


def _collect_results(results: list[Any]) -> Values:
    types = set(map(type, results))
    if types == {str}:
        return make_checked_texts(np.array(results, object))
    if types <= {int, float} or types == {bool}:
        return to_values(np.array(results, bool if bool in types else float))
    return Values.from_scalars(VALUE_ERROR if _is_too_long(item) else item for item in results)


def _is_too_long(result: Scalar) -> bool:
    return isinstance(result, str) and len(result) > MAX_TEXT_LENGTH
