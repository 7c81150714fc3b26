"""Rewrite a continuous IF, such as IF(x>120,14*x-480,10*x), as the equivalent MAX or MIN.

A MAX has subgradients, and a convex model that is built from them is a linear program.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff.graph import Node, Numbers, evaluate_nodes, topological_sort
from sheetml.autodiff.rules.elementwise import (
    Elementwise,
    compare_numbers,
    maximum,
    minimum,
    multiply,
    select,
)
from sheetml.autodiff.transforms.rewrite import rewrite_graph

# For each inequality, whether it is true where its left operand is the greater.
_IS_LEFT_GREATER = {"greater": True, "greater_equal": True, "less": False, "less_equal": False}
# The probe at 0 tests a formula's constant terms. At the other scale they are lost to rounding.
PROBE_SCALES = (0.0, *[2.0**200] * 3)
RELATIVE_TOLERANCE = 1e-13


class _Conditional(NamedTuple):
    """IF(greater>lesser, if_true, if_false)."""

    greater: Node
    lesser: Node
    if_true: Node
    if_false: Node


@np.errstate(all="ignore")
def convert_selects_to_maxima(outputs: Sequence[Node]) -> list[Node]:
    """Replace each conditional whose branches differ by a multiple of its condition's margin."""
    order = topological_sort(outputs)
    conditionals = {node: match for node in order if (match := _match_conditional(node))}
    if not conditionals:
        return list(outputs)
    probes = _LinearProbes(order)

    def replace_conditional(node: Node, inputs: Sequence[Numbers]) -> Numbers | None:
        conditional = conditionals.get(node)
        if conditional is None or (ratio := probes.find_branch_ratio(conditional)) is None:
            return None
        rewritten_inputs = dict(zip(node.inputs, inputs, strict=True))
        if_true, if_false = (
            np.broadcast_to(rewritten_inputs.get(branch, 0.0), (node.size,))
            for branch in (conditional.if_true, conditional.if_false)
        )
        if (ratio >= 0).all() or (ratio <= 0).all():
            return (maximum if ratio.max() > 0 else minimum)(if_true, if_false)
        signs = np.where(ratio < 0, -1.0, 1.0)
        return signs * maximum(signs * if_true, signs * if_false)

    return rewrite_graph(outputs, replace_conditional)


def _match_conditional(node: Node) -> _Conditional | None:
    """Match IF(greater>lesser, if_true, if_false) or (greater>lesser)*if_true."""
    if node.op is select and (operands := _match_inequality(node.inputs[0])):
        return _Conditional(*operands, node.inputs[1], node.inputs[2])
    if node.op is multiply:
        for condition, if_true in (node.inputs, node.inputs[::-1]):
            if operands := _match_inequality(condition):
                return _Conditional(*operands, if_true, Node(1, constant=np.zeros(1)))
    return None


def _match_inequality(condition: Node) -> tuple[Node, Node] | None:
    """Return the operand that is the greater where `condition` is true, and then the lesser."""
    while _get_op_name(condition) == "not_equal" and _is_zero(condition.inputs[1]):
        condition = condition.inputs[0]
    if (is_left_greater := _IS_LEFT_GREATER.get(_get_op_name(condition))) is None:
        return None
    left, right = condition.inputs
    if left.op is compare_numbers and _is_zero(right):
        left, right = left.inputs
    return (left, right) if is_left_greater else (right, left)


def _get_op_name(node: Node) -> str:
    return node.op.name if isinstance(node.op, Elementwise) else ""


def _is_zero(node: Node) -> bool:
    return node.constant is not None and not node.constant.any()


class _LinearProbes:
    """Randomized identity testing of the graph's linear operations.

    Each probe replaces every other node by independent random values times one of `PROBE_SCALES`.
    Linear expressions that agree in all probes are identical.
    """

    def __init__(self, order: Sequence[Node]) -> None:
        generator = np.random.default_rng(0)
        self._probes: list[dict[Node, Array]] = [{} for _ in PROBE_SCALES]
        for node in order:
            for scale, values in zip(PROBE_SCALES, self._probes, strict=True):
                if node.op and node.op.is_linear(node):
                    evaluate_nodes([node], values)
                else:
                    values[node] = (generator.random(node.size) - 0.5) * scale

    def _get_values(self, node: Node) -> Array:
        """Get the values of `node`, of shape (probes, elements)."""
        return np.array([values.get(node, node.constant) for values in self._probes])

    def find_branch_ratio(self, conditional: _Conditional) -> Array | None:
        """Find k for each element such that `if_true - if_false = k * (greater - lesser)`."""
        greater, lesser, if_true, if_false = map(self._get_values, conditional)
        margin, jump = greater - lesser, if_true - if_false
        ratio: Array = (margin * jump).sum(axis=0) / (margin * margin).sum(axis=0)
        tolerance = RELATIVE_TOLERANCE * (
            np.abs(if_true) + np.abs(if_false) + np.abs(ratio) * (np.abs(greater) + np.abs(lesser))
        )
        tolerance[1:] = tolerance.max(axis=0)
        return ratio if (np.abs(jump - ratio * margin) <= tolerance).all() else None
