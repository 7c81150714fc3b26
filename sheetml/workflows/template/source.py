"""The `ModelSource` of a template."""

from dataclasses import replace
from typing import TYPE_CHECKING, get_args

import numpy as np

from sheetml import optimize
from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Values
from sheetml.modeling import initial_values, iteration
from sheetml.modeling.build.binning import resize_bin_list
from sheetml.modeling.build.calculator_sheet import update_calculator
from sheetml.modeling.build.column_selection import BuildOptions
from sheetml.modeling.build.optional_columns import has_standardized_columns, is_standardization_on
from sheetml.modeling.build.row_assembly import check_series
from sheetml.modeling.evaluation import TemplateOutcomeRanges
from sheetml.modeling.fit_checksum import write_fit_checksum
from sheetml.modeling.role_names import MetricsMode, RoleFamily, RoleName, SettingName
from sheetml.modeling.roles import Roles
from sheetml.modeling.series.backtest import BacktestWindow, choose_origins, run_backtest
from sheetml.modeling.template_state import get_solver_variables, read_model_data
from sheetml.optimize import Problem, Solution, SolveOptions
from sheetml.stats import StatisticsRequest
from sheetml.stats.likelihood.identification import ObjectiveKind
from sheetml.workflows.book import Book
from sheetml.workflows.fit_options import FitOptions
from sheetml.workflows.model_source import DataDescription, FitSpecification, resolve_options
from sheetml.workflows.problem_options import ProblemOptions, build_problem, remove_fixed_variables
from sheetml.workflows.statistics_options import search_grid
from sheetml.workflows.template.fill import apply_forecast_options, fill_template
from sheetml.workflows.template.forecast_summary import ForecastSummary
from sheetml.workflows.template.preparation import prepare_template
from sheetml.workflows.template.summary import TemplateSummary, read_classes

if TYPE_CHECKING:
    from sheetml.stats.evaluation.cross_validation import ValidationResult


class TemplateSource:
    """A workbook with a Roles sheet.

    Without a Solver model or problem options, a fit calculates or iterates its formulas.
    """

    def __init__(self, book: Book, roles: Roles) -> None:
        self._book = book
        self._roles = roles
        self._uses_solver = True
        self._data_encoding: str | None = None
        self._backtest_origins: list[int] = []
        self._backtest_windows: list[BacktestWindow] = []

    @classmethod
    def from_book(cls, book: Book) -> TemplateSource | None:
        roles = Roles.from_workbook(book.workbook)
        return cls(book, roles) if roles else None

    def specify_fit(self, options: FitOptions) -> FitSpecification:
        """Rebuild the template for new data first, so that the options refer to its new layout."""
        warnings = self._replace_data(options)
        self._book.assign_values(options.set)
        warnings += self._update_standardization(options)
        warnings += prepare_template(self._book, is_rebuilt=False)
        warnings += [text for text in check_series(self._roles) if text not in warnings]
        warnings += self._update_calculator()
        self._roles = apply_forecast_options(self._book, self._roles, options.forecast)
        if options.forecast.backtest:
            self._backtest_origins = choose_origins(self._roles, options.forecast.backtest)
        self._update_bin_list()
        options = self._apply_objective_kind(options)
        problem, problem_warnings = self._build_problem(options.problem)
        specification = resolve_options(self._book, options, problem, warnings + problem_warnings)
        if options.statistics.observed:
            return specification
        outcome_ranges = self._find_outcome_ranges()
        request = replace(
            specification.statistics_request,
            outcome_ranges=outcome_ranges,
            has_metrics=bool(outcome_ranges),
        )
        return replace(specification, statistics_request=request)

    def validate_model(
        self, problem: Problem, request: StatisticsRequest
    ) -> ValidationResult | None:
        if request.split is None:
            return None
        from sheetml.modeling.cross_validation import (
            cross_validate_template,
            requires_template_validation,
        )

        roles, calculator = Roles(self._book.workbook), self._book.calculator
        if requires_template_validation(roles, problem):
            return cross_validate_template(roles, calculator, problem, request.split, request)
        return search_grid(self._book, problem, request)

    def solve_problem(self, problem: Problem, options: SolveOptions) -> Solution:
        calculator = self._book.calculator
        if self._uses_solver:
            disabled_areas = find_disabled_variables(self._roles, calculator, problem)
            zeros = {area: Values(np.zeros(area.shape)) for area in disabled_areas}
            calculator.set_values(zeros.items())
            solution = optimize.solve(calculator, remove_fixed_variables(problem, zeros), options)
        else:
            self._reject_solver_options(problem, options)
            solution = iteration.fit_without_solver(self._roles, calculator, options.time_limit)
        if solution.verdict.has_solution:
            write_fit_checksum(self._roles, calculator)
            if origins := self._backtest_origins:
                self._backtest_windows = run_backtest(
                    self._roles, origins, solution.problem, options
                )
            if warning := iteration.read_message(self._roles, calculator, RoleName.WARNING):
                return replace(solution, warnings=(*solution.warnings, warning))
        return solution

    def describe_data(self, solution: Solution) -> DataDescription:
        if not solution.verdict.has_solution:
            return DataDescription()
        summary = TemplateSummary(self._book, self._roles, self._data_encoding)
        sections, json_fields = summary.build_sections(), summary.to_dict()
        if RoleName.FORECAST_DATES in self._roles:
            calculator, windows = self._book.calculator, self._backtest_windows
            forecast_summary = ForecastSummary.from_roles(self._roles, calculator, windows)
            sections += forecast_summary.build_sections()
            json_fields |= forecast_summary.to_dict()
        return DataDescription(sections, json_fields, json_fields["rows"].get("trained"))

    def _replace_data(self, options: FitOptions) -> list[str]:
        """Rebuild the template with any new data and its stored build options. Return warnings."""
        new_data = options.new_data
        if new_data.data is None:
            return []
        if new_data.data_range:
            raise SheetmlError(
                "The Roles sheet says where the data are, so leave out --data-range."
            )
        table = read_model_data(
            self._roles, new_data.data, encoding=new_data.encoding, is_training=True
        )
        build_options = BuildOptions(seed=options.solver.seed)
        warnings = fill_template(
            self._book, self._roles, table, build_options, settings={}, append=new_data.append
        )
        self._roles = Roles(self._book.workbook)
        self._data_encoding = table.encoding
        return warnings

    def _update_standardization(self, options: FitOptions) -> list[str]:
        """Add or remove the standardized columns if the setting has changed. Return warnings."""
        if RoleName.CENTERS not in self._roles:
            return []
        is_searched = SettingName.STANDARDIZE in (options.statistics.choose or "").lower()
        is_required = is_searched or is_standardization_on(self._roles)
        if is_required == has_standardized_columns(self._roles):
            return []
        settings: dict[str, object] = {SettingName.STANDARDIZE: True} if is_searched else {}
        build_options = BuildOptions(seed=options.solver.seed)
        warnings = fill_template(self._book, self._roles, None, build_options, settings)
        self._roles = Roles(self._book.workbook)
        # The rebuild resets the start values, which --set may have given.
        self._book.assign_values(options.set)
        return warnings

    def _update_calculator(self) -> list[str]:
        updated_areas = update_calculator(self._roles)
        if not updated_areas:
            return []
        self._roles = Roles(self._book.workbook)
        self._book.rebuild_calculator()
        addresses = ", ".join(map(str, updated_areas))
        return [f"The calculator now has the data rows' formulas in {addresses}."]

    def _update_bin_list(self) -> None:
        if roles := resize_bin_list(self._roles):
            self._roles = roles
            self._book.rebuild_calculator()

    def _apply_objective_kind(self, options: FitOptions) -> FitOptions:
        """Default --objective-is to the template's role, unless `options` change the problem."""
        role_value = self._roles.get_value(RoleName.OBJECTIVE_KIND)
        if not role_value or options.statistics.objective_is or options.problem.changes_problem:
            return options
        kinds: tuple[ObjectiveKind, ...] = get_args(ObjectiveKind)
        if role_value not in kinds:
            cell = self._roles.get_entries(RoleName.OBJECTIVE_KIND)[0].cell
            raise SheetmlError(f"{cell} must be one of {', '.join(kinds)}.")
        statistics = replace(options.statistics, objective_is=kinds[kinds.index(role_value)])
        return replace(options, statistics=statistics)

    def _build_problem(self, options: ProblemOptions) -> tuple[Problem, list[str]]:
        book, roles = self._book, self._roles
        self._uses_solver = bool(get_solver_variables(roles)) or options.changes_problem
        if not self._uses_solver:
            initial_values.reset_iteration_state(roles, book.calculator)
            book.calculator.set_values(book.assignments.items())
        iteration.raise_template_error(roles, book.calculator)
        # The optimizer's messages name cells by their labels, many of which are formulas.
        book.calculator.calculate([roles[RoleName.HEADERS]._replace(top=1)])
        if not self._uses_solver:
            return iteration.build_reported_problem(roles), []
        return build_problem(book, options)

    def _find_outcome_ranges(self) -> TemplateOutcomeRanges | None:
        """Locate the observed and predicted values. None for a template without metrics."""
        roles = self._roles
        if roles.get_value(RoleName.METRICS) == MetricsMode.NONE:
            return None
        if len(read_classes(roles)) == 2 and RoleName.PROBABILITY in roles:
            # The last column is that of the positive class.
            probabilities = roles[RoleName.PROBABILITY]
            predicted = probabilities._replace(left=probabilities.right)
        else:
            predicted = roles[RoleName.PREDICTION]
        return TemplateOutcomeRanges(roles[RoleName.TARGET], predicted, roles[RoleName.TRAIN])

    def _reject_solver_options(self, problem: Problem, options: SolveOptions) -> None:
        if problem != iteration.build_reported_problem(self._roles):
            raise SheetmlError("--fix needs a Solver model, and this template has none.")
        if options.method is not optimize.Method.AUTO or options.restarts or options.gap:
            raise SheetmlError(
                "--method, --restarts and --gap need a Solver model. This template has none."
            )


def find_disabled_variables(roles: Roles, calculator: Calculator, problem: Problem) -> list[Area]:
    """Find the variable cells that require a setting which is off. They are fixed at 0."""
    disabled_areas = []
    for name, dependent_roles in roles.get_family(RoleFamily.REQUIRES_SETTING).items():
        setting = roles.find_setting(name)
        if setting and not calculator.read(setting).numbers.any():
            disabled_areas += [role.area for role in dependent_roles if role.area]
    overlaps = (area.intersect(variables) for area in disabled_areas for variables in problem.areas)
    return list(filter(None, overlaps))
