"""Weighted sums of sorted values, such as CVaR by SMALL or LARGE, rewritten with hinges.

The sum of the m largest of x is the minimum over t of `m*t + sum(max(x - t, 0))` (Rockafellar and
Uryasev), and any weighted sum of sorted values is a combination of such sums. With t as a further
variable, the rewriting is exact provided that nothing gains from raising a hinge.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.autodiff import Evaluation, Node, Numbers, Tracer, as_node, build_gradient
from sheetml.autodiff.graph import topological_sort
from sheetml.autodiff.rules.elementwise import Elementwise
from sheetml.autodiff.rules.indexing import concatenate_flat
from sheetml.autodiff.rules.sorting import ArgSort, get_sort_width
from sheetml.autodiff.transforms.rewrite import rewrite_graph
from sheetml.optimize.model.probe_points import generate_probe_values

MAX_HINGES = 100_000
# Neighboring weights that differ by less than this fraction of their size are equal.
WEIGHT_TOLERANCE = 1e-12


class HingeExpansion(NamedTuple):
    """`variables` has the original variables, and then a free one for each node in `hinges`."""

    variables: Node
    outputs: list[Node]
    hinges: frozenset[Node]


def expand_order_statistics(variables: Node, outputs: Sequence[Node]) -> HingeExpansion | None:
    """Replace each sort in `outputs`. Return None if that takes more than `MAX_HINGES` hinges."""
    if not any(map(get_sort_width, topological_sort(outputs))):
        return HingeExpansion(variables, list(outputs), frozenset())
    probe = Evaluation(variables, 1.5 + generate_probe_values(variables.size))
    outputs = _merge_equal_sorts(outputs, probe)
    sorts = list(filter(get_sort_width, topological_sort(outputs)))
    is_present, cuts = {}, {}
    for node, weights in zip(sorts, _probe_weights(outputs, sorts, probe), strict=True):
        # Blank cells are sorted as infinity, so they come last.
        is_present[node] = probe.evaluate(node.inputs[0]).reshape(weights.shape) != np.inf
        counts = is_present[node].sum(axis=1)
        cuts[node] = [_find_cuts(row[:count]) for row, count in zip(weights, counts, strict=True)]
    cut_count = sum(len(row) for node in sorts for row in cuts[node])
    if cut_count * max(map(get_sort_width, sorts)) > MAX_HINGES:
        return None
    extended = Tracer(Node(variables.size + cut_count))
    hinges: list[Node] = []

    def average_segments(elements: Numbers, row_cuts: Index, width: int) -> Numbers:
        """Stand in for the sorted row: between two cuts only the sum of the values matters."""
        count, tail_sums = elements.size, [elements.sum()]
        for cut in row_cuts.tolist():
            threshold = extended[variables.size + len(hinges)]
            excess = np.maximum(elements - threshold, 0.0)
            hinges.append(as_node(excess))
            tail_sums.append((count - cut) * threshold + excess.sum())
        lengths = np.diff([0, *row_cuts, count])
        sums = concatenate_flat([first - second for first, second in pairwise([*tail_sums, 0.0])])
        return concatenate_flat(
            [np.repeat(sums / lengths, lengths), np.full(width - count, np.inf)]
        )

    def replace_node(node: Node, inputs: Sequence[Numbers]) -> Numbers | None:
        if node is variables:
            return extended[: variables.size]
        if not (width := get_sort_width(node)):
            return None
        rows = inputs[0].reshape(-1, width)
        return concatenate_flat(
            [
                average_segments(rows[index][is_present[node][index]], row_cuts, width)
                for index, row_cuts in enumerate(cuts[node])
            ]
        )

    return HingeExpansion(extended.node, rewrite_graph(outputs, replace_node), frozenset(hinges))


def _merge_equal_sorts(outputs: Sequence[Node], probe: Evaluation) -> list[Node]:
    """Separate formulas may each sort their own copy of one range."""
    first_sorts: dict[tuple[int, bytes], Node] = {}

    def replace_node(node: Node, _: Sequence[Numbers]) -> Numbers | None:
        if not (width := get_sort_width(node)) or not node.inputs[0].is_affine:
            return None
        key = width, probe.evaluate(node.inputs[0]).tobytes()
        return Tracer(first_sorts.setdefault(key, node))

    return rewrite_graph(outputs, replace_node)


def _probe_weights(outputs: Sequence[Node], sorts: list[Node], probe: Evaluation) -> list[Array]:
    """Compute each sorted value's weight in a random combination of all that reads it."""
    generator = np.random.default_rng(0)
    starts = np.cumsum([0, *(node.size for node in sorts)]).tolist()
    ranges = dict(zip(sorts, map(slice, starts, starts[1:], strict=False), strict=False))
    offsets = Tracer(Node(starts[-1]))

    def replace_node(node: Node, inputs: Sequence[Numbers]) -> Numbers | None:
        if node.op is None:
            return probe.x
        if node in ranges:
            return offsets[ranges[node]] + inputs[0] * generator.uniform(1, 2, node.size)
        if isinstance(node.op, ArgSort):
            return np.zeros(node.size)
        if not any(isinstance(source, Tracer) for source in inputs):
            return node.op.evaluate(*inputs)
        if isinstance(node.op, Elementwise) and not node.op.is_linear(node):
            return sum(source * generator.uniform(1, 2, node.size) for source in inputs)
        return None

    mixed = as_node(
        concatenate_flat([Tracer(node) for node in rewrite_graph(outputs, replace_node)])
    )
    derivative = build_gradient(mixed, offsets.node, generator.uniform(1, 2, mixed.size))
    weights = Evaluation(offsets.node, generator.uniform(1, 2, offsets.size)).evaluate(derivative)
    return [weights[ranges[node]].reshape(-1, get_sort_width(node)) for node in sorts]


def _find_cuts(weights: Array) -> Index:
    """Find the indices at which the weight differs from the one before."""
    is_equal = np.abs(np.diff(weights)) <= WEIGHT_TOLERANCE * np.abs(weights[1:])
    return np.flatnonzero(~is_equal) + 1
