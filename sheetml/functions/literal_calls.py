"""Function calls in a literal trace: error propagation, and opaque calls.

A body that needs concrete numbers leaves guards, which would hold for only one scenario of a batch.
A literal trace needs no derivatives, so it records such a call as one opaque operation, which calls
the untraced function on the whole batch.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff import Numbers, Trace, Tracer, find_error_mask
from sheetml.autodiff.rules.elementwise import Elementwise
from sheetml.functions.calendar.serial_dates import uses_1904
from sheetml.functions.context import EvaluationContext
from sheetml.functions.parameters import AnyValue, EvaluationMode, Number, Parameter
from sheetml.functions.ranges import FormulaValue, dereference
from sheetml.functions.registry import ExcelFunction
from sheetml.functions.results import apply_step_function, make_numbers
from sheetml.grid import Kind, Values

_QUIET_NAN_BITS = np.uint64(0x7FF8 << 48)

_propagate_nan = Elementwise(
    "propagate_nan",
    lambda result, argument: np.where(np.isnan(argument), argument, result),
    (None, None),
    "{1} if {1} != {1} else {0}",
)


def call_in_literal_trace(
    trace: Trace,
    function: ExcelFunction,
    parameters: Sequence[Parameter],
    arguments: Sequence[Any],
    context: EvaluationContext,
) -> FormulaValue:
    """Call `function`, and replace a numeric result that left guards by an opaque operation."""
    guard_count = len(trace.guards)
    result = function.call(parameters, arguments, context)
    needs_opaque_call = len(trace.guards) > guard_count and not function.needs_context
    operands = needs_opaque_call and _is_numeric(result) and _find_operands(parameters, arguments)
    if not operands:
        return _propagate_errors(parameters, arguments, result) if len(arguments) > 1 else result
    while len(trace.guards) > guard_count:
        trace.guards.popitem()
    call = partial(function.call, parameters, context=context)
    kernel = partial(_call_untraced, call, arguments, list(operands), uses_1904.get())
    return Values(apply_step_function(kernel, *operands.values()))


def _propagate_errors(
    parameters: Sequence[Parameter], arguments: Sequence[Any], result: FormulaValue
) -> FormulaValue:
    """Make a traced error in a scalar argument the result, even where the body ignores it."""
    for parameter, argument in zip(parameters, arguments, strict=True):
        accepts_errors = isinstance(parameter, AnyValue) and parameter.accepts_errors
        if parameter.evaluation_mode != EvaluationMode.VALUE or accepts_errors or argument is None:
            continue
        numbers = argument.numbers
        if isinstance(numbers, Tracer) and isinstance(parameter, Number):
            # This makes a number outside the parameter's domain an error.
            numbers, _ = parameter.prepare(argument)
        if not isinstance(numbers, Tracer):
            continue
        is_elementwise = argument.shape[2:] == (1, 1)
        if type(result) is Values and result.kinds is None and is_elementwise:
            result = Values(_propagate_nan(result.numbers, numbers))
        else:
            find_error_mask(numbers)
    return result


def _is_numeric(result: FormulaValue) -> bool:
    """Test whether `result` has a number, and otherwise only errors."""
    if type(result) is not Values:
        return False
    is_number = result.dense_kinds == Kind.NUMBER
    return bool(is_number.any() and (is_number | (result.dense_kinds >= Kind.ERROR)).all())


def _find_operands(
    parameters: Sequence[Parameter], arguments: Sequence[Any]
) -> Mapping[int, Numbers] | None:
    """Find the arguments that are not one constant, by index. None unless all are `Number`s."""
    operands = {}
    for index, (parameter, argument) in enumerate(zip(parameters, arguments, strict=True)):
        if argument is None:
            continue
        if parameter.evaluation_mode != EvaluationMode.VALUE or argument.shape[2:] != (1, 1):
            return None
        if isinstance(argument.numbers, Tracer) or argument.size > 1:
            if not isinstance(parameter, Number) or argument.kinds is not None:
                return None
            operands[index] = argument.numbers
    return operands


def _call_untraced(
    call: partial[FormulaValue],
    arguments: Sequence[Any],
    operand_indices: Sequence[int],
    is_1904: bool,
    *operands: Array,
) -> Array:
    """Invoke `call` with the elements of `operands` as the rows of a block."""
    arrays = np.broadcast_arrays(*operands)
    new_arguments = list(arguments)
    for index, array in zip(operand_indices, arrays, strict=True):
        new_arguments[index] = make_numbers(array.reshape(-1, 1, 1, 1))
    uses_1904.set(is_1904)
    result = dereference(call(new_arguments)).broadcast_to((arrays[0].size, 1, 1, 1))
    numbers: Array = result.numbers
    if result.kinds is not None:
        # The payload of the NaN gives each kind of error its own signature.
        tagged_nans = (_QUIET_NAN_BITS | result.kinds.astype(np.uint64)).view(float)
        numbers = np.where(result.kinds == Kind.NUMBER, numbers, tagged_nans)
    return numbers.reshape(arrays[0].shape)
