"""Fit the null model of a likelihood: the same formulas, with each linear predictor constant.

Offsets stay, and ancillary parameters such as a standard deviation are estimated again. The tape is
rewritten in the few parameters that remain, and minimized by scipy's trust-region Newton method.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space, orth
from scipy.optimize import minimize

from sheetml.array_types import Array
from sheetml.autodiff import Evaluation, Node, Numbers, Tracer, build_gradient
from sheetml.autodiff.forward_mode import to_dense
from sheetml.autodiff.transforms.rewrite import rewrite_graph
from sheetml.stats.diagnostics.design import find_origin
from sheetml.stats.diagnostics.linear_predictors import LinearPredictors
from sheetml.stats.inference.covariance import (
    HESSIAN_RANK_TOLERANCE,
    NULL_SPACE_TOLERANCE,
    CovarianceBlock,
)

MAX_ITERATIONS = 50
# The parameters are in units of about one standard error, and the loss is a log-likelihood.
GRADIENT_TOLERANCE = 1e-4
# The most that a further Newton step may add to the log-likelihood.
MAX_REMAINING_GAIN = 1e-6
# A direction shifts the predictor if its mean exceeds this fraction of its terms' means.
INTERCEPT_TOLERANCE = 1e-8


class NullModel(NamedTuple):
    """`loss` is in the units of the fitted loss, with `parameter_count` identified parameters.

    The null model of a GLM has an intercept even if the GLM has none. It is then not `is_nested`.
    """

    loss: float
    parameter_count: int
    is_nested: bool


def fit_null_model(
    predictors: LinearPredictors, block: CovarianceBlock, scale: float
) -> NullModel | None:
    """Fit the null model; None if it has no regular optimum.

    `block` is the fitted model's covariance, and `scale` turns its loss into a log-likelihood.
    """
    fitted, design = predictors.fitted, predictors.design
    if (origin := find_origin(fitted)) is None or not np.isfinite(design.means).all():
        return None
    directions = _restrict_to_constraints(predictors, design.find_constant_directions())
    # Start with each predictor at its mean, and the ancillary parameters at their estimates.
    moments = np.vstack([design.means, np.eye(fitted.x.size)[~predictors.is_coefficient]])
    weights = np.linalg.lstsq(moments @ directions, moments @ (fitted.x - origin))[0]
    x_start = origin + directions @ weights
    coefficient_means = design.means * predictors.is_coefficient
    shift_tolerances = INTERCEPT_TOLERANCE * (np.abs(coefficient_means) @ np.abs(directions))
    has_intercept = (np.abs(coefficient_means @ directions) > shift_tolerances).any()
    is_nested = bool(has_intercept) or not predictors.is_single_index
    directions = _remove_flat_directions(directions, block)
    parameter_count = directions.shape[1] + (not is_nested)
    if not parameter_count:
        loss = float(fitted.evaluation.with_inputs(x_start).evaluate(fitted.loss)[0])
        return NullModel(loss, 0, is_nested) if math.isfinite(loss) else None

    parameters = Tracer(Node(parameter_count))
    x = x_start + np.pad(directions, ((0, 0), (0, int(not is_nested)))) @ parameters
    levels = coefficient_means @ x
    if not is_nested:
        # The standard error of the mean predictor is a suitable unit for the added intercept.
        unit = float(np.linalg.norm(coefficient_means @ block.inverse_factor)) or 1.0
        levels = levels + (coefficient_means @ (fitted.x - x_start) + unit * parameters[-1:])
    null_loss = _replace_predictors(predictors, x, levels)
    min_loss = _minimize_loss(null_loss, parameters, scale, len(fitted.used_records))
    return None if min_loss is None else NullModel(min_loss, parameter_count, is_nested)


def _restrict_to_constraints(predictors: LinearPredictors, directions: Array) -> Array:
    """Find the combinations of `directions` that keep the active constraints and bounds."""
    fitted = predictors.fitted
    bound_normals = np.eye(fitted.x.size)[fitted.is_at_bound]
    normals = np.vstack([fitted.active_constraints.jacobian, bound_normals])
    if not (normals.size and directions.size):
        return directions
    restricted: Array = directions @ null_space(normals @ directions)
    return restricted


def _remove_flat_directions(directions: Array, block: CovarianceBlock) -> Array:
    """Keep the identifiable part of `directions`, in units of about one standard error."""
    if not directions.size:
        return directions
    scaled = directions * block.scales[:, None]
    basis = orth(scaled / np.linalg.norm(scaled, axis=0))
    identified = basis - block.null_space @ (block.null_space.T @ basis)
    _, singular_values, right_vectors = np.linalg.svd(identified, full_matrices=False)
    identified_basis: Array = basis @ right_vectors[singular_values > NULL_SPACE_TOLERANCE].T
    return identified_basis / block.scales[:, None]


def _replace_predictors(predictors: LinearPredictors, x: Tracer, levels: Tracer) -> Node:
    """Rewrite the loss with the variables `x`, and one of `levels` for each predictor column."""
    fitted = predictors.fitted
    replacements: dict[Node, Numbers] = {fitted.evaluation.variables: x}
    is_ancillary = ~predictors.is_coefficient & ~fitted.is_at_bound
    first_level = 0
    for predictor in predictors.nodes:
        node, column_count = predictor.node, predictor.elements.shape[1]
        jacobian = fitted.evaluation.compute_jacobian(node)
        offsets = fitted.evaluation.evaluate(node) - jacobian @ (fitted.x * ~fitted.is_at_bound)
        level_indices = np.zeros(node.size, np.intp)
        level_indices[predictor.elements] = first_level + np.arange(column_count)
        replacements[node] = offsets + levels[level_indices]
        ancillary_columns = to_dense(jacobian[:, np.flatnonzero(is_ancillary)])
        if ancillary_columns.any():
            replacements[node] += ancillary_columns @ x[np.flatnonzero(is_ancillary)]
        first_level += column_count
    return rewrite_graph([fitted.loss], lambda node, _: replacements.get(node))[0]


def _minimize_loss(loss: Node, parameters: Tracer, scale: float, row_count: int) -> float | None:
    """Minimize `loss` from 0; None unless that ends at a point with a positive definite Hessian."""
    gradient = build_gradient(loss, parameters.node)
    evaluation = Evaluation(parameters.node, np.zeros(parameters.size))

    def evaluate_at(point: Array) -> Evaluation:
        nonlocal evaluation
        if not np.array_equal(point, evaluation.x):
            evaluation = evaluation.with_inputs(point.copy())
        return evaluation

    def compute_loss(point: Array) -> float:
        value = scale * float(evaluate_at(point).evaluate(loss)[0])
        return value if math.isfinite(value) else math.inf

    def compute_gradient(point: Array) -> Array:
        return np.nan_to_num(scale * evaluate_at(point).evaluate(gradient), posinf=0, neginf=0)

    def compute_hessian(point: Array) -> Array:
        hessian = scale * to_dense(evaluate_at(point).compute_jacobian(gradient))
        return np.nan_to_num(hessian, posinf=0, neginf=0)

    if math.isinf(compute_loss(evaluation.x)):
        return None
    result = minimize(
        compute_loss,
        evaluation.x,
        method="trust-exact",
        jac=compute_gradient,
        hess=compute_hessian,
        options={
            "gtol": GRADIENT_TOLERANCE,
            "maxiter": MAX_ITERATIONS,
            "initial_trust_radius": math.sqrt(row_count),
            "max_trust_radius": math.inf,
        },
    )
    eigenvalues, eigenvectors = np.linalg.eigh(result.hess)
    if not eigenvalues[0] > HESSIAN_RANK_TOLERANCE * eigenvalues[-1]:
        return None
    remaining_gain = float(((result.jac @ eigenvectors) ** 2 / eigenvalues).sum()) / 2
    return (result.fun - remaining_gain) / scale if remaining_gain < MAX_REMAINING_GAIN else None
