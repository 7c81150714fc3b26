"""The computation graph (tape): operations on flat float64 arrays, with NaN for an error value."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff.forward_mode import Tangent
from sheetml.grid import Area

# A numpy array, or a `Tracer` that acts like one. numpy's type annotations cannot express that.
type Numbers = Any
type NodeEvaluator = Callable[[Node], Array]


class Op:
    """A primitive operation with its reverse-mode and forward-mode derivative rules."""

    def evaluate(self, *inputs: Array) -> Array:
        raise NotImplementedError

    def vjp(self, node: Node, cotangent: Numbers) -> Sequence[Numbers | None]:
        """Build the vector-Jacobian product: the gradient of `cotangent · node` for each input.

        None stands for zero. The results are traced, so they can be differentiated again.
        """
        raise NotImplementedError

    def jvp(
        self, node: Node, tangents: Sequence[Tangent | None], get_value: NodeEvaluator
    ) -> Tangent | None:
        """Compute the Jacobian-vector products: the tangent of `node` from its inputs' `tangents`.

        None stands for zero. The results are numerical, at the point that `get_value` evaluates.
        """
        raise NotImplementedError

    def is_linear(self, node: Node) -> bool:
        """Test whether `node` is affine in its non-constant inputs."""
        return False


_serial_numbers = count()


@dataclass(init=False, eq=False, repr=False, slots=True)
class Node:
    """A flat array of `size` elements. A node without an `op` is a constant or a graph input."""

    size: int
    op: Op | None
    inputs: tuple[Node, ...]
    constant: Array | None
    # Increases in order of creation.
    serial_number: int
    # The cells whose formula created this node.
    origin: Area | None
    # Partial derivatives, built on first use by the operations that have them.
    partials: list[Node | None] | None
    # An affine node has the same Jacobian at every point.
    is_affine: bool

    def __init__(
        self,
        size: int,
        op: Op | None = None,
        inputs: tuple[Node, ...] = (),
        constant: Array | None = None,
    ) -> None:
        self.size = size
        self.op = op
        self.inputs = inputs
        self.constant = constant
        self.serial_number = next(_serial_numbers)
        self.origin = None
        self.partials = None
        self.is_affine = op is None or (
            all(source.is_affine for source in inputs) and op.is_linear(self)
        )


def topological_sort(outputs: Iterable[Node], excluded: Container[Node] = ()) -> list[Node]:
    """List `outputs` and their ancestors, each after its inputs, by iterative depth-first search.

    The search stops at constants and at `excluded` nodes, and lists neither.
    """
    order: list[Node] = []
    visited: set[Node] = set()
    stack = [(node, False) for node in outputs]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded:
            order.append(node)
        elif node.constant is None and node not in visited and node not in excluded:
            visited.add(node)
            stack.append((node, True))
            stack += [(source, False) for source in reversed(node.inputs)]
    return order


def evaluate_outputs(outputs: Iterable[Node], values: dict[Node, Array]) -> None:
    """Add `outputs` and their ancestors to `values`, which must hold the graph's inputs."""
    evaluate_nodes(topological_sort(outputs, values), values)


def evaluate_nodes(nodes: Iterable[Node], values: dict[Node, Array]) -> None:
    """Add `nodes`, which are in topological order, to `values`."""
    with np.errstate(all="ignore"):
        for node in nodes:
            if node.op is not None and node not in values:
                values[node] = node.op.evaluate(
                    *[
                        values[source] if source.constant is None else source.constant
                        for source in node.inputs
                    ]
                )
