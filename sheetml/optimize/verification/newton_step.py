"""One exact Newton step on the active constraints, and what it shows about the curvature."""

import math
from dataclasses import dataclass

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.autodiff.forward_mode import Matrix, to_dense
from sheetml.optimize import tolerances

# Fractions of the largest singular value: of a residual Jacobian, and of normalized constraints.
ZERO_SINGULAR_VALUE, DEPENDENT_CONSTRAINT = 1e-12, 1e-11
NEGATIVE_CURVATURE = 10 * tolerances.WEAK_CURVATURE
CLEAR_CURVATURE = 100 * tolerances.WEAK_CURVATURE
# The fraction of the gradient below which a bound's multiplier may have either sign.
MULTIPLIER_TOLERANCE = 1e-10
# Once a step explains less than this fraction of the residuals, the exact gradient is better.
CLOSE_FIT = 1e-7
MAX_QR_FLOPS, MAX_EXACT_SUM_SIZE = 2e9, 100_000
MIN_NORM = 1e-300


@dataclass(frozen=True)
class LocalModel:
    """One component around one point. All but `residual_jacobian` is in scaled variables."""

    scales: Array
    gradient: Array
    hessian: Array
    # The constraints that are at or past their limits.
    constraint_jacobian: Array
    constraint_residuals: Array
    is_equality: Mask
    is_at_lower: Mask
    is_at_upper: Mask
    # Only for a sum of squares.
    residual_jacobian: Matrix | None
    residuals: Array | None


@dataclass(frozen=True)
class NewtonStep:
    """The directions are columns, in scaled variables."""

    step: Array
    decrement: float
    # The norm of the gradient along the directions that have no curvature.
    null_space_gradient: float
    null_space: Array
    weak_directions: Array
    has_negative_curvature: bool


def estimate_multipliers(model: LocalModel) -> tuple[Array, Mask]:
    """Find the multipliers that best balance the gradient, and the variables that bounds hold."""
    gradient, jacobian, is_equality = model.gradient, model.constraint_jacobian, model.is_equality
    multipliers = np.zeros(len(jacobian))
    if len(jacobian):
        norms = np.maximum(np.linalg.norm(jacobian, axis=1), MIN_NORM)
        normals, is_free = jacobian / norms[:, None], ~(model.is_at_lower | model.is_at_upper)
        multipliers, _, rank, _ = np.linalg.lstsq(normals.T[is_free], -gradient[is_free])
        # Unless the free variables determine them, the bounds' multipliers must be found too.
        if (rank < len(jacobian) and not is_free.all()) or (multipliers[~is_equality] < 0).any():
            multipliers = _estimate_signed_multipliers(model, normals)
        multipliers = multipliers / norms
    remainder = gradient + multipliers @ jacobian
    slack = MULTIPLIER_TOLERANCE * np.abs(gradient).max() if len(jacobian) else 0.0
    is_held = (model.is_at_lower & (remainder >= -slack)) | (
        model.is_at_upper & (remainder <= slack)
    )
    return multipliers, is_held


def _estimate_signed_multipliers(model: LocalModel, normals: Array) -> Array:
    from scipy.optimize import nnls

    axes, is_equality = np.eye(len(model.gradient)), model.is_equality
    cone = np.concatenate(
        [normals, -normals[is_equality], -axes[model.is_at_lower], axes[model.is_at_upper]]
    )
    weights: Array = nnls(cone.T, -model.gradient, maxiter=30 * len(cone))[0]
    multipliers = weights[: len(normals)].copy()
    multipliers[is_equality] -= weights[len(normals) : len(normals) + is_equality.sum()]
    return multipliers


def compute_newton_step(model: LocalModel, multipliers: Array, is_held: Mask) -> NewtonStep:
    """Take the null-space step: restore the active constraints, then minimize along them."""
    is_active = model.is_equality | (multipliers > 0) | (model.constraint_residuals > 0)
    basis, restoration = _compute_null_space(
        model.constraint_jacobian[is_active], model.constraint_residuals[is_active], is_held
    )
    gradient = basis.T @ (model.gradient + model.hessian @ restoration)
    eigenvalues, eigenvectors = np.linalg.eigh(basis.T @ model.hessian @ basis)
    largest = max(float(np.abs(model.hessian).max()), float(np.abs(eigenvalues).max(initial=0)))
    is_curved = np.abs(eigenvalues) > tolerances.ZERO_CURVATURE * largest
    is_weak = eigenvalues <= tolerances.WEAK_CURVATURE * largest
    is_flat = np.abs(eigenvalues) <= tolerances.WEAK_CURVATURE * largest
    has_negative_curvature = bool((eigenvalues < -NEGATIVE_CURVATURE * largest).any())
    projections = eigenvectors.T @ gradient
    if is_weak.any() and not has_negative_curvature and not is_active.any() and _can_use_qr(model):
        eigenvalues, eigenvectors, projections = _decompose_by_qr(model, basis, gradient)
        is_curved = eigenvalues > ZERO_SINGULAR_VALUE**2 * eigenvalues.max()
        is_flat, is_weak = ~is_curved, eigenvalues <= tolerances.WEAK_CURVATURE * eigenvalues.max()
    coordinates = -projections[is_curved] / np.abs(eigenvalues[is_curved])
    return NewtonStep(
        step=restoration + basis @ (eigenvectors[:, is_curved] @ coordinates),
        decrement=float(-0.5 * projections[is_curved] @ coordinates),
        null_space_gradient=float(np.linalg.norm(projections[~is_curved])),
        null_space=basis @ eigenvectors[:, is_flat],
        weak_directions=basis @ eigenvectors[:, is_weak],
        has_negative_curvature=has_negative_curvature,
    )


def compute_batched_steps(
    gradients: Array, hessians: Array, scales: Array, is_held: Mask
) -> tuple[Array, Array]:
    """Compute the steps (k, n) and decrements (k,) of components without active constraints.

    One that is not clearly convex needs `compute_newton_step`: it gets no step and a NaN decrement.
    """
    eigenvalues, eigenvectors = decompose_scaled_hessians(hessians, scales, is_held)
    is_clear = eigenvalues[:, 0] > CLEAR_CURVATURE * eigenvalues[:, -1]
    is_clear &= np.isfinite(gradients.sum(axis=1))
    projections = np.vecmat(np.where(is_held, 0.0, gradients / scales), eigenvectors)
    steps = np.matvec(eigenvectors, -projections / eigenvalues) / scales
    decrements = 0.5 * (projections**2 / eigenvalues).sum(axis=1)
    return np.where(is_clear[:, None] & ~is_held, steps, 0.0), np.where(
        is_clear, decrements, np.nan
    )


def decompose_scaled_hessians(hessians: Array, scales: Array, is_held: Mask) -> tuple[Array, Array]:
    """Compute eigenvalues and eigenvectors: 1 for a held variable, all 0 if any is not finite."""
    scaled = hessians / scales[:, :, None] / scales[:, None, :]
    reduced = np.where(is_held[:, :, None] | is_held[:, None, :], np.eye(is_held.shape[1]), scaled)
    is_finite = np.isfinite(reduced).all(axis=(1, 2), keepdims=True)
    return np.linalg.eigh(np.where(is_finite, reduced, 0.0))


def _compute_null_space(jacobian: Array, residuals: Array, is_held: Mask) -> tuple[Array, Array]:
    """Find a basis of the feasible directions, and the shortest step that zeroes `residuals`."""
    free_axes = np.eye(len(is_held))[:, ~is_held]
    if not len(jacobian) or is_held.all():
        return free_axes, np.zeros(len(is_held))
    norms = np.maximum(np.linalg.norm(jacobian, axis=1), MIN_NORM)
    left, singular_values, right = np.linalg.svd(jacobian[:, ~is_held] / norms[:, None])
    rank = int((singular_values > DEPENDENT_CONSTRAINT).sum())
    coordinates = left[:, :rank].T @ (residuals / norms) / singular_values[:rank]
    return free_axes @ right[rank:].T, free_axes @ (-right[:rank].T @ coordinates)


def _can_use_qr(model: LocalModel) -> bool:
    residuals = model.residuals
    return residuals is not None and len(residuals) * len(model.scales) ** 2 < MAX_QR_FLOPS


def _decompose_by_qr(
    model: LocalModel, basis: Array, gradient: Array
) -> tuple[Array, Array, Array]:
    """Find the eigenvalues, eigenvectors and gradient projections without forming JᵀJ."""
    assert model.residuals is not None
    count = basis.shape[1]
    jacobian = (to_dense(model.residual_jacobian) / model.scales) @ basis
    augmented = np.column_stack([jacobian, model.residuals])
    triangle = np.zeros((count + 1, count + 1))
    triangle[: len(augmented)] = np.linalg.qr(augmented, mode="r")
    left, singular_values, right = np.linalg.svd(triangle[:count, :count])
    explained = left.T @ triangle[:count, count]
    is_close = np.linalg.norm(explained) < CLOSE_FIT * np.linalg.norm(model.residuals)
    is_exact = is_close and can_sum_exactly(model.residual_jacobian)
    projections = right @ gradient if is_exact else 2 * singular_values * explained
    return 2 * singular_values**2, right.T, projections


def can_sum_exactly(jacobian: Matrix) -> bool:
    return isinstance(jacobian, np.ndarray) and jacobian.size <= MAX_EXACT_SUM_SIZE


def compute_exact_gradient(jacobian: Array, residuals: Array) -> Array:
    """Compute 2·Jᵀr with one rounding. At an optimum its terms cancel, and a plain sum is noise."""
    (j_high, j_low), (r_high, r_low) = _split_floats(jacobian.T), _split_floats(residuals)
    products = jacobian.T * residuals
    errors = ((j_high * r_high - products) + j_high * r_low + j_low * r_high) + j_low * r_low
    sums: Array = products.sum(axis=1)
    if np.isfinite(np.abs(products).sum() + errors.sum()):
        sums = np.array([math.fsum(row) for row in products.tolist()]) + errors.sum(axis=1)
    return 2 * sums


def _split_floats(values: Array) -> tuple[Array, Array]:
    """Apply Dekker's split into two halves whose products are exact."""
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high
