"""The sparse saddle-point system `[[H, Jᵀ], [J, 0]]` of a Newton step under constraints."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sheetml.array_types import Array

# In scaled units, this keeps the matrix nonsingular. Iterative refinement removes its effect.
REGULARIZATION, REFINEMENT_COUNT = 1e-12, 3
# H plus this multiple of JᵀJ is positive definite if H is so on the null space of J.
CONVEXITY_PENALTY = 1e12


def factorize_kkt_system(hessian: Any, jacobian: Any) -> Callable[[Array], Array] | None:
    """Return a function that solves the system for a right-hand side, or None if it is singular."""
    from scipy.sparse import block_array, diags_array
    from scipy.sparse.linalg import splu

    signs = np.repeat([1.0, -1.0], jacobian.shape[::-1])
    if not len(signs):
        return np.copy
    matrix = block_array([[hessian, jacobian.T], [jacobian, None]], format="csc")
    try:
        factors = splu((matrix + diags_array(REGULARIZATION * signs)).tocsc())
    except RuntimeError:
        return None

    def solve_system(right_hand_side: Array) -> Array:
        solution = np.zeros(len(signs))
        for _ in range(REFINEMENT_COUNT):
            solution += factors.solve(right_hand_side - matrix @ solution)
        return solution

    return solve_system


def is_reduced_hessian_positive(hessian: Any, jacobian: Any, shift: float) -> bool:
    """Test `hessian + shift·I` on the null space of `jacobian`, by the signs of LDLᵀ pivots."""
    from scipy.sparse import block_array, eye_array
    from scipy.sparse.linalg import splu

    row_count, column_count = jacobian.shape
    if not column_count:
        return True
    blocks = [
        [hessian + shift * eye_array(column_count), jacobian.T],
        [jacobian, -eye_array(row_count) / CONVEXITY_PENALTY],
    ]
    matrix = block_array(blocks, format="csc")
    try:
        factors = splu(matrix, "COLAMD", diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:
        return False
    return bool((factors.U.diagonal() > 0).sum() == column_count)
