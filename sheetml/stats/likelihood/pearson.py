"""Identify Pearson's chi-square, whose residuals have a known variance."""

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff import Evaluation
from sheetml.autodiff.graph import Numbers, topological_sort
from sheetml.autodiff.rules import elementwise as ops
from sheetml.stats.fitted_model import FittedModel
from sheetml.stats.likelihood.objective_info import LossKind, ObjectiveInfo, are_integers

# A chi-square is -2 times a log-likelihood.
CHI_SQUARE_SCALE = 0.5
# Counts are not taken as Poisson or binomial if their chi-square is this far into either tail.
DISPERSION_SIGNIFICANCE = 1e-3
# The variance function is estimated from two nearby points, which costs several digits.
VARIANCE_TOLERANCE = 1e-6
MIN_RELATIVE_CHANGE = 1e-7
# The tolerance for a third point's distance from that line, relative to `VARIANCE_TOLERANCE`.
LINEARITY_TOLERANCE_FACTOR = 1e-3


def identify_pearson_chi_square(fitted: FittedModel) -> ObjectiveInfo | None:
    """Identify terms of the form c·(O-E)²/E, or that over 1-E/n, for counts O and a constant c."""
    residuals = fitted.residuals
    observed = residuals.observed
    difference_nodes = {difference.node for difference in residuals.differences}
    has_fitted_weights = any(
        node.op is ops.divide and node.inputs[1].constant is None
        for node in topological_sort([residuals.node], difference_nodes)
    )
    if observed is None or not has_fitted_weights or observed.min() < 0:
        return None
    if (factor := _find_constant_factor(fitted, observed)) is None:
        return None
    description = _describe_objective(fitted, factor)
    statistic = float(np.sum(fitted.evaluation.evaluate(residuals.node) ** 2)) / factor
    degrees_of_freedom = int(residuals.is_observation.sum() - (~fitted.is_at_bound).sum())
    # Integers without a fixed total may be rounded measurements, or overdispersed counts.
    if residuals.fixed_total_labels is None and is_dispersion_implausible(
        statistic, degrees_of_freedom
    ):
        return ObjectiveInfo(
            LossKind.SQUARES,
            f"{description} At {statistic:.4g} on {degrees_of_freedom:,} degrees of freedom, the "
            "observed values do not vary as counts do, so the variance is estimated from the "
            "residuals.",
        )
    description += " The observed values are taken as counts, so each residual has a variance of 1."
    return ObjectiveInfo(LossKind.CHI_SQUARE, description, CHI_SQUARE_SCALE / factor)


def is_dispersion_implausible(statistic: Numbers, degrees_of_freedom: Numbers) -> Numbers:
    """Test whether `statistic` lies in either extreme tail of the chi-square distribution."""
    from scipy.special import chdtr

    return np.abs(chdtr(degrees_of_freedom, statistic) - 0.5) > 0.5 - DISPERSION_SIGNIFICANCE


def _describe_objective(fitted: FittedModel, factor: float) -> str:
    if fitted.tape.is_transformed:
        return "The objective is a function of Pearson's chi-square."
    sign = "minus " if fitted.sign < 0 else ""
    multiple = "" if np.isclose(factor, 1) else f"{factor:.6g} times "
    return f"The objective is {sign}{multiple}Pearson's chi-square."


def _find_constant_factor(fitted: FittedModel, observed: Array) -> float | None:
    """Find c. For each row, the ratio (O-E)²/(E·term) is linear in E, with the intercept 1/c.

    The line is fitted through two values of the variables, and checked at a third.
    """

    def compute_expected_and_ratio(evaluation: Evaluation) -> tuple[Array, Array]:
        expected = fitted.residuals.compute_predictions(evaluation)
        standard_deviations = (observed - expected) / evaluation.evaluate(fitted.residuals.node)
        return expected, standard_deviations**2 / expected

    expected_1, ratio_1 = compute_expected_and_ratio(fitted.perturbed_points[0])
    expected_2, ratio_2 = compute_expected_and_ratio(fitted.evaluation)
    expected_3, ratio_3 = compute_expected_and_ratio(fitted.perturbed_points[1])
    derivatives = (ratio_2 - ratio_1) / (expected_2 - expected_1)
    is_usable = np.isfinite(derivatives)
    is_usable &= np.abs(expected_2 - expected_1) > MIN_RELATIVE_CHANGE * expected_1
    is_usable &= np.abs(observed - expected_2) > MIN_RELATIVE_CHANGE * expected_2
    intercepts = (ratio_1 - derivatives * expected_1)[is_usable]
    deviations = (ratio_3 - ratio_1 - derivatives * (expected_3 - expected_1))[is_usable]
    tolerances = VARIANCE_TOLERANCE * intercepts
    is_linear = (np.abs(deviations) < LINEARITY_TOLERANCE_FACTOR * tolerances).all()
    # The ratio is constant for Poisson counts, and decreases for binomial ones.
    is_increasing = ((derivatives * expected_1)[is_usable] > tolerances).any()
    if len(intercepts) < 2 or not is_linear or is_increasing:
        return None
    if are_integers(observed):
        is_uniform = np.ptp(intercepts) < tolerances.min()
        return 1 / float(np.median(intercepts)) if is_uniform else None
    # Observed proportions, as in n·(proportion-p)²/p. If the implied counts have a common divisor,
    # n may be a multiple of the sample size.
    counts = observed[is_usable] / intercepts
    rounded = np.rint(counts).astype(np.int64)
    are_counts = np.allclose(counts, rounded, rtol=VARIANCE_TOLERANCE, atol=0)
    return 1.0 if are_counts and np.gcd.reduce(rounded) == 1 else None
