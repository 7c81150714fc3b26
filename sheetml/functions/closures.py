"""The closures that LAMBDA returns, and vectorized calls of them.

A call evaluates a whole block, as any function does. MAP and related functions put their elements
on a block axis of length 1, so that they too need only one call.
"""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np

from sheetml.array_types import Index, Mask
from sheetml.functions.context import EvaluationContext
from sheetml.functions.errors import SplitBlockError, UnsupportedError
from sheetml.functions.parameters import EvaluationMode, Parameter
from sheetml.functions.partial_reads import collect_blocked
from sheetml.functions.ranges import FormulaValue, dereference
from sheetml.functions.results import SCALAR_SHAPE, ErrorKinds, get_type_mismatch_errors, make_error
from sheetml.grid import Kind, Values

MAX_CALL_DEPTH = 1024
# A branching recursion can take exponential time at a small depth.
MAX_RECURSIVE_CALLS = 50_000
# Enough frames for `MAX_CALL_DEPTH` calls of a simple LAMBDA. More could overflow a 2 MB stack.
_PYTHON_RECURSION_LIMIT = 18_000


@dataclass(frozen=True)
class CallStack:
    """The state of the closure calls in progress.

    `is_active` marks the cells and mapped elements that took the branches leading here. Without
    it, those that have reached the base case of a recursion would keep recursing with the others.
    """

    is_active: Mask
    closure_ids: frozenset[int] = frozenset()
    depth: int = 0
    recursion_counter: Iterator[int] = field(default_factory=itertools.count)

    @property
    def is_recursive(self) -> bool:
        return self.depth > len(self.closure_ids)


active_call_stack: ContextVar[CallStack | None] = ContextVar("active_call_stack", default=None)


def _get_call_stack() -> CallStack:
    return active_call_stack.get() or CallStack(np.ones(SCALAR_SHAPE, bool))


@contextmanager
def use_call_stack(call_stack: CallStack) -> Iterator[None]:
    token = active_call_stack.set(call_stack)
    try:
        # In a call, an axis may hold mapped elements instead of the block's cells.
        with collect_blocked(None):
            yield
    finally:
        active_call_stack.reset(token)


class Closure(Values):
    """A function as a value. To any use other than a call, it is #CALC!."""

    __slots__ = ("_body", "_closure_id", "argument_counts")

    def __init__(
        self,
        body: Callable[[Sequence[FormulaValue | None]], FormulaValue],
        argument_counts: range,
        closure_id: int,
    ) -> None:
        """Closures of the same LAMBDA expression must have the same `closure_id`."""
        error = make_error(Kind.CALC)
        super().__init__(error.numbers, error.kinds)
        self._body = body
        self.argument_counts = argument_counts
        self._closure_id = closure_id

    def __call__(self, *arguments: FormulaValue | None) -> FormulaValue:
        """Call the closure. None is an omitted argument."""
        if len(arguments) not in self.argument_counts:
            return make_error(Kind.VALUE)
        outer = _get_call_stack()
        if outer.depth >= MAX_CALL_DEPTH:
            raise UnsupportedError(
                f"a LAMBDA that calls itself more than {MAX_CALL_DEPTH:,} levels deep"
            )
        closure_ids = outer.closure_ids | {self._closure_id}
        inner = CallStack(outer.is_active, closure_ids, outer.depth + 1, outer.recursion_counter)
        if inner.is_recursive:
            if next(inner.recursion_counter) >= MAX_RECURSIVE_CALLS:
                raise UnsupportedError(
                    f"a LAMBDA that makes more than {MAX_RECURSIVE_CALLS:,} calls"
                )
            sys.setrecursionlimit(max(sys.getrecursionlimit(), _PYTHON_RECURSION_LIMIT))
        with use_call_stack(inner):
            return self._body(arguments)


class LambdaArgument(Parameter):
    """Passes a `Closure`. Any other argument is #VALUE!, and the function is not called."""

    evaluation_mode: ClassVar[EvaluationMode] = EvaluationMode.ARRAY

    def prepare(self, argument: FormulaValue) -> tuple[Closure | None, ErrorKinds]:
        if isinstance(argument, Closure):
            return argument, None
        return None, get_type_mismatch_errors(dereference(argument))


def get_batch_shape(context: EvaluationContext) -> tuple[int, ...]:
    """Return the four-axis shape of the block, including the elements that are being mapped."""
    return np.broadcast_shapes((*context.area.shape, 1, 1), _get_call_stack().is_active.shape)


class MapResult(NamedTuple):
    values: Values  # (block rows, block columns, element count, 1); each result's first value
    has_nested_array: bool


def map_closure(
    context: EvaluationContext,
    closure: Closure,
    element_count: int,
    get_arguments: Callable[[Index], Sequence[FormulaValue]],
) -> MapResult:
    """Call `closure` for `element_count` elements, in as few vectorized calls as possible.

    `get_arguments` returns the arguments for a four-axis array of element indices.
    """
    batch_shape, outer = get_batch_shape(context), _get_call_stack()
    if 1 not in batch_shape[:2]:
        raise SplitBlockError(int(batch_shape[1] < batch_shape[0]))
    element_axis = batch_shape.index(1)
    index_shape = (-1, 1, 1, 1) if element_axis == 0 else (1, -1, 1, 1)
    chunks = []
    has_nested_array = False
    start, chunk_length = 0, element_count
    while start < element_count:
        indices = np.arange(start, min(element_count, start + chunk_length)).reshape(index_shape)
        is_active = outer.is_active & np.ones(indices.shape, bool)
        try:
            with use_call_stack(replace(outer, is_active=is_active)):
                result = dereference(closure(*get_arguments(indices)))
        except SplitBlockError as split:
            if split.axis != element_axis or split.length >= chunk_length:
                raise
            chunk_length = split.length
            continue
        has_nested_array |= result.shape[2:] != (1, 1)
        result = result[:, :, :1, :1].broadcast_to(np.broadcast_shapes(batch_shape, indices.shape))
        chunks.append(result.map_arrays(lambda array: np.swapaxes(array, element_axis, 2)))
        start += indices.size
    return MapResult(Values.concatenate(chunks, 2), has_nested_array)
