"""Fit a template that has no Solver model, in closed form or by fixed-point iteration."""

from dataclasses import dataclass, field
from time import monotonic

import numpy as np

from sheetml import parallel
from sheetml.array_types import Index
from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Cell, Kind, Values, Workbook
from sheetml.modeling.role_names import RoleName
from sheetml.modeling.roles import Roles
from sheetml.optimize import Problem, Solution, VariableResult, Verdict, describe_error_origin

# This bounds the run if the `stop` cell never becomes true.
_MAX_ITERATIONS = 1_000_000


@dataclass
class _Log:
    """One table of recorded steps, with the cells that each of its blocks of columns records.

    A step adds one row, or one for each data row that `filter_area` selects if any of
    `source_areas` has several. Sources of one row are then repeated. A step is skipped if the
    first source holds an empty text.
    """

    filter_area: Area | None
    source_areas: list[Area] = field(default_factory=list)
    table_areas: list[Area] = field(default_factory=list)
    steps: list[list[Values]] = field(default_factory=list)

    @property
    def capacity(self) -> int:
        return min(area.shape[0] for area in self.table_areas)

    def list_precedents(self) -> list[Area]:
        return [*self.source_areas, *filter(None, [self.filter_area])]

    def record_step(self, workbook: Workbook) -> None:
        """Copy the current values. The areas of `list_precedents` must have been calculated."""
        if workbook.read(self.source_areas[0].first_cell.area).item() == "":
            return
        heights = (area.shape[0] for area in self.source_areas)
        row_count = min((height for height in heights if height > 1), default=1)
        indices = np.arange(row_count)
        if self.filter_area and row_count > 1:
            indices = np.flatnonzero(workbook.read(self.filter_area).numbers[:row_count])
        # Sampling each step as well bounds the memory for long data.
        indices = indices[_sample_rows(len(indices), self.capacity)]
        self.steps.append(
            [workbook.read(area)[indices % area.shape[0]] for area in self.source_areas]
        )

    def write_table(self, calculator: Calculator) -> None:
        if not self.steps:
            return
        for area, blocks in zip(self.table_areas, zip(*self.steps, strict=True), strict=True):
            values = Values.concatenate(list(blocks), 0)
            values = values[_sample_rows(values.shape[0], self.capacity)][:, : area.shape[1]]
            if values.size:
                bottom, right = area.top + values.shape[0] - 1, area.left + values.shape[1] - 1
                calculator.set_values([(area._replace(bottom=bottom, right=right), values)])


def _sample_rows(row_count: int, capacity: int) -> Index:
    """Select at most `capacity` rows: consecutive ones for half of it, then evenly to the last."""
    if row_count <= capacity:
        return np.arange(row_count)
    head_count = capacity // 2
    tail = np.linspace(head_count, row_count - 1, capacity - head_count).round().astype(np.intp)
    return np.concatenate([np.arange(head_count), tail])


def _create_logs(roles: Roles) -> list[_Log]:
    """Pair each `watch` role with its `log`. Logs that start in the same row form one table."""
    filter_area = next(iter(roles.get_areas(RoleName.LOG_FILTER)), None)
    logs: dict[tuple[str, int], _Log] = {}
    for source_area, table_area in zip(
        roles.get_areas(RoleName.LOGGED_CELLS), roles.get_areas(RoleName.LOG), strict=False
    ):
        log = logs.setdefault((table_area.sheet, table_area.top), _Log(filter_area))
        log.source_areas.append(source_area)
        log.table_areas.append(table_area)
    return list(logs.values())


def build_reported_problem(roles: Roles) -> Problem:
    """Build the problem whose variables and objective are reported, although no solver runs."""
    objective = roles[RoleName.COST].first_cell if RoleName.COST in roles else None
    variable_areas = roles.get_areas(RoleName.COEFFICIENTS) or roles.get_areas(RoleName.STATE)
    return Problem(roles[RoleName.DATA_ROWS].sheet, tuple(variable_areas), objective)


def read_message(roles: Roles, calculator: Calculator, role_name: RoleName) -> str:
    """Join the texts in the cells of `role_name`, such as the template's error message."""
    values = (calculator.read(area).item() for area in roles.get_areas(role_name))
    return " ".join(value for value in values if isinstance(value, str)).strip()


def raise_template_error(roles: Roles, calculator: Calculator) -> None:
    """Raise SheetmlError if the template's own checks reject its data or settings."""
    if message := read_message(roles, calculator, RoleName.ERROR_MESSAGE):
        raise SheetmlError(message)


def read_checked_values(calculator: Calculator, area: Area) -> Values:
    """Read `area`, and raise SheetmlError with the origin of its first error value, if any."""
    values = calculator.read(area)
    error_offsets = np.argwhere(values.dense_kinds >= Kind.ERROR)
    if error_offsets.size:
        row_offset, column_offset = error_offsets[0].tolist()
        cell = Cell(area.sheet, area.top + row_offset, area.left + column_offset)
        raise SheetmlError(describe_error_origin(calculator, cell, "in this model"))
    return values


def fit_without_solver(roles: Roles, calculator: Calculator, time_limit: float | None) -> Solution:
    """Iterate the template for up to `time_limit` seconds if it has a state, else calculate it."""
    problem = build_reported_problem(roles)
    start_values, start_objective = _read_point(calculator, problem)
    history: list[float] = []
    if RoleName.STATE in roles:
        structure, method = "fixed point", "fixed-point iteration"
        verdict, history = _iterate(roles, calculator, problem, time_limit)
    else:
        structure, method = "closed form", "calculation"
        reason = "Every value follows from the training rows by a formula."
        verdict = Verdict("optimal", reason, True)
    read_checked_values(calculator, roles[RoleName.PREDICTION])
    final_values, objective = _read_point(calculator, problem)
    variables = tuple(
        VariableResult(cell, start_value, final_value, -np.inf, np.inf, False)
        for cell, start_value, final_value in zip(
            problem.cells, start_values, final_values, strict=True
        )
    )
    return Solution(
        problem=problem,
        verdict=verdict,
        structure=structure,
        method=method,
        objective_start=start_objective,
        objective=objective,
        variables=variables,
        constraints=(),
        iterations=max(0, len(history) - 1),
        restarts=0,
        restarts_agreed=0,
        history=tuple(history) if problem.objective else (),
        warnings=(),
    )


def _read_point(calculator: Calculator, problem: Problem) -> tuple[list[float], float | None]:
    """Read the variables of `problem`, and its objective if it has one."""
    values: list[float] = []
    for area in problem.areas:
        values += read_checked_values(calculator, area).numbers.ravel().tolist()
    if problem.objective is None:
        return values, None
    return values, float(read_checked_values(calculator, problem.objective.area).numbers.item())


def _iterate(
    roles: Roles, calculator: Calculator, problem: Problem, time_limit: float | None
) -> tuple[Verdict, list[float]]:
    """Copy `next` to `state` until `stop` is true, nothing changes, or a limit is reached.

    Returns the verdict, and the objective before each iteration and after the last.
    """
    deadline = monotonic() + (time_limit or np.inf)
    state_areas, next_areas = roles.get_areas(RoleName.STATE), roles.get_areas(RoleName.NEXT_STATE)
    stop_area, logs, history = roles[RoleName.STOP], _create_logs(roles), []
    objective_area = problem.objective.area if problem.objective else None
    error_areas = roles.get_areas(RoleName.ERROR_MESSAGE)
    step_areas = [*error_areas, *next_areas, stop_area, *filter(None, [objective_area])]
    step_areas += [area for log in logs for area in log.list_precedents()]
    workbook = calculator.workbook

    def read_calculated(area: Area) -> Values:
        values = workbook.read(area)
        is_valid = values.kinds is None or values.kinds.max() < Kind.ERROR
        return values if is_valid else read_checked_values(calculator, area)

    while True:
        # One pass over the graph for each step is much faster than one for each area.
        calculator.calculate(step_areas)
        if any(workbook.read(area).item() for area in error_areas):
            raise_template_error(roles, calculator)
        for log in logs:
            log.record_step(workbook)
        history.append(workbook.read(objective_area).numbers.item() if objective_area else 0.0)
        stop_value = read_calculated(stop_area).item()
        if stop_value or len(history) > _MAX_ITERATIONS or monotonic() > deadline:
            break
        parallel.report_progress(f"Step {len(history):,}")
        assignments = [
            (state_area, read_calculated(next_area).map_arrays(np.copy))
            for state_area, next_area in zip(state_areas, next_areas, strict=True)
        ]
        changes = (workbook.read(area).find_differences(values) for area, values in assignments)
        if not any(is_changed.any() for is_changed in changes):
            break
        calculator.set_values(assignments)
    for log in logs:
        log.write_table(calculator)
    if stop_value and isinstance(stop_value, str):
        reason = stop_value
    else:
        outcome = "is true" if stop_value else "was not yet true"
        reason = f"{stop_area} {outcome} after {len(history) - 1:,} steps."
    has_converged = calculator.read(roles[RoleName.CONVERGED]).numbers.item() == 1
    return Verdict("optimal" if has_converged else "best_found", reason), history
