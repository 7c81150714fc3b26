"""Sparse matrices in coordinate (COO) format, as the LP and QP solvers take them."""

from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.autodiff.forward_mode import Matrix


class CooMatrix(NamedTuple):
    """The nonzero entries of a matrix, in row-major order."""

    rows: Index
    columns: Index
    values: Array

    def select_entries(self, indices: Index) -> CooMatrix:
        return CooMatrix(self.rows[indices], self.columns[indices], self.values[indices])

    def matvec(self, vector: Array, row_count: int) -> Array:
        return np.bincount(self.rows, self.values * vector[self.columns], row_count).astype(float)


def to_coo(matrix: Matrix) -> CooMatrix:
    """Convert a dense or sparse `matrix`, summing duplicate entries and dropping zeros."""
    if isinstance(matrix, np.ndarray):
        rows, columns = matrix.nonzero()
        return CooMatrix(rows, columns, matrix[rows, columns])
    entries = matrix.tocoo(copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    return CooMatrix(entries.row.astype(np.intp), entries.col.astype(np.intp), entries.data)
