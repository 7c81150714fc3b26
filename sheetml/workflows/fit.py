"""The fit pipeline: `prepare_fit`, `solve_fit`, `compute_statistics` and `build_record`.

`run_fit` chains the stages on a private book, for every command that fits. `fit_workbook` adds what
only `sheetml.fit` does: it opens the input, saves the output and updates the caller's `Book`.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from sheetml import optimize, parallel, stats
from sheetml.errors import SheetmlError
from sheetml.files import output_paths
from sheetml.files.atomic import restrict_writes, write_atomically
from sheetml.files.output_paths import FilePath
from sheetml.files.paths import expand_path
from sheetml.functions.results import select_values
from sheetml.grid import Area, Values
from sheetml.internal_errors import log_internal_error
from sheetml.modeling.role_names import ROLES_SHEET
from sheetml.optimize import Problem, Solution
from sheetml.reports.diagnostics_report import list_collinearity_warnings
from sheetml.reports.fit_record import FitRecord, Provenance
from sheetml.reports.sheets.placement import ReportSheetPlan
from sheetml.workflows.book import Book, WorkbookSource, open_book
from sheetml.workflows.calculation_warnings import (
    list_overwrite_warnings,
    list_unsupported_warnings,
    list_volatile_warnings,
)
from sheetml.workflows.completed_fit import CompletedFit
from sheetml.workflows.fit_options import FitOptions, get_explicit_keywords
from sheetml.workflows.model_source import DataDescription, ModelSource, SavedModelSource
from sheetml.workflows.problem_options import remove_fixed_variables
from sheetml.workflows.timings import measure_time

if TYPE_CHECKING:
    from sheetml.stats.evaluation.cross_validation import ValidationResult

_TIMED_STAGES = ("read", "calculate", "solve", "statistics", "write")


@dataclass(frozen=True)
class PreparedFit:
    """A private book that holds its data and start values, and the problem to solve in it."""

    book: Book
    options: FitOptions
    source: ModelSource
    problem: Problem  # without the fixed variables
    statistics_request: stats.StatisticsRequest
    assignments: dict[Area, Values]
    fixed_values: dict[Area, Values]
    warnings: list[str]


def fit_workbook(source: Book | WorkbookSource, options: FitOptions) -> CompletedFit:
    """Fit a file or a copy of a `Book`, and save the result if `options` name an output.

    A `Book` takes the result last, so that an error or an interrupt leaves it unchanged.
    """
    timings = dict.fromkeys(_TIMED_STAGES, 0.0)
    with measure_time(timings, "read"):
        book = open_book(source, options.sheet)
    output_path = _resolve_output_path(book, options)
    fit = run_fit(book, options, timings)
    if not fit.has_solution:
        return fit
    if output_path or options.output:
        with measure_time(timings, "write"):
            fit = replace(fit, output_path=fit.save(output_path, options.in_place))
    if isinstance(source, Book):
        source.commit_state(book, fit.original_names)
    return fit


def run_fit(
    book: Book,
    options: FitOptions,
    timings: dict[str, float] | None = None,
    summarize_model: bool = True,
) -> CompletedFit:
    """Run the stages on `book`, which they change. The result is not saved.

    Without `summarize_model`, the record lacks the equations and the curve that reports show.
    """
    timings = timings or dict.fromkeys(_TIMED_STAGES, 0.0)
    options.new_data.check_complete()
    model_path = _resolve_model_path(book, options.write_model)
    with measure_time(timings, "calculate"):
        prepared = prepare_fit(book, options)
    with parallel.use_workers(options.jobs, options.cluster):
        with measure_time(timings, "statistics"):
            validation = select_hyperparameter(prepared)
        if model_path:
            _write_model_file(book, prepared.problem, model_path)
        solution = solve_fit(prepared, timings)
        with measure_time(timings, "statistics"):
            statistics, statistics_warnings = compute_statistics(prepared, solution, validation)

    original_names = dict(book.workbook.names)
    has_solution = solution.verdict.has_solution
    if has_solution and (options.problem.changes_problem or prepared.fixed_values):
        optimize.save_problem(book.workbook, prepared.problem, solution)
    record = build_record(prepared, solution, statistics, statistics_warnings)
    if summarize_model:
        with measure_time(timings, "statistics"):
            record = record.with_model_summary(book.calculator)
    sheet_plan = None
    if has_solution:
        with measure_time(timings, "write"):
            sheet_plan = ReportSheetPlan.from_workbook(book.calculator, book.document, record)
    return CompletedFit(
        book=book,
        record=record,
        sheet_plan=sheet_plan,
        unsupported_cells=tuple(book.calculator.unsupported_cells),
        snapshot=book.snapshot,
        assignments=dict(book.assignments),
        replaced_constant_count=len(book.replaced_constant_areas),
        original_names=original_names,
        timings=timings,
    )


def prepare_fit(book: Book, options: FitOptions) -> PreparedFit:
    """Write the data, the `set` values and the `fix` values to `book`, and build the problem."""
    book.mark_changed()
    if options.new_data.data is not None:
        book.restrict_permissions(options.new_data.path)
        book.has_new_rows |= not options.new_data.append
    book.calculator.set_seed(options.solver.seed)
    source = _open_model_source(book)
    specification = source.specify_fit(options)
    assignments = _get_effective_assignments(book)
    problem = remove_fixed_variables(specification.problem, specification.fixed_values)
    book.calculator.set_values(specification.fixed_values.items())
    warnings = [*specification.warnings, *list_overwrite_warnings(book)]
    book.calculator.calculate([problem.objective.area] if problem.objective else [])
    return PreparedFit(
        book=book,
        options=options,
        source=source,
        problem=problem,
        statistics_request=specification.statistics_request,
        assignments=assignments,
        fixed_values=specification.fixed_values,
        warnings=warnings,
    )


def select_hyperparameter(prepared: PreparedFit) -> ValidationResult | None:
    """Run any validation that precedes the fit, and assign the value that `choose` selects."""
    validation = prepared.source.validate_model(prepared.problem, prepared.statistics_request)
    if validation and (selection := validation.grid_search_result):
        prepared.book.assign_values({str(selection.cell): selection.value})
    return validation


def solve_fit(prepared: PreparedFit, timings: dict[str, float]) -> Solution:
    """Solve the problem, and recalculate the whole workbook at the solution."""
    with measure_time(timings, "solve"):
        solution = prepared.source.solve_problem(prepared.problem, prepared.options.solver)
    with measure_time(timings, "calculate"):
        prepared.book.calculator.calculate()
    return solution


def compute_statistics(
    prepared: PreparedFit, solution: Solution, validation: ValidationResult | None
) -> tuple[stats.Statistics | None, list[str]]:
    """Compute the statistics, or return a warning in their place: a failure must not lose the fit.

    Only a statistic that an option requests, and that the model cannot have, raises an error.
    `validation` is that of `select_hyperparameter`, which is not repeated.
    """
    request = prepared.statistics_request
    if validation:
        request = replace(request, split=None)
    if request.is_explicit and solution.problem.objective is None:
        raise SheetmlError(
            "Standard errors and validation need an objective that is a sum over data rows."
        )
    if not solution.verdict.has_solution:
        return None, []
    try:
        statistics = stats.compute_statistics(prepared.book.calculator, solution, request)
    except KeyboardInterrupt:
        parallel.reraise_interrupt_if_required()
        return None, ["The statistics were interrupted, and are left out."]
    except Exception as error:
        if not isinstance(error, SheetmlError):
            log_internal_error(error, "the statistics")
        elif request.is_explicit:
            raise
        return None, [f"The statistics failed, and are left out: {error!r}"]
    if validation:
        statistics = replace(statistics, validation=validation)
    return statistics, []


def build_record(
    prepared: PreparedFit,
    solution: Solution,
    statistics: stats.Statistics | None,
    statistics_warnings: list[str],
) -> FitRecord:
    """Collect everything that the report, the JSON and the generated sheets show."""
    book = prepared.book
    warnings = [
        *prepared.warnings,
        *_list_sense_warnings(prepared, statistics),
        *solution.warnings,
        *statistics_warnings,
        *list_volatile_warnings(book, prepared.options.solver.seed),
        *list_unsupported_warnings(book),
    ]
    description = prepared.source.describe_data(solution)
    provenance = Provenance(
        source=book.document.path.name,
        sha256=book.document.sha256,
        options=_get_recorded_options(prepared, description),
        assignments=prepared.assignments,
        fixed_values=prepared.fixed_values,
    )
    record = FitRecord.from_solution(book.calculator, solution, provenance, warnings, statistics)
    if statistics:
        # The record's labels omit the text of hidden cells.
        collinearity = list_collinearity_warnings(statistics.diagnostics, record.describe_cell)
        record = replace(record, warnings=[*record.warnings, *collinearity])
    return replace(
        record,
        data_sections=description.sections,
        data_fields=description.json_fields,
        data_row_count=description.row_count,
    )


def _list_sense_warnings(prepared: PreparedFit, statistics: stats.Statistics | None) -> list[str]:
    """Check the objective's sense, unless the statistics have already identified the objective."""
    if statistics and statistics.kind:
        return []
    from sheetml.workflows.suggestion.objective_forms import list_sense_warnings

    return list_sense_warnings(prepared.book.calculator, prepared.problem)


def _open_model_source(book: Book) -> ModelSource:
    # The template modules are imported only for a workbook that may be a template.
    if book.workbook.find_sheet(ROLES_SHEET):
        from sheetml.workflows.template.source import TemplateSource

        if template := TemplateSource.from_book(book):
            return template
    return SavedModelSource(book)


def _resolve_output_path(book: Book, options: FitOptions) -> Path | None:
    """Check the output before the fit. None for no output, and for one with a default name."""
    is_default_name = options.output is True
    named_output = None if options.output is True else options.output
    output_path = book.resolve_output_path(named_output, options.in_place)
    if is_default_name and not options.in_place:
        # The name is chosen again on saving, as another process may have taken this one by then.
        book.resolve_output_path(output_paths.find_unused_fit_path(book.path))
    output_paths.check_not_input(output_path, options.new_data.path)
    return output_path


def _resolve_model_path(book: Book, path: FilePath | None) -> Path | None:
    if path is None:
        return None
    if expand_path(path).suffix.lower() not in optimize.MODEL_SUFFIXES:
        raise SheetmlError(f"--write-model is {path}. Give a file that ends in .lp or .mps.")
    return output_paths.resolve_output_path(book.path, path, in_place=False)


def _write_model_file(book: Book, problem: Problem, path: Path) -> None:
    content = optimize.format_model(book.copy().calculator, problem, path.suffix)
    with restrict_writes(book.permissions):
        write_atomically(path, lambda file: file.write(content))


def _get_effective_assignments(book: Book) -> dict[Area, Values]:
    """Return `book.assignments` without the values that were overwritten afterwards."""
    assignments = {}
    for area, values in book.assignments.items():
        is_replaced = book.workbook.read(area).find_differences(values)
        if not is_replaced.any():
            assignments[area] = values
        elif not is_replaced.all():
            placeholders = Values.full(area.shape, "(replaced)")
            assignments[area] = select_values(is_replaced, placeholders, values)
    return assignments


def _get_recorded_options(prepared: PreparedFit, description: DataDescription) -> dict[str, object]:
    """Return the keywords that determine the result, apart from the assigned cells.

    The seed is recorded even if it is the default.
    """
    options = prepared.options
    keywords: dict[str, object] = {}
    if description.relocating_source is not None:
        keywords |= get_explicit_keywords(options.new_data)
        keywords["data"] = description.relocating_source
    if prepared.book.selected_sheet is not None:
        keywords["sheet"] = prepared.book.selected_sheet
    for group in (options.problem, options.statistics, replace(options.solver, verbose=False)):
        keywords |= get_explicit_keywords(group)
    if options.forecast.backtest:
        keywords["backtest"] = options.forecast.backtest
    keywords["seed"] = options.solver.seed
    return keywords
