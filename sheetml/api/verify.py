"""`verify`: repeat the fit that a workbook records."""

from dataclasses import dataclass
from typing import Any

from sheetml.api.result import Result
from sheetml.audit.provenance.record_reader import RecordedFit
from sheetml.audit.provenance.verification import (
    VerificationCheck,
    compare_with_refit,
    compare_with_workbook,
)
from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.files.output_paths import FilePath
from sheetml.render import ReportSection
from sheetml.workflows.book import Book
from sheetml.workflows.refit import repeat_fit
from sheetml.workflows.timings import measure_time


@dataclass(frozen=True, repr=False)
class VerifyResult(Result):
    tests: tuple[VerificationCheck, ...]

    @property
    def passed(self) -> bool:
        return all(test.passed for test in self.tests)

    @property
    def status(self) -> str:
        return "verified" if self.passed else "different"

    def build_sections(self) -> list[ReportSection]:
        title = "Passed: the fit repeats" if self.passed else "Failed: the record does not hold"
        facts = [
            (test.name, f"{'ok' if test.passed else 'DIFFERS'}: {test.detail}")
            for test in self.tests
        ]
        return [ReportSection(title, facts)]

    def _build_json_fields(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "passed": self.passed,
            "tests": [test.to_dict() for test in self.tests],
        }


def verify(fitted: FilePath) -> VerifyResult:
    """Compare a workbook with its Fit sheet, and fit it again from the recorded start values."""
    timings: dict[str, float] = {}
    with measure_time(timings, "read"):
        book = Book(fitted)
    recorded = RecordedFit.from_workbook(book.workbook)
    if recorded is None:
        raise SheetmlError(
            f"{book.path.name} records no fit: it has no Fit sheet, or the sheet that was fitted "
            "has been renamed. Give a workbook that sheetml fit wrote."
        )
    with measure_time(timings, "solve"):
        # The refit changes `book`, so the saved state is copied first.
        saved_calculator = Calculator(book.workbook.copy())
        try:
            solution = repeat_fit(book, recorded).record.solution
            objective = solution.problem.objective
            refit_checks = compare_with_refit(recorded, solution)
        except SheetmlError as error:
            objective = None
            refit_checks = [VerificationCheck("Refit", False, str(error))]
        checks = (*compare_with_workbook(recorded, saved_calculator, objective), *refit_checks)
    return VerifyResult(
        book, warnings=(), unsupported=(), output=None, timings=timings, tests=checks
    )
