"""Deterministic points in general position, for numerical tests of a problem's structure."""

import numpy as np

from sheetml.array_types import Array

RELATIVE_PERTURBATION, PERTURBATION_OF_ZERO = 0.01, 1e-3


def generate_probe_values(size: int, probe_index: int = 0) -> Array:
    """Generate values in [-1, 1] with no simple relation within or between probes."""
    values: Array = np.sin(np.arange(1.0, size + 1) * (1 + 0.7 * probe_index))
    return values


def perturb_point(x: Array) -> Array:
    """Move `x` slightly, to a point at which no variable or difference of variables is zero."""
    offsets = generate_probe_values(x.size)
    return np.where(
        x == 0, PERTURBATION_OF_ZERO * (1.5 + offsets), x * (1 + RELATIVE_PERTURBATION * offsets)
    )
