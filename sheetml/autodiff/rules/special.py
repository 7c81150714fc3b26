"""Derivative rules of special functions. `scipy.special` is imported on first use."""

import math
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff.graph import Numbers
from sheetml.autodiff.rules.elementwise import Elementwise, PartialRule, multiply_by_partial
from sheetml.autodiff.tracer import TRACING_RULES

# The finite-difference step for a shape parameter a is this times a / sqrt(1 + a).
SHAPE_DIFFERENCE_STEP = 0.004
EXPREL_SERIES_LENGTH = 18
_ERF_SCALE = 2 / math.sqrt(math.pi)


def _call_scipy(name: str, *arguments: Numbers) -> Any:
    return getattr(import_module("scipy.special"), name)(*arguments)


def _register(name: str, *partial_rules: PartialRule) -> Elementwise:
    op = Elementwise(name, partial(_call_scipy, name), partial_rules)
    TRACING_RULES[name] = op
    return op


def _create_shape_partial(name: str, argument_index: int) -> PartialRule:
    """Create the partial derivative by a positive shape parameter, which has no closed form.

    A sixth-order central difference gives it to about 11 digits.
    """

    def compute_partial(_: Numbers, *arguments: Numbers) -> Numbers:
        shape = arguments[argument_index]
        step = SHAPE_DIFFERENCE_STEP * shape / np.sqrt(1 + shape)
        before, after = arguments[:argument_index], arguments[argument_index + 1 :]

        def compute_difference(step_count: int) -> Numbers:
            above = TRACING_RULES[name](*before, shape + step_count * step, *after)
            below = TRACING_RULES[name](*before, shape + -step_count * step, *after)
            return above - below

        stencil = 45 * compute_difference(1) - 9 * compute_difference(2) + compute_difference(3)
        return stencil / (60 * step)

    return compute_partial


def _register_with_shapes(name: str, shape_count: int, last_partial: PartialRule) -> Elementwise:
    """Register a function of `shape_count` shape parameters and one further argument."""
    shape_partials = [_create_shape_partial(name, index) for index in range(shape_count)]
    return _register(name, *shape_partials, last_partial)


def _register_bessel(name: str, lower_weight: float, upper_weight: float) -> Callable[..., Numbers]:
    """Register a Bessel function, whose derivative is a weighted sum of the adjacent orders.

    Excel truncates the order to an integer, so the partial derivative by it is zero.
    """

    def compute_partial(_: Numbers, order: Numbers, x: Numbers) -> Numbers:
        bessel = TRACING_RULES[name]
        return lower_weight * bessel(order - 1, x) + upper_weight * bessel(order + 1, x)

    return _register(name, None, compute_partial)


def compute_normal_density(x: Numbers) -> Numbers:
    return np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)


def compute_gamma_density(a: Numbers, x: Numbers) -> Numbers:
    return np.exp(xlogy(a - 1, x) - x - gammaln(a))


def compute_beta_density(a: Numbers, b: Numbers, x: Numbers) -> Numbers:
    return np.exp(xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b))


def compute_student_density(df: Numbers, t: Numbers) -> Numbers:
    return np.exp(-(df + 1) / 2 * np.log1p(t**2 / df) - betaln(df / 2, 0.5)) / np.sqrt(df)


zeta: Elementwise = Elementwise(
    "zeta", partial(_call_scipy, "zeta"), (None, lambda y, s, x: -s * zeta(s + 1, x))
)
psi = _register("psi", lambda y, x: zeta(2.0, x))
gammaln = _register("gammaln", lambda y, x: psi(x))
betaln = _register(
    "betaln", lambda y, a, b: psi(a) - psi(a + b), lambda y, a, b: psi(b) - psi(a + b)
)
xlogy = _register("xlogy", lambda y, a, x: np.log(x), lambda y, a, x: multiply_by_partial(a, 1 / x))
xlog1py = _register(
    "xlog1py", lambda y, a, x: np.log1p(x), lambda y, a, x: multiply_by_partial(a, 1 / (1 + x))
)
gamma = _register("gamma", lambda y, x: y * psi(x))
erf = _register("erf", lambda y, x: _ERF_SCALE * np.exp(-(x**2)))
erfc = _register("erfc", lambda y, x: -_ERF_SCALE * np.exp(-(x**2)))
ndtr = _register("ndtr", lambda y, x: compute_normal_density(x))
log_ndtr = _register("log_ndtr", lambda y, x: np.exp(-(x**2) / 2 - y) / math.sqrt(2 * math.pi))
ndtri = _register("ndtri", lambda y, p: 1 / compute_normal_density(y))

stdtr = _register_with_shapes("stdtr", 1, lambda y, df, t: compute_student_density(df, t))
stdtrit = _register_with_shapes("stdtrit", 1, lambda y, df, p: 1 / compute_student_density(df, y))
gammainc = _register_with_shapes("gammainc", 1, lambda y, a, x: compute_gamma_density(a, x))
gammaincc = _register_with_shapes("gammaincc", 1, lambda y, a, x: -compute_gamma_density(a, x))
gammaincinv = _register_with_shapes(
    "gammaincinv", 1, lambda y, a, p: 1 / compute_gamma_density(a, y)
)
gammainccinv = _register_with_shapes(
    "gammainccinv", 1, lambda y, a, p: -1 / compute_gamma_density(a, y)
)
betainc = _register_with_shapes("betainc", 2, lambda y, a, b, x: compute_beta_density(a, b, x))
betaincc = _register_with_shapes("betaincc", 2, lambda y, a, b, x: -compute_beta_density(a, b, x))
betaincinv = _register_with_shapes(
    "betaincinv", 2, lambda y, a, b, p: 1 / compute_beta_density(a, b, y)
)
betainccinv = _register_with_shapes(
    "betainccinv", 2, lambda y, a, b, p: -1 / compute_beta_density(a, b, y)
)

iv = _register_bessel("iv", 0.5, 0.5)
jv = _register_bessel("jv", 0.5, -0.5)
kv = _register_bessel("kv", -0.5, -0.5)
yv = _register_bessel("yv", 0.5, -0.5)


def exprel(x: Numbers, order: int = 0) -> Numbers:
    """Compute (eˣ - 1)/x, or its derivative of `order` k: the integral of tᵏ·exp(xt) over [0, 1].

    It is smooth through x = 0, which keeps an annuity differentiable at a rate of 0.
    """
    return _get_exprel_op(order)(x)


@cache
def _get_exprel_op(order: int) -> Elementwise:
    kernel = partial(_evaluate_exprel, order)
    return Elementwise("exprel", kernel, (lambda y, x: exprel(x, order + 1),))


def _evaluate_exprel(order: int, x: Array) -> Array:
    integral = np.expm1(x) / x
    if order == 0:
        return np.where(x == 0, 1.0, integral)
    for power in range(1, order + 1):
        integral = (np.exp(x) - power * integral) / x
    # Integration by parts suffers catastrophic cancellation near 0, so use the Taylor series there.
    coefficients = [
        1 / (math.factorial(k) * (order + k + 1)) for k in reversed(range(EXPREL_SERIES_LENGTH))
    ]
    return np.where(np.abs(x) < 1, np.polyval(coefficients, x), integral)
