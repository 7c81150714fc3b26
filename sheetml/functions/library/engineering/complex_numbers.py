"""Complex numbers, which Excel represents as text such as 3+4i."""

import cmath
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from sheetml.autodiff import Numbers
from sheetml.functions.coercion import map_distinct, number_to_text
from sheetml.functions.kernels.flattened_ranges import flatten_ranges
from sheetml.functions.library.engineering.numerals import StrictText
from sheetml.functions.parameters import ArrayEvaluatedRange, Number, Parameter, Text
from sheetml.functions.registry import function
from sheetml.functions.results import ErrorKinds, mask_to_errors, merge_errors, set_error_where
from sheetml.functions.scalar_map import NUM_ERROR, VALUE_ERROR, vectorize_scalar
from sheetml.grid import Kind, Scalar, Values

_UNSIGNED = r"(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_COMPLEX_PATTERN = re.compile(
    rf"[-+]?(?:{_UNSIGNED}|(?:{_UNSIGNED}[-+])?(?:{_UNSIGNED})?[ij])|", re.ASCII
)
# Bit flags, so that a bitwise OR over the operands detects mixed suffixes.
_SUFFIX_I = 1
_SUFFIX_J = 2


class _ComplexArray(NamedTuple):
    value: Any
    suffix_flags: Any


def _parse_complex(text: str) -> complex:
    return complex(text.replace("i", "j") or "0") if _COMPLEX_PATTERN.fullmatch(text) else math.nan


def _get_suffix_flags(text: str) -> int:
    return _SUFFIX_I * text.endswith("i") + _SUFFIX_J * text.endswith("j")


class _ComplexArgument(Parameter):
    """A `_ComplexArray`, parsed from text."""

    def prepare(self, argument: Values) -> tuple[Any, ErrorKinds]:
        texts, errors = StrictText().prepare(argument)
        value = map_distinct(_parse_complex, texts, complex)
        parsed = _ComplexArray(value, map_distinct(_get_suffix_flags, texts, int))
        return parsed, merge_errors([errors, mask_to_errors(~np.isfinite(value), Kind.NUM)])


@dataclass(frozen=True, kw_only=True)
class _ReducedComplexRange(ArrayEvaluatedRange):
    """A `_ComplexArray` with the elements of each cell's range or array reduced by `combine`."""

    combine: np.ufunc

    def prepare(self, argument: Any) -> tuple[Any, ErrorKinds]:
        array, argument_errors = super().prepare(argument)
        ranges = flatten_ranges([array])
        (cells,), start, end = ranges
        (value, suffix_flags), parse_errors = _ComplexArgument().prepare(cells)
        terms = np.where(cells.dense_kinds == Kind.BLANK, self.combine.identity, value)
        # A single blank cell is 0, whereas a blank within a larger range is skipped.
        total = np.where(end - start == 1, value[start], ranges.fold_records(self.combine, terms))
        reduced = _ComplexArray(total, ranges.fold_records(np.bitwise_or, suffix_flags))
        element_errors = ranges.find_first_error(Values(cells.numbers, parse_errors))
        return reduced, merge_errors([argument_errors, element_errors])


@vectorize_scalar
def _format_complex(value: complex, suffix_flags: int) -> Scalar:
    if suffix_flags == _SUFFIX_I | _SUFFIX_J:
        return VALUE_ERROR
    if not cmath.isfinite(value):
        return NUM_ERROR
    real_text = number_to_text(value.real)
    if not value.imag:
        return real_text
    coefficient = number_to_text(abs(value.imag))
    suffix = "j" if suffix_flags == _SUFFIX_J else "i"
    imaginary_text = suffix if coefficient == "1" else coefficient + suffix
    sign = "-" if value.imag < 0 else ""
    return real_text + (sign or "+") + imaginary_text if value.real else sign + imaginary_text


def _reduce_operands(combine: np.ufunc, *operands: _ComplexArray) -> Values:
    values, suffix_flags = zip(*operands, strict=True)
    return _format_complex(reduce(combine, values), reduce(np.bitwise_or, suffix_flags))


@function("COMPLEX", Number(is_strict=True), Number(is_strict=True), Text(default="i"))
def complex_(real: Numbers, imaginary: Numbers, suffix: Any) -> Values:
    """Return the complex number with given real and imaginary parts, with the suffix i or j."""
    value = np.asarray(real) + 1j * np.asarray(imaginary)
    text = _format_complex(value, np.where(suffix == "j", _SUFFIX_J, _SUFFIX_I))
    return set_error_where(~np.isin(suffix, ("", "i", "j")), Kind.VALUE, text)


@function("IMREAL", _ComplexArgument())
def imreal(z: _ComplexArray) -> Numbers:
    """Return the real part of a complex number."""
    return z.value.real


@function("IMAGINARY", _ComplexArgument())
def imaginary_(z: _ComplexArray) -> Numbers:
    """Return the imaginary part of a complex number."""
    return z.value.imag


@function("IMABS", _ComplexArgument())
def imabs(z: _ComplexArray) -> Numbers:
    """Return the modulus of a complex number."""
    return np.abs(z.value)


@function("IMARGUMENT", _ComplexArgument())
def imargument(z: _ComplexArray) -> Values:
    """Return the argument of a complex number, in radians."""
    return set_error_where(z.value == 0, Kind.DIV0, np.angle(z.value))


@function("IMSUM", _ReducedComplexRange(combine=np.add), repeated_parameter_count=1)
def imsum(*terms: _ComplexArray) -> Values:
    """Return the sum of complex numbers."""
    return _reduce_operands(np.add, *terms)


@function("IMPRODUCT", _ReducedComplexRange(combine=np.multiply), repeated_parameter_count=1)
def improduct(*factors: _ComplexArray) -> Values:
    """Return the product of complex numbers."""
    return _reduce_operands(np.multiply, *factors)


@function("IMSUB", _ComplexArgument(), _ComplexArgument())
def imsub(minuend: _ComplexArray, subtrahend: _ComplexArray) -> Values:
    """Return the difference of two complex numbers."""
    return _reduce_operands(np.subtract, minuend, subtrahend)


@function("IMDIV", _ComplexArgument(), _ComplexArgument())
def imdiv(dividend: _ComplexArray, divisor: _ComplexArray) -> Values:
    """Return the quotient of two complex numbers."""
    return _reduce_operands(np.divide, dividend, divisor)


def _compute_power(z: Any, exponent: Numbers) -> Any:
    """Compute the power in polar form, as Excel does: its i² has an imaginary part of 1.2E-16."""
    angle = np.angle(z) * exponent
    modulus = np.abs(z) ** exponent
    return np.where((z == 0) & (exponent <= 0), np.nan, modulus * np.exp(1j * angle))


@function("IMPOWER", _ComplexArgument(), Number(is_strict=True))
def impower(z: _ComplexArray, exponent: Numbers) -> Values:
    """Return a complex number raised to a real power."""
    return _format_complex(_compute_power(z.value, np.asarray(exponent)), z.suffix_flags)


def _declare_unary(name: str, description: str, compute: Callable[[Any], Any]) -> None:
    def body(z: _ComplexArray) -> Values:
        return _format_complex(compute(z.value), z.suffix_flags)

    body.__doc__ = f"Return the {description} of a complex number."
    function(name, _ComplexArgument())(body)


_declare_unary("IMCONJUGATE", "conjugate", np.conjugate)
_declare_unary("IMSQRT", "square root", lambda z: _compute_power(z, 0.5))
_declare_unary("IMEXP", "exponential", np.exp)
_declare_unary("IMLN", "natural logarithm", np.log)
_declare_unary("IMLOG10", "base-10 logarithm", np.log10)
_declare_unary("IMLOG2", "base-2 logarithm", np.log2)
_declare_unary("IMSIN", "sine", np.sin)
_declare_unary("IMCOS", "cosine", np.cos)
_declare_unary("IMTAN", "tangent", np.tan)
_declare_unary("IMSEC", "secant", lambda z: 1 / np.cos(z))
_declare_unary("IMCSC", "cosecant", lambda z: 1 / np.sin(z))
_declare_unary("IMCOT", "cotangent", lambda z: 1 / np.tan(z))
_declare_unary("IMSINH", "hyperbolic sine", np.sinh)
_declare_unary("IMCOSH", "hyperbolic cosine", np.cosh)
_declare_unary("IMSECH", "hyperbolic secant", lambda z: 1 / np.cosh(z))
_declare_unary("IMCSCH", "hyperbolic cosecant", lambda z: 1 / np.sinh(z))
