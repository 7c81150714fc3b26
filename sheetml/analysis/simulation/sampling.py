"""Latin hypercube sampling, with rank correlations by the method of Iman and Conover (1982)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sheetml.analysis.simulation.distributions import QuantileFunction
from sheetml.array_types import Array
from sheetml.errors import SheetmlError
from sheetml.grid import Values

# The trials are independent Latin hypercubes of at most this many rows and values, which bounds the
# memory. The sizes are fixed, so a trial depends on neither the slices nor the workers.
MAX_HYPERCUBE_ROWS = 20_000
MAX_HYPERCUBE_VALUES = 4_000_000
# Quantile functions are infinite at 0 and 1.
_MIN_PROBABILITY = 2.0**-53
_EIGENVALUE_TOLERANCE = 1e-10
# With fewer trials for each correlated input, the sample correlation is too unstable to remove.
_MIN_TRIALS_PER_INPUT = 10


class MultivariateNormal(NamedTuple):
    """The (n,) `mean`, and an (n, rank) `factor` whose Gram matrix is the covariance."""

    mean: Array
    factor: Array


class RankCorrelation(NamedTuple):
    """The indices of the correlated columns, and a factor of their normal scores' correlation."""

    columns: list[int]
    factor: Array

    @classmethod
    def from_pairs(cls, pairs: dict[tuple[int, int], float]) -> RankCorrelation:
        """`pairs` maps two column indices to Spearman's coefficient. Other pairs have 0."""
        columns = sorted({column for pair in pairs for column in pair})
        matrix = np.eye(len(columns))
        for pair, coefficient in pairs.items():
            first, second = map(columns.index, pair)
            # The Pearson correlation of two normal variables that have this rank correlation.
            matrix[first, second] = matrix[second, first] = 2 * np.sin(np.pi * coefficient / 6)
        eigenvalues, eigenvectors = np.linalg.eigh(matrix)
        if eigenvalues[0] < -_EIGENVALUE_TOLERANCE:
            raise SheetmlError(
                "The correlations of --correlate contradict each other: their matrix is not "
                "positive semidefinite.",
                "A pair that is not listed has the correlation 0, so list it or weaken the others.",
            )
        roots = np.sqrt(np.where(eigenvalues > _EIGENVALUE_TOLERANCE, eigenvalues, 0))
        return cls(columns, eigenvectors * roots)

    def reorder(self, probabilities: Array) -> None:
        """Permute each correlated column of `probabilities` in place, which keeps its strata."""
        from scipy.special import ndtri

        uniforms = probabilities[:, self.columns]
        scores = ndtri(uniforms)
        if len(scores) >= _MIN_TRIALS_PER_INPUT * len(self.columns):
            scores = np.linalg.solve(np.linalg.cholesky(np.cov(scores.T)), scores.T).T
        ranks = (scores @ self.factor.T).argsort(0).argsort(0)
        probabilities[:, self.columns] = np.take_along_axis(np.sort(uniforms, 0), ranks, 0)


@dataclass
class Sampler:
    """Draws the inputs of any range of `trial_count` trials.

    The columns are those of `marginals`, and then those of each of `joint_normals`.
    """

    marginals: Sequence[QuantileFunction]
    joint_normals: Sequence[MultivariateNormal]
    correlation: RankCorrelation | None
    trial_count: int
    seed: int
    _cached_hypercube: tuple[int, Array] | None = field(default=None, repr=False)

    @property
    def _dimension(self) -> int:
        return len(self.marginals) + sum(normal.factor.shape[1] for normal in self.joint_normals)

    @property
    def _hypercube_size(self) -> int:
        return max(1, min(MAX_HYPERCUBE_ROWS, MAX_HYPERCUBE_VALUES // max(1, self._dimension)))

    def __call__(self, indices: range) -> Values:
        """Return the (trials, inputs) values of the trials `indices`."""
        if not self._dimension:
            return Values(np.zeros((len(indices), 0)))
        size, pieces = self._hypercube_size, []
        for index in range(indices.start // size, (indices.stop - 1) // size + 1):
            if self._cached_hypercube is None or self._cached_hypercube[0] != index:
                self._cached_hypercube = index, self._sample_hypercube(index)
            rows = slice(max(0, indices.start - index * size), indices.stop - index * size)
            pieces.append(self._cached_hypercube[1][rows])
        return Values(np.concatenate(pieces))

    def _sample_hypercube(self, index: int) -> Array:
        from scipy.special import ndtri
        from scipy.stats import qmc

        row_count = min(self._hypercube_size, self.trial_count - index * self._hypercube_size)
        generator = np.random.default_rng([self.seed, index])
        probabilities = qmc.LatinHypercube(self._dimension, rng=generator).random(row_count)
        probabilities = probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        if self.correlation:
            self.correlation.reorder(probabilities)
        columns = [
            compute_quantiles(probabilities[:, column])
            for column, compute_quantiles in enumerate(self.marginals)
        ]
        start = len(self.marginals)
        for mean, factor in self.joint_normals:
            stop = start + factor.shape[1]
            columns.append(mean + ndtri(probabilities[:, start:stop]) @ factor.T)
            start = stop
        return np.column_stack(columns)
