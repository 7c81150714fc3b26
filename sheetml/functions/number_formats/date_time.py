"""Format numbers as dates, times of day and durations."""

from collections.abc import Callable
from functools import partial

from sheetml.functions.calendar.serial_dates import (
    MAX_SERIAL_DAY,
    MONTH_NAMES,
    SECONDS_PER_DAY,
    get_epoch,
    get_weekday,
    split_month_and_day,
)
from sheetml.functions.errors import UnsupportedError
from sheetml.functions.number_formats.tokenizer import FormatSection, FormatToken, NumberFormatError

_DAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_SECONDS_PER_UNIT = {"h": 3600, "m": 60, "s": 1}
_MERIDIEM_CODES = ("am/pm", "a/p")
_MAX_SECOND_DECIMALS = 3


def _get_unit_letter(token: FormatToken) -> str:
    """Return the letter of a code for a field of a date or time, or "" for any other `token`."""
    letter = token.code.strip("[]")[:1]
    return letter if letter in "ymdhsea" and token.code not in ("e+", "e-") else ""


def is_date_time_section(section: FormatSection) -> bool:
    return any(map(_get_unit_letter, section.tokens))


def build_date_time_formatter(section: FormatSection) -> Callable[[float], str]:
    if section.locales:
        raise UnsupportedError(f"a date format for the locale {section.locales[0]}")
    tokens: list[FormatToken] = []
    for token in section.tokens:
        if token.code == "0" and tokens and tokens[-1].code.startswith("."):
            # The decimals of a second become one token, such as ".00".
            tokens[-1] = FormatToken(tokens[-1].code + "0", "")
        elif token.code in ("0", "#", "?", "%", "@", "general", "e+", "e-"):
            raise NumberFormatError
        else:
            tokens.append(token)
    field_indices = [index for index, token in enumerate(tokens) if _get_unit_letter(token)]
    units = ["", *(_get_unit_letter(tokens[index]) for index in field_indices), ""]
    for index, previous_unit, next_unit in zip(field_indices, units, units[2:], strict=False):
        # After hours or before seconds, m means minutes. They get the internal code n.
        if tokens[index].code in ("m", "mm") and (previous_unit == "h" or next_unit == "s"):
            tokens[index] = FormatToken("n" * len(tokens[index].code), "")
    decimal_count = max(len(code) - 1 if code.startswith(".") else 0 for code, _ in tokens)
    if decimal_count > _MAX_SECOND_DECIMALS:
        raise NumberFormatError
    return partial(_format_date_time, tokens, decimal_count, section.has_code(*_MERIDIEM_CODES))


def _format_date_time(
    tokens: list[FormatToken], decimal_count: int, is_twelve_hour: bool, number: float
) -> str:
    epoch = get_epoch()
    # Only the 1904 system displays negative dates and times.
    if abs(number) + epoch >= MAX_SERIAL_DAY + 1 or (number < 0 and not epoch):
        raise NumberFormatError
    ticks_per_second: int = 10**decimal_count
    total_ticks = int(abs(number) * SECONDS_PER_DAY * ticks_per_second + 0.5)
    total_seconds, ticks = divmod(total_ticks, ticks_per_second)
    day = total_seconds // SECONDS_PER_DAY + epoch
    hour = total_seconds // 3600 % 24
    month_index, day_of_month = map(int, split_month_and_day(day))
    year, month = divmod(month_index, 12)
    numeric_fields = {
        "m": month + 1,
        "d": day_of_month,
        "h": (hour % 12 or 12) if is_twelve_hour else hour,
        "n": total_seconds // 60 % 60,
        "s": total_seconds % 60,
    }

    def format_token(code: str, text: str) -> str:
        letter, width = code[:1], len(code)
        if letter in ("m", "d") and width > 2:
            name: str = MONTH_NAMES[month] if letter == "m" else _DAY_NAMES[int(get_weekday(day))]
            if code == "mmmmm":
                return name[0]
            return name[:3] if width == 3 else name
        if letter in numeric_fields:
            return str(numeric_fields[letter]).zfill(min(width, 2))
        if letter in ("y", "e"):
            return str(year)[2:] if code in ("y", "yy") else str(year)
        if letter == "[":
            # Elapsed time, as in [h]:mm.
            return str(total_seconds // _SECONDS_PER_UNIT[code[1]]).zfill(width - 2)
        if code in _MERIDIEM_CODES:
            morning, afternoon = (text.upper() if code == "am/pm" else text).split("/")
            return afternoon if hour >= 12 else morning
        return f".{ticks:0{decimal_count}}"[:width] if letter == "." else text

    sign = "-" if number < 0 else ""
    return sign + "".join(format_token(*token) for token in tokens)
