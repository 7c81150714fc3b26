"""Traced sorting: a dynamic gather by the sorting permutation, valid for every order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff.forward_mode import Tangent
from sheetml.autodiff.graph import Node, NodeEvaluator, Numbers, Op
from sheetml.autodiff.rules.elementwise import OpCategory
from sheetml.autodiff.rules.indexing import DynamicGather, gather_dynamic
from sheetml.autodiff.tracer import apply_op


@dataclass(frozen=True, repr=False)
class ArgSort(Op):
    """The flat indices that sort each row of `width` elements; NaN for a row with an error."""

    width: int
    category: ClassVar[OpCategory] = "step"

    def evaluate(self, *inputs: Array) -> Array:
        rows = inputs[0].reshape(-1, self.width)
        indices = rows.argsort(axis=1, kind="stable") + np.arange(0, rows.size, self.width)[:, None]
        return np.where(np.isnan(rows).any(axis=1, keepdims=True), np.nan, indices).ravel()

    def vjp(self, node: Node, cotangent: Numbers) -> list[None]:
        return [None]

    def jvp(self, node: Node, tangents: Sequence[Tangent | None], get_value: NodeEvaluator) -> None:
        return None


def sort_array(array: Numbers, axis: int = -1, **_: object) -> Numbers:
    """Trace `numpy.sort`."""
    rows = np.moveaxis(array, axis, -1)
    elements = rows.ravel()
    indices = apply_op(ArgSort(rows.shape[-1]), rows.size, elements)
    return np.moveaxis(gather_dynamic(elements, indices).reshape(rows.shape), -1, axis)


def get_sort_width(node: Node) -> int:
    """Get the length of the rows that `node` sorts, or 0 if it is not a sort."""
    if not isinstance(node.op, DynamicGather):
        return 0
    elements, indices = node.inputs
    if isinstance(indices.op, ArgSort) and indices.inputs[0] is elements:
        return indices.op.width
    return 0
