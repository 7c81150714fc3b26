"""Edit a chunk before values are patched in: insert missing cells, and remove formulas."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from operator import itemgetter

import numpy as np

from sheetml.formula import translate_formula
from sheetml.grid import Area, Cell, Sheet
from sheetml.xlsx.reader.formula_cells import get_shared_formula_indices
from sheetml.xlsx.reader.worksheet import SheetSource
from sheetml.xlsx.scanner.byte_spans import ByteSpans, Int64Array, replace_spans
from sheetml.xlsx.scanner.cell_keys import (
    format_cell_key,
    get_key_column,
    get_key_row,
    mask_keys_in_areas,
    pack_cell_key,
    search_sorted_keys,
)
from sheetml.xlsx.scanner.cell_scanner import CellOffsets, ChunkScan
from sheetml.xlsx.scanner.chunks import iterate_column_styles
from sheetml.xlsx.scanner.tag_scanner import TagKind
from sheetml.xlsx.writer.cell_changes import CellChanges
from sheetml.xlsx.xml_parsing import escape_text

# The start and end offsets of a span, and its replacement. It is a plain tuple because one is
# created for every inserted cell.
type _Edit = tuple[int, int, bytes]

_ROW_STYLE_ATTRIBUTE = re.compile(rb'(?=.* customFormat="(?:1|true)").*?( s="[0-9]+")')
_SPANS_ATTRIBUTE = re.compile(rb' spans="[^"]*"')
# A style on a run of more columns than this was applied to the whole sheet.
_WHOLE_SHEET_COLUMN_COUNT = 256


class ChunkEditor:
    """Makes the structural changes to one sheet's chunks. They are rare, so are not vectorized."""

    def __init__(self, sheet: Sheet, source: SheetSource) -> None:
        self._sheet, self._source = sheet, source
        self._resized_spills_by_key = {
            pack_cell_key(area.top, area.left): area
            for area in source.find_resized_spills(sheet).values()
        }
        self._orphaned_shared_indices: list[int] = []
        if sheet.overwritten_areas:
            self._orphaned_shared_indices += _find_orphaned_shared_indices(
                source, sheet.overwritten_areas
            )

    def has_edits(self, offsets: CellOffsets, changes: CellChanges) -> bool:
        """Return whether a chunk may need edits even if it has every cell of `changes`."""
        return bool(
            self._orphaned_shared_indices
            or self._resized_spills_by_key
            or offsets.has_value_metadata
            or changes.is_overwritten.any()
        )

    def apply_edits(self, xml: bytes, changes: CellChanges) -> bytes:
        """Give every cell of `changes` a start and an end tag, and remove overwritten formulas."""
        scan = ChunkScan(xml)
        cell_indices, is_present = search_sorted_keys(scan.keys, changes.keys)
        changed_cells = cell_indices[is_present]
        overwritten_cells = cell_indices[is_present & changes.is_overwritten]
        edits = [
            # `vm` links a cell's value to a rich value, and `cm` marks a dynamic array formula.
            *_remove_cell_attribute(scan, b"vm", changed_cells),
            *_remove_cell_attribute(scan, b"cm", overwritten_cells),
            *_expand_self_closing_cells(scan, changed_cells),
            *self._edit_formulas(scan, overwritten_cells),
            *self._update_spill_refs(scan, overwritten_cells),
            *self._insert_cells(scan, changes.keys[~is_present], cell_indices[~is_present]),
        ]
        if not edits:
            return xml
        # The sort is stable, so insertions at one offset keep their order.
        starts, ends, replacements = zip(*sorted(edits, key=itemgetter(0, 1)), strict=True)
        return replace_spans(
            xml, np.array(starts), np.array(ends), ByteSpans.from_strings(replacements)
        )

    def _edit_formulas(self, scan: ChunkScan, overwritten_cells: Int64Array) -> Iterator[_Edit]:
        """Remove the overwritten formulas, and expand the shared ones that lost their master."""
        starts, ends = scan.tags.starts[scan.formulas.tag_indices], scan.get_formula_ends()
        is_overwritten = np.isin(scan.formula_cell_indices, overwritten_cells)
        is_orphaned = np.isin(get_shared_formula_indices(scan), self._orphaned_shared_indices)
        for index in np.flatnonzero(is_overwritten | is_orphaned).tolist():
            key = scan.keys.item(scan.formula_cell_indices[index])
            cell = Cell(self._sheet.name, get_key_row(key), get_key_column(key))
            element = ""
            if not is_overwritten[index] and (formula := self._sheet.find_formula(cell)):
                offsets = cell.row - formula.origin.row, cell.column - formula.origin.column
                element = f"<f>{escape_text(translate_formula(formula.text, *offsets))}</f>"
            yield starts.item(index), ends.item(index), element.encode()

    def _update_spill_refs(self, scan: ChunkScan, overwritten_cells: Int64Array) -> Iterator[_Edit]:
        """Set the `ref` attribute of each resized dynamic array to the area that it now fills."""
        keys = scan.keys[scan.formula_cell_indices]
        formulas = scan.tags.scan_start_tags(TagKind.FORMULA, b"ref")
        refs = formulas.attributes[b"ref"]
        is_resized = np.isin(keys, list(self._resized_spills_by_key))
        is_overwritten = np.isin(scan.formula_cell_indices, overwritten_cells)
        for index in np.flatnonzero(is_resized & ~is_overwritten).tolist():
            address = self._resized_spills_by_key[keys.item(index)].address.encode()
            if ref_start := refs.starts.item(index):
                yield ref_start, ref_start + refs.lengths.item(index), address
            else:
                offset = formulas.attribute_ends.item(index)
                yield offset, offset, b' ref="%b"' % address

    def _insert_cells(
        self, scan: ChunkScan, keys: Int64Array, insertion_indices: Int64Array
    ) -> Iterator[_Edit]:
        """Insert an empty cell for each of `keys`, and its row if that is missing too.

        It goes before the cell at its insertion index or, if that is in a later row, at the end of
        its own row.
        """
        rows, tag_starts = scan.rows, scan.tags.starts
        row_starts = np.append(tag_starts[rows.tag_indices], len(scan.xml))
        cell_starts = np.append(tag_starts[scan.cells.tag_indices], len(scan.xml))
        row_indices, is_row_present = search_sorted_keys(scan.row_numbers, get_key_row(keys))
        missing_cells = zip(
            get_key_row(keys).tolist(),
            keys.tolist(),
            cell_starts[insertion_indices].tolist(),
            strict=True,
        )
        key_index = 0
        for row_number, row_cells in groupby(missing_cells, key=itemgetter(0)):
            row_index, row_exists = row_indices.item(key_index), is_row_present.item(key_index)
            tag_start = row_starts.item(row_index)
            if row_exists:
                tag_end = rows.content_starts.item(row_index)
                unclosed_tag = scan.xml[tag_start : rows.attribute_ends[row_index]]
            else:
                tag_end, unclosed_tag = tag_start, b'<row r="%d"' % row_number
            row_style = _ROW_STYLE_ATTRIBUTE.match(unclosed_tag)
            new_cells = [
                (offset, self._format_empty_cell(key, row_style)) for _, key, offset in row_cells
            ]
            key_index += len(new_cells)
            # The `spans` attribute is an optional hint, which the new cells may invalidate.
            start_tag = _SPANS_ATTRIBUTE.sub(b"", unclosed_tag) + b">"
            if row_exists and rows.has_content[row_index]:
                end_tag_start = scan.xml.rindex(b"<", tag_start, row_starts[row_index + 1])
                yield tag_start, tag_end, start_tag
                for next_cell_start, cell_xml in new_cells:
                    offset = min(next_cell_start, end_tag_start)
                    yield offset, offset, cell_xml
            else:
                cells_xml = b"".join(cell_xml for _, cell_xml in new_cells)
                yield tag_start, tag_end, start_tag + cells_xml + b"</row>"

    def _format_empty_cell(self, key: int, row_style: re.Match[bytes] | None) -> bytes:
        """As in Excel, a new cell has the style of its row, or else of its column."""
        style = row_style[1] if row_style else self._column_styles.get(get_key_column(key), b"")
        return b'<c r="%b"%b></c>' % (format_cell_key(key).encode(), style)

    @cached_property
    def _column_styles(self) -> dict[int, bytes]:
        """The `s` attribute by column. A style of the whole sheet ends at the last used column."""
        styles: dict[int, bytes] = {}
        for left, right, style_index in iterate_column_styles(self._source.envelope.parse_root()):
            if right - left >= _WHOLE_SHEET_COLUMN_COUNT:
                right = min(right, self._sheet.saved_cells.last_column)
            if style_index:
                styles |= dict.fromkeys(range(left, right + 1), b' s="%d"' % style_index)
        return styles


def _find_orphaned_shared_indices(
    source: SheetSource, overwritten_areas: list[Area]
) -> Iterator[int]:
    """Yield the index of each shared formula whose master cell is in `overwritten_areas`."""

    def has_overwritten_formula(offsets: CellOffsets) -> bool:
        is_overwritten = mask_keys_in_areas(offsets.keys, overwritten_areas)
        return bool((is_overwritten & offsets.has_formula).any())

    for scan in map(ChunkScan, source.select_chunks(has_overwritten_formula)):
        is_overwritten = mask_keys_in_areas(scan.keys[scan.formula_cell_indices], overwritten_areas)
        has_text = scan.tags.get_text_spans(scan.formulas).lengths > 0
        shared_indices = get_shared_formula_indices(scan)[is_overwritten & has_text]
        yield from shared_indices[shared_indices >= 0].tolist()


def _remove_cell_attribute(
    scan: ChunkScan, name: bytes, cell_indices: Int64Array
) -> Iterator[_Edit]:
    values = scan.tags.scan_start_tags(TagKind.CELL, name).attributes[name][cell_indices]
    values = values[values.starts > 0]
    for start, end in zip(values.starts.tolist(), values.ends.tolist(), strict=True):
        yield start - len(b' %b="' % name), end + 1, b""


def _expand_self_closing_cells(scan: ChunkScan, cell_indices: Int64Array) -> Iterator[_Edit]:
    cells = scan.cells
    for index in cell_indices[~cells.has_content[cell_indices]].tolist():
        yield cells.attribute_ends.item(index), cells.content_starts.item(index), b"></c>"
