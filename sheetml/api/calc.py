"""`calc`: set cells, calculate every formula, and read or write the results."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sheetml.api.result import Result
from sheetml.files.output_paths import FilePath
from sheetml.grid import Area, format_column
from sheetml.render import ReportSection, ReportTable
from sheetml.workflows.book import Book, WorkbookSource, open_book, to_python_value
from sheetml.workflows.calculation_warnings import (
    list_overwrite_warnings,
    list_unsupported_warnings,
)
from sheetml.workflows.cell_assignments import Assignments, to_string_list
from sheetml.workflows.timings import measure_time


@dataclass(frozen=True, repr=False)
class CalcResult(Result):
    """`values` maps each reference of `get` to one value, or to a list of rows."""

    values: dict[str, Any]
    areas: dict[str, Area]
    formulas: int

    @property
    def status(self) -> str:
        return "incomplete" if self.not_calculated else "calculated"

    def save(self, path: FilePath | None = None, *, in_place: bool = False) -> Path:
        return self.book.save(path, in_place=in_place)

    def build_sections(self) -> list[ReportSection]:
        sections = []
        cell_facts = [
            (str(area), self.values[reference])
            for reference, area in self.areas.items()
            if area.size == 1
        ]
        if cell_facts:
            sections.append(ReportSection("", facts=cell_facts))
        for reference, area in self.areas.items():
            if area.size > 1:
                headers = ["", *map(format_column, range(area.left, area.right + 1))]
                numbered_rows = enumerate(self.values[reference], area.top)
                rows = [[row_number, *values] for row_number, values in numbered_rows]
                table = ReportTable(headers, rows, show_all_rows=True)
                sections.append(ReportSection(str(area), table=table))
        if self.output or not sections:
            sections.append(ReportSection("", notes=[self._format_summary()]))
        return sections

    def _format_summary(self) -> str:
        calculated_count = self.formulas - sum(cells.area.size for cells in self.unsupported)
        count_text = f"{calculated_count:,}"
        if calculated_count != self.formulas:
            count_text += f" of {self.formulas:,}"
        output_text = f"Wrote {self.output}." if self.output else "Nothing was written."
        return f"Formula cells calculated: {count_text}. {output_text}"

    def _build_json_fields(self) -> dict[str, Any]:
        return {"status": self.status, "formulas": self.formulas, "values": self.values}


def calc(
    book: Book | WorkbookSource,
    *,
    output: FilePath | None = None,
    in_place: bool = False,
    sheet: str | None = None,
    set: Assignments = (),
    get: Iterable[str] | str = (),
    seed: int = 0,
) -> CalcResult:
    """Calculate a workbook. Nothing is written without `output` or `in_place`.

    `set` is `{"B2": 0.5}` or `["B2=0.5"]`, and `get` names the ranges to return. `seed`
    determines the values of RAND and related functions. Only `in_place` changes a `Book`.
    """
    timings = dict.fromkeys(["read", "calculate", "write"], 0.0)
    if isinstance(book, Book):
        # Each call on a calculated book then recalculates only the dependents of its `set`.
        with measure_time(timings, "calculate"):
            book.calculator.calculate()
    with measure_time(timings, "read"):
        source, book = book, open_book(book, sheet)
    if set:
        book.mark_changed()
    output_path = book.resolve_output_path(output, in_place)
    with measure_time(timings, "calculate"):
        book.calculator.set_seed(seed)
        book.assign_values(set)
        book.calculate()
    areas = {reference: book.resolve_area(reference) for reference in to_string_list(get)}
    if output_path:
        with measure_time(timings, "write"):
            book.write(output_path)
    if in_place and isinstance(source, Book):
        source.commit_state(book, dict(book.workbook.names))
    return CalcResult(
        book=book,
        warnings=(*list_overwrite_warnings(book), *list_unsupported_warnings(book)),
        unsupported=tuple(book.calculator.unsupported_cells),
        output=output_path,
        timings=timings,
        values={
            reference: to_python_value(book.workbook.read(area))
            for reference, area in areas.items()
        },
        areas=areas,
        formulas=sum(block.area.size for block in book.calculator.graph.blocks),
    )
