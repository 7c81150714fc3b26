"""Record that rows of data were replaced, and relocate their notes and hyperlinks."""

from collections.abc import Iterable, Sequence

from sheetml.grid.address import Area
from sheetml.grid.splice import Splice


class RowReplacement(Splice):
    """Marks the rows of `zone` from `position` on as replaced by other data. No cell moves.

    It precedes the splices that resize the zone. The rows before `position` are written again at
    the same offsets from the start of the zone, wherever those splices insert or delete.
    """

    __slots__ = ()

    @property
    def retains_rows(self) -> bool:
        return self.position > self.zone.get_span(self.is_horizontal)[0]


def relocate_area(area: Area, splices: Iterable[Splice]) -> Area | None:
    """Return the address of `area` after `splices`, or None if it was deleted."""
    current: Area | None = area
    for splice in splices:
        current = current and splice.map_area(current)
    return current


def relocate_annotation(area: Area, splices: Sequence[Splice]) -> Area | None:
    """Return the address of a note or hyperlink on `area` after `splices`.

    Returns None if its row was deleted or replaced.
    """
    # In a retained row it is tracked as an anchor at the start of the zone, and offsets from it.
    anchor, offsets, is_horizontal = area, (0, 0), False

    def apply_offsets() -> Area:
        first, last = anchor.get_span(is_horizontal)
        return anchor.with_span(is_horizontal, first + offsets[0], last + offsets[1])

    for splice in splices:
        if not isinstance(splice, RowReplacement):
            new_anchor = _move_annotation(anchor, splice)
            if new_anchor is None:
                return None
            anchor = new_anchor
            continue
        current = apply_offsets()
        if splice.zone.intersect(current) == current:
            is_horizontal = splice.is_horizontal
            first, last = current.get_span(is_horizontal)
            if first >= splice.position:
                return None
            zone_start = splice.zone.get_span(is_horizontal)[0]
            anchor = current.with_span(is_horizontal, zone_start, zone_start)
            offsets = first - zone_start, last - zone_start
    return apply_offsets()


def _move_annotation(area: Area, splice: Splice) -> Area | None:
    if splice.tracks_zone_end and splice.zone.intersect(area) == area:
        # Resized data is written again from its first row, so the annotation keeps its address.
        zone_end = splice.zone.get_span(splice.is_horizontal)[1] + splice.length_change
        return area if area.get_span(splice.is_horizontal)[0] <= zone_end else None
    if area.size > 1:
        return splice.map_area(area)
    cell = splice.map_cell(area.first_cell)
    return cell and cell.area
