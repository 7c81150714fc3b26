"""Elementary functions: powers, logarithms, signs and π."""

import math

import numpy as np

from sheetml.autodiff import Numbers, Tracer
from sheetml.functions.operators import divide, power
from sheetml.functions.parameters import Number
from sheetml.functions.registry import function
from sheetml.grid import Values

_LOG_SMALLEST_NORMAL = math.log(np.finfo(float).smallest_normal)


@function("EXP", Number())
def exp(number: Numbers) -> Numbers:
    """Return the constant e raised to a power."""
    if isinstance(number, Tracer) or number.min() > _LOG_SMALLEST_NORMAL:
        return np.exp(number)
    # Excel has no subnormal numbers.
    return np.exp(number) * (number > _LOG_SMALLEST_NORMAL)


@function("LN", Number())
def ln(number: Numbers) -> Numbers:
    """Return the natural logarithm."""
    return np.log(number)


@function("LOG10", Number())
def log10(number: Numbers) -> Numbers:
    """Return the base-10 logarithm."""
    return np.log10(number)


@function("LOG", Number(), Number(above=0, default=None))
def log(number: Numbers, base: Numbers | None) -> Numbers | Values:
    """Return the logarithm to a given base, by default 10."""
    return np.log10(number) if base is None else divide(np.log10(number), np.log10(base))


@function("POWER", Number(), Number())
def power_(base: Numbers, exponent: Numbers) -> Values:
    """Return a number raised to a power."""
    return power(base, exponent)


@function("SQRT", Number())
def sqrt(number: Numbers) -> Numbers:
    """Return the square root."""
    return np.sqrt(number)


@function("ABS", Number())
def abs_(number: Numbers) -> Numbers:
    """Return the absolute value."""
    return np.abs(number)


@function("SIGN", Number())
def sign(number: Numbers) -> Numbers:
    """Return 1 for a positive number, 0 for zero and -1 for a negative number."""
    return np.sign(number)


@function("PI")
def pi() -> float:
    """Return the number π."""
    return math.pi
