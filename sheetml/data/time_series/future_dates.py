"""Continue the dates of a time series past its last row."""

from math import isclose

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.data.time_series.frequency import (
    DAYS_PER_MONTH,
    DAYS_PER_WEEK,
    SeriesSpacing,
    find_business_weekdays,
)
from sheetml.functions.calendar.serial_dates import NUMPY_EPOCH, SECONDS_PER_DAY

_DAY, _MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")
_SEMIMONTHLY_SEASON_LENGTH = 24
_MAX_DAILY_PERIOD_DAYS = 1.5
# The lengths of months differ by up to this many days, and a weekend moves a date by two more.
_MONTH_LENGTH_TOLERANCE_DAYS = 3.5


def extend_dates(times: Array, spacing: SeriesSpacing, count: int) -> Array:
    """Return the `count` serial numbers that follow the ascending `times`, with their `spacing`."""
    seconds = np.round((times - NUMPY_EPOCH) * SECONDS_PER_DAY).astype(np.intp)
    days, seconds_of_day = np.divmod(seconds, SECONDS_PER_DAY)
    period = spacing.period_days
    month_step = round(period / DAYS_PER_MONTH)
    is_calendar_months = month_step > 0 and isclose(
        period, month_step * DAYS_PER_MONTH, abs_tol=_MONTH_LENGTH_TOLERANCE_DAYS
    )
    # Four-week periods are as long as a February, but every one of them is.
    is_whole_weeks = not (np.diff(days) % DAYS_PER_WEEK).any() and np.ptp(np.diff(days)) == 0
    if is_calendar_months and not is_whole_weeks:
        future_days = _extend_months(days, month_step, count)
    elif spacing.season_length == _SEMIMONTHLY_SEASON_LENGTH and period > _MAX_DAILY_PERIOD_DAYS:
        # The odd and the even rows are each a monthly series.
        halves = [_extend_months(days[start::2], 1, count) for start in (0, 1)]
        future_days = np.sort(np.concatenate(halves))[:count]
    elif period < _MAX_DAILY_PERIOD_DAYS and spacing.skips_times:
        return _extend_business_times(days, seconds_of_day, count)
    else:
        period_seconds = round(period * SECONDS_PER_DAY, 3)
        future_times: Array = times[-1] + np.arange(1, count + 1) * period_seconds / SECONDS_PER_DAY
        return future_times
    return future_days + NUMPY_EPOCH + int(seconds_of_day[-1]) / SECONDS_PER_DAY


def _extend_months(days: Index, month_step: int, count: int) -> Index:
    """Continue `days`, counted from 1970, by the day of the month that they follow.

    That is the last day, the last or first business day, or else the most frequent day.
    """
    dates = days.astype("M8[D]")
    months = dates.astype("M8[M]")
    future_months = months[-1] + month_step * np.arange(1, count + 1) * _MONTH
    all_months = np.concatenate([months, future_months])
    first_days = all_months.astype("M8[D]")
    last_days = (all_months + _MONTH).astype("M8[D]") - _DAY
    usual_offset = np.bincount((dates - first_days[: len(days)]).astype(np.intp)).argmax()
    candidates = [
        np.minimum(first_days + int(usual_offset) * _DAY, last_days),
        last_days,
        np.busday_offset(last_days, 0, "backward"),
        np.busday_offset(first_days, 0, "forward"),
    ]
    best = max(candidates, key=lambda candidate: np.count_nonzero(candidate[: len(days)] == dates))
    future_days: Index = best[len(days) :].astype(np.intp)
    return future_days


def _extend_business_times(days: Index, seconds_of_day: Index, count: int) -> Array:
    """Continue a series on the weekdays and at the times of day that it has."""
    is_intraday = len(np.unique(days)) < len(days)
    times_of_day = np.unique(seconds_of_day) if is_intraday else seconds_of_day[-1:]
    weekmask = find_business_weekdays(days + NUMPY_EPOCH).tolist()
    positions = np.searchsorted(times_of_day, seconds_of_day[-1]) + np.arange(1, count + 1)
    day_offsets, time_indices = np.divmod(positions, len(times_of_day))
    dates = np.busday_offset(days[-1].astype("M8[D]"), day_offsets, "backward", weekmask)
    times: Array = dates.astype(float) + NUMPY_EPOCH + times_of_day[time_indices] / SECONDS_PER_DAY
    return times
