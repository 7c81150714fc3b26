"""Day count conventions and coupon periods."""

from typing import Final

import numpy as np

from sheetml.autodiff import Numbers
from sheetml.functions.calendar.serial_dates import (
    Integers,
    add_months,
    get_day_in_month,
    get_month_length,
    get_month_start,
    is_month_end,
    split_month_and_day,
)
from sheetml.grid.dates import MARCH_1900_SERIAL

# 1 January 1901.
_YEAR_1901_SERIAL = 367


class DayCountBasis:
    """The values of Excel's `basis` argument. Plain integers, as numpy is slow with enums."""

    US_30_360: Final = 0
    ACTUAL_ACTUAL: Final = 1
    ACTUAL_360: Final = 2
    ACTUAL_365: Final = 3
    EUROPEAN_30_360: Final = 4


def count_days_360(start: Integers, end: Integers, is_european: Numbers = False) -> Integers:
    """Count the days from `start` to `end` by the 30/360 convention for securities."""
    start_month, start_day = split_month_and_day(start)
    end_month, end_day = split_month_and_day(end)
    uses_february_rule = is_february_end(start) & np.logical_not(is_european)
    end_day = np.where(is_european | (start_day >= 30), np.minimum(end_day, 30), end_day)
    end_day = np.where(uses_february_rule & is_february_end(end), 30, end_day)
    start_day = np.where(uses_february_rule, 30, np.minimum(start_day, 30))
    return 30 * (end_month - start_month) + end_day - start_day


def count_period_days_360(start: Integers, end: Integers) -> Integers:
    """Count a coupon period's days by 30/360. At either end, a month's last day is its 30th."""
    start_month, start_day = split_month_and_day(start)
    end_month, end_day = split_month_and_day(end)
    start_day = np.where(is_month_end(start), 30, start_day)
    end_day = np.where(is_month_end(end), 30, end_day)
    return 30 * (end_month - start_month) + end_day - start_day


def is_february_end(day: Integers) -> Integers:
    month, day_of_month = split_month_and_day(day)
    return (month % 12 == 1) & (day_of_month == get_month_length(month))


def count_days(start: Integers, end: Integers, basis: Integers) -> Integers:
    is_european = basis == DayCountBasis.EUROPEAN_30_360
    is_30_360 = is_european | (basis == DayCountBasis.US_30_360)
    days_360 = count_days_360(start, end, is_european) if is_30_360.any() else 0
    return np.where(is_30_360, days_360, end - start)


def compute_year_length(start: Integers, end: Integers, basis: Integers) -> Numbers:
    """Compute the days per year for the period from `start` to `end`, which must not be earlier.

    For actual/actual that is 365 or 366 if the period is at most a year, and else the mean length
    of the calendar years that it touches.
    """
    nominal_length = np.where(basis == DayCountBasis.ACTUAL_365, 365.0, 360.0)
    is_actual = basis == DayCountBasis.ACTUAL_ACTUAL
    if not is_actual.any():
        return nominal_length
    start_january, end_january = (split_month_and_day(day)[0] // 12 * 12 for day in (start, end))
    year_count = (end_january - start_january) // 12 + 1
    # Here 1900 is not a leap year.
    starts_in_1900 = start < _YEAR_1901_SERIAL
    day_count = get_month_start(end_january + 12) - get_month_start(start_january) - starts_in_1900
    earliest_leap_day = np.maximum(start, MARCH_1900_SERIAL)

    def includes_leap_day(january: Integers) -> Integers:
        february_29 = get_month_start(january + 1) + 28
        return is_month_end(february_29) & (earliest_leap_day <= february_29) & (february_29 <= end)

    has_leap_day = includes_leap_day(start_january) | includes_leap_day(end_january)
    is_short_period = (year_count == 2) & (end <= add_months(start, 12))
    actual_length = np.where(is_short_period, 365.0 + has_leap_day, day_count / year_count)
    return np.where(is_actual, actual_length, nominal_length)


def compute_year_fraction(start: Integers, end: Integers, basis: Integers) -> Numbers:
    return count_days(start, end, basis) / compute_year_length(start, end, basis)


class CouponPeriod:
    """The period from `start` to `end` that contains `day`.

    Coupons fall on `anchor`, and `frequency` times a year before and after it.
    `remaining_coupon_count` counts those after `day`, up to and including `anchor`.
    """

    def __init__(
        self, day: Integers, anchor: Integers, frequency: Integers, basis: Integers
    ) -> None:
        self.day, self.frequency, self.basis = day, frequency, basis
        self.is_valid = day < anchor
        period_months = 12 // frequency
        anchor_month, coupon_day = split_month_and_day(anchor)
        # If the anchor is the last day of its month, so is every coupon date.
        coupon_day = np.where(is_month_end(anchor), 31, coupon_day)

        def get_coupon_date(periods_before_anchor: Integers) -> Integers:
            return get_day_in_month(
                anchor_month - periods_before_anchor * period_months, coupon_day
            )

        period_count = (anchor_month - split_month_and_day(day)[0]) // period_months
        self.remaining_coupon_count = period_count + (get_coupon_date(period_count) > day)
        self.start = get_coupon_date(self.remaining_coupon_count)
        self.end = get_coupon_date(self.remaining_coupon_count - 1)

    @property
    def length(self) -> Numbers:
        nominal_length = np.where(self.basis == DayCountBasis.ACTUAL_365, 365, 360) / self.frequency
        is_actual = self.basis == DayCountBasis.ACTUAL_ACTUAL
        return np.where(is_actual, self.end - self.start, nominal_length)

    @property
    def accrued_days(self) -> Integers:
        return count_days(self.start, self.day, self.basis)

    @property
    def remaining_days(self) -> Integers:
        unaccrued_days = count_period_days_360(self.start, self.end) - self.accrued_days
        counted_days = count_days(self.day, self.end, self.basis)
        return np.where(self.basis == DayCountBasis.US_30_360, unaccrued_days, counted_days)
