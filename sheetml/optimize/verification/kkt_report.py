"""The result of checking the Karush-Kuhn-Tucker conditions, and the definition of stationarity."""

from dataclasses import dataclass, field

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.autodiff import Evaluation
from sheetml.optimize import tolerances
from sheetml.optimize.model.derivatives import NumericProblem


@dataclass
class NewtonAnalysis:
    """What a Newton step shows. `step` is by variable; the other arrays but `multipliers` are (k,).

    `decrements` is the reduction that the step predicts, or NaN at negative curvature.
    `first_order_residuals` is the complementarity gap plus the gradient that no curvature bounds.
    `scaled_norms` is the norm of x in variables scaled by their curvature.
    """

    step: Array
    multipliers: Array
    decrements: Array
    first_order_residuals: Array
    scaled_norms: Array
    weak_variables: list[int] = field(default_factory=list)
    non_identifiable_groups: list[list[int]] = field(default_factory=list)

    @classmethod
    def create_unknown(cls, problem: NumericProblem) -> NewtonAnalysis:
        unknowns = np.full((3, problem.components.count), np.nan)
        return cls(np.zeros(problem.start.size), np.zeros(problem.constraints.size), *unknowns)


@dataclass(frozen=True)
class KktReport:
    """`is_stationary` and `rounding_error` have one element for each component.

    `weakly_determined` lists variables that may be far from their optimum all the same: the
    curvature along them is nearly zero, or a Newton step would still move them far.
    """

    x: Array
    is_stationary: Mask
    multipliers: Array
    step: Array
    rounding_error: Array
    weakly_determined: list[int]
    # Groups of variables that can move together without changing the loss.
    non_identifiable_groups: list[list[int]]

    @classmethod
    def from_analysis(
        cls, problem: NumericProblem, point: Evaluation, analysis: NewtonAnalysis, typical_x: Array
    ) -> KktReport:
        components, scales = problem.components, problem.compute_objective_scales(point)
        norms, decrements = analysis.scaled_norms, analysis.decrements
        # The second term covers an exact fit, whose loss is itself rounding error.
        negligible = tolerances.NEWTON_DECREMENT * (scales + tolerances.NEWTON_DECREMENT * norms**2)
        relative_steps = np.abs(analysis.step) / np.maximum(np.abs(point.x), typical_x)
        relative_steps = components.to_components(np.where(analysis.step == 0, 0.0, relative_steps))
        largest_steps = relative_steps.max(axis=1)
        is_unresolvable = ~np.isnan(decrements) & (largest_steps <= tolerances.NEGLIGIBLE_STEP)
        residual_factor = tolerances.FIRST_ORDER_RESIDUAL / tolerances.NEWTON_DECREMENT
        is_stationary = (
            (problem.compute_violations(point) <= tolerances.FEASIBILITY)
            & ((decrements <= negligible) | is_unresolvable)
            & (analysis.first_order_residuals <= residual_factor * negligible)
        )
        furthest = np.take_along_axis(
            components.component_variables, relative_steps.argmax(axis=1, keepdims=True), axis=1
        )[largest_steps > tolerances.WEAK_STEP, 0]
        return cls(
            point.x,
            is_stationary,
            analysis.multipliers,
            analysis.step,
            np.nan_to_num(tolerances.ROUNDING_ERROR * (scales + np.sqrt(scales) * norms)),
            list(dict.fromkeys([*furthest.tolist(), *analysis.weak_variables])),
            analysis.non_identifiable_groups,
        )


def find_active_set(problem: NumericProblem, point: Evaluation, multipliers: Array) -> Mask:
    """Find the constraints that are equalities, have a multiplier, or are near their limits."""
    margins = tolerances.ACTIVE_CONSTRAINT * problem.compute_constraint_scales(point)
    return (
        problem.is_equality | (multipliers > 0) | (point.evaluate(problem.constraints) > -margins)
    )
