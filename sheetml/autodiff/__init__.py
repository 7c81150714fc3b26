"""Automatic differentiation of numpy code by tracing it into a computation graph.

Functions are written in plain numpy. Called with a `Tracer`, each numpy call that has a tracing
rule appends a `Node` to the graph. Any other call concretizes its arguments and leaves a `Guard`.

`build_gradient` applies reverse mode (vjp) and returns another node. `Evaluation.compute_jacobian`
applies forward mode (jvp) numerically. A Hessian is forward-over-reverse: a gradient's Jacobian.
"""

from sheetml.autodiff.error_tracking import find_error_mask, mark_formula_result
from sheetml.autodiff.evaluation import Evaluation
from sheetml.autodiff.graph import Node, Numbers
from sheetml.autodiff.reverse_mode import build_gradient
from sheetml.autodiff.rules import array_functions, special
from sheetml.autodiff.rules.elementwise import (
    compare_numbers,
    flush_cancellation_to_zero,
    require_domain,
)
from sheetml.autodiff.trace import Guard, Trace, is_tracing_literally
from sheetml.autodiff.tracer import (
    Tracer,
    as_node,
    concretize_if_literal,
    create_inputs,
    get_primal_value,
)

__all__ = [
    "Evaluation",
    "Guard",
    "Node",
    "Numbers",
    "Trace",
    "Tracer",
    "array_functions",
    "as_node",
    "build_gradient",
    "compare_numbers",
    "concretize_if_literal",
    "create_inputs",
    "find_error_mask",
    "flush_cancellation_to_zero",
    "get_primal_value",
    "is_tracing_literally",
    "mark_formula_result",
    "require_domain",
    "special",
]
