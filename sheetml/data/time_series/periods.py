"""Find the date columns of a time series, and parse the period that each row names.

Every form of date becomes a column of labels first, such as 2024-01-31, 2024-01 or 2024-Q1. The
workbook's id column stores those labels, so its rows and appended rows are parsed alike.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta

import numpy as np

from sheetml.array_types import Array
from sheetml.data.categorical import format_level
from sheetml.data.expressions import split_list
from sheetml.data.table import DataTable
from sheetml.data.time_series.month_names import parse_month_name
from sheetml.errors import SheetmlError
from sheetml.functions.calendar.serial_dates import NUMPY_EPOCH, SECONDS_PER_DAY
from sheetml.grid import Kind, Scalar, Values
from sheetml.grid.dates import datetime_to_serial, get_day_zero
from sheetml.stats.evaluation.predictions import are_filled

_YEAR_HEADER = re.compile(r"(?i)(?:\w+[ _])?(?:year|yr|fy|jahr|ann[ée]e|a[nñ]n?o|jaar|ปี)")
_MONTH_HEADER = re.compile(r"(?i)(?:\w+[ _])?(?:month|mon|mo|monat|mois|m[eê]se?|maand|เดือน)")
_QUARTER_HEADER = re.compile(r"(?i)(?:\w+[ _])?(?:quarter|qtr|q|quartal)")
_WEEK_HEADER = re.compile(r"(?i)(?:\w+[ _])?(?:week|wk|woche)")
_PERIOD_HEADER = re.compile(r"(?i)(?:\w+[ _])?(?:period|half|semester)")
_SUBDIVISION_HEADERS = (_MONTH_HEADER, _QUARTER_HEADER, _WEEK_HEADER, _PERIOD_HEADER)
_DAY_HEADER = re.compile(r"(?i)day|tag|jour|d[ií]a")
_HOUR_HEADER = re.compile(r"(?i)hour|hr|time")
_TIME_HEADER = re.compile(r"(?i)t|time|timestamp|date\w*|datum|year[ _]?month|yyyy\w+")
_DATE_WORD = re.compile(r"(?<![A-Za-z])(?i:date)|Date")

_YEAR, _SHORT_YEAR = r"(?P<year>1[5-9]\d\d|2\d{3})", r"(?P<year>[12]\d{3}|\d\d)"
_TIME = r"(?:[T ]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d))?)?"
_MONTH_NAME = r"(?P<month>[^\d\s/'-]{3,})"
_ISO_DATE = re.compile(r"[12]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{3})?)?)?")
_WEEK_FORMAT = rf"{_YEAR}[-/ ]?W(?P<week>\d\d?)"
_FISCAL_PERIOD_FORMAT = rf"{_YEAR}[-/ ]?[PH](?P<period>\d\d?)"
_UNAMBIGUOUS_FORMATS = (
    rf"{_YEAR}[-/.]?(?P<month>\d\d)[-/.]?(?P<day>\d\d){_TIME}",
    rf"(?:FY ?)?{_YEAR}[-/ :]?Q(?P<quarter>[1-4])",
    rf"Q(?P<quarter>[1-4])[-/ ']*(?:FY ?)?{_SHORT_YEAR}",
    _WEEK_FORMAT,
    _FISCAL_PERIOD_FORMAT,
    rf"{_YEAR}(?:[-/. ]|[- ]?M|(?=\d\d))(?P<month>\d\d?)",
    rf"(?P<month>\d\d?)[-/.]{_YEAR}",
    rf"{_YEAR}[-/ ]?{_MONTH_NAME}",
    rf"{_MONTH_NAME}(?: de )?[-/ ']*{_SHORT_YEAR}",
    rf"(?P<day>\d\d?)(?: de |[-/. ]+){_MONTH_NAME}(?: de |[-/ ]+){_SHORT_YEAR}{_TIME}",
    rf"(?:FY ?)?{_YEAR}",
)
# Each of these matches some labels that another format parses differently.
_AMBIGUOUS_FORMATS = (
    rf"(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.]{_SHORT_YEAR}{_TIME}",
    rf"(?P<month>\d\d?)[-/.](?P<day>\d\d?)[-/.]{_SHORT_YEAR}{_TIME}",
    rf"{_YEAR}[-/]?0?(?P<quarter>[1-4])",
    rf"{_YEAR}[-/]?(?P<week>\d\d)",
    rf"(?:FY ?)?{_YEAR}[-/](?:\d\d){{1,2}}",
)
# The forms of a year, quarter or month that a forecast continues. `parse_labels` reads each back.
_PERIOD_OUTPUT_FORMATS = (
    "{date:%Y}",
    "{date:%Y}Q{quarter}",
    "{date:%Y}-Q{quarter}",
    "{date:%Y} Q{quarter}",
    "Q{quarter} {date:%Y}",
    "{date:%Y-%m}",
    "{date:%m/%Y}",
    "{date:%b %Y}",
    "{date:%b-%Y}",
)
_MONTHS_PER_QUARTER = 3
_SAMPLE_SIZE = 20
_HOURS_PER_DAY = 24
_MILLISECONDS_PER_DAY = 1000 * SECONDS_PER_DAY
_MAX_WEEKS_PER_YEAR = 53
# From 1927 to 2173.
_LIKELY_SERIAL_RANGE = (10_000, 100_000)
# Excel reads a smaller two-digit year as 20xx, and any other as 19xx.
_TWO_DIGIT_YEAR_PIVOT = 30
# Months that run from 1 to 12 and start again name a season, and do not count periods.
_MIN_COUNTER_DISTINCT_FRACTION = 0.9


def resolve_date_columns(table: DataTable, date_option: str) -> list[str] | None:
    """Resolve the columns that --date names, or return None if `table` lacks one of them."""
    requested = [date_option] if table.find_column_name(date_option) else split_list(date_option)
    names = [table.find_column_name(name) for name in requested]
    return [name for name in names if name] if names and all(names) else None


def find_date_candidates(table: DataTable, excluded: Collection[str]) -> list[list[str]]:
    """List each set of columns that could date the rows.

    In order of preference these are columns of dates, a year column with its components, and a
    column that counts periods.
    """
    names = [name for name in table.columns if name not in excluded]

    def find_headers(*patterns: re.Pattern[str]) -> list[str]:
        return [name for pattern in patterns for name in names if pattern.fullmatch(name)]

    def count_distinct(name: str) -> int:
        return len(set(table.columns[name].to_scalars()))

    times_of_day = [
        name
        for name in names
        if name in table.date_columns and (table.columns[name].numbers < 1).all()
    ]
    hours = times_of_day or [
        name for name in find_headers(_HOUR_HEADER) if _is_hour_column(table.columns[name])
    ]
    years = find_headers(_YEAR_HEADER)
    dates = [
        name
        for name in names
        if name not in (*times_of_day, *years)
        and _is_date_column(table, name)
        and (count_distinct(name) > 1 or table.row_count == 1)
    ]
    if dates:
        return [
            [name, *hours[:1]] if count_distinct(name) < table.row_count else [name]
            for name in dates
        ]

    if years and count_distinct(years[0]) == table.row_count > 2:
        return [years[:1]]
    subdivisions = [
        name
        for name in find_headers(*_SUBDIVISION_HEADERS)
        if _is_component_column(table.columns[name])
    ]
    months = [name for name in subdivisions if _MONTH_HEADER.fullmatch(name)]
    days = find_headers(_DAY_HEADER)
    if years and months and days:
        return [[years[0], months[0], days[0], *hours[:1]]]
    if years and subdivisions:
        return [[years[0], max(subdivisions, key=count_distinct)]]
    if years:
        return [years[:1]]

    counters = find_headers(_TIME_HEADER, *_SUBDIVISION_HEADERS, _DAY_HEADER, _HOUR_HEADER)
    for name in [*counters, *times_of_day]:
        is_distinct = count_distinct(name) > _MIN_COUNTER_DISTINCT_FRACTION * table.row_count
        if is_distinct and np.isfinite(parse_counter(table.columns[name])).all():
            return [[name]]
    return []


def _is_component_column(column: Values) -> bool:
    return bool(np.isfinite(_parse_numbers(column[are_filled(column)])).all())


def _is_hour_column(column: Values) -> bool:
    hours = range(_HOURS_PER_DAY + 1)
    return not column.dense_kinds.any() and bool(np.isin(column.numbers, hours).all())


def _is_date_column(table: DataTable, name: str) -> bool:
    """Return whether most of a sample parses as dates. Plain numbers need a suitable header."""
    if name in table.date_columns:
        return True
    column = table.columns[name]
    sample = column[are_filled(column)][:_SAMPLE_SIZE]
    header_patterns = (_TIME_HEADER, *_SUBDIVISION_HEADERS, _DAY_HEADER)
    has_time_header = any(pattern.fullmatch(name) for pattern in header_patterns)
    if Kind.TEXT not in sample.dense_kinds and not has_time_header:
        return False
    return sample.size > 0 and any(
        2 * np.isfinite(times).sum() > sample.size for times in parse_labels(sample)
    )


def get_day_offset(date1904: bool) -> int:
    """Return the days to add to a workbook's serial numbers to get those of the 1900 system."""
    return (get_day_zero(date1904) - get_day_zero()).days


def is_serial_date_column(table: DataTable, name: str) -> bool:
    """Return whether every row has a date as a serial number, even if its format was lost."""
    column = table.columns[name]
    has_date_format = name in table.date_columns
    if not (has_date_format or _DATE_WORD.search(name)) or column.dense_kinds.any():
        return False
    lower, upper = (1, np.inf) if has_date_format else _LIKELY_SERIAL_RANGE
    return bool(lower <= column.numbers.min() <= column.numbers.max() < upper)


def format_dates(column: Values, date1904: bool) -> Values:
    """Format the serial numbers in `column` in ISO 8601, as precisely as any of them needs."""
    is_date = column.dense_kinds == Kind.NUMBER
    days = np.where(is_date, column.numbers + get_day_offset(date1904) - NUMPY_EPOCH, 0)
    milliseconds = np.round(days * _MILLISECONDS_PER_DAY).astype(np.int64)
    if (milliseconds % 1000).any():
        unit = "ms"
    elif (milliseconds % _MILLISECONDS_PER_DAY).any():
        unit = "s"
    else:
        unit = "D"
    texts = milliseconds.astype("M8[ms]").astype(f"M8[{unit}]").astype(str).tolist()
    return Values.from_scalars(
        text.replace("T", " ") if isinstance(value, float) else value
        for text, value in zip(texts, column.to_scalars(), strict=True)
    )


def format_period(period_format: str, serial: float) -> str:
    """Format the period that starts at the 1900-system `serial`, as in 2024-Q1."""
    date = get_day_zero() + timedelta(days=serial)
    return period_format.format(date=date, quarter=1 + (date.month - 1) // _MONTHS_PER_QUARTER)


def find_period_format(label: str, serial: float) -> str | None:
    """Find the argument of `format_period` that gives `label` for `serial`."""
    return next(
        (text for text in _PERIOD_OUTPUT_FORMATS if format_period(text, serial) == label), None
    )


def build_labels(table: DataTable, names: Sequence[str], date1904: bool) -> Values:
    """Build a label for each row from the columns `names`.

    They are a date and optionally a time; any single column; a year and its subdivision; or a
    year, month, day and optionally a time.
    """
    first_column = table.columns[names[0]]
    if names[0] in table.date_columns and (first_column.numbers >= 1).any():
        day_fractions: Array | float = 0
        if len(names) > 1:
            units_per_day = 1 if names[1] in table.date_columns else _HOURS_PER_DAY
            day_fractions = table.columns[names[1]].numbers / units_per_day
        serials = first_column.with_numbers(first_column.numbers + day_fractions)
        return format_dates(serials, date1904)
    if len(names) == 1:
        return first_column
    if len(names) == 2:
        return _build_period_labels(table, names[0], names[1])
    return _build_date_labels(table, names)


def _build_period_labels(table: DataTable, year_name: str, period_name: str) -> Values:
    """Build labels such as 2024-03, 2024-Q1, 2024-W09 or 2024-P03."""
    years, periods = _parse_component(table, year_name), _parse_component(table, period_name)
    first_period = format_level(table.columns[period_name].item())
    if _WEEK_HEADER.fullmatch(period_name):
        prefix, width = "W", 2
    else:
        years = _convert_fiscal_years(years, periods)
        prefix, width = "P", 2
        if _QUARTER_HEADER.fullmatch(period_name) or first_period.upper().startswith("Q"):
            prefix, width = "Q", 1
        elif _MONTH_HEADER.fullmatch(period_name) or parse_month_name(first_period):
            prefix = ""
    return Values.from_scalars(
        f"{year:.0f}-{prefix}{period:0{width}.0f}" for year, period in np.c_[years, periods]
    )


def _build_date_labels(table: DataTable, names: Sequence[str]) -> Values:
    """Build ISO 8601 labels from year, month, day and optionally hour columns."""
    years, months, days, *time_components = (_parse_component(table, name) for name in names)
    hours: Array | float = 0
    if time_components:
        hours = time_components[0] * (_HOURS_PER_DAY if names[3] in table.date_columns else 1)
    labels = Values.from_scalars(
        f"{year:.0f}-{month:02.0f}-{day:02.0f}" for year, month, day in np.c_[years, months, days]
    )
    serials = next(parse_labels(labels))
    if not np.isfinite(serials).all():
        return labels
    return format_dates(Values(serials + hours / _HOURS_PER_DAY), date1904=False)


def _parse_numbers(column: Values) -> Array:
    """Parse numbers, month names, and texts such as Q1 or FY2024. Anything else is NaN."""

    def parse_value(value: Scalar) -> float:
        if isinstance(value, float):
            return value
        text = format_level(value).strip().lower()
        if match := re.fullmatch(r"\D*(\d+)", text):
            return float(match[1])
        return parse_month_name(text) or np.nan

    return np.array([parse_value(value) for value in column.to_scalars()], float)


def parse_counter(labels: Values) -> Array:
    """Parse labels that count periods, as 1, 2, 3 or as Week 1, Week 2. Any others are NaN."""
    if not labels.dense_kinds.any():
        return np.asarray(labels.numbers)
    texts = (label for label in labels.to_scalars() if isinstance(label, str))
    prefixes = {text.rstrip("0123456789") for text in texts}
    return _parse_numbers(labels) if len(prefixes) <= 1 else np.full(labels.size, np.nan)


def _parse_component(table: DataTable, name: str) -> Array:
    """Parse a column of years, months or another component of a date, which every row needs."""
    numbers = _parse_numbers(table.columns[name])
    is_invalid = np.isnan(numbers)
    if is_invalid.any():
        index = int(is_invalid.argmax())
        value = table.columns[name].to_scalars()[index]
        description = "missing" if value is None else f"{value!r}, not part of a date"
        raise SheetmlError(
            f"In row {table.line_numbers[index]} of {table.name}, {name} is {description}. Write "
            "it as a number or, with sheetml new, give --date none to take the rows in their order."
        )
    return numbers


def _convert_fiscal_years(years: Array, periods: Array) -> Array:
    """Convert fiscal to calendar years, if the rows are consecutive in either direction.

    Where the year changes in April, January belongs to the next calendar year.
    """
    for direction in (1, -1):
        ordered_years, ordered_periods = years[::direction], periods[::direction]
        first_periods = np.unique(ordered_periods[1:][np.diff(ordered_years) == 1])
        is_consecutive = (np.diff(ordered_periods) % max(periods.max(), 1) == 1).all()
        if is_consecutive and len(first_periods) == 1:
            return np.where(periods < first_periods[0], years + 1, years)
    return years


def are_full_dates(labels: Values) -> bool:
    """Return whether every label is a text with a year, month and day."""
    pattern = re.compile(r"\d+([-/.])\d+\1\d+.*")
    return all(isinstance(label, str) and pattern.fullmatch(label) for label in labels.to_scalars())


def is_fiscal_period(label: str) -> bool:
    """Return whether `label` is a period such as 2024-P03, which has no calendar date."""
    return bool(re.fullmatch(_FISCAL_PERIOD_FORMAT, label, re.IGNORECASE))


def parse_iso_week(label: str) -> float | None:
    """Return the serial number of the Monday of a label such as 2024-W09, or else None."""
    match = re.fullmatch(_WEEK_FORMAT, label, re.IGNORECASE)
    if match is None:
        return None
    first_monday = datetime.fromisocalendar(int(match["year"]), 1, 1)
    return datetime_to_serial(first_monday + timedelta(weeks=int(match["week"]) - 1), False)


def parse_labels(labels: Values) -> Iterator[Array]:
    """Yield each interpretation of `labels` as 1900-system serial numbers, NaN where it fails."""
    texts = [format_level(label).strip() for label in labels.to_scalars()]
    iso_serials = _parse_iso_dates(texts)
    if iso_serials is not None:
        yield iso_serials
        return
    unambiguous = [re.compile(pattern, re.IGNORECASE) for pattern in _UNAMBIGUOUS_FORMATS]
    yield _parse_texts(texts, unambiguous)
    for pattern in (re.compile(pattern, re.IGNORECASE) for pattern in _AMBIGUOUS_FORMATS):
        if any(map(pattern.fullmatch, texts)):
            yield _parse_texts(texts, [pattern, *unambiguous])


def _parse_iso_dates(texts: list[str]) -> Array | None:
    if not all(map(_ISO_DATE.fullmatch, texts)):
        return None
    try:
        milliseconds: Array = np.array(texts, "M8[ms]").astype(float)
        return milliseconds / _MILLISECONDS_PER_DAY + NUMPY_EPOCH
    except ValueError:
        # A day or month is out of range. `_parse_texts` marks that row with NaN.
        return None


def _parse_texts(texts: list[str], patterns: list[re.Pattern[str]]) -> Array:
    """Parse each text by the first of `patterns` that it matches with a valid month."""

    def parse_fields(text: str) -> dict[str, str]:
        for match in filter(None, (pattern.fullmatch(text) for pattern in patterns)):
            fields = {name: value for name, value in match.groupdict().items() if value}
            month = fields.get("month", "1")
            if month.isdigit():
                return fields
            if month_number := parse_month_name(month):
                return fields | {"month": str(month_number)}
        return {}

    rows = list(map(parse_fields, texts))
    last_week = str(_MAX_WEEKS_PER_YEAR)
    long_years = {fields["year"] for fields in rows if fields.get("week") == last_week}
    period_count = max([1, *(int(fields.get("period", 1)) for fields in rows)])
    return np.array([_compute_serial(fields, long_years, period_count) for fields in rows])


def _compute_serial(fields: dict[str, str], long_years: set[str], period_count: int) -> float:
    """Compute the serial number of the start of the period in `fields`, or NaN if it is invalid.

    The years in `long_years` have a week 53, and every year has `period_count` periods. Weeks and
    periods are spread evenly over their year.
    """
    numbers = {name: int(text) for name, text in fields.items()}
    if not numbers or numbers.get("week", 1) > _MAX_WEEKS_PER_YEAR:
        return np.nan
    year = numbers["year"]
    if year < 100:
        year += 2000 if year < _TWO_DIGIT_YEAR_PIVOT else 1900
    month = numbers.get("month", 3 * numbers.get("quarter", 1) - 2)
    hour, minute, second = (numbers.get(name, 0) for name in ("hour", "minute", "second"))
    week_count = _MAX_WEEKS_PER_YEAR if fields["year"] in long_years else _MAX_WEEKS_PER_YEAR - 1
    year_fraction = (numbers.get("week", 1) - 1) / week_count
    year_fraction += (numbers.get("period", 1) - 1) / period_count
    try:
        start = datetime(year, month, numbers.get("day", 1), hour, minute, second)
    except ValueError:
        return np.nan
    return datetime_to_serial(start + timedelta(days=365 * year_fraction), False)
