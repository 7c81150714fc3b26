"""Insert or delete cells, and map old addresses to new ones.

A line is a row, or a column in a horizontal splice. An index is a line's number, and a span is the
first and last index of consecutive lines.
"""

from typing import NamedTuple

import numpy as np

from sheetml.array_types import Index
from sheetml.grid.address import MAX_COLUMNS, MAX_ROWS, Area, Cell
from sheetml.grid.storage import CellStorage


class Splice(NamedTuple):
    """An insertion or deletion of lines that resizes the range `zone`.

    A positive `length_change` inserts that many copies of the line `position`, and a negative one
    deletes lines from `position` on. Only cells in the zone's band move: its own columns, or its
    own rows if `is_horizontal`. With `tracks_zone_end`, a reference to the zone's last line moves
    to its new last line, even if that line is copied or deleted.
    """

    zone: Area
    is_horizontal: bool
    position: int
    length_change: int
    tracks_zone_end: bool = True

    @property
    def max_index(self) -> int:
        return MAX_COLUMNS if self.is_horizontal else MAX_ROWS

    @property
    def moves_entire_lines(self) -> bool:
        line_length = MAX_ROWS if self.is_horizontal else MAX_COLUMNS
        return self.zone.get_span(not self.is_horizontal) == (1, line_length)

    @property
    def affected_area(self) -> Area:
        """All cells that are copied, deleted or moved."""
        return self.zone.with_span(self.is_horizontal, self.position, self.max_index)

    @property
    def _band(self) -> Area:
        return self.zone.with_span(self.is_horizontal, 1, self.max_index)

    def is_deleted(self, index: int) -> bool:
        return self.position <= index < self.position - self.length_change

    def map_index(self, index: int) -> int | None:
        """Return the new index of a line, or None if it is deleted."""
        zone_start, zone_end = self.zone.get_span(self.is_horizontal)
        if self.tracks_zone_end and zone_start < zone_end == index:
            return index + self.length_change
        if self.is_deleted(index):
            return None
        return min(index + self.length_change, self.max_index) if index > self.position else index

    def resize_span(self, first: int, last: int) -> tuple[int, int] | None:
        """Return a span with the copies of its lines and without deleted ones; None if empty."""
        if first > self.position:
            first = max(self.position, first + self.length_change)
        if self.position <= last < self.max_index:
            last = min(max(self.position - 1, last + self.length_change), self.max_index)
        return (first, last) if first <= last else None

    def map_span(self, first: int, last: int) -> tuple[int, int] | None:
        """Return a reference's new span. A single line grows only if it is the entire zone."""
        if first < last or self.zone.get_span(self.is_horizontal) == (first, last):
            return self.resize_span(first, last)
        index = self.map_index(first)
        return None if index is None else (index, index)

    def is_in_band(self, area: Area) -> bool:
        """Test whether `area` lies entirely in the columns (or rows) that move."""
        return self._band.intersect(area) == area

    def splits_area(self, area: Area) -> bool:
        """Test whether one side of `area` would move while the other stays."""
        span = area.get_span(self.is_horizontal)
        is_affected = self.affected_area.intersect(area) is not None
        return is_affected and not self.is_in_band(area) and self.map_span(*span) != span

    def map_area(self, area: Area) -> Area | None:
        """Return a reference's new area. As in Excel, one that would be split is unchanged."""
        if not self.is_in_band(area):
            return area
        span = self.map_span(*area.get_span(self.is_horizontal))
        return span and area.with_span(self.is_horizontal, *span)

    def map_cell(self, cell: Cell) -> Cell | None:
        if not self.is_in_band(cell.area):
            return cell
        index = self.map_index(cell.area.get_span(self.is_horizontal)[0])
        if index is None:
            return None
        return cell.area.with_span(self.is_horizontal, index, index).first_cell

    def map_coverage(self, area: Area) -> list[Area]:
        """Return the cells that inherit a property, such as a format, of the cells of `area`."""
        in_band = area.intersect(self._band)
        if in_band is None or not self.length_change or not self.affected_area.intersect(area):
            return [area]
        outside_band = area.subtract(in_band)
        span = self.resize_span(*in_band.get_span(self.is_horizontal))
        if span is None:
            return outside_band
        return [in_band.with_span(self.is_horizontal, *span), *outside_band]

    def map_merged_areas(self, merged_areas: list[Area]) -> list[Area]:
        """Relocate merged cells, repeating those in the copied line and unmerging split ones."""
        new_areas = []
        copied_span = self.position, self.position
        for area in merged_areas:
            if area.get_span(self.is_horizontal) == copied_span and self.is_in_band(area):
                indices = range(self.position, self.position + self.length_change + 1)
                new_areas += [area.with_span(self.is_horizontal, index, index) for index in indices]
            elif len(coverage := self.map_coverage(area)) == 1 and coverage[0].size > 1:
                new_areas += coverage
        return new_areas

    def get_source_indices(self, new_indices: Index) -> Index:
        """Return the old index of the line whose content each of `new_indices` has."""
        shifted_indices = np.maximum(new_indices - self.length_change, self.position)
        return np.where(new_indices < self.position, new_indices, shifted_indices)

    def apply(self, cells: CellStorage) -> CellStorage:
        """Return a copy of `cells` with the lines inserted or deleted."""
        spliced = CellStorage()
        # A range that reaches the sheet's edge still does after a deletion, but its values move.
        last_target_index = self.max_index + min(self.length_change, 0)
        target_band = self.zone.with_span(self.is_horizontal, 1, last_target_index)
        for column_number, column in cells.columns.items():
            stored = Area(self.zone.sheet, column.top, column_number, column.bottom, column_number)
            for unaffected in stored.subtract(self.affected_area):
                spliced.write(unaffected, cells.read(unaffected))
            source = stored.intersect(self.affected_area)
            if source is None:
                continue
            for target in filter(None, map(target_band.intersect, self.map_coverage(source))):
                values = cells.read(source)
                if not self.is_horizontal:
                    source_rows = self.get_source_indices(np.arange(target.top, target.bottom + 1))
                    values = values[source_rows - source.top]
                spliced.write(target, values.broadcast_to(target.shape))
        return spliced
