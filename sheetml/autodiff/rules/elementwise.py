"""Elementwise operations and the table of their partial derivatives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff.forward_mode import Tangent, multiply_no_nan
from sheetml.autodiff.graph import Node, NodeEvaluator, Numbers, Op
from sheetml.autodiff.rules.indexing import segment_sum
from sheetml.autodiff.tracer import TRACING_RULES, Tracer, apply_op, as_node, as_numbers

# Computes one partial derivative from the result `y` and the arguments. None stands for zero.
PartialRule = Callable[..., Numbers] | None
# For structure detection. A "kink" is continuous but not differentiable, and a "step" is
# piecewise constant.
OpCategory = Literal["sum", "product", "quotient", "select", "smooth", "kink", "step"]

# Numbers that differ by a larger fraction cannot agree to 15 significant digits.
COMPARISON_TOLERANCE = 1e-14
# Excel flushes a final sum to 0 if it is below this many units in the last place of its operand.
CANCELLATION_ULPS = 8.0
# An upper bound on `CANCELLATION_ULPS` relative to the operand, which is cheaper to test.
CANCELLATION_TOLERANCE = 2.0**-49


@dataclass(frozen=True, eq=False)
class Elementwise(Op):
    """A numpy `kernel` with a rule for its partial derivative by each argument.

    `scalar_source` is the equivalent Python expression on the floats {0}, {1}, ..., which must not
    raise. Recurrences are compiled from it.
    """

    name: str
    kernel: Callable[..., Any]
    partial_rules: tuple[PartialRule, ...]
    scalar_source: str | None = None
    category: OpCategory = "smooth"
    is_boolean: bool = False

    def __call__(self, *arguments: Numbers) -> Numbers:
        if not any(isinstance(argument, Tracer) for argument in arguments):
            return self.kernel(*arguments)
        shape = np.broadcast_shapes(*map(np.shape, arguments))
        size = math.prod(shape)
        # Nodes are flat, so each input must have either one element or all of them.
        inputs = [
            argument if np.size(argument) in (1, size) else np.broadcast_to(argument, shape)
            for argument in arguments
        ]
        return Tracer(as_node(apply_op(self, size, *inputs)), shape, None, self.is_boolean)

    def evaluate(self, *inputs: Array) -> Array:
        result: Array = self.kernel(*inputs)
        return result

    def is_linear(self, node: Node) -> bool:
        return self.is_linear_in([source.constant is None for source in node.inputs])

    def is_linear_in(self, is_variable: Sequence[bool]) -> bool:
        """Test whether the result is affine in the arguments for which `is_variable` is true."""
        if self.category == "product":
            return not all(is_variable)
        if self.category == "quotient":
            return not is_variable[1]
        return self.category == "sum" or (self.category == "select" and not is_variable[0])

    def get_partials(self, node: Node) -> list[Node | None]:
        """Get the partial derivative of `node` by each input; None if zero or by a constant."""
        if node.partials is None:
            arguments = [as_numbers(node), *map(as_numbers, node.inputs)]
            with np.errstate(all="ignore"):
                node.partials = [
                    as_node(rule(*arguments)) if rule and source.constant is None else None
                    for rule, source in zip(self.partial_rules, node.inputs, strict=True)
                ]
        return node.partials

    def vjp(self, node: Node, cotangent: Numbers) -> list[Numbers | None]:
        input_cotangents: list[Numbers | None] = []
        for source, partial in zip(node.inputs, self.get_partials(node), strict=True):
            if partial is None:
                input_cotangents.append(None)
                continue
            product = multiply_by_partial(cotangent, as_numbers(partial))
            if source.size < node.size:
                # The transpose of broadcasting a scalar is a sum.
                product = segment_sum(product, np.zeros(0, np.intp), 1)
            input_cotangents.append(product)
        return input_cotangents

    def jvp(
        self, node: Node, tangents: Sequence[Tangent | None], get_value: NodeEvaluator
    ) -> Tangent | None:
        terms = []
        for tangent, partial in zip(tangents, self.get_partials(node), strict=True):
            if tangent and partial:
                terms += tangent.scale_terms(get_value(partial))
        return Tangent(node.size, terms) if terms else None


def _register(
    ufunc: np.ufunc,
    *partial_rules: PartialRule,
    source: str | None = None,
    category: OpCategory = "smooth",
) -> Elementwise:
    """Register the tracing rule of `ufunc`. `source` is its `Elementwise.scalar_source`."""
    op = Elementwise(ufunc.__name__, ufunc, partial_rules, source, category)
    TRACING_RULES[ufunc.__name__] = op
    return op


def _return_one(*_: Numbers) -> float:
    return 1.0


def _return_minus_one(*_: Numbers) -> float:
    return -1.0


_PRODUCT_PARTIALS: tuple[PartialRule, ...] = (lambda y, a, b: b, lambda y, a, b: a)

add = _register(np.add, _return_one, _return_one, source="{0} + {1}", category="sum")
subtract = _register(
    np.subtract, _return_one, _return_minus_one, source="{0} - {1}", category="sum"
)
identity = _register(np.positive, _return_one, source="{0}", category="sum")
negative = _register(np.negative, _return_minus_one, source="-{0}", category="sum")
multiply = _register(np.multiply, *_PRODUCT_PARTIALS, source="{0} * {1}", category="product")
divide = _register(
    np.divide,
    lambda y, a, b: 1 / b,
    lambda y, a, b: -y / b,
    source="{0} / {1} if {1} else nan",
    category="quotient",
)
multiply_no_nan_op = Elementwise(
    "multiply_no_nan", multiply_no_nan, _PRODUCT_PARTIALS, category="product"
)
square = _register(np.square, lambda y, x: 2 * x, source="{0} * {0}")
sqrt = _register(np.sqrt, lambda y, x: 0.5 / y, source="sqrt({0}) if {0} >= 0 else nan")
# `math.exp` raises OverflowError above ln(largest float) = 709.78...
exp = _register(np.exp, lambda y, x: y, source="exp({0}) if {0} < 709.78 else nan")
log = _register(np.log, lambda y, x: 1 / x, source="log({0}) if {0} > 0 else nan")
log10 = _register(np.log10, lambda y, x: (1 / math.log(10)) / x)
log1p = _register(np.log1p, lambda y, x: 1 / (1 + x))
power = _register(
    np.power,
    lambda y, a, b: multiply_by_partial(b, a ** (b - 1)),
    lambda y, a, b: multiply_by_partial(y, np.log(a)),
)
_register(np.log2, lambda y, x: (1 / math.log(2)) / x)
_register(np.expm1, lambda y, x: y + 1)
_register(np.sin, lambda y, x: np.cos(x))
_register(np.cos, lambda y, x: -np.sin(x))
_register(np.tan, lambda y, x: 1 + y**2)
_register(np.arcsin, lambda y, x: 1 / np.sqrt(1 - x**2))
_register(np.arccos, lambda y, x: -1 / np.sqrt(1 - x**2))
_register(np.arctan, lambda y, x: 1 / (1 + x**2))
_register(np.arctan2, lambda y, a, b: b / (a**2 + b**2), lambda y, a, b: -a / (a**2 + b**2))
_register(np.sinh, lambda y, x: np.cosh(x))
_register(np.cosh, lambda y, x: np.sinh(x))
_register(np.tanh, lambda y, x: 1 - y**2)
_register(np.arcsinh, lambda y, x: 1 / np.sqrt(x**2 + 1))
_register(np.arccosh, lambda y, x: 1 / np.sqrt(x**2 - 1))
_register(np.arctanh, lambda y, x: 1 / (1 - x**2))
logaddexp = _register(np.logaddexp, lambda y, a, b: np.exp(a - y), lambda y, a, b: np.exp(b - y))

# At a tie the subgradient is the mean of both sides, so that the smooth function
# MAX(f,0)+LN(1+EXP(-ABS(f))) has its true derivative at 0.
absolute = _register(np.absolute, lambda y, x: np.sign(x), source="abs({0})", category="kink")
maximum = _register(
    np.maximum,
    lambda y, a, b: (1 + np.sign(a - b)) / 2,
    lambda y, a, b: (1 - np.sign(a - b)) / 2,
    source="{0} if {0} > {1} or {0} != {0} else {1}",
    category="kink",
)
minimum = _register(
    np.minimum,
    lambda y, a, b: (1 - np.sign(a - b)) / 2,
    lambda y, a, b: (1 + np.sign(a - b)) / 2,
    source="{0} if {0} < {1} or {0} != {0} else {1}",
    category="kink",
)

for _ufunc in (np.sign, np.floor, np.ceil, np.trunc, np.rint):
    _register(_ufunc, None, category="step")


def _register_predicate(ufunc: np.ufunc, condition_source: str, *aliases: str) -> None:
    """Register a comparison or logical operator that gives 1 or 0, or NaN if an operand is NaN."""

    def evaluate_predicate(*operands: Array) -> Array:
        is_error = np.isnan(np.maximum(operands[0], operands[-1]))
        result: Array = np.where(is_error, np.nan, ufunc(*operands))
        return result

    last = f"{{{ufunc.nin - 1}}}"
    source = f"nan if {{0}} != {{0}} or {last} != {last} else 1.0 if {condition_source} else 0.0"
    op = Elementwise(
        ufunc.__name__, evaluate_predicate, (None,) * ufunc.nin, source, "step", is_boolean=True
    )
    TRACING_RULES.update(dict.fromkeys((ufunc.__name__, *aliases), op))


_register_predicate(np.less, "{0} < {1}")
_register_predicate(np.less_equal, "{0} <= {1}")
_register_predicate(np.greater, "{0} > {1}")
_register_predicate(np.greater_equal, "{0} >= {1}")
_register_predicate(np.equal, "{0} == {1}")
_register_predicate(np.not_equal, "{0} != {1}")
_register_predicate(np.logical_and, "{0} and {1}", "bitwise_and")
_register_predicate(np.logical_or, "{0} or {1}", "bitwise_or")
_register_predicate(np.logical_not, "not {0}", "invert")


def _select(condition: Array, if_true: Array, if_false: Array) -> Array:
    selected = np.where(condition, if_true, if_false)
    if np.isnan(np.sum(condition)):
        return np.where(np.isnan(condition), np.nan, selected)
    return selected


select = Elementwise(
    "select",
    _select,
    (None, lambda y, condition, a, b: condition != 0, lambda y, condition, a, b: condition == 0),
    "nan if {0} != {0} else {1} if {0} else {2}",
    category="select",
)

domain_check = Elementwise(
    "require",
    lambda is_valid, x: np.where(is_valid == 1, x, np.nan),
    (None, _return_one),
    "{1} if {0} == 1 else nan",
)


def require_domain(is_valid: Numbers, result: Numbers) -> Numbers:
    """Return `result` where `is_valid`, and elsewhere NaN, which Excel shows as #NUM!.

    Unlike `numpy.where`, this marks the edge of a function's domain, from which an optimizer
    backtracks, and not a discontinuity.
    """
    if not isinstance(is_valid, Tracer) and np.all(is_valid):
        shape = np.broadcast_shapes(np.shape(is_valid), np.shape(result))
        return result if shape == np.shape(result) else np.broadcast_to(result, shape)
    return domain_check(is_valid, result)


def _compare_numbers(left: Array, right: Array) -> Array:
    difference = left - right
    signs: Array = np.sign(difference)
    is_close = (np.abs(difference) < COMPARISON_TOLERANCE * np.abs(left)) & (difference != 0)
    if is_close.any():
        sides = [np.broadcast_to(side, is_close.shape)[is_close].tolist() for side in (left, right)]
        signs[is_close] *= [f"{a:.14e}" != f"{b:.14e}" for a, b in zip(*sides, strict=True)]
    return signs


# A three-way comparison: -1, 0 or 1. Excel compares numbers rounded to 15 significant digits.
compare_numbers = Elementwise(
    "compare",
    _compare_numbers,
    (None, None),
    f"0.0 if {{0}} == {{1}} or abs({{0}} - {{1}}) < {COMPARISON_TOLERANCE} * abs({{0}}) "
    "and format({0}, '.14e') == format({1}, '.14e') "
    "else 1.0 if {0} > {1} else -1.0 if {0} < {1} else nan",
    category="step",
)


def _flush_cancellation(result: Array, operand: Array) -> Array:
    if not np.count_nonzero(np.abs(result) < CANCELLATION_TOLERANCE * np.abs(operand)):
        return result
    return np.where(np.abs(result) < CANCELLATION_ULPS * np.spacing(np.abs(operand)), 0.0, result)


# Where a formula's last addition cancels all but its operand's lowest three bits, Excel gives 0.
flush_cancellation_to_zero = Elementwise(
    "flush_cancellation",
    _flush_cancellation,
    (_return_one, None),
    f"0.0 if abs({{0}}) < {CANCELLATION_ULPS} * ulp({{1}}) and {{1}} - {{1}} == 0 else {{0}}",
    "sum",
)


def equals_constant(numbers: Numbers, value: float) -> bool:
    """Test whether `numbers` is not traced and all its elements equal `value`."""
    return not isinstance(numbers, Tracer) and bool(np.all(numbers == value))


def multiply_by_partial(cotangent: Numbers, partial: Numbers) -> Numbers:
    """Trace `multiply_no_nan(cotangent, partial)`, omitting a constant factor of 1."""
    if np.size(partial) <= np.size(cotangent) and equals_constant(partial, 1):
        return cotangent
    if np.size(partial) >= np.size(cotangent) and equals_constant(cotangent, 1):
        return partial
    return multiply_no_nan_op(cotangent, partial)
