"""The output of the fit pipeline, and how it is saved."""

from dataclasses import dataclass
from pathlib import Path

from sheetml.engine import UnsupportedCells
from sheetml.errors import SheetmlError
from sheetml.files import output_paths
from sheetml.files.output_paths import FilePath
from sheetml.grid import Area, DefinedName, Values
from sheetml.reports.fit_record import FitRecord
from sheetml.reports.sheets.placement import ReportSheetPlan
from sheetml.workflows.book import Book, FitSnapshot
from sheetml.xlsx.reader.workbook_part import NameKey


@dataclass(frozen=True)
class CompletedFit:
    """A fitted book and its record. Without a solution, `sheet_plan` is None."""

    book: Book
    record: FitRecord
    sheet_plan: ReportSheetPlan | None
    unsupported_cells: tuple[UnsupportedCells, ...]
    # Holds the fitted state if `book` is fitted again.
    snapshot: FitSnapshot
    # `book.assignments` at the end of the fit, to detect later ones.
    assignments: dict[Area, Values]
    # The length of `book.replaced_constant_areas` at the same time.
    replaced_constant_count: int
    # The defined names before the fitted problem was saved as the Solver model.
    original_names: dict[NameKey, DefinedName]
    timings: dict[str, float]
    output_path: Path | None = None

    @property
    def has_solution(self) -> bool:
        return self.record.solution.verdict.has_solution

    @property
    def warnings(self) -> tuple[str, ...]:
        return (*self.record.warnings, *(self.sheet_plan.warnings if self.sheet_plan else ()))

    def save(self, path: FilePath | None = None, in_place: bool = False) -> Path:
        """Write the workbook with its Fit and Audit sheets, by default under an unused name."""
        if self.sheet_plan is None:
            raise SheetmlError(f"There is no result to save. {self.record.solution.verdict.reason}")
        book = self.snapshot.book or self.book
        book.load_saved_sheets()
        named_path = book.resolve_output_path(path, in_place)
        book.calculator.calculate()
        changed_areas = [
            area
            for area, values in book.assignments.items()
            if values is not self.assignments.get(area)
        ]
        changed_areas += book.replaced_constant_areas[self.replaced_constant_count :]
        record = self.record.drop_replaced_rows(changed_areas)
        report_sheets, pointer_names = [], []
        # After an in-place save of this fit, the book has its report sheets already.
        if book.document.sha256 == record.provenance.sha256:
            plan = self.sheet_plan
            if any(area.sheet in plan.names.values() for area in changed_areas):
                plan = ReportSheetPlan.from_workbook(book.calculator, book.document, record)
            report_sheets = plan.build_sheets(book.calculator, book.document, record)
            pointer_names = plan.create_pointer_names()
        default_path = output_paths.get_default_fit_path(book.path)
        with output_paths.reserve_output(named_path, default_path) as output_path:
            book.write(output_path, report_sheets, pointer_names)
        return output_path
