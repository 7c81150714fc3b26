"""Tangents for forward mode (jvp): Jacobians in factored form, and the matrix operations on them.

A column of formulas mostly transforms one earlier column row by row, which only rescales the rows
of its Jacobian. So a Jacobian is stored as a sum of a few (row scales, shared matrix) terms, and
materialized only on demand: a logistic model's Hessian then costs the same few passes over the rows
however many coefficients it has. Matrices are dense for few variables and sparse for many. Dense
ones are column-major, as they have many rows and few columns.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sheetml.array_types import Array, Index

# A two-dimensional numpy array or a scipy.sparse CSR array, with one column for each variable.
type Matrix = Any
# Row scales and the matrix that they multiply.
type ScaledMatrix = tuple[Array, Matrix]

# Compared by identity, to skip the multiplication.
UNIT_SCALE = np.ones(1)
# A tangent with more terms is materialized before it is scaled.
MAX_TERM_COUNT = 3


def multiply_no_nan(left: Any, right: Any) -> Any:
    """Multiply elementwise for the chain rule, with 0 × infinity = 0 × NaN = 0.

    That keeps the derivative of an unselected branch of IF out of the result.
    """
    product = left * right
    if np.isnan(product.sum()):
        product[np.broadcast_to((left == 0) | (right == 0), product.shape)] = 0.0
    return product


class Tangent:
    """The Jacobian of `size` values: the sum of `scales[:, None] * matrix` over its `terms`.

    Scales of length 1 and matrices of one row are broadcast to all rows.
    """

    def __init__(self, size: int, terms: Iterable[ScaledMatrix]) -> None:
        terms_by_id: dict[int, ScaledMatrix] = {}
        for scales, matrix in terms:
            previous = terms_by_id.get(id(matrix))
            terms_by_id[id(matrix)] = (scales if previous is None else previous[0] + scales, matrix)
        self.size = size
        self.terms = list(terms_by_id.values())

    @classmethod
    def from_matrix(cls, matrix: Matrix) -> Tangent:
        return cls(matrix.shape[0], [(UNIT_SCALE, matrix)])

    def scale_terms(self, factors: Array) -> list[ScaledMatrix]:
        """Return the terms of this Jacobian with each row multiplied by its entry of `factors`."""
        if factors.size == 1 and factors[0] == 1 and self.size > 1:
            return self.terms
        if len(self.terms) > (MAX_TERM_COUNT if self.size > 1 else 1):
            return [(factors, self.matrix)]
        return [
            (factors if scales is UNIT_SCALE else multiply_no_nan(scales, factors), matrix)
            for scales, matrix in self.terms
        ]

    @cached_property
    def matrix(self) -> Matrix:
        """The materialized Jacobian, of shape (size, variables)."""
        addends = [_scale_rows(*term) for term in self.terms if term[1].shape[0] == self.size]
        rank_one_terms = [term for term in self.terms if term[1].shape[0] != self.size]
        if rank_one_terms:
            scales = np.stack([np.broadcast_to(column, self.size) for column, _ in rank_one_terms])
            addends.append(matmul_no_nan(scales.T, stack_rows([row for _, row in rank_one_terms])))
        return add_matrices(addends)

    def select_rows(self, index: slice | Index) -> Matrix:
        matrix = self.matrix
        if isinstance(matrix, np.ndarray) and not isinstance(index, slice):
            return matrix.T.take(index, axis=1).T
        return matrix[index]

    def sum_rows(self) -> Matrix:
        """Sum all rows into a matrix of one row, without materializing the Jacobian."""
        addends = []
        for scales, matrix in self.terms:
            weights = np.broadcast_to(scales, self.size)
            if matrix.shape[0] == 1:
                weights = weights.sum(keepdims=True)
            addends.append(matmul_no_nan(np.ascontiguousarray(weights)[None], matrix))
        return add_matrices(addends)

    def sum_segments(self, index: Index, row_count: int) -> Matrix:
        """Add each row i to row `index[i]` of a matrix with `row_count` rows."""
        matrix = self.matrix
        if isinstance(matrix, np.ndarray):
            return np.stack([np.bincount(index, column, row_count) for column in matrix.T]).T
        entries = matrix.tocoo()
        return type(matrix)(
            (entries.data, (index[entries.row], entries.col)), shape=(row_count, matrix.shape[1])
        )


def create_identity(size: int, sparse: bool) -> Matrix:
    if not sparse:
        return np.eye(size)
    from scipy.sparse import eye_array

    return eye_array(size, format="csr")


def create_zeros(row_count: int, like: Matrix) -> Matrix:
    """Create a zero matrix with the format and the column count of `like`."""
    shape = row_count, like.shape[1]
    return np.zeros(shape, order="F") if isinstance(like, np.ndarray) else type(like)(shape)


def to_dense(matrix: Matrix) -> Array:
    dense: Array = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
    return dense


def add_matrices(matrices: Sequence[Matrix]) -> Matrix:
    return sum(matrices[1:], matrices[0])


def stack_rows(matrices: Sequence[Matrix]) -> Matrix:
    """Stack `matrices` vertically. The result is sparse if any of them is."""
    if len(matrices) == 1:
        return matrices[0]
    if all(isinstance(matrix, np.ndarray) for matrix in matrices):
        return np.concatenate([matrix.T for matrix in matrices], axis=1).T
    from scipy.sparse import csr_array, vstack

    return vstack([csr_array(matrix) for matrix in matrices], format="csr")


def matmul_no_nan(weights: Array, matrix: Matrix) -> Matrix:
    """Compute `weights @ matrix` in the format of `matrix`, with zeros as in `multiply_no_nan`."""
    if not isinstance(matrix, np.ndarray):
        return type(matrix)(weights) @ matrix
    product = (matrix.T @ weights.T).T
    if np.isnan(product.sum()):
        product = np.nan_to_num(weights, posinf=0, neginf=0) @ np.nan_to_num(
            matrix, posinf=0, neginf=0
        )
        is_undefined = (weights != 0) @ ~np.isfinite(matrix) | ~np.isfinite(weights) @ (matrix != 0)
        product[is_undefined] = np.nan
    return product


def _scale_rows(scales: Array, matrix: Matrix) -> Matrix:
    if scales is UNIT_SCALE:
        return matrix
    if isinstance(matrix, np.ndarray):
        return multiply_no_nan(matrix.T, scales).T
    entry_scales = scales if scales.size == 1 else np.repeat(scales, np.diff(matrix.indptr))
    data = multiply_no_nan(matrix.data, entry_scales)
    return type(matrix)((data, matrix.indices.copy(), matrix.indptr.copy()), shape=matrix.shape)
