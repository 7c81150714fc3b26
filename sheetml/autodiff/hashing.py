"""Vectorized hashing with SplitMix64, for random numbers and for grouping the points of a batch."""

import numpy as np
from numpy.typing import NDArray

from sheetml.array_types import Array

type Hashes = NDArray[np.uint64]

# A seed is used modulo this. A float64 cannot hold it, so a trace has its high and its low word.
SEED_MODULUS = 2**63
SEED_WORD_MODULUS = 2**32
_SPLITMIX64_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
# The shift and the multiplier of each round of the finalizer.
_SPLITMIX64_ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)


def compute_splitmix64(state: Hashes, index: Hashes) -> Hashes:
    """Compute output number `index` of the SplitMix64 generator that is seeded with `state`."""
    state = state + (index + 1) * _SPLITMIX64_INCREMENT
    for shift, multiplier in _SPLITMIX64_ROUNDS:
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(multiplier)
    return state


def hash_rows(rows: Array, salt: int) -> Hashes:
    """Hash the bits of each row of the matrix `rows`."""
    column_indices = np.arange(rows.shape[1], dtype=np.uint64)
    column_keys = compute_splitmix64(np.full(1, salt, np.uint64), column_indices)
    element_hashes = compute_splitmix64(rows.view(np.uint64), column_keys)
    hashes: Hashes = element_hashes.sum(axis=1, dtype=np.uint64)
    return hashes
