"""Reverse mode (backpropagation): vector-Jacobian products, built as further nodes of the graph."""

from collections.abc import Sequence

import numpy as np

from sheetml.array_types import Index
from sheetml.autodiff.graph import Node, Numbers, topological_sort
from sheetml.autodiff.rules.indexing import Gather, concatenate_flat, segment_sum
from sheetml.autodiff.tracer import as_node


def compute_vjp(output: Node, cotangent: Numbers, inputs: Sequence[Node]) -> list[Numbers]:
    """Build the gradient of `cotangent · output` for each of `inputs`, treated as independent."""
    dense_cotangents: dict[Node, list[Numbers]] = {output: [cotangent]}
    # Many cells may each gather a few elements of one long column. One scatter-add serves them all.
    sparse_cotangents: dict[Node, list[tuple[Index, Numbers]]] = {}

    def pop_cotangent(node: Node) -> Numbers | None:
        addends = dense_cotangents.pop(node, [])
        if gathers := sparse_cotangents.pop(node, None):
            index = np.concatenate([indices for indices, _ in gathers])
            elements = concatenate_flat([values for _, values in gathers])
            addends.append(segment_sum(elements, index, node.size))
        return sum(addends[1:], addends[0]) if addends else None

    with np.errstate(all="ignore"):
        for node in reversed(topological_sort([output], set(inputs))):
            if node.op is None or (cotangent := pop_cotangent(node)) is None:
                continue
            if isinstance(node.op, Gather):
                sparse_cotangents.setdefault(node.inputs[0], []).append((node.op.index, cotangent))
                continue
            for source, addend in zip(node.inputs, node.op.vjp(node, cotangent), strict=True):
                if addend is not None and source.constant is None:
                    dense_cotangents.setdefault(source, []).append(addend)
        gradients = []
        for node in inputs:
            gradient = pop_cotangent(node)
            gradients.append(np.zeros(node.size) if gradient is None else gradient)
        return gradients


def build_gradient(output: Node, variables: Node, weights: Numbers = None) -> Node:
    """Build the gradient of `weights · output`. The default `weights` are all 1."""
    weights = np.ones(output.size) if weights is None else weights
    return as_node(compute_vjp(output, weights, [variables])[0])
