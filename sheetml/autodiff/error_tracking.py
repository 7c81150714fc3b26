"""Determine which traced numbers are error values on the sheet.

The graph computes with IEEE infinities, which can become finite again, as in EXP(-1/0). Excel
propagates an error from the first infinity on, which matters to a function such as IFERROR.
"""

from collections.abc import Sequence

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.autodiff.graph import Node, Numbers
from sheetml.autodiff.rules.elementwise import (
    Elementwise,
    add,
    maximum,
    minimum,
    multiply,
    power,
    subtract,
)
from sheetml.autodiff.trace import active_trace
from sheetml.autodiff.tracer import Tracer, apply_op, get_primal_value
from sheetml.autodiff.transforms.rewrite import rewrite_graph


def _replace_infinities(x: Array) -> Array:
    is_infinite = np.isinf(x)
    return np.where(is_infinite, np.nan, x) if is_infinite.any() else x


_infinity_to_nan = Elementwise(
    "finite", _replace_infinities, (lambda *_: 1.0,), "{0} if {0} - {0} == 0 else nan"
)
# These give an infinity only by an overflow, which batch evaluation detects, or from another one.
_OVERFLOW_ONLY_OPS = (add, subtract, multiply, maximum, minimum)


def mark_formula_result(numbers: Tracer) -> Numbers:
    """Mark `numbers` as the result of an Excel operator or function, where infinity is an error.

    In an intermediate value within a function, an infinity may only represent a limit. The return
    value replaces `numbers`: a literal trace turns an infinity into NaN at once.
    """
    trace = active_trace.get()
    if trace and trace.is_literal:
        op = numbers.source.op
        if op in _OVERFLOW_ONLY_OPS:
            return numbers
        return _infinity_to_nan(numbers)
    if trace:
        trace.formula_results.add(numbers.node)
    return numbers


def find_error_mask(numbers: Tracer) -> Mask:
    """Find the elements of `numbers` that are errors, and add a guard that the mask is constant."""
    trace = active_trace.get()
    assert trace

    def propagate_errors(node: Node, inputs: Sequence[Numbers]) -> Numbers | None:
        if node.op is None or node not in trace.formula_results:
            return None
        # A power of zero is infinite as soon as its exponent turns negative.
        has_zero_base = node.op is power and not get_primal_value(inputs[0]).all()
        can_be_infinite = has_zero_base or np.isinf(trace.evaluate(node)).any()
        return _infinity_to_nan(apply_op(node.op, node.size, *inputs)) if can_be_infinite else None

    (strict_node,) = rewrite_graph([numbers.node], propagate_errors, trace.strict_nodes)
    return ~np.isfinite(trace.concretize(strict_node, is_error_guard=True)).reshape(numbers.shape)
