"""A spatial index of areas, and their packed form.

Packed areas are an integer array of shape (5, areas): sheet number, top, left, bottom and right.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from operator import itemgetter

import numpy as np

from sheetml.array_types import Index, Mask
from sheetml.grid import Area

PACKED_FIELD_COUNT = len(Area._fields)
# A column key is `sheet << _COLUMN_BITS | column`, and a cell key `column_key << _ROW_BITS | row`.
_COLUMN_BITS = 15
_ROW_BITS = 21


def concatenate_ranges(starts: Index, counts: Index) -> Index:
    """Concatenate `arange(start, start + count)` for each pair of `starts` and `counts`."""
    indices: Index = np.arange(counts.sum()) + (starts - counts.cumsum() + counts).repeat(counts)
    return indices


def find_multi_cell_areas(packed: Index) -> Mask:
    """Find the `packed` areas whose top left cell differs from their bottom right cell."""
    is_multi_cell: Mask = (packed[1:3] != packed[3:]).any(axis=0)
    return is_multi_cell


class SheetNumbering(dict[str, int]):
    """Maps sheet names to consecutive numbers, which are assigned on first lookup."""

    def __missing__(self, name: str) -> int:
        self[name] = len(self)
        return self[name]

    def pack_areas(self, areas: Sequence[Area]) -> Index:
        sheet_numbers = map(self.__getitem__, map(itemgetter(0), areas))
        edges = chain.from_iterable(map(itemgetter(slice(1, None)), areas))
        return np.vstack(
            [
                np.fromiter(sheet_numbers, np.intp, len(areas)),
                np.fromiter(edges, np.intp, 4 * len(areas)).reshape(-1, 4).T,
            ]
        )

    def unpack_areas(self, packed: Index) -> Iterator[Area]:
        sheet_numbers, *edges = packed.tolist()
        return map(Area, map(list(self).__getitem__, sheet_numbers), *edges, strict=True)


class AreaIndex:
    """An index of disjoint areas, as sorted row intervals in each column, for binary search."""

    def __init__(self, areas: Sequence[Area]) -> None:
        self.sheets = SheetNumbering()
        sheet, top, left, bottom, right = self.sheets.pack_areas(areas)
        widths = right - left + 1
        area_indices = np.arange(len(areas)).repeat(widths)
        column_keys = concatenate_ranges(sheet << _COLUMN_BITS | left, widths)
        order = np.argsort(column_keys << _ROW_BITS | top[area_indices], kind="stable")
        # For each interval, its area and the keys of its first and last cell.
        self._area_indices, column_keys = area_indices[order], column_keys[order]
        self._top_keys = column_keys << _ROW_BITS | top[self._area_indices]
        self._bottom_keys = column_keys << _ROW_BITS | bottom[self._area_indices]
        # For each occupied column, its first interval and its key.
        self._first_intervals = np.flatnonzero(np.diff(column_keys, prepend=-1))
        self._column_keys = column_keys[self._first_intervals]

    def get_column_extents(self) -> Iterator[Area]:
        """Get, for each occupied column, the cells from its first area to its last."""
        last_intervals = np.append(self._first_intervals, len(self._top_keys))[1:] - 1
        sheets, columns = np.divmod(self._column_keys, 1 << _COLUMN_BITS)
        tops = self._top_keys[self._first_intervals] % (1 << _ROW_BITS)
        bottoms = self._bottom_keys[last_intervals] % (1 << _ROW_BITS)
        return self.sheets.unpack_areas(np.array([sheets, tops, columns, bottoms, columns]))

    def find_intersections(self, queries: Index) -> tuple[Index, Index]:
        """Find the indices of the packed `queries` and of the areas that they intersect.

        The pairs are in the order of `queries`, and repeat for each column that the two share.
        """
        sheet, top, left, bottom, right = queries
        column_starts = self._column_keys.searchsorted(sheet << _COLUMN_BITS | left)
        column_stops = self._column_keys.searchsorted(sheet << _COLUMN_BITS | right, "right")
        column_counts = column_stops - column_starts
        query_indices = np.arange(len(sheet)).repeat(column_counts)
        column_keys = self._column_keys[concatenate_ranges(column_starts, column_counts)]
        starts = self._bottom_keys.searchsorted(column_keys << _ROW_BITS | top[query_indices])
        stops = self._top_keys.searchsorted(
            column_keys << _ROW_BITS | bottom[query_indices], "right"
        )
        counts = np.maximum(stops - starts, 0)
        return query_indices.repeat(counts), self._area_indices[concatenate_ranges(starts, counts)]

    @cached_property
    def _lists(self) -> list[list[int]]:
        arrays = self._column_keys, self._top_keys, self._bottom_keys, self._area_indices
        return [array.tolist() for array in arrays]

    def find_intersecting(self, area: Area) -> Iterator[int]:
        """Do `find_intersections` for one `area`, without the overhead of numpy calls."""
        column_keys, top_keys, bottom_keys, area_indices = self._lists
        sheet_bits = self.sheets[area.sheet] << _COLUMN_BITS
        column_start = bisect_left(column_keys, sheet_bits | area.left)
        column_stop = bisect_right(column_keys, sheet_bits | area.right)
        for column_index in range(column_start, column_stop):
            column_bits = column_keys[column_index] << _ROW_BITS
            start = bisect_left(bottom_keys, column_bits | area.top)
            stop = bisect_right(top_keys, column_bits | area.bottom)
            yield from area_indices[start:stop]
