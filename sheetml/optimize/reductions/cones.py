"""Convex quadratic constraints and square roots of quadratics, as second-order cones."""

from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array, Index

# Eigenvalues of the scaled matrix below this fraction of the largest are rounding error.
EIGENVALUE_TOLERANCE = 1e-12


class Cone(NamedTuple):
    """The first element of `matrix @ z[columns] + offsets` is at least the norm of the others."""

    columns: Index
    matrix: Array
    offsets: Array


class Quadratic(NamedTuple):
    """`constant + gradient·v + v·hessian·v/2`, where v is `z[columns]`."""

    columns: Index
    hessian: Array
    gradient: Array
    constant: float


def create_norm_cone(quadratic: Quadratic, epigraph_column: int) -> Cone | None:
    """Keep a column at or above the square root of `quadratic`, if that root is convex."""
    columns, hessian, gradient, constant = quadratic
    homogeneous = np.block([[hessian, gradient[:, None]], [gradient, 2 * constant]]) / 2
    if (factor := _factor_semidefinite(homogeneous)) is None:
        return None
    matrix = np.pad(factor[:, :-1], ((1, 0), (1, 0)))
    matrix[0, 0] = 1.0
    return Cone(np.append(epigraph_column, columns), matrix, np.append(0.0, factor[:, -1]))


def create_constraint_cone(quadratic: Quadratic) -> Cone | None:
    """Keep `quadratic` at or below 0, if it is convex."""
    columns, hessian, gradient, constant = quadratic
    if (factor := _factor_semidefinite(hessian / 2)) is None:
        return None
    # |f|² <= u is equivalent to |(f, (u/s - s)/2)| <= (u/s + s)/2, for any s > 0.
    scale = np.sqrt(abs(constant) or np.abs(gradient).max() or 1.0)
    row, offset = -gradient / (2 * scale), -constant / (2 * scale)
    offsets = np.append([offset + scale / 2, offset - scale / 2], np.zeros(len(factor)))
    return Cone(columns, np.vstack([row, row, factor]), offsets)


def _factor_semidefinite(matrix: Array) -> Array | None:
    """Find F with F.T @ F equal to `matrix`. Return None if it has a negative eigenvalue."""
    scales = np.sqrt(np.abs(np.diagonal(matrix)))
    scales[scales == 0] = 1.0
    eigenvalues, eigenvectors = np.linalg.eigh(matrix / scales / scales[:, None])
    tolerance = EIGENVALUE_TOLERANCE * np.abs(eigenvalues).max()
    if eigenvalues[0] < -tolerance:
        return None
    is_kept = eigenvalues > tolerance
    factor: Array = (eigenvectors[:, is_kept] * np.sqrt(eigenvalues[is_kept])).T * scales
    return factor
