"""Sort a time series by its dates, and check that no period is repeated or missing."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.data.categorical import format_level
from sheetml.data.table import DataTable
from sheetml.data.time_series import periods
from sheetml.data.time_series.frequency import (
    DAYS_PER_WEEK,
    SeriesSpacing,
    find_holidays,
    measure_spacing,
)
from sheetml.data.time_series.future_dates import extend_dates
from sheetml.errors import SheetmlError
from sheetml.functions.calendar.serial_dates import split_month_and_day
from sheetml.grid import Values

# The value of --date, also stored in the Roles sheet, that keeps the rows in their order.
NO_DATE = "none"
_KEEP_ORDER_HINT = f"with sheetml new, give --date {NO_DATE} to take the rows in their order"
# Year, month, day and hour.
_MAX_DATE_COLUMNS = 4
_MAX_YEAR = 3000


class SeriesOptions(NamedTuple):
    """How a model reads a series.

    `date_option` is the value of --date, and `target` is never taken for a date column. A model
    that `is_seasonal` counts rows as periods, so it rejects irregular spacing.
    """

    target: str | None
    date_option: str | None
    date1904: bool
    is_seasonal: bool


@dataclass(frozen=True)
class SortedSeries:
    """`table` has the rows in time order, and `order` their indices in the unsorted table.

    `date_column` is the header of the column in `table` that names each row's period.
    """

    table: DataTable
    order: Index
    date_column: str | None = None
    season_length: int | None = None
    warnings: list[str] = field(default_factory=list)

    @property
    def is_reordered(self) -> bool:
        return bool((np.diff(self.order) < 0).any())


@dataclass(frozen=True)
class _TimeIndex:
    """`labels` and `times` are in the table's order, and `spacing` is in time order.

    If the rows have full dates, `labels` is None and `times` are their serial numbers.
    """

    header: str
    labels: Values | None
    times: Array
    spacing: SeriesSpacing

    def format_label(self, index: int) -> str:
        row = slice(index, index + 1)
        if self.labels is None:
            return format_level(periods.format_dates(Values(self.times[row]), False).item())
        label = self.labels[row].item()
        return "" if label is None else format_level(label)


def is_date_disabled(table: DataTable, date_option: str | None) -> bool:
    """Return whether `date_option` is `NO_DATE`, and not a column of that name."""
    if date_option is None:
        return False
    return date_option.lower() == NO_DATE and not table.find_column_name(date_option)


def select_date_columns(table: DataTable, options: SeriesOptions) -> list[str]:
    """Select the columns that --date names or, by default, those that date the rows most finely."""
    if is_date_disabled(table, options.date_option):
        return []
    if options.date_option:
        names = periods.resolve_date_columns(table, options.date_option)
        if names is None or len(names) > _MAX_DATE_COLUMNS:
            raise SheetmlError(
                f"--date takes a column of {table.name}, or year and month columns, and not "
                f"{options.date_option!r}. Its columns are {table.column_list}."
            )
        return names
    target = table.find_column_name(options.target or "")
    candidates = periods.find_date_candidates(table, [target or ""])
    if len(candidates) < 2:
        return candidates[0] if candidates else []
    candidate_times = [
        _build_time_index(table, names, options.date1904).times for names in candidates
    ]
    finest_index = int(np.argmax([len(np.unique(times)) for times in candidate_times]))
    order = np.argsort(candidate_times[finest_index], kind="stable")
    if any((np.diff(times[order]) < 0).any() for times in candidate_times):
        raise SheetmlError(
            f"{table.name} has the date columns {', '.join(names[0] for names in candidates)}, "
            "which order its rows differently. Name one with --date in sheetml new."
        )
    return candidates[finest_index]


def sort_series(table: DataTable, options: SeriesOptions) -> SortedSeries:
    """Sort `table` by date and validate its periods. Without a date column it stays in order."""
    names = select_date_columns(table, options)
    if not names:
        return SortedSeries(table, np.arange(table.row_count))
    time_index = _build_time_index(table, names, options.date1904)
    is_undated = np.isnan(time_index.times)
    if is_undated.any():
        index = int(is_undated.argmax())
        label = time_index.format_label(index)
        description = f"{label}, which is not a date" if label else "missing"
        raise SheetmlError(
            f"In row {table.line_numbers[index]} of {table.name}, {time_index.header} is "
            f"{description}. Write it as 2024-01-31 or, {_KEEP_ORDER_HINT}."
        )
    order = np.argsort(time_index.times, kind="stable")
    if not options.date_option and _has_repeated_ascending_years(time_index):
        # The rows are shorter periods that no column names, so the years only confirm the order.
        return SortedSeries(table, order)
    warnings = _check_periods(table, time_index, order, options.is_seasonal)
    if (np.diff(order) < 0).any():
        warnings.insert(0, f"The rows were sorted by {time_index.header}, oldest first.")
    sorted_table = _set_date_column(table, time_index, options.date1904).take_rows(order)
    season_length = time_index.spacing.season_length
    return SortedSeries(sorted_table, order, time_index.header, season_length, warnings)


def check_order(table: DataTable, options: SeriesOptions) -> list[str]:
    """Reject a workbook's rows, in `table`, unless they are a sorted series. Returns warnings."""
    series = sort_series(table, options)
    if series.is_reordered:
        raise SheetmlError(
            f"The rows of {table.name} are not in the order of {series.date_column}, and each row "
            "has to follow from the one before. Give the workbook to sheetml new, which sorts them."
        )
    return series.warnings


def infer_season_length(table: DataTable, name: str, date1904: bool) -> int | None:
    """Infer the periods in a cycle from the column `name`. None if it has no calendar dates."""
    return _build_time_index(table, [name], date1904).spacing.season_length


def extend_labels(table: DataTable, name: str, date1904: bool, count: int) -> Values | None:
    """Continue the sorted column `name` for `count` periods, as dates or as a counter.

    Returns None if its labels are neither, as with fiscal periods.
    """
    time_index = _build_time_index(table, [name], date1904)
    times, spacing = time_index.times, time_index.spacing
    if len(times) < 2 or not (np.diff(times) > 0).all():
        return None
    if not spacing.period_days:
        return Values(times[-1] + np.diff(times).min() * np.arange(1, count + 1))
    last_label = time_index.format_label(len(times) - 1)
    if periods.is_fiscal_period(last_label):
        return None
    if (monday := periods.parse_iso_week(last_label)) is not None:
        future_times = monday + DAYS_PER_WEEK * np.arange(1.0, count + 1)
    else:
        future_times = extend_dates(times, spacing, count)
        if period_format := periods.find_period_format(last_label, times[-1]):
            return Values.from_scalars(
                periods.format_period(period_format, time) for time in future_times
            )
    return periods.format_dates(Values(future_times), date1904=False)


def _build_time_index(table: DataTable, names: list[str], date1904: bool) -> _TimeIndex:
    """Parse the date columns `names`. For ambiguous labels, take the most regular series."""
    if len(names) == 1 and periods.is_serial_date_column(table, names[0]):
        times = table.columns[names[0]].numbers + periods.get_day_offset(date1904)
        return _TimeIndex(names[0], None, times, measure_spacing(np.sort(times), is_calendar=True))
    labels = periods.build_labels(table, names, date1904)

    def create_candidate(times: Array, is_calendar: bool) -> _TimeIndex:
        spacing = measure_spacing(np.sort(times[np.isfinite(times)]), is_calendar)
        return _TimeIndex(", ".join(names), labels, times, spacing)

    candidates = [create_candidate(times, True) for times in periods.parse_labels(labels)]
    if not any(np.isfinite(candidate.times).all() for candidate in candidates):
        candidates.append(create_candidate(periods.parse_counter(labels), False))
    are_full_dates = periods.are_full_dates(labels)
    # The longer period wins a tie: twelve first days of a month are months, and not the first
    # twelve days of January.
    best = min(
        candidates,
        key=lambda candidate: (
            np.isnan(candidate.times).sum(),
            candidate.spacing.irregular_count,
            -candidate.spacing.period_days if are_full_dates else 0,
        ),
    )
    return replace(best, labels=None) if are_full_dates and np.isfinite(best.times).all() else best


def _has_repeated_ascending_years(time_index: _TimeIndex) -> bool:
    labels = time_index.labels
    if labels is None or labels.dense_kinds.any() or labels.numbers.max() >= _MAX_YEAR:
        return False
    differences = np.diff(time_index.times)
    return bool((differences >= 0).all() and (differences == 0).mean() >= 0.5)


def _set_date_column(table: DataTable, time_index: _TimeIndex, date1904: bool) -> DataTable:
    """Return `table` with `time_index` as one column of serial numbers, or else of labels."""
    header, column = time_index.header, time_index.labels
    date_columns = table.date_columns - {header}
    if column is None:
        column = Values(time_index.times - periods.get_day_offset(date1904))
        date_columns |= {header}
    column_errors = {name: error for name, error in table.column_errors.items() if name != header}
    columns = {**table.columns, header: column}
    return replace(table, columns=columns, date_columns=date_columns, column_errors=column_errors)


def _check_periods(
    table: DataTable, time_index: _TimeIndex, order: Index, is_seasonal: bool
) -> list[str]:
    """Reject repeated periods. Missing ones are an error if `is_seasonal`, else a warning."""
    header, spacing = time_index.header, time_index.spacing
    times, steps = time_index.times[order], spacing.steps

    def format_label(index: int) -> str:
        return time_index.format_label(int(order[index]))

    is_repeated = np.diff(times) == 0
    if is_repeated.any():
        index = int(is_repeated.argmax())
        raise SheetmlError(
            f"{header} is {format_label(index)} in two rows, the second of which is row "
            f"{table.line_numbers[order[index + 1]]} of {table.name}. A series has one row for "
            f"each period, so delete or total the repeated rows or, {_KEEP_ORDER_HINT}."
        )
    if is_seasonal and (steps == 0).any():
        index = int(steps.argmin())
        raise SheetmlError(
            f"{header} has {format_label(index)} and {format_label(index + 1)} within one period, "
            f"and seasons need evenly spaced rows. Correct {table.name} or, {_KEEP_ORDER_HINT}."
        )
    skips_periods = steps > 1
    if not is_seasonal:
        skips_periods &= ~find_holidays(times, spacing)
    if not skips_periods.any():
        return []

    index = int(skips_periods.argmax())
    location = f"between {format_label(index)} and {format_label(index + 1)}"
    if spacing.is_monthly and not periods.is_fiscal_period(format_label(index)):
        year, month_index = divmod(int(split_month_and_day(int(times[index]))[0]) + 1, 12)
        location = f"{year}-{month_index + 1:02}, {location}"
    missing_count = int((steps[skips_periods] - 1).sum())
    if missing_count == 1:
        message = f"{header} has a missing period, {location}."
    else:
        message = f"{header} has {missing_count:,} missing periods; the first is {location}."
    if is_seasonal:
        raise SheetmlError(
            f"{message} Every later row would fall in the wrong season, so add a row for each "
            f"period to {table.name} or, {_KEEP_ORDER_HINT}."
        )
    return [f"{message} The model takes the rows on both sides as consecutive."]
