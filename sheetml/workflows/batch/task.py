"""One fit of a batch: the task that a worker receives, and the summary that it returns."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from sheetml import xlsx
from sheetml.errors import SheetmlError
from sheetml.internal_errors import log_internal_error
from sheetml.reports.fit_record import FitRecord
from sheetml.stats import Estimate
from sheetml.workflows.book import Book
from sheetml.workflows.completed_fit import CompletedFit
from sheetml.workflows.fit import run_fit
from sheetml.workflows.fit_options import FitOptions

if TYPE_CHECKING:
    from sheetml.data import DataTable


class CoefficientSummary(TypedDict):
    cell: str
    name: str | None
    value: float
    std_error: float | None


class FitSummary(TypedDict):
    """One fit, with the keys of the JSON output and of the checkpoint file.

    `reason` is empty for an optimum. `content` is the fitted workbook, until the runner has written
    it to `output`.
    """

    status: str
    reason: str
    objective: float | None
    rows: int | None
    parameters: list[CoefficientSummary]
    validation: dict[str, float | None]
    warnings: list[str]
    output: str | None
    content: NotRequired[bytes]


@dataclass(frozen=True)
class WorkbookSource:
    """A workbook file. It is pickled with its content, as a worker may be on another machine.

    `path` is a string, since a `WindowsPath` cannot be unpickled on another system.
    """

    path: str
    digest: str
    content: bytes | None = field(default=None, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        try:
            content = self.content or xlsx.read_workbook_bytes(Path(self.path))
        except SheetmlError:
            # The worker gets the same error on opening the file, which fails only its own task.
            return vars(self)
        return vars(self) | {"path": Path(self.path).as_posix(), "content": content}


@dataclass(frozen=True)
class FitTask:
    """`data` replaces the model's rows. `is_group` marks it as one group of a larger table."""

    source: WorkbookSource
    sheet: str | None
    data: DataTable | None = None
    is_group: bool = False


class TaskFitter:
    """Fits each task with the batch's `options`, and caches the last workbook that it read.

    With an `output_directory`, each summary includes the content of the fitted workbook.
    """

    def __init__(self, options: FitOptions, output_directory: str | None = None) -> None:
        self.options = options
        self.output_directory = output_directory
        self._cached_book: tuple[WorkbookSource, Book] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cached_book": None}

    def open_book(self, task: FitTask) -> Book:
        """Return a private copy of the task's workbook, as it was saved."""
        if self._cached_book is None or self._cached_book[0] != task.source:
            self._cached_book = task.source, Book(task.source.path, content=task.source.content)
        return self._cached_book[1].copy(task.sheet)

    def __call__(self, task: FitTask, _task_seed: int) -> FitSummary:
        """Fit `task` with the batch's seed, so that its result equals that of a single fit."""
        try:
            book, options = self.open_book(task), self.options.with_data(task.data)
            fit = run_fit(book, options, summarize_model=bool(self.output_directory))
            summary = summarize_fit(fit)
            if self.output_directory and fit.has_solution:
                with TemporaryDirectory() as directory:
                    summary["content"] = fit.save(Path(directory, fit.book.path.name)).read_bytes()
        except SheetmlError as error:
            return create_failure_summary(str(error))
        except Exception as error:
            log_internal_error(error, f"the fit of {task.source.path}")
            return create_failure_summary(
                f"Internal error in sheetml ({error!r}). Please report it."
            )
        return summary


def create_failure_summary(reason: str) -> FitSummary:
    return FitSummary(
        status="failed",
        reason=reason,
        objective=None,
        rows=None,
        parameters=[],
        validation={},
        warnings=[],
        output=None,
    )


def summarize_fit(fit: CompletedFit) -> FitSummary:
    record = fit.record
    verdict = record.solution.verdict
    validation_metrics: dict[str, float | None] = {}
    if record.statistics and (validation := record.statistics.validation):
        validation_metrics = {
            f"{validation.name} {metric_name}": value
            for metric_name, value in validation.compute_metrics().items()
        }
    findings = [f"{finding.cell}: {finding.text}" for finding in record.findings]
    return FitSummary(
        status=verdict.status,
        reason="" if verdict.status == "optimal" else verdict.reason,
        objective=record.solution.objective if fit.has_solution else None,
        rows=record.data_row_count,
        parameters=_summarize_coefficients(record) if fit.has_solution else [],
        validation=validation_metrics,
        warnings=[*fit.warnings, *findings],
        output=None,
    )


def _summarize_coefficients(record: FitRecord) -> list[CoefficientSummary]:
    """List the variables and the `interval` cells. A bootstrap standard error takes precedence."""
    estimates = [Estimate(variable.cell, variable.value) for variable in record.solution.variables]
    if statistics := record.statistics:
        estimates = [*(statistics.estimates or estimates), *statistics.derived_estimates]
    summaries = []
    for estimate in estimates:
        std_error = estimate.bootstrap_std_error
        summaries.append(
            CoefficientSummary(
                cell=str(estimate.cell),
                name=record.get_label(estimate.cell) or None,
                value=estimate.value,
                std_error=estimate.std_error if std_error is None else std_error,
            )
        )
    return summaries
