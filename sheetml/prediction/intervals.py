"""Confidence intervals for a prediction's mean, and prediction intervals for a new observation.

Both come from the delta method, on the exact Jacobian of the row formulas.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff import Evaluation, Node, Trace, as_node, create_inputs
from sheetml.autodiff.forward_mode import to_dense
from sheetml.autodiff.graph import topological_sort
from sheetml.autodiff.rules.elementwise import Elementwise
from sheetml.engine import trace_outputs
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Values
from sheetml.optimize import Problem
from sheetml.prediction.row_model import Outcome, RowModel
from sheetml.prediction.scoring import ScoringSheet
from sheetml.stats import RegressionPredictions, Statistics
from sheetml.stats.evaluation.predictions import are_numbers, to_numbers_or_nan
from sheetml.stats.inference.covariance import CovarianceBlock
from sheetml.stats.likelihood.objective_info import LossKind

# As a fraction of the prediction.
_PROBE_RESIDUAL = 1e-7
# The workbook's coefficients may be a little short of the optimum, as Solver leaves them.
_SUM_TOLERANCE = 2e-3


class Limits(NamedTuple):
    """(row_count,) arrays, with NaN where a limit does not exist."""

    lower: Array
    upper: Array


class Bands(NamedTuple):
    """`prediction` is None unless the fit is least squares, and the rows' weights are known."""

    mean: Array
    confidence: Limits
    prediction: Limits | None


class _Spread(NamedTuple):
    """(row_count,) arrays. `block_variances` has the residual variance of each row's fit."""

    mean_variances: Array
    block_variances: Array
    critical_values: Array


@dataclass(frozen=True)
class Uncertainty:
    """The covariance of the variables of `problem`, and the coverage `level` of its intervals.

    `residual_variance` is that of a least-squares fit whose observations all have the same.
    """

    problem: Problem
    blocks: Sequence[CovarianceBlock]
    kind: str | None
    residual_variance: float | None
    level: float

    @classmethod
    def from_statistics(cls, problem: Problem, statistics: Statistics) -> Uncertainty:
        """Raise `SheetmlError` with the reason if the fit has no standard errors."""
        if not statistics.covariance_blocks:
            reason = " ".join(statistics.notes) or (
                "The objective is neither a sum of squares nor a likelihood."
            )
            raise SheetmlError(f"Intervals need the coefficients' standard errors. {reason}")
        variance = _find_residual_variance(statistics)
        return cls(
            problem, statistics.covariance_blocks, statistics.kind, variance, statistics.level
        )

    @property
    def is_likelihood(self) -> bool:
        return self.kind == LossKind.LIKELIHOOD


def _find_residual_variance(statistics: Statistics) -> float | None:
    """Return the fit's residual variance, if it is that of observed minus predicted values.

    It is not if the sheet scales each residual before squaring it.
    """
    metrics = statistics.likelihood_metrics
    rows = statistics.pairing.train if statistics.pairing else None
    if "residual_std_error" not in metrics or not isinstance(rows, RegressionPredictions):
        return None
    variance = metrics["residual_std_error"] ** 2
    sum_of_squares = np.square(rows.observed - rows.predicted).sum()
    expected = variance * metrics["degrees_of_freedom"]
    return variance if np.isclose(sum_of_squares, expected, _SUM_TOLERANCE, 0) else None


def compute_curve_bands(
    model: RowModel, uncertainty: Uncertainty, inputs: Mapping[Area, Values]
) -> Bands:
    """Compute the bands at new rows, given the values of each of `model.required_inputs`."""
    row_count = next(iter(inputs.values())).size
    loss = model.outcome.loss if model.can_compute_loss(inputs) else None
    sheet = ScoringSheet(model, filter(None, [model.outcome.score, loss]), row_count)
    sheet.set_inputs(inputs)
    return compute_bands(sheet, uncertainty)


def compute_bands(sheet: ScoringSheet, uncertainty: Uncertainty) -> Bands:
    """Compute the bands of the model's score in the rows of `sheet`."""
    outcome = sheet.model.outcome
    if outcome.untransformed is None:
        return _compute_delta_bands(sheet, uncertainty, outcome)
    bands = _compute_delta_bands(sheet, uncertainty, outcome.untransformed)
    source, result = map(sheet.layout.get_area, (outcome.untransformed.score, outcome.score))

    def transform_values(numbers: Array) -> Array:
        assignment = source, Values(numbers.reshape(-1, 1))
        (values,) = trace_outputs(sheet.calculator, [assignment], [result]).outputs
        return to_numbers_or_nan(values).ravel()

    mean = transform_values(bands.mean)

    def transform_limits(limits: Limits) -> Limits:
        """A row in which the transformation is not monotonic has no limits."""
        lower, upper = map(transform_values, limits)
        is_decreasing = (lower > mean) | (upper < mean)
        is_invalid = is_decreasing & ((lower < mean) | (upper > mean))
        lower, upper = np.where(is_decreasing, (upper, lower), (lower, upper))
        return Limits(np.where(is_invalid, np.nan, lower), np.where(is_invalid, np.nan, upper))

    prediction = transform_limits(bands.prediction) if bands.prediction else None
    return Bands(mean, transform_limits(bands.confidence), prediction)


def _compute_delta_bands(sheet: ScoringSheet, uncertainty: Uncertainty, outcome: Outcome) -> Bands:
    problem = uncertainty.problem
    x = np.concatenate([sheet.calculator.read(area).numbers.ravel() for area in problem.areas])
    with Trace():
        variables = create_inputs(x)
        area = sheet.layout.get_area(outcome.score)
        (values,) = trace_outputs(sheet.calculator, problem.build_assignments(variables), [area])[0]
        output = as_node(values.numbers.reshape(-1))
    evaluation = Evaluation(variables.node, x)
    with np.errstate(all="ignore"):
        mean = evaluation.evaluate(output)
        jacobian = to_dense(evaluation.compute_jacobian(output))
        spread = _compute_spread(jacobian, uncertainty)
        half_widths = spread.critical_values * np.sqrt(spread.mean_variances)
        confidence = Limits(mean - half_widths, mean + half_widths)
        if uncertainty.is_likelihood:
            confidence = (
                _transform_limits(evaluation, output, jacobian, uncertainty, spread) or confidence
            )
        if uncertainty.is_likelihood and outcome.probabilities:
            confidence = Limits(confidence.lower.clip(0, 1), confidence.upper.clip(0, 1))
        noise_variances = _compute_noise_variances(sheet, uncertainty, outcome, mean, spread)
        if noise_variances is None:
            return Bands(mean, confidence, None)
        half_widths = spread.critical_values * np.sqrt(spread.mean_variances + noise_variances)
    return Bands(mean, confidence, Limits(mean - half_widths, mean + half_widths))


def _compute_spread(jacobian: Array, uncertainty: Uncertainty) -> _Spread:
    """Compute the variances from the (row_count, variables) `jacobian`.

    Of several independent fits, a row takes the residual variance and the degrees of freedom of
    the one that contributes most to its variance.
    """
    from scipy.special import stdtrit

    blocks = uncertainty.blocks
    errors = [
        block.compute_standard_errors(jacobian[:, block.variable_indices]) for block in blocks
    ]
    contributions = np.square(errors)
    block_indices = np.nan_to_num(contributions).argmax(axis=0)
    degrees_of_freedom = [block.degrees_of_freedom for block in blocks]
    critical_values = -stdtrit(degrees_of_freedom, (1 - uncertainty.level) / 2)
    return _Spread(
        contributions.sum(axis=0),
        np.array([block.variance for block in blocks])[block_indices],
        critical_values[block_indices],
    )


def _compute_noise_variances(
    sheet: ScoringSheet, uncertainty: Uncertainty, outcome: Outcome, mean: Array, spread: _Spread
) -> Array | None:
    """Compute the variance of a new observation in each row, or None if it is not known.

    In a weighted fit, a row's weight is what its loss formula gives for a small residual, divided
    by the square of that residual.
    """
    if outcome.is_paired and uncertainty.residual_variance is not None:
        return np.full(len(mean), uncertainty.residual_variance)
    if outcome.replicates and _has_unweighted_replicates(sheet.model, outcome, uncertainty.blocks):
        return spread.block_variances
    loss, observed = outcome.loss, outcome.observed
    if uncertainty.kind != LossKind.SQUARES or not (loss and observed):
        return None
    if loss not in sheet.columns or observed not in sheet.columns:
        return None
    form = _find_loss_form(sheet.model.read_column(loss), uncertainty.blocks)
    if form is None:
        return None
    residuals = _PROBE_RESIDUAL * np.where(mean == 0, 1, np.abs(mean))
    assignment = sheet.layout.get_area(observed), Values((mean + residuals).reshape(-1, 1))
    (terms,) = trace_outputs(sheet.calculator, [assignment], [sheet.layout.get_area(loss)]).outputs
    power, factor = form
    variances: Array = (
        spread.block_variances * residuals**2 / (factor * terms.numbers.ravel() ** power)
    )
    return variances


def _compute_sum_of_squares(blocks: Sequence[CovarianceBlock]) -> float:
    fits = {(block.variance, block.degrees_of_freedom) for block in blocks}
    return sum(variance * degrees_of_freedom for variance, degrees_of_freedom in fits)


def _has_unweighted_replicates(
    model: RowModel, outcome: Outcome, blocks: Sequence[CovarianceBlock]
) -> bool:
    """Test whether the replicates' squared residuals add up to the fitted sum of squares."""
    predicted = model.read_column(outcome.prediction)
    total = 0.0
    for observed in map(model.read_column, outcome.replicates):
        residuals = observed.numbers - predicted.numbers
        total += np.square(residuals[are_numbers(observed) & are_numbers(predicted)]).sum()
    return bool(np.isclose(total, _compute_sum_of_squares(blocks), _SUM_TOLERANCE, 0))


def _find_loss_form(terms: Values, blocks: Sequence[CovarianceBlock]) -> tuple[int, float] | None:
    """Find the power and the factor that turn the column `terms` into the fitted sum of squares.

    There are none if the objective applies weights that are not in that column.
    """
    numbers = terms.numbers[are_numbers(terms)]
    sum_of_squares = _compute_sum_of_squares(blocks)
    # Signed terms are not squares, although at an optimum relative residuals sum to their squares.
    powers = (2,) if (numbers < 0).any() else (1, 2)
    for power, factor in product(powers, (1, 1 / 2, 1 / len(numbers))):
        if np.isclose(factor * (numbers**power).sum(), sum_of_squares, _SUM_TOLERANCE, 0):
            return power, factor
    return None


def _transform_limits(
    evaluation: Evaluation, output: Node, jacobian: Array, uncertainty: Uncertainty, spread: _Spread
) -> Limits | None:
    """Apply the inverse link to the linear predictor's limits, as for a generalized linear model.

    For each row, the coefficients move to the point of their confidence ellipsoid at which the
    linearized prediction is extreme. Returns None unless `output` is an elementwise function of
    linear predictors.
    """
    links = [node for node in topological_sort([output]) if not node.is_affine]
    predictors = {
        source
        for node in links
        for source in node.inputs
        if source.is_affine and source.constant is None
    }
    is_elementwise = all(isinstance(node.op, Elementwise) for node in links)
    if not links or not is_elementwise or any(node.size != output.size for node in predictors):
        return None
    directions = np.zeros_like(jacobian)
    for block in uncertainty.blocks:
        factor, indices = block.covariance_factor, block.variable_indices
        directions[:, indices] = jacobian[:, indices] @ factor @ factor.T
    step_sizes = spread.critical_values / np.sqrt(spread.mean_variances)
    step_sizes[spread.mean_variances == 0] = 0
    shifts = {}
    for node in predictors:
        predictor_jacobian = to_dense(evaluation.compute_jacobian(node))
        shifts[node] = step_sizes * np.einsum("ij,ij->i", predictor_jacobian, directions)
    limits = []
    for sign in (-1, 1):
        shifted = evaluation.with_inputs(evaluation.x)
        for node, shift in shifts.items():
            shifted = shifted.with_parameter(node, evaluation.evaluate(node) + sign * shift)
        limits.append(shifted.evaluate(output))
    mean = evaluation.evaluate(output)
    is_monotonic = not ((limits[0] > mean) | (limits[1] < mean)).any()
    return Limits(*limits) if is_monotonic else None
