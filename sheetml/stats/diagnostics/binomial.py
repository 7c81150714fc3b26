"""Diagnostics of a model of two outcomes: odds ratios, marginal effects and Hosmer-Lemeshow."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, xlog1py, xlogy

from sheetml.array_types import Array, Index
from sheetml.autodiff import as_node
from sheetml.autodiff.forward_mode import to_dense
from sheetml.autodiff.reverse_mode import compute_vjp
from sheetml.stats.diagnostics.linear_predictors import LinearPredictors
from sheetml.stats.diagnostics.results import CoefficientDiagnostics, HypothesisTest
from sheetml.stats.evaluation.predictions import BinaryPredictions, Predictions
from sheetml.stats.fitted_model import FittedModel
from sheetml.stats.inference.estimates import Estimate
from sheetml.stats.likelihood.objective_info import ObjectiveInfo, are_integers
from sheetml.stats.row_columns import RecordColumn, find_scale_factor, sample_evenly

HOSMER_LEMESHOW_GROUP_COUNT = 10
# The test's degrees of freedom are the number of groups minus this.
HOSMER_LEMESHOW_LOST_DEGREES = 2
LIKELIHOOD_TOLERANCE = 1e-6
MAX_CANDIDATE_COLUMNS = 8
LINK_TOLERANCE = 1e-7
# Design columns are compared with data columns on this many rows, by the cosine of their angle.
SAMPLE_SIZE = 2000
MIN_PARALLEL_COSINE = 1 - 1e-9


class BinomialRows(NamedTuple):
    """The outcomes and the fitted probability of success of each used record."""

    trials: Array
    successes: Array
    probabilities: Array

    def compute_log_likelihood(self) -> float:
        trials, successes, probabilities = self
        terms = xlogy(successes, probabilities) + xlog1py(trials - successes, -probabilities)
        return float(terms.sum())

    def sum_log_binomial_coefficients(self) -> float:
        trials, successes, _ = self
        terms = betaln(successes + 1, trials - successes + 1) + np.log1p(trials)
        return -float(terms.sum())


def find_binomial_rows(
    fitted: FittedModel, info: ObjectiveInfo, train: Predictions | None, log_likelihood: float
) -> BinomialRows | None:
    """Find outcomes and probabilities that give the sheet's likelihood, with or without COMBIN."""
    for rows in _iter_candidate_rows(fitted, info, train):
        omitted_terms = log_likelihood - rows.compute_log_likelihood()
        tolerance = LIKELIHOOD_TOLERANCE * abs(log_likelihood)
        if abs(omitted_terms) <= tolerance:
            return rows
        if abs(omitted_terms - rows.sum_log_binomial_coefficients()) <= tolerance:
            return rows
    return None


def _iter_candidate_rows(
    fitted: FittedModel, info: ObjectiveInfo, train: Predictions | None
) -> Iterator[BinomialRows]:
    used = fitted.used_records
    trials = np.ones(len(used)) if info.counts is None else info.counts[used]
    if isinstance(train, BinaryPredictions) and not info.is_grouped:
        is_used = np.isin(train.record_indices, used, kind="table")
        if np.array_equal(train.record_indices[is_used], used):
            yield BinomialRows(trials, trials * train.observed[is_used], train.predicted[is_used])
    elif info.is_discrete and (columns := fitted.used_columns):
        probabilities = _select_columns(columns.dependent_columns, used, _are_probabilities)
        counts = _select_columns(columns.data_columns, used, _are_counts) if probabilities else []
        trial_counts = (
            [trials] if info.is_grouped else [column for column in counts if column.all()]
        )
        for probability, successes, totals in product(probabilities, counts, trial_counts):
            if successes is not totals and (successes <= totals).all():
                yield BinomialRows(totals, successes, probability)


def _select_columns(
    columns: Sequence[RecordColumn], records: Index, predicate: Callable[[Array], bool]
) -> list[Array]:
    """Select in sheet order, in which successes usually precede failures, which would match too."""
    ordered = sorted(columns, key=lambda column: column.area)
    matches = filter(predicate, (column.get_numbers(records) for column in ordered))
    return list(islice(matches, MAX_CANDIDATE_COLUMNS))


def _are_probabilities(numbers: Array) -> bool:
    return bool(numbers.min() >= 0 and numbers.max() <= 1)


def _are_counts(numbers: Array) -> bool:
    return bool(numbers.min() >= 0) and are_integers(numbers)


def run_hosmer_lemeshow_test(rows: BinomialRows, parameter_count: int) -> HypothesisTest | None:
    """Compare observed and expected counts in ten groups of equal size, by fitted probability.

    Equal probabilities stay in one group, so that the order of the rows does not matter.
    """
    order = np.argsort(rows.probabilities)
    trials, successes, probabilities = (array[order] for array in rows)
    run_ends = np.append(np.flatnonzero(np.diff(probabilities)), len(order) - 1)
    # With as many parameters as distinct probabilities, the model reproduces each rate.
    if len(run_ends) <= parameter_count:
        return None
    cumulative_trials = trials.cumsum()
    group_size, remainder = divmod(cumulative_trials[-1], HOSMER_LEMESHOW_GROUP_COUNT)
    group_numbers = np.arange(1, HOSMER_LEMESHOW_GROUP_COUNT + 1)
    boundaries = group_numbers * group_size + np.minimum(group_numbers, remainder)
    ends = run_ends[np.unique(np.searchsorted(cumulative_trials[run_ends], boundaries))]
    starts = np.append(0, ends[:-1] + 1)
    sizes, observed, expected = (
        np.add.reduceat(array, starts) for array in (trials, successes, trials * probabilities)
    )
    variances = expected * (1 - expected / sizes)
    statistic = np.nansum((observed - expected) ** 2 / variances)
    degrees_of_freedom = len(ends) - HOSMER_LEMESHOW_LOST_DEGREES
    return HypothesisTest(float(statistic), degrees_of_freedom) if degrees_of_freedom > 0 else None


def compute_effects(
    predictors: LinearPredictors, rows: BinomialRows, scale: float, estimates: Sequence[Estimate]
) -> list[CoefficientDiagnostics]:
    """Compute each variable's average marginal effect and, for a logit, its odds ratio.

    Both follow from the derivative of minus the log-likelihood by the predictor η, which is
    (n·p − y)·(dp/dη)/(p·(1 − p)) for any link. For a logit it is a constant times n·p − y.
    """
    fitted, (predictor,) = predictors.fitted, predictors.nodes
    gradient = as_node(compute_vjp(fitted.loss, np.ones(1), [predictor.node])[0])
    elements = predictor.find_elements(fitted.used_records)[:, 0]
    scores = scale * fitted.evaluation.evaluate(gradient)[elements]
    trials, successes, probabilities = rows
    errors = trials * probabilities - successes
    logit_slope = find_scale_factor(scores, errors, LINK_TOLERANCE)
    logit_slopes = logit_slope or np.nan_to_num(scores / errors, posinf=0, neginf=0)
    mean_slope = float(
        np.average(logit_slopes * probabilities * (1 - probabilities), weights=trials)
    )
    signs = _find_column_signs(predictors)
    effects = []
    for index, estimate in enumerate(estimates):
        if not (predictors.is_coefficient[index] and estimate.interval):
            effects.append(CoefficientDiagnostics())
            continue
        odds_ratio = interval = marginal_effect = None
        if logit_slope:
            log_odds = signs[index] * logit_slope * np.array([estimate.value, *estimate.interval])
            odds_ratio, *endpoints = np.exp(log_odds).tolist()
            interval = min(endpoints), max(endpoints)
        if predictors.design.is_varying[index]:
            marginal_effect = float(signs[index]) * mean_slope * estimate.value
        effects.append(CoefficientDiagnostics(None, odds_ratio, interval, marginal_effect))
    return effects


def _find_column_signs(predictors: LinearPredictors) -> Array:
    """Find -1 for each design column that is a negated data column, as in EXP(-a-b*x), else 1.

    A design column that no data column holds takes the sign of the intercept.
    """
    fitted, design = predictors.fitted, predictors.design
    constant_means = design.means[0, predictors.is_coefficient & ~design.is_varying]
    signs = np.full(fitted.x.size, -1.0 if constant_means.sum() < 0 else 1.0)
    if not (fitted.used_columns and fitted.used_columns.data_columns):
        return signs
    sample: Index = sample_evenly(np.arange(len(fitted.used_records)), SAMPLE_SIZE)
    records = fitted.used_records[sample]
    data = np.array([column.get_numbers(records) for column in fitted.used_columns.data_columns])
    matrix = to_dense(predictors.matrices[0][sample])
    norms = np.outer(np.linalg.norm(data, axis=1), np.linalg.norm(matrix, axis=0))
    cosines = data @ matrix / norms
    signs[(cosines < -MIN_PARALLEL_COSINE).any(axis=0)] = -1
    signs[(cosines > MIN_PARALLEL_COSINE).any(axis=0)] = 1
    return signs
