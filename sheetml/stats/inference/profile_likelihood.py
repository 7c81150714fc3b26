"""Profile-likelihood intervals: fix a variable ever further from its estimate, and refit."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.optimize import brentq

from sheetml import parallel
from sheetml.array_types import Array
from sheetml.optimize import LocalSearch
from sheetml.stats.fitted_model import FittedModel
from sheetml.stats.inference.covariance import InformationMatrix
from sheetml.stats.inference.estimates import Estimate, compute_critical_value

# In standard errors. An interval that extends further ends at the variable's bound.
MAX_DISTANCE = 1e4
# Stands for the infinite statistic of a refit that fails, as the root finder needs finite values.
FAILED_REFIT_EXCESS = 1e4
# The bracket of an endpoint grows by this factor, and is then narrowed to this relative width.
BRACKET_GROWTH = 1.5
ENDPOINT_TOLERANCE = 1e-8
MAX_REFIT_ITERATIONS = 100


def add_profile_intervals(
    information: InformationMatrix, estimates: Sequence[Estimate], level: float
) -> list[Estimate]:
    """Add the intervals of values that a likelihood-ratio test, or an F test, does not reject."""
    fitted, estimates = information.fitted, list(estimates)
    search = fitted.create_local_search(fitted.traced_problem.graph)
    for block in information.blocks:
        factor = block.inverse_factor
        deviance_scale = (
            1 / block.variance if information.is_least_squares else 2 * information.scale
        )
        critical_value = compute_critical_value(level, block.degrees_of_freedom)
        for index, factor_row in zip(block.variable_indices.tolist(), factor, strict=True):
            estimate = estimates[index]
            if not estimate.std_error:
                continue
            parallel.report_progress(f"Profiling {estimate.cell}")
            # The other variables follow the fixed one along the ridge of the quadratic model.
            step = np.zeros(fitted.x.size)
            step[block.variable_indices] = (
                factor @ factor_row * block.variance**0.5 / np.linalg.norm(factor_row)
            )
            lower = _find_endpoint(fitted, search, index, -step, deviance_scale, critical_value)
            upper = _find_endpoint(fitted, search, index, step, deviance_scale, critical_value)
            estimates[index] = replace(estimate, profile_interval=(lower, upper))
    return estimates


def _find_endpoint(
    fitted: FittedModel,
    search: LocalSearch,
    index: int,
    step: Array,
    deviance_scale: float,
    critical_value: float,
) -> float:
    """Find the value of variable `index` at which the profile t statistic is `critical_value`.

    The statistic is the square root of `deviance_scale` times the increase in the loss. The search
    runs along `step`, which changes the variable by one standard error.
    """
    bounds = fitted.traced_problem.bounds
    min_loss = float(fitted.evaluation.evaluate(fitted.loss)[0])
    bound = float((bounds.upper if step[index] > 0 else bounds.lower)[index])
    max_distance = min((bound - fitted.x[index]) / step[index], MAX_DISTANCE)
    # The latest refit inside the interval, from which the next one starts.
    x_inside = fitted.x

    @cache
    def compute_excess(distance: float) -> float:
        """Compute the statistic minus `critical_value`, at `distance` steps from the estimate."""
        nonlocal x_inside
        if not distance:
            return -critical_value
        value = fitted.x[index] + distance * step[index]
        fixed_bounds = bounds.fix_variables(index, value)
        x_extrapolated = x_inside + (value - x_inside[index]) / step[index] * step
        starts = (search.evaluate(fixed_bounds.clip(x)) for x in (x_extrapolated, x_inside))
        x0 = min(starts, key=lambda start: start.losses.sum()).x
        result = search.minimize(x0, fixed_bounds, MAX_REFIT_ITERATIONS, verify=False)
        loss = float(fitted.evaluation.with_inputs(result.x).evaluate(fitted.loss)[0])
        if result.violations.any() or not math.isfinite(loss):
            return FAILED_REFIT_EXCESS
        excess = math.sqrt(max(deviance_scale * (loss - min_loss), 0)) - critical_value
        if excess < 0:
            x_inside = result.x
        return excess

    inside, outside = 0.0, min(critical_value, max_distance)
    while compute_excess(outside) < 0:
        if outside >= max_distance:
            return bound
        inside, outside = outside, min(BRACKET_GROWTH * outside, max_distance)
    distance = brentq(compute_excess, inside, outside, rtol=ENDPOINT_TOLERANCE, disp=False)
    return float(fitted.x[index] + distance * step[index])
