"""The Audit sheet: each data row's term, prediction and influence."""

from collections.abc import Iterator

import numpy as np

from sheetml.audit.provenance.sheet_labels import (
    DFBETA_HEADER_PREFIX,
    FIT_TIME_LABEL,
    INFLUENCE_HEADER,
    SHARE_HEADER,
    SNAPSHOT_NOTICE,
    TERM_SUM_LABEL,
    SheetRole,
)
from sheetml.grid import MAX_ROWS, Area, Values
from sheetml.render.document import get_display_width
from sheetml.reports.fit_record import FitRecord
from sheetml.reports.row_audit import RowAudit
from sheetml.reports.sheets.sheet_builder import (
    FOOTNOTE_STYLE,
    LEFT_STYLE,
    PARAGRAPH_STYLE,
    RIGHT_STYLE,
    SheetBuilder,
)
from sheetml.xlsx.writer import CellStyle, NewCell, NewSheet

# Column widths are in characters. A header needs extra width for its filter button.
_LABEL_COLUMN_WIDTH = 24
_MIN_COLUMN_WIDTH = 16
_HEADER_PADDING = 4
_MIN_COLUMN_COUNT = 6
# Leaves space for the facts above the table.
_MAX_RECORD_COUNT = MAX_ROWS - 16
# A column whose largest magnitude is in this range has a fixed-point number format.
_MIN_FIXED_POINT = 1e-4
_MAX_FIXED_POINT = 1e12
_SIGNIFICANT_DIGITS = 7
_MIN_DECIMAL_PLACES = 2
# The serial dates of about 1954 and 2119.
_MIN_PLAUSIBLE_DATE = 20_000
_MAX_PLAUSIBLE_DATE = 80_000
_DATE_HEADER_WORDS = ("date", "day", "week", "month")

_NO_TOTAL_NOTICE = "This fit has no objective that is a total over data rows."
_REPLACED_NOTICE = "The rows are omitted, as data were replaced after this fit."
_SHARE_STYLE = RIGHT_STYLE._replace(number_format="0.000%")
_DATE_STYLE = LEFT_STYLE._replace(number_format="yyyy-mm-dd")


def build_audit_sheet(name: str, record: FitRecord) -> NewSheet:
    problem, audit = record.solution.problem, record.row_audit
    columns = audit.build_columns(record.statistics, record.get_label) if audit else {}
    builder = SheetBuilder(name, f"Audit of {problem.sheet}", _compute_widths(list(columns)))
    builder.sheet.is_landscape = builder.column_count > _MIN_COLUMN_COUNT
    if audit is None or problem.objective is None:
        notice = _REPLACED_NOTICE if record.has_replaced_rows else _NO_TOTAL_NOTICE
        builder.add_paragraph(NewCell(notice, PARAGRAPH_STYLE))
    else:
        fit_time = f"{record.provenance.time:%Y-%m-%d %H:%M}"
        builder.add_fact(FIT_TIME_LABEL, f"{fit_time}. {SNAPSHOT_NOTICE}")
        builder.add_fact("Objective", record.describe_cell(problem.objective))
        _add_term_facts(builder, audit)
        notes = " ".join(_list_notes(audit, list(columns)))
        builder.add_paragraph(NewCell(notes or None, FOOTNOTE_STYLE))
        _add_table(builder, audit, columns)
    builder.write_signature(SheetRole.AUDIT)
    return builder.sheet


def _compute_widths(headers: list[str]) -> list[int]:
    widths = [_LABEL_COLUMN_WIDTH]
    widths += [
        max(_MIN_COLUMN_WIDTH, get_display_width(header) + _HEADER_PADDING)
        for header in headers[1:]
    ]
    return widths + [_MIN_COLUMN_WIDTH] * (_MIN_COLUMN_COUNT - len(widths))


def _add_term_facts(builder: SheetBuilder, audit: RowAudit) -> None:
    row_terms = audit.row_terms
    source = f"{row_terms.cells} ({audit.header})" if audit.header else str(row_terms.cells)
    builder.add_fact("Terms from", source)
    builder.add_fact(TERM_SUM_LABEL, float(np.nansum(row_terms.terms)))
    if row_terms.non_row_term:
        builder.add_fact("Not from any row", row_terms.non_row_term)


def _list_notes(audit: RowAudit, headers: list[str]) -> Iterator[str]:
    terms = audit.row_terms.terms
    if audit.row_terms.is_transformed:
        yield "The objective is a function of this total, such as its square root."
    if np.nanmin(terms) < 0 < np.nanmax(terms):
        yield "The terms have both signs, so a share is of the sum of their absolute values."
    if audit.omitted_headers:
        yield "Columns that would show hidden cells are omitted."
    if audit.is_hidden.any():
        yield "Rows that are hidden in the data are hidden here too."
    if len(audit.record_indices) > _MAX_RECORD_COUNT:
        yield "The last few rows do not fit on this sheet."
    if INFLUENCE_HEADER in headers:
        yield "Influence is Cook's distance: how far all coefficients would move without the row."
    # The first header may be that of the user's ids.
    if any(header.startswith(DFBETA_HEADER_PREFIX) for header in headers[1:]):
        yield "Each On column is a DFBETA: a coefficient minus its value without the row."


def _add_table(builder: SheetBuilder, audit: RowAudit, columns: dict[str, Values]) -> None:
    sheet = builder.sheet
    styles = [
        _choose_column_style(header, values, is_id=values is audit.ids)
        for header, values in columns.items()
    ]
    builder.add_headers(list(columns), styles)
    header_row = builder.last_row
    sheet.frozen_row_count = sheet.header_row = header_row
    truncated_columns = [values[:_MAX_RECORD_COUNT] for values in columns.values()]
    builder.add_data_block(truncated_columns, styles, audit.is_hidden[:_MAX_RECORD_COUNT])
    sheet.autofilter = Area(sheet.name, header_row, 1, builder.last_row, len(columns))


def _choose_column_style(header: str, values: Values, is_id: bool) -> CellStyle:
    if is_id:
        return _DATE_STYLE if _is_date_column(header, values) else LEFT_STYLE
    if header == SHARE_HEADER:
        return _SHARE_STYLE
    magnitudes = np.abs(values.numbers[np.isfinite(values.numbers)])
    if (magnitudes == np.rint(magnitudes)).all():
        return RIGHT_STYLE
    return RIGHT_STYLE._replace(number_format=_choose_number_format(magnitudes.max()))


def _choose_number_format(max_magnitude: float) -> str:
    """Choose a format that aligns the decimal points, with enough digits for `max_magnitude`."""
    if not _MIN_FIXED_POINT <= max_magnitude < _MAX_FIXED_POINT:
        return "0.00000E+00"
    integer_digits = int(np.floor(np.log10(max_magnitude))) + 1
    return "#,##0." + "0" * max(_MIN_DECIMAL_PLACES, _SIGNIFICANT_DIGITS - integer_digits)


def _is_date_column(header: str, ids: Values) -> bool:
    """Infer from `header` and their range whether `ids`, which have no format, are serial dates."""
    if not any(word in header.lower() for word in _DATE_HEADER_WORDS):
        return False
    return bool(ids.numbers.min() > _MIN_PLAUSIBLE_DATE and ids.numbers.max() < _MAX_PLAUSIBLE_DATE)
