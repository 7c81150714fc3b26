"""Excel's 1900 and 1904 date systems, in which a date is a serial number of days."""

from datetime import datetime, timedelta

# The date with serial number 0, for dates from 1 March 1900 on.
DAY_ZERO = datetime(1899, 12, 30)
DAY_ZERO_1904 = datetime(1904, 1, 1)
# The 1900 system counts a 29 February 1900, so earlier dates are 1 less than `DAY_ZERO` implies.
MARCH_1900_SERIAL = 61


def get_day_zero(date1904: bool = False) -> datetime:
    return DAY_ZERO_1904 if date1904 else DAY_ZERO


def datetime_to_serial(timestamp: datetime, date1904: bool) -> float:
    """Convert `timestamp` to a serial number, ignoring its time zone."""
    days = (timestamp.replace(tzinfo=None) - get_day_zero(date1904)) / timedelta(days=1)
    return days - 1 if not date1904 and 1 <= days < MARCH_1900_SERIAL else days
