"""`explain`: how a cell, a data row or the whole model is calculated."""

import re
from dataclasses import dataclass
from typing import Any

from sheetml.api.result import Result
from sheetml.audit.explanation import outline
from sheetml.audit.explanation.builder import Explanation, explain_cell, explain_record
from sheetml.audit.explanation.formula_labeler import FormulaLabeler
from sheetml.audit.provenance.generated_sheets import find_report_sheet_names
from sheetml.errors import SheetmlError
from sheetml.files.output_paths import FilePath
from sheetml.grid import MAX_COLUMNS, MAX_ROWS, parse_column
from sheetml.optimize import read_saved_problems
from sheetml.render import ReportSection
from sheetml.workflows.book import Book, open_book
from sheetml.workflows.calculation_warnings import (
    list_overwrite_warnings,
    list_unsupported_warnings,
)
from sheetml.workflows.cell_assignments import Assignments
from sheetml.workflows.timings import measure_time


@dataclass(frozen=True, repr=False)
class ExplainResult(Result):
    explanation: Explanation

    def build_sections(self) -> list[ReportSection]:
        return self.explanation.build_sections()

    def _build_json_fields(self) -> dict[str, Any]:
        return {"status": "explained", **self.explanation.to_dict()}


def explain(
    book: Book | FilePath,
    cell: str | None = None,
    *,
    depth: int = 6,
    dependents: bool = False,
    row: int | None = None,
    column: str | None = None,
    sheet: str | None = None,
    set: Assignments = (),
) -> ExplainResult:
    """Explain a cell, with its precedents `depth` formulas deep, or else its `dependents`.

    `row`, or `column` if the records are columns, follows one record from its inputs to the
    objective. With none of the three, the result lists the workbook's distinct formulas.
    """
    if sum(target is not None for target in (cell, row, column)) > 1:
        raise SheetmlError("Explain one thing at a time: a cell, a --row or a --column.")
    if dependents and cell is None:
        raise SheetmlError("--dependents needs a cell, as in: explain BOOK B2 --dependents.")
    timings: dict[str, float] = {}
    with measure_time(timings, "read"):
        book = open_book(book, sheet)
    area = None if cell is None else book.resolve_area(cell)
    with measure_time(timings, "calculate"):
        book.assign_values(set)
        book.calculator.calculate([area] if area and not dependents else None)
    with measure_time(timings, "explain"):
        problems = read_saved_problems(book.workbook)
        variables = [variable_area for problem in problems for variable_area in problem.areas]
        labeler = FormulaLabeler(book.calculator, variables)
        if area and dependents:
            title = f"Formulas that depend on {labeler.format_labeled_area(area)}"
            formulas = outline.list_dependent_formulas(labeler, [area])
            explanation = Explanation(area.sheet, title, formulas=formulas)
        elif area:
            explanation = explain_cell(labeler, area, depth)
        elif row is not None or column is not None:
            position = _parse_record_position(row, column)
            explanation = explain_record(labeler, book.sheet, position, is_horizontal=row is None)
        else:
            explanation = _explain_workbook(book, labeler)
    warnings = (*list_overwrite_warnings(book), *list_unsupported_warnings(book))
    unsupported = tuple(book.calculator.unsupported_cells)
    return ExplainResult(book, warnings, unsupported, None, timings, explanation)


def _parse_record_position(row: int | None, column: str | None) -> int:
    if row is not None and 1 <= row <= MAX_ROWS:
        return row
    if column and re.fullmatch("[A-Za-z]{1,3}", column) and parse_column(column) <= MAX_COLUMNS:
        return parse_column(column)
    raise SheetmlError("Give a row by its number, as in --row 17, or a column as in --column D.")


def _explain_workbook(book: Book, labeler: FormulaLabeler) -> Explanation:
    if book.selected_sheet:
        sheets = {book.selected_sheet}
    else:
        sheets = set(book.sheets) - find_report_sheet_names(book.workbook)
    blocks = [block for block in book.calculator.graph.blocks if block.area.sheet in sheets]
    cell_count = sum(block.area.size for block in blocks)
    title = f"Distinct formulas: {len(blocks):,}, in {cell_count:,} cells"
    return Explanation(book.sheet, title, formulas=outline.list_formulas(labeler, blocks))
