"""Dates and times of day, in both of Excel's date systems."""

import numpy as np

from sheetml.autodiff import Numbers, require_domain
from sheetml.functions.calendar.date_parser import parse_date_time
from sheetml.functions.calendar.day_counts import (
    compute_year_fraction,
    count_days_360,
    is_february_end,
)
from sheetml.functions.calendar.serial_dates import (
    MAX_SERIAL_DAY,
    SECONDS_PER_DAY,
    Integers,
    add_months,
    get_month_length,
    get_month_start,
    get_weekday,
    split_month_and_day,
)
from sheetml.functions.parameters import Date, Integer, Logical, Number, Text
from sheetml.functions.parameters.integers import (
    INTEGER_TOLERANCE,
    add_integer_tolerance,
    make_dates,
)
from sheetml.functions.parameters.presets import DAY_COUNT_BASIS, STRICT_DATE
from sheetml.functions.registry import function
from sheetml.functions.scalar_map import VALUE_ERROR, vectorize_scalar
from sheetml.grid import Scalar, Values

_ROUNDED_DATE = Date(rounds_to_second=True)
_SERIAL_NUMBER = Number(at_least=0, below=MAX_SERIAL_DAY + 1)
# The first day of the week (Monday is 0) for each `return_type` of WEEKDAY and WEEKNUM.
_WEEK_STARTS = {1: 6, 2: 0, **{11 + weekday: weekday for weekday in range(7)}}
_ZERO_BASED_RETURN_TYPE = 3
_ISO_RETURN_TYPE = 21
# Excel stores the components of a date or time as 16-bit integers.
_MAX_INT16 = 32_767
_MIN_YEAR = 1900
_END_YEAR = 10_000


@function("DATE", Number(), Number(), Number())
def date(year: Numbers, month: Numbers, day: Numbers) -> Values:
    """Return the serial number of a date. Months and days out of range carry over."""
    year = np.trunc(add_integer_tolerance(year))
    month = np.floor(month + INTEGER_TOLERANCE)
    day = np.floor(day + INTEGER_TOLERANCE)
    day = np.where((day > _MAX_INT16) | (day < -_MAX_INT16 - 1), _MAX_INT16, day)
    full_year = np.where(year < _MIN_YEAR, year + _MIN_YEAR, year)
    month_index = np.asarray(12 * full_year + month - 1)
    is_valid = (year >= 0) & (year < _END_YEAR) & (month >= -_MAX_INT16) & (month < _MAX_INT16)
    is_valid = is_valid & (month_index >= 12 * _MIN_YEAR) & (month_index < 12 * _END_YEAR)
    return make_dates(get_month_start(month_index.astype(np.int64)) + day - 1, is_valid)


@function("YEAR", _ROUNDED_DATE)
def year_(serial_number: Integers) -> Integers:
    """Return the year of a date."""
    return split_month_and_day(serial_number)[0] // 12


@function("MONTH", _ROUNDED_DATE)
def month_(serial_number: Integers) -> Integers:
    """Return the month of a date, from 1 to 12."""
    return split_month_and_day(serial_number)[0] % 12 + 1


@function("DAY", _ROUNDED_DATE)
def day_(serial_number: Integers) -> Integers:
    """Return the day of the month."""
    return split_month_and_day(serial_number)[1]


@function("EDATE", STRICT_DATE, Integer(is_strict=True))
def edate(start_date: Integers, months: Integers) -> Values:
    """Return the date a given number of months after a start date."""
    return make_dates(add_months(start_date, months))


@function("EOMONTH", STRICT_DATE, Integer(is_strict=True))
def eomonth(start_date: Integers, months: Integers) -> Values:
    """Return the last day of the month a given number of months after a start date."""
    month_end = get_month_start(split_month_and_day(start_date)[0] + months + 1) - 1
    return make_dates(month_end, month_end > 0)


@function("DAYS", Date(), Date())
def days(end_date: Integers, start_date: Integers) -> Integers:
    """Return the number of days from the second date to the first."""
    return end_date - start_date


@function("DAYS360", _ROUNDED_DATE, _ROUNDED_DATE, Logical(default=False))
def days360(start_date: Integers, end_date: Integers, is_european: Numbers) -> Integers:
    """Return the number of days between two dates, in twelve 30-day months a year."""
    # Unlike the securities functions, DAYS360 adjusts a start in February before it tests the
    # end, and never adjusts an end in February.
    is_start_adjusted = is_february_end(start_date) & ~is_european
    end_day = split_month_and_day(end_date)[1]
    correction = np.where(is_february_end(end_date), end_day - 30, -1 * (end_day == 31))
    return count_days_360(start_date, end_date, is_european) + is_start_adjusted * correction


@function("YEARFRAC", STRICT_DATE, STRICT_DATE, DAY_COUNT_BASIS)
def yearfrac(start_date: Integers, end_date: Integers, basis: Integers) -> Numbers:
    """Return the year fraction between two dates, under a day count basis."""
    return compute_year_fraction(
        np.minimum(start_date, end_date), np.maximum(start_date, end_date), basis
    )


@function("DATEDIF", Date(), Date(), Text())
def datedif(start_date: Integers, end_date: Integers, unit: Numbers) -> Numbers:
    """Return the complete years, months or days between two dates, or their remainder."""
    start_month, start_day = split_month_and_day(start_date)
    end_month, end_day = split_month_and_day(end_date)
    borrows_month = end_day < start_day
    months = end_month - start_month - borrows_month
    differences = {
        "Y": months // 12,
        "M": months,
        "D": end_date - start_date,
        "YM": months % 12,
        "MD": end_day - start_day + borrows_month * get_month_length(end_month - 1),
        # The end moves back to within a year of the start, so the start's leap day applies.
        "YD": get_month_start(end_month - months // 12 * 12) + end_day - 1 - start_date,
    }
    # Three characters suffice to distinguish a longer, invalid unit from the valid ones.
    unit = np.strings.upper(unit.astype("U3"))
    conditions = [unit == name for name in differences]
    difference = np.select(conditions, list(differences.values()), np.nan)
    return require_domain(start_date <= end_date, difference)


def _count_days_since_week_start(serial_number: Integers, return_type: Integers) -> Integers:
    conditions = [return_type == code for code in _WEEK_STARTS]
    week_start = np.select(conditions, list(_WEEK_STARTS.values()))
    return (get_weekday(serial_number) - week_start) % 7


@function(
    "WEEKDAY", _ROUNDED_DATE, Integer(choices=(*_WEEK_STARTS, _ZERO_BASED_RETURN_TYPE), default=1.0)
)
def weekday_(serial_number: Integers, return_type: Integers) -> Integers:
    """Return the day of the week, by default from 1 for Sunday."""
    is_one_based = return_type != _ZERO_BASED_RETURN_TYPE
    return _count_days_since_week_start(serial_number, return_type) + is_one_based


def _get_year_start(serial_number: Integers) -> Integers:
    return get_month_start(split_month_and_day(serial_number)[0] // 12 * 12)


@function("ISOWEEKNUM", Date())
def isoweeknum(serial_number: Integers) -> Integers:
    """Return the ISO 8601 week number. A week belongs to the year of its Thursday."""
    thursday = serial_number - get_weekday(serial_number) + 3
    return (thursday - _get_year_start(thursday)) // 7 + 1


@function(
    "WEEKNUM",
    STRICT_DATE,
    Integer(is_strict=True, choices=(*_WEEK_STARTS, _ISO_RETURN_TYPE), default=1.0),
    skips_empty=True,
)
def weeknum(serial_number: Integers, return_type: Integers) -> Integers:
    """Return the week number, where week 1 contains 1 January."""
    year_start = _get_year_start(serial_number)
    leading_days = _count_days_since_week_start(year_start, return_type)
    week_number = (serial_number - year_start + leading_days) // 7 + 1
    return np.where(return_type == _ISO_RETURN_TYPE, isoweeknum(serial_number), week_number)


@function("TIME", *[Number(below=_MAX_INT16 + 1)] * 3)
def time(hour: Numbers, minute: Numbers, second: Numbers) -> Numbers:
    """Return a time of day as a fraction of a day."""
    hour, minute, second = (
        np.trunc(add_integer_tolerance(component)) for component in (hour, minute, second)
    )
    total_seconds = hour * 3600 + minute * 60 + second
    return require_domain(total_seconds >= 0, total_seconds % SECONDS_PER_DAY / SECONDS_PER_DAY)


def _get_second_of_day(serial_number: Numbers) -> Numbers:
    return np.floor(serial_number % 1 * SECONDS_PER_DAY + 0.5) % SECONDS_PER_DAY


@function("HOUR", _SERIAL_NUMBER)
def hour_(serial_number: Numbers) -> Numbers:
    """Return the hour, from 0 to 23."""
    return _get_second_of_day(serial_number) // 3600


@function("MINUTE", _SERIAL_NUMBER)
def minute_(serial_number: Numbers) -> Numbers:
    """Return the minute, from 0 to 59."""
    return _get_second_of_day(serial_number) // 60 % 60


@function("SECOND", _SERIAL_NUMBER)
def second_(serial_number: Numbers) -> Numbers:
    """Return the second, from 0 to 59."""
    return _get_second_of_day(serial_number) % 60


@function("DATEVALUE", Text())
@vectorize_scalar
def datevalue(date_text: str) -> Scalar:
    """Return the serial number of a date given as text."""
    if (parsed := parse_date_time(date_text)) is None:
        return VALUE_ERROR
    serial_day, time_in_days = parsed
    return serial_day + time_in_days // 1


@function("TIMEVALUE", Text())
@vectorize_scalar
def timevalue(time_text: str) -> Scalar:
    """Return a time given as text, as a fraction of a day."""
    if (parsed := parse_date_time(time_text)) is None:
        return VALUE_ERROR
    _, time_in_days = parsed
    return time_in_days % 1
