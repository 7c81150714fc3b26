"""Broadcast a function over an array of options or references, with one call for each element."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sheetml.functions.errors import UnsupportedError
from sheetml.functions.parameters import (
    EvaluationMode,
    Parameter,
    RangeOrArray,
    RawArgument,
    ReferenceArgument,
    Uniform,
)
from sheetml.functions.ranges import FormulaValue, dereference
from sheetml.functions.results import align_arrays, make_error
from sheetml.grid import Kind, Values


class ReferenceArray(Values):
    """The array of references that OFFSET and INDIRECT return for an array argument.

    Only a function such as N or SUMIF can read it. To any other use, its values are #VALUE!.
    """

    __slots__ = ("get_reference",)

    def __init__(self, compute: Callable[..., FormulaValue], *arguments: Any) -> None:
        """`compute` returns one reference from one element of each array among `arguments`."""
        array_shapes = [np.shape(argument)[2:] for argument in arguments]
        shape = np.broadcast_shapes((1, 1), *array_shapes)
        errors = make_error(Kind.VALUE).broadcast_to((1, 1, *shape))
        super().__init__(errors.numbers, errors.kinds)

        def get_reference(row: int, column: int) -> FormulaValue:
            elements = [
                _get_element(argument, row, column) if array_shape else argument
                for argument, array_shape in zip(arguments, array_shapes, strict=True)
            ]
            return compute(*elements)

        self.get_reference = get_reference


def _get_element(array: Any, row: int, column: int) -> Any:
    """Index each cell's array, broadcasting a single row or column."""
    row, column = row % array.shape[2], column % array.shape[3]
    return array[:, :, row : row + 1, column : column + 1]


def needs_broadcast_call(parameter: Parameter, argument: object) -> bool:
    """Test whether `argument` is an array of which `parameter` takes one element at a time."""
    if isinstance(argument, ReferenceArray) and parameter.evaluation_mode != EvaluationMode.VALUE:
        if not isinstance(parameter, ReferenceArgument | RangeOrArray | RawArgument):
            raise UnsupportedError("an array of references in place of an array of values")
        return True
    return (
        isinstance(parameter, Uniform)
        and isinstance(argument, Values)
        and argument.shape[2:] != (1, 1)
    )


def broadcast_call(
    call: Callable[[list[Any]], FormulaValue],
    parameters: Sequence[Parameter],
    arguments: Sequence[Any],
) -> Values:
    """Invoke `call` for each element of the array `arguments`; keep each result's first value."""
    arrays = {
        index: argument
        for index, (parameter, argument) in enumerate(zip(parameters, arguments, strict=True))
        if isinstance(argument, ReferenceArray)
        or (argument and parameter.evaluation_mode == EvaluationMode.VALUE)
    }
    arrays = dict(zip(arrays, align_arrays(list(arrays.values())), strict=True))
    array_shape = np.broadcast_shapes(*(array.shape[2:] for array in arrays.values()))
    results = []
    for row, column in np.ndindex(array_shape):
        elements = list(arguments)
        for index, array in arrays.items():
            takes_reference = parameters[index].evaluation_mode != EvaluationMode.VALUE
            if isinstance(array, ReferenceArray) and takes_reference:
                elements[index] = arguments[index].get_reference(row, column)
            else:
                elements[index] = _get_element(array, row, column)
        results.append(dereference(call(elements))[:, :, :1, :1])
    result_shape = np.broadcast_shapes(*{result.shape for result in results})
    stacked = Values.concatenate([result.broadcast_to(result_shape) for result in results], 2)
    return stacked.reshape(*result_shape[:2], *array_shape)
