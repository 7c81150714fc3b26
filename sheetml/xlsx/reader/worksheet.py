"""Read one worksheet part, and retain the offsets that are needed to patch it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sheetml.errors import SheetmlError
from sheetml.grid import Area, CellStorage, Formula, Sheet
from sheetml.parallel.threads import map_chunks
from sheetml.xlsx.archive import ZipMember
from sheetml.xlsx.reader.cell_decoder import KeyedValues, assemble_columns, decode_cells
from sheetml.xlsx.reader.formula_blocks import group_formula_blocks
from sheetml.xlsx.reader.formula_cells import FormulaCells
from sheetml.xlsx.scanner.byte_spans import Int64Array
from sheetml.xlsx.scanner.cell_keys import parse_valid_refs
from sheetml.xlsx.scanner.cell_scanner import CellOffsets, ChunkScan
from sheetml.xlsx.scanner.chunks import SheetEnvelope, find_hidden_columns, normalize_worksheet
from sheetml.xlsx.scanner.tag_scanner import IrregularXmlError
from sheetml.xlsx.xml_parsing import Element

# A few bytes in a file can declare an array formula that covers a whole sheet.
MAX_ARRAY_CELLS = 20_000_000


@dataclass(eq=False, repr=False)
class SheetSource:
    """A worksheet part in the form that the scanner accepts, and its contents as they were read."""

    member: ZipMember
    envelope: SheetEnvelope
    chunk_offsets: list[CellOffsets]
    # The area that each dynamic array fills in the file.
    spill_areas: list[Area]
    saved_cells: CellStorage
    formulas: tuple[Formula, ...]

    def iterate_chunks(self) -> Iterator[bytes]:
        """Decompress the chunks again: that is fast, and caching takes five times the memory."""
        return SheetEnvelope().split_chunks(self.member.iterate_blocks())

    def select_chunks(self, predicate: Callable[[CellOffsets], object]) -> Iterator[bytes]:
        """Yield the chunks whose offsets satisfy `predicate`. If none does, nothing is read."""
        selectors = list(map(predicate, self.chunk_offsets))
        return compress(self.iterate_chunks(), selectors) if any(selectors) else iter(())

    def find_resized_spills(self, sheet: Sheet) -> dict[Area, Area]:
        """Map the saved area of each dynamic array to its area in `sheet`, where those differ.

        An array that was removed maps to its anchor cell.
        """
        areas_by_anchor = {
            formula.area.first_cell: formula.area
            for formula in sheet.formulas
            if formula.is_dynamic_array
        }
        resized = {}
        for old_area in self.spill_areas:
            new_area = areas_by_anchor.get(old_area.first_cell, old_area.first_cell.area)
            if new_area != old_area:
                resized[old_area] = new_area
        return resized


class _DecodedChunk(NamedTuple):
    offsets: CellOffsets
    value_groups: list[KeyedValues]
    formula_cells: FormulaCells
    hidden_rows: Int64Array


def has_active_filter(root: Element) -> bool:
    """Return whether the worksheet or table `root` has a filter with criteria."""
    is_in_filter_mode = root.find("{*}sheetPr[@filterMode='1']") is not None
    return is_in_filter_mode or root.find("{*}autoFilter/{*}filterColumn/*") is not None


def read_sheet(
    name: str, member: ZipMember, shared_strings: NDArray[np.object_], date1904: bool
) -> tuple[Sheet, SheetSource]:
    """Scan the worksheet part `member`. If the scanner rejects it, normalize it and scan again."""
    try:
        return _scan_sheet(name, member, shared_strings, date1904)
    except IrregularXmlError:
        member = ZipMember.from_bytes(normalize_worksheet(member.read_bytes(f"The sheet {name!r}")))
    return _scan_sheet(name, member, shared_strings, date1904)


def _check_array_sizes(array_formulas: list[Formula]) -> None:
    cell_count = sum(formula.area.size for formula in array_formulas)
    if cell_count > MAX_ARRAY_CELLS:
        largest = max((formula.area for formula in array_formulas), key=lambda area: area.size)
        raise SheetmlError(
            f"With {largest}, the sheet's array formulas and data tables fill {cell_count:,} "
            f"cells, and the limit is {MAX_ARRAY_CELLS:,}.",
            "Enter them in only the cells that they need.",
        )


def _scan_sheet(
    name: str, member: ZipMember, shared_strings: NDArray[np.object_], date1904: bool
) -> tuple[Sheet, SheetSource]:
    def decode_chunk(xml: bytes) -> _DecodedChunk:
        scan = ChunkScan(xml)
        value_groups = decode_cells(scan, shared_strings, date1904)
        return _DecodedChunk(
            scan.extract_offsets(),
            value_groups,
            FormulaCells.from_scan(scan, name),
            scan.find_hidden_rows(),
        )

    envelope = SheetEnvelope()
    chunks = envelope.split_chunks(member.iterate_blocks())
    decoded_chunks = map_chunks(decode_chunk, chunks, member.is_large, f"Reading {name}")
    chunk_offsets, chunk_values, chunk_formulas, chunk_hidden_rows = map(
        list, zip(*decoded_chunks, strict=True)
    )
    row_ranges = [offsets.rows for offsets in chunk_offsets if offsets.rows]
    if any(previous.stop > current.start for previous, current in pairwise(row_ranges)):
        raise IrregularXmlError("its rows are not in order")
    sheet = Sheet(name, hidden_rows=frozenset(np.concatenate(chunk_hidden_rows).tolist()))
    sheet.cells = assemble_columns([group for groups in chunk_values for group in groups])
    # To limit peak memory, each intermediate result is freed before the next step allocates.
    del decoded_chunks, chunk_values
    formula_cells = FormulaCells.concatenate(chunk_formulas)
    del chunk_formulas
    _check_array_sizes(formula_cells.array_formulas)
    sheet.formulas = group_formula_blocks(formula_cells, name)
    del formula_cells
    sheet.saved_cells = sheet.cells.copy()

    root = envelope.parse_root()
    sheet.is_filtered = has_active_filter(root)
    sheet.hidden_columns = find_hidden_columns(root)
    merge_refs = (merge.get("ref", "") for merge in root.iterfind("{*}mergeCells/{*}mergeCell"))
    sheet.merged_areas = parse_valid_refs(name, merge_refs)
    spill_areas = [formula.area for formula in sheet.formulas if formula.is_dynamic_array]
    source = SheetSource(
        member, envelope, chunk_offsets, spill_areas, sheet.saved_cells, tuple(sheet.formulas)
    )
    return sheet, source
