"""Excel's conversions between numbers, text and booleans."""

import math
import re
from collections.abc import Callable
from decimal import ROUND_DOWN, Context, Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sheetml.autodiff import Numbers
from sheetml.formatting import MAX_EXACT_INTEGER
from sheetml.functions.results import (
    ErrorKinds,
    get_errors,
    mask_to_errors,
    materialize_errors,
    merge_errors,
)
from sheetml.grid import Kind, Values

_NUMBER = re.compile(
    r"(?P<sign>[-+]?)[$€]?(?P<digits>(?:\d+(?:,\d{3,})*\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
    r" *(?:(?P<percent>%)|€)?",
    re.IGNORECASE | re.ASCII,
)
_DATE_OR_FRACTION_START = re.compile(
    r"[-+]?\d|jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec", re.IGNORECASE
)
_MIXED_FRACTION = re.compile(r"([-+]?)(\d{1,15}) (\d{1,5})/([1-9]\d{0,4})", re.ASCII)
_TRUNCATING_CONTEXT = Context(prec=15, rounding=ROUND_DOWN, traps=[])
# A number whose digits and point take more characters is written in scientific notation.
_MAX_FIXED_LENGTH = 20
_LOGICAL_NUMBERS = {"TRUE": 1.0, "FALSE": 0.0}


def parse_number(text: str, is_lenient: bool = False) -> float:
    """Parse `text` as Excel does in arithmetic, in US English. Returns NaN if it is not a number.

    Excel drops digits after the fifteenth. `is_lenient` keeps them, and also accepts 1:30PM.
    """
    stripped = text.strip(" ")
    if stripped.startswith("(") and stripped.endswith(")"):
        stripped = "-" + stripped[1:-1]
    match = _NUMBER.fullmatch(stripped)
    if match is None:
        # A number may follow a space, but a date may not.
        if _DATE_OR_FRACTION_START.match(text):
            return _parse_date_or_fraction(text.rstrip(" "), is_lenient)
        return math.nan
    digits = match["digits"].replace(",", "")
    if len(digits) > _TRUNCATING_CONTEXT.prec and not is_lenient:
        digits = str(_TRUNCATING_CONTEXT.create_decimal(digits))
    number = float(match["sign"] + digits)
    if math.isinf(number):
        return math.nan
    return number / 100 if match["percent"] else number


def is_date_text(text: str) -> bool:
    """Test whether arithmetic parses `text` as a date or a time, as it does "3/4" and "1-2"."""
    from sheetml.functions.calendar.date_parser import parse_date_time

    if _NUMBER.fullmatch(text.strip(" ")):
        return False
    return parse_date_time(text.rstrip(" "), is_lenient=False) is not None


def _parse_date_or_fraction(text: str, is_lenient: bool) -> float:
    """Parse a mixed fraction, a date or a time. Returns NaN if `text` is none of these."""
    from sheetml.functions.calendar.date_parser import parse_date_time

    if match := _MIXED_FRACTION.fullmatch(text):
        sign, integer_part, numerator, denominator = match.groups()
        magnitude = int(integer_part) + int(numerator) / int(denominator)
        return -magnitude if sign == "-" else magnitude
    day_and_time = parse_date_time(text, is_lenient)
    return math.nan if day_and_time is None else sum(day_and_time)


def number_to_text(number: float) -> str:
    """Format `number` as `&` does: to 15 digits, in scientific notation if it is too long."""
    if number.is_integer() and abs(number) < MAX_EXACT_INTEGER:
        return str(int(number))
    rounded = Decimal(f"{number:.15g}").normalize()
    fixed_text = f"{rounded:f}"
    if len(fixed_text.removeprefix("-")) <= _MAX_FIXED_LENGTH:
        return fixed_text
    mantissa, exponent = f"{rounded:E}".split("E")
    return f"{mantissa}E{int(exponent):+03d}"


def map_distinct(convert: Callable[[Any], Any], items: NDArray[Any], dtype: type) -> NDArray[Any]:
    """Map `convert` over the array `items`, calling it once for each distinct item."""
    flat_items = items.ravel().tolist()
    converted = {item: convert(item) for item in set(flat_items)}
    return np.array(list(map(converted.__getitem__, flat_items)), dtype).reshape(items.shape)


def _parse_texts(values: Values, parse: Callable[[str], float]) -> tuple[Numbers, ErrorKinds]:
    """Replace each text by its number from `parse`, or by #VALUE! where that returns NaN."""
    if values.texts is None or not (is_text := values.dense_kinds == Kind.TEXT).any():
        return values.numbers, get_errors(values)
    parsed = np.zeros(values.shape)
    parsed[is_text] = map_distinct(parse, values.texts[is_text], float)
    errors = merge_errors([get_errors(values), mask_to_errors(np.isnan(parsed), Kind.VALUE)])
    return np.where(is_text, parsed, values.numbers), errors


def to_numbers(values: Values) -> tuple[Numbers, ErrorKinds]:
    """Coerce `values` to numbers, with NaN at errors, and return those errors too."""
    if values.kinds is None:
        return values.numbers, None
    return _parse_texts(values, parse_number)


def to_logicals(values: Values) -> tuple[Numbers, ErrorKinds]:
    """Coerce `values` to booleans, and return their errors too."""
    numbers, errors = _parse_texts(
        values, lambda text: _LOGICAL_NUMBERS.get(text.upper(), math.nan)
    )
    return numbers != 0, errors


def to_texts(values: Values) -> tuple[NDArray[np.object_], ErrorKinds]:
    """Coerce `values` to an array of `str`, with "" at errors, and return those errors too."""
    values = materialize_errors(values).reshape(*values.shape)
    kinds = values.dense_kinds
    texts = np.full(values.shape, "", object)
    if values.texts is not None:
        np.copyto(texts, values.texts, where=kinds == Kind.TEXT)
    for kind, format_value in ((Kind.NUMBER, _format_number), (Kind.BOOLEAN, _format_boolean)):
        has_kind = kinds == kind
        if has_kind.any():
            texts[has_kind] = map_distinct(
                format_value, np.asarray(values.numbers)[has_kind], object
            )
    return texts, get_errors(values)


def _format_number(number: float) -> str:
    return number_to_text(number) if math.isfinite(number) else ""


def _format_boolean(number: float) -> str:
    return "TRUE" if number else "FALSE"
