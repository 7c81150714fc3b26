"""Open a fitted workbook, whether a template or hand-built, and check that its fit is current."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sheetml import optimize, stats
from sheetml.audit.provenance.record_reader import RecordedFit
from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.formatting import format_scalar, round_significant
from sheetml.grid import Area, Values
from sheetml.modeling.fit_checksum import verify_fit_checksum
from sheetml.modeling.role_names import RoleName
from sheetml.modeling.roles import Roles
from sheetml.optimize import Problem, Solution, SolveOptions, VariableResult, Verdict
from sheetml.prediction.hand_built import NAME_COLUMNS_HINT, build_hand_built_model
from sheetml.prediction.row_model import RowModel
from sheetml.prediction.templates import build_template_model
from sheetml.stats import Statistics, StatisticsOptions, StatisticsRequest
from sheetml.workflows.book import Book
from sheetml.workflows.problem_options import remove_fixed_variables
from sheetml.workflows.refit import read_statistics_keywords
from sheetml.workflows.statistics_options import resolve_statistics_options

# The recorded options that decide what the objective is, and how the covariance is estimated.
_INFERENCE_OPTIONS = (
    *("objective_is", "level", "robust", "cluster_by"),
    *("observed", "predicted", "threshold"),
)
# A point is an optimum if a local solve improves its objective by less than this fraction. It is
# ten times the default convergence limit of Excel's Solver.
OPTIMUM_TOLERANCE = 1e-3
# The same for coefficients that differ from those on the Fit sheet.
REFIT_TOLERANCE = 1e-6
# An objective this much smaller than its value at the origin is a perfect fit.
_NEGLIGIBLE_OBJECTIVE = 1e-12
# Start values are typed with few digits, whereas Solver's results have all 15.
_MAX_TYPED_DIGITS = 6
_CHECK_TIME_LIMIT = 5.0
_AS_IS_HINT = "Run sheetml fit on it or, to use its cells as they are, give --as-is."


@dataclass(frozen=True)
class Refit:
    """A local solve from a workbook's values. `calculator` is a copy that holds the `solution`."""

    calculator: Calculator
    solution: Solution

    @property
    def improvement(self) -> float:
        """The objective's change, as a fraction of its start value."""
        start, final = self.solution.objective_start, self.solution.objective
        if start is None or final is None or abs(start) < _NEGLIGIBLE_OBJECTIVE:
            return 0.0
        return abs(final - start) / abs(start)


@dataclass(frozen=True)
class FittedWorkbook:
    """A private `book` with its fit. `roles` is None unless it is a template.

    `problem` is None without a Solver model. `request` has the statistics options of the recorded
    fit, and `predicted` the column of predictions, if the user named one.
    """

    book: Book
    roles: Roles | None
    problem: Problem | None
    request: StatisticsRequest
    recorded: RecordedFit | None
    predicted: Area | None = None

    @classmethod
    def from_book(
        cls,
        book: Book,
        *,
        predicted: str | None = None,
        observed: str | None = None,
        level: float | None = None,
    ) -> FittedWorkbook:
        """Read the fit that `book` holds. `check_fit` tells whether it is current."""
        roles, recorded = (
            Roles.from_workbook(book.workbook),
            RecordedFit.from_workbook(book.workbook),
        )
        if roles:
            if predicted or observed:
                raise SheetmlError(
                    "The Roles sheet names the columns, so leave out --predicted and --observed."
                )
            book.selected_sheet = roles[RoleName.DATA_ROWS].sheet
            areas = [roles[RoleName.HEADERS], roles[RoleName.DATA_ROWS]]
            book.calculator.calculate([*areas, *roles.get_areas(RoleName.IMPUTED_VALUES)])
        elif recorded and book.selected_sheet is None:
            book.selected_sheet = recorded.model_sheet_name
        if recorded and recorded.model_sheet_name != book.sheet:
            recorded = None
        problem = _read_problem(book)
        if not (roles or problem or predicted):
            raise SheetmlError(
                f"{book.path.name} has no Solver model on the sheet {book.sheet}, so it does not "
                f"say what was fitted. Run sheetml fit on it first. {NAME_COLUMNS_HINT}"
            )
        if recorded:
            book.calculator.set_seed(recorded.seed)
        keywords = read_statistics_keywords(recorded) if recorded else {}
        keywords = {name: keywords[name] for name in _INFERENCE_OPTIONS if name in keywords}
        if observed:
            keywords |= {"observed": observed, "predicted": predicted}
        if level is not None:
            keywords["level"] = level
        request = resolve_statistics_options(book, StatisticsOptions(**keywords), SolveOptions())
        if roles and problem:
            problem = _remove_disabled_variables(problem, roles, book.calculator)
        predicted_area = book.resolve_area(predicted) if predicted else None
        return cls(book, roles, problem, request, recorded, predicted_area)

    @cached_property
    def model(self) -> RowModel:
        """The data rows, inputs, target and predictions. Raises if rows cannot be scored."""
        calculator = self.book.calculator
        if self.roles:
            return build_template_model(self.roles, calculator)
        problem = self.problem or Problem(self.book.sheet, ())
        # A point that is not called optimal gets the paired columns without standard errors.
        statistics = stats.compute_statistics(
            calculator, create_current_solution(calculator, problem), self.request
        )
        return build_hand_built_model(calculator, problem, statistics, self.predicted)

    @cached_property
    def refit(self) -> Refit:
        """Solve the problem again from the workbook's values, without changing the workbook."""
        if self.problem is None:
            raise SheetmlError(
                f"{self.book.path.name} has no Solver model, so its coefficients have no standard "
                "errors."
            )
        calculator = self.book.copy().calculator
        time_limit = None if self.recorded or self.roles else _CHECK_TIME_LIMIT
        options = SolveOptions(restarts=0, time_limit=time_limit, seed=calculator.workbook.seed)
        return Refit(calculator, optimize.solve(calculator, self.problem, options))

    @cached_property
    def statistics(self) -> Statistics:
        """The statistics at the optimum, which the workbook's values must be close to."""
        refit = self.refit
        if refit.improvement > OPTIMUM_TOLERANCE or not refit.solution.verdict.has_solution:
            raise SheetmlError(
                f"The coefficients of {self.book.path.name} are not at an optimum, so they have "
                "no standard errors. Run sheetml fit on it."
            )
        return stats.compute_statistics(refit.calculator, refit.solution, self.request)

    def check_fit(self) -> list[str]:
        """Raise if the workbook was never fitted, or has changed since. Returns any warnings.

        Excel's Solver leaves no record, so its result is tested for being an optimum instead.
        """
        book, recorded, name = self.book, self.recorded, self.book.document.path.name
        if self.roles:
            verify_fit_checksum(self.roles, book.calculator, name)
            return []
        if self.problem is None:
            return []
        if recorded:
            changes = [message for _, message in recorded.find_changes(book.calculator)]
            cells = recorded.find_changed_variables(book.workbook)
            if cells and self.refit.improvement <= REFIT_TOLERANCE:
                return []
            changes += [f"{cell} no longer holds its fitted value." for cell in cells]
            if changes:
                raise SheetmlError(
                    f"{name} has changed since it was fitted. {changes[0]}", _AS_IS_HINT
                )
            return []
        solution = self.refit.solution
        if self.refit.improvement <= OPTIMUM_TOLERANCE:
            return []
        start, final = (
            round_significant(x) for x in (solution.objective_start, solution.objective)
        )
        evidence = (
            f"a fit takes {self.problem.objective} from {format_scalar(start)} to "
            f"{format_scalar(final)}"
        )
        starts = [variable.start for variable in solution.variables]
        if all(round_significant(value, _MAX_TYPED_DIGITS) == value for value in starts):
            raise SheetmlError(f"{name} has not been fitted: {evidence}.", _AS_IS_HINT)
        return [
            f"The coefficients of {name} are not at an optimum: {evidence}. Solver stopped early, "
            "or the workbook has changed since. They were used as they are."
        ]


def _read_problem(book: Book) -> Problem | None:
    sheets = book.workbook.list_solver_sheets()
    if len(sheets) > 1 and not book.selected_sheet:
        raise SheetmlError(
            f"{book.path.name} has a Solver model on each of these sheets: {', '.join(sheets)}. "
            f'Choose one, as in --sheet "{sheets[0]}".'
        )
    return optimize.read_saved_problem(book.workbook, book.sheet) if book.sheet in sheets else None


def _remove_disabled_variables(problem: Problem, roles: Roles, calculator: Calculator) -> Problem:
    from sheetml.workflows.template.source import find_disabled_variables

    areas = find_disabled_variables(roles, calculator, problem)
    return remove_fixed_variables(problem, {area: Values(np.zeros(area.shape)) for area in areas})


def create_current_solution(calculator: Calculator, problem: Problem) -> Solution:
    """Describe the workbook's own values as a solution that is not confirmed as an optimum."""
    values = [x for area in problem.areas for x in calculator.read(area).numbers.ravel().tolist()]
    objective = problem.objective and float(calculator.read(problem.objective.area).numbers.item())
    return Solution(
        problem=replace(problem, constraints=()),
        verdict=Verdict("best_found", "These are the workbook's own values."),
        structure="",
        method="",
        objective_start=objective,
        objective=objective,
        variables=tuple(
            VariableResult(cell, value, value, -np.inf, np.inf, is_integer=False)
            for cell, value in zip(problem.cells, values, strict=True)
        ),
        constraints=(),
        iterations=0,
        restarts=0,
        restarts_agreed=0,
        history=(),
        warnings=(),
    )
