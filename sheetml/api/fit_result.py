"""The result of `fit`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sheetml.api.result import Result
from sheetml.audit.lint.finding import build_findings_sections
from sheetml.files.output_paths import FilePath
from sheetml.optimize import Status
from sheetml.render import ReportSection
from sheetml.reports import json_fields
from sheetml.reports.fit_record import FitRecord
from sheetml.reports.fit_report import build_fit_report
from sheetml.workflows.completed_fit import CompletedFit

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class FitResult(Result):
    """The fitted values are in `book`, unless the status is infeasible, unbounded or failed."""

    _fit: CompletedFit

    @classmethod
    def from_completed_fit(cls, fit: CompletedFit) -> FitResult:
        return cls(fit.book, fit.warnings, fit.unsupported_cells, fit.output_path, fit.timings, fit)

    @property
    def record(self) -> FitRecord:
        return self._fit.record

    @property
    def status(self) -> Status:
        return self.record.solution.verdict.status

    @property
    def reason(self) -> str:
        return self.record.solution.verdict.reason

    @property
    def objective(self) -> float | None:
        return self.record.solution.objective if self._fit.has_solution else None

    @property
    def parameters(self) -> "pd.DataFrame":
        """One row for each variable, in the order of their ranges and row by row."""
        return _create_frame(json_fields.serialize_parameters(self.record))

    @property
    def constraints(self) -> "pd.DataFrame":
        """One row for each cell that is compared with a limit."""
        return _create_frame(json_fields.serialize_constraints(self.record))

    @property
    def attempts(self) -> "pd.DataFrame":
        """One row for each algorithm and stage, in the order in which they ran."""
        return _create_frame(json_fields.serialize_attempts(self.record.solution))

    @property
    def local_optima(self) -> "pd.DataFrame":
        """One row for each distinct optimum, best first. `values` follow `parameters`."""
        return _create_frame(json_fields.serialize_local_optima(self.record.solution))

    @property
    def gap(self) -> float | None:
        """The relative optimality gap of an integer model."""
        return self.record.solution.gap

    @property
    def metrics(self) -> "pd.DataFrame":
        """A column for each set of rows: train, test, and cv or holdout."""
        statistics = self.record.statistics
        return _create_frame(statistics.get_metrics() if statistics else {})

    @property
    def statistics(self) -> dict[str, Any] | None:
        """As in `to_dict`: the assumptions, the likelihood, correlations and the longer tables."""
        fields: dict[str, Any] | None = json_fields.serialize_statistics(self.record)["statistics"]
        return fields

    @property
    def intervals(self) -> "pd.DataFrame":
        """One row for each cell that `interval` names."""
        return _create_frame(json_fields.serialize_intervals(self.record))

    @property
    def audit(self) -> "pd.DataFrame":
        """The columns of the Audit sheet, with one row for each data row."""
        record = self.record
        if not record.row_audit:
            return _create_frame({})
        columns = record.row_audit.build_columns(record.statistics, record.get_label)
        return _create_frame({header: values.to_scalars() for header, values in columns.items()})

    @property
    def forecast(self) -> "pd.DataFrame":
        """One row for each period that a series template forecasts. Otherwise it is empty."""
        return _create_frame(self.record.data_fields.get("forecast") or [])

    @property
    def backtest(self) -> "pd.DataFrame":
        """One row for each origin of `backtest`. `to_dict` also has the metrics of all together."""
        backtest = self.record.data_fields.get("backtest")
        return _create_frame(backtest["origins"] if backtest else [])

    @property
    def tables(self) -> dict[str, "pd.DataFrame"]:
        """The tables that a template reports, such as a scorecard, by title."""
        tables = self.record.data_fields.get("tables", {})
        return {title: _create_frame(rows) for title, rows in tables.items()}

    def save(self, path: FilePath | None = None, *, in_place: bool = False) -> Path:
        """Write the workbook with its Fit and Audit sheets, by default under an unused name."""
        return self._fit.save(path, in_place)

    def build_sections(self) -> list[ReportSection]:
        report = build_fit_report(self.record)
        findings = self.record.findings if self._fit.has_solution else ()
        sections = [*report.summary, *report.details, *build_findings_sections(findings)]
        if self.output:
            sections.append(ReportSection("", notes=[f"Wrote {self.output}"]))
        return sections

    def _build_json_fields(self) -> dict[str, Any]:
        return json_fields.serialize_fit(self.record)


def _create_frame(data: list[dict[str, Any]] | dict[str, Any]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(data)
