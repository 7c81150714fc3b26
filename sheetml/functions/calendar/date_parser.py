"""Parse dates and times in text, as Excel does in US English."""

import datetime
import re

from sheetml.functions.calendar.serial_dates import (
    MONTH_NAMES,
    SECONDS_PER_DAY,
    get_epoch,
    get_month_length,
    get_month_start,
)

_TIME = re.compile(
    r"(?:^|(?<= ))(\d{1,4})(?:: ?(\d{1,4})?(?:: ?(\d{1,4}))?(\.\d*)?(?: ?([ap])m?)?| ([ap])m?)$",
    re.ASCII,
)
_UNSPACED_MERIDIEM = re.compile(r"\d[ap]m? *$", re.IGNORECASE)
_FIELD = r"(\d{1,4}(?!\d)|[a-z]{3,9}(?![a-z]))"
_DATE = re.compile(rf"{_FIELD}(?: ?[-/] ?|, | )?{_FIELD}(?:(?: ?[-/] ?|, | )?{_FIELD})?", re.ASCII)
_MAX_TEXT_LENGTH = 255
_MIN_YEAR = 1900
# A two-digit year below this is in the 2000s, and any other in the 1900s.
_CENTURY_PIVOT = 30
_MONTHS_BY_PREFIX = {
    name[:length].lower(): month
    for month, name in enumerate(MONTH_NAMES, 1)
    for length in range(3, 10)
}
# The field orders to try, by which fields are a month's name (N) and which are digits (9).
# Y is a year that must have four digits.
_FIELD_ORDERS = {
    "999": ("mdy", "Ymd"),
    "9N9": ("dmy", "Ymd"),
    "N99": ("mdy",),
    "99": ("md", "dm", "my", "Ym"),
    "9N": ("dm", "Ym"),
    "N9": ("md", "my"),
}


def parse_date_time(text: str, is_lenient: bool = False) -> tuple[int, float] | None:
    """Parse `text` into the workbook's serial day and a time in days; None if it is invalid.

    An omitted date or time is 0. A space must precede AM or PM, as in Excel, unless `is_lenient`.
    """
    if len(text) > _MAX_TEXT_LENGTH or (not is_lenient and _UNSPACED_MERIDIEM.search(text)):
        return None
    text = " ".join(filter(None, text.lower().split(" ")))
    time: float | None
    if time_match := _TIME.search(text):
        time = _parse_time(time_match)
        date_text = text[: time_match.start()].rstrip(" ")
        day = _parse_date(date_text) if date_text else 0
    else:
        day, time = _parse_date(text), 0.0
    return None if day is None or time is None else (day, time)


def _parse_time(match: re.Match[str]) -> float | None:
    hour_text, minute_text, second_text, fraction, meridiem, hour_only_meridiem = match.groups()
    if fraction and not second_text:
        # 1:30.5 is minutes and seconds.
        hour_text, minute_text, second_text = None, hour_text, minute_text
    hours, minutes, seconds = (int(text or 0) for text in (hour_text, minute_text, second_text))
    if meridiem := meridiem or hour_only_meridiem:
        if hours > 12 or minutes > 59 or seconds > 59:
            return None
        hours = hours % 12 + (12 if meridiem == "p" else 0)
    # One field may overflow, as in 25:00.
    if sum([hours > 23, minutes > 59, seconds > 59]) > 1:
        return None
    return (hours * 3600 + minutes * 60 + seconds + float(f"0{fraction or ''}")) / SECONDS_PER_DAY


def _parse_date(text: str) -> int | None:
    match = _DATE.fullmatch(text)
    if not match:
        return None
    fields = [field for field in match.groups() if field]
    field_types = "".join("9" if field.isdigit() else "N" for field in fields)
    if "N" not in field_types and len(re.findall("[-/]", text)) < len(fields) - 1:
        return None
    for order in _FIELD_ORDERS.get(field_types, ()):
        named_fields = dict(zip(order.lower(), fields, strict=True))
        if "Y" in order and len(named_fields["y"]) < 4:
            continue
        month_text = named_fields["m"]
        month = int(month_text) if month_text.isdigit() else _MONTHS_BY_PREFIX.get(month_text, 0)
        year = _parse_year(named_fields.get("y"))
        day_of_month = int(named_fields.get("d", 1))
        if year < _MIN_YEAR or not 1 <= month <= 12:
            continue
        month_index = 12 * year + month - 1
        if 1 <= day_of_month <= get_month_length(month_index):
            serial = int(get_month_start(month_index)) + day_of_month - 1 - get_epoch()
            return serial if serial >= 0 else None
    return None


def _parse_year(digits: str | None) -> int:
    if digits is None:
        return datetime.date.today().year
    year = int(digits)
    if len(digits) > 2:
        return year
    return year + (2000 if year < _CENTURY_PIVOT else 1900)
