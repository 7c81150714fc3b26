"""Where a fit gets its problem from: a saved Solver model, or a template's Roles sheet."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from sheetml import optimize
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Values
from sheetml.optimize import Problem, Solution, SolveOptions
from sheetml.render import ReportSection
from sheetml.stats import StatisticsRequest
from sheetml.workflows.book import Book
from sheetml.workflows.cell_assignments import check_assignments
from sheetml.workflows.data_replacement import DataReplacement, replace_book_data
from sheetml.workflows.fit_options import FitOptions
from sheetml.workflows.problem_options import build_problem
from sheetml.workflows.statistics_options import (
    relocate_request,
    resolve_statistics_options,
    search_grid,
)

if TYPE_CHECKING:
    from sheetml.stats.evaluation.cross_validation import ValidationResult


@dataclass(frozen=True)
class FitSpecification:
    """The options of a fit, resolved to cells. `problem` still varies the `fixed_values`."""

    problem: Problem
    fixed_values: dict[Area, Values]
    statistics_request: StatisticsRequest
    warnings: Sequence[str]


@dataclass(frozen=True)
class DataDescription:
    """What the report, the JSON and a batch's table say about the fitted data."""

    sections: Sequence[ReportSection] = ()
    json_fields: dict[str, object] = field(default_factory=dict)
    row_count: int | None = None
    # The name of the data source, if its rows moved the cells that the other options refer to.
    relocating_source: str | None = None


class ModelSource(Protocol):
    """The steps of a fit that depend on the kind of workbook. Each may change its private book."""

    def specify_fit(self, options: FitOptions) -> FitSpecification:
        """Write the `data` and `set` options to the book, and resolve the others."""

    def validate_model(
        self, problem: Problem, request: StatisticsRequest
    ) -> ValidationResult | None:
        """Run the cross-validation that must precede the fit. None if there is none."""

    def solve_problem(self, problem: Problem, options: SolveOptions) -> Solution:
        """Solve `problem`, and write the solution to the variable cells."""

    def describe_data(self, solution: Solution) -> DataDescription: ...


class SavedModelSource:
    """A workbook whose problem is its saved Solver model, or is given by options."""

    def __init__(self, book: Book) -> None:
        self._book = book
        self._replacement: DataReplacement | None = None

    def specify_fit(self, options: FitOptions) -> FitSpecification:
        """Resolve the options before replacing the data, which may move their cells."""
        options.forecast.check_supported(has_forecast=False)
        self._book.assign_values(options.set)
        problem, warnings = build_problem(self._book, options.problem)
        specification = resolve_options(self._book, options, problem, warnings)
        if options.new_data.data is None:
            return specification
        replacement = replace_book_data(self._book, problem, options.new_data, options.solver.seed)
        self._replacement = replacement
        return FitSpecification(
            optimize.relocate_problem(problem, replacement.address_mapping),
            replacement.relocate_assignments(specification.fixed_values),
            relocate_request(specification.statistics_request, replacement.address_mapping),
            [*warnings, *replacement.warnings],
        )

    def validate_model(
        self, problem: Problem, request: StatisticsRequest
    ) -> ValidationResult | None:
        return search_grid(self._book, problem, request)

    def solve_problem(self, problem: Problem, options: SolveOptions) -> Solution:
        return optimize.solve(self._book.calculator, problem, options)

    def describe_data(self, solution: Solution) -> DataDescription:
        if (replacement := self._replacement) is None:
            return DataDescription()
        return DataDescription(
            replacement.build_sections(),
            {"data": replacement.to_dict()},
            replacement.used_row_count,
            replacement.source_name,
        )


def resolve_options(
    book: Book, options: FitOptions, problem: Problem, warnings: Sequence[str]
) -> FitSpecification:
    """Resolve `fix` and the statistics options in `book`, and reject conflicting assignments."""
    fixed_values = dict(book.resolve_assignments(options.fix))
    assignments = [*book.resolve_assignments(options.set), *fixed_values.items()]
    check_assignments(assignments)
    request = resolve_statistics_options(book, options.statistics, options.solver)
    if request.grid:
        grid_area, _ = request.grid
        if any(grid_area.intersect(area) for area, _ in assignments):
            raise SheetmlError(
                f"--choose would replace the value that --set or --fix gives {grid_area}. "
                "Give only one of them."
            )
    return FitSpecification(problem, fixed_values, request, warnings)
