"""Batch many copies of a graph into one, whose nodes concatenate the elements of all copies.

The copies may come from several graphs that apply the same operations to arrays of different sizes.
"""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.autodiff.graph import Node, Numbers, topological_sort
from sheetml.autodiff.rules.elementwise import Elementwise, select
from sheetml.autodiff.rules.indexing import (
    Concatenate,
    Gather,
    ReduceSum,
    SegmentSum,
    concatenate_flat,
)
from sheetml.autodiff.tracer import Tracer, apply_op

_BATCHABLE_OPS = Elementwise | Gather | SegmentSum | ReduceSum | Concatenate | None


def compute_graph_signature(outputs: Sequence[Node]) -> Hashable | None:
    """Compute a key that is equal for graphs that can share a batch; None if not batchable."""
    order = topological_sort(outputs)
    if not all(isinstance(node.op, _BATCHABLE_OPS) for node in order):
        return None
    node_indices = {node: index for index, node in enumerate(order)}
    node_signatures: Iterable[object] = (
        (
            node.op if isinstance(node.op, Elementwise) else type(node.op),
            *map(node_indices.get, node.inputs),
        )
        for node in order
    )
    return (*node_signatures, *map(node_indices.get, outputs))


class BatchedGraph:
    """`copy_counts[k]` copies of the graph with the outputs `graphs[k]`, all of one signature.

    `inputs` concatenates the inputs of all copies, and `outputs` does the same for each output.
    Nodes that depend only on constant elements of `inputs` are evaluated immediately, and are NaN
    wherever the sheet would give an error.

    In the methods, `nodes` has the corresponding node of each graph, and `sizes` a size for each.
    """

    def __init__(
        self, graphs: Sequence[Sequence[Node]], copy_counts: Sequence[int], inputs: Numbers
    ) -> None:
        self._copy_counts = copy_counts
        # By the node of the first graph.
        self._batched: dict[Node, Numbers] = {}
        # By the batched node.
        self._sizes: dict[Node, list[int]] = {}
        for nodes in zip(*map(topological_sort, graphs), strict=True):
            self._batched[nodes[0]] = inputs if nodes[0].op is None else self._batch_nodes(nodes)
        self.outputs = [self._get_batched(nodes) for nodes in zip(*graphs, strict=True)]

    def get_copy_indices(self, node: Node) -> Index:
        """Get the index of the copy that each element of the batched `node` belongs to."""
        return self.compute_copy_indices(self._sizes[node])

    def compute_copy_indices(self, sizes: Sequence[int]) -> Index:
        """Compute the copy of each element of a batched array that has `sizes` in the graphs."""
        return np.repeat(np.arange(sum(self._copy_counts)), np.repeat(sizes, self._copy_counts))

    def _batch_nodes(self, nodes: Sequence[Node]) -> Numbers:
        op, sizes = nodes[0].op, [node.size for node in nodes]
        # For each input of the operation, its node in each graph.
        inputs = list(zip(*(node.inputs for node in nodes), strict=True))
        batched_size = int(np.dot(sizes, self._copy_counts))
        if isinstance(op, Elementwise):
            operands = [self._broadcast(sources, sizes) for sources in inputs]
            for operand in operands:
                self._record_sizes(operand, sizes)
            result = apply_op(op, batched_size, *operands)
            return result if isinstance(result, Tracer) else _propagate_errors(op, result, operands)
        if isinstance(op, Concatenate):
            copy_indices = [
                self.compute_copy_indices([source.size for source in sources]) for sources in inputs
            ]
            order = np.argsort(np.concatenate(copy_indices), kind="stable")
            return concatenate_flat(list(map(self._get_batched, inputs)))[order]
        indices = [_get_index(node) for node in nodes]
        if isinstance(op, Gather):
            index = self._batch_indices(indices, [source.size for source in inputs[0]])
            return self._get_batched(inputs[0])[index]
        batched_sum = SegmentSum(self._batch_indices(indices, sizes), batched_size)
        return apply_op(batched_sum, batched_size, self._get_batched(inputs[0]))

    def _get_batched(self, nodes: Sequence[Node]) -> Numbers:
        if nodes[0].constant is not None:
            constants = (np.asarray(node.constant) for node in nodes)
            return np.concatenate(list(map(np.tile, constants, self._copy_counts, strict=True)))
        batched = self._batched[nodes[0]]
        self._record_sizes(batched, [node.size for node in nodes])
        return batched

    def _record_sizes(self, batched: Numbers, sizes: list[int]) -> None:
        if isinstance(batched, Tracer):
            self._sizes[batched.node] = sizes

    def _broadcast(self, nodes: Sequence[Node], sizes: list[int]) -> Numbers:
        """Batch `nodes` broadcast to `sizes`. A scalar constant that all share stays a scalar."""
        node_sizes, constant = [node.size for node in nodes], nodes[0].constant
        is_scalar_constant = constant is not None and max(node_sizes) == 1
        if is_scalar_constant and all(node.constant == constant for node in nodes):
            return constant
        if node_sizes == sizes:
            return self._get_batched(nodes)
        indices = [np.arange(size) % node.size for node, size in zip(nodes, sizes, strict=True)]
        return self._get_batched(nodes)[self._batch_indices(indices, node_sizes)]

    def _batch_indices(self, indices: Sequence[Index], sizes: Sequence[int]) -> Index:
        """Combine each graph's `indices` into an array of its size into one batched index."""
        batched_indices, offset = [], 0
        for index, size, copy_count in zip(indices, sizes, self._copy_counts, strict=True):
            batched_indices.append((offset + size * np.arange(copy_count)[:, None] + index).ravel())
            offset += size * copy_count
        return np.concatenate(batched_indices)


def _get_index(node: Node) -> Index:
    """Get the index of a gather or a sum. `ReduceSum` is a segment sum with a single segment."""
    if isinstance(node.op, Gather | SegmentSum):
        return node.op.index
    return np.zeros(node.inputs[0].size, np.intp)


def _propagate_errors(op: Elementwise, result: Array, inputs: Sequence[Array]) -> Array:
    """Replace errors by NaN. numpy recovers from an overflow, as in 1/(1+inf); a sheet does not."""
    is_error = ~np.isfinite(result)
    if op is not select:
        for values in inputs:
            is_error |= np.isnan(values)
    return np.where(is_error, np.nan, result)
