"""Operator fusion: rewrite a graph for faster evaluation, where no derivatives are needed.

A filled COUNTIF or SUMIF over a growing range is traced as a square of cells. These rules apply
its test once to each cell, and sum the square as one sparse matrix product.
"""

from collections.abc import Sequence

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.autodiff.graph import Node, Numbers, Op
from sheetml.autodiff.rules.elementwise import Elementwise, multiply
from sheetml.autodiff.rules.indexing import Gather, SegmentSum
from sheetml.autodiff.tracer import apply_op, as_node, as_numbers
from sheetml.autodiff.transforms.rewrite import rewrite_graph


class SparseProduct(Op):
    """A constant sparse matrix times a vector, or times a matrix with a column for each point."""

    def __init__(self, weights: Array, rows: Index, columns: Index, shape: tuple[int, int]) -> None:
        from scipy.sparse import csr_array

        # Explicit zeros stay, so that an error times 0 is still an error.
        self._matrix = csr_array((weights, (rows, columns)), shape)

    def evaluate(self, *inputs: Array) -> Array:
        product: Array = self._matrix @ inputs[0]
        return product


def fuse_operations(outputs: Sequence[Node]) -> list[Node]:
    """Build an equivalent graph, in which each `SegmentSum` is a `SparseProduct`."""
    return rewrite_graph(outputs, _replace_node)


def _replace_node(node: Node, inputs: Sequence[Numbers]) -> Numbers | None:
    sources = [as_node(numbers) for numbers in inputs]
    if isinstance(node.op, SegmentSum):
        return _fuse_segment_sum(node.op, sources[0])
    if isinstance(node.op, Elementwise):
        return _hoist_above_gather(node.op, sources)
    return None


def _hoist_above_gather(op: Elementwise, sources: Sequence[Node]) -> Numbers | None:
    """Turn `f(x[index], c)` into `f(x, c)[index]`, if `index` is longer than `x`."""
    traced_sources = [source for source in sources if source.constant is None]
    if len(traced_sources) != 1 or not isinstance((gather := traced_sources[0]).op, Gather):
        return None
    table = gather.inputs[0]
    arguments = [
        as_numbers(table) if source.constant is None else np.unique(source.constant)
        for source in sources
    ]
    pairs = zip(sources, arguments, strict=True)
    is_uniform = all(source is gather or argument.size == 1 for source, argument in pairs)
    if not is_uniform or table.size >= gather.size:
        return None
    return apply_op(gather.op, gather.size, apply_op(op, table.size, *arguments))


def _fuse_segment_sum(op: SegmentSum, source: Node) -> Numbers:
    """Absorb the gathers and the constant factors below `op` into its matrix."""
    weights, columns = np.ones(source.size), np.arange(source.size)
    while traced_sources := [node for node in source.inputs if node.constant is None]:
        factors = [node.constant for node in source.inputs if node.constant is not None]
        if isinstance(source.op, Gather):
            columns = source.op.index[columns]
        elif source.op is multiply and factors:
            weights = weights * np.broadcast_to(factors[0], source.size)[columns]
        else:
            break
        source = traced_sources[0]
        columns = columns % source.size
    product = SparseProduct(weights, op.index, columns, (op.size, source.size))
    return apply_op(product, op.size, as_numbers(source))
