"""Matrix product, inverse and determinant."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff.forward_mode import Tangent, add_matrices, matmul_no_nan, to_dense
from sheetml.autodiff.graph import Node, NodeEvaluator, Numbers, Op
from sheetml.autodiff.tracer import TRACING_RULES, Tracer, apply_op, as_numbers


def _unflatten_tangent(tangent: Tangent, row_count: int) -> Array:
    """Convert the tangent of a flattened matrix to the shape (variables, row_count, columns)."""
    derivatives = to_dense(tangent.matrix).T
    return derivatives.reshape(len(derivatives), row_count, -1)


def _flatten_tangent(derivatives: Array) -> Tangent:
    """Convert `derivatives` of shape (variables, rows, columns) to a tangent."""
    return Tangent.from_matrix(derivatives.reshape(len(derivatives), -1).T)


@dataclass(frozen=True, repr=False)
class MatMul(Op):
    """The product of a (row_count, inner_count) and an (inner_count, column_count) matrix."""

    row_count: int
    inner_count: int
    column_count: int

    def is_linear(self, node: Node) -> bool:
        return any(source.constant is not None for source in node.inputs)

    def reshape_factors(self, left: Numbers, right: Numbers) -> tuple[Numbers, Numbers]:
        return (
            left.reshape(self.row_count, self.inner_count),
            right.reshape(self.inner_count, self.column_count),
        )

    def evaluate(self, *inputs: Array) -> Array:
        product: Array = np.matmul(*self.reshape_factors(*inputs)).ravel()
        return product

    def vjp(self, node: Node, cotangent: Numbers) -> list[Numbers | None]:
        left, right = self.reshape_factors(*map(as_numbers, node.inputs))
        cotangent = cotangent.reshape(self.row_count, self.column_count)
        return [
            (cotangent @ right.T).ravel() if isinstance(left, Tracer) else None,
            (cotangent.T @ left).T.ravel() if isinstance(right, Tracer) else None,
        ]

    def jvp(
        self, node: Node, tangents: Sequence[Tangent | None], get_value: NodeEvaluator
    ) -> Tangent:
        left, right = self.reshape_factors(*map(get_value, node.inputs))
        left_tangent, right_tangent = tangents
        addends = []
        # The tangent of a vector factor needs no reshaping, so it can stay sparse.
        if left_tangent and self.row_count == 1:
            addends.append(matmul_no_nan(right.T, left_tangent.matrix))
        elif left_tangent:
            derivatives = _unflatten_tangent(left_tangent, self.row_count) @ right
            addends.append(_flatten_tangent(derivatives).matrix)
        if right_tangent and self.column_count == 1:
            addends.append(matmul_no_nan(left, right_tangent.matrix))
        elif right_tangent:
            derivatives = left @ _unflatten_tangent(right_tangent, self.inner_count)
            addends.append(_flatten_tangent(derivatives).matrix)
        return Tangent.from_matrix(add_matrices(addends))


@dataclass(frozen=True, repr=False)
class Inverse(Op):
    """The inverse of an (order, order) matrix; all NaN if it is singular."""

    order: int

    def evaluate(self, *inputs: Array) -> Array:
        try:
            return np.linalg.inv(inputs[0].reshape(self.order, -1)).ravel().astype(float)
        except np.linalg.LinAlgError:
            return np.full(self.order**2, np.nan)

    def vjp(self, node: Node, cotangent: Numbers) -> list[Numbers]:
        transposed = as_numbers(node).reshape(self.order, -1).T
        return [-(transposed @ cotangent.reshape(self.order, -1) @ transposed).ravel()]

    def jvp(
        self, node: Node, tangents: Sequence[Tangent | None], get_value: NodeEvaluator
    ) -> Tangent:
        assert tangents[0] is not None
        inverse = get_value(node).reshape(self.order, -1)
        return _flatten_tangent(-inverse @ _unflatten_tangent(tangents[0], self.order) @ inverse)


@dataclass(frozen=True, repr=False)
class Determinant(Op):
    """The determinant of an (order, order) matrix, differentiated by Jacobi's formula."""

    order: int

    def evaluate(self, *inputs: Array) -> Array:
        return np.reshape(np.linalg.det(inputs[0].reshape(self.order, -1)), 1)

    def vjp(self, node: Node, cotangent: Numbers) -> list[Numbers]:
        matrix = as_numbers(node.inputs[0]).reshape(self.order, -1)
        return [cotangent * as_numbers(node) * _invert(matrix).T.ravel()]

    def jvp(
        self, node: Node, tangents: Sequence[Tangent | None], get_value: NodeEvaluator
    ) -> Tangent:
        assert tangents[0] is not None
        cofactors = get_value(node) * _invert(get_value(node.inputs[0]).reshape(self.order, -1)).T
        return Tangent.from_matrix(matmul_no_nan(cofactors.reshape(1, -1), tangents[0].matrix))


def _matmul(left: Numbers, right: Numbers) -> Numbers:
    if right.ndim == 1:
        return _matmul(left, right[:, None]).reshape(left.shape[:-1])
    if left.ndim == 1:
        return _matmul(left[None], right)[..., 0, :]
    inner_count, column_count = right.shape[-2:]
    if right.size > inner_count * column_count:
        # `MatMul` folds batch axes into the rows of `left`, which requires a single `right`.
        return (left[..., None] * right[..., None, :, :]).sum(axis=-2)
    op = MatMul(left.size // inner_count, inner_count, column_count)
    batch_shape = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    product = apply_op(op, op.row_count * column_count, left, right)
    return product.reshape(*batch_shape, left.shape[-2], column_count)


def _invert(matrix: Numbers) -> Numbers:
    return apply_op(Inverse(len(matrix)), matrix.size, matrix).reshape(matrix.shape)


TRACING_RULES.update(
    matmul=_matmul,
    inv=_invert,
    solve=lambda matrix, right_side: _invert(matrix) @ right_side,
    det=lambda matrix: apply_op(Determinant(len(matrix)), 1, matrix).reshape(()),
)
