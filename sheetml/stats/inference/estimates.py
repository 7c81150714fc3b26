"""Coefficient estimates with their standard errors, t intervals and Wald tests; AIC and BIC."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array
from sheetml.grid import Cell
from sheetml.optimize import Interval
from sheetml.stats.fitted_model import FittedModel
from sheetml.stats.inference.covariance import CovarianceBlock, InformationMatrix
from sheetml.stats.likelihood.objective_info import (
    LossKind,
    are_weights_equal,
    get_positive_weights,
)

# Equality constraints fix a variable whose scaled row of the inverse factor is below this.
FIXED_VARIABLE_TOLERANCE = 1e-10


class MissingErrorReason(StrEnum):
    """Why one estimate has no standard error although others do. The values are shown to users."""

    NONE = ""
    NOT_IDENTIFIED = "not identified"
    AT_BOUND = "at a bound"
    ACTIVE_CONSTRAINT = "in an active constraint"
    DEPENDS_ON_CONSTRAINED = "depends on a constrained coefficient"
    ZERO_GRADIENT = "zero gradient"


@dataclass(frozen=True)
class Estimate:
    """The fitted value of `cell` and its uncertainty. `statistic` and `p_value` test against 0."""

    cell: Cell
    value: float
    std_error: float | None = None
    degrees_of_freedom: float = math.inf
    interval: Interval | None = None
    missing_reason: MissingErrorReason = MissingErrorReason.NONE
    profile_interval: Interval | None = None
    bootstrap_interval: Interval | None = None
    bootstrap_std_error: float | None = None

    @property
    def statistic(self) -> float | None:
        return self.value / self.std_error if self.std_error else None

    @cached_property
    def p_value(self) -> float | None:
        if self.statistic is None:
            return None
        from scipy.special import stdtr

        return 2 * float(stdtr(self.degrees_of_freedom, -abs(self.statistic)))


def compute_critical_value(level: float, degrees_of_freedom: float) -> float:
    """Compute the half-width, in standard errors, of a t interval with coverage `level`."""
    from scipy.special import stdtrit

    return -float(stdtrit(degrees_of_freedom, (1 - level) / 2))


def create_estimate(
    cell: Cell, value: float, std_error: float, degrees_of_freedom: float, level: float
) -> Estimate:
    """Create an estimate with its t interval. A `std_error` of NaN means "not identified"."""
    if math.isnan(std_error):
        return Estimate(cell, value, missing_reason=MissingErrorReason.NOT_IDENTIFIED)
    half_width = compute_critical_value(level, degrees_of_freedom) * std_error
    interval = value - half_width, value + half_width
    return Estimate(cell, value, std_error, degrees_of_freedom, interval)


def find_constrained_variables(fitted: FittedModel) -> dict[int, MissingErrorReason]:
    """Find, by index, the variables that a bound or an active inequality restricts."""
    jacobian, is_equality = fitted.active_constraints
    in_inequality = np.flatnonzero(jacobian[~is_equality].any(axis=0)).tolist()
    at_bound = np.flatnonzero(fitted.is_at_bound).tolist()
    reasons = dict.fromkeys(in_inequality, MissingErrorReason.ACTIVE_CONSTRAINT)
    return reasons | dict.fromkeys(at_bound, MissingErrorReason.AT_BOUND)


def compute_coefficient_estimates(
    fitted: FittedModel, blocks: Sequence[CovarianceBlock], level: float
) -> list[Estimate]:
    """Compute one estimate for each variable, with an interval of coverage `level`."""
    cells, values = fitted.problem.cells, fitted.x.tolist()
    missing_reasons = find_constrained_variables(fitted)
    estimates = {}
    for block in blocks:
        indices = block.variable_indices.tolist()
        std_errors = block.compute_standard_errors(np.eye(len(indices))).tolist()
        scaled_factor = np.abs(block.inverse_factor * block.scales[:, None])
        free_mask = scaled_factor.max(axis=1, initial=0) > FIXED_VARIABLE_TOLERANCE
        for index, std_error, is_free in zip(indices, std_errors, free_mask, strict=True):
            cell, value = cells[index], values[index]
            if not is_free and not math.isnan(std_error):
                missing_reasons.setdefault(index, MissingErrorReason.ACTIVE_CONSTRAINT)
            if index in missing_reasons:
                estimate = Estimate(cell, value, missing_reason=missing_reasons[index])
            else:
                estimate = create_estimate(cell, value, std_error, block.degrees_of_freedom, level)
            estimates[index] = estimate
    return [estimates[index] for index in range(len(cells))]


def compute_correlations(blocks: Sequence[CovarianceBlock], estimates: Sequence[Estimate]) -> Array:
    """Compute the correlation matrix, with NaN for a coefficient that has no standard error."""
    covariance = np.zeros((len(estimates), len(estimates)))
    for block in blocks:
        entries = np.ix_(block.variable_indices, block.variable_indices)
        covariance[entries] = block.covariance_factor @ block.covariance_factor.T
    std_errors = np.array([estimate.std_error or math.nan for estimate in estimates])
    correlations: Array = covariance / (std_errors * std_errors[:, None])
    return correlations.clip(-1, 1)


def compute_likelihood_metrics(information: InformationMatrix) -> dict[str, float]:
    """Compute the number of observations, the log-likelihood, AIC and BIC.

    As in statsmodels, a residual variance is not counted as a parameter.
    """
    fitted, info = information.fitted, information.objective_info
    assert info
    rank = sum(block.rank for block in information.blocks)
    residual_metrics: dict[str, float] = {}
    if info.kind is LossKind.SQUARES:
        observation_count, log_likelihood, std_error = _compute_normal_likelihood(information, rank)
        if std_error is not None:
            residual_metrics["residual_std_error"] = std_error
    else:
        loss = float(fitted.evaluation.evaluate(fitted.loss)[0])
        log_likelihood = info.compute_log_likelihood(loss)
        if info.kind is LossKind.CHI_SQUARE:
            observation_count = information.count_observations()
        else:
            observation_count = info.observation_count or math.nan
    criteria = compute_information_criteria(log_likelihood, observation_count, rank)
    return {
        "observations": observation_count,
        "degrees_of_freedom": observation_count - rank,
        **residual_metrics,
        "log_likelihood": log_likelihood,
        "aic": criteria["aic"],
        "bic": criteria["bic"],
    }


def compute_information_criteria(
    log_likelihood: float, observation_count: float, parameter_count: int
) -> dict[str, float]:
    """Compute AIC, BIC, and AICc, which is AIC with the correction for small samples."""
    aic = 2 * parameter_count - 2 * log_likelihood
    spare_count = observation_count - parameter_count - 1
    correction = 2 * parameter_count * (parameter_count + 1)
    return {
        "aic": aic,
        "aicc": aic + correction / spare_count if spare_count > 0 else math.nan,
        "bic": parameter_count * math.log(observation_count) - 2 * log_likelihood,
    }


class _NormalLikelihood(NamedTuple):
    """`residual_std_error` is None unless all observations have the same variance."""

    observation_count: float
    log_likelihood: float
    residual_std_error: float | None


def _compute_normal_likelihood(information: InformationMatrix, rank: int) -> _NormalLikelihood:
    """Compute the likelihood of a sum of squares, as that of normal errors at their ML variance."""
    blocks = information.blocks
    is_pooled = has_pooled_variance(blocks)
    # Each distinct variance, as a block that has it and the rank of all blocks that share it.
    groups = [(blocks[0], rank)] if is_pooled else [(block, block.rank) for block in blocks]
    total_count = sum(block.degrees_of_freedom + group_rank for block, group_rank in groups)
    weights = get_positive_weights(information.fitted)
    if (root_weights := information.fitted.residuals.root_weights) is not None:
        # These include the weights inside the squares, as in ((y-f)/sd)^2.
        weights = root_weights[information.is_observation & (root_weights != 0)] ** 2
    log_likelihood = float(np.log(weights).mean()) * total_count / 2
    for block, group_rank in groups:
        count = block.degrees_of_freedom + group_rank
        ml_variance = block.variance * block.degrees_of_freedom / count
        log_likelihood -= count / 2 * float(np.log(2 * np.pi * ml_variance) + 1)
    is_homoscedastic = is_pooled and are_weights_equal(weights)
    std_error = math.sqrt(blocks[0].variance / weights[0]) if is_homoscedastic else None
    return _NormalLikelihood(total_count, log_likelihood, std_error)


def has_pooled_variance(blocks: Sequence[CovarianceBlock]) -> bool:
    return len({(block.variance, block.degrees_of_freedom) for block in blocks}) == 1
