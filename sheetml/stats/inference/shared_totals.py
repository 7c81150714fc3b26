"""Group the rows that share a total: by which changes cancel, and by which cells they read."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.autodiff import Node
from sheetml.autodiff.graph import topological_sort
from sheetml.autodiff.rules import elementwise as ops
from sheetml.autodiff.rules.indexing import Concatenate, Gather, SegmentSum
from sheetml.autodiff.rules.linalg import MatMul
from sheetml.optimize import find_connected_components

# A total is fixed if it changes by less than this fraction of its addends' absolute changes.
FIXED_TOTAL_TOLERANCE = 1e-10


def group_by_fixed_total(
    changes: Array, rows: Index, find_linked_rows: Callable[[], Index | None]
) -> Index | None:
    """Label the smallest groups of `rows` whose `changes` cancel; None if they do not overall.

    A group is a run of adjacent rows, or a set from `find_linked_rows` if those are smaller.
    """
    tolerance = FIXED_TOTAL_TOLERANCE * np.abs(changes).sum()
    if not abs(changes.sum()) < tolerance:
        return None
    is_changing = np.bincount(rows, np.abs(changes)) > 0
    ends_group = is_changing & (np.abs(np.bincount(rows, changes).cumsum()) < tolerance)
    preceding_group_counts: Index = ends_group.cumsum() - ends_group
    labels = preceding_group_counts.clip(max=max(int(ends_group.sum()) - 1, 0))[rows]
    if ends_group.sum() < is_changing.sum() and (linked_labels := find_linked_rows()) is not None:
        candidates = np.unique(linked_labels[rows], return_inverse=True)[1]
        are_fixed = (np.abs(np.bincount(candidates, changes)) < tolerance).all()
        if are_fixed and len(np.unique(candidates[changes != 0])) > labels.max() + 1:
            return candidates
    return labels


class RowLinks(NamedTuple):
    """The component of each term, and of each element of the nodes that hold rows, or -1."""

    term_labels: Index
    node_labels: dict[Node, Index]


def link_rows(terms: Node, min_column_size: int) -> RowLinks:
    """Label the elements of `terms` so that those that read a common calculated row are equal.

    The labels are the connected components of a graph whose vertices are the elements of the nodes
    that hold rows, which are those of at least `min_column_size` elements and their dependents.
    Other nodes hold coefficients, which all rows may read; their elements have the vertex -1.
    """
    vertices: dict[Node, Index] = {}
    edges: list[tuple[Index, Index]] = []
    vertex_count = 0

    def create_vertices(count: int) -> Index:
        nonlocal vertex_count
        vertex_count += count
        return np.arange(vertex_count - count, vertex_count)

    def connect(sources: Index, targets: Index) -> None:
        sources, targets = np.broadcast_arrays(sources, targets)
        is_edge = (sources >= 0) & (targets >= 0) & (sources != targets)
        edges.append((sources[is_edge], targets[is_edge]))

    for node in topological_sort([terms]):
        is_column = node.size >= min_column_size
        if node.op is None or not (is_column or any(source in vertices for source in node.inputs)):
            continue
        inputs = [vertices.get(source, np.full(source.size, -1)) for source in node.inputs]
        if isinstance(node.op, Gather | Concatenate):
            vertices[node] = np.asarray(node.op.evaluate(*inputs), np.intp)  # type: ignore[arg-type]
        elif isinstance(node.op, ops.Elementwise):
            inputs, is_constant = _mask_unread_inputs(node, inputs)
            merged = reduce(np.maximum, inputs)
            for source in inputs:
                connect(source, merged)
            new_vertices = np.where(is_constant | (not is_column), -1, create_vertices(node.size))
            vertices[node] = np.where(merged >= 0, merged, new_vertices)
        else:
            vertices[node] = create_vertices(node.size)
            for input_vertices, output_indices in _list_reads(node, inputs):
                connect(input_vertices, vertices[node][output_indices])
    outputs = create_vertices(terms.size)
    connect(outputs, vertices.get(terms, outputs))
    labels = np.append(find_connected_components(vertex_count, [_build_incidence(edges)]), -1)
    return RowLinks(labels[outputs], {node: labels[indices] for node, indices in vertices.items()})


def _build_incidence(edges: list[tuple[Index, Index]]) -> tuple[Index, Index]:
    """Convert `edges` to the edge and vertex indices of a sparse incidence matrix."""
    sources, targets = map(np.concatenate, zip(*edges, strict=True))
    return np.tile(np.arange(len(sources)), 2), np.concatenate([sources, targets])


def _mask_unread_inputs(node: Node, inputs: list[Index]) -> tuple[list[Index], Mask]:
    """Set to -1 the input vertices that a constant factor of 0 or a constant condition masks.

    Also return which elements of `node` are constant zeros.
    """
    constants = [source.constant for source in node.inputs]
    is_zero = np.zeros(node.size, bool)
    if node.op is ops.select and constants[0] is not None:
        return [np.where(constants[0] != 0, inputs[1], inputs[2])], is_zero
    if node.op is ops.multiply:
        for constant in constants:
            if constant is not None:
                is_zero |= constant == 0
    return [np.where(is_zero, -1, source) for source in inputs], is_zero


def _list_reads(node: Node, inputs: list[Index]) -> list[tuple[Index, Index]]:
    """List input vertices with the output elements that read them. By default all read all."""
    op = node.op
    if isinstance(op, SegmentSum):
        return [(inputs[0], op.index)]
    if isinstance(op, MatMul):
        left, right = op.reshape_factors(*inputs)
        outputs = np.arange(node.size).reshape(op.row_count, op.column_count)
        if (right < 0).all():
            return [(left, outputs[:, [column]]) for column in range(op.column_count)]
        if (matrix := node.inputs[0].constant) is not None:
            rows, inner = np.nonzero(matrix.reshape(left.shape))
            return [(right[inner], outputs[rows])]
    sources = np.concatenate(inputs)
    return [(sources, np.zeros(1, np.intp)), (sources.max(keepdims=True), np.arange(node.size))]
