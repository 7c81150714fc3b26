"""Cross-validate a template by setting its Train column to 0 for each fold and refitting it.

The general cross-validation drops terms from the objective, which is not possible if the template
has no Solver model, or has a variable in each row.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sheetml import parallel
from sheetml.data.categorical import Categorical
from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Values, Workbook
from sheetml.modeling import initial_values, iteration
from sheetml.modeling.evaluation import read_template_predictions
from sheetml.modeling.role_names import MetricsMode, RoleName
from sheetml.modeling.roles import Roles
from sheetml.modeling.template_state import get_solver_variables
from sheetml.optimize import Problem, solve
from sheetml.stats import BinaryPredictions, StatisticsRequest
from sheetml.stats.evaluation.cross_validation import (
    CV_GROUPS_OPTION,
    FoldResult,
    ValidationResult,
    select_best_value,
    validate_grid_cell,
)
from sheetml.stats.evaluation.folds import Fold, ValidationSplit
from sheetml.stats.row_columns import encode_groups


def requires_template_validation(roles: Roles, problem: Problem) -> bool:
    if roles.is_time_series or roles.get_value(RoleName.METRICS) == MetricsMode.NONE:
        return False
    rows = roles[RoleName.DATA_ROWS]
    has_row_variables = any(area.shape[0] > 1 and area.intersect(rows) for area in problem.areas)
    return _is_fitted_without_solver(roles, problem) or has_row_variables


def _is_fitted_without_solver(roles: Roles, problem: Problem) -> bool:
    return not get_solver_variables(roles) and problem == iteration.build_reported_problem(roles)


@dataclass(frozen=True)
class _FoldTask:
    """Refits a copy of `workbook`, with `assignments`, and predicts the held-out rows."""

    workbook: Workbook
    problem: Problem
    split: ValidationSplit
    threshold: float | None
    assignments: Sequence[tuple[Area, Values]] = ()

    def __call__(self, fold: Fold, seed: int) -> FoldResult:
        test_indices = fold.held_out
        calculator = Calculator(self.workbook.copy())
        roles = Roles(calculator.workbook)
        train_flags = calculator.read(roles[RoleName.TRAIN]).numbers.copy()
        train_flags[fold.excluded] = 0
        calculator.set_values([*self.assignments, (roles[RoleName.TRAIN], Values(train_flags))])
        iteration.raise_template_error(roles, calculator)
        options = self.split.get_refit_options(seed)
        if _is_fitted_without_solver(roles, self.problem):
            verdict = iteration.fit_without_solver(roles, calculator, options.time_limit).verdict
        else:
            # An earlier fit's values for the held-out rows would violate their bounds.
            initial_values.write_start_values(roles, calculator, seed, ())
            verdict = solve(calculator, self.problem, options).verdict
        if not verdict.has_solution:
            raise SheetmlError(f"The fit fails when some rows are held out. {verdict.reason}")
        predictions = read_template_predictions(roles, calculator)
        if isinstance(predictions, BinaryPredictions) and self.threshold is not None:
            predictions = replace(predictions, threshold=self.threshold)
        test_predictions = predictions.select(np.isin(predictions.record_indices, test_indices))
        return FoldResult(test_indices, None, test_predictions, verdict.status == "optimal")


def cross_validate_template(
    roles: Roles,
    calculator: Calculator,
    problem: Problem,
    split: ValidationSplit,
    request: StatisticsRequest,
) -> ValidationResult:
    """Cross-validate the training rows, without changing the workbook.

    If `request` has a grid, the result is that of the value which predicts best.
    """
    train_indices = np.flatnonzero(calculator.read(roles[RoleName.TRAIN]).numbers)
    strata = None
    if RoleName.CLASSES in roles:
        strata = Categorical.from_values(roles.read_values(RoleName.TARGET)).codes[train_indices]
    group_labels = None
    if area := split.group_area:
        train_area = roles[RoleName.TRAIN]
        if area.shape != train_area.shape:
            raise SheetmlError(
                f"{CV_GROUPS_OPTION} needs one cell for each row of {train_area}; {area} does "
                "not fit."
            )
        group_labels = encode_groups(calculator, area, train_indices)
    folds = next(split.iter_fold_plans(train_indices, group_labels, strata))
    task = _FoldTask(roles.workbook, problem, split, request.options.threshold)
    if request.grid is None:
        return ValidationResult(split, parallel.run_ordered(task, folds, split.seed, "Fold"))
    grid_area, grid_values = request.grid
    output_roles = (RoleName.PREDICTION, RoleName.NEXT_STATE, RoleName.STOP)
    outputs = [area for name in output_roles for area in roles.get_areas(name)]
    validate_grid_cell(calculator, problem, grid_area.first_cell, outputs)
    tasks = [
        replace(task, assignments=[(grid_area, Values.full((1, 1), value))])
        for value in grid_values
    ]
    return select_best_value(grid_area.first_cell, grid_values, tasks, folds, split)
