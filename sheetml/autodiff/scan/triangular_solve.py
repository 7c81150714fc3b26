"""Solve x = A·x + b, where A is strictly lower triangular after a permutation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.autodiff.forward_mode import Tangent, add_matrices, to_dense
from sheetml.autodiff.graph import Node, NodeEvaluator, Numbers, Op
from sheetml.autodiff.rules.elementwise import multiply_by_partial
from sheetml.autodiff.tracer import apply_op, as_numbers

# A matrix whose band storage would have more entries is solved as a general sparse matrix.
MAX_BAND_ENTRIES = 20_000_000


def _solve_first_order(factors: Array, right_sides: Array) -> Array:
    """Solve x[i] = factors[i]·x[i-1] + b[i] for each row b of `right_sides`, by cyclic reduction.

    Most recurrences are of first order, and this is faster than LAPACK, even without its import.
    """
    if len(factors) == 1:
        return right_sides
    odd_factors = factors[1::2]
    x = right_sides.copy()
    x[:, 1::2] = _solve_first_order(
        odd_factors * factors[:-1:2], right_sides[:, 1::2] + odd_factors * right_sides[:, :-1:2]
    )
    x[:, 2::2] += factors[2::2] * x[:, 1:-1:2]
    return x


class TriangularPattern:
    """The `rows` and `columns` of A's entries, and an `order` that makes A lower triangular."""

    def __init__(self, rows: Index, columns: Index, order: Index) -> None:
        self.rows, self.columns, self.order = rows, columns, order
        self.size = len(order)
        self._ranks = np.argsort(order, kind="stable")
        # Most recurrences run straight down or straight up, so that a slice permutes them.
        self._order_slice: slice | None = None
        strides = np.diff(order)
        if len(strides) and (strides == strides[0]).all():
            self._order_slice = slice(None, None, int(strides[0]))
        self._permuted_columns = self._ranks[columns]
        # The subdiagonal of each entry in the permuted matrix.
        self._lags = self._ranks[rows] - self._ranks[columns]
        self._bandwidth = int(self._lags.max(initial=0)) + 1

    def transpose(self) -> TriangularPattern:
        return TriangularPattern(self.columns, self.rows, self.order[::-1])

    def solve(self, entries: Array, right_sides: Array) -> Array:
        """Solve for each column of `right_sides`, of shape (size, k), given the `entries` of A."""
        # An entry that is not finite can only belong to a cell that is an error or is never used.
        if not np.isfinite(entries.sum()):
            entries = np.nan_to_num(entries, posinf=0, neginf=0)
        permuted, columns = self._permute_rows(right_sides, self.order), self._permuted_columns
        if self._bandwidth == 2:
            factors = np.bincount(columns + 1, entries, self.size).astype(float)
            solution = _solve_first_order(factors, permuted.T).T
        elif self._bandwidth * self.size <= MAX_BAND_ENTRIES:
            from scipy.linalg.lapack import dtbtrs

            band_indices = columns * self._bandwidth + self._lags
            band = np.bincount(band_indices, -entries, self._bandwidth * self.size)
            solution = dtbtrs(band.reshape(self.size, -1).T, permuted, uplo="L", diag="U")[0]
        else:
            from scipy.sparse import csc_array
            from scipy.sparse.linalg import spsolve_triangular

            matrix = csc_array((-entries, (columns + self._lags, columns)), shape=(self.size,) * 2)
            solution = spsolve_triangular(matrix, permuted, unit_diagonal=True)
        return self._permute_rows(solution, self._ranks)

    def _permute_rows(self, matrix: Array, index: Index) -> Array:
        """Apply `index`, which is `order` or its inverse. `_order_slice` is its own inverse."""
        return matrix[self._order_slice] if self._order_slice else matrix.T.take(index, axis=1).T


@dataclass(frozen=True, repr=False)
class TriangularSolve(Op):
    """The solution x. The inputs are the entries of A, and b."""

    pattern: TriangularPattern

    def is_linear(self, node: Node) -> bool:
        return node.inputs[0].constant is not None

    def evaluate(self, *inputs: Array) -> Array:
        entries, right_side = inputs
        return self.pattern.solve(entries, right_side[:, None])[:, 0]

    def vjp(self, node: Node, cotangent: Numbers) -> list[Numbers]:
        pattern = self.pattern
        adjoint = solve_triangular(pattern.transpose(), as_numbers(node.inputs[0]), cotangent)
        x = as_numbers(node)
        return [multiply_by_partial(adjoint[pattern.rows], x[pattern.columns]), adjoint]

    def jvp(
        self, node: Node, tangents: Sequence[Tangent | None], get_value: NodeEvaluator
    ) -> Tangent:
        pattern = self.pattern
        entry_tangent, right_side_tangent = tangents
        # (I - A)·dx = db + dA·x
        addends = [right_side_tangent.matrix] if right_side_tangent else []
        if entry_tangent:
            terms = entry_tangent.scale_terms(get_value(node)[pattern.columns])
            addends.append(Tangent(len(pattern.rows), terms).sum_segments(pattern.rows, node.size))
        entries = get_value(node.inputs[0])
        return Tangent.from_matrix(pattern.solve(entries, to_dense(add_matrices(addends))))


def solve_triangular(pattern: TriangularPattern, entries: Numbers, right_side: Numbers) -> Numbers:
    return apply_op(TriangularSolve(pattern), pattern.size, entries, right_side)
