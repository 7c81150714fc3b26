"""A loss as a weighted sum of terms, which may turn out to be squares."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff import Node, Numbers, Tracer, as_node
from sheetml.autodiff.reverse_mode import compute_vjp
from sheetml.autodiff.rules import elementwise
from sheetml.autodiff.rules.indexing import concatenate_flat

# Minimizing one of these of a sum of squares is minimizing the sum.
_INCREASING_FUNCTIONS = (elementwise.sqrt, elementwise.log, elementwise.log10)


@dataclass(frozen=True)
class ObjectiveTerms:
    """The loss is a constant plus the sum of `weights · node` over the `pieces`.

    If `is_transformed`, the loss is an increasing function of that sum.
    """

    pieces: tuple[tuple[Node, Array], ...]
    is_transformed: bool = False

    @classmethod
    def from_loss(cls, loss: Node) -> ObjectiveTerms:
        terms = inner = cls(decompose_linearly(loss))
        while len(inner.pieces) == 1 and inner.pieces[0][0].size == loss.size:
            node, weights = inner.pieces[0]
            if node.op not in _INCREASING_FUNCTIONS or weights.min() < 0:
                break
            inner = cls(decompose_linearly(node.inputs[0]), is_transformed=True)
        return inner if inner.are_squares else terms

    @property
    def are_squares(self) -> bool:
        return bool(self.pieces) and all(
            node.op is elementwise.square and (weights >= 0).all() for node, weights in self.pieces
        )

    @cached_property
    def weighted_terms(self) -> Node:
        return _concatenate_weighted(self.pieces)

    @cached_property
    def residuals(self) -> Node | None:
        """What is squared, if the terms are squares."""
        if not self.are_squares:
            return None
        return _concatenate_weighted(
            [(node.inputs[0], np.sqrt(weights)) for node, weights in self.pieces]
        )


def decompose_linearly(
    output: Node, stop_nodes: Container[Node] = ()
) -> tuple[tuple[Node, Array], ...]:
    """Find the earliest nodes of which the sum of `output` is a linear combination, and weights."""
    leaves: dict[Node, None] = {}
    stack, visited = [output], {output}
    while stack:
        node = stack.pop()
        if node.constant is not None:
            continue
        if node.is_affine or node in stop_nodes or node.op is None or not node.op.is_linear(node):
            leaves[node] = None
            continue
        stack += [source for source in node.inputs if source not in visited]
        visited.update(node.inputs)
    pieces = zip(leaves, compute_vjp(output, np.ones(output.size), list(leaves)), strict=True)
    return tuple((node, weights) for node, weights in pieces if weights.any())


def _concatenate_weighted(pieces: Sequence[tuple[Node, Array]]) -> Node:
    arrays: list[Numbers] = [] if pieces else [np.zeros(1)]
    for node, weights in pieces:
        # A term without weight may be an error value, in a row that IF excludes.
        used = np.flatnonzero(weights)
        values = Tracer(node) if len(used) == node.size else Tracer(node)[used]
        is_uniform = (weights[used] == weights[used[0]]).all()
        factors = weights[used[:1]] if is_uniform else weights[used]
        arrays.append(values if is_uniform and factors[0] == 1 else values * factors)
    return as_node(concatenate_flat(arrays))
