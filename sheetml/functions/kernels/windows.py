"""Sums, minima and maxima over expanding and sliding windows, in subquadratic time."""

from collections.abc import Callable

import numpy as np

from sheetml.array_types import Index
from sheetml.autodiff import Numbers
from sheetml.functions.ranges import Position, Range

# Up to this length a window is added term by term, which reproduces Excel's rounding.
_MAX_SEQUENTIAL_LENGTH = 32

# An associative function that combines the results of two adjacent intervals, the earlier first.
Combiner = Callable[[Numbers, Numbers], Numbers]


def is_separable(reference: Range) -> bool:
    """Test whether its rows depend only on the cell's row, and its columns only on the column."""
    top, left, bottom, right = reference.edges
    return all(
        isinstance(edge, int) or edge.shape[other_axis] == 1
        for edge, other_axis in ((top, 1), (left, 0), (bottom, 1), (right, 0))
    )


def reduce_windows(combine: np.ufunc, data: Numbers, reference: Range) -> Numbers:
    """Reduce each cell's rectangle of the separable `reference`. `data` covers its bounding box."""
    top, left, bottom, right = reference.edges
    bounds = reference.bounds
    if reference.is_uniform:
        return reduce_in_order(combine, data.reshape(1, 1, 1, -1))
    row_results = reduce_row_windows(combine, data.T, left - bounds.left, right - bounds.left).T
    results = reduce_row_windows(combine, row_results, top - bounds.top, bottom - bounds.top)
    return results.reshape(*results.shape, 1, 1)


def reduce_in_order(combine: np.ufunc, data: Numbers) -> Numbers:
    """Reduce each cell's array in the four-axis `data` to one number, in row-major order."""
    rows = data.reshape(*data.shape[:2], 1, -1)
    if rows.shape[3] == 1:
        return rows
    if combine is np.add and isinstance(rows, np.ndarray):
        # numpy's `reduce` uses pairwise summation, which rounds differently from Excel.
        return np.add.accumulate(rows, axis=3)[..., -1:]
    return combine.reduce(rows, axis=3, keepdims=True)


def reduce_intervals(
    combine: np.ufunc, data: Numbers, start: Index, end: Index, identity: float
) -> Numbers:
    """Reduce `data[start:end]` for intervals that may overlap. An empty one gives `identity`."""
    is_nonempty = end > start
    nonempty_indices = np.flatnonzero(is_nonempty)
    if not nonempty_indices.size:
        return np.full(len(start), identity)
    low, high = start[nonempty_indices], end[nonempty_indices]
    if combine is np.add and (high - low > 1).any():
        # Summing the segments between consecutive ends first leaves most intervals a single term.
        is_boundary = np.bincount(np.concatenate([low, high]), minlength=len(data) + 1) > 0
        segment_ids = is_boundary.cumsum()
        data = np.bincount(segment_ids[:-1], data)
        low, high = segment_ids[low], segment_ids[high]
    results = reduce_row_windows(combine, data[:, None], low, high - 1).ravel()
    if len(nonempty_indices) == len(start):
        return results
    return np.where(is_nonempty, results[np.maximum(is_nonempty.cumsum() - 1, 0)], identity)


def reduce_row_windows(
    combine: Combiner, data: Numbers, first: Position, last: Position
) -> Numbers:
    """Reduce the rows `first` to `last`, inclusive, of the two-dimensional `data`.

    Returns one row for each window.
    """
    first, last = (np.ravel(edge) for edge in np.broadcast_arrays(first, last))
    lengths = last - first + 1
    if lengths.min() == lengths.max() <= _MAX_SEQUENTIAL_LENGTH:
        result = data[_to_slice_if_consecutive(first)]
        for offset in range(1, lengths[0]):
            result = combine(result, data[_to_slice_if_consecutive(first + offset)])
        return result
    if isinstance(combine, np.ufunc):
        if len(first) == 1:
            window = data[first[0] : last[0] + 1].T
            return reduce_in_order(combine, window.reshape(1, len(window), 1, -1)).reshape(1, -1)
        if first.min() == first.max():
            return combine.accumulate(data[first[0] :])[lengths - 1]
        if last.min() == last.max():
            return combine.accumulate(data[last[0] :: -1])[lengths - 1]

    # A sparse table: each window is its first row and then runs of 1, 2, 4, ... rows. Differences
    # of a prefix sum would be faster, but lose small values that follow large ones.
    result = data[first]
    next_rows, lengths, run_length = first + 1, lengths - 1, 1
    while lengths.any():
        has_run = lengths % 2 == 1
        if has_run.any():
            extended = combine(result, data[np.where(has_run, next_rows, 0)])
            result = np.where(has_run[:, None], extended, result)
        next_rows = next_rows + has_run * run_length
        lengths = lengths // 2
        if lengths.any():
            data = combine(data[:-run_length], data[run_length:])
            run_length *= 2
    return result


def _to_slice_if_consecutive(indices: Position) -> slice | Position:
    return slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices
