"""Rounding and remainders. Excel rounds a number's 15 significant digits, not its binary value."""

import numpy as np

from sheetml.autodiff import Numbers
from sheetml.functions.kernels.rounding import (
    RoundingMode,
    round_half_away_from_zero,
    round_to_digits,
    round_to_excel_precision,
)
from sheetml.functions.operators import divide
from sheetml.functions.parameters import Number
from sheetml.functions.registry import function
from sheetml.functions.results import apply_step_function, set_error_where
from sheetml.grid import Kind, Values


def _round_away_from_zero(number: Numbers) -> Numbers:
    return np.copysign(np.ceil(np.abs(number)), number)


def _round_to_integer(number: Numbers, mode: RoundingMode) -> Numbers:
    # Adding 0 turns -0 into 0.
    return apply_step_function(lambda x: mode(round_to_excel_precision(x)) + 0.0, number)


def _round_to_multiple(number: Numbers, multiple: Numbers, mode: RoundingMode) -> Numbers:
    return np.where(multiple == 0, 0.0, _round_to_integer(number / multiple, mode) * multiple)


@function("ROUND", Number(), Number(is_integer=True))
def round_(number: Numbers, num_digits: Numbers) -> Numbers:
    """Return a number rounded to a given number of digits, with halves away from zero."""
    return round_to_digits(number, num_digits)


@function("ROUNDUP", Number(), Number(is_integer=True))
def roundup(number: Numbers, num_digits: Numbers) -> Numbers:
    """Return a number rounded away from zero."""
    return round_to_digits(number, num_digits, _round_away_from_zero)


@function("ROUNDDOWN", Number(), Number(is_integer=True))
@function("TRUNC", Number(), Number(is_integer=True, default=0.0))
def rounddown(number: Numbers, num_digits: Numbers) -> Numbers:
    """Return a number rounded toward zero."""
    return round_to_digits(number, num_digits, np.trunc)


@function("INT", Number())
def int_(number: Numbers) -> Numbers:
    """Return a number rounded down to an integer."""
    return _round_to_integer(number, np.floor)


@function("EVEN", Number())
def even(number: Numbers) -> Numbers:
    """Return a number rounded away from zero to an even integer."""
    return 2 * _round_to_integer(number / 2, _round_away_from_zero)


@function("ODD", Number())
def odd(number: Numbers) -> Numbers:
    """Return a number rounded away from zero to an odd integer."""
    return np.where(number < 0, -1.0, 1.0) * (even(np.abs(number) + 1) - 1)


@function("MROUND", Number(is_strict=True), Number(is_strict=True))
def mround(number: Numbers, multiple: Numbers) -> Values:
    """Return a number rounded to the nearest multiple of another."""
    has_opposite_signs = np.sign(number) * np.sign(multiple) < 0
    rounded = _round_to_multiple(number, multiple, round_half_away_from_zero)
    return set_error_where(has_opposite_signs, Kind.NUM, rounded)


@function("CEILING ECMA.CEILING", Number(), Number())
def ceiling(number: Numbers, significance: Numbers) -> Values:
    """Return a number rounded up to a multiple; away from zero if both are negative."""
    is_invalid = (number > 0) & (significance < 0)
    return set_error_where(is_invalid, Kind.NUM, _round_to_multiple(number, significance, np.ceil))


@function("FLOOR", Number(), Number())
def floor(number: Numbers, significance: Numbers) -> Values:
    """Return a number rounded down to a multiple; toward zero if both are negative."""
    is_invalid = (number > 0) & (significance < 0)
    result = set_error_where(
        is_invalid, Kind.NUM, _round_to_multiple(number, significance, np.floor)
    )
    return set_error_where((number != 0) & (significance == 0), Kind.DIV0, result)


def _get_signed_multiple(number: Numbers, significance: Numbers, mode: Numbers) -> Numbers:
    """Negate the multiple where a nonzero `mode` reverses the rounding of a negative `number`."""
    return np.where((number < 0) & (mode != 0), -1.0, 1.0) * np.abs(significance)


@function("CEILING.PRECISE ISO.CEILING", Number(), Number(default=1.0), skips_empty=True)
@function("CEILING.MATH", Number(), Number(default=1.0), Number(default=0.0), skips_empty=True)
def ceiling_math(number: Numbers, significance: Numbers, mode: Numbers = 0.0) -> Numbers:
    """Return a number rounded up to a multiple or, with a nonzero mode, away from zero."""
    return _round_to_multiple(number, _get_signed_multiple(number, significance, mode), np.ceil)


@function("FLOOR.PRECISE", Number(), Number(default=1.0), skips_empty=True)
@function("FLOOR.MATH", Number(), Number(default=1.0), Number(default=0.0), skips_empty=True)
def floor_math(number: Numbers, significance: Numbers, mode: Numbers = 0.0) -> Numbers:
    """Return a number rounded down to a multiple or, with a nonzero mode, toward zero."""
    return _round_to_multiple(number, _get_signed_multiple(number, significance, mode), np.floor)


@function("MOD", Number(), Number())
def mod(number: Numbers, divisor: Numbers) -> Values:
    """Return the remainder of a division, with the sign of the divisor."""
    return set_error_where(divisor == 0, Kind.DIV0, np.remainder(number, divisor) + 0.0)


@function("QUOTIENT", Number(is_strict=True), Number(is_strict=True))
def quotient(numerator: Numbers, denominator: Numbers) -> Values:
    """Return the integer part of a division."""
    ratio = divide(numerator, denominator)
    return ratio.with_numbers(np.trunc(ratio.numbers) + 0.0)
