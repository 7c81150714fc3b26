"""Run a sweep: choose its scenarios and outputs, and calculate or fit each scenario."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sheetml.analysis.cells import (
    NamedCell,
    find_date_cells,
    list_input_warnings,
    name_cells,
    resolve_ports,
)
from sheetml.analysis.evaluation import EvaluationSummary, evaluate_matrix
from sheetml.analysis.scenario_fits import (
    MAX_FITTED_SCENARIOS,
    ScenarioFit,
    enable_swept_standardization,
    fit_scenarios,
)
from sheetml.analysis.scenarios import (
    Grid,
    Scenarios,
    build_grid,
    check_scenario_count,
    convert_table,
    read_saved_scenarios,
)
from sheetml.data import DataSource, DataTable, read_data
from sheetml.data.readers import get_source_path
from sheetml.errors import SheetmlError
from sheetml.grid import MAX_COLUMNS, Area, Kind, Values
from sheetml.optimize import Problem, list_output_areas, read_saved_problems
from sheetml.workflows.batch.book_function import Port, check_ports
from sheetml.workflows.book import Book
from sheetml.workflows.cell_assignments import to_string_list
from sheetml.workflows.fit import prepare_fit
from sheetml.workflows.fit_options import FitOptions

# The limit on scenarios times input and output cells.
MAX_TABLE_VALUES = 20_000_000
NAME_HEADER, STATUS_HEADER, OBJECTIVE_HEADER = "scenario", "status", "objective"
# The columns that a table may have besides those of its cells.
_EXTRA_COLUMN_COUNT = 3
# From 1901 to 9999. A smaller number with a date format is a time of day or a duration.
_MIN_SERIAL_DATE, _MAX_SERIAL_DATE = 367, 2_958_465


@dataclass(frozen=True)
class SweepTable:
    """The finished `scenarios`. `values` has their `output_cells` and then their `variables`."""

    scenarios: Scenarios
    input_cells: Sequence[NamedCell]
    outputs: Sequence[Port]
    output_cells: Sequence[NamedCell]
    values: Values
    warnings: Sequence[str]
    is_interrupted: bool
    unbatched_count: int = 0
    fits: Sequence[ScenarioFit] = ()
    variables: Sequence[NamedCell] = ()
    objective: NamedCell | None = None

    @property
    def objective_values(self) -> Values:
        return Values.from_scalars(fit.objective for fit in self.fits)

    def get_value_columns(self) -> dict[NamedCell, Values]:
        cells = (*self.output_cells, *self.variables)
        return {cell: self.values[:, column] for column, cell in enumerate(cells)}

    def build_columns(self, get_header: Callable[[NamedCell], str]) -> dict[str, Values]:
        columns = {}
        if self.scenarios.names:
            columns[NAME_HEADER] = Values.from_scalars(self.scenarios.names)
        for column, cell in enumerate(self.input_cells):
            columns[get_header(cell)] = self.scenarios.values[:, column]
        if self.fits:
            columns[STATUS_HEADER] = Values.from_scalars(fit.status for fit in self.fits)
            columns[OBJECTIVE_HEADER] = self.objective_values
        for cell, values in self.get_value_columns().items():
            columns.setdefault(get_header(cell), values)
        return columns

    def find_date_headers(self, book: Book) -> set[str]:
        """Find the titles of the columns that hold dates, and have a date format in `book`."""
        columns = self.build_columns(lambda cell: cell.title)
        cells = find_date_cells(book, [*self.input_cells, *self.output_cells, *self.variables])
        return {cell.title for cell in cells if _has_only_serial_dates(columns[cell.title])}

    def build_json_rows(self) -> list[dict[str, Any]]:
        """Key each scenario's values by the references as typed. A range is a list of rows."""
        inputs, values = iter(self.scenarios.values.to_scalars()), iter(self.values.to_scalars())

        def take_range(area: Area) -> Any:
            height, width = area.shape
            rows = [[next(values) for _ in range(width)] for _ in range(height)]
            return rows if area.size > 1 else rows[0][0]

        rows = []
        for index in range(self.scenarios.count):
            row: dict[str, Any] = (
                {"name": self.scenarios.names[index]} if self.scenarios.names else {}
            )
            row["inputs"] = {port.reference: next(inputs) for port in self.scenarios.inputs}
            row["values"] = {port.reference: take_range(port.area) for port in self.outputs}
            if self.fits:
                fit = self.fits[index]
                row |= {"status": fit.status, "reason": fit.reason, "objective": fit.objective}
                row["parameters"] = [
                    {"cell": str(variable.cell), "name": variable.label, "value": next(values)}
                    for variable in self.variables
                ]
            rows.append(row)
        return rows


def run_sweep(
    book: Book,
    over: Grid,
    source: DataSource | None,
    encoding: str | None,
    references: Sequence[str],
    fit_options: FitOptions | None,
) -> SweepTable:
    """Sweep the grid `over`, the table `source` or the saved scenarios, in the private `book`."""
    if over and source is not None:
        raise SheetmlError("A sweep has one source of scenarios.", "Give --over or --scenarios.")
    source_path = get_source_path(source)
    is_own_file = (
        source_path
        and source_path.exists()
        and book.path.exists()
        and source_path.samefile(book.path)
    )
    table = None
    if source is not None and (not is_own_file or "#" in str(source)):
        table = read_data(source, date1904=book.workbook.date1904, encoding=encoding)
    warnings = list(table.notes) if table is not None else []
    # The grid may be built twice, so iterators are read here.
    if isinstance(over, Mapping):
        over = {
            key: list(axis) if isinstance(axis, Iterator) else axis for key, axis in over.items()
        }
    else:
        over = to_string_list(over)
    if fit_options and not over and table is None:
        # The saved scenarios select the sheet, and so the Solver model.
        read_saved_scenarios(book)
    problem = prepare_fit(book, fit_options).problem if fit_options else None
    scenarios, outputs, used_areas = _resolve_sweep(book, over, table, references, problem)
    if fit_options and enable_swept_standardization(book, scenarios.inputs):
        problem = prepare_fit(book, fit_options).problem
        scenarios, outputs, used_areas = _resolve_sweep(book, over, table, references, problem)
    variables = [Port(str(area), area) for area in problem.areas] if problem else []
    check_ports(scenarios.inputs, [*outputs, *variables])
    _check_table_size(scenarios, [*outputs, *variables])
    warnings += list_input_warnings(book, scenarios.inputs, used_areas)
    first_cells = [Port(port.reference, port.area.first_cell.area) for port in scenarios.inputs]
    input_cells, output_cells = name_cells(book, first_cells), name_cells(book, outputs)

    if problem is None or fit_options is None:
        function = book.to_function(
            [port.area.absolute_reference for port in scenarios.inputs],
            [port.reference for port in outputs],
        )
        values, summary = evaluate_matrix(function, scenarios.expand_to_cells(), "Scenarios")
        return SweepTable(
            _select_scenarios(scenarios, range(summary.finished_count)),
            input_cells,
            outputs,
            output_cells,
            values,
            [*warnings, *summary.list_warnings("scenarios")],
            summary.is_interrupted,
            summary.fallback_reasons.total(),
        )
    check_scenario_count(scenarios.count, MAX_FITTED_SCENARIOS)
    fits = fit_scenarios(book, fit_options, scenarios, [port.area for port in outputs])
    summary = EvaluationSummary(len(fits), scenarios.count, Counter())
    values = Values.from_scalars(value for fit in fits.values() for value in fit.values)
    objectives = [Port(str(problem.objective), problem.objective.area)] if problem.objective else []
    return SweepTable(
        _select_scenarios(scenarios, list(fits)),
        input_cells,
        outputs,
        output_cells,
        values.reshape(len(fits), -1),
        [*warnings, *summary.list_warnings("scenarios")],
        summary.is_interrupted,
        fits=list(fits.values()),
        variables=name_cells(book, variables),
        objective=next(iter(name_cells(book, objectives)), None),
    )


def _resolve_sweep(
    book: Book,
    over: Grid,
    table: DataTable | None,
    references: Sequence[str],
    problem: Problem | None,
) -> tuple[Scenarios, list[Port], list[Area]]:
    """Return the scenarios, the outputs, and the areas that those and `problem` calculate.

    Preparing a fit may rebuild a template, so the references are resolved after it.
    """
    scenarios = None
    if over:
        scenarios = build_grid(book, over)
    elif table is None:
        scenarios = read_saved_scenarios(book)
        references = references or scenarios.result_references
    outputs = resolve_ports(book, references or ([] if problem else _get_default_outputs(book)))
    used_areas = [port.area for port in outputs]
    used_areas += list_output_areas(book.workbook, problem) if problem else []
    if scenarios is None:
        assert table is not None
        scenarios = convert_table(book, table, used_areas)
    return scenarios, outputs, used_areas


def _has_only_serial_dates(column: Values) -> bool:
    numbers = column.numbers[column.dense_kinds == Kind.NUMBER]
    return bool(((numbers >= _MIN_SERIAL_DATE) & (numbers <= _MAX_SERIAL_DATE)).all())


def _get_default_outputs(book: Book) -> list[str]:
    """Return the objective of the sheet's Solver model."""
    for problem in read_saved_problems(book.workbook):
        if problem.sheet == book.sheet and problem.objective:
            return [str(problem.objective)]
    raise SheetmlError("The sweep has no output.", "Name the cells to calculate with --get.")


def _check_table_size(scenarios: Scenarios, outputs: Sequence[Port]) -> None:
    cell_count = sum(port.area.size for port in (*scenarios.inputs, *outputs))
    max_cell_count = MAX_COLUMNS - _EXTRA_COLUMN_COUNT
    if cell_count > max_cell_count or scenarios.count * cell_count > MAX_TABLE_VALUES:
        raise SheetmlError(
            f"{scenarios.count:,} scenarios of {cell_count:,} cells exceed the limit of "
            f"{max_cell_count:,} cells or {MAX_TABLE_VALUES:,} values.",
            "Give fewer scenarios, or fewer cells in --get.",
        )


def _select_scenarios(scenarios: Scenarios, indices: Sequence[int]) -> Scenarios:
    """Keep the scenarios that have finished. A part of a grid is no longer a grid."""
    if len(indices) == scenarios.count:
        return scenarios
    names = [scenarios.names[index] for index in indices] if scenarios.names else ()
    return replace(scenarios, values=scenarios.values[list(indices)], grid_shape=(), names=names)
