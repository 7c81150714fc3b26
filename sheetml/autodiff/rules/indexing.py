"""Structural linear operations: gather, scatter-add, concatenation, sum and cumulative sum."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.autodiff.forward_mode import Matrix, Tangent, create_zeros, stack_rows, to_dense
from sheetml.autodiff.graph import Node, NodeEvaluator, Numbers, Op
from sheetml.autodiff.tracer import TRACING_RULES, apply_op, as_node, as_numbers


class LinearOp(Op):
    """A linear operation on one input. Its jvp is the same operation on the tangent's rows."""

    def is_linear(self, node: Node) -> bool:
        return True

    def jvp(
        self, node: Node, tangents: Sequence[Tangent | None], get_value: NodeEvaluator
    ) -> Tangent:
        assert tangents[0] is not None
        return Tangent.from_matrix(self.apply_to_tangent(tangents[0]))

    def apply_to_tangent(self, tangent: Tangent) -> Matrix:
        raise NotImplementedError


class Gather(LinearOp):
    """`x[index]` for a constant `index`. `selector` is the equivalent slice, if there is one."""

    def __init__(self, index: Index) -> None:
        self.index = index
        is_contiguous = index.size > 0 and bool((index[1:] - index[:-1] == 1).all())
        self.selector = slice(int(index[0]), int(index[-1]) + 1) if is_contiguous else index
        self._key = (int(index[0]), index.size) if is_contiguous else index.tobytes()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Gather) and self._key == other._key

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0][self.selector]

    def vjp(self, node: Node, cotangent: Numbers) -> list[Numbers]:
        return [segment_sum(cotangent, self.index, node.inputs[0].size)]

    def apply_to_tangent(self, tangent: Tangent) -> Matrix:
        return tangent.select_rows(self.selector)


@dataclass(frozen=True, eq=False)
class SegmentSum(LinearOp):
    """A scatter-add: element i of the input is added to element `index[i]` of the result."""

    index: Index
    size: int

    def evaluate(self, *inputs: Array) -> Array:
        return np.bincount(self.index, inputs[0], self.size).astype(float, copy=False)

    def vjp(self, node: Node, cotangent: Numbers) -> list[Numbers]:
        return [cotangent[self.index]]

    def apply_to_tangent(self, tangent: Tangent) -> Matrix:
        return tangent.sum_segments(self.index, self.size)


@dataclass(frozen=True, repr=False)
class ReduceSum(LinearOp):
    """The sum of all elements."""

    def evaluate(self, *inputs: Array) -> Array:
        return np.add.reduce(inputs[0], keepdims=True)

    def vjp(self, node: Node, cotangent: Numbers) -> list[Numbers]:
        return [np.broadcast_to(cotangent, (node.inputs[0].size,))]

    def apply_to_tangent(self, tangent: Tangent) -> Matrix:
        return tangent.sum_rows()


@dataclass(frozen=True, repr=False)
class CumulativeSum(LinearOp):
    """The cumulative sum along each row of `width` elements."""

    width: int

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].reshape(-1, self.width).cumsum(axis=1).ravel()

    def vjp(self, node: Node, cotangent: Numbers) -> list[Numbers]:
        return [apply_op(self, node.size, cotangent[::-1])[::-1]]

    def apply_to_tangent(self, tangent: Tangent) -> Matrix:
        columns = to_dense(tangent.matrix).T
        return columns.reshape(len(columns), -1, self.width).cumsum(axis=2).reshape(columns.shape).T


@dataclass(frozen=True, repr=False)
class Concatenate(Op):
    """The concatenated inputs. `offsets` has the start of each, and then the total size."""

    offsets: tuple[int, ...]

    def is_linear(self, node: Node) -> bool:
        return True

    def evaluate(self, *inputs: Array) -> Array:
        return np.concatenate(inputs)

    def vjp(self, node: Node, cotangent: Numbers) -> list[Numbers]:
        return [cotangent[start:stop] for start, stop in pairwise(self.offsets)]

    def jvp(
        self, node: Node, tangents: Sequence[Tangent | None], get_value: NodeEvaluator
    ) -> Tangent:
        _, prototype = next(tangent for tangent in tangents if tangent).terms[0]
        matrices = [
            tangent.matrix if tangent else create_zeros(source.size, prototype)
            for source, tangent in zip(node.inputs, tangents, strict=True)
        ]
        return Tangent.from_matrix(stack_rows(matrices))


def _convert_positions(positions: Array, size: int) -> tuple[Index, Mask]:
    """Convert `positions` to indices below `size`, and a mask of those that were in bounds."""
    is_in_bounds = (positions >= 0) & (positions < size)
    return np.where(is_in_bounds, positions, 0).astype(np.intp), is_in_bounds


@dataclass(frozen=True, repr=False)
class DynamicGather(Op):
    """`table[positions]`, where `positions` is an input too; NaN for a position out of bounds."""

    def evaluate(self, *inputs: Array) -> Array:
        table, positions = inputs
        index, is_in_bounds = _convert_positions(positions, table.size)
        return np.where(is_in_bounds, table[index], np.nan)

    def vjp(self, node: Node, cotangent: Numbers) -> list[Numbers | None]:
        table, positions = node.inputs
        scatter_add = DynamicScatterAdd(table.size)
        return [apply_op(scatter_add, table.size, cotangent, as_numbers(positions)), None]

    def jvp(
        self, node: Node, tangents: Sequence[Tangent | None], get_value: NodeEvaluator
    ) -> Tangent | None:
        table, positions = node.inputs
        index, is_in_bounds = _convert_positions(get_value(positions), table.size)
        if tangents[0] is None:
            return None
        return Tangent(node.size, [(is_in_bounds.astype(float), tangents[0].select_rows(index))])


@dataclass(frozen=True, repr=False)
class DynamicScatterAdd(Op):
    """The transpose of `DynamicGather`: `values[i]` is added to element `positions[i]`."""

    size: int

    def evaluate(self, *inputs: Array) -> Array:
        values, positions = inputs
        index, is_in_bounds = _convert_positions(positions, self.size)
        return np.bincount(index, np.where(is_in_bounds, values, 0.0), self.size).astype(float)

    def vjp(self, node: Node, cotangent: Numbers) -> list[Numbers | None]:
        return [gather_dynamic(cotangent, as_numbers(node.inputs[1])), None]

    def jvp(
        self, node: Node, tangents: Sequence[Tangent | None], get_value: NodeEvaluator
    ) -> Tangent | None:
        index, is_in_bounds = _convert_positions(get_value(node.inputs[1]), self.size)
        if tangents[0] is None:
            return None
        masked = Tangent(len(index), tangents[0].scale_terms(is_in_bounds.astype(float)))
        return Tangent.from_matrix(masked.sum_segments(index, self.size))


def gather_dynamic(table: Numbers, positions: Numbers) -> Numbers:
    """Index the flattened `table` by integer-valued `positions`, which may be traced."""
    return apply_op(DynamicGather(), positions.size, table, positions).reshape(positions.shape)


def segment_sum(numbers: Numbers, index: Index, size: int) -> Numbers:
    """Trace `numpy.bincount(index, numbers, size)`. `index` is ignored if `size` is 1."""
    return apply_op(ReduceSum() if size == 1 else SegmentSum(index, size), size, numbers)


def concatenate_flat(arrays: Sequence[Numbers]) -> Numbers:
    """Flatten and concatenate `arrays`, which may have any shapes."""
    if len(arrays) == 1:
        return np.reshape(arrays[0], -1)
    offsets = (0, *accumulate(np.size(array) for array in arrays))
    return apply_op(Concatenate(offsets), offsets[-1], *arrays)


def _gather(source: Node, index: Index) -> Node:
    gather = Gather(index)
    if isinstance(gather.selector, slice) and index.size == source.size:
        return source
    return as_node(apply_op(gather, index.size, as_numbers(source)))


def _narrow_source(source: Node, positions: Index) -> tuple[Node, Index]:
    """Replace a concatenation by its input that contains all `positions`, if there is one.

    So the constant columns of a table that also holds coefficients stay constant.
    """
    if positions.size == 0:
        return as_node(np.zeros(0)), positions
    while isinstance(source.op, Concatenate):
        offsets = source.op.offsets
        input_index = int(np.searchsorted(offsets, positions.min(), side="right")) - 1
        if positions.max() >= offsets[input_index + 1]:
            break
        source, positions = source.inputs[input_index], positions - offsets[input_index]
    return source, positions


# These are not numpy functions. `Tracer` looks them up, as it cannot import this module.
TRACING_RULES.update(gather=_gather, narrow=_narrow_source)
