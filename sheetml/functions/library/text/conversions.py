"""Conversion of values to text, and of text to numbers."""

import math
import re

import numpy as np

from sheetml.functions.coercion import number_to_text, parse_number, to_numbers, to_texts
from sheetml.functions.kernels.indexing import gather_cells
from sheetml.functions.number_formats import NumberFormatError, format_value
from sheetml.functions.number_formats.numeric import round_decimal, to_decimal
from sheetml.functions.operators import make_checked_texts
from sheetml.functions.parameters import (
    AnyValue,
    ArrayArgument,
    Integer,
    Logical,
    Number,
    RangeOrArray,
    Text,
    Uniform,
)
from sheetml.functions.ranges import Range
from sheetml.functions.registry import function
from sheetml.functions.results import (
    apply_errors,
    make_scalar,
    materialize_errors_if_literal,
    select_values,
    set_error_where,
)
from sheetml.functions.scalar_map import NUM_ERROR, VALUE_ERROR, vectorize_scalar
from sheetml.grid import Kind, Scalar, Values

_DECIMALS = Integer(has_tolerance=True, at_most=127, domain_error=Kind.VALUE, default=2.0)
# 0 is Excel's concise format, and 1 its strict format.
_IS_STRICT = Integer(choices=(0, 1), domain_error=Kind.VALUE, default=0.0)
# Every float rounds to 0 at this many digits left of the decimal point.
_MAX_INTEGER_DIGITS = 310
_MAX_NUMBER_TEXT_LENGTH = 255


@function("TEXT", AnyValue(), Text())
@vectorize_scalar
def text_(value: Scalar, format_text: str) -> Scalar:
    """Return a value formatted with a number format."""
    if value is None:
        value = 0.0
    elif isinstance(value, str) and not math.isnan(number := parse_number(value)):
        value = number
    if isinstance(value, float) and not math.isfinite(value):
        return NUM_ERROR
    try:
        return format_value(value if isinstance(value, float) else _to_text(value), format_text)
    except NumberFormatError:
        return VALUE_ERROR


def _format_magnitude(number: float, decimals: int) -> str:
    """Format the absolute value of `number`, rounded to `decimals`, with thousands separators."""
    return f"{round_decimal(to_decimal(abs(number)), max(decimals, -_MAX_INTEGER_DIGITS)):,f}"


@function("FIXED", Number(), _DECIMALS, Logical(default=False))
@vectorize_scalar
def fixed(number: float, decimals: int, no_commas: bool) -> str:
    """Return a number as text with a fixed number of decimals."""
    magnitude = _format_magnitude(number, decimals)
    sign = "-" if number < 0 and magnitude.strip("0.") else ""
    return sign + (magnitude.replace(",", "") if no_commas else magnitude)


@function("DOLLAR", Number(), _DECIMALS)
@vectorize_scalar
def dollar(number: float, decimals: int) -> str:
    """Return a number as currency text, in parentheses if it is negative."""
    magnitude = _format_magnitude(number, decimals)
    return f"(${magnitude})" if number < 0 and magnitude.strip("0.") else f"${magnitude}"


@function("VALUE", AnyValue())
def value_(text: Values) -> Values:
    """Return the number, date or time that a text represents."""
    numbers, errors = to_numbers(text)
    result = apply_errors(Values(numbers), errors)
    return set_error_where(text.dense_kinds == Kind.BOOLEAN, Kind.VALUE, result)


@function("NUMBERVALUE", Text(), Text(default="."), Text(default=None), skips_empty=True)
@vectorize_scalar
def numbervalue(text: str, decimal_separator: str, group_separator: str | None) -> Scalar:
    """Return the number that a text represents, given its decimal and group separators."""
    decimal_separator = decimal_separator[:1]
    if group_separator is None:
        group_separator = "." if decimal_separator == "," else ","
    group_separator = group_separator[:1]
    if not decimal_separator or not group_separator or decimal_separator == group_separator:
        return VALUE_ERROR
    if len(text) > _MAX_NUMBER_TEXT_LENGTH:
        return VALUE_ERROR
    text = re.sub(r"[ \t\r\n]", "", text)
    number_text = text.rstrip("%")
    integer_part, separator, fractional_part = number_text.partition(decimal_separator)
    if decimal_separator in fractional_part or group_separator in fractional_part:
        return VALUE_ERROR
    point = "." if separator else ""
    number = parse_number(
        integer_part.replace(group_separator, "") + point + fractional_part or "0"
    )
    percent_sign_count = len(text) - len(number_text)
    for _ in range(percent_sign_count):
        number /= 100
    return VALUE_ERROR if math.isnan(number) else number


@function("T", RangeOrArray())
def t(value: Range | Values) -> Values:
    """Return a value if it is text, and otherwise empty text."""
    values = gather_cells(value, 0, 0) if isinstance(value, Range) else value
    values = materialize_errors_if_literal(values)
    return select_values(values.dense_kinds >= Kind.TEXT, values, make_scalar(""))


def _to_text(value: Scalar, is_strict: int = 0) -> str:
    if isinstance(value, str):
        return '"' + value.replace('"', '""') + '"' if is_strict else value
    if isinstance(value, float):
        return number_to_text(value) if math.isfinite(value) else "#NUM!"
    return "" if value is None else str(value).upper()


@function("VALUETOTEXT", AnyValue(accepts_errors=True), _IS_STRICT)
@vectorize_scalar
def valuetotext(value: Scalar, is_strict: int) -> str:
    """Return a value as text; in the strict format, as a formula literal."""
    return _to_text(value, is_strict)


@function("ARRAYTOTEXT", ArrayArgument(), Uniform(_IS_STRICT))
def arraytotext(array: Values, is_strict: int) -> Values:
    """Return an array as a comma-separated list; in the strict format, as an array constant."""
    # One list of rows for each cell of the block.
    tables = to_texts(valuetotext(array, is_strict))[0].reshape(-1, *array.shape[2:]).tolist()
    if is_strict:
        texts = ["{" + ";".join(map(",".join, rows)) + "}" for rows in tables]
    else:
        texts = [", ".join(map(", ".join, rows)) for rows in tables]
    return make_checked_texts(np.array(texts, object).reshape(*array.shape[:2], 1, 1))
