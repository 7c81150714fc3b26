"""LET, LAMBDA and the higher-order functions that call a LAMBDA."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sheetml import parallel
from sheetml.array_types import Index
from sheetml.functions.closures import Closure, LambdaArgument, map_closure
from sheetml.functions.context import EvaluationContext, LazyArgument
from sheetml.functions.kernels.indexing import index_table
from sheetml.functions.parameters import ArrayEvaluatedRange, Lazy, Number, RawArgument, Uniform
from sheetml.functions.ranges import FormulaValue, Range, RangeUnion, dereference, get_uniform_shape
from sheetml.functions.registry import function
from sheetml.functions.results import check_size, make_error, resize_array
from sheetml.grid import MAX_COLUMNS, MAX_ROWS, Kind, Values

_CALLS_PER_PROGRESS_REPORT = 1000


@function("LET", Lazy(), Lazy(), Lazy(), repeated_parameter_count=2)
def let(*arguments: LazyArgument) -> FormulaValue:
    """Return the result of a calculation in which names are bound to values."""
    bindings: dict[str, FormulaValue | None] = {}
    for name, value in zip(arguments[:-1:2], arguments[1::2], strict=False):
        if name.declared_name is None:
            return make_error(Kind.VALUE)
        bindings[name.declared_name.name] = value.bind(bindings).evaluate_as_array()
    return arguments[-1].bind(bindings).evaluate_as_result()


@function("LAMBDA", Lazy(), repeated_parameter_count=1)
def lambda_(*arguments: LazyArgument) -> Values:
    """Return a function of named parameters, which can be called or bound to a name."""
    *declarations, body = arguments
    parameters = [argument.declared_name for argument in declarations if argument.declared_name]
    names = [parameter.name for parameter in parameters]
    if len(set(names)) < len(declarations):
        return make_error(Kind.VALUE)

    def evaluate_body(values: Sequence[FormulaValue | None]) -> FormulaValue:
        bindings = dict.fromkeys(names) | dict(zip(names, values, strict=False))
        return body.bind(bindings).evaluate_as_array()

    required_count = max(
        (position for position, parameter in enumerate(parameters, 1) if not parameter.is_optional),
        default=0,
    )
    return Closure(evaluate_body, range(required_count, len(names) + 1), id(body.expression))


@function("ISOMITTED", Lazy())
def isomitted(argument: LazyArgument) -> bool:
    """Return whether the argument for a LAMBDA's parameter was omitted."""
    return argument.is_omitted


def _build_array(
    context: EvaluationContext,
    closure: Closure,
    shape: tuple[int, int],
    get_arguments: Callable[[Index, Index], Sequence[FormulaValue]],
) -> Values:
    """Call `closure` for each element of `shape`, with `get_arguments(row, column)`, from 0."""
    check_size((*context.area.shape, *shape))
    height, width = shape
    results, has_nested_array = map_closure(
        context, closure, height * width, lambda index: get_arguments(index // width, index % width)
    )
    if has_nested_array:
        return make_error(Kind.CALC)
    return results.reshape(*results.shape[:2], height, width)


def _broadcast_array(array: Range | Values, height: int, width: int) -> Range | Values:
    if get_uniform_shape(array) == (height, width):
        return array
    values = dereference(array)
    return resize_array(values, height, width).broadcast_to((*values.shape[:2], height, width))


@function(
    "MAP", ArrayEvaluatedRange(), RawArgument(), repeated_parameter_count=1, needs_context=True
)
def map_(context: EvaluationContext, *arguments: FormulaValue) -> Values:
    """Return a LAMBDA's result for each element of one or more arrays."""
    *inputs, closure = arguments
    arrays = [array for array in inputs if not isinstance(array, RangeUnion)]
    if not isinstance(closure, Closure) or len(arrays) < len(inputs):
        return make_error(Kind.VALUE)
    height, width = map(max, zip(*map(get_uniform_shape, arrays), strict=True))
    arrays = [_broadcast_array(array, height, width) for array in arrays]

    def get_elements(row: Index, column: Index) -> Sequence[FormulaValue]:
        return [index_table(array, row, column) for array in arrays]

    return _build_array(context, closure, (height, width), get_elements)


@function("BYROW", ArrayEvaluatedRange(), LambdaArgument(), needs_context=True)
def byrow(context: EvaluationContext, array: Range | Values, closure: Closure) -> Values:
    """Return a LAMBDA's result for each row of an array."""
    shape = get_uniform_shape(array)[0], 1
    return _build_array(context, closure, shape, lambda row, _: [index_table(array, row, None)])


@function("BYCOL", ArrayEvaluatedRange(), LambdaArgument(), needs_context=True)
def bycol(context: EvaluationContext, array: Range | Values, closure: Closure) -> Values:
    """Return a LAMBDA's result for each column of an array."""
    shape = 1, get_uniform_shape(array)[1]
    return _build_array(
        context, closure, shape, lambda _, column: [index_table(array, None, column)]
    )


def _make_length_parameter(max_length: int) -> Uniform:
    return Uniform(
        Number(
            is_integer=True, at_least=1, at_most=max_length, domain_error=Kind.VALUE, default=1.0
        )
    )


@function(
    "MAKEARRAY",
    _make_length_parameter(MAX_ROWS),
    _make_length_parameter(MAX_COLUMNS),
    LambdaArgument(),
    needs_context=True,
    skips_empty=True,
)
def makearray(context: EvaluationContext, rows: float, columns: float, closure: Closure) -> Values:
    """Return an array of a LAMBDA's results for each row and column number."""
    shape = int(rows), int(columns)
    return _build_array(
        context, closure, shape, lambda row, column: [Values(row + 1.0), Values(column + 1.0)]
    )


class _Fold(NamedTuple):
    """The arguments of REDUCE or SCAN."""

    initial_value: FormulaValue | None
    array: Range | Values
    closure: Closure

    def accumulate(self) -> Iterator[FormulaValue]:
        """Yield the accumulator after each element, in row-major order.

        Without an `initial_value`, the first element is the first accumulator.
        """
        accumulator, array, closure = self
        element: Range | Values
        for count, (row, column) in enumerate(np.ndindex(get_uniform_shape(array)), 1):
            if count % _CALLS_PER_PROGRESS_REPORT == 0:
                parallel.report_progress(f"Calling a LAMBDA: {count:,} values")
            if isinstance(array, Values):
                element = array[:, :, row : row + 1, column : column + 1]
            else:
                top, left = array.edges[0] + row, array.edges[1] + column
                element = array.with_edges(top, left, top, left)
            accumulator = element if accumulator is None else closure(accumulator, element)
            yield accumulator


def _parse_fold(arguments: Sequence[FormulaValue | None]) -> _Fold | None:
    """Return None if `arguments` are invalid. Of two arguments, the initial value is omitted."""
    initial_value, array, closure = (None, *arguments[:2]) if arguments[2] is None else arguments
    if not isinstance(closure, Closure) or array is None or isinstance(array, RangeUnion):
        return None
    return _Fold(initial_value, array, closure)


_FOLD_PARAMETERS = RawArgument(default=None), RawArgument(), RawArgument(default=None)


@function("REDUCE", *_FOLD_PARAMETERS, skips_empty=True)
def reduce_(*arguments: FormulaValue | None) -> FormulaValue:
    """Return the result of applying a LAMBDA to an accumulator and each element of an array."""
    fold = _parse_fold(arguments)
    final_accumulator = deque(fold.accumulate() if fold else (), maxlen=1)
    return final_accumulator[0] if final_accumulator else make_error(Kind.VALUE)


@function("SCAN", *_FOLD_PARAMETERS, skips_empty=True)
def scan(*arguments: FormulaValue | None) -> Values:
    """Return an array of the intermediate accumulators of REDUCE."""
    fold = _parse_fold(arguments)
    if fold is None:
        return make_error(Kind.VALUE)
    accumulators = list(map(dereference, fold.accumulate()))
    block_shape = np.broadcast_shapes(*{accumulator.shape[:2] for accumulator in accumulators})
    if any(accumulator.shape[2:] != (1, 1) for accumulator in accumulators):
        return make_error(Kind.CALC)
    elements = [accumulator.broadcast_to((*block_shape, 1, 1)) for accumulator in accumulators]
    return Values.concatenate(elements, 2).reshape(*block_shape, *get_uniform_shape(fold.array))
