"""Patch new values into a worksheet's XML, and preserve every other byte."""

import re
from itertools import accumulate

import numpy as np

from sheetml.grid import MAX_ROWS, Area, Sheet
from sheetml.parallel.threads import map_chunks
from sheetml.xlsx.archive import ZipMember, deflate_segment
from sheetml.xlsx.reader.worksheet import SheetSource
from sheetml.xlsx.scanner.byte_spans import ByteSpans, Int64Array, replace_spans
from sheetml.xlsx.scanner.cell_keys import (
    get_key_column,
    get_key_row,
    parse_valid_refs,
    search_sorted_keys,
)
from sheetml.xlsx.scanner.cell_scanner import CellOffsets, CellType, ChunkScan
from sheetml.xlsx.writer.cell_changes import CellChanges
from sheetml.xlsx.writer.cell_encoder import TYPE_ATTRIBUTES, encode_cells
from sheetml.xlsx.writer.chunk_edits import ChunkEditor

_DIMENSION_REF = re.compile(rb'(<(?:[\w.-]+:)?dimension ref=")([^"]*)')


def patch_values(sheet: Sheet, source: SheetSource, changes: CellChanges) -> ZipMember:
    """Return the worksheet part with `changes` applied. Each chunk is compressed separately."""
    editor = ChunkEditor(sheet, source)
    # Chunk i takes the rows from bound i to bound i + 1. So a row that the file lacks is inserted
    # into the following chunk, or at the end of the last.
    row_stops = (offsets.rows.stop for offsets in source.chunk_offsets[:-1])
    row_bounds = [0, *accumulate(row_stops, max), MAX_ROWS + 1]

    def patch_chunk(indexed_chunk: tuple[int, bytes]) -> ZipMember:
        chunk_index, xml = indexed_chunk
        offsets = source.chunk_offsets[chunk_index]
        chunk_changes = changes.select_rows(row_bounds[chunk_index], row_bounds[chunk_index + 1])
        cell_indices, is_present = search_sorted_keys(offsets.keys, chunk_changes.keys)
        if not is_present.all() or editor.has_edits(offsets, chunk_changes):
            xml = editor.apply_edits(xml, chunk_changes)
            offsets = ChunkScan(xml).extract_offsets()
            cell_indices, _ = search_sorted_keys(offsets.keys, chunk_changes.keys)
        return deflate_segment(_replace_values(xml, offsets, cell_indices, chunk_changes))

    chunks = enumerate(source.iterate_chunks())
    segments = map_chunks(patch_chunk, chunks, source.member.is_large, f"Writing {sheet.name}")
    head = _DIMENSION_REF.sub(
        lambda match: match[1] + _extend_dimension(match[2], changes.keys), source.envelope.head
    )
    return ZipMember.from_segments(
        [deflate_segment(head), *segments, deflate_segment(source.envelope.tail)]
    )


def _replace_values(
    xml: bytes, offsets: CellOffsets, cell_indices: Int64Array, changes: CellChanges
) -> bytes:
    """Write `changes` to the cells at `cell_indices`, with their `t` attributes if any differs."""
    types, content = encode_cells(
        changes.values, offsets.has_formula.take(cell_indices) | changes.is_in_array
    )
    value_starts = offsets.value_starts.take(cell_indices).astype(np.int64)
    value_ends = offsets.value_ends.take(cell_indices).astype(np.int64)
    old_types = offsets.types.take(cell_indices)
    # t="n" is the default, so it is equivalent to an absent attribute.
    if ((old_types == types) | ((old_types == CellType.NUMBER) & (types == CellType.ABSENT))).all():
        return replace_spans(xml, value_starts, value_ends, *content)
    type_starts = offsets.type_starts.take(cell_indices).astype(np.int64)
    type_ends = type_starts + TYPE_ATTRIBUTES.lengths.take(old_types)
    # The remaining attributes and the formula, between the type and the value.
    preserved = ByteSpans(np.frombuffer(xml, np.uint8), type_ends, value_starts - type_ends)
    return replace_spans(xml, type_starts, value_ends, TYPE_ATTRIBUTES[types], preserved, *content)


def _extend_dimension(ref: bytes, keys: Int64Array) -> bytes:
    """Extend a valid `ref` to the sorted `keys`, as some readers skip the cells outside it."""
    old_areas = parse_valid_refs("", [ref.decode("latin-1")])
    if not old_areas:
        return ref
    top, bottom = get_key_row(keys[[0, -1]]).tolist()
    columns = get_key_column(keys)
    changed_area = Area("", top, int(columns.min()), bottom, int(columns.max()))
    return Area.bounding_box([*old_areas, changed_area]).address.encode()
