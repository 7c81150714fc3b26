"""Diagnostics of a likelihood: the tests against its null model, and the coefficients' effects."""

import math
from collections.abc import Sequence
from dataclasses import replace

from sheetml.stats.diagnostics.binomial import (
    compute_effects,
    find_binomial_rows,
    run_hosmer_lemeshow_test,
)
from sheetml.stats.diagnostics.linear_predictors import LinearPredictors, find_linear_predictors
from sheetml.stats.diagnostics.null_model import fit_null_model
from sheetml.stats.diagnostics.results import CoefficientDiagnostics, Diagnostics, HypothesisTest
from sheetml.stats.evaluation.predictions import Predictions
from sheetml.stats.inference.covariance import InformationMatrix
from sheetml.stats.inference.estimates import Estimate


def diagnose_likelihood(
    information: InformationMatrix, estimates: Sequence[Estimate], train: Predictions | None
) -> Diagnostics:
    """Diagnose a log-likelihood. `train` has the predictions for its rows, if they are known."""
    fitted, info, (block,) = information.fitted, information.objective_info, information.blocks
    assert info
    if not len(fitted.used_records):
        return Diagnostics()
    log_likelihood = info.compute_log_likelihood(float(fitted.evaluation.evaluate(fitted.loss)[0]))
    rows = find_binomial_rows(fitted, info, train, log_likelihood)
    diagnostics = Diagnostics(
        hosmer_lemeshow_test=run_hosmer_lemeshow_test(rows, block.rank) if rows else None
    )
    if (predictors := find_linear_predictors(fitted, info.frequency_weights)) is None:
        return diagnostics
    # Two outcomes have no spread or shape. A variable outside the predictor, such as the b of
    # b·(x − m), is a further slope, so the predictor alone gives neither effects nor a null model.
    is_estimated = [estimate.interval is not None for estimate in estimates]
    if rows and not predictors.is_coefficient[is_estimated].all():
        return diagnostics
    if predictors.find_nonlinear_slopes()[is_estimated].any():
        return diagnostics
    diagnostics = _add_null_model(diagnostics, information, predictors, log_likelihood)
    if not predictors.is_single_index:
        return diagnostics
    effects = [CoefficientDiagnostics()] * len(estimates)
    if rows:
        effects = compute_effects(predictors, rows, info.scale, estimates)
    vifs = predictors.design.compute_vifs().tolist()
    coefficients = {
        estimate.cell: replace(effect, vif=None if math.isnan(vif) else vif)
        for estimate, effect, vif in zip(estimates, effects, vifs, strict=True)
    }
    return replace(diagnostics, coefficients=coefficients)


def _add_null_model(
    diagnostics: Diagnostics,
    information: InformationMatrix,
    predictors: LinearPredictors,
    log_likelihood: float,
) -> Diagnostics:
    info, (block,) = information.objective_info, information.blocks
    assert info
    if not predictors.design.is_varying.any():
        return diagnostics
    if (null_model := fit_null_model(predictors, block, info.scale)) is None:
        return diagnostics
    null_log_likelihood = info.compute_log_likelihood(null_model.loss)
    degrees_of_freedom = block.rank - null_model.parameter_count
    test = None
    if null_model.is_nested and degrees_of_freedom > 0:
        statistic = max(2 * (log_likelihood - null_log_likelihood), 0.0)
        test = HypothesisTest(statistic, degrees_of_freedom)
    # The ratio of two log-densities would depend on the unit of the observed values.
    has_ratio = info.is_discrete and null_log_likelihood < 0
    return replace(
        diagnostics,
        has_intercept=null_model.is_nested if predictors.is_single_index else None,
        null_log_likelihood=null_log_likelihood,
        likelihood_ratio_test=test,
        pseudo_r2=1 - log_likelihood / null_log_likelihood if has_ratio else None,
    )
