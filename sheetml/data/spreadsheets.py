"""Read a table of data from a sheet: .xlsx with sheetml's reader, other formats with calamine."""

import io
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sheetml import xlsx
from sheetml.data.table import DataTable, shift_dates
from sheetml.data.table_parsing import ReadOptions, parse_grid
from sheetml.data.units.definitions import PERCENT, is_known_unit
from sheetml.data.units.time_zones import DAYS_TO_1904
from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.functions.calendar.serial_dates import SECONDS_PER_DAY
from sheetml.grid import Area, Kind, Scalar, Sheet, Values
from sheetml.grid.dates import DAY_ZERO
from sheetml.xlsx.reader.format_codes import get_format_label, is_date_format, read_format_codes

# Several rows are sampled, as one of the first may lack its column's number format.
_FORMAT_SAMPLE_ROWS = 3
# A sheet with no more numbers than this holds notes, unless no sheet has more.
_MAX_NOTE_SHEET_NUMBERS = 4
_SERIAL_CONVERTERS: Mapping[type, Callable[..., float]] = {
    datetime: lambda value: (value - DAY_ZERO) / timedelta(days=1),
    date: lambda value: (value - DAY_ZERO.date()).days,
    time: lambda value: (datetime.combine(DAY_ZERO, value) - DAY_ZERO) / timedelta(days=1),
    timedelta: lambda value: value.total_seconds() / SECONDS_PER_DAY,
}


class _SheetSummary(NamedTuple):
    number_count: int
    is_hidden: bool


def get_format_unit(format_code: str) -> str:
    """Return the unit, currency or "%" that a number format displays, or ""."""
    label = get_format_label(format_code)
    return label if label == PERCENT or is_known_unit(label) else ""


def read_xlsx(path: Path, sheet_name: str | None, options: ReadOptions) -> DataTable:
    """Read a sheet of an .xlsx or .xlsm file, with the dates and units of its number formats."""
    document = xlsx.read_document(path)
    workbook = document.workbook
    summaries = {
        name: _SheetSummary(_count_numbers(sheet), sheet.is_hidden)
        for name, sheet in workbook.sheets.items()
        if sheet.cells.columns or sheet_name
    }
    sheet = workbook.sheets[_select_sheet(path, summaries, sheet_name)]
    # Some programs save formulas without their results, or with zeros.
    formula_areas = [formula.area for formula in sheet.formulas]
    if any(not sheet.saved_cells.read(area).numbers.any() for area in formula_areas):
        Calculator(workbook).calculate(formula_areas)
    _fill_merged_rows(sheet)
    top = min((column.top for column in sheet.cells.columns.values()), default=1)
    bottom = max(1, sheet.cells.last_row)
    columns = {
        number: sheet.cells.read(Area(sheet.name, top, number, bottom, number))[:, 0]
        for number in sheet.cells.columns
    }
    table, column_numbers = _parse_sheet_columns(path, columns, top, options)

    format_codes_by_row: dict[int, dict[int, str]] = {}
    date_columns, units = set(), dict(table.units)
    for name, number in column_numbers.items():
        is_number = columns[number][table.line_numbers - top].dense_kinds == Kind.NUMBER
        for row in table.line_numbers[is_number][:_FORMAT_SAMPLE_ROWS].tolist():
            if row not in format_codes_by_row:
                format_codes_by_row[row] = read_format_codes(document, sheet.name, row)
            format_code = format_codes_by_row[row].get(number, "")
            if is_date_format(format_code):
                date_columns.add(name)
            elif unit := get_format_unit(format_code):
                units.setdefault(name, unit)
    hidden_columns = frozenset(
        name for name, number in column_numbers.items() if number in sheet.hidden_columns
    )
    # Dates that were parsed from text are already in the 1900 system, and must not be shifted.
    text_dates = table.date_columns
    serial_dates = frozenset(date_columns) - text_dates
    table = replace(table, date_columns=serial_dates, units=units, hidden_columns=hidden_columns)
    table = shift_dates(table, DAYS_TO_1904 if workbook.date1904 else 0)
    return replace(table, date_columns=serial_dates | text_dates)


def _count_numbers(sheet: Sheet) -> int:
    return sum(int(np.sum(column.kinds == Kind.NUMBER)) for column in sheet.cells.columns.values())


def _fill_merged_rows(sheet: Sheet) -> None:
    """Copy the value of each merged area down its first column."""
    for merged_area in sheet.merged_areas:
        if merged_area.shape[0] > 1 and merged_area.bottom <= sheet.cells.last_row:
            area = merged_area._replace(right=merged_area.left)
            sheet.cells.write(area, sheet.cells.read(area.first_cell.area).broadcast_to(area.shape))


def read_with_calamine(
    path: Path, content: bytes, sheet_name: str | None, options: ReadOptions
) -> DataTable:
    """Read .xls, .xlsb or .ods. A formula gives its saved value; number formats are not read."""
    import python_calamine as calamine

    supports_merges = path.suffix.lower() != ".ods"
    try:
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        worksheets = [
            metadata
            for metadata in workbook.sheets_metadata
            if metadata.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=supports_merges)
            for name in (metadata.name for metadata in worksheets)
        }
        rows_by_sheet = {name: sheet.to_python() for name, sheet in sheets.items()}
    except calamine.PasswordError:
        raise SheetmlError(f"{path} is encrypted. Remove its password and save a copy.") from None
    except KeyboardInterrupt, SystemExit:
        raise
    # A Rust panic is not an Exception.
    except BaseException as error:
        raise SheetmlError(
            f"{path} cannot be read as a workbook ({error}). Save it again as .xlsx or CSV."
        ) from None
    summaries = {
        metadata.name: _SheetSummary(
            sum(type(cell) in (int, float) for row in rows_by_sheet[metadata.name] for cell in row),
            metadata.visible != calamine.SheetVisibleEnum.Visible,
        )
        for metadata in worksheets
        if rows_by_sheet[metadata.name] or sheet_name
    }
    name = _select_sheet(path, summaries, sheet_name)
    # calamine numbers rows and columns from 0.
    top, left = sheets[name].start or (0, 0)
    cells_by_column = dict(enumerate(map(list, zip(*rows_by_sheet[name], strict=True)), left))
    merged_ranges = sheets[name].merged_cell_ranges if supports_merges else []
    for (first_row, number), (last_row, _) in merged_ranges:
        if first_row >= top and number in cells_by_column:
            rows = slice(first_row - top, last_row - top + 1)
            merged_cells = cells_by_column[number][rows]
            cells_by_column[number][rows] = merged_cells[:1] * len(merged_cells)
    columns = {
        number: Values.from_scalars(map(_to_scalar, cells))
        for number, cells in cells_by_column.items()
    }
    table, column_numbers = _parse_sheet_columns(path, columns, top + 1, options)
    row_indices = (table.line_numbers - top - 1).tolist()
    date_columns = {
        header
        for header, number in column_numbers.items()
        if any(type(cells_by_column[number][index]) in _SERIAL_CONVERTERS for index in row_indices)
    }
    return replace(table, date_columns=table.date_columns | date_columns)


def _to_scalar(cell: object) -> Scalar:
    if isinstance(cell, str):
        return cell or None
    if isinstance(cell, int | float):
        return cell if isinstance(cell, bool) else float(cell)
    return float(_SERIAL_CONVERTERS[type(cell)](cell))


def _parse_sheet_columns(
    path: Path, columns: Mapping[int, Values], top: int, options: ReadOptions
) -> tuple[DataTable, dict[str, int]]:
    """Parse `columns`, which start in row `top`. Also returns each header's key in `columns`."""
    is_nonblank = np.zeros(max((column.size for column in columns.values()), default=0), bool)
    for column in columns.values():
        is_nonblank |= column.dense_kinds != Kind.BLANK
    # One blank column stands for each run of them, as it may separate two tables.
    numbers = sorted({*columns, *(number + 1 for number in columns)})[:-1]
    blank_column = Values.full((int(is_nonblank.sum()),), None)
    grid = [
        columns[number][is_nonblank] if number in columns else blank_column for number in numbers
    ]
    parsed = parse_grid(path.name, grid, np.flatnonzero(is_nonblank) + top, options)
    return parsed.table, {name: numbers[index] for name, index in parsed.column_indices.items()}


def _select_sheet(path: Path, sheets: Mapping[str, _SheetSummary], requested: str | None) -> str:
    """Select the `requested` sheet or, by default, the only visible one that holds data."""
    if requested:
        for name in sheets:
            if name.casefold() == requested.casefold():
                return name
        raise SheetmlError(
            f"{path.name} has no sheet {requested!r}. Its sheets are {', '.join(sheets)}."
        )
    if not sheets:
        raise SheetmlError(f"{path.name} is empty. Save or export the data again.")
    candidates = {name: sheet for name, sheet in sheets.items() if not sheet.is_hidden} or sheets
    max_number_count = max(sheet.number_count for sheet in candidates.values())
    threshold = min(_MAX_NOTE_SHEET_NUMBERS, max_number_count - 1)
    names = [name for name, sheet in candidates.items() if sheet.number_count > threshold]
    if len(names) > 1:
        raise SheetmlError(
            f"{path.name} has data on the sheets {', '.join(names)}. "
            f'Name one, as in "{path.name}#{names[0]}".'
        )
    return names[0]
