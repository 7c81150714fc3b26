"""Algebraic simplifications during tracing, for speed, stability and structure detection."""

import math
from collections.abc import Callable

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff.graph import Node, Numbers
from sheetml.autodiff.rules.elementwise import (
    Elementwise,
    absolute,
    add,
    equals_constant,
    exp,
    log,
    log10,
    logaddexp,
    maximum,
    multiply,
    power,
    select,
    sqrt,
    square,
    subtract,
)
from sheetml.autodiff.rules.log_probabilities import compute_stable_log, remove_rounding_guard
from sheetml.autodiff.trace import is_tracing_literally
from sheetml.autodiff.tracer import TRACING_RULES, Tracer, as_numbers


def _match_unary(op: Elementwise, numbers: Numbers) -> Numbers | None:
    """Return x if `numbers` is `op(x)`."""
    if isinstance(numbers, Tracer) and numbers.node.op is op:
        return as_numbers(numbers.node.inputs[0]).reshape(numbers.shape)
    return None


def _match_binary(op: Elementwise, value: float, node: Node, is_commutative: bool) -> Node | None:
    """Return x if `node` is `op(value, x)` or, if `is_commutative`, `op(x, value)`."""
    if node.op is not op:
        return None
    for constant, operand in [node.inputs, node.inputs[::-1]] if is_commutative else [node.inputs]:
        if operand.size == node.size and equals_constant(as_numbers(constant), value):
            return operand
    return None


def _trace_square(x: Numbers) -> Numbers:
    operand = _match_unary(absolute, x)
    return square(x if operand is None else operand)


def _trace_sqrt(x: Numbers) -> Numbers:
    operand = _match_unary(square, x)
    return sqrt(x) if operand is None else absolute(operand)


def _trace_log(x: Tracer) -> Numbers:
    """Trace LN(x), recognizing log-probabilities and the softplus function.

    LN(1+EXP(f)) then cannot overflow, and the kinks of MAX(f,0)+LN(1+EXP(-ABS(f))) cancel.
    """
    if (logarithm := compute_stable_log(x)) is not None:
        return logarithm
    exponential = _match_binary(add, 1, x.node, is_commutative=True)
    if exponential is None or exponential.op is not exp:
        return log(x)
    negated = _match_binary(subtract, 0, exponential.inputs[0], is_commutative=False)
    if negated is None or negated.op is not absolute:
        return logaddexp(Tracer(exponential.inputs[0], x.shape), 0.0)
    predictor = Tracer(negated.inputs[0], x.shape)
    return logaddexp(predictor, 0.0) - maximum(predictor, 0.0)


def _trace_log10(x: Tracer) -> Numbers:
    logarithm = compute_stable_log(x)
    return log10(x) if logarithm is None else logarithm / math.log(10)


def _trace_power(base: Numbers, exponent: Numbers) -> Numbers:
    shape = np.broadcast_shapes(np.shape(base), np.shape(exponent))
    if equals_constant(exponent, 2):
        return np.broadcast_to(_trace_square(base), shape)
    if equals_constant(exponent, 0.5):
        return np.broadcast_to(_trace_sqrt(base), shape)
    # A Bernoulli likelihood is written p^y*(1-p)^(1-y). As a select it is faster and has no 0^0.
    if not isinstance(exponent, Tracer) and np.all((exponent == 0) | (exponent == 1)):
        return np.where(exponent == 1, base, 1.0)
    return power(base, exponent)


def _trace_multiply(left: Numbers, right: Numbers) -> Numbers:
    are_traced = isinstance(left, Tracer) and isinstance(right, Tracer)
    if are_traced and left.shape == right.shape and left.node is right.node:
        return _trace_square(left)
    return multiply(left, right)


def _trace_where(condition: Numbers, if_true: Numbers, if_false: Numbers) -> Numbers:
    if not isinstance(condition, Tracer) and (np.all(condition) or not np.any(condition)):
        shape = np.broadcast_shapes(*map(np.shape, (condition, if_true, if_false)))
        return np.broadcast_to(if_true if np.all(condition) else if_false, shape)
    selected = select(condition, if_true, if_false)
    selected.is_boolean = all(
        getattr(branch, "dtype", type(branch)) == np.dtype(bool) for branch in (if_true, if_false)
    )
    return selected if is_tracing_literally() else remove_rounding_guard(selected)


def _compute_strict_power(base: Array, exponent: Array) -> Array:
    """Exponentiate, but propagate NaN where IEEE 754 defines NaN^0 and 1^NaN as 1."""
    return np.where(np.isnan(base) | np.isnan(exponent), np.nan, np.power(base, exponent))


_strict_power = Elementwise("strict_power", _compute_strict_power, power.partial_rules)


def _create_optional_rule(op: Elementwise, rule: Callable[..., Numbers]) -> Callable[..., Numbers]:
    """Create a rule that applies `op` itself in a literal trace, and otherwise `rule`."""
    return lambda *arguments: (op if is_tracing_literally() else rule)(*arguments)


TRACING_RULES.update(
    power=_create_optional_rule(_strict_power, _trace_power),
    square=_trace_square,
    sqrt=_create_optional_rule(sqrt, _trace_sqrt),
    log=_create_optional_rule(log, _trace_log),
    log10=_create_optional_rule(log10, _trace_log10),
    # A constant operand comes last, so that MAX(0,f) and MAX(f,0) are the same node.
    maximum=lambda a, b: maximum(a, b) if isinstance(a, Tracer) else maximum(b, a),
    multiply=_trace_multiply,
    where=_trace_where,
    positive=lambda x: x,
    fabs=absolute,
    reciprocal=lambda x: 1 / x,
    hypot=lambda a, b: np.sqrt(a**2 + b**2),
    radians=lambda x: x * (math.pi / 180),
    degrees=lambda x: x * (180 / math.pi),
    floor_divide=lambda a, b: np.floor(a / b),
    remainder=lambda a, b: a - b * np.floor(a / b),
    clip=lambda x, lower, upper: np.minimum(np.maximum(x, lower), upper),
)
