"""Compute all statistics of one fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from sheetml.array_types import Array
from sheetml.engine import Calculator
from sheetml.optimize import Solution
from sheetml.stats.diagnostics.influence import Influence, compute_influence
from sheetml.stats.diagnostics.results import Diagnostics
from sheetml.stats.evaluation.column_pairing import ColumnPairing, find_pairing, pair_outcome_ranges
from sheetml.stats.evaluation.metrics import Metrics
from sheetml.stats.evaluation.predictions import Predictions
from sheetml.stats.fitted_model import FittedModel
from sheetml.stats.inference.covariance import CovarianceBlock, InformationMatrix
from sheetml.stats.inference.delta_method import DeltaMethod
from sheetml.stats.inference.estimates import (
    Estimate,
    compute_coefficient_estimates,
    compute_correlations,
    compute_likelihood_metrics,
)
from sheetml.stats.inference.row_dependence import RowGroups, find_row_groups
from sheetml.stats.inference.sandwich import compute_sandwich_covariance
from sheetml.stats.likelihood.identification import (
    UnknownObjective,
    describe_unknown_objective,
    identify_objective,
)
from sheetml.stats.likelihood.objective_info import ObjectiveInfo
from sheetml.stats.options import StatisticsRequest
from sheetml.stats.row_terms import RowTerms, compute_row_terms

# The modules that refit are imported on demand, to keep the startup of a default fit short.
if TYPE_CHECKING:
    from sheetml.stats.evaluation.cross_validation import ValidationResult

MAX_CORRELATION_VARIABLES = 50
# With more variables, inverting one dense Hessian takes longer than the fit.
MAX_HESSIAN_VARIABLES = 2000
MAX_LEAST_SQUARES_VARIABLES = 10_000
MAX_DIAGNOSED_VARIABLES = 1000

type CovarianceType = Literal["classical", "robust", "clustered"]


@dataclass(frozen=True)
class Statistics:
    """The statistics of a fit. `notes` state the assumptions, or why standard errors are missing.

    `kind` is the value of a `LossKind`. `estimates` has one entry for each variable, or is empty.
    `derived_estimates` are those of the cells in --interval. `row_terms` and `influence` are
    indexed by record.
    """

    level: float
    kind: str | None = None
    covariance_type: CovarianceType | None = None
    notes: Sequence[str] = ()
    estimates: Sequence[Estimate] = ()
    derived_estimates: Sequence[Estimate] = ()
    correlations: Array | None = None
    covariance_blocks: Sequence[CovarianceBlock] = ()
    likelihood_metrics: Metrics = field(default_factory=dict)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    row_terms: RowTerms | None = None
    influence: Influence | None = None
    pairing: ColumnPairing | None = None
    bootstrap_estimates: Array | None = None  # (resamples, variables)
    validation: ValidationResult | None = None

    @property
    def has_content(self) -> bool:
        return bool(self.notes or self.derived_estimates or self.pairing or self.validation)

    def get_predictions(self) -> dict[str, Predictions]:
        """Get the predictions by set of rows: "train", "test", and "cv" or "holdout"."""
        row_sets: dict[str, Predictions | None] = {}
        if self.pairing:
            row_sets |= {"train": self.pairing.train, "test": self.pairing.test}
        if self.validation:
            row_sets[self.validation.name] = self.validation.predictions
        return {name: predictions for name, predictions in row_sets.items() if predictions}

    def get_metrics(self) -> dict[str, Metrics]:
        """Get the metrics, with the same keys as in `get_predictions`."""
        return self._metrics

    @cached_property
    def _metrics(self) -> dict[str, Metrics]:
        metrics = {name: rows.compute_metrics() for name, rows in self.get_predictions().items()}
        if self.validation:
            metrics[self.validation.name] = self.validation.compute_metrics()
        return metrics


def is_estimation_problem(solution: Solution) -> bool:
    """Test whether rows may be observations, as they are not in a linear program or goal seek."""
    return not solution.is_linear and solution.problem.sense != "reach"


def compute_statistics(
    calculator: Calculator, solution: Solution, request: StatisticsRequest
) -> Statistics:
    """Compute the default statistics and those in `request`. `calculator` must hold `solution`."""
    options, ranges = request.options, request.outcome_ranges
    if solution.problem.objective is None:
        pairing = pair_outcome_ranges(calculator, ranges, options.threshold) if ranges else None
        return Statistics(options.level, pairing=pairing)
    if not (is_estimation_problem(solution) or request.is_explicit or ranges):
        return Statistics(options.level, row_terms=compute_row_terms(calculator, solution.problem))
    with np.errstate(all="ignore"):
        return _compute_model_statistics(FittedModel(calculator, solution), request)


def _compute_model_statistics(fitted: FittedModel, request: StatisticsRequest) -> Statistics:
    options, ranges = request.options, request.outcome_ranges
    identification = identify_objective(fitted, options.objective_is)
    info = identification if isinstance(identification, ObjectiveInfo) else None
    statistics = Statistics(
        options.level,
        kind=info.kind.value if info else None,
        row_terms=fitted.tape.evaluate_terms(),
        pairing=find_pairing(fitted, info, ranges, options.threshold)
        if request.has_metrics
        else None,
    )
    delta_method = DeltaMethod(fitted, request.interval_areas) if request.interval_areas else None
    statistics, blocks = _add_standard_errors(statistics, fitted, identification, request)
    if delta_method:
        derived_estimates = delta_method.compute_estimates(blocks, options.level)
        statistics = replace(statistics, derived_estimates=derived_estimates)
    if options.bootstrap:
        statistics = _add_bootstrap(
            statistics, fitted, info, delta_method, options.bootstrap, request.seed
        )
    if request.split:
        from sheetml.stats.evaluation.cross_validation import cross_validate

        validation = cross_validate(fitted, info, request.split, ranges, options.threshold)
        statistics = replace(statistics, validation=validation)
    return statistics


def _add_standard_errors(
    statistics: Statistics,
    fitted: FittedModel,
    identification: ObjectiveInfo | UnknownObjective,
    request: StatisticsRequest,
) -> tuple[Statistics, Sequence[CovarianceBlock]]:
    """Add the estimates and all that follows from the covariance, which is also returned.

    If standard errors would be invalid, add only a note that says why.
    """

    def add_failure_note(reason: str) -> tuple[Statistics, Sequence[CovarianceBlock]]:
        return replace(statistics, notes=[f"No standard errors. {reason}"]), ()

    options = request.options
    is_optimal = fitted.solution.verdict.status == "optimal" and fitted.problem.sense != "reach"
    # The sandwich estimator needs no scale, but does not correct the bias of a penalty.
    needs_scale = fitted.is_penalized or not (options.robust or request.cluster_area)
    if isinstance(identification, UnknownObjective) and needs_scale:
        is_statistical = identification is not UnknownObjective.NOT_STATISTICAL
        if not is_statistical and not request.needs_standard_errors:
            return statistics, ()
        if is_optimal or not is_statistical:
            return add_failure_note(describe_unknown_objective(fitted, identification))
    if reason := find_unsupported_reason(fitted, is_optimal):
        return add_failure_note(reason)
    info = identification if isinstance(identification, ObjectiveInfo) else None
    information = InformationMatrix(fitted, info)
    if not information.blocks:
        return add_failure_note("The objective's derivatives are not finite at the fitted point.")
    if all(block.degrees_of_freedom < 1 for block in information.blocks):
        return add_failure_note("There are no more observations than coefficients.")

    groups = find_row_groups(fitted, info)
    covariance_type, blocks = _compute_covariance(information, groups, request)
    estimates = compute_coefficient_estimates(fitted, blocks, options.level)
    if options.profile and info:
        from sheetml.stats.inference.profile_likelihood import add_profile_intervals

        estimates = add_profile_intervals(information, estimates, options.level)
    has_correlations = 1 < len(estimates) <= MAX_CORRELATION_VARIABLES
    train = statistics.pairing.train if statistics.pairing else None
    statistics = replace(
        statistics,
        covariance_type=covariance_type,
        notes=_list_assumptions(information, groups, request),
        estimates=estimates,
        covariance_blocks=blocks,
        correlations=compute_correlations(blocks, estimates) if has_correlations else None,
        likelihood_metrics=compute_likelihood_metrics(information) if info else {},
        diagnostics=_compute_diagnostics(information, blocks, estimates, train),
        influence=compute_influence(information, train, options.influence, groups),
    )
    return statistics, blocks


def _compute_diagnostics(
    information: InformationMatrix,
    blocks: Sequence[CovarianceBlock],
    estimates: Sequence[Estimate],
    train: Predictions | None,
) -> Diagnostics:
    """Compute the standard regression output that applies to the objective's kind."""
    if information.objective_info is None or len(estimates) > MAX_DIAGNOSED_VARIABLES:
        return Diagnostics()
    if information.is_least_squares:
        from sheetml.stats.diagnostics.least_squares import diagnose_least_squares

        return diagnose_least_squares(information, blocks)
    from sheetml.stats.diagnostics.likelihood import diagnose_likelihood

    return diagnose_likelihood(information, estimates, train)


def find_unsupported_reason(fitted: FittedModel, is_optimal: bool) -> str | None:
    """Find why the solution has no valid information matrix, whatever the objective's kind."""
    are_squares = fitted.loss_terms.are_squares
    if any(variable.is_integer for variable in fitted.solution.variables):
        return "The problem has integer variables."
    # A kink inside a squared residual, as in a broken-stick regression, is harmless.
    is_continuous_squares = are_squares and not fitted.structure.discontinuities
    if not (is_continuous_squares or fitted.is_locally_smooth):
        return "The objective is not differentiable here, so it has no Hessian; try --bootstrap."
    if not is_optimal:
        return "They hold only at an optimum, and this point is not confirmed as one."
    max_variables = MAX_LEAST_SQUARES_VARIABLES if are_squares else MAX_HESSIAN_VARIABLES
    if fitted.x.size > max_variables:
        return f"They are computed for at most {max_variables:,} variables."
    return None


def _compute_covariance(
    information: InformationMatrix, groups: RowGroups | None, request: StatisticsRequest
) -> tuple[CovarianceType, list[CovarianceBlock]]:
    if request.cluster_area:
        clusters = information.fitted.read_group_labels(request.cluster_area, "--cluster-by")
        return "clustered", compute_sandwich_covariance(information, clusters, groups)
    if request.options.robust:
        return "robust", compute_sandwich_covariance(information, None, groups)
    return "classical", information.blocks


def _list_assumptions(
    information: InformationMatrix, groups: RowGroups | None, request: StatisticsRequest
) -> list[str]:
    """List the notes on how the standard errors were computed, and on what had to be omitted."""
    info, blocks, options = information.objective_info, information.blocks, request.options
    notes = [info.description] if info else []
    if len({block.variance for block in blocks}) > 1:
        notes.append(f"Each of the {len(blocks):,} independent fits has a variance of its own.")
    if request.cluster_area:
        notes.append(f"The errors are clustered by {request.cluster_area}.")
    elif options.robust:
        notes.append(f"The errors are robust ({'HC1' if information.is_least_squares else 'HC0'}).")
        if groups and groups.has_enough_groups:
            notes.append(f"Rows that share a total count as one of {groups.count:,} groups.")
    if options.influence and groups and not groups.has_enough_groups:
        notes.append(f"The objective has no influence by row, as {groups.describe_shortage()}.")
    if options.profile and not info:
        notes.append("Profile intervals need --objective-is.")
    return notes


def _add_bootstrap(
    statistics: Statistics,
    fitted: FittedModel,
    info: ObjectiveInfo | None,
    delta_method: DeltaMethod | None,
    resample_count: int,
    seed: int,
) -> Statistics:
    from sheetml.stats.inference.bootstrap import add_percentile_intervals, run_bootstrap

    groups = find_row_groups(fitted, info)
    frequency_weights = info.frequency_weights if info else None
    replicates = run_bootstrap(fitted, frequency_weights, groups, resample_count, seed)
    units = "groups of rows that share a total" if groups and groups.has_enough_groups else "rows"
    note = f"The bootstrap gives percentiles of {len(replicates):,} resamples of the {units}"
    if failure_count := resample_count - len(replicates):
        note += f"; {failure_count:,} more had no optimum, so its intervals may be too narrow"
    estimates = statistics.estimates or [
        Estimate(variable.cell, variable.value) for variable in fitted.solution.variables
    ]
    derived_estimates = statistics.derived_estimates
    if delta_method:
        derived_replicates = np.array([delta_method.evaluate(x) for x in replicates])
        derived_replicates = derived_replicates.reshape(-1, len(delta_method.cells))
        derived_estimates = add_percentile_intervals(
            derived_estimates, derived_replicates, statistics.level
        )
    return replace(
        statistics,
        notes=[*statistics.notes, f"{note}."],
        estimates=add_percentile_intervals(estimates, replicates, statistics.level),
        derived_estimates=derived_estimates,
        bootstrap_estimates=replicates,
    )
