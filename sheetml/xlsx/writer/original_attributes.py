"""The styles and other attributes of a sheet's cells and rows in the file, relocated by splices."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sheetml.grid import (
    MAX_COLUMNS,
    Area,
    CellStorage,
    ColumnStorage,
    Kind,
    Splice,
    Values,
    group_indices,
)
from sheetml.grid.row_replacement import RowReplacement
from sheetml.parallel.threads import map_chunks
from sheetml.xlsx.reader.worksheet import SheetSource
from sheetml.xlsx.scanner.byte_spans import ByteSpans, Int64Array, interleave_spans
from sheetml.xlsx.scanner.cell_keys import get_key_column, get_key_row
from sheetml.xlsx.scanner.cell_scanner import CellType, ChunkScan
from sheetml.xlsx.scanner.tag_scanner import TagKind
from sheetml.xlsx.writer.stale_data.row_formats import relocate_formats

# The attributes that the row writer regenerates or drops. A hidden row may also have a height of 0,
# which would keep it invisible after it is unhidden.
_REGENERATED_ROW_ATTRIBUTES = re.compile(
    rb' (?:r|spans|hidden)="[^"]*"| ht="0"(?=[^<]* hidden="[1t])'
)


class SheetAttributes(NamedTuple):
    """The attributes of n cells and m rows, in row-major order. An absent index is -1."""

    keys: Int64Array  # (n,)
    style_indices: Int64Array  # (n,)
    # The `cm` attribute marks a dynamic array, and the `vm` attribute a rich value.
    cell_metadata_indices: Int64Array  # (n,)
    value_metadata_indices: Int64Array  # (n,)
    types: NDArray[np.uint8]  # (n,)
    # The XML inside text constants and rich values, which preserves their rich text and images.
    contents: ByteSpans  # (n,)
    row_numbers: Int64Array  # (m,)
    row_style_indices: Int64Array  # (m,)
    row_attributes: ByteSpans  # (m,)

    @classmethod
    def create_sentinel(cls) -> SheetAttributes:
        """Create the attributes of one cell and one row that are absent from the file."""
        zero, absent, empty = np.zeros(1, np.int64), np.full(1, -1), ByteSpans.from_strings([b""])
        return cls(
            keys=zero,
            style_indices=absent,
            cell_metadata_indices=absent,
            value_metadata_indices=absent,
            types=zero.astype(np.uint8),
            contents=empty,
            row_numbers=zero,
            row_style_indices=absent,
            row_attributes=empty,
        )

    @classmethod
    def from_chunk(cls, xml: bytes) -> SheetAttributes:
        scan = ChunkScan(xml)
        tags, content_starts = scan.tags, scan.cells.content_starts
        cell_attributes = tags.scan_start_tags(TagKind.CELL, b"s", b"cm", b"vm").attributes
        value_metadata_indices = cell_attributes[b"vm"].parse_integers()
        is_preserved = np.isin(scan.types, (CellType.SHARED_STRING, CellType.INLINE_STRING))
        is_preserved |= value_metadata_indices >= 0
        is_preserved[scan.formula_cell_indices] = False
        content_ends = content_starts.copy()
        content_ends[scan.cells.has_content] = tags.starts[scan.cell_end_tag_indices]
        content_lengths = (content_ends - content_starts) * is_preserved

        rows = tags.scan_start_tags(TagKind.ROW, b"s")
        name_ends = tags.starts[rows.tag_indices] + len(b"<row")
        row_spans = ByteSpans(tags.buffer, name_ends, rows.attribute_ends - name_ends)
        row_xml = _REGENERATED_ROW_ATTRIBUTES.sub(b"", interleave_spans(row_spans, b"<").tobytes())
        return cls(
            keys=scan.keys,
            style_indices=np.maximum(cell_attributes[b"s"].parse_integers(), 0),
            cell_metadata_indices=cell_attributes[b"cm"].parse_integers(),
            value_metadata_indices=value_metadata_indices,
            types=scan.types,
            contents=ByteSpans(tags.buffer, content_starts, content_lengths).compact_buffer(),
            row_numbers=scan.row_numbers,
            row_style_indices=rows.attributes[b"s"].parse_integers(),
            row_attributes=ByteSpans.from_terminated(row_xml, b"<"),
        )


class OriginalAttributes:
    """Maps each cell and row of a sheet after `splices` to the one in the file that it came from.

    `cell_indices`, and column 1 of `row_indices`, hold indices into `attributes`. Index 0 is the
    sentinel, for cells and rows that the file lacks. `saved_values` has the kind and text of each
    cell of `attributes`.
    """

    def __init__(self, name: str, source: SheetSource, splices: Sequence[Splice]) -> None:
        chunks = source.select_chunks(lambda offsets: offsets.rows)
        chunk_attributes = map_chunks(
            SheetAttributes.from_chunk, chunks, source.member.is_large, f"Writing {name}"
        )
        self.attributes = attributes = SheetAttributes._make(
            ByteSpans.concatenate(field)
            if isinstance(field[0], ByteSpans)
            else np.concatenate(field)
            for field in zip(SheetAttributes.create_sentinel(), *chunk_attributes, strict=True)
        )
        self.cell_indices = _build_index_grid(
            get_key_row(attributes.keys), get_key_column(attributes.keys)
        )
        self.row_indices = _build_index_grid(
            attributes.row_numbers, np.ones_like(attributes.row_numbers)
        )
        self.saved_values = Values.full((len(attributes.keys),), "")
        for column_index, column in self.cell_indices.columns.items():
            area = Area(name, column.top, column_index, column.bottom, column_index)
            column_values = source.saved_cells.read(area)[:, 0]
            indices = column.numbers.astype(np.int64)
            self.saved_values.dense_kinds[indices] = column_values.dense_kinds
            if column_values.texts is not None and self.saved_values.texts is not None:
                self.saved_values.texts[indices] = column_values.texts

        self.cell_indices = relocate_formats(self.cell_indices, attributes.style_indices, splices)
        row_splices = [
            splice._replace(zone=splice.zone._replace(left=1, right=MAX_COLUMNS))
            for splice in splices
            if not splice.is_horizontal
            and (splice.moves_entire_lines or isinstance(splice, RowReplacement))
        ]
        self.row_indices = relocate_formats(
            self.row_indices, attributes.row_style_indices, row_splices
        )

    def find_unchanged_contents(self, attribute_indices: Int64Array, values: Values) -> Int64Array:
        """Return the indices of the `values` that still equal a text or rich value of the file.

        `attribute_indices` gives the original cell of each value.
        """
        candidates = np.flatnonzero(self.attributes.contents.lengths[attribute_indices])
        saved, current = self.saved_values[attribute_indices[candidates]], values[candidates]
        is_unchanged = saved.dense_kinds == current.dense_kinds
        if current.texts is not None:
            is_unchanged &= (current.dense_kinds != Kind.TEXT) | (saved.texts == current.texts)
        unchanged_indices: Int64Array = candidates[is_unchanged]
        return unchanged_indices


def _build_index_grid(rows: Int64Array, columns: Int64Array) -> CellStorage:
    """Store i in the cell at `rows[i]` and `columns[i]`, except for the sentinel i = 0."""
    grid_columns = {}
    for column_index, indices in group_indices(columns[1:]):
        column_rows = rows[indices + 1]
        column = ColumnStorage.create_blank(column_rows.item(0), column_rows.item(-1))
        column.numbers[column_rows - column.top] = indices + 1
        column.kinds[:] = Kind.NUMBER
        grid_columns[column_index] = column
    return CellStorage(grid_columns)
