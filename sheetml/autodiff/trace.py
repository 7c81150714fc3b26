"""The state of one trace: primal values, the cache of common subexpressions, and guards."""

from collections.abc import Hashable
from contextvars import ContextVar
from typing import NamedTuple, Self

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.autodiff.graph import Node, Numbers, evaluate_outputs
from sheetml.grid import Area


class Guard(NamedTuple):
    """A condition for the graph to be valid: that `node` keeps the `value` it had when traced.

    Code that needs a concrete value, such as the index that a lookup returns, leaves a guard. At a
    point where one fails, the formulas are traced again. An error guard only requires the same
    elements to be errors, so it does not make the model discontinuous. `origin` and `function_name`
    identify the cells and the Excel function that left it.
    """

    node: Node
    value: Array
    is_error_guard: bool
    origin: Area | None
    function_name: str

    def is_satisfied_by(self, value: Array) -> bool:
        return not self.find_violations(value[None])[0]

    def find_violations(self, values: Array) -> Mask:
        """Find the rows of the (points, node.size) `values` at which the guard fails."""
        if self.is_error_guard:
            is_changed = np.isfinite(values) != np.isfinite(self.value)
        else:
            is_changed = (values != self.value) & ~(np.isnan(values) & np.isnan(self.value))
        is_violated: Mask = is_changed.any(axis=1)
        return is_violated


class Trace:
    """The context manager within which tracers are created.

    A trace for an optimizer may record a smoother or more stable equivalent of a formula. One that
    `is_literal` records what the evaluator computes, rounding and errors included, and need not be
    differentiable.
    """

    def __init__(self, is_literal: bool = False) -> None:
        self.is_literal = is_literal
        # The high and the low word of the random seed, if it is traced and not the workbook's.
        self.seed_words: Numbers | None = None
        # The primal values, at the point of tracing.
        self.values: dict[Node, Array] = {}
        # By node and `is_error_guard`.
        self.guards: dict[tuple[Node, bool], Guard] = {}
        # Common subexpression elimination, by which `(y-f)*(y-f)` is recognized as a square.
        self.node_cache: dict[Hashable, Node] = {}
        # For `error_tracking`: the results of Excel's operators and functions, and the copies of
        # nodes in which an infinity in one of those propagates as NaN.
        self.formula_results: set[Node] = set()
        self.strict_nodes: dict[Node, Node] = {}
        # The cells and the Excel function that are being evaluated.
        self.origin: Area | None = None
        self.function_name = ""

    def __enter__(self) -> Self:
        self._token = active_trace.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        active_trace.reset(self._token)

    def evaluate(self, node: Node) -> Array:
        """Compute the value of `node` at the point of tracing."""
        evaluate_outputs([node], self.values)
        return self.values[node]

    def invalidate_from(self, redefined: Node) -> None:
        """Drop the cached values of the `redefined` node and of all nodes created after it."""
        self.values = {
            node: value
            for node, value in self.values.items()
            if node.serial_number < redefined.serial_number
        }

    def concretize(self, node: Node, is_error_guard: bool = False) -> Array:
        """Compute the value of `node`, and add a guard on it."""
        value = self.evaluate(node)
        guard = Guard(node, value, is_error_guard, self.origin, self.function_name)
        self.guards.setdefault((node, is_error_guard), guard)
        return value


active_trace: ContextVar[Trace | None] = ContextVar("active_trace", default=None)


def is_tracing_literally() -> bool:
    trace = active_trace.get()
    return trace is not None and trace.is_literal
