"""Standard errors of cells that depend on the coefficients, by the delta method."""

import math
from collections.abc import Sequence

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff import Evaluation, Trace, as_node, create_inputs
from sheetml.autodiff.forward_mode import to_dense
from sheetml.autodiff.rules.indexing import concatenate_flat
from sheetml.engine import trace_outputs
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Kind
from sheetml.stats.fitted_model import FittedModel
from sheetml.stats.inference.covariance import CovarianceBlock
from sheetml.stats.inference.estimates import (
    Estimate,
    MissingErrorReason,
    create_estimate,
    find_constrained_variables,
    has_pooled_variance,
)

# Rounding makes degrees of freedom that are integers, apart from rounding error, exact.
DEGREES_OF_FREEDOM_DECIMALS = 9


class DeltaMethod:
    """The `cells` of `areas`, traced as functions of the coefficients."""

    def __init__(self, fitted: FittedModel, areas: Sequence[Area]) -> None:
        self._fitted = fitted
        self._areas = areas
        self.cells = [cell for area in areas for cell in area.iter_cells()]
        for area in areas:
            non_numbers = np.flatnonzero(fitted.calculator.read(area).dense_kinds != Kind.NUMBER)
            if len(non_numbers):
                cell = list(area.iter_cells())[non_numbers[0]]
                raise SheetmlError(f"{cell} holds no number, so it can have no interval.")
        self._trace(fitted.x)
        if self._output.constant is not None and areas:
            raise SheetmlError(
                f"{areas[0]} does not depend on the variables, so it can have no interval."
            )

    def _trace(self, x: Array) -> None:
        with Trace() as trace:
            inputs = create_inputs(x)
            assignments = self._fitted.problem.build_assignments(inputs)
            outputs = trace_outputs(self._fitted.calculator, assignments, self._areas).outputs
            self._output = as_node(concatenate_flat([values.numbers for values in outputs]))
        self._evaluation = Evaluation(inputs.node, x)
        self._guards = list(trace.guards.values())

    def evaluate(self, x: Array) -> Array:
        """Evaluate the cells at `x`, tracing them again if a guard fails there."""
        evaluation = self._evaluation.with_inputs(x)
        if all(guard.is_satisfied_by(evaluation.evaluate(guard.node)) for guard in self._guards):
            return evaluation.evaluate(self._output)
        self._trace(x)
        return self._evaluation.evaluate(self._output)

    def compute_estimates(self, blocks: Sequence[CovarianceBlock], level: float) -> list[Estimate]:
        """Compute an estimate for each cell. Without `blocks`, it has only a value."""
        x = self._fitted.x
        values = self.evaluate(x).tolist()
        if not blocks:
            return list(map(Estimate, self.cells, values, strict=True))
        jacobian = to_dense(self._evaluation.with_inputs(x).compute_jacobian(self._output))
        block_variances = np.array(
            [
                block.compute_standard_errors(jacobian[:, block.variable_indices]) ** 2
                for block in blocks
            ]
        )
        variances = block_variances.sum(axis=0)
        degrees_of_freedom = _combine_degrees_of_freedom(blocks, block_variances).tolist()
        constrained_indices = list(find_constrained_variables(self._fitted))
        estimates = []
        for index, (cell, value) in enumerate(zip(self.cells, values, strict=True)):
            if jacobian[index, constrained_indices].any():
                reason = MissingErrorReason.DEPENDS_ON_CONSTRAINED
                estimate = Estimate(cell, value, missing_reason=reason)
            elif variances[index] == 0:
                estimate = Estimate(cell, value, missing_reason=MissingErrorReason.ZERO_GRADIENT)
            else:
                rounded = round(degrees_of_freedom[index], DEGREES_OF_FREEDOM_DECIMALS)
                estimate = create_estimate(cell, value, math.sqrt(variances[index]), rounded, level)
            estimates.append(estimate)
        return estimates


def _combine_degrees_of_freedom(blocks: Sequence[CovarianceBlock], variances: Array) -> Array:
    """Apply the Welch-Satterthwaite equation to the (blocks, cells) array of `variances`."""
    if has_pooled_variance(blocks):
        return np.full(variances.shape[1], blocks[0].degrees_of_freedom, float)
    block_degrees = np.array([[block.degrees_of_freedom] for block in blocks])
    combined: Array = variances.sum(axis=0) ** 2 / (variances**2 / block_degrees).sum(axis=0)
    return combined
