"""The sheet that lists the data rows which `new` excluded, each with its reason."""

from collections import Counter

from sheetml.audit.provenance.generated_sheets import choose_unused_sheet_name
from sheetml.audit.provenance.sheet_labels import EXCLUDED_ROWS_TITLE
from sheetml.formatting import format_truncated_list
from sheetml.grid import Area, Kind, Sheet, Values, Workbook
from sheetml.reports.sheets.sheet_builder import LEFT_STYLE, SheetBuilder
from sheetml.xlsx.writer import NewSheet

_SHEET_NAME = "Left out"
_FIRST_DATA_ROW = 4
_COLUMN_WIDTHS = (16, 24, 70)
_MAX_LISTED_REASONS = 3


def build_excluded_rows_sheets(
    workbook: Workbook, unsaved_sheets: list[NewSheet], columns: dict[str, Values], append: bool
) -> list[NewSheet]:
    """Build the sheet that lists `columns`, or no sheet if nothing has to be written.

    It replaces the latest such sheet, unless the user has written beside its list. With `append`,
    it keeps the earlier rows, from `unsaved_sheets` if they are not in `workbook` yet. Otherwise
    the rows of every such sheet in `workbook` are erased.
    """
    existing_sheets = [
        sheet
        for sheet in workbook.sheets.values()
        if sheet.cells.read(Area("", 1, 1, 1, 1)).item() == EXCLUDED_ROWS_TITLE
    ]
    latest_sheet = existing_sheets[-1] if existing_sheets else None
    column_values, column_count = list(columns.values()), len(columns)
    has_rows = column_values[0].size > 0
    if append:
        if not has_rows:
            return unsaved_sheets
        if earlier_columns := _read_earlier_columns(latest_sheet, unsaved_sheets, column_count):
            pairs = zip(earlier_columns, column_values, strict=True)
            column_values = [Values.concatenate([earlier, new], 0) for earlier, new in pairs]
    else:
        for sheet in existing_sheets:
            if sheet.cells.last_row >= _FIRST_DATA_ROW:
                sheet.clear(_get_data_area(sheet, column_count))
    if latest_sheet and not _has_user_columns(latest_sheet, column_count):
        name = latest_sheet.name
    elif has_rows:
        name = choose_unused_sheet_name(_SHEET_NAME, list(workbook.sheets))
    else:
        return []
    builder = SheetBuilder(name, EXCLUDED_ROWS_TITLE, _COLUMN_WIDTHS)
    builder.add_headers(list(columns), [LEFT_STYLE])
    if has_rows:
        builder.add_data_block(column_values, [LEFT_STYLE] * column_count)
    return [builder.sheet]


def _get_data_area(sheet: Sheet, column_count: int) -> Area:
    return Area(sheet.name, _FIRST_DATA_ROW, 1, sheet.cells.last_row, column_count)


def _has_user_columns(sheet: Sheet, column_count: int) -> bool:
    return any(
        number > column_count and (column.kinds != Kind.BLANK).any()
        for number, column in sheet.cells.columns.items()
    )


def _read_earlier_columns(
    sheet: Sheet | None, unsaved_sheets: list[NewSheet], column_count: int
) -> list[Values]:
    if unsaved_sheets:
        data_block = unsaved_sheets[0].data_block
        return list(data_block.columns) if data_block else []
    if sheet is None or sheet.cells.last_row < _FIRST_DATA_ROW:
        return []
    rows = sheet.cells.read(_get_data_area(sheet, column_count))
    rows = rows[rows.dense_kinds[:, 0] != Kind.BLANK]
    return [rows[:, index] for index in range(column_count)]


def format_exclusion_reasons(reasons: Values) -> str:
    """Format the most frequent `reasons`, with their counts."""
    counts = Counter(str(reason) for reason in reasons.to_scalars() if reason)
    items = [f"{reason} ({count:,})" for reason, count in counts.most_common()]
    return format_truncated_list(items, _MAX_LISTED_REASONS, "; ")


def format_exclusion_warnings(columns: dict[str, Values], sheets: list[NewSheet]) -> list[str]:
    """Return the warning about the rows in `columns`, or no warning if there are none."""
    reasons = columns["Reason"]
    if not reasons.size:
        return []
    subject = "1 row was" if reasons.size == 1 else f"{reasons.size:,} rows were"
    summary = format_exclusion_reasons(reasons)
    return [f"{subject} left out: {summary}. The sheet {sheets[0].name} has the list."]
