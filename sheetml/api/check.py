"""`check`: run the lint rules on a workbook."""

from dataclasses import dataclass
from typing import Any

from sheetml.api.result import Result
from sheetml.audit.lint.finding import Finding, build_findings_sections
from sheetml.audit.lint.registry import check_workbook
from sheetml.files.output_paths import FilePath
from sheetml.render import ReportSection
from sheetml.workflows.book import Book, open_book
from sheetml.workflows.calculation_warnings import list_unsupported_warnings
from sheetml.workflows.timings import measure_time


@dataclass(frozen=True, repr=False)
class CheckResult(Result):
    findings: tuple[Finding, ...]

    @property
    def status(self) -> str:
        return "findings" if self.findings else "clean"

    def build_sections(self) -> list[ReportSection]:
        sections = build_findings_sections(self.findings, show_all=True)
        return sections or [ReportSection("", notes=["No findings."])]

    def _build_json_fields(self) -> dict[str, Any]:
        findings = [finding.to_dict() for finding in self.findings]
        return {"status": self.status, "findings": findings}


def check(book: Book | FilePath, *, sheet: str | None = None) -> CheckResult:
    """Look for common modeling errors on `sheet`, or by default on every sheet of `book`."""
    timings: dict[str, float] = {}
    with measure_time(timings, "read"):
        book = open_book(book, None)
    sheet_name = None if sheet is None else book.resolve_sheet_name(sheet)
    with measure_time(timings, "calculate"):
        book.calculator.calculate()
    with measure_time(timings, "check"):
        findings = tuple(check_workbook(book.calculator, sheet_name))
    warnings = tuple(list_unsupported_warnings(book))
    unsupported = tuple(book.calculator.unsupported_cells)
    return CheckResult(book, warnings, unsupported, None, timings, findings)
