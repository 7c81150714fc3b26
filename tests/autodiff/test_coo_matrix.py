"""The Jacobian of an affine map in coordinate format, against the map's values on unit vectors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sheetml.autodiff import Evaluation, Node, Tracer, as_node
from sheetml.autodiff.coo_matrix import to_coo
from sheetml.autodiff.forward_mode import create_identity

TABLE = np.random.default_rng(0).normal(size=(3, 4))


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x,
        lambda x: (x.reshape(3, 4) * TABLE).sum(axis=0) - x[:4] / 3 + 5,
        lambda x: np.concatenate([x[[3, 3, 1]], np.ones(2), x.sum(keepdims=True)]) - x[2],
        lambda x: np.where(TABLE > 0, x.reshape(3, 4), x.mean()).ravel(),
        lambda x: np.bincount([4, 0, 4, 2], x[::3], 6),
        lambda x: x[:2] - x[:2],
    ],
)
def test_affine_jacobian_has_the_nonzero_entries_in_row_major_order(function, is_sparse):
    x = Node(12)
    expected = np.column_stack([function(unit) - function(0 * unit) for unit in np.eye(12)])
    output = as_node(function(Tracer(x)))
    evaluation = Evaluation(x, np.ones(12), create_identity(12, is_sparse))
    rows, columns, values = to_coo(evaluation.compute_jacobian(output))
    assert output.is_affine
    assert [rows.tolist(), columns.tolist()] == [indices.tolist() for indices in expected.nonzero()]
    assert_allclose(values, expected[rows, columns])


def test_nonlinear_node_is_not_affine():
    assert not as_node(np.exp(Tracer(Node(2)))).is_affine
