"""The nonparametric bootstrap: resample the rows, and refit starting from the solution."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from sheetml import parallel
from sheetml.array_types import Array, Index
from sheetml.autodiff import Evaluation, Node, Tracer, as_node, build_gradient
from sheetml.autodiff.transforms.rewrite import rewrite_graph
from sheetml.errors import SheetmlError
from sheetml.stats.fitted_model import FittedModel
from sheetml.stats.inference.covariance import InformationMatrix
from sheetml.stats.inference.estimates import Estimate, MissingErrorReason
from sheetml.stats.inference.row_dependence import RowGroups

MAX_BFGS_ITERATIONS = 40
# BFGS stops at a step and a gradient of this fraction of the first gradient. The error that
# remains after that step is far smaller again.
BFGS_TOLERANCE = 5e-3
# In whitened coordinates, the original fit has a curvature of 1. A resample with far less is
# likely to diverge.
MIN_INITIAL_EIGENVALUE = 0.2
MIN_BFGS_CURVATURE = 0.05
MAX_ROW_HESSIAN_ELEMENTS = 2_000_000
FINITE_DIFFERENCE_STEP = 1e-4
MAX_LOCAL_SEARCH_ITERATIONS = 200
# A refit diverges if a further Newton step would change a variable by more than this fraction.
DIVERGENCE_STEP_FRACTION = 1e-3


class _Resampler:
    """A task that fits one resample. Resampling only changes row weights, so it needs no tracing.

    A resample's loss is the original loss plus the sum of `weight_changes * terms`.
    """

    def __init__(
        self, fitted: FittedModel, frequency_weights: Array | None, group_labels: Index | None
    ) -> None:
        assert fitted.terms
        self._fitted = fitted
        self._frequency_weights = frequency_weights
        self._group_labels = group_labels
        used = fitted.used_records
        # The sampling unit of each used record, and the number of observations in each unit.
        if group_labels is None:
            self._units = np.arange(len(used))
            self._counts = (
                np.ones(len(used)) if frequency_weights is None else frequency_weights[used]
            )
        else:
            self._units = group_labels[used]
            self._counts = np.ones(self._units.max() + 1)
        self._weight_changes = Node(len(used))
        reweighted_terms = Tracer(fitted.terms)[used] * Tracer(self._weight_changes)
        self._loss = as_node(Tracer(fitted.loss) + reweighted_terms.sum())
        self._gradient = build_gradient(self._loss, fitted.evaluation.variables, np.ones(1))
        self._evaluation = Evaluation(fitted.evaluation.variables, fitted.x)

    def __reduce__(self) -> tuple[Any, ...]:
        """A graph cannot be pickled, so a worker builds its own from the retraced model."""
        return _Resampler, (self._fitted, self._frequency_weights, self._group_labels)

    def __call__(self, _resample_index: int, seed: int) -> Array:
        """Return the coefficients of the resample for `seed`, or NaN if it has no optimum."""
        with np.errstate(all="ignore"):
            weight_changes = self._draw_weight_changes(seed)
            x = self._refit_by_bfgs(weight_changes)
            if x is None:
                x = self._refit_by_local_search(weight_changes)
            if self._fitted.structure.discontinuities and np.isfinite(x).all():
                self._check_guards(x)
        return x

    def _draw_weight_changes(self, seed: int) -> Array:
        rng, counts = np.random.default_rng(seed), self._counts
        sample_size = round(counts.sum())
        if sample_size == len(counts):
            draws = rng.integers(sample_size, size=sample_size)
            drawn_counts = np.bincount(draws, minlength=sample_size)
        else:
            drawn_counts = rng.multinomial(sample_size, counts / sample_size)
        weight_changes: Array = (drawn_counts / counts - 1)[self._units]
        return weight_changes

    def _check_guards(self, x: Array) -> None:
        """Reject `x` if a lookup changes there, as the graph has only the original lookups."""
        evaluation = self._evaluation.with_inputs(x)
        for guard in self._fitted.tape.trace.guards.values():
            if guard.is_error_guard or guard.is_satisfied_by(evaluation.evaluate(guard.node)):
                continue
            raise _create_error(self._fitted, f"{guard.origin or 'a lookup'} is discontinuous")

    @cached_property
    def _whitening(self) -> Array | None:
        """The (n, n) basis in which the Hessian at the solution is the identity.

        It is None unless the problem is smooth, unconstrained and identifiable.
        """
        fitted = self._fitted
        if not fitted.structure.is_smooth:
            return None
        if fitted.traced_problem.constraint_rows or fitted.is_at_bound.any():
            return None
        blocks = InformationMatrix(fitted, None).blocks
        return blocks[0].inverse_factor if blocks and not blocks[0].null_space.size else None

    @cached_property
    def _row_derivatives(self) -> tuple[Array, Array | None]:
        """The whitened gradients, (rows, n), and Hessians, (rows, n·n), unless too large."""
        fitted, whitening = self._fitted, self._whitening
        assert fitted.terms and whitening is not None
        terms = fitted.terms

        def compute_gradients(x: Array) -> Array:
            jacobian = self._evaluation.with_inputs(x).compute_jacobian(terms)
            gradients: Array = jacobian[fitted.used_records] @ whitening
            return gradients

        gradients = compute_gradients(fitted.x)
        if gradients.size * whitening.shape[1] > MAX_ROW_HESSIAN_ELEMENTS or not gradients.any():
            return gradients, None
        step = FINITE_DIFFERENCE_STEP * float(np.linalg.norm(gradients))
        hessian_columns = [
            (compute_gradients(fitted.x + step * direction) - gradients) / step
            for direction in whitening.T
        ]
        return gradients, np.concatenate(hessian_columns, axis=1)

    def _refit_by_bfgs(self, weight_changes: Array) -> Array | None:
        """Refit by BFGS in whitened coordinates, or return None if that fails.

        The first step is Newton's. It needs no evaluation, as it follows from `_row_derivatives`.
        """
        if (whitening := self._whitening) is None:
            return None
        row_gradients, row_hessians = self._row_derivatives
        size = whitening.shape[1]
        gradient = weight_changes @ row_gradients
        inverse_hessian = np.eye(size)
        if row_hessians is not None:
            hessian = np.eye(size) + (weight_changes @ row_hessians).reshape(size, size)
            eigenvalues, eigenvectors = np.linalg.eigh(hessian)
            eigenvalues = np.maximum(eigenvalues, MIN_INITIAL_EIGENVALUE)
            inverse_hessian = eigenvectors / eigenvalues @ eigenvectors.T
        squared_tolerance = BFGS_TOLERANCE**2 * (gradient @ gradient)
        displacement = np.zeros(size)
        for _ in range(MAX_BFGS_ITERATIONS):
            step = -inverse_hessian @ gradient
            displacement = displacement + step
            x = self._fitted.x + whitening @ displacement
            if step @ step <= squared_tolerance and gradient @ gradient <= squared_tolerance:
                is_feasible = (self._fitted.traced_problem.bounds.clip(x) == x).all()
                return x if is_feasible else None
            next_gradient = self._evaluate_gradient(x, weight_changes) @ whitening
            gradient_change, gradient = next_gradient - gradient, next_gradient
            if not gradient_change @ step > MIN_BFGS_CURVATURE * (step @ step):
                return None
            inverse_hessian = _update_inverse_hessian(inverse_hessian, step, gradient_change)
        return None

    def _evaluate_gradient(self, x: Array, weight_changes: Array) -> Array:
        evaluation = self._evaluation.with_inputs(x)
        return evaluation.with_parameter(self._weight_changes, weight_changes).evaluate(
            self._gradient
        )

    def _refit_by_local_search(self, weight_changes: Array) -> Array:
        """Refit with the general optimizer, under the constraints. Return NaN if that fails."""
        fitted, graph = self._fitted, self._fitted.traced_problem.graph
        substitutions = {
            self._weight_changes: weight_changes,
            fitted.evaluation.variables: Tracer(graph.variables),
        }
        (loss,) = rewrite_graph([self._loss], lambda node, _: substitutions.get(node))
        search = fitted.create_local_search(replace(graph, loss=loss, guards=()))
        result = search.minimize(
            fitted.x, fitted.traced_problem.bounds, MAX_LOCAL_SEARCH_ITERATIONS
        )
        is_optimal = result.is_stationary.all()
        if is_optimal and result.report is not None:
            magnitudes = np.maximum(np.abs(result.x), search.problem.typical_x)
            is_diverging = np.abs(result.report.step) > DIVERGENCE_STEP_FRACTION * magnitudes
            is_optimal = ~is_diverging.any()
        # An optimum on a kink is not stationary.
        if (is_optimal or search.structure.has_kinks) and not result.violations.any():
            return result.x
        return np.full_like(fitted.x, np.nan)


def _update_inverse_hessian(inverse_hessian: Array, step: Array, gradient_change: Array) -> Array:
    """Apply the BFGS update, written as a rank-one matrix plus its transpose."""
    curvature = gradient_change @ step
    predicted_step = inverse_hessian @ gradient_change
    coefficient = (1 + gradient_change @ predicted_step / curvature) / 2
    rank_one = step[:, None] * ((coefficient * step - predicted_step) / curvature)
    updated: Array = inverse_hessian + rank_one + rank_one.T
    return updated


def run_bootstrap(
    fitted: FittedModel,
    frequency_weights: Array | None,
    groups: RowGroups | None,
    resample_count: int,
    seed: int,
) -> Array:
    """Fit `resample_count` resamples. Return a row of coefficients for each that has an optimum.

    The sampling units are the `groups` if there are enough of them, else the single observations
    that `frequency_weights` counts, else the records.
    """
    if reason := _find_unsupported_reason(fitted, frequency_weights is not None, groups):
        raise _create_error(fitted, reason)
    group_labels = groups.labels if groups and groups.has_enough_groups else None
    task = _Resampler(fitted, frequency_weights, group_labels)
    coefficients = np.array(parallel.run_ordered(task, range(resample_count), seed, "Bootstrap"))
    return np.compress(np.isfinite(coefficients).all(axis=1), coefficients, axis=0)


def _find_unsupported_reason(
    fitted: FittedModel, has_frequency_weights: bool, groups: RowGroups | None
) -> str | None:
    is_optimal = fitted.solution.verdict.status == "optimal"
    if fitted.is_recurrent and not has_frequency_weights:
        return "its rows depend on earlier rows (a recurrence)"
    if len(fitted.used_records) < 2 or (fitted.has_non_row_term and not fitted.is_penalized):
        return "it is not a sum over data rows"
    if fitted.structure.discontinuities and not (is_optimal and fitted.is_locally_smooth):
        return "it is discontinuous"
    if fitted.traced_problem.is_integer.any():
        return "it has integer variables"
    # No backend ran. A refit would continue to the optimum, and so be a different model.
    if not fitted.solution.attempts and not is_optimal:
        return "the sheet's own iteration stops before its optimum"
    if groups and not groups.has_enough_groups and not has_frequency_weights:
        return groups.describe_shortage()
    return None


def _create_error(fitted: FittedModel, reason: str) -> SheetmlError:
    return SheetmlError(
        f"The bootstrap cannot resample {fitted.problem.objective}, as {reason}.",
        "Leave out --bootstrap.",
    )


def add_percentile_intervals(
    estimates: Sequence[Estimate], replicates: Array, level: float
) -> list[Estimate]:
    """Add bootstrap intervals and standard errors from the (resamples, estimates) `replicates`."""

    def add_interval(estimate: Estimate, values: Array) -> Estimate:
        is_identified = estimate.missing_reason is not MissingErrorReason.NOT_IDENTIFIED
        if not (is_identified and len(values) > 1 and np.isfinite(values).all()):
            return estimate
        lower, upper = np.quantile(values, [(1 - level) / 2, (1 + level) / 2]).tolist()
        std_error = float(values.std(ddof=1))
        return replace(estimate, bootstrap_interval=(lower, upper), bootstrap_std_error=std_error)

    return list(map(add_interval, estimates, replicates.T, strict=True))
