"""Base conversion, bitwise operations, step functions and Roman numerals."""

import re
from collections.abc import Callable
from itertools import permutations
from typing import Any, ClassVar

import numpy as np

from sheetml.autodiff import Numbers, require_domain
from sheetml.functions.calendar.serial_dates import Integers
from sheetml.functions.parameters import Integer, Number, Text
from sheetml.functions.registry import function
from sheetml.functions.results import ErrorKinds, mask_to_errors, merge_errors, select_values
from sheetml.functions.scalar_map import NUM_ERROR, VALUE_ERROR, vectorize_scalar
from sheetml.grid import Kind, Scalar, Values

_DIGITS = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
_RADIX_BY_NAME = {"BIN": 2, "OCT": 8, "DEC": 10, "HEX": 16}
# BIN2DEC and the related functions use ten digits, and two's complement for negative numbers.
_WORD_DIGITS = 10
_MAX_NUMERAL_LENGTH = 255
_MAX_FLOAT_EXPONENT = 1023
_BITWISE_LIMIT = 2.0**48
_ROMAN_VALUES = {"M": 1000, "D": 500, "C": 100, "L": 50, "X": 10, "V": 5, "I": 1}

_RADIX = Integer(at_least=2, at_most=36)
_BITWISE_OPERAND = Number(at_least=0, below=_BITWISE_LIMIT)
_SHIFT_AMOUNT = Number(is_integer=True, at_least=-53, at_most=53)


class StrictText(Text):
    """Text coerced from anything but a boolean, as in the Analysis ToolPak."""

    def prepare(self, argument: Values) -> tuple[Any, ErrorKinds]:
        texts, errors = super().prepare(argument)
        boolean_errors = mask_to_errors(argument.dense_kinds == Kind.BOOLEAN, Kind.VALUE)
        return texts, merge_errors([errors, boolean_errors])


class _DigitCount(Integer):
    """Excel's `places` argument, which it validates before the number."""

    has_error_priority: ClassVar[bool] = True


def _parse_digits(text: str, radix: int) -> int | None:
    return None if text.upper().strip(_DIGITS[:radix]) else int(text or "0", radix)


def _declare_conversion(source_name: str, target_name: str) -> None:
    source_radix, target_radix = _RADIX_BY_NAME[source_name], _RADIX_BY_NAME[target_name]
    source_modulus, target_modulus = source_radix**_WORD_DIGITS, target_radix**_WORD_DIGITS

    def convert(argument: Any, digit_count: int | None = None) -> Scalar:
        number = argument
        if source_radix != 10:
            number = (
                _parse_digits(argument, source_radix) if len(argument) <= _WORD_DIGITS else None
            )
            if number is None:
                return NUM_ERROR
            if 2 * number >= source_modulus:
                number -= source_modulus
        if target_radix == 10:
            return int(number)
        digits = np.base_repr(number % target_modulus, target_radix)
        is_too_long = digit_count is not None and number >= 0 and len(digits) > digit_count
        if is_too_long or not -target_modulus <= 2 * number < target_modulus:
            return NUM_ERROR
        return digits.zfill(digit_count or 0)

    convert.__doc__ = f"Return a base-{source_radix} number converted to base {target_radix}."
    parameters = [Integer(is_strict=True) if source_radix == 10 else StrictText()]
    if target_radix != 10:
        parameters.append(_DigitCount(is_strict=True, above=0, at_most=_WORD_DIGITS, default=None))
    function(f"{source_name}2{target_name}", *parameters)(vectorize_scalar(convert))


for _source_name, _target_name in permutations(_RADIX_BY_NAME, 2):
    _declare_conversion(_source_name, _target_name)


@function(
    "BASE",
    Integer(at_least=0, below=2.0**53),
    _RADIX,
    Integer(at_least=0, at_most=_MAX_NUMERAL_LENGTH, default=0.0),
)
@vectorize_scalar
def base(number: int, radix: int, min_length: int) -> str:
    """Return a number as text in a base from 2 to 36."""
    return np.base_repr(number, radix).zfill(min_length)


@function("DECIMAL", Text(), _RADIX)
@vectorize_scalar
def decimal(text: str, radix: int) -> Scalar:
    """Return the number that a text represents in a base from 2 to 36."""
    if len(text) > _MAX_NUMERAL_LENGTH:
        return VALUE_ERROR
    number = _parse_digits(text.strip(" "), radix)
    if number is None or number.bit_length() > _MAX_FLOAT_EXPONENT:
        return NUM_ERROR
    return float(number)


def _apply_bitwise(
    operator: Callable[..., Integers], number1: Numbers, number2: Numbers
) -> Numbers:
    bits = operator(number1.astype(np.int64), number2.astype(np.int64))
    return require_domain((number1 % 1 == 0) & (number2 % 1 == 0), bits)


@function("BITAND", _BITWISE_OPERAND, _BITWISE_OPERAND)
def bitand(number1: Numbers, number2: Numbers) -> Numbers:
    """Return the bitwise AND of two numbers."""
    return _apply_bitwise(np.bitwise_and, number1, number2)


@function("BITOR", _BITWISE_OPERAND, _BITWISE_OPERAND)
def bitor(number1: Numbers, number2: Numbers) -> Numbers:
    """Return the bitwise OR of two numbers."""
    return _apply_bitwise(np.bitwise_or, number1, number2)


@function("BITXOR", _BITWISE_OPERAND, _BITWISE_OPERAND)
def bitxor(number1: Numbers, number2: Numbers) -> Numbers:
    """Return the bitwise exclusive OR of two numbers."""
    return _apply_bitwise(np.bitwise_xor, number1, number2)


@function("BITLSHIFT", _BITWISE_OPERAND, _SHIFT_AMOUNT)
def bitlshift(number: Numbers, shift_amount: Numbers) -> Numbers:
    """Return a number shifted left by a number of bits."""
    shifted = np.floor(number * 2**shift_amount)
    return require_domain((number % 1 == 0) & (shifted < _BITWISE_LIMIT), shifted)


@function("BITRSHIFT", _BITWISE_OPERAND, _SHIFT_AMOUNT)
def bitrshift(number: Numbers, shift_amount: Numbers) -> Numbers:
    """Return a number shifted right by a number of bits."""
    return bitlshift(number, -shift_amount)


@function("DELTA", Number(is_strict=True), Number(is_strict=True, default=0.0))
def delta(number1: Numbers, number2: Numbers) -> Numbers:
    """Return 1 if two numbers are equal, and otherwise 0."""
    return (number1 == number2) * 1.0


@function("GESTEP", Number(is_strict=True), Number(is_strict=True, default=0.0))
def gestep(number: Numbers, step: Numbers) -> Numbers:
    """Return 1 if a number is at least a threshold, and otherwise 0."""
    return (number >= step) * 1.0


class _RomanForm(Integer):
    """The form of a Roman numeral, from 0 or TRUE (classic) to 4 or FALSE (most concise)."""

    def prepare(self, argument: Values) -> tuple[Any, ErrorKinds]:
        is_boolean = argument.dense_kinds == Kind.BOOLEAN
        form_of_boolean = Values(4 - 4 * argument.numbers)
        return super().prepare(select_values(is_boolean, form_of_boolean, argument))


@function(
    "ROMAN",
    Integer(at_least=0, at_most=3999, domain_error=Kind.VALUE),
    _RomanForm(at_least=0, at_most=4, domain_error=Kind.VALUE, default=0.0),
)
@vectorize_scalar
def roman(number: int, form: int) -> str:
    """Return a number in Roman numerals. Higher forms are more concise."""
    letters = list(_ROMAN_VALUES)
    numeral = ""
    for index, (letter, value) in enumerate(_ROMAN_VALUES.items()):
        count, number = divmod(number, value)
        numeral += letter * count
        # The classic form subtracts the next lower power of ten. Each higher form may also
        # subtract the next smaller letter.
        classic_index = index + 2 - index % 2
        for prefix in reversed(letters[classic_index : classic_index + form + 1]):
            pair_value = value - _ROMAN_VALUES[prefix]
            if number >= pair_value:
                numeral += prefix + letter
                number -= pair_value
                break
    return numeral


@function("ARABIC", Text())
@vectorize_scalar
def arabic(text: str) -> Scalar:
    """Return the value of a Roman numeral."""
    if len(text) > _MAX_NUMERAL_LENGTH:
        return VALUE_ERROR
    match = re.fullmatch(" *(-?)([MDCLXVI]*) *", text.upper())
    if match is None:
        return VALUE_ERROR
    minus_sign, letters = match.groups()
    total = max_value = 0
    for letter in reversed(letters):
        value = _ROMAN_VALUES[letter]
        total += value if value >= max_value else -value
        max_value = max(max_value, value)
    return -total if minus_sign else total
