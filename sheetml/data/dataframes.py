"""Read a table of data from a DataFrame or a Parquet file."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sheetml.data.summary_rows import describe_summaries, find_summary_rows
from sheetml.data.table import DataTable, format_column_label
from sheetml.data.table_detection import RawColumn
from sheetml.data.table_parsing import ReadOptions, parse_columns
from sheetml.data.units.time_zones import apply_offsets
from sheetml.errors import SheetmlError
from sheetml.formatting import MAX_EXACT_INTEGER
from sheetml.functions.calendar.serial_dates import NUMPY_EPOCH, SECONDS_PER_DAY
from sheetml.grid import Kind, Values

if TYPE_CHECKING:
    import pandas as pd


def read_parquet(path: Path, options: ReadOptions) -> DataTable:
    import pandas as pd

    try:
        frame = pd.read_parquet(path.resolve())
    except ImportError:
        raise SheetmlError(
            f"{path.name} is a Parquet file, which needs pyarrow: pip install pyarrow"
        ) from None
    except (ValueError, OSError, NotImplementedError) as error:
        raise SheetmlError(f"{path.name} is not a whole Parquet file: {error}") from None
    return replace(read_dataframe(frame, path.name, options), index=None)


def read_dataframe(frame: Any, name: str, options: ReadOptions) -> DataTable:
    """Convert `frame` without its summary rows. Each named level of its index becomes a column."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise SheetmlError(f"Data must be a file or a DataFrame, not a {type(frame).__name__}.")
    if frame.empty:
        raise SheetmlError(f"{name} has no rows of data.")
    table = _convert_frame(frame, name, options)
    columns = table.columns
    # `frame.loc["Total"] = frame.sum()` puts the label in the index only.
    if frame.index.dtype.kind == "O" and frame.index.nlevels == 1:
        labels = (label if isinstance(label, str) else None for label in frame.index.tolist())
        columns = {"": Values.from_scalars(labels)} | columns
    summary_indices = find_summary_rows(replace(table, columns=columns))
    if not summary_indices:
        return table
    retained_indices = np.delete(np.arange(table.row_count), summary_indices)
    return replace(
        _convert_frame(frame.iloc[retained_indices], name, options),
        line_numbers=table.line_numbers[retained_indices],
        notes=(describe_summaries(table, summary_indices),),
    )


def _convert_frame(frame: pd.DataFrame, name: str, options: ReadOptions) -> DataTable:
    import pandas as pd

    data_series = [(format_column_label(label), series) for label, series in frame.items()]
    headers = {header for header, _ in data_series}
    index_series = [
        (format_column_label(label), pd.Series(frame.index.get_level_values(level)))
        for level, label in enumerate(frame.index.names)
        if label is not None and format_column_label(label) not in headers
    ]
    columns: list[tuple[str, RawColumn]] = []
    time_zones: dict[str, str] = {}
    ordered_levels: dict[str, list[str]] = {}
    date_columns, categorical_columns = set(), set()
    for header, series in [*index_series, *data_series]:
        if isinstance(series.dtype, pd.PeriodDtype):
            series = series.dt.to_timestamp()
        if series.dtype.kind == "M":
            series, time_zone = _convert_timestamps(series)
            date_columns.add(header)
            if time_zone:
                time_zones[header] = time_zone
        elif series.dtype.kind == "m":
            series = series.dt.total_seconds() / SECONDS_PER_DAY
        elif isinstance(series.dtype, pd.CategoricalDtype):
            categorical_columns.add(header)
            if series.dtype.ordered:
                ordered_levels[header] = list(map(str, series.dtype.categories))
        columns.append((header, _convert_series(series)))
    table = parse_columns(name, columns, np.arange(len(frame)) + 1, ".", options).table
    return replace(
        table,
        date_columns=table.date_columns | date_columns,
        categorical_columns=frozenset(categorical_columns),
        ordered_levels=ordered_levels,
        units=table.units | time_zones,
        index=frame.index if options.verbatim else None,
    )


def _convert_timestamps(series: pd.Series[Any]) -> tuple[pd.Series[Any], str]:
    """Convert timestamps to serial numbers. Also returns their time zone, or "" if naive."""
    import pandas as pd

    def convert_naive(timestamps: pd.Series[Any]) -> Any:
        days = (timestamps.astype("datetime64[us]") - pd.Timestamp(0)) / pd.Timedelta(days=1)
        return days.to_numpy(float, na_value=np.nan) + NUMPY_EPOCH

    if isinstance(series.dtype, pd.ArrowDtype):
        series = pd.Series(pd.to_datetime(series.tolist()))
    local_times = convert_naive(series.dt.tz_localize(None))
    if series.dt.tz is None:
        return pd.Series(local_times), ""
    offsets = local_times - convert_naive(series.dt.tz_convert(None))
    serials, time_zone = apply_offsets(local_times, offsets)
    return pd.Series(serials), time_zone


def _convert_series(series: pd.Series[Any]) -> RawColumn:
    """Convert numeric dtypes directly, and others to text for type inference.

    Integers that a cell cannot hold exactly, such as long ids, also become text.
    """
    dtype_kind = series.dtype.kind
    is_exact_integer = dtype_kind in "iu" and not (series.abs() >= MAX_EXACT_INTEGER).any()
    if dtype_kind in "fb" or is_exact_integer:
        numbers = series.to_numpy(float, na_value=np.nan)
        present_kind = Kind.BOOLEAN if dtype_kind == "b" else Kind.NUMBER
        kinds = np.where(np.isfinite(numbers), present_kind, Kind.BLANK).astype(np.uint8)
        return Values(numbers, kinds)
    cells: list[str | float] = []
    for value, is_missing in zip(series.tolist(), series.isna().tolist(), strict=True):
        if is_missing:
            cells.append("")
        elif isinstance(value, float) and math.isfinite(value):
            # As text it might be parsed with a decimal comma.
            cells.append(value)
        else:
            cells.append(str(value))
    texts = [cell for cell in cells if isinstance(cell, str)]
    return texts if len(texts) == len(cells) else Values.from_scalars(cells)
