"""The classical covariance of the coefficients: the inverse of the information matrix.

That matrix is the Hessian of a negative log-likelihood, or JᵀJ for a sum of squares. It is scaled
to a unit diagonal, restricted to the null space of the active constraints, and inverted through
its eigendecomposition, which also finds the directions that are not identifiable.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.autodiff import Evaluation, build_gradient
from sheetml.autodiff.forward_mode import Matrix, to_dense
from sheetml.optimize import (
    ProblemBatch,
    SeparableComponents,
    decompose_scaled_hessians,
    find_connected_components,
)
from sheetml.stats.fitted_model import FittedModel
from sheetml.stats.likelihood.objective_info import LossKind, ObjectiveInfo
from sheetml.stats.likelihood.pearson import CHI_SQUARE_SCALE, is_dispersion_implausible

# A direction is identifiable if its eigenvalue exceeds this fraction of the largest. The limit for
# JᵀJ is far lower, because its eigenvalues are computed as the squared singular values of J.
HESSIAN_RANK_TOLERANCE = 1e-10
GRAM_RANK_TOLERANCE = 1e-24
CONSTRAINT_RANK_TOLERANCE = 1e-11
# Below this ratio of eigenvalues, forming JᵀJ loses too many digits, and the slower QR is used.
MIN_GRAM_EIGENVALUE_RATIO = 1e-6
# Below this ratio, a problem of a batch is left to `InformationMatrix`.
MIN_BATCH_EIGENVALUE_RATIO = 1e-8
# A function is not identifiable if more than this fraction of its gradient is in the null space.
NULL_SPACE_TOLERANCE = 1e-6

ALL_OBSERVATIONS = slice(None)


@dataclass(frozen=True)
class CovarianceBlock:
    """The covariance of n variables that share no observation with any other variable.

    The inverse information is `inverse_factor @ inverse_factor.T`, and the covariance is
    `covariance_factor @ covariance_factor.T`. `null_space` is an orthonormal basis of the
    directions that are not identifiable, in the variables multiplied by `scales`.
    """

    variable_indices: Index  # (n,)
    observation_indices: Index | slice
    scales: Array  # (n,)
    inverse_factor: Array  # (n, rank)
    null_space: Array  # (n, nullity)
    covariance_factor: Array  # (n, at most rank)
    degrees_of_freedom: float = math.inf
    variance: float = 1.0

    @property
    def rank(self) -> int:
        return int(self.inverse_factor.shape[1])

    def with_variance(self, variance: float, degrees_of_freedom: float) -> CovarianceBlock:
        return replace(
            self,
            covariance_factor=self.inverse_factor * variance**0.5,
            degrees_of_freedom=degrees_of_freedom,
            variance=variance,
        )

    def compute_standard_errors(self, jacobian: Array) -> Array:
        """Compute the standard errors of m functions from their (m, n) `jacobian`.

        The result is NaN for a function that is not identifiable.
        """
        scaled_jacobian = jacobian / self.scales
        null_space_norms = np.linalg.norm(scaled_jacobian @ self.null_space, axis=1)
        tolerances = NULL_SPACE_TOLERANCE * np.linalg.norm(scaled_jacobian, axis=1)
        standard_errors = np.linalg.norm(jacobian @ self.covariance_factor, axis=1)
        return np.where(null_space_norms > tolerances, np.nan, standard_errors)


class _Eigensystem(NamedTuple):
    """The r eigenpairs of a scaled information matrix in n variables. It may have a batch axis."""

    scales: Array  # (..., n)
    eigenvalues: Array  # (..., r)
    eigenvectors: Array  # (..., n, r)

    def compute_inverse_factor(self) -> Array:
        """Compute the (..., n, r) matrix F for which F·Fᵀ is the inverse of the unscaled matrix."""
        factor: Array = self.eigenvectors / np.sqrt(self.eigenvalues[..., None, :])
        return factor / self.scales[..., None]

    def create_block(
        self, variable_indices: Index, observation_indices: Index | slice, rank_tolerance: float
    ) -> CovarianceBlock:
        """Create a block with a variance of 1. There must be no batch axis."""
        scales, eigenvalues, eigenvectors = self
        is_identified = eigenvalues > rank_tolerance * eigenvalues.max(initial=0)
        identified = _Eigensystem(
            scales, eigenvalues[is_identified], eigenvectors[:, is_identified]
        )
        factor = identified.compute_inverse_factor()
        null_space = eigenvectors[:, ~is_identified]
        return CovarianceBlock(
            variable_indices, observation_indices, scales, factor, null_space, factor
        )


class InformationMatrix:
    """The inverse information at the solution in `blocks`, and the scores of the observations.

    An observation here is a residual of a sum of squares, and otherwise a record. Its score is its
    row of `jacobian` times its entry in `score_weights`, on the same scale as the information.
    `blocks` is empty if the derivatives are not finite.
    """

    def __init__(self, fitted: FittedModel, objective_info: ObjectiveInfo | None) -> None:
        self.fitted = fitted
        self.objective_info = objective_info
        self.scale = objective_info.scale if objective_info else 1.0
        self.is_least_squares = objective_info is not None and objective_info.is_least_squares
        self.blocks = self._invert_gram() if self.is_least_squares else self._invert_hessian()

    @cached_property
    def jacobian(self) -> Matrix:
        """The (observations, variables) Jacobian of the residuals, or of the row terms."""
        output = self.fitted.loss_terms.residuals if self.is_least_squares else self.fitted.terms
        assert output
        return self.fitted.evaluation.compute_jacobian(output)

    @cached_property
    def score_weights(self) -> Array:
        if self.is_least_squares:
            return self.fitted.evaluation.evaluate(self.fitted.residuals.node)
        return np.full(self.jacobian.shape[0], self.scale)

    @cached_property
    def record_indices(self) -> Index:
        """The record of each observation, or -1."""
        if self.is_least_squares:
            return self.fitted.residuals.record_indices
        return np.arange(len(self.score_weights))

    @cached_property
    def is_observation(self) -> Mask:
        """For each row of `jacobian`; false for those that the sheet excludes."""
        if self.is_least_squares:
            return self.fitted.residuals.is_observation
        return np.isin(self.record_indices, self.fitted.used_records)

    def count_observations(self, indices: Index | slice = ALL_OBSERVATIONS) -> int:
        """Count the residuals among `indices`, minus one for each total that they share."""
        is_observation = self.is_observation[indices]
        labels = self.fitted.residuals.fixed_total_labels
        total_count = 0 if labels is None else len(np.unique(labels[indices][is_observation]))
        return int(is_observation.sum()) + len(self.get_constant_terms(indices)) - total_count

    def get_constant_terms(self, indices: Index | slice) -> Array:
        """Get the squares of the constant rows that belong to the same fit as `indices`."""
        rows = self.fitted.residuals.constant_rows
        if isinstance(indices, slice):
            return rows.terms
        return rows.terms[np.isin(rows.next_residual_indices, indices)]

    def get_block_jacobian(self, block: CovarianceBlock) -> Matrix:
        return self._select_jacobian(block.variable_indices, block.observation_indices)

    def _select_jacobian(self, variables: Index, observations: Index | slice) -> Matrix:
        if isinstance(observations, slice):
            return self.jacobian
        return to_dense(self.jacobian[observations][:, variables])

    def _invert_hessian(self) -> list[CovarianceBlock]:
        fitted = self.fitted
        # A copy of the evaluation, so that the gradient's columns are freed with it.
        evaluation = fitted.evaluation.with_parameter(fitted.evaluation.variables, fitted.x)
        gradient = build_gradient(fitted.loss, evaluation.variables)
        hessian = self.scale * to_dense(evaluation.compute_jacobian(gradient))
        is_free = ~fitted.is_at_bound
        hessian = np.where(is_free[:, None] & is_free, (hessian + hessian.T) / 2, 0.0)
        if not np.isfinite(hessian.sum()):
            return []
        variables = np.arange(fitted.x.size)
        scales = _compute_scales(np.abs(np.diagonal(hessian)))
        system = _decompose(hessian, scales, self._find_free_basis(variables, scales))
        return [system.create_block(variables, ALL_OBSERVATIONS, HESSIAN_RANK_TOLERANCE)]

    def _invert_gram(self) -> list[CovarianceBlock]:
        assert self.objective_info
        blocks = []
        for variables, observations in self._iter_independent_fits():
            jacobian = self._select_jacobian(variables, observations)
            is_free = ~self.fitted.is_at_bound[variables]
            gram = np.where(is_free[:, None] & is_free, to_dense(jacobian.T @ jacobian), 0.0)
            if not np.isfinite(gram.sum()):
                return []
            scales = _compute_scales(np.diagonal(gram))
            basis = self._find_free_basis(variables, scales)
            system = _decompose(gram, scales, basis)
            eigenvalues = system.eigenvalues
            if eigenvalues.min(initial=1) < MIN_GRAM_EIGENVALUE_RATIO * eigenvalues.max(initial=1):
                system = _decompose_by_qr(jacobian, is_free, scales, basis)
            blocks.append(system.create_block(variables, observations, GRAM_RANK_TOLERANCE))
        if self.objective_info.kind is LossKind.CHI_SQUARE:
            return [
                block.with_variance(CHI_SQUARE_SCALE / self.scale, math.inf) for block in blocks
            ]
        return self._add_residual_variances(blocks)

    def _add_residual_variances(self, blocks: list[CovarianceBlock]) -> list[CovarianceBlock]:
        """Estimate each block's variance from its own residuals, or one variance from all."""
        sums_of_squares, degrees_of_freedom = [], []
        for block in blocks:
            indices = block.observation_indices
            residuals, constant_terms = (
                self.score_weights[indices],
                self.get_constant_terms(indices),
            )
            sums_of_squares.append(float(residuals @ residuals + constant_terms.sum()))
            degrees_of_freedom.append(self.count_observations(indices) - block.rank)
        # Group means are compared with a pooled variance, as in an analysis of variance.
        has_group_mean = any(len(block.variable_indices) < 2 for block in blocks)
        if has_group_mean or min(degrees_of_freedom) < 1:
            sums_of_squares = [sum(sums_of_squares)] * len(blocks)
            degrees_of_freedom = [sum(degrees_of_freedom)] * len(blocks)
        variances = _estimate_variances(
            np.array(sums_of_squares), np.array(degrees_of_freedom, float)
        )
        return [
            block.with_variance(variance, degrees)
            for block, variance, degrees in zip(
                blocks, variances.tolist(), degrees_of_freedom, strict=True
            )
        ]

    def _iter_independent_fits(self) -> Iterator[tuple[Index, Index | slice]]:
        """Yield the variables and residuals of each connected component of the problem."""
        variable_count = self.fitted.x.size
        magnitudes = abs(self.jacobian)
        constraint_magnitudes = np.abs(self.fitted.active_constraints.jacobian)
        adjacency = to_dense(magnitudes.T @ magnitudes)
        adjacency = adjacency + constraint_magnitudes.T @ constraint_magnitudes
        labels = find_connected_components(variable_count, [adjacency.nonzero()])
        # A variable that no residual reads is not a fit of its own.
        is_read = adjacency.any(axis=0)
        labels[~is_read] = labels[is_read.argmax()]
        distinct_labels, variable_fits = np.unique(labels, return_inverse=True)
        if len(distinct_labels) == 1:
            yield np.arange(variable_count), ALL_OBSERVATIONS
            return
        residual_indices, variable_indices = self.jacobian.nonzero()
        residual_fits = np.full(self.jacobian.shape[0], -1)
        residual_fits[residual_indices] = variable_fits[variable_indices]
        residual_fits = self.fitted.residuals.assign_to_fits(variable_fits, residual_fits)
        components = SeparableComponents(
            np.zeros((len(distinct_labels), 0), np.intp),
            variable_fits,
            residual_fits,
            residual_fits[:0],
        )
        yield from zip(
            components.group_indices(variable_fits),
            components.group_indices(residual_fits),
            strict=True,
        )

    def _find_free_basis(self, variables: Index, scales: Array) -> Array:
        """Find an orthonormal basis of the scaled directions that no active constraint blocks."""
        basis = np.eye(len(variables))[:, ~self.fitted.is_at_bound[variables]]
        normals = self.fitted.active_constraints.jacobian[:, variables] / scales @ basis
        normals = normals[normals.any(axis=1)]
        if normals.size:
            unit_normals = normals / np.linalg.norm(normals, axis=1, keepdims=True)
            _, singular_values, right_vectors = np.linalg.svd(unit_normals)
            rank = (singular_values > CONSTRAINT_RANK_TOLERANCE).sum()
            basis = basis @ right_vectors[rank:].T
        return basis


def compute_batch_standard_errors(
    batch: ProblemBatch, x: Array, kind: str | None, observation_counts: Mapping[int, float]
) -> Array:
    """Compute the classical standard errors of k problems at their (k, n) solutions `x`.

    The (k, n) result is 0 for a variable at a bound, and NaN for a problem that needs
    `InformationMatrix`. `kind` is the value of a `LossKind`; for a likelihood, the result omits
    the scale, which all problems share. `observation_counts` has, by index, the counts of the
    problems that were also fitted singly.
    """
    problem = batch.numeric_problem
    evaluation = problem.evaluate(x.ravel())
    is_at_bound = batch.is_at_bound(x)
    if kind == LossKind.LIKELIHOOD or problem.residuals is None:
        information = problem.compute_component_hessians(evaluation)
        variances = np.ones(len(batch))
    else:
        information, variances = _compute_batch_grams(
            batch, evaluation, is_at_bound, kind, observation_counts
        )
    diagonals = np.diagonal(information, axis1=1, axis2=2)
    scales = _compute_scales(np.where(is_at_bound, 1.0, diagonals))
    system = _Eigensystem(scales, *decompose_scaled_hessians(information, scales, is_at_bound))
    errors = np.linalg.norm(system.compute_inverse_factor(), axis=2) * np.sqrt(variances[:, None])
    smallest, largest = system.eigenvalues[:, :1], system.eigenvalues[:, -1:]
    is_well_conditioned = smallest > MIN_BATCH_EIGENVALUE_RATIO * largest
    standard_errors: Array = np.where(is_well_conditioned, errors * ~is_at_bound, np.nan)
    return standard_errors


def _compute_batch_grams(
    batch: ProblemBatch,
    evaluation: Evaluation,
    is_at_bound: Mask,
    kind: str | None,
    observation_counts: Mapping[int, float],
) -> tuple[Array, Array]:
    """Compute each problem's JᵀJ, (k, n, n), and its residual variance, (k,)."""
    problem = batch.numeric_problem
    assert problem.residuals is not None
    components = problem.components
    labels = components.term_components
    jacobian = to_dense(evaluation.compute_jacobian(problem.residuals))
    jacobian = np.where(is_at_bound[labels], 0.0, jacobian)
    grams = components.compute_grams(jacobian, labels)
    residuals = evaluation.evaluate(problem.residuals)
    is_constant_zero = (residuals == 0) & ~jacobian.any(axis=1)
    residual_counts = components.sum_by_component(np.ones(len(residuals)), labels)
    zero_counts = components.sum_by_component(is_constant_zero.astype(float), labels)
    # A single fit with as many constant zeros shows how many of those are not observations.
    excluded_counts = np.where(zero_counts == 0, 0.0, np.nan)
    for index, count in observation_counts.items():
        excluded_counts[zero_counts == zero_counts[index]] = residual_counts[index] - count
    degrees_of_freedom = residual_counts - excluded_counts - (~is_at_bound).sum(axis=1)
    losses = problem.compute_losses(evaluation)
    if kind == LossKind.SQUARES:
        return grams, _estimate_variances(losses, degrees_of_freedom)
    # Pearson's chi-square may need an estimated variance, unless the kind was declared.
    variances = np.ones(len(batch))
    is_implausible = is_dispersion_implausible(losses, degrees_of_freedom)
    if not is_implausible[list(observation_counts)].any():
        variances[is_implausible] = np.nan
    return grams, variances


def _compute_scales(diagonal: Array) -> Array:
    """Compute the scales that turn the positive entries of `diagonal` into 1."""
    return np.where(diagonal > 0, np.sqrt(diagonal), 1.0)


def _estimate_variances(sums_of_squares: Array, degrees_of_freedom: Array) -> Array:
    return sums_of_squares / np.where(degrees_of_freedom > 0, degrees_of_freedom, np.nan)


def _decompose(information: Array, scales: Array, basis: Array) -> _Eigensystem:
    """Decompose the scaled matrix `information` within the subspace that `basis` spans."""
    reduced = basis.T @ (information / scales / scales[:, None]) @ basis
    eigenvalues, eigenvectors = np.linalg.eigh(reduced)
    return _Eigensystem(scales, eigenvalues, basis @ eigenvectors)


def _decompose_by_qr(jacobian: Matrix, is_free: Mask, scales: Array, basis: Array) -> _Eigensystem:
    """Decompose JᵀJ as `_decompose` does, but from the singular values of `jacobian`'s R factor."""
    reduced = jacobian[:, np.flatnonzero(is_free)] @ (basis / scales[:, None])[is_free]
    _, singular_values, right_vectors = np.linalg.svd(np.linalg.qr(reduced, mode="r"))
    eigenvalues = np.pad(singular_values**2, (0, len(right_vectors) - len(singular_values)))
    return _Eigensystem(scales, eigenvalues, basis @ right_vectors.T)
