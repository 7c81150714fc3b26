"""Diagnostics of a sum of squares: adjusted R², the F test and ANOVA, and tests of the residuals.

The definitions are those of statsmodels' OLS and WLS. Without an intercept, the total sum of
squares of a linear model is taken about 0, as it is in Excel's LINEST.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.autodiff.forward_mode import Matrix
from sheetml.stats.diagnostics.design import Design, find_origin
from sheetml.stats.diagnostics.results import (
    AnovaRow,
    CoefficientDiagnostics,
    Diagnostics,
    HypothesisTest,
)
from sheetml.stats.fitted_model import FittedModel
from sheetml.stats.inference.covariance import CovarianceBlock, InformationMatrix
from sheetml.stats.inference.estimates import has_pooled_variance
from sheetml.stats.likelihood.objective_info import are_weights_equal
from sheetml.stats.row_columns import find_scale_factor

# Residuals below this fraction of the observed values are rounding errors.
EXACT_FIT_TOLERANCE = 1e-13
# A vector lies in the span of the design if less than this fraction of its norm is outside it.
SPAN_TOLERANCE = 1e-6
# Residuals are linear if they follow their Jacobian to this fraction of their change.
LINEARITY_TOLERANCE = 1e-9
# With one degree of freedom, the design alone determines the pattern of the residuals.
MIN_RESIDUAL_DEGREES_OF_FREEDOM = 2
NORMAL_KURTOSIS = 3


def diagnose_least_squares(
    information: InformationMatrix, blocks: Sequence[CovarianceBlock]
) -> Diagnostics:
    """Diagnose a sum of squares. `blocks` has the reported covariance, which may be robust."""
    fitted = information.fitted
    if (
        not has_pooled_variance(information.blocks)
        or fitted.residuals.fixed_total_labels is not None
    ):
        return Diagnostics()
    if len(fitted.residuals.constant_rows.terms):
        # The tape has neither the signs of these rows' residuals nor their observed values.
        return Diagnostics()
    rows = np.flatnonzero(information.is_observation)
    residuals = information.score_weights[rows]
    degrees_of_freedom = len(rows) - sum(block.rank for block in blocks)
    if degrees_of_freedom < 1:
        return Diagnostics()
    root_weights = fitted.residuals.root_weights
    diagnostics, is_exact_fit = Diagnostics(), not residuals.any()
    if root_weights is not None and (observed := fitted.residuals.observed) is not None:
        observed_norm = np.linalg.norm((root_weights * observed)[rows])
        is_exact_fit = bool(np.linalg.norm(residuals) <= EXACT_FIT_TOLERANCE * observed_norm)
        if _is_linear(information):
            diagnostics = _analyze_variance(information, blocks, rows, root_weights[rows])
        # The ANOVA's total omits what fixed coefficients explain, which R² includes.
        if diagnostics.has_intercept is not False:
            total = _sum_centered_squares((root_weights * observed)[rows], root_weights[rows])
            ratio = residuals @ residuals / degrees_of_freedom / (total / (len(rows) - 1))
            diagnostics = replace(diagnostics, adjusted_r2=float(1 - ratio) if total else None)
    if is_exact_fit:
        anova = tuple(replace(row, f_test=None) for row in diagnostics.anova)
        return replace(diagnostics, f_test=None, anova=anova)
    if degrees_of_freedom < MIN_RESIDUAL_DEGREES_OF_FREEDOM:
        return diagnostics
    return replace(
        diagnostics,
        durbin_watson=_compute_durbin_watson(residuals, information.record_indices[rows]),
        jarque_bera_test=_test_normality(residuals),
    )


def _is_linear(information: InformationMatrix) -> bool:
    """Test whether the residuals are affine in the variables, even if the formulas hide it."""
    fitted = information.fitted
    if fitted.residuals.node.is_affine:
        return True
    if not fitted.structure.is_smooth:
        return False
    perturbed = fitted.perturbed_points[0]
    changes = perturbed.evaluate(fitted.residuals.node) - information.score_weights
    deviations = changes - information.jacobian @ (perturbed.x - fitted.x)
    return bool(np.linalg.norm(deviations) <= LINEARITY_TOLERANCE * np.linalg.norm(changes))


def _sum_centered_squares(weighted_values: Array, root_weights: Array) -> float:
    """Sum the squares of `weighted_values` about their weighted mean."""
    mean = weighted_values @ root_weights / (root_weights @ root_weights)
    deviations = weighted_values - mean * root_weights
    return float(deviations @ deviations)


def _analyze_variance(
    information: InformationMatrix,
    blocks: Sequence[CovarianceBlock],
    rows: Index,
    root_weights: Array,
) -> Diagnostics:
    """Compare a linear model with its intercept alone. `root_weights` are those of `rows`."""
    fitted = information.fitted
    jacobian = information.jacobian
    if len(rows) < jacobian.shape[0]:
        jacobian = jacobian[rows]
    design = Design.from_matrices([jacobian * (1 / root_weights[:, None])], ~fitted.is_at_bound)
    coefficients = {
        cell: CoefficientDiagnostics(vif)
        for cell, vif in zip(fitted.problem.cells, design.compute_vifs().tolist(), strict=True)
        if not np.isnan(vif)
    }
    # The columns of `jacobian @ factor` are an orthonormal basis of the fitted values.
    factor = _stack_factors(blocks, [block.inverse_factor for block in blocks])
    intercept = factor.T @ (jacobian.T @ root_weights)
    outside_norm = np.linalg.norm(root_weights - jacobian @ (factor @ intercept))
    has_intercept = bool(outside_norm <= SPAN_TOLERANCE * np.linalg.norm(root_weights))
    diagnostics = Diagnostics(has_intercept, coefficients)
    if (origin := find_origin(fitted)) is None:
        return diagnostics

    residuals, effects = information.score_weights[rows], jacobian @ (fitted.x - origin)
    if has_intercept:
        effects -= root_weights * (effects @ root_weights / (root_weights @ root_weights))
    unit = _find_unit_weight(fitted, root_weights**2, information.record_indices[rows])
    model_sum, residual_sum = float(effects @ effects) / unit, float(residuals @ residuals) / unit
    model_degrees, residual_degrees = factor.shape[1] - has_intercept, len(rows) - factor.shape[1]
    total_sum, total_degrees = model_sum + residual_sum, model_degrees + residual_degrees
    if not (model_degrees and total_sum):
        return diagnostics
    model_square, residual_square = model_sum / model_degrees, residual_sum / residual_degrees
    f_test = classical_test = None
    if residual_square:
        f_test = classical_test = HypothesisTest(
            model_square / residual_square, model_degrees, residual_degrees
        )
    if blocks is not information.blocks:
        f_test = _test_effects(
            blocks, jacobian, factor, effects, intercept if has_intercept else None
        )
    return replace(
        diagnostics,
        adjusted_r2=1 - residual_square / (total_sum / total_degrees),
        f_test=f_test,
        anova=(
            AnovaRow("Regression", model_degrees, model_sum, model_square, classical_test),
            AnovaRow("Residual", residual_degrees, residual_sum, residual_square),
            AnovaRow("Total", total_degrees, total_sum),
        ),
    )


def _stack_factors(blocks: Sequence[CovarianceBlock], factors: Sequence[Array]) -> Array:
    """Combine one of `factors` for each of `blocks` into a matrix with a row for each variable."""
    from scipy.linalg import block_diag

    variable_indices = np.concatenate([block.variable_indices for block in blocks])
    stacked: Array = block_diag(*factors)[np.argsort(variable_indices)]
    return stacked


def _test_effects(
    blocks: Sequence[CovarianceBlock],
    jacobian: Matrix,
    factor: Array,
    effects: Array,
    intercept: Array | None,
) -> HypothesisTest | None:
    """Apply Wald's test, with the covariance in `blocks`, to the fitted values `effects`.

    It works in the orthonormal basis `jacobian @ factor`, in which `intercept` is not tested.
    """
    from scipy.linalg import null_space

    contrasts = factor if intercept is None else factor @ null_space(intercept[None])
    covariance_factor = _stack_factors(blocks, [block.covariance_factor for block in blocks])
    contrast_factor = contrasts.T @ (jacobian.T @ (jacobian @ covariance_factor))
    if not np.isfinite(contrast_factor).all():
        return None
    estimates = contrasts.T @ (jacobian.T @ effects)
    standardized, _, rank, _ = np.linalg.lstsq(contrast_factor, estimates, rcond=SPAN_TOLERANCE)
    # With fewer clusters than coefficients, some contrasts have no estimated variance.
    if rank < len(estimates):
        return None
    residual_degrees = len(effects) - factor.shape[1]
    degrees_of_freedom = min(residual_degrees, *(block.degrees_of_freedom for block in blocks))
    statistic = float(standardized @ standardized) / len(estimates)
    return HypothesisTest(statistic, len(estimates), degrees_of_freedom)


def _find_unit_weight(fitted: FittedModel, weights: Array, records: Index) -> float:
    """Find the factor, such as the 1/n of a mean, by which the objective scales the `weights`."""
    if are_weights_equal(weights):
        return float(weights[0])
    columns = fitted.used_columns.data_columns if fitted.used_columns and records.min() >= 0 else ()
    factors = (find_scale_factor(weights, column.get_numbers(records)) for column in columns)
    return next(filter(None, factors), 1.0)


def _compute_durbin_watson(residuals: Array, records: Index) -> float | None:
    """Compute the statistic in the order of `records`; None unless each has one residual."""
    order = np.argsort(records, kind="stable")
    if records.min() < 0 or not np.diff(records[order]).all():
        return None
    steps = np.diff(residuals[order])
    return float(steps @ steps / (residuals @ residuals))


def _test_normality(residuals: Array) -> HypothesisTest | None:
    """Apply the Jarque-Bera test to the skewness and the kurtosis of `residuals`."""
    if not (deviation := residuals.std()):
        return None
    standardized = (residuals - residuals.mean()) / deviation
    squares = standardized**2
    skewness, kurtosis = (squares * standardized).mean(), (squares**2).mean()
    statistic = len(residuals) / 6 * (skewness**2 + (kurtosis - NORMAL_KURTOSIS) ** 2 / 4)
    return HypothesisTest(float(statistic), 2)
