"""Smooth approximations of ABS, MAX and MIN, by the Chen-Harker-Kanzow-Smale function."""

from collections.abc import Sequence

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff.evaluation import Evaluation
from sheetml.autodiff.graph import Node, Numbers, topological_sort
from sheetml.autodiff.rules.elementwise import Elementwise, absolute, maximum
from sheetml.autodiff.transforms.rewrite import rewrite_graph

# Differences are clipped to this, as MAX represents a blank cell by minus infinity.
MAX_DIFFERENCE = 1e100


def is_kink(node: Node) -> bool:
    """Test whether `node` is an absolute value, a maximum or a minimum."""
    return isinstance(node.op, Elementwise) and node.op.category == "kink"


def as_maximum(node: Node, inputs: Sequence[Numbers]) -> tuple[float, Numbers, Numbers]:
    """Return `sign`, `a` and `b` such that the kink `node` of `inputs` is `sign * max(a, b)`."""
    if node.op is absolute:
        return 1.0, inputs[0], -inputs[0]
    return (1.0, inputs[0], inputs[1]) if node.op is maximum else (-1.0, -inputs[0], -inputs[1])


def _compute_clipped_difference(a: Array, b: Array) -> Array:
    difference: Array = np.fmax(np.fmin(a - b, MAX_DIFFERENCE), -MAX_DIFFERENCE)
    return difference


def _compute_smooth_maximum(a: Array, b: Array, width: Array) -> Array:
    """Compute (a + b + sqrt((a - b)² + width²)) / 2, which exceeds max(a, b) by width/2 at most."""
    difference = _compute_clipped_difference(a, b)
    excess = width**2 / (2 * (np.hypot(difference, width) + abs(difference)))
    result: Array = np.maximum(a, b) + excess
    return result


def _compute_first_derivative(a: Array, b: Array, width: Array) -> Array:
    difference = _compute_clipped_difference(a, b)
    result: Array = (1 + difference / np.hypot(difference, width)) / 2
    return result


def _compute_second_derivative(a: Array, b: Array, width: Array) -> Array:
    result: Array = width**2 / (2 * np.hypot(_compute_clipped_difference(a, b), width) ** 3)
    return result


# These derivatives are by `a`. Higher ones, and those by `width`, are never needed.
_second_derivative = Elementwise(
    "smooth_maximum_second_derivative", _compute_second_derivative, (None, None, None)
)
_first_derivative = Elementwise(
    "smooth_maximum_derivative",
    _compute_first_derivative,
    (
        lambda y, *arguments: _second_derivative(*arguments),
        lambda y, *arguments: -_second_derivative(*arguments),
        None,
    ),
)
_smooth_maximum = Elementwise(
    "smooth_maximum",
    _compute_smooth_maximum,
    (
        lambda y, *arguments: _first_derivative(*arguments),
        lambda y, *arguments: 1 - _first_derivative(*arguments),
        None,
    ),
)


def smooth_kinks(outputs: Sequence[Node], point: Evaluation, relative_width: Numbers) -> list[Node]:
    """Smooth each kink over `relative_width` times the median distance from it at `point`."""
    scales = {}
    for node in filter(is_kink, topological_sort(outputs)):
        _, a, b = as_maximum(node, [point.evaluate(source) for source in node.inputs])
        distances = np.abs(a - b)
        distances = distances[np.isfinite(distances) & (distances > 0)]
        scales[node] = float(np.median(distances)) if len(distances) else 1.0

    def replace_kink(node: Node, inputs: Sequence[Numbers]) -> Numbers | None:
        if node not in scales:
            return None
        sign, a, b = as_maximum(node, inputs)
        return sign * _smooth_maximum(a, b, relative_width * scales[node])

    return rewrite_graph(outputs, replace_kink)
