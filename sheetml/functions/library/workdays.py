"""Date arithmetic in working days, on NumPy's business day calendar.

A weekend mask is a string of seven digits, from Monday, with 1 for a non-working day.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from sheetml.autodiff import Numbers
from sheetml.functions.calendar.serial_dates import MAX_SERIAL_DAY, NUMPY_EPOCH, Integers
from sheetml.functions.coercion import to_texts
from sheetml.functions.parameters import AnyValue, Number, UniformArray
from sheetml.functions.parameters.integers import make_dates
from sheetml.functions.parameters.presets import STRICT_DATE
from sheetml.functions.ranges import clip_to_common_shape
from sheetml.functions.registry import function
from sheetml.functions.results import (
    ErrorKinds,
    find_first_array_error,
    get_errors,
    merge_errors,
    set_error_where,
)
from sheetml.functions.scalar_map import NUM_ERROR, VALUE_ERROR, vectorize_scalar
from sheetml.grid import Kind, Scalar, Values

_DEFAULT_WEEKEND = np.array("0000011", object)
_NO_WORKDAYS = "1111111"


@vectorize_scalar
def _to_weekend_mask(weekend: Scalar) -> Scalar:
    if isinstance(weekend, str):
        return weekend if len(weekend) == 7 and not weekend.strip("01") else VALUE_ERROR
    code = int(weekend) if isinstance(weekend, float | bool) else 0
    if 1 <= code <= 7:
        # Two days, from Saturday and Sunday for code 1.
        weekend_days = [(code + 4) % 7, (code + 5) % 7]
    elif 11 <= code <= 17:
        # One day, from Sunday for code 11.
        weekend_days = [(code - 5) % 7]
    else:
        return NUM_ERROR
    return "".join(str(int(day in weekend_days)) for day in range(7))


class _Weekend(AnyValue):
    """An array of weekend masks, given as masks or as Excel's weekend codes."""

    def prepare(self, argument: Values) -> tuple[Any, ErrorKinds]:
        masks = _to_weekend_mask(argument)
        errors = merge_errors([get_errors(argument), get_errors(masks)])
        is_valid = masks.dense_kinds == Kind.TEXT
        return np.where(is_valid, to_texts(masks)[0], _DEFAULT_WEEKEND), errors


class _Holidays(UniformArray):
    """A 1-D array of the dates in a range or array."""

    def prepare(self, argument: Any) -> tuple[Any, ErrorKinds]:
        cells, _ = super().prepare(*clip_to_common_shape(argument))
        non_blank = cells[cells.dense_kinds != Kind.BLANK].reshape(1, 1, 1, -1)
        days, errors = STRICT_DATE.prepare(non_blank)
        return days.ravel(), find_first_array_error(Values(days, errors))


_WEEKEND = _Weekend(default=1.0)
_HOLIDAYS = _Holidays(default=None)
_DAY_COUNT = Number(is_strict=True, above=-MAX_SERIAL_DAY, below=MAX_SERIAL_DAY)


def _to_datetime64(days: Integers) -> Any:
    return (days - NUMPY_EPOCH).astype("datetime64[D]")


def _apply_per_weekend(
    compute: Callable[[np.busdaycalendar], Integers], weekend: Any, holidays: Integers | None
) -> Integers:
    """Call `compute` once per distinct mask in `weekend`. A mask without workdays gives 0."""
    result = np.zeros((), np.int64)
    holiday_dates = [] if holidays is None else _to_datetime64(holidays)
    for mask in set(weekend.flat) - {_NO_WORKDAYS}:
        calendar = np.busdaycalendar([digit == "0" for digit in mask], holiday_dates)
        result = np.where(weekend == mask, compute(calendar), result)
    return result


@function("NETWORKDAYS.INTL", STRICT_DATE, STRICT_DATE, _WEEKEND, _HOLIDAYS, skips_empty=True)
def networkdays_intl(
    start_date: Integers, end_date: Integers, weekend: Any, holidays: Integers | None
) -> Integers:
    """Return the number of workdays between two dates, inclusive, with a custom weekend."""
    start = _to_datetime64(np.minimum(start_date, end_date))
    stop = _to_datetime64(np.maximum(start_date, end_date) + 1)
    count = _apply_per_weekend(
        lambda calendar: np.busday_count(start, stop, busdaycal=calendar), weekend, holidays
    )
    return np.where(start_date <= end_date, count, -count)


@function("NETWORKDAYS", STRICT_DATE, STRICT_DATE, _HOLIDAYS, skips_empty=True)
def networkdays(start_date: Integers, end_date: Integers, holidays: Integers | None) -> Integers:
    """Return the number of workdays between two dates, inclusive."""
    return networkdays_intl(start_date, end_date, _DEFAULT_WEEKEND, holidays)


@function("WORKDAY.INTL", STRICT_DATE, _DAY_COUNT, _WEEKEND, _HOLIDAYS, skips_empty=True)
def workday_intl(
    start_date: Integers, days: Numbers, weekend: Any, holidays: Integers | None
) -> Values:
    """Return the date a given number of workdays after a start date, with a custom weekend."""
    offsets = np.asarray(np.floor(days)).astype(np.int64)

    def add_workdays(calendar: np.busdaycalendar) -> Integers:
        # A start on a non-working day first rolls against the direction of the offset.
        start = _to_datetime64(start_date)
        later = np.busday_offset(start, offsets, "backward", busdaycal=calendar)
        earlier = np.busday_offset(start, offsets, "forward", busdaycal=calendar)
        return np.where(offsets > 0, later, earlier).astype(np.int64) + NUMPY_EPOCH

    end_date = np.where(
        offsets == 0, start_date, _apply_per_weekend(add_workdays, weekend, holidays)
    )
    return set_error_where(weekend == _NO_WORKDAYS, Kind.VALUE, make_dates(end_date))


@function("WORKDAY", STRICT_DATE, _DAY_COUNT, _HOLIDAYS, skips_empty=True)
def workday(start_date: Integers, days: Numbers, holidays: Integers | None) -> Values:
    """Return the date a given number of workdays after a start date."""
    return workday_intl(start_date, days, _DEFAULT_WEEKEND, holidays)
