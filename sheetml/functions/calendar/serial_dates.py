"""Excel's calendar, for single days or arrays of them.

A day is a serial number in the 1900 system, which has a 0 January and a 29 February 1900.
A month is the index 12 * year + 0 for January, and so on.
"""

from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np

from sheetml.grid.dates import DAY_ZERO, DAY_ZERO_1904, MARCH_1900_SERIAL

# An int or an array of them.
type Integers = Any

# 31 December 9999.
MAX_SERIAL_DAY = 2_958_465
SECONDS_PER_DAY = 86_400
# 1 January 1970, from which numpy's dates count.
NUMPY_EPOCH = 25_569
MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_EPOCH_1904 = (DAY_ZERO_1904 - DAY_ZERO).days
_FIRST_TABLE_MONTH = 12 * 1898
_FIRST_MONDAY = 2

# The engine sets this for the current workbook, since any operator may coerce text to a date.
uses_1904: ContextVar[bool] = ContextVar("uses_1904", default=False)


def get_epoch() -> int:
    """Return the day from which the current workbook's serial numbers count."""
    return _EPOCH_1904 if uses_1904.get() else 0


@cache
def _build_month_table() -> Integers:
    """Tabulate each month's first day, with margins so that a clipped month is out of range."""
    months = np.arange("1898-01", "10002-01", dtype="datetime64[M]")
    starts = months.astype("datetime64[D]").astype(np.int64) + NUMPY_EPOCH
    return np.where(starts < MARCH_1900_SERIAL, starts - 1, starts)


def get_month_start(month: Integers) -> Integers:
    return _build_month_table().take(month - _FIRST_TABLE_MONTH, mode="clip")


def get_month_length(month: Integers) -> Integers:
    return get_month_start(month + 1) - get_month_start(month)


def split_month_and_day(day: Integers) -> tuple[Integers, Integers]:
    """Return the month of `day`, and its day of the month. Day 0 belongs to January 1900."""
    month = _build_month_table().searchsorted(day + (day == 0), "right") - 1 + _FIRST_TABLE_MONTH
    return month, day - get_month_start(month) + 1


def is_month_end(day: Integers) -> Integers:
    return split_month_and_day(day + 1)[1] == 1


def get_day_in_month(month: Integers, day_of_month: Integers) -> Integers:
    """Return the day `day_of_month` of `month`, or its last day if the month is shorter."""
    return np.minimum(get_month_start(month) + day_of_month, get_month_start(month + 1)) - 1


def add_months(day: Integers, month_count: Integers) -> Integers:
    month, day_of_month = split_month_and_day(day)
    return get_day_in_month(month + month_count, day_of_month)


def get_weekday(day: Integers) -> Integers:
    """Return 0 for Monday to 6 for Sunday."""
    return (day - _FIRST_MONDAY) % 7
