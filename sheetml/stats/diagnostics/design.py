"""The design matrix of a linear predictor: its constant directions and variance inflation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.autodiff.forward_mode import Matrix, to_dense
from sheetml.stats.fitted_model import FittedModel
from sheetml.stats.inference.covariance import NULL_SPACE_TOLERANCE

# A column is constant if its centered sum of squares is below this fraction of the raw one.
CONSTANT_COLUMN_TOLERANCE = 1e-22
# An eigenvalue of the correlation matrix below this is an exact linear dependency.
DEPENDENCY_TOLERANCE = 1e-12
# A constraint passes through the origin if its value there is below this fraction of its terms.
HOMOGENEITY_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Design:
    """The moments of the design matrices of p linear predictors in k coefficients.

    `correlations` has the eigenpairs of the correlation matrix of the columns that `is_varying`.
    """

    means: Array  # (p, k)
    is_varying: Mask  # (k,)
    centered_norms: Array  # (k,)
    correlations: tuple[Array, Array]

    @classmethod
    def from_matrices(
        cls, matrices: Sequence[Matrix], is_predictor: Mask, counts: Array | None = None
    ) -> Design:
        """Use the columns `is_predictor` of the (rows, k) `matrices`, with frequency `counts`."""
        moments = [_compute_moments(matrix, counts) for matrix in matrices]
        means = np.array([mean for mean, _ in moments])
        covariance = np.sum([matrix_covariance for _, matrix_covariance in moments], axis=0)
        variances = np.diagonal(covariance).clip(min=0)
        squared_means = (means**2).sum(axis=0)
        is_varying = is_predictor & (variances > CONSTANT_COLUMN_TOLERANCE * squared_means)
        norms = np.sqrt(variances)
        varying_norms = norms[is_varying]
        correlations = (
            covariance[is_varying][:, is_varying] / varying_norms / varying_norms[:, None]
        )
        eigenvalues, eigenvectors = np.linalg.eigh(correlations)
        return cls(means, is_varying, norms, (eigenvalues, eigenvectors))

    def find_constant_directions(self) -> Array:
        """Find a (k, m) basis of the coefficients that add the same amount to every row.

        It includes sums of dummies that cover all levels, and each variable that is no predictor.
        """
        eigenvalues, eigenvectors = self.correlations
        dependencies = eigenvectors[:, eigenvalues < DEPENDENCY_TOLERANCE]
        identity = np.eye(len(self.is_varying))
        unscaled = dependencies / self.centered_norms[self.is_varying, None]
        return np.hstack([identity[:, ~self.is_varying], identity[:, self.is_varying] @ unscaled])

    def compute_vifs(self) -> Array:
        """Compute each column's VIF: the diagonal of the inverse correlation matrix.

        It is NaN for a column that is constant, or an exact combination of others and a constant.
        """
        eigenvalues, eigenvectors = self.correlations
        is_dependency = eigenvalues < DEPENDENCY_TOLERANCE
        inverse_diagonal = eigenvectors[:, ~is_dependency] ** 2 @ (1 / eigenvalues[~is_dependency])
        null_space_norms = np.linalg.norm(eigenvectors[:, is_dependency], axis=1)
        vifs = np.full(len(self.is_varying), np.nan)
        is_dependent = null_space_norms > NULL_SPACE_TOLERANCE
        vifs[self.is_varying] = np.where(is_dependent, np.nan, inverse_diagonal)
        return vifs


def _compute_moments(matrix: Matrix, counts: Array | None) -> tuple[Array, Array]:
    """Compute the (k,) means and the (k, k) covariance of the columns of `matrix`."""
    weights = np.ones(matrix.shape[0]) if counts is None else counts
    total = weights.sum()
    means = matrix.T @ weights / total
    # Centering first avoids cancellation, but would fill a sparse matrix.
    is_dense = isinstance(matrix, np.ndarray)
    shifted = matrix - means if is_dense else matrix
    weighted = shifted if counts is None else shifted * counts[:, None]
    second_moments = to_dense(weighted.T @ shifted) / total
    return means, second_moments if is_dense else second_moments - np.outer(means, means)


def find_origin(fitted: FittedModel) -> Array | None:
    """Find the point at which all coefficients are 0, except those that stay at a bound.

    None if an active constraint excludes it, as when the coefficients must add up to 1.
    """
    origin = np.where(fitted.is_at_bound, fitted.x, 0.0)
    jacobian, step = fitted.active_constraints.jacobian, fitted.x - origin
    tolerances = HOMOGENEITY_TOLERANCE * (np.abs(jacobian) @ np.abs(step))
    return origin if (np.abs(jacobian @ step) <= tolerances).all() else None
