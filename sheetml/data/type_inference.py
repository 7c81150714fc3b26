"""Infer the type of a column of text, and parse its numbers, dates, booleans and missing values."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import orjson

from sheetml.data.units.definitions import (
    CURRENCY_SIGNS,
    PERCENT,
    get_conversion_factor,
    is_known_unit,
)
from sheetml.data.units.time_zones import apply_offsets, parse_offset
from sheetml.formatting import MAX_EXACT_INTEGER
from sheetml.functions.calendar.date_parser import parse_date_time
from sheetml.functions.calendar.serial_dates import NUMPY_EPOCH, SECONDS_PER_DAY
from sheetml.grid import ERROR_KINDS, Kind, Scalar, Values

_MISSING_MARKERS = {"", "n/a", "na", "nan", "null", "<na>", "nat", *map(str.lower, ERROR_KINDS)}
# In a text column, the additional markers may be valid values.
_NUMERIC_MISSING_MARKERS = _MISSING_MARKERS | {
    *("-", "–", "—", "--", ".", "..", "?", "none", "missing", "n.a.", "#nv")
}
_JSON_NULLS = {
    spelling: "null"
    for marker in _NUMERIC_MISSING_MARKERS
    for spelling in (marker, marker.upper(), "NaN")
}
_BOOLEANS = {"true": True, "false": False}
_SAMPLE_SIZE = 1000
_SEPARATOR_SAMPLE_SIZE = 20
# Excel's serial number for 29 February 1900, a day that numpy's calendar does not have.
_FALSE_LEAP_DAY_SERIAL = 60
_MAX_MONTH = 12
_MAX_NAMED_DATE_LENGTH = 40
_MAX_TIMESTAMP_LENGTH = 80
# Among percentages, a plain number is a fraction unless it is this many times the largest.
_MAX_FRACTION_RATIO = 5

_CURRENCY = (
    rf"(?:[A-Z]{{0,2}}[{CURRENCY_SIGNS}]|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|THB|kr)(?= ))?"
)
_FORMATTED_NUMBER = re.compile(
    rf"(?P<leading_sign>[-+(]?) ?(?P<currency>{_CURRENCY}) ?(?P<inner_sign>[-(]?) ?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*[\d.])?)(?P<exponent>[eE][-+]?\d+)? ?"
    rf"(?P<trailing_symbol>[{CURRENCY_SIGNS}%]?)(?P<trailing_sign>[-)]?)"
    r"(?P<unit> ?%| [^\d\s]{1,12}[23]?|°[CF]?|[a-zμ][a-zA-Z]{1,3})?",
    re.ASCII,
)
_DIGITS_BY_SEPARATOR = {
    decimal: re.compile(
        rf"(?:[1-9]\d{{0,2}}(?:[{grouping}' ]\d{{2,3}})*[{grouping}' ]\d{{3}}|\d*)"
        rf"(?:[{decimal}]\d*)?"
    )
    for decimal, grouping in (".,", ",.")
}
# Digits that a number would not preserve: leading zeros, or more than Excel's 15.
_IDENTIFIER = re.compile(r"0\d{2,}|\d{16,}")
_ISO_DATE_LINES = re.compile(r"(?:[12]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?\n)+")
_NUMERIC_DATE = re.compile(
    r"(?P<first>\d{1,4})(?P<separator>[-/.])(?P<second>\d\d?)(?P=separator)(?P<third>\d{1,4})"
    r"(?:[T ]+(?P<time>.*))?"
)
_TIMESTAMP_WITH_OFFSET = re.compile(
    r"(.*[T ]\d\d?:\d\d[\d:.]*(?: ?[AaPp][Mm])?) ?"
    r"(Z|UTC|GMT|(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?)(?:\[[\w/]+\])?"
)
# An accounting format shows zero as a dash.
_ACCOUNTING_ZERO = re.compile(rf"([{CURRENCY_SIGNS}]) *-|- +([{CURRENCY_SIGNS}])")
_NAMED_DATE_OR_TIME = re.compile(r"(?=.*[A-Za-z]{3})(?=.*\d{4}|.*\d\D+\d).*|\d\d?:\d\d.*")

# Returns "." or ",", or None if the decimal separator is unknown. It is called only when needed.
type SeparatorGetter = Callable[[], str | None]
# A parser is tried on a column only if it matches this fraction of a sample.
_MIN_MATCH_FRACTION = 0.25


class AmbiguousValueError(Exception):
    """`text` has two interpretations. `reason` is a predicate that names them, and the fix."""

    def __init__(self, text: str, reason: str) -> None:
        super().__init__(text, reason)
        self.text = text
        self.reason = reason


class TypedColumn(NamedTuple):
    values: Values
    is_date: bool = False
    unit: str = ""


class _ParsedTexts(NamedTuple):
    """The value of each distinct text, which is the text itself if it does not parse."""

    values: dict[str, Scalar]
    unit: str = ""


class _TypeParser(NamedTuple):
    """`matches` is a quick test of one text, and `parse` parses the whole column."""

    matches: Callable[[str], object]
    parse: Callable[[], _ParsedTexts]
    is_date: bool = False


def clean_text(text: str) -> str:
    """Strip whitespace and nulls, compose accents (NFC) and replace no-break spaces."""
    text = text.strip().strip("\0")
    return text if text.isascii() else unicodedata.normalize("NFC", text).replace("\xa0", " ")


def looks_numeric(text: str) -> bool:
    """Return whether `text` is a number in any locale, with no unit, or a date in digits."""
    match = _match_number(text)
    if match and (not match["unit"] or match["unit"].endswith(PERCENT)):
        return True
    return bool(_NUMERIC_DATE.fullmatch(text.strip()))


def is_missing_marker(text: str) -> bool:
    """Return whether `text` stands for a missing value among numbers."""
    return text.lower() in _NUMERIC_MISSING_MARKERS


def detect_decimal_separator(texts: Iterable[str]) -> str | None:
    """Detect "." or "," by a vote of the unambiguous numbers in `texts`. 1,234 is ambiguous."""
    votes: Counter[str] = Counter()
    for match in filter(None, map(_match_number, set(texts))):
        separators = [
            separator
            for separator, pattern in _DIGITS_BY_SEPARATOR.items()
            if pattern.fullmatch(match["digits"])
        ]
        if len(separators) == 1:
            votes.update(separators)
    # The order gives a tie to ".".
    return max(sorted(votes, reverse=True), key=votes.__getitem__, default=None)


def infer_column_type(texts: Sequence[str], get_file_separator: SeparatorGetter) -> TypedColumn:
    """Parse a column. `get_file_separator` is used if its own numbers do not show the separator.

    Raises AmbiguousValueError if a value has two interpretations.
    """
    sample = texts[:: len(texts) // _SAMPLE_SIZE + 1]
    punctuated = [text for text in sample if "." in text or "," in text]
    separator = detect_decimal_separator(punctuated[:_SEPARATOR_SAMPLE_SIZE])
    separator = separator or detect_decimal_separator(punctuated)
    numbers = _parse_plain_numbers(texts, lambda: separator or get_file_separator())
    if numbers is not None:
        return TypedColumn(numbers)
    dates = _parse_iso_dates(texts, sample)
    if dates is not None:
        return TypedColumn(dates, is_date=True)

    code_by_text = {text: code for code, text in enumerate(dict.fromkeys(texts))}
    codes = np.fromiter(map(code_by_text.__getitem__, texts), np.intp, len(texts))
    distinct_texts = list(map(clean_text, code_by_text))
    parsed = _parse_distinct_texts(
        distinct_texts,
        np.bincount(codes, minlength=len(distinct_texts)).tolist(),
        lambda: separator or detect_decimal_separator(distinct_texts) or get_file_separator(),
    )
    return parsed._replace(values=parsed.values[codes])


def _parse_plain_numbers(texts: Sequence[str], get_separator: SeparatorGetter) -> Values | None:
    """Parse a column of unformatted numbers and missing values as one JSON array, or return None.

    This is the fast path. Markers of missing values are replaced only if a first attempt fails.
    """
    for fields in (texts, map(_JSON_NULLS.get, texts, texts, strict=True)):
        content = "\n".join(fields).encode(errors="replace")
        # The characters of numbers and of "null" are deleted, and none may remain.
        if content.translate(None, b"0123456789+-eE.,\n nul"):
            continue
        if b"." in content or b"," in content:
            separator = get_separator()
            thousands_separator = b"," if separator == "." else b"."
            if separator is None or thousands_separator in content:
                return None
        try:
            items = orjson.loads(b"[%b]" % content.replace(b",", b".").replace(b"\n", b","))
        except orjson.JSONDecodeError:
            continue
        numbers = np.array(items, float)
        has_identifiers = b"." not in content and (abs(numbers) >= MAX_EXACT_INTEGER).any()
        if len(numbers) != len(texts) or has_identifiers:
            return None
        is_missing = np.isnan(numbers)
        numbers[is_missing] = 0
        kinds = is_missing.astype(np.uint8) * Kind.BLANK if is_missing.any() else None
        return Values(numbers, kinds)
    return None


def _parse_iso_dates(texts: Sequence[str], sample: Sequence[str]) -> Values | None:
    """Parse a column of ISO 8601 dates with numpy, or return None. `sample` is tested first."""
    if not all(_ISO_DATE_LINES.fullmatch("\n".join([*lines, ""])) for lines in (sample, texts)):
        return None
    try:
        serials = np.array(texts, "datetime64[s]").astype(float) / SECONDS_PER_DAY + NUMPY_EPOCH
    except ValueError:
        # A day or month is out of range. The general parser keeps such a value as text.
        return None
    return Values(serials) if serials.min() > _FALSE_LEAP_DAY_SERIAL else None


def _parse_distinct_texts(
    texts: list[str], counts: list[int], get_separator: SeparatorGetter
) -> TypedColumn:
    """Parse `texts` as dates, numbers or booleans, if at least half of their cells are such.

    `counts` has the number of cells with each text. A type is tried only if it matches a quarter
    of the cells in a sample.
    """
    count_by_text = {
        text: count
        for text, count in zip(texts, counts, strict=True)
        if text.lower() not in _NUMERIC_MISSING_MARKERS
    }
    sample = list(count_by_text)[:: len(count_by_text) // _SAMPLE_SIZE + 1]
    sample_count = sum(map(count_by_text.__getitem__, sample))
    parsers = [
        _TypeParser(_is_date_text, lambda: _parse_dates(count_by_text), bool(count_by_text)),
        _TypeParser(_match_number, lambda: _parse_numbers(count_by_text, get_separator)),
        _TypeParser(lambda text: text.lower() in _BOOLEANS, lambda: _parse_booleans(count_by_text)),
    ]
    for parser in parsers:
        match_count = sum(count_by_text[text] for text in sample if parser.matches(text))
        if match_count < _MIN_MATCH_FRACTION * sample_count:
            continue
        values, unit = parser.parse()
        unparsed_count = sum(
            count for text, count in count_by_text.items() if isinstance(values[text], str)
        )
        if 2 * unparsed_count <= sum(count_by_text.values()):
            return TypedColumn(Values.from_scalars(map(values.get, texts)), parser.is_date, unit)
    # Among upper-case codes, NA is a country or a region.
    are_codes = all(re.fullmatch("[A-Z]{2,5}", text) for text in count_by_text)
    markers = _MISSING_MARKERS - {"na"} if are_codes else _MISSING_MARKERS
    cells = (None if text.lower() in markers else text for text in texts)
    return TypedColumn(Values.from_scalars(cells))


def _parse_booleans(texts: Iterable[str]) -> _ParsedTexts:
    return _ParsedTexts({text: _BOOLEANS.get(text.lower(), text) for text in texts})


def _match_number(text: str) -> re.Match[str] | None:
    """Match `text` as a number with optional signs, currency, digit grouping and unit."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(str.maketrans("−–’", "--'"))
    match = _FORMATTED_NUMBER.fullmatch(text.strip())
    if not match:
        zero = _ACCOUNTING_ZERO.fullmatch(text.strip())
        return _FORMATTED_NUMBER.fullmatch(f"{zero[1] or zero[2]}0") if zero else None
    # Letters without a space before them may be part of a code, as in "2nd" or "12ab".
    unit = match["unit"] or ""
    if unit[:1].isalpha() and f" {unit}" not in text and not is_known_unit(unit):
        return None
    return match


def _parse_numbers(
    count_by_text: Mapping[str, int], get_separator: SeparatorGetter
) -> _ParsedTexts:
    """Parse numbers, and convert them to their most frequent unit.

    A column with identifiers such as 007 stays text, as does any inconvertible amount.
    """
    values: dict[str, Scalar] = {text: text for text in count_by_text}
    matches = {text: match for text in count_by_text if (match := _match_number(text))}
    if not matches or any(map(_IDENTIFIER.fullmatch, count_by_text)):
        return _ParsedTexts(values)
    unit_counts: Counter[str] = Counter()
    for text, match in matches.items():
        unit_counts[_get_unit(match)] += count_by_text[text]
    ranked_units = [unit for unit, _ in unit_counts.most_common()]
    # Plain numbers may outnumber those with a symbol, as in an accounting format.
    symbol_units = (unit for unit in ranked_units if re.search(f"[{CURRENCY_SIGNS}%]", unit))
    column_unit = ranked_units[0] or next(symbol_units, "")
    factors = {
        unit: get_conversion_factor(unit, column_unit) if unit else 1 for unit in unit_counts
    }
    separator = get_separator()
    for text, match in matches.items():
        factor = factors[_get_unit(match)]
        if factor is None:
            continue
        if separator is None and re.search("[.,]", match["digits"]):
            if not _DIGITS_BY_SEPARATOR["."].fullmatch(match["digits"]):
                continue
            raise AmbiguousValueError(
                text,
                "could have a decimal or a thousands separator. Save the numbers without "
                "thousands separators and with more or fewer decimals, or save it as .xlsx",
            )
        number = _convert_number(match, separator or ".")
        if math.isfinite(number):
            values[text] = number if factor == 1 else number * factor.numerator / factor.denominator
    if column_unit == PERCENT and "" in unit_counts:
        _check_percentages(matches, values)
    return _ParsedTexts(values, column_unit)


def _check_percentages(matches: Mapping[str, re.Match[str]], values: Mapping[str, Scalar]) -> None:
    """Reject a plain number among percentages that is too large to be a fraction."""
    magnitudes = {text: abs(value) for text in matches if isinstance(value := values[text], float)}
    percentages = (magnitude for text, magnitude in magnitudes.items() if _get_unit(matches[text]))
    limit = _MAX_FRACTION_RATIO * max(percentages, default=1)
    for text, magnitude in magnitudes.items():
        if magnitude > limit:
            raise AmbiguousValueError(
                text, "has no % sign, as others there have. Write all with the sign, or none"
            )


def _get_unit(match: re.Match[str]) -> str:
    """Return a number's unit. A word after a currency is part of it: "$ million", "€ /kg"."""
    symbol = match["currency"] or match["trailing_symbol"]
    suffix = (match["unit"] or "").strip()
    return symbol if symbol == PERCENT else f"{symbol} {suffix}".strip()


def _convert_number(match: re.Match[str], separator: str) -> float:
    """Convert a match of `_FORMATTED_NUMBER`, or return NaN if its signs or digits are invalid."""
    signs = (match["leading_sign"] + match["inner_sign"] + match["trailing_sign"]).lstrip("+")
    digits = match["digits"]
    if signs not in ("", "-", "()") or not _DIGITS_BY_SEPARATOR[separator].fullmatch(digits):
        return math.nan
    mantissa = re.sub(rf"[^\d{separator}]", "", digits).replace(",", ".")
    exponent = int((match["exponent"] or "e0")[1:])
    # Scaling by the exponent rounds once, where a division by 100 would round twice.
    if _get_unit(match) == PERCENT:
        exponent -= 2
    return float(f"{'-' if signs else ''}{mantissa}e{exponent}")


def _is_date_text(text: str) -> bool:
    return bool(_NUMERIC_DATE.fullmatch(text) or _parse_named_date(_split_offset(text)[0]))


def _parse_named_date(text: str) -> tuple[int, float] | None:
    """Parse a date with a month name and a year, or a time, as (serial day, fraction of a day)."""
    if len(text) < _MAX_NAMED_DATE_LENGTH and _NAMED_DATE_OR_TIME.fullmatch(text):
        return parse_date_time(text, is_lenient=True)
    return None


def _parse_numeric_date(match: re.Match[str], is_day_first: bool) -> tuple[int, float] | None:
    """Parse a match of `_NUMERIC_DATE` as (serial day, fraction of a day)."""
    first, _, second, third, time = match.groups("")
    # With no year of two or more digits, it is a version or section number such as 1.2.3.
    if max(len(first), len(third)) <= 1:
        return None
    if is_day_first and len(first) <= 2:
        first, second = second, first
    return parse_date_time(f"{first}/{second}/{third} {time}", is_lenient=True)


def _split_offset(text: str) -> tuple[str, float | None]:
    """Split a timestamp into its local time and its UTC offset in days, if it has one."""
    may_have_offset = ":" in text and len(text) < _MAX_TIMESTAMP_LENGTH
    match = _TIMESTAMP_WITH_OFFSET.fullmatch(text) if may_have_offset else None
    return (match[1], parse_offset(match[2])) if match else (text, None)


def _detect_day_first(matches: Mapping[str, re.Match[str] | None]) -> bool:
    """Detect whether the dates that end in their year start with the day or with the month."""
    year_last = {
        text: match
        for text, match in matches.items()
        if match and len(match["first"]) <= 2 and len(match["third"]) > 1
    }
    is_day_first = any(
        int(match["first"]) > _MAX_MONTH or match["separator"] == "."
        for match in year_last.values()
    )
    is_month_first = any(int(match["second"]) > _MAX_MONTH for match in year_last.values())
    if is_day_first == is_month_first:
        for text, match in year_last.items():
            if int(match["first"]) != int(match["second"]):
                raise AmbiguousValueError(
                    text, "could have the day or the month first. Write dates as 2024-01-31"
                )
    return is_day_first


def _parse_dates(texts: Iterable[str]) -> _ParsedTexts:
    """Parse dates and times as serial numbers. If they have UTC offsets, the unit is the zone."""
    timestamps = {text: _split_offset(text) for text in texts}
    matches = {text: _NUMERIC_DATE.fullmatch(local) for text, (local, _) in timestamps.items()}
    is_day_first = _detect_day_first(matches)
    values: dict[str, Scalar] = {}
    for text, match in matches.items():
        if match:
            day_and_time = _parse_numeric_date(match, is_day_first)
        else:
            day_and_time = _parse_named_date(timestamps[text][0])
        values[text] = float(sum(day_and_time)) if day_and_time else text

    serials = {text: value for text, value in values.items() if isinstance(value, float)}
    offsets = [timestamps[text][1] for text in serials]
    if all(offset is None for offset in offsets):
        return _ParsedTexts(values)
    if None in offsets and any(offsets):
        raise AmbiguousValueError(
            list(serials)[offsets.index(None)],
            "has no UTC offset, as others there have. Write all with an offset, or none",
        )
    shifted_serials, time_zone = apply_offsets(
        np.array(list(serials.values())), np.array([offset or 0.0 for offset in offsets])
    )
    values.update(zip(serials, shifted_serials.tolist(), strict=True))
    return _ParsedTexts(values, time_zone)
