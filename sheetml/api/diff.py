"""`diff`: list the differences between two workbooks."""

from dataclasses import dataclass
from typing import Any

from sheetml.api.result import Result
from sheetml.audit.workbook_diff import Difference, build_difference_sections, find_differences
from sheetml.files.output_paths import FilePath
from sheetml.render import ReportSection
from sheetml.workflows.book import Book, open_book
from sheetml.workflows.calculation_warnings import list_unsupported_warnings
from sheetml.workflows.timings import measure_time


@dataclass(frozen=True, repr=False)
class DiffResult(Result):
    """`book` is the second workbook, which has the values "after"."""

    differences: tuple[Difference, ...]

    @property
    def status(self) -> str:
        return "different" if self.differences else "same"

    def build_sections(self) -> list[ReportSection]:
        return build_difference_sections(self.differences)

    def _build_json_fields(self) -> dict[str, Any]:
        differences = [difference.to_dict() for difference in self.differences]
        return {"status": self.status, "differences": differences}


def diff(book: Book | FilePath, other: Book | FilePath) -> DiffResult:
    """List the changes from `book` to `other`. Both are recalculated first."""
    timings: dict[str, float] = {}
    with measure_time(timings, "read"):
        old, new = open_book(book, None), open_book(other, None)
    with measure_time(timings, "calculate"):
        old.calculator.calculate()
        new.calculator.calculate()
    with measure_time(timings, "compare"):
        differences = tuple(find_differences(old.calculator, new.calculator))
    warnings = tuple(
        f"{version.path.name}: {warning}"
        for version in (old, new)
        for warning in list_unsupported_warnings(version)
    )
    unsupported = tuple(new.calculator.unsupported_cells)
    return DiffResult(new, warnings, unsupported, None, timings, differences)
