"""Rewrite a formula's references when cells are inserted or deleted.

`sheetml.grid.splice` defines the terms line, index, span, zone and band.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from sheetml.formula.encoding import check_formula_length
from sheetml.formula.tokenizer import FormulaSyntaxError, tokenize, unquote_sheet
from sheetml.formula.translation import translate_formula
from sheetml.grid import (
    MAX_COLUMNS,
    MAX_ROWS,
    Area,
    Cell,
    DefinedName,
    Splice,
    format_column,
    parse_column,
)

type _Span = tuple[int, int]

_CORNER = re.compile(r"(?:(\$?)([A-Za-z]+))?(?:(\$?)([0-9]+))?")
_MAX_QUOTED_LENGTH = 40


class ReferenceToken(NamedTuple):
    """A reference at `text[start:end]` of a formula.

    `dollar_signs` has "$" or "" for the top, left, bottom and right edge, and None for the edges
    that `A:A` or `1:1` omits.
    """

    start: int
    end: int
    area: Area
    dollar_signs: tuple[str | None, ...]
    has_colon: bool

    def get_relative_flags(self, is_horizontal: bool) -> tuple[bool, bool]:
        """Return whether the first and the last index of the span are relative."""
        top, left, bottom, right = self.dollar_signs
        return (left == "", right == "") if is_horizontal else (top == "", bottom == "")

    def format_area(self, area: Area | None) -> str:
        """Format `area` with this reference's dollar signs. None gives #REF!."""
        if area is None:
            return "#REF!"
        edges = area.top, format_column(area.left), area.bottom, format_column(area.right)
        top, left, bottom, right = (
            "" if dollar_sign is None else f"{dollar_sign}{edge}"
            for dollar_sign, edge in zip(self.dollar_signs, edges, strict=True)
        )
        return f"{left}{top}:{right}{bottom}" if self.has_colon or area.size > 1 else left + top


class _Coordinate(NamedTuple):
    number: int
    dollar_sign: str | None


# Successive splices scan the same formulas, most of which they do not change.
@lru_cache(maxsize=4096)
def find_references(sheet: str, text: str, formula_sheet: str | None) -> tuple[ReferenceToken, ...]:
    """Find the references to `sheet` in the formula `text`, which is on `formula_sheet`."""
    return tuple(_scan_references(sheet, text, formula_sheet))


def _scan_references(sheet: str, text: str, formula_sheet: str | None) -> Iterator[ReferenceToken]:
    try:
        area_tokens = [token for token in tokenize(text) if token.lastgroup == "area"]
    except FormulaSyntaxError:
        # A formula that cannot be tokenized is left unchanged.
        return
    for token in area_tokens:
        target_sheet = unquote_sheet(token["sheet"]) if token["sheet"] else formula_sheet or ""
        if target_sheet.lower() != sheet.lower():
            continue
        first_corner, colon, last_corner = token["area"].partition(":")
        top, left = _parse_corner(first_corner, 1, 1)
        bottom, right = _parse_corner(last_corner or first_corner, MAX_ROWS, MAX_COLUMNS)
        if top.number > bottom.number:
            top, bottom = bottom, top
        if left.number > right.number:
            left, right = right, left
        area = Area(sheet, top.number, left.number, bottom.number, right.number)
        dollar_signs = top.dollar_sign, left.dollar_sign, bottom.dollar_sign, right.dollar_sign
        if area.bottom <= MAX_ROWS:
            yield ReferenceToken(*token.span("area"), area, dollar_signs, bool(colon))


def _parse_corner(
    text: str, default_row: int, default_column: int
) -> tuple[_Coordinate, _Coordinate]:
    match = _CORNER.fullmatch(text)
    assert match is not None
    column_dollar, letters, row_dollar, digits = match.groups()
    return (
        _Coordinate(int(digits) if digits else default_row, row_dollar),
        _Coordinate(parse_column(letters) if letters else default_column, column_dollar),
    )


def update_references(text: str, splice: Splice, sheet: str | None = None) -> str:
    """Apply `splice` to a formula that is in no cell, such as a chart's or a hyperlink's."""

    def map_span(reference: ReferenceToken) -> _Span | None:
        return splice.map_span(*reference.area.get_span(splice.is_horizontal))

    return _rewrite_references(text, splice, sheet, map_span)


def update_defined_name(name: DefinedName, splice: Splice) -> DefinedName:
    text = _rewrite_references(
        name.text, splice, name.sheet, lambda reference: _map_span_in_name(reference, splice)
    )
    return name._replace(text=text)


def update_array_formula(text: str, splice: Splice, area: Area) -> str:
    """Apply `splice` to the array formula in `area`.

    It is not filled, so its ranges grow as do those of a total beyond the zone.
    """
    beyond_zone = area.with_span(splice.is_horizontal, splice.max_index, splice.max_index)
    return _rewrite_cell_formula(text, splice, beyond_zone)


def update_filled_formula(text: str, splice: Splice, fill_area: Area, cell: Cell) -> str:
    """Apply `splice` to a formula that was filled over `fill_area` from its first cell.

    Returns its text in `cell`, which is an address after the splice.
    """
    first, last = fill_area.get_span(splice.is_horizontal)
    rebased = fill_area
    # A block that loses its first lines is the same fill, extended back to the first deleted line.
    if splice.is_in_band(fill_area) and splice.is_deleted(first):
        rebased = fill_area.with_span(splice.is_horizontal, splice.position, last)
    text = translate_formula(text, rebased.top - fill_area.top, rebased.left - fill_area.left)
    text = _rewrite_cell_formula(text, splice, rebased)
    new_origin = next(iter(splice.map_coverage(rebased.first_cell.area)), rebased)
    return translate_formula(text, cell.row - new_origin.top, cell.column - new_origin.left)


def _rewrite_cell_formula(text: str, splice: Splice, fill_area: Area) -> str:
    def map_span(reference: ReferenceToken) -> _Span | None:
        return _map_span_in_cell(reference, splice, fill_area)

    return _rewrite_references(text, splice, fill_area.sheet, map_span)


def _rewrite_references(
    text: str,
    splice: Splice,
    formula_sheet: str | None,
    map_span: Callable[[ReferenceToken], _Span | None],
) -> str:
    """Give each reference in the band of `splice` the span from `map_span`; None gives #REF!."""
    segments, copied_length = [], 0
    for reference in find_references(splice.zone.sheet, text, formula_sheet):
        if not splice.is_in_band(reference.area):
            continue
        new_span = map_span(reference)
        if new_span != reference.area.get_span(splice.is_horizontal):
            new_area = new_span and reference.area.with_span(splice.is_horizontal, *new_span)
            segments += [text[copied_length : reference.start], reference.format_area(new_area)]
            copied_length = reference.end
    rewritten = "".join([*segments, text[copied_length:]])
    if len(rewritten) > len(text):
        location = f"With its references moved, the formula ={text[:_MAX_QUOTED_LENGTH]}..."
        check_formula_length(rewritten, location)
    return rewritten


def _map_span_in_name(reference: ReferenceToken, splice: Splice) -> _Span | None:
    """Map a span in a defined name, where a relative edge is an offset that does not change."""
    old_span = reference.area.get_span(splice.is_horizontal)
    new_span = splice.map_span(*old_span)
    is_first_relative, is_last_relative = reference.get_relative_flags(splice.is_horizontal)
    if not is_first_relative and not is_last_relative:
        return new_span
    if new_span is None:
        return old_span
    first = old_span[0] if is_first_relative else new_span[0]
    last = old_span[1] if is_last_relative else new_span[1]
    return first, last


def _map_span_in_cell(reference: ReferenceToken, splice: Splice, fill_area: Area) -> _Span | None:
    """Map a span in the formula of the first cell of `fill_area`."""
    old_first, old_last = reference.area.get_span(splice.is_horizontal)
    is_first_relative, is_last_relative = reference.get_relative_flags(splice.is_horizontal)
    # Neither B2, nor a row's B2:D2, nor the start of a running total, B$2:B2, covers the zone.
    is_filled = fill_area.get_span(splice.is_horizontal)[0] < splice.max_index
    is_row_or_running_total = not is_first_relative or (reference.area.size > 1 and is_filled)
    is_single_line = old_first == old_last and is_last_relative and is_row_or_running_total
    if not reference.has_colon or is_single_line:
        index = splice.map_index(old_first)
        new_span = None if index is None else (index, index)
    else:
        new_span = splice.map_span(old_first, old_last)

    first = _map_relative_index(old_first, splice, fill_area) if is_first_relative else None
    last = _map_relative_index(old_last, splice, fill_area) if is_last_relative else None
    if first is None and last is None:
        return new_span
    default_span = new_span or (min(old_first, splice.position), min(old_last, splice.position))
    return first or default_span[0], last or default_span[1]


def _map_relative_index(index: int, splice: Splice, fill_area: Area) -> int | None:
    """Map a relative edge of a formula that is filled in step with the zone.

    Excel would split such a block into different formulas at the splice; here it stays one formula.
    Returns None if the edge moves as an absolute one does.
    """
    zone_start, zone_end = splice.zone.get_span(splice.is_horizontal)
    fill_start, fill_end = fill_area.get_span(splice.is_horizontal)
    is_in_zone = splice.is_in_band(fill_area) and fill_start <= zone_end and zone_start <= fill_end
    if is_in_zone and index <= zone_end:
        new_fill_span = splice.resize_span(fill_start, fill_end)
        new_fill_start = new_fill_span[0] if new_fill_span else fill_start
        is_adjacent = splice.is_deleted(index) or (index == splice.position and index <= fill_start)
        if fill_start <= splice.position <= fill_end or is_adjacent:
            # The offset from the formula's own line is preserved.
            return index + new_fill_start - fill_start
    is_spliced_line = splice.is_deleted(index) or index == splice.position
    if fill_start < fill_end and is_spliced_line and index < zone_end:
        return index
    return index if zone_start == zone_end == index == fill_start else None
