"""Represent each cell's range as an interval of one flat array, which the whole block shares."""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Index, Mask
from sheetml.autodiff import Numbers
from sheetml.functions.kernels.range_queries import QueryAxis, RangeQuery
from sheetml.functions.kernels.windows import Combiner, reduce_intervals, reduce_row_windows
from sheetml.functions.ranges import FormulaValue, Range, clip_to_common_shape, dereference
from sheetml.functions.results import SCALAR_SHAPE, ErrorKinds, check_size, reduce_to_first_error
from sheetml.grid import MAX_ROWS, Values

# Unless a value lies in more than this many cells' ranges, a copy for each cell is faster.
_MIN_OVERLAP_FACTOR = 32
_MAX_SHARED_SIZE = 4 * MAX_ROWS


class FlattenedRanges(NamedTuple):
    """The flattened arguments of a call, of which each cell of the block has `[start:end]`.

    Most of the unused rows of large ranges are omitted.
    """

    cells: list[Values]  # (n,) for each argument
    start: Index  # (block rows, block columns, 1, 1), or broadcastable to it
    end: Index  # as `start`

    def fold(self, combine: np.ufunc, data: Numbers) -> Numbers:
        """Reduce each cell's interval of `data`, of shape (n,), with `combine`."""
        start, end = np.broadcast_arrays(self.start, self.end)
        return reduce_intervals(combine, data, start.ravel(), end.ravel(), 0.0).reshape(start.shape)

    def sum(self, data: Numbers) -> Numbers:
        return self.fold(np.add, data)

    def find_first_error(self, values: Values) -> ErrorKinds:
        return reduce_to_first_error(lambda indices: self.fold(np.minimum, indices), values)

    def fold_records(self, combine: Combiner, *fields: Numbers) -> Numbers:
        """Reduce records with one column for each of `fields`, and return the first field."""
        records = reduce_row_windows(combine, np.stack(fields, axis=1), self.start, self.end - 1)
        return records[:, 0].reshape(np.broadcast_shapes(self.start.shape, self.end.shape))

    def find_origins(self, is_counted: Mask) -> Index:
        """Find, for each counted index, a counted index in all the intervals that contain it.

        The intervals must be expanding.
        """
        counted_indices, all_indices = np.flatnonzero(is_counted), np.arange(len(is_counted))
        if not counted_indices.size:
            return all_indices
        if self._is_shared_edge(self.start):
            starts = np.unique(self.start)
            previous_starts = starts[starts.searchsorted(all_indices, "right") - 1]
            ranks = counted_indices.searchsorted(previous_starts)
        else:
            ends = np.unique(self.end)
            next_ends = ends[ends.searchsorted(all_indices, "right") % len(ends)]
            ranks = counted_indices.searchsorted(next_ends) - 1
        return counted_indices[ranks % len(counted_indices)]

    def is_expanding(self) -> bool:
        """Test whether intervals that overlap all share their start, or all share their end."""
        return self._is_shared_edge(self.start) or self._is_shared_edge(self.end)

    def _is_shared_edge(self, edges: Index) -> bool:
        """Test whether none of `edges` lies strictly inside an interval."""
        distinct = np.unique(edges)
        count_before_end = distinct.searchsorted(self.end)
        return bool((count_before_end == distinct.searchsorted(self.start, "right")).all())

    def select_between(
        self, numbers: Numbers, is_counted: Mask, low: Numbers, high: Numbers
    ) -> RangeQuery:
        """Select the counted indices in each cell's interval at which `low <= numbers < high`."""
        distinct, codes = np.unique(np.asarray(numbers), return_inverse=True)
        start, end, low, high = map(np.ravel, np.broadcast_arrays(self.start, self.end, low, high))
        axes = [QueryAxis(codes, distinct.searchsorted(low), distinct.searchsorted(high))]
        if (end - start < len(codes)).any():
            axes.append(QueryAxis(np.arange(len(codes)), start, end))
        return RangeQuery(len(start), np.arange(len(start)), np.flatnonzero(is_counted), axes)

    def build_order_selector(self, numbers: Numbers) -> Callable[[Index], Numbers]:
        """Build a function that returns each interval's order statistics for zero-based ranks.

        This is a wavelet matrix. The global ranks are stably partitioned by one bit after another,
        from the highest, and an interval's count of zeros determines the next bit of the result.
        """
        order = np.argsort(numbers, kind="stable")
        global_ranks = np.argsort(order)
        zero_counts_by_level = []
        for bit in reversed(range(len(order).bit_length())):
            is_zero = (global_ranks >> bit) % 2 == 0
            zero_counts_by_level.append(np.append(0, is_zero.cumsum()))
            global_ranks = np.concatenate([global_ranks[is_zero], global_ranks[~is_zero]])

        def select(ranks: Index) -> Numbers:
            start, end = self.start, self.end
            ranks = np.minimum(ranks, end - start - 1)
            for zero_counts in zero_counts_by_level:
                zeros_before_start, zeros_before_end = zero_counts[start], zero_counts[end]
                zero_count = zeros_before_end - zeros_before_start
                is_one = ranks >= zero_count
                ranks = ranks - is_one * zero_count
                ones_offset = zero_counts[-1]
                start = np.where(
                    is_one, ones_offset + start - zeros_before_start, zeros_before_start
                )
                end = np.where(is_one, ones_offset + end - zeros_before_end, zeros_before_end)
            selected_ranks = global_ranks[start]
            return numbers[order[selected_ranks]]

        return select


def flatten_if_overlapping(arguments: Sequence[FormulaValue]) -> FlattenedRanges | None:
    """Flatten long ranges that expand or slide in step, where a copy per cell is quadratic."""
    ranges = [
        argument
        for argument in arguments
        if isinstance(argument, Range) and not argument.is_uniform and argument.errors is None
    ]
    if len(ranges) < len(arguments) or ranges[0].bounds.size > _MAX_SHARED_SIZE:
        return None
    sizes = ranges[0].height * ranges[0].width
    cell_count = np.broadcast(*ranges[0].edges).size
    has_large_overlap = np.mean(sizes) * cell_count > _MIN_OVERLAP_FACTOR * ranges[0].bounds.size
    return _flatten_bounding_boxes(ranges) if has_large_overlap else None


def flatten_ranges(arguments: Sequence[FormulaValue]) -> FlattenedRanges:
    """Flatten ranges or arrays of one shape, sharing storage between cells where possible."""
    clipped = clip_to_common_shape(*arguments)
    ranges = [argument for argument in clipped if isinstance(argument, Range)]
    if len(ranges) == len(clipped) and (flattened := _flatten_bounding_boxes(ranges)):
        return flattened
    arrays = list(map(dereference, clipped))
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    check_size(shape)
    length = prod(shape[2:])
    start = np.arange(0, prod(shape), length).reshape(*shape[:2], 1, 1)
    cells = [array.broadcast_to(shape).reshape(-1) for array in arrays]
    return FlattenedRanges(cells, start, start + length)


def _flatten_bounding_boxes(ranges: Sequence[Range]) -> FlattenedRanges | None:
    """Read each range's bounding box once.

    Returns None unless `ranges` move in step, and each cell's rectangle is contiguous in row-major
    or in column-major order.
    """
    top, left, bottom, right = offsets = _get_edge_offsets(ranges[0])
    for reference in ranges[1:]:
        if not all(map(np.array_equal, offsets, _get_edge_offsets(reference), strict=True)):
            return None
    height, width = ranges[0].bounds.shape
    if np.all(top == bottom) or np.all(right - left + 1 == width):
        axes, row_stride, column_stride = (0, 1), width, 1
    elif np.all(left == right) or np.all(bottom - top + 1 == height):
        axes, row_stride, column_stride = (1, 0), 1, height
    else:
        return None
    check_size((1, 1, height, width))
    cells = [
        reference.source.read(reference.bounds).map_arrays(
            lambda array: np.transpose(array, axes).ravel()
        )
        for reference in ranges
    ]
    start = top * row_stride + left * column_stride
    end = bottom * row_stride + right * column_stride + 1
    return FlattenedRanges(cells, start, end)


def _get_edge_offsets(reference: Range) -> list[Index]:
    """Return the edges, with four axes, relative to the first cell of the bounding box."""
    bounds = reference.bounds
    origins = bounds.top, bounds.left, bounds.top, bounds.left
    return [
        edge - np.full(SCALAR_SHAPE, origin)
        for edge, origin in zip(reference.edges, origins, strict=True)
    ]
