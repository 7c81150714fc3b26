"""The data that every report of a fit is built from, with the workbook's labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

from sheetml.audit.lint.finding import Finding
from sheetml.engine import Calculator
from sheetml.grid import Area, Cell, Values, Workbook
from sheetml.layout import DataColumn, find_labels, find_multiplied_columns
from sheetml.layout.hidden_cells import erase_hidden_text
from sheetml.optimize import Problem, Solution
from sheetml.render.document import ReportSection

if TYPE_CHECKING:
    from sheetml.render.plot import Plot
    from sheetml.reports.row_audit import RowAudit
    from sheetml.stats import Statistics


@dataclass(frozen=True)
class Provenance:
    """The inputs of a fit. `source` is the input's file name, and `options` are `fit` keywords."""

    source: str
    sha256: str
    options: Mapping[str, object]
    assignments: dict[Area, Values]
    fixed_values: dict[Area, Values]
    time: datetime = field(default_factory=lambda: datetime.now().astimezone())


@dataclass(frozen=True)
class FitRecord:
    solution: Solution
    provenance: Provenance
    warnings: Sequence[str]
    labels: dict[Cell, str]
    multiplied_columns: dict[Cell, DataColumn]
    checksums: dict[Area, str]
    findings: Sequence[Finding]
    # The description of a template's data, or of those that `--data` supplied.
    data_sections: Sequence[ReportSection] = ()
    data_fields: dict[str, Any] = field(default_factory=dict)
    data_row_count: int | None = None
    statistics: Statistics | None = None
    row_audit: RowAudit | None = None
    # Whether the observed or the predicted values are in hidden cells, and so are not shown.
    has_hidden_outcomes: bool = False
    # Whether data were replaced after the fit, so that nothing about single rows is shown.
    has_replaced_rows: bool = False
    equations: Sequence[str] = ()
    # The rows, the curve and its bands, for a model with a single input; or a fitted series.
    curve_plot: Plot | None = None

    @classmethod
    def from_solution(
        cls,
        calculator: Calculator,
        solution: Solution,
        provenance: Provenance,
        warnings: Sequence[str],
        statistics: Statistics | None = None,
    ) -> FitRecord:
        """Build a record that holds no text and no row's value from a hidden column or sheet."""
        # Imported here to keep the start of a plain calculation short.
        from sheetml.audit.lint.registry import check_problem
        from sheetml.audit.provenance.checksums import compute_checksums
        from sheetml.reports.row_audit import RowAudit
        from sheetml.reports.visibility import (
            TextMask,
            find_hidden_outcomes,
            mask_assignments,
            mask_statistics,
        )

        problem, workbook = solution.problem, calculator.workbook
        visible_workbook = erase_hidden_text(workbook)
        mask = TextMask(workbook, visible_workbook)
        hidden_outcomes = find_hidden_outcomes(calculator, problem, statistics)
        verdict = replace(solution.verdict, reason=mask.mask_message(solution.verdict.reason))
        assignments = mask_assignments(workbook, provenance.assignments)
        graph = calculator.graph
        objective_areas = [problem.objective.area] if problem.objective else []
        model_blocks = graph.find_precedents(objective_areas) & graph.find_dependents(problem.areas)
        sorted_blocks = sorted(model_blocks, key=lambda block: block.area)
        row_terms = statistics.row_terms if statistics else None
        return cls(
            solution=replace(solution, verdict=verdict),
            provenance=replace(provenance, assignments=assignments),
            warnings=list(map(mask.mask_message, warnings)),
            labels=_label_reported_cells(visible_workbook, problem, statistics),
            multiplied_columns=find_multiplied_columns(visible_workbook, sorted_blocks),
            checksums=compute_checksums(calculator, problem),
            findings=check_problem(calculator, problem),
            statistics=statistics
            and mask_statistics(workbook, visible_workbook, statistics, hidden_outcomes),
            row_audit=RowAudit.from_terms(workbook, visible_workbook, row_terms, hidden_outcomes),
            has_hidden_outcomes=any(hidden_outcomes),
        )

    def with_model_summary(self, calculator: Calculator) -> FitRecord:
        """Add the equations and the curve of a statistical fit, which `calculator` must hold."""
        if not (self.statistics and self.is_statistical):
            return self
        from sheetml.reports.model_summary import summarize_model

        summary = summarize_model(calculator, self.solution.problem, self.statistics)
        return replace(self, equations=summary.equations, curve_plot=summary.curve_plot)

    @property
    def is_statistical(self) -> bool:
        """Whether the variables are estimated from data, and are not decisions."""
        statistics = self.statistics
        return bool(statistics and (statistics.kind or statistics.pairing or statistics.estimates))

    def drop_replaced_rows(self, changed_areas: Sequence[Area]) -> FitRecord:
        """Remove the values that `changed_areas`, assigned after the fit, have replaced."""
        for variables in self.solution.problem.areas:
            changed_areas = [
                remainder for area in changed_areas for remainder in area.subtract(variables)
            ]

        def is_changed(area: Area) -> bool:
            return any(map(area.intersect, changed_areas))

        assignments = {
            area: values
            for area, values in self.provenance.assignments.items()
            if not is_changed(area)
        }
        record = replace(self, provenance=replace(self.provenance, assignments=assignments))
        data_areas = list(self.checksums)
        if self.row_audit and self.row_audit.id_area:
            data_areas.append(self.row_audit.id_area)
        # A single cell is a setting, not a data row.
        if any(area.size > 1 and is_changed(area) for area in data_areas):
            record = replace(record, row_audit=None, findings=(), equations=(), curve_plot=None)
            return replace(record, has_replaced_rows=True)
        return record

    def get_label(self, cell: Cell) -> str:
        """Return the cell's label, or else the header of the data column that it multiplies."""
        column = self.multiplied_columns.get(cell)
        return self.labels.get(cell) or (column.header if column else "")

    def describe_cell(self, cell: Cell) -> str:
        label = self.get_label(cell)
        return f"{cell} ({label})" if label else str(cell)


def _label_reported_cells(
    workbook: Workbook, problem: Problem, statistics: Statistics | None
) -> dict[Cell, str]:
    derived_estimates = statistics.derived_estimates if statistics else ()
    # A variable range gives a cell its best label, so it comes last and overrides the others.
    areas = [
        *(estimate.cell.area for estimate in derived_estimates),
        *(constraint.left for constraint in problem.constraints),
        *([problem.objective.area] if problem.objective else []),
        *problem.areas,
    ]
    # Keep the last occurrence of each area.
    areas = list(dict.fromkeys(reversed(areas)))[::-1]
    cells = (cell for area in areas for cell in area.iter_cells())
    return dict(zip(cells, find_labels(workbook, areas), strict=True))
