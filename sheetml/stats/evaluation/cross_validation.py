"""Holdout and k-fold cross-validation, and a grid search for one cell's value."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sheetml import parallel
from sheetml.array_types import Index
from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Cell, Scalar, Values
from sheetml.layout import DataRange, find_data_range
from sheetml.optimize import Problem, find_connected_components, solve
from sheetml.stats.evaluation.column_pairing import OutcomeRanges, find_pairing
from sheetml.stats.evaluation.fold_fit import FoldFitter
from sheetml.stats.evaluation.folds import Fold, ValidationSplit
from sheetml.stats.evaluation.metrics import Metrics
from sheetml.stats.evaluation.predictions import Predictions, RegressionPredictions, are_numbers
from sheetml.stats.fitted_model import FittedModel
from sheetml.stats.inference.row_dependence import find_shared_total_labels
from sheetml.stats.likelihood.identification import identify_objective
from sheetml.stats.likelihood.objective_info import ObjectiveInfo

MIN_ROW_COUNT = 3
# A first window with fewer rows would fit little but its noise.
MIN_ROWS_PER_VARIABLE = 1.5
CV_GROUPS_OPTION = "--cv-groups"


@dataclass(frozen=True)
class FoldResult:
    """`objective` sums the held-out rows' terms, as the sheet with all rows defines them."""

    record_indices: Index
    objective: float | None
    predictions: Predictions | None
    is_optimal: bool

    def compute_metrics(self) -> Metrics:
        return _compute_held_out_metrics(self.predictions, [self])


@dataclass(frozen=True)
class GridTrial:
    value: Scalar
    score: float


@dataclass(frozen=True)
class GridSearchResult:
    """`value` is that of the trial with the best score by the metric `metric_name`."""

    cell: Cell
    value: Scalar
    metric_name: str
    trials: Sequence[GridTrial]


@dataclass(frozen=True)
class ValidationResult:
    split: ValidationSplit
    folds: Sequence[FoldResult]
    grid_search_result: GridSearchResult | None = None

    @property
    def name(self) -> str:
        return "cv" if self.split.fold_count else "holdout"

    def describe(self) -> str:
        """Describe folds that are not drawn from single rows at random; else return ""."""
        split, sentences = self.split, []
        if split.is_time_ordered:
            row_count = sum(len(fold.record_indices) for fold in self.folds)
            sentences.append(
                f"The last {row_count:,} rows are held out in time order, each predicted by a fit "
                "to earlier rows only."
            )
        if split.group_area:
            sentences.append(f"Rows with the same {split.group_area} are held out together.")
        elif split.is_grouped:
            sentences.append("Rows that share a total, as in a choice set, are held out together.")
        return " ".join(sentences)

    @cached_property
    def predictions(self) -> Predictions | None:
        """The out-of-fold predictions of all folds, if every fold has some."""
        by_fold = [fold.predictions for fold in self.folds if fold.predictions]
        return by_fold[0].concatenate(by_fold[1:]) if len(by_fold) == len(self.folds) else None

    def compute_metrics(self) -> Metrics:
        return _compute_held_out_metrics(self.predictions, self.folds)


def _compute_held_out_metrics(
    predictions: Predictions | None, folds: Sequence[FoldResult]
) -> Metrics:
    metrics = predictions.compute_metrics() if predictions else {}
    if objectives := [fold.objective for fold in folds if fold.objective is not None]:
        metrics["objective"] = sum(objectives)
    return metrics


@dataclass(frozen=True)
class _FoldTask:
    """Fits and scores one fold.

    `first_record` is the record index of the first data row. `scoring_values` are entered after
    the fit and before scoring.
    """

    fitter: FoldFitter
    split: ValidationSplit
    first_record: int
    info: ObjectiveInfo | None
    ranges: OutcomeRanges | None
    threshold: float | None
    scoring_values: Sequence[tuple[Area, Values]] = ()

    def get_excluded_rows(self, fold: Fold) -> Index:
        """Get the data rows to delete. The end of a series includes its rows without a term."""
        rows = fold.excluded - self.first_record
        if self.split.is_time_ordered and not self.split.is_grouped:
            return np.arange(rows[0], self.fitter.data.row_count)
        return rows

    def __call__(self, fold: Fold, seed: int) -> FoldResult:
        held_out = fold.held_out
        with np.errstate(all="ignore"):
            options = self.split.get_refit_options(seed)
            calculator, is_optimal = self.fitter.fit_excluding(
                self.get_excluded_rows(fold), options
            )
            calculator.set_values(self.scoring_values)
            fitted = FittedModel(calculator, self.fitter.solution)
            objective = math.nan
            if fitted.tape.terms:
                objective = float(fitted.evaluation.evaluate(fitted.tape.terms)[held_out].sum())
            pairing = find_pairing(fitted, self.info, self.ranges, self.threshold)
        # In the copy with all rows, the held-out rows are among the training rows.
        predictions = None
        if pairing and pairing.train:
            is_held_out = np.isin(pairing.train.record_indices, held_out)
            predictions = pairing.train.select(is_held_out) if is_held_out.any() else None
        if math.isnan(objective) and predictions is None and _has_error_objective(fitted):
            raise SheetmlError(
                "The formulas of the held-out rows give errors when they read only training rows.",
                "Give a group that the training rows lack a default value, as with IFERROR.",
            )
        return FoldResult(held_out, objective, predictions, is_optimal)


def _has_error_objective(fitted: FittedModel) -> bool:
    assert fitted.problem.objective
    return not are_numbers(fitted.calculator.read(fitted.problem.objective.area)).all()


def cross_validate(
    fitted: FittedModel,
    info: ObjectiveInfo | None,
    split: ValidationSplit,
    ranges: OutcomeRanges | None,
    threshold: float | None,
) -> ValidationResult:
    task, folds = _plan_folds(fitted, info, split, ranges, threshold)
    return ValidationResult(task.split, parallel.run_ordered(task, folds, split.seed, "Fold"))


def _plan_folds(
    fitted: FittedModel,
    info: ObjectiveInfo | None,
    split: ValidationSplit,
    ranges: OutcomeRanges | None,
    threshold: float | None,
) -> tuple[_FoldTask, list[Fold]]:
    """Create the task and the folds of record indices, in time order or grouped where needed."""
    data = _find_data_rows(fitted)
    axis = fitted.tape.axis
    assert axis
    if row_area := next((area for area in data.aligned_areas if area.intersect(axis.cells)), None):
        first_record = axis.get_span(row_area)[0] - axis.get_span(axis.cells)[0]
    else:
        first_record = int(fitted.filled_records[0])
    data_records = np.arange(max(first_record, 0), min(first_record + data.row_count, axis.count))
    is_series = data.has_recurrence or fitted.is_recurrent
    total_labels = None if is_series else find_shared_total_labels(fitted, data_records)
    records, group_labels = _group_records(fitted, data_records, total_labels, split.group_area)
    split = replace(
        split,
        is_time_ordered=split.is_time_ordered or (is_series and not split.group_area),
        is_grouped=group_labels is not None,
    )
    pairing = find_pairing(fitted, info, ranges, threshold)
    class_codes = None
    if pairing and pairing.train and not isinstance(pairing.train, RegressionPredictions):
        # The extra last entry receives the rows whose record index is -1.
        record_codes = np.full(axis.count + 1, -1)
        record_codes[pairing.train.record_indices] = pairing.train.observed
        class_codes = record_codes[records]
    fitter = FoldFitter(
        fitted.calculator.workbook,
        fitted.solution,
        data,
        is_time_ordered=split.is_time_ordered,
        has_group_totals=total_labels is not None,
    )
    task = _FoldTask(fitter, split, first_record, info, ranges, threshold)
    *short_plans, last_plan = split.iter_fold_plans(records, group_labels, class_codes)
    for plan in short_plans:
        training_count = len(records) - len(plan[0].excluded)
        has_enough_rows = training_count >= MIN_ROWS_PER_VARIABLE * fitted.x.size
        if has_enough_rows and fitter.can_exclude(task.get_excluded_rows(plan[0])):
            return task, plan
    return task, last_plan


def _find_data_rows(fitted: FittedModel) -> DataRange:
    """Find the data rows, or raise SheetmlError if some of them cannot be deleted for a refit."""
    problem = fitted.problem
    assert problem.objective
    prefix = f"Rows cannot be held out of {problem.objective}, as"
    if fitted.tape.axis is None or len(fitted.used_records) < MIN_ROW_COUNT:
        raise SheetmlError(f"{prefix} it is not a sum over data rows.")
    data = find_data_range(fitted.calculator, [problem.objective.area], problem.areas)
    if any(rows.intersect(area) for rows in data.aligned_areas for area in problem.areas):
        raise SheetmlError(f"{prefix} each row has variables of its own.")
    return data


def _group_records(
    fitted: FittedModel, data_records: Index, total_labels: Index | None, group_area: Area | None
) -> tuple[Index, Index | None]:
    """Select the records to split, and label the groups that must stay together, if there are any.

    `total_labels` is aligned with `data_records`. A record without a term of its own, such as an
    alternative that was not chosen, goes with the records that share its total.
    """
    is_used = np.isin(data_records, fitted.used_records)
    used = data_records[is_used]
    memberships = []
    if total_labels is not None:
        memberships.append((total_labels, np.arange(len(data_records))))
    if group_area:
        user_labels = fitted.read_group_labels(group_area, CV_GROUPS_OPTION)
        memberships.append((user_labels[used], np.flatnonzero(is_used)))
    if not memberships:
        return used, None
    labels = find_connected_components(len(data_records), memberships)
    has_term = np.isin(labels, labels[is_used])
    return data_records[has_term], labels[has_term]


def run_grid_search(
    calculator: Calculator,
    problem: Problem,
    cell: Cell,
    values: Sequence[Scalar],
    split: ValidationSplit,
    ranges: OutcomeRanges | None,
    threshold: float | None,
) -> ValidationResult:
    """Validate each of `values` in `cell`, and return the best. `calculator` is unchanged."""
    assert problem.objective
    validate_grid_cell(calculator, problem, cell, [problem.objective.area])
    candidates = [Values.full((1, 1), value) for value in values]
    # A reference fit determines the rows and the folds. A value of 0 might remove terms from it.
    reference_value = next((value for value in candidates if value.numbers.any()), candidates[0])
    reference_values = [(cell.area, reference_value)]
    reference = Calculator(calculator.workbook.copy())
    reference.set_values(reference_values)
    solution = solve(reference, problem, split.get_refit_options(split.seed))
    if not solution.verdict.has_solution:
        raise SheetmlError(solution.verdict.reason)
    with np.errstate(all="ignore"):
        fitted = FittedModel(reference, solution)
        identification = identify_objective(fitted, None)
        info = identification if isinstance(identification, ObjectiveInfo) else None
        task, folds = _plan_folds(fitted, info, split, ranges, threshold)
    # A cell that only weights the sum over the rows, as an SVM's cost does, must not scale scores.
    if not _affects_areas(calculator, cell, task.fitter.data.aligned_areas):
        task = replace(task, scoring_values=reference_values)
    tasks = (replace(task, fitter=task.fitter.with_value(cell.area, value)) for value in candidates)
    return select_best_value(cell, values, tasks, folds, task.split, fitted.sign)


def _affects_areas(calculator: Calculator, cell: Cell, areas: Sequence[Area]) -> bool:
    graph = calculator.graph
    return not graph.find_dependents([cell.area]).isdisjoint(graph.find_precedents(areas))


def validate_grid_cell(
    calculator: Calculator, problem: Problem, cell: Cell, outputs: Sequence[Area]
) -> None:
    """Raise SheetmlError unless `cell` is a hyperparameter on which `outputs` depend."""
    if not _affects_areas(calculator, cell, outputs):
        raise SheetmlError(f"{outputs[0]} does not depend on {cell}, so there is no choice.")
    if cell in problem.cells:
        raise SheetmlError(f"{cell} is a variable of the fit.", "Choose a cell such as a penalty.")


def select_best_value(
    cell: Cell,
    values: Sequence[Scalar],
    tasks: Iterable[Callable[[Fold, int], FoldResult]],
    folds: Sequence[Fold],
    split: ValidationSplit,
    objective_sign: float = 1.0,
) -> ValidationResult:
    """Run each value's task on all `folds`, and return the best result; the first wins a tie.

    `objective_sign` is 1 if a lower objective is better, and -1 otherwise.
    """
    results = [
        ValidationResult(split, parallel.run_ordered(task, folds, split.seed, f"{value}, fold"))
        for value, task in zip(values, tasks, strict=True)
    ]
    all_metrics = [result.compute_metrics() for result in results]
    # In order of preference, each with the sign that makes lower values better.
    signs = {"log_loss": 1.0, "mse": 1.0, "accuracy": -1.0, "objective": objective_sign}
    metric_name = next(name for name in signs if all(name in metrics for metrics in all_metrics))
    scores = [metrics[metric_name] for metrics in all_metrics]
    best = int(np.nan_to_num(signs[metric_name] * np.array(scores), nan=np.inf).argmin())
    trials = list(map(GridTrial, values, scores, strict=True))
    search_result = GridSearchResult(cell, values[best], metric_name, trials)
    return replace(results[best], grid_search_result=search_result)
