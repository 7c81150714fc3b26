"""`report`: write a fit as one HTML file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sheetml import parallel
from sheetml.api.result import Result
from sheetml.audit.lint.finding import Finding
from sheetml.audit.lint.registry import check_workbook
from sheetml.audit.provenance.record_reader import RecordedFit
from sheetml.audit.provenance.verification import compare_with_refit
from sheetml.errors import SheetmlError
from sheetml.files import output_paths
from sheetml.files.atomic import restrict_writes, write_atomically
from sheetml.files.output_paths import FilePath
from sheetml.optimize import Status
from sheetml.render import ReportSection
from sheetml.workflows.book import Book
from sheetml.workflows.completed_fit import CompletedFit
from sheetml.workflows.fit import run_fit
from sheetml.workflows.fit_options import FitOptions
from sheetml.workflows.refit import read_statistics_keywords, repeat_fit
from sheetml.workflows.timings import measure_time


@dataclass(frozen=True, repr=False)
class ReportResult(Result):
    """`status` is that of the fit which the report shows."""

    status: Status
    findings: tuple[Finding, ...]

    def build_sections(self) -> list[ReportSection]:
        note = f"Wrote {self.output}."
        if self.findings:
            note += f" Findings in it: {len(self.findings):,}."
        return [ReportSection("", notes=[note])]

    def _build_json_fields(self) -> dict[str, Any]:
        return {"status": self.status, "findings": [finding.to_dict() for finding in self.findings]}


def report(
    book: FilePath, *, output: FilePath | None = None, sheet: str | None = None, **options: Any
) -> ReportResult:
    """Write a report, by default as `BOOK.html` or a numbered name. The workbook is unchanged.

    A recorded fit is repeated, with its options; any other workbook is fitted from the values
    that it holds. The other options are those of `fit`.
    """
    timings: dict[str, float] = {}
    with measure_time(timings, "read"):
        private_book = Book(book, sheet)
    named_path = _resolve_report_path(private_book.path, output)
    with measure_time(timings, "check"):
        private_book.calculator.calculate()
        findings = tuple(check_workbook(private_book.calculator, exclude_hidden=True))
    with measure_time(timings, "solve"):
        fit, notes = _fit_for_report(private_book, options)
    verdict = fit.record.solution.verdict
    if not verdict.has_solution:
        raise SheetmlError(f"There is no fit to report. {verdict.reason}")
    with measure_time(timings, "write"):
        from sheetml.reports.html import render_report

        default_path = private_book.path.with_suffix(".html")
        parallel.report_progress(f"Writing {(named_path or default_path).name}")
        # Unlike `fit.warnings`, those of the record quote no hidden cell.
        page_notes = [*notes, *fit.record.warnings]
        page = render_report(private_book.calculator, fit.record, findings, page_notes)
        with (
            restrict_writes(private_book.permissions),
            output_paths.reserve_output(named_path, default_path) as output_path,
        ):
            write_atomically(output_path, lambda file: file.write(page.encode(errors="replace")))
    return ReportResult(
        book=private_book,
        warnings=(*notes, *fit.warnings),
        unsupported=fit.unsupported_cells,
        output=output_path,
        timings=timings,
        status=verdict.status,
        findings=findings,
    )


def _resolve_report_path(input_path: Path, output: FilePath | None) -> Path | None:
    path = output_paths.resolve_output_path(input_path, output, in_place=False)
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise SheetmlError(f"The report is a web page. Name it {path.with_suffix('.html')}.")
    return path


def _fit_for_report(book: Book, keywords: dict[str, Any]) -> tuple[CompletedFit, list[str]]:
    """Return the fit to report, and a note if the workbook does not hold its result."""
    recorded = RecordedFit.from_workbook(book.workbook)
    if recorded and book.selected_sheet in (None, recorded.model_sheet_name):
        fit = repeat_fit(book, recorded, **(read_statistics_keywords(recorded) | keywords))
        if all(check.passed for check in compare_with_refit(recorded, fit.record.solution)):
            return fit, []
        note = (
            "This report shows a new fit, which differs from the one on the sheet "
            f"{recorded.fit_sheet_name}."
        )
    else:
        fit = run_fit(book, FitOptions.from_keywords(**keywords))
        note = "The workbook was fitted for this report, from the values that it holds."
    return fit, [f"{note} The file is unchanged; sheetml fit writes the result."]
