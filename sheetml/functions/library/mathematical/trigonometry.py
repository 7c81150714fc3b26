"""Trigonometric and hyperbolic functions and their inverses."""

import math
from collections.abc import Callable

import numpy as np

from sheetml.autodiff import Numbers, Tracer, is_tracing_literally
from sheetml.functions.operators import divide
from sheetml.functions.parameters import Number
from sheetml.functions.registry import function
from sheetml.functions.results import set_error_where
from sheetml.grid import Kind, Values

_MAX_ANGLE = 2.0**27
# Excel's argument reduction uses a 64-bit π, which is too large by this relative error. The effect
# is visible near zeros and poles: SIN(PI()) is 1.22515E-16 and not 1.22465E-16.
_PI_RELATIVE_ERROR = 5.016557612668332e-20 / math.pi


def _declare_unary(name: str, compute: Callable[[Numbers], Numbers], description: str) -> None:
    def body(x: Numbers) -> Numbers:
        return compute(x)

    body.__doc__ = f"Return {description}."
    function(name, Number())(body)


def _evaluate_as_excel(
    ufunc: np.ufunc, derivative: Callable[[Numbers], Numbers], x: Numbers
) -> Numbers:
    """Apply `ufunc`, with a first-order correction that reproduces Excel's value of π."""
    if isinstance(x, Tracer) and not is_tracing_literally():
        return ufunc(x)
    return np.where(
        np.abs(x) < _MAX_ANGLE, ufunc(x) - derivative(x) * x * _PI_RELATIVE_ERROR, np.nan
    )


def _compute_sin(x: Numbers) -> Numbers:
    return _evaluate_as_excel(np.sin, np.cos, x)


def _compute_cos(x: Numbers) -> Numbers:
    return _evaluate_as_excel(np.cos, lambda x: -np.sin(x), x)


def _compute_tan(x: Numbers) -> Numbers:
    return _compute_sin(x) / _compute_cos(x)


_ONE = np.ones(1)

_declare_unary("SIN", _compute_sin, "the sine of an angle in radians")
_declare_unary("COS", _compute_cos, "the cosine of an angle in radians")
_declare_unary("TAN", _compute_tan, "the tangent of an angle in radians")
_declare_unary(
    "CSC", lambda x: divide(_ONE, _compute_sin(x)), "the cosecant of an angle in radians"
)
_declare_unary("SEC", lambda x: 1 / _compute_cos(x), "the secant of an angle in radians")
_declare_unary(
    "COT", lambda x: divide(_ONE, _compute_tan(x)), "the cotangent of an angle in radians"
)
_declare_unary("ASIN", np.arcsin, "the arcsine, in radians")
_declare_unary("ACOS", np.arccos, "the arccosine, in radians")
_declare_unary("ATAN", np.arctan, "the arctangent, in radians")
_declare_unary("ACOT", lambda x: np.arctan2(1.0, x), "the arccotangent, in radians")
_declare_unary("SINH", np.sinh, "the hyperbolic sine")
_declare_unary("COSH", np.cosh, "the hyperbolic cosine")
_declare_unary("TANH", np.tanh, "the hyperbolic tangent")
_declare_unary("CSCH", lambda x: divide(_ONE, np.sinh(x)), "the hyperbolic cosecant")
_declare_unary("SECH", lambda x: 1 / np.cosh(x), "the hyperbolic secant")
_declare_unary("COTH", lambda x: divide(_ONE, np.tanh(x)), "the hyperbolic cotangent")
_declare_unary("ASINH", np.arcsinh, "the inverse hyperbolic sine")
_declare_unary("ACOSH", np.arccosh, "the inverse hyperbolic cosine")
_declare_unary("ATANH", np.arctanh, "the inverse hyperbolic tangent")
_declare_unary("ACOTH", lambda x: np.arctanh(1 / x), "the inverse hyperbolic cotangent")
_declare_unary("RADIANS", lambda x: x * (math.pi / 180), "an angle in degrees converted to radians")
_declare_unary("DEGREES", lambda x: x * (180 / math.pi), "an angle in radians converted to degrees")


@function("ATAN2", Number(), Number())
def atan2(x: Numbers, y: Numbers) -> Values:
    """Return the angle from the x-axis to the point (x, y), in radians."""
    return set_error_where((x == 0) & (y == 0), Kind.DIV0, np.arctan2(y + 0.0, x))
