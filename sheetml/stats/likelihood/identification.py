"""Identify the objective: from the formulas where they prove its kind, else from the user."""

import math
from dataclasses import replace
from enum import Enum, auto
from typing import Literal

import numpy as np

from sheetml.autodiff.graph import topological_sort
from sheetml.autodiff.rules import elementwise as ops
from sheetml.autodiff.rules import special
from sheetml.autodiff.tracer import TRACING_RULES
from sheetml.errors import SheetmlError
from sheetml.optimize import decompose_linearly
from sheetml.stats.fitted_model import FittedModel
from sheetml.stats.inference.row_dependence import find_row_groups
from sheetml.stats.likelihood.categorical import identify_categorical_likelihood
from sheetml.stats.likelihood.objective_info import (
    LossKind,
    ObjectiveInfo,
    are_integers,
    are_weights_equal,
    describe_likelihood,
    get_positive_weights,
)
from sheetml.stats.likelihood.pearson import CHI_SQUARE_SCALE, identify_pearson_chi_square

# The values of --objective-is.
ObjectiveKind = Literal[
    "squares",
    "chi-square",
    "log-likelihood",
    "log10-likelihood",
    "deviance",
    "mean-log-likelihood",
    "partial-log-likelihood",
    "other",
]
DECLARED_SCALES = {"log-likelihood": 1.0, "log10-likelihood": math.log(10), "deviance": 0.5}
LOG_AND_EXP_OPS = {
    *(ops.log, ops.log10, ops.log1p, ops.logaddexp, ops.exp),
    *(TRACING_RULES["log2"], TRACING_RULES["expm1"]),
    *(special.log_ndtr, special.xlogy, special.xlog1py),
}
# A declared scale contradicts a proven one if they differ by more than this fraction.
SCALE_TOLERANCE = 2e-3


class UnknownObjective(Enum):
    """Why an objective gives no classical standard errors."""

    NOT_STATISTICAL = auto()
    PENALIZED = auto()
    HAS_AGGREGATE = auto()
    UNKNOWN_SCALE = auto()


def identify_objective(
    fitted: FittedModel, declared_kind: ObjectiveKind | None
) -> ObjectiveInfo | UnknownObjective:
    """Identify the loss as a sum of squares, a chi-square or a log-likelihood with its scale."""
    if declared_kind == "other":
        return UnknownObjective.NOT_STATISTICAL
    if fitted.is_penalized:
        has_data = len(fitted.used_records) > 1 or fitted.loss_terms.are_squares
        return UnknownObjective.PENALIZED if has_data else UnknownObjective.NOT_STATISTICAL
    if declared_kind:
        return _apply_declared_kind(fitted, declared_kind)
    if fitted.is_only_penalty:
        return UnknownObjective.NOT_STATISTICAL
    if (residuals := fitted.loss_terms.residuals) is None:
        return _prove_likelihood(fitted)
    # A one-sided square, such as that of a shortfall, is not a residual.
    if any(node.inputs[0].op in (ops.maximum, ops.minimum) for node, _ in fitted.loss_terms.pieces):
        return UnknownObjective.NOT_STATISTICAL
    if fitted.find_aggregate_node(residuals) and fitted.residuals.fixed_total_labels is None:
        return UnknownObjective.HAS_AGGREGATE
    return identify_pearson_chi_square(fitted) or _create_least_squares_info(fitted)


def describe_unknown_objective(fitted: FittedModel, cause: UnknownObjective) -> str:
    """Explain `cause`. No value of --objective-is is suggested, as a guess may be mis-scaled."""
    if cause is UnknownObjective.PENALIZED:
        return (
            "The objective has a penalty, which biases the coefficients, so the usual formulas "
            "do not hold."
        )
    if cause is UnknownObjective.HAS_AGGREGATE:
        residuals = fitted.loss_terms.residuals
        aggregate = residuals and fitted.find_aggregate_node(residuals)
        return (
            f"{(aggregate and aggregate.origin) or 'A formula'} aggregates all rows, so the "
            "sheet may estimate more than the variables, as LINEST does. Make any such estimates "
            "variables. If there are none, state what the objective is with --objective-is."
        )
    if cause is UnknownObjective.NOT_STATISTICAL:
        return "The objective is not known to be a sum of squares or a log-likelihood."
    message = (
        "The formulas do not prove what the objective is, or on what scale. If you know, state it "
        "with --objective-is; a wrong kind gives wrong errors."
    )
    if fitted.has_non_row_term:
        return message
    if (groups := find_row_groups(fitted, None)) and not groups.has_enough_groups:
        return message
    return f"{message} Otherwise use --robust, which needs no scale."


def _prove_likelihood(fitted: FittedModel) -> ObjectiveInfo | UnknownObjective:
    """Prove a likelihood from the graph's structure, or else by numerical normalization."""
    if not fitted.is_locally_smooth:
        return UnknownObjective.NOT_STATISTICAL
    if info := identify_categorical_likelihood(fitted):
        return info
    if not _could_be_likelihood(fitted):
        return UnknownObjective.NOT_STATISTICAL
    from sheetml.stats.likelihood.numeric_probe import identify_likelihood_numerically

    return identify_likelihood_numerically(fitted) or UnknownObjective.UNKNOWN_SCALE


def _could_be_likelihood(fitted: FittedModel) -> bool:
    """Test whether the loss has logarithms or exponentials, and more records than variables."""
    has_log_or_exp = any(node.op in LOG_AND_EXP_OPS for node in topological_sort([fitted.loss]))
    axis = fitted.tape.axis
    record_count = len(fitted.used_records) if fitted.terms or not axis else axis.count
    return has_log_or_exp and record_count > fitted.x.size


def _create_least_squares_info(fitted: FittedModel) -> ObjectiveInfo:
    if are_weights_equal(get_positive_weights(fitted)):
        description = (
            "The objective is a sum of squares. The variance is estimated from the residuals."
        )
    else:
        description = (
            "The objective is a weighted sum of squares. The weights are taken as relative "
            "precisions, not as counts, and the variance is estimated from the residuals."
        )
    return ObjectiveInfo(LossKind.SQUARES, description)


def _apply_declared_kind(fitted: FittedModel, kind: ObjectiveKind) -> ObjectiveInfo:
    """Take the objective as `kind`, or raise SheetmlError if its formulas rule that out."""
    prefix = f"{fitted.problem.objective} cannot be taken as --objective-is {kind}:"
    if kind in ("squares", "chi-square") and fitted.loss_terms.residuals is None:
        raise SheetmlError(f"{prefix} its formulas do not add up squares to be minimized.")
    if kind == "squares":
        return _create_least_squares_info(fitted)
    if fitted.tape.is_transformed or fitted.loss_terms.is_transformed:
        raise SheetmlError(f"{prefix} it is a function of a total.", "Fit the total itself.")
    if kind == "chi-square":
        description = "The objective is a chi-square, as given: each residual has a variance of 1."
        pearson_info = identify_pearson_chi_square(fitted)
        if pearson_info and pearson_info.kind is LossKind.CHI_SQUARE:
            description += _describe_contradiction(CHI_SQUARE_SCALE, pearson_info)
        return ObjectiveInfo(LossKind.CHI_SQUARE, description, CHI_SQUARE_SCALE)
    if kind == "partial-log-likelihood":
        # Its terms are not densities of the rows, so there is no scale to prove.
        description = describe_likelihood(fitted, 1.0, "given as a partial one", None)
        return ObjectiveInfo(LossKind.LIKELIHOOD, description, 1.0, is_proven=False)
    if kind == "mean-log-likelihood" and not len(fitted.used_records):
        raise SheetmlError(f"{prefix} it is not a mean over rows.", "Fit the total instead.")
    scale = DECLARED_SCALES.get(kind) or _find_mean_divisor(fitted)
    description = describe_likelihood(fitted, scale, "as given", None)
    proven_info = _prove_likelihood(fitted)
    if not isinstance(proven_info, ObjectiveInfo):
        # Weights may be counts, so the number of observations is unknown.
        return ObjectiveInfo(LossKind.LIKELIHOOD, description, scale, is_proven=False)
    if contradiction := _describe_contradiction(scale, proven_info):
        description += contradiction
        return replace(
            proven_info, description=description, scale=scale, constant=0.0, record_constants=None
        )
    return replace(proven_info, description=description, scale=scale)


def _describe_contradiction(declared_scale: float, proven_info: ObjectiveInfo) -> str:
    """Return a sentence to append if the two scales differ, or else an empty string."""
    if math.isclose(declared_scale, proven_info.scale, rel_tol=SCALE_TOLERANCE):
        return ""
    return (
        " The formulas prove another scale: without --objective-is, the errors would be "
        f"{math.sqrt(declared_scale / proven_info.scale):.3g} times as large."
    )


def _find_mean_divisor(fitted: FittedModel) -> float:
    """Find the number that the sum is divided by. AVERAGE also counts the rows whose term is 0."""
    markers = fitted.tape.overlay.markers
    max_weights = [
        np.abs(weights).max()
        for node, weights in decompose_linearly(fitted.loss, markers)
        if node in markers
    ]
    divisor = 1 / max(max_weights, default=1.0)
    used_count = len(fitted.used_records)
    is_row_count = used_count <= round(divisor) <= len(fitted.filled_records)
    return float(round(divisor) if is_row_count and are_integers(np.array(divisor)) else used_count)
