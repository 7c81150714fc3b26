"""The Fit sheet: the report, then the history of fits and the user's notes, which refits keep."""

import json
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from sheetml.audit.lint.finding import build_findings_sections
from sheetml.audit.provenance.record_format import (
    FIT_TITLE_PREFIX,
    OPTIONS_JSON_LABEL,
    STATUS_LABEL,
    estimate_rounding_error,
    get_status_label,
)
from sheetml.audit.provenance.sheet_labels import (
    FINDINGS_TITLE,
    HISTORY_HEADERS,
    HISTORY_TITLE,
    LIVE_CHECK_TEXT,
    NOTES_TITLE,
    WARNINGS_TITLE,
    SheetRole,
)
from sheetml.functions.results import MAX_TEXT_LENGTH
from sheetml.grid import Scalar, Workbook
from sheetml.render.document import ReportRow, ReportSection
from sheetml.render.number_styles import NumberFormatter
from sheetml.render.plot import Plot
from sheetml.reports.fit_plots import create_visible_plots
from sheetml.reports.fit_record import FitRecord
from sheetml.reports.fit_report import build_fit_report, format_goal
from sheetml.reports.sheets.preserved_content import PreservedContent, PreservedRow
from sheetml.reports.sheets.sheet_builder import (
    LEFT_STYLE,
    MAX_FORMATTED_ROWS,
    PARAGRAPH_STYLE,
    RIGHT_STYLE,
    SheetBuilder,
    apply_number_format,
    compute_column_widths,
)
from sheetml.version import VERSION
from sheetml.xlsx.writer import CellStyle, NewCell, NewSheet

_MIN_COLUMN_WIDTHS = (18, 24, 14, 14, 14, 17, 12)
_MAX_PORTRAIT_COLUMNS = 8
_EMPTY_NOTE_ROW_COUNT = 4
_SHA_PREFIX_LENGTH = 12
# The live check allows for Excel's rounding, which differs from sheetml's.
_LIVE_CHECK_RELATIVE_TOLERANCE = 1e-9
_LIVE_CHECK_ABSOLUTE_TOLERANCE = 1e-30
_CHANGED_TEXT = "CHANGED: the objective no longer equals the fitted value. Fit the workbook again."
_NOTE_STYLE = CellStyle(fill="FFFBE6")
_LIVE_CHECK_STYLE = LEFT_STYLE._replace(bold=True, fill="E7E6E6")
_OPTIMAL_STYLE = LEFT_STYLE._replace(bold=True, size=12, color="1E6B4F", fill="E2F0D9")
_UNCONFIRMED_STYLE = _OPTIMAL_STYLE._replace(color="9C4A00", fill="FDE9D9")
_HISTORY_STYLES = (PARAGRAPH_STYLE,) * 3 + (RIGHT_STYLE._replace(wrap=True),) * 4
_SEE_BELOW_LABEL = "See below"
_REFIT_NOTICE = "A refit renews this sheet, and keeps the history and your notes below."


def build_fit_sheet(
    name: str,
    record: FitRecord,
    workbook: Workbook,
    preserved: PreservedContent,
    model_plots: Sequence[Plot],
) -> NewSheet:
    """Build the Fit sheet of `record`, with the `preserved` content of the sheet it replaces."""
    problem = record.solution.problem
    report = build_fit_report(record)
    report = report._replace(result=_add_warning_count(report.result, record))
    sections = [*report.summary, *report.details]
    tables = [section.table for section in sections if section.table]
    widths = compute_column_widths(tables, _MIN_COLUMN_WIDTHS)
    builder = SheetBuilder(name, FIT_TITLE_PREFIX + problem.sheet, widths)
    builder.sheet.is_landscape = builder.column_count > _MAX_PORTRAIT_COLUMNS
    if problem.objective:
        current_objective = workbook.read(problem.objective.area).item()
        builder.add_paragraph(_create_live_check(record, current_objective))
    is_optimal = record.solution.verdict.status == "optimal"
    fact_styles = {
        STATUS_LABEL: _OPTIMAL_STYLE if is_optimal else _UNCONFIRMED_STYLE,
        _SEE_BELOW_LABEL: _UNCONFIRMED_STYLE._replace(size=11),
    }
    longest_table = max(tables, key=lambda table: len(table.rows), default=None)

    def add_sections(sections: Iterable[ReportSection]) -> None:
        for section in sections:
            table = section.table
            is_long = bool(table and table is longest_table and table.rows[MAX_FORMATTED_ROWS:])
            builder.add_section(section, is_long, fact_styles)

    add_sections(report.summary)
    if record.warnings:
        builder.add_section(ReportSection(WARNINGS_TITLE, notes=record.warnings))
    add_sections(build_findings_sections(record.findings))
    builder.add_charts([*model_plots, *create_visible_plots(workbook, record)])
    add_sections(report.details)
    builder.add_section(report.record._replace(notes=[_REFIT_NOTICE]))
    builder.add_invisible_fact(OPTIONS_JSON_LABEL, _serialize_options(record.provenance.options))
    # The signature covers only the rows above, so the user can edit the history and the notes.
    builder.write_signature(SheetRole.FIT)
    _add_history(builder, _build_history_row(record), preserved)
    _add_notes(builder, preserved)
    return builder.sheet


def _add_warning_count(result: ReportSection, record: FitRecord) -> ReportSection:
    """Point from the top of the sheet to the warnings and findings, which follow long tables."""
    counts = {WARNINGS_TITLE: len(record.warnings), FINDINGS_TITLE: len(record.findings)}
    text = ", ".join(f"{title} ({count:,})" for title, count in counts.items() if count)
    return result._replace(facts=[*result.facts, (_SEE_BELOW_LABEL, text)]) if text else result


def _add_history(builder: SheetBuilder, latest_row: ReportRow, preserved: PreservedContent) -> None:
    builder.add_heading(HISTORY_TITLE)
    builder.add_preserved_cells(preserved.headings.get(HISTORY_TITLE, {}), LEFT_STYLE)
    styles = _HISTORY_STYLES
    builder.add_headers(HISTORY_HEADERS, styles)
    builder.add_preserved_cells(preserved.history_headers, LEFT_STYLE)
    formatters = [NumberFormatter()] * len(styles)
    builder.add_row(
        latest_row, list(map(apply_number_format, styles, formatters, latest_row, strict=True))
    )
    for cells in preserved.history:
        builder.add_row([], styles)
        builder.add_preserved_cells(cells, PARAGRAPH_STYLE)


def _add_notes(builder: SheetBuilder, preserved: PreservedContent) -> None:
    builder.add_heading(NOTES_TITLE)
    builder.add_preserved_cells(preserved.headings.get(NOTES_TITLE, {}), LEFT_STYLE)
    empty_rows: list[PreservedRow] = [{}] * _EMPTY_NOTE_ROW_COUNT
    for cells in preserved.notes + empty_rows:
        builder.add_row([None] * builder.column_count, [_NOTE_STYLE])
        builder.add_preserved_cells(cells, _NOTE_STYLE)


def _create_live_check(record: FitRecord, current_objective: Scalar) -> NewCell:
    """Create the formula that tells the user whether the objective still has its fitted value."""
    solution = record.solution
    assert solution.problem.objective and solution.objective is not None
    cell, fitted = solution.problem.objective.area.absolute_reference, float(solution.objective)
    tolerance = (
        _LIVE_CHECK_RELATIVE_TOLERANCE * abs(fitted)
        + estimate_rounding_error(solution.objective_start)
        + _LIVE_CHECK_ABSOLUTE_TOLERANCE
    )
    condition = f"IF(ISNUMBER({cell}),ABS({cell}-({fitted:.15G}))<={tolerance:.1E},FALSE)"
    formula = f'IF({condition},"{LIVE_CHECK_TEXT}","{_CHANGED_TEXT}")'
    is_equal = isinstance(current_objective, float) and abs(current_objective - fitted) <= tolerance
    return NewCell(LIVE_CHECK_TEXT if is_equal else _CHANGED_TEXT, _LIVE_CHECK_STYLE, formula)


def _build_history_row(record: FitRecord) -> ReportRow:
    solution, provenance = record.solution, record.provenance
    return [
        f"{provenance.time:%Y-%m-%d %H:%M}",
        format_goal(record) or "Calculate the model",
        get_status_label(solution),
        solution.objective,
        provenance.source,
        provenance.sha256[:_SHA_PREFIX_LENGTH],
        VERSION,
    ]


def _serialize_options(options: Mapping[str, object]) -> str:
    """Serialize `options` to JSON. If that exceeds a cell, the repeatable options are omitted."""

    def convert_number(value: object) -> object:
        return value.item() if isinstance(value, np.generic) else str(value)

    text = json.dumps(options, ensure_ascii=False, default=convert_number)
    if len(text) <= MAX_TEXT_LENGTH:
        return text
    scalars = {name: value for name, value in options.items() if not isinstance(value, tuple)}
    return json.dumps(scalars, ensure_ascii=False, default=convert_number)
