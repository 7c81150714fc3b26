"""Batched orthogonal range queries: counts and sums over the rows that lie in each of many boxes.

Each row has an integer code on each of several axes, and a box is an interval of codes on each.
With one axis, a box is a slice of the sorted rows. Further axes are decomposed as in a range tree:
an interval is a few aligned nodes of 1, 2, 4, ... codes, and the rows of a node form a group to
search within. So the cost is O(n log(n)^axes), and never rows times boxes.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Index
from sheetml.autodiff import Numbers
from sheetml.functions.kernels.windows import reduce_intervals


class QueryAxis(NamedTuple):
    codes: Index  # (rows,)
    low: Index  # (boxes,); inclusive
    high: Index  # (boxes,); exclusive

    def take_boxes(self, box_indices: Index) -> QueryAxis:
        return QueryAxis(self.codes, self.low[box_indices], self.high[box_indices])


class _RowSlices(NamedTuple):
    """The rows `row_order[start[i]:end[i]]` contribute to the result `result_indices[i]`."""

    result_indices: Index
    row_order: Index
    start: Index
    end: Index


class RangeQuery:
    """Aggregates the `rows` in boxes into `result_count` results.

    `result_indices` gives the result of each box. The boxes of one result must not overlap.
    """

    def __init__(
        self, result_count: int, result_indices: Index, rows: Index, axes: Sequence[QueryAxis]
    ) -> None:
        self.result_count = result_count
        self.rows = rows
        nonempty = np.flatnonzero(np.logical_and.reduce([axis.low < axis.high for axis in axes]))
        self.result_indices = result_indices[nonempty]
        self.axes = [
            QueryAxis(axis.codes[rows], axis.low[nonempty], axis.high[nonempty]) for axis in axes
        ]
        # The last axis is not decomposed, so it should have the widest intervals.
        self.axes.sort(key=lambda axis: (axis.high - axis.low).max(initial=0))

    def _iter_slices(self) -> Iterator[_RowSlices]:
        row_groups, box_groups = np.zeros_like(self.rows), np.zeros_like(self.result_indices)
        return _decompose_boxes(row_groups, box_groups, self.result_indices, self.axes)

    def count(self) -> Numbers:
        counts = np.zeros(self.result_count)
        for result_indices, _, start, end in self._iter_slices():
            counts += np.bincount(result_indices, end - start, self.result_count)
        return counts

    def find_rows(self) -> Index:
        """Find the rows that at least one result selects."""
        is_selected = np.zeros(len(self.rows), bool)
        for _, row_order, start, end in self._iter_slices():
            length = len(row_order) + 1
            depth_changes = np.bincount(start, minlength=length) - np.bincount(
                end, minlength=length
            )
            is_selected[row_order[depth_changes.cumsum()[:-1] > 0]] = True
        return self.rows[is_selected]

    def fold(self, combine: np.ufunc, data: Numbers, identity: float) -> Numbers:
        """Reduce `data` over each result's rows with `combine`; `identity` if it has none."""
        index_chunks, partial_results = [np.zeros(0, np.intp)], []
        for result_indices, row_order, start, end in self._iter_slices():
            index_chunks.append(result_indices)
            partial_results.append(
                reduce_intervals(combine, data[self.rows[row_order]], start, end, identity)
            )
        result_indices = np.concatenate(index_chunks)
        if not result_indices.size:
            return np.full(self.result_count, identity)
        counts = np.bincount(result_indices, minlength=self.result_count)
        grouped = np.concatenate(partial_results)[np.argsort(result_indices, kind="stable")]
        group_ends = counts.cumsum()
        return reduce_intervals(combine, grouped, group_ends - counts, group_ends, identity)


def _decompose_boxes(
    row_groups: Index, box_groups: Index, result_indices: Index, axes: Sequence[QueryAxis]
) -> Iterator[_RowSlices]:
    """Decompose each box into slices of sorted rows. A box selects only rows of its own group."""
    (codes, low, high), *remaining_axes = axes
    stride = max(codes.max(initial=0) + 1, high.max(initial=0))
    if not remaining_axes:
        keys = row_groups * stride + codes
        row_order = np.argsort(keys, kind="stable")
        start, end = np.searchsorted(keys[row_order], box_groups * stride + np.stack([low, high]))
        yield _RowSlices(result_indices, row_order, start, end)
        return
    # Each iteration is one level of the tree, from the leaves up.
    while (is_open := low < high).any():
        # An odd end of an interval is a node whose sibling lies outside the interval.
        left_boxes = np.flatnonzero(is_open & (low % 2 == 1))
        right_boxes = np.flatnonzero(is_open & (high % 2 == 1))
        boxes = np.concatenate([left_boxes, right_boxes])
        nodes = np.concatenate([low[left_boxes], high[right_boxes] - 1])
        keys = np.concatenate([row_groups * stride + codes, box_groups[boxes] * stride + nodes])
        _, groups = np.unique(keys, return_inverse=True)
        if boxes.size:
            inner_axes = [axis.take_boxes(boxes) for axis in remaining_axes]
            yield from _decompose_boxes(
                groups[: len(codes)], groups[len(codes) :], result_indices[boxes], inner_axes
            )
        codes, low, high = codes // 2, (low + 1) // 2, high // 2


def expand_intervals(start: Index, end: Index) -> tuple[Index, Index]:
    """Return, for each integer in the half-open intervals, its interval's index and itself."""
    lengths = end - start
    interval_indices = np.repeat(np.arange(len(start)), lengths)
    offsets = (end - lengths.cumsum())[interval_indices]
    return interval_indices, np.arange(len(interval_indices)) + offsets
