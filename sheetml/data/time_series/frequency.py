"""Infer the sampling frequency of a time series, and find its missing periods."""

from dataclasses import dataclass
from math import isclose

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.functions.calendar.serial_dates import NUMPY_EPOCH, SECONDS_PER_DAY, get_weekday

DAYS_PER_WEEK = 7
_DAYS_PER_YEAR = 365.25
DAYS_PER_MONTH = _DAYS_PER_YEAR / 12
# A shorter period has a daily season. A longer one has a weekly season, up to the second limit.
_MAX_INTRADAY_PERIOD_DAYS = 0.9
_MAX_INTRAWEEK_PERIOD_DAYS = 6
_YEARLY_SEASON_LENGTHS = (1, 2, 3, 4, 6, 12, 13, 24, 26, 52)
_SEASON_RELATIVE_TOLERANCE = 0.06
_SEASON_ABSOLUTE_TOLERANCE = 0.1
# Markets close for up to a week and the weekends on both sides of it.
_MAX_HOLIDAY_DAYS = 11
# A weekday with fewer rows than this fraction of the commonest one is not a business day.
_MIN_BUSINESS_DAY_FRACTION = 0.25


@dataclass(frozen=True)
class SeriesSpacing:
    """`steps` has the number of periods between each row and the next: 1 in a regular series.

    `season_length` is the number of periods in a year, week or day, if the dates show one.
    """

    steps: Index  # (row_count - 1,)
    period_days: float
    season_length: int | None
    skips_weekdays: bool = False
    # Whether `steps` count only the weekdays and times of day that the series has.
    skips_times: bool = False

    @property
    def irregular_count(self) -> int:
        return int(np.count_nonzero(self.steps != 1))

    @property
    def is_monthly(self) -> bool:
        return isclose(self.period_days, DAYS_PER_MONTH, abs_tol=1)


def measure_spacing(times: Array, is_calendar: bool) -> SeriesSpacing:
    """Measure ascending `times`: serial numbers if `is_calendar`, else counts of any unit."""
    steps, period = _count_steps(times)
    if not is_calendar or len(times) < 3:
        return SeriesSpacing(steps, 0, None)
    if period > _MAX_INTRAWEEK_PERIOD_DAYS:
        # The median cannot tell half months from two weeks, and the mean can.
        mean_period = float(np.ptp(times)) / max(1, int(steps.sum())) or period
        return SeriesSpacing(steps, period, _find_yearly_season_length(mean_period))
    season_days = 1 if period < _MAX_INTRADAY_PERIOD_DAYS else DAYS_PER_WEEK
    season_length = round(season_days / period)
    is_integer = isclose(season_days / period, season_length, abs_tol=_SEASON_ABSOLUTE_TOLERANCE)
    spacing = SeriesSpacing(steps, period, season_length if is_integer else None)
    if not spacing.irregular_count:
        return spacing
    business_spacing = _measure_business_spacing(times, period)
    return min(spacing, business_spacing, key=lambda candidate: candidate.irregular_count)


def _find_yearly_season_length(period_days: float) -> int | None:
    periods_per_year = _DAYS_PER_YEAR / period_days
    candidates = (
        length
        for length in _YEARLY_SEASON_LENGTHS
        if abs(length / periods_per_year - 1) < _SEASON_RELATIVE_TOLERANCE
    )
    return min(candidates, key=lambda length: abs(length - periods_per_year), default=None)


def _count_steps(positions: Array) -> tuple[Index, float]:
    """Return the differences of `positions` in periods, and the period: their low median.

    Rounding absorbs months of unequal length, and dates that a holiday has moved.
    """
    differences = np.diff(positions)
    positive = np.sort(differences[differences > 0])
    period = float(positive[(len(positive) - 1) // 2]) if len(positive) else 1.0
    return np.round(differences / period).astype(np.intp), period


def find_business_weekdays(days: Index) -> Mask:
    """Mark the weekdays, from Monday, on which the serial numbers `days` usually fall."""
    weekday_counts = np.bincount(get_weekday(days), minlength=DAYS_PER_WEEK)
    is_business_day: Mask = weekday_counts > _MIN_BUSINESS_DAY_FRACTION * weekday_counts.max()
    # Under two weeks of data cannot show that a day from Monday to Friday is always skipped.
    if np.ptp(days) < 2 * DAYS_PER_WEEK:
        is_business_day[:5] = True
    return is_business_day


def _measure_business_spacing(times: Array, period: float) -> SeriesSpacing:
    """Measure `times`, counting only the weekdays and times of day that they usually have."""
    days, seconds = np.divmod(np.round(times * SECONDS_PER_DAY).astype(np.int64), SECONDS_PER_DAY)
    is_business_day = find_business_weekdays(days)
    dates = (days - NUMPY_EPOCH).astype("M8[D]")
    positions = np.busday_count(dates[0], dates, is_business_day.tolist())
    season_length = int(is_business_day.sum())
    if period < _MAX_INTRADAY_PERIOD_DAYS:
        times_of_day, time_indices = np.unique(seconds, return_inverse=True)
        season_length = len(times_of_day)
        positions = positions * season_length + time_indices
    steps, step_length = _count_steps(positions.astype(float))
    return SeriesSpacing(
        steps,
        period,
        season_length if step_length == 1 else None,
        skips_weekdays=not is_business_day.all(),
        skips_times=True,
    )


def find_holidays(times: Array, spacing: SeriesSpacing) -> Mask:
    """Mark each row but the last if the periods missing after it may be a market holiday."""
    is_overnight = np.diff(np.floor(times)) > 0
    return (np.diff(times) < _MAX_HOLIDAY_DAYS + 1) & is_overnight & spacing.skips_weekdays
