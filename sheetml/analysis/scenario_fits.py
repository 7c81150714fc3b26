"""Solve the workbook's problem again for each scenario, from the neighboring solution."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

from sheetml import parallel
from sheetml.analysis.scenarios import Scenarios
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Scalar, Values
from sheetml.modeling.role_names import SettingName
from sheetml.modeling.roles import Roles
from sheetml.optimize import Problem, Status
from sheetml.workflows.batch.book_function import Port
from sheetml.workflows.book import Book
from sheetml.workflows.fit import PreparedFit, prepare_fit
from sheetml.workflows.fit_options import FitOptions
from sheetml.workflows.problem_options import remove_fixed_variables

MAX_FITTED_SCENARIOS = 10_000
# Each scenario of a chain starts from the solution of the one before. The chains are the tasks of
# the workers, and their length is fixed so that the results do not depend on the worker count.
CHAIN_LENGTH = 8


class ScenarioFit(NamedTuple):
    """`values` has the output cells and then the variables. Without a solution, all are None."""

    status: Status
    reason: str
    objective: float | None
    values: list[Scalar]


@dataclass(frozen=True)
class _ChainTask:
    book: Book
    options: FitOptions
    scenarios: Scenarios
    outputs: Sequence[Area]

    def __call__(self, indices: Sequence[int], _worker_seed: int) -> list[ScenarioFit]:
        """Fit the scenarios `indices` in order. After Ctrl-C, return those that have finished."""
        prepared = prepare_fit(self.book.copy(), self.options)
        fits = []
        try:
            for index in indices:
                fits.append(self._fit_scenario(prepared, index))
        except KeyboardInterrupt:
            if not fits:
                raise
        return fits

    def _fit_scenario(self, prepared: PreparedFit, index: int) -> ScenarioFit:
        calculator = prepared.book.calculator
        assignments = _get_assignments(self.scenarios, index)
        problem = _fix_swept_variables(prepared.problem, assignments)
        areas = [*self.outputs, *prepared.problem.areas]
        missing_values: list[Scalar] = [None] * sum(area.size for area in areas)
        calculator.set_values(assignments.items())
        try:
            solution = prepared.source.solve_problem(problem, self.options.solver)
        except SheetmlError as error:
            return ScenarioFit("failed", str(error), None, missing_values)
        verdict = solution.verdict
        if not verdict.has_solution:
            return ScenarioFit(verdict.status, verdict.reason, None, missing_values)
        values = [value for area in areas for value in calculator.read(area).to_scalars()]
        return ScenarioFit(verdict.status, verdict.reason, solution.objective, values)


def _get_assignments(scenarios: Scenarios, index: int) -> dict[Area, Values]:
    row = scenarios.values[index].to_scalars()
    return {
        port.area: Values.full(port.area.shape, value)
        for port, value in zip(scenarios.inputs, row, strict=True)
    }


def _fix_swept_variables(problem: Problem, assignments: dict[Area, Values]) -> Problem:
    """A variable that the sweep sets is not optimized, which gives a profile of the objective."""
    fixed_values = {
        overlap: values[overlap.get_slices_in(area)]
        for area, values in assignments.items()
        for variables in problem.areas
        if (overlap := area.intersect(variables))
    }
    if sum(area.size for area in fixed_values) == sum(area.size for area in problem.areas) > 0:
        raise SheetmlError(
            "The sweep sets every variable, so nothing is left to fit.", "Omit --fit."
        )
    return remove_fixed_variables(problem, fixed_values)


def enable_swept_standardization(book: Book, inputs: Sequence[Port]) -> bool:
    """Turn on a template's setting `standardize` if it is among `inputs`, and return whether it is.

    The next `prepare_fit` then adds the standardized columns, without which it has no effect.
    """
    roles = Roles.from_workbook(book.workbook)
    setting = roles.find_setting(SettingName.STANDARDIZE) if roles else None
    if not (setting and any(port.area.intersect(setting) for port in inputs)):
        return False
    book.assign_values({setting.absolute_reference: True})
    return True


def fit_scenarios(
    book: Book, options: FitOptions, scenarios: Scenarios, outputs: Sequence[Area]
) -> dict[int, ScenarioFit]:
    """Fit every scenario, and return the results by its index. After Ctrl-C, some are missing."""
    # In a grid, only the scenarios along the last axis are neighbors.
    row_length = scenarios.grid_shape[-1] if scenarios.grid_shape else scenarios.count
    chains = [
        chain
        for row in batched(range(scenarios.count), row_length, strict=True)
        for chain in batched(row, CHAIN_LENGTH, strict=False)
    ]
    fits: dict[int, ScenarioFit] = {}

    def store_chain(chain_index: int, chain_fits: list[ScenarioFit]) -> None:
        fits.update(zip(chains[chain_index], chain_fits, strict=False))
        if len(chain_fits) < len(chains[chain_index]):
            raise KeyboardInterrupt
        parallel.report_progress(f"Fitting scenarios: {len(fits):,} of {scenarios.count:,}")

    try:
        task = _ChainTask(book, options, scenarios, outputs)
        parallel.run_unordered(task, chains, 0, store_chain)
    except KeyboardInterrupt:
        if not fits:
            raise
    return dict(sorted(fits.items()))
