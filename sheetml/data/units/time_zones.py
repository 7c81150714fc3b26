"""Convert timestamps with UTC offsets. Serial numbers have none, so a zone acts as a unit."""

import re

import numpy as np

from sheetml.array_types import Array

DAYS_TO_1904 = 1462
UTC = "UTC"
# The unit of local midnights on both sides of a daylight saving change.
LOCAL_TIME = "local time"
_MINUTES_PER_DAY = 1440
_DAYLIGHT_SAVING_MINUTES = 60
_OFFSET = re.compile(r"(?:UTC|GMT|Z)?(?:([-+])(\d\d?):?(\d\d)?)?")


def parse_offset(text: str) -> float | None:
    """Parse "Z", "+02:00" or "UTC-5" as days, or return None if `text` is not an offset."""
    match = _OFFSET.fullmatch(text)
    if not text or not match:
        return None
    sign, hours, minutes = match.groups("0")
    return (60 * int(hours) + int(minutes)) / _MINUTES_PER_DAY * (-1 if sign == "-" else 1)


def apply_offsets(local_times: Array, offsets: Array) -> tuple[Array, str]:
    """Convert `local_times` to UTC, and return their unit. `offsets` are in days; NaN is missing.

    Local midnights in one zone are calendar dates, which UTC would move to the previous day.
    """
    is_present = np.isfinite(local_times)
    minutes = np.unique(np.round(offsets[is_present] * _MINUTES_PER_DAY)).astype(int).tolist()
    has_time_of_day = (local_times[is_present] % 1).any()
    if not any(minutes) or has_time_of_day or minutes[-1] - minutes[0] > _DAYLIGHT_SAVING_MINUTES:
        return local_times - offsets, UTC
    if len(minutes) > 1:
        return local_times, LOCAL_TIME
    hours, remainder = divmod(abs(minutes[0]), 60)
    return local_times, f"{UTC}{'-' if minutes[0] < 0 else '+'}{hours:02}:{remainder:02}"


def is_time_zone(unit: str) -> bool:
    return unit == LOCAL_TIME or unit.startswith(UTC)


def compute_shift(source_zone: str, target_zone: str, are_midnights: bool) -> float | None:
    """Compute the days to add to convert between two zones, or None if an offset is unknown.

    If all values `are_midnights`, they are calendar dates, which change only for UTC.
    """
    if are_midnights and target_zone != UTC:
        return 0.0
    source, target = parse_offset(source_zone), parse_offset(target_zone)
    return None if source is None or target is None else target - source
