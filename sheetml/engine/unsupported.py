"""Cells that sheetml cannot calculate: the cause, and whether their cached values are valid."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sheetml.engine.blocks import Block
from sheetml.engine.cycles.cell_order import CycleError
from sheetml.engine.evaluator import evaluate_fill
from sheetml.engine.stores import WorkbookStore
from sheetml.formula import syntax_tree
from sheetml.functions import Range, UnsupportedError
from sheetml.functions.partial_reads import UnknownPrecedentError
from sheetml.functions.results import select_values
from sheetml.grid import Area, Cell, Formula, Kind, Values

# A precedent that differs from its cached value by a smaller fraction counts as unchanged.
CACHED_VALUE_TOLERANCE = 1e-12
# Of a longer cycle, a message shows only so many cells at the start and at the end.
CYCLE_HEAD_LENGTH, CYCLE_TAIL_LENGTH = 5, 3
_UNKNOWN = Values(np.full((1, 1), np.nan), np.full((1, 1), Kind.UNKNOWN, np.uint8))


class UnsupportedCells(NamedTuple):
    """The cells `area` were not calculated, because the formula in `origin` uses `cause`.

    They keep the file's values if `has_cached_values`, and otherwise have none. If `is_circular`,
    `cause` is a sentence and `hint` says how to fix it. Neither ends with a period.
    """

    area: Area
    origin: Cell
    cause: str
    has_cached_values: bool
    is_circular: bool = False
    hint: str = ""

    def __str__(self) -> str:
        if self.is_circular:
            return f"{self.cause}. {self.hint}"
        subject = "it" if self.area.contains(self.origin) else f"it depends on {self.origin}, which"
        return f"{self.area} cannot be calculated: {subject} uses {self.cause}"


class UnsupportedRegistry:
    """The unsupported cells of a workbook. `entries` lists them by formula."""

    def __init__(self, store: WorkbookStore, find_blocks_in: Callable[[Area], list[Block]]) -> None:
        self._store = store
        self._find_blocks_in = find_blocks_in
        self.entries: dict[Formula, list[UnsupportedCells]] = {}
        # The blocks that an edit since loading may have affected.
        self.affected_blocks: set[Block] = set()

    def copy_state(self, source: UnsupportedRegistry, copies: Mapping[Block, Block]) -> None:
        """Copy the state of `source`, replacing its blocks by their `copies`."""
        self.entries = {formula: list(entries) for formula, entries in source.entries.items()}
        self.affected_blocks = {
            copies[block] for block in source.affected_blocks if block in copies
        }

    def list_entries(self) -> list[UnsupportedCells]:
        merged = (entry for entries in self.entries.values() for entry in _merge_entries(entries))
        return sorted(merged, key=lambda entry: entry.area)

    def register(self, block: Block, area: Area, cause: UnsupportedError) -> Values:
        """Add an entry for `area`. Return its cached values where valid, and elsewhere unknowns."""
        cached_values = self._store.workbook.sheets[area.sheet].saved_cells.read(area)
        is_unknown = cached_values.dense_kinds == Kind.BLANK
        has_unknown_inputs = isinstance(cause, CycleError | UnknownPrecedentError)
        if has_unknown_inputs or self._has_changed_inputs(block, area):
            is_unknown = np.ones(area.shape, bool)
        entries = self.entries.setdefault(block.formula, [])
        entries.append(self.describe(area, cause, has_cached_values=not is_unknown.any()))
        return select_values(is_unknown, _UNKNOWN, cached_values)

    def describe(
        self, area: Area, cause: UnsupportedError, has_cached_values: bool = False
    ) -> UnsupportedCells:
        """Create the entry for `area`. An unknown precedent passes on its origin and cause."""
        if isinstance(cause, UnknownPrecedentError):
            entry = self.find_entry(cause.cell)
            return entry._replace(area=area, has_cached_values=has_cached_values)
        if isinstance(cause, CycleError):
            return UnsupportedCells(
                area,
                cause.cells[0],
                f"There is a circular reference: {_format_cycle(cause.cells)}",
                has_cached_values,
                is_circular=True,
                hint="Change one of those formulas",
            )
        return UnsupportedCells(area, area.first_cell, str(cause), has_cached_values)

    def find_entry(self, cell: Cell) -> UnsupportedCells:
        """Find the latest entry that explains why `cell` has no value."""
        blocks = self._find_blocks_in(cell.area)
        entries = self.entries.get(blocks[0].formula, []) if blocks else []
        for entry in reversed(entries):
            if entry.area.contains(cell):
                return entry
        # A cell that is read before it is evaluated may be unknown from an earlier calculation.
        return UnsupportedCells(cell.area, cell, "a cell that is not calculated yet", False)

    @cached_property
    def _has_edited_constants(self) -> bool:
        """Whether constants differ from the file's. `affected_blocks` covers later edits."""
        for sheet in self._store.workbook.sheets.values():
            if sheet.splices:
                return True
            for column in sheet.cells.columns.keys() | sheet.saved_cells.columns.keys():
                last_row = max(sheet.cells.last_row, sheet.saved_cells.last_row)
                area = Area(sheet.name, 1, column, last_row, column)
                is_edited = sheet.cells.read(area).find_differences(sheet.saved_cells.read(area))
                for block in self._find_blocks_in(area):
                    is_edited[block.area.top - 1 : block.area.bottom] = False
                if is_edited.any():
                    return True
        return False

    def _find_dynamic_precedents(self, block: Block, area: Area) -> set[Area]:
        """Find the ranges of OFFSET and INDIRECT, which a failed evaluation may not have read."""
        store = WorkbookStore(self._store.workbook)
        cells = area if block.is_fill else area.first_cell.area
        for call in block.reference_calls:
            # Only the reads matter, and a call that is itself unsupported has no range to read.
            with suppress(UnsupportedError):
                evaluate_fill(store, syntax_tree.Call("COUNTA", (call,)), cells)
        # The calculator adds these to the block's precedents.
        self._store.read_areas |= store.read_areas
        self._store.clipped_areas |= store.clipped_areas
        return store.read_areas

    def _has_changed_inputs(self, block: Block, area: Area) -> bool:
        """Test whether any precedent of the cells `area` differs from its value in the file."""
        workbook = self._store.workbook
        if (block.tree is None or block.is_self_referential) and block in self.affected_blocks:
            return True
        if block.tree is None and not block.precedents:
            # A formula that cannot be parsed may depend on any cell.
            return self._has_edited_constants
        static_precedents = block.create_sub_block(workbook, area).precedents
        for precedent in static_precedents | self._find_dynamic_precedents(block, area):
            for external_area in precedent.subtract(block.area):
                used_area = Range.from_area(self._store, external_area).clip_to_used().bounds
                sheet = workbook.sheets[used_area.sheet]
                current, cached = sheet.cells.read(used_area), sheet.saved_cells.read(used_area)
                if current.find_differences(cached, CACHED_VALUE_TOLERANCE).any():
                    return True
        return False


def _format_cycle(cells: Sequence[Cell]) -> str:
    addresses = [*map(str, cells), str(cells[0])]
    if len(addresses) > CYCLE_HEAD_LENGTH + 1 + CYCLE_TAIL_LENGTH:
        addresses = [*addresses[:CYCLE_HEAD_LENGTH], "…", *addresses[-CYCLE_TAIL_LENGTH:]]
    return " → ".join(addresses)


def _merge_entries(entries: list[UnsupportedCells]) -> list[UnsupportedCells]:
    """Merge the `entries` of one block if they have the same cause and tile a rectangle."""
    if len(entries) > 1 and len({(entry.cause, entry.has_cached_values) for entry in entries}) == 1:
        area = Area.bounding_box([entry.area for entry in entries])
        if area.size == sum(entry.area.size for entry in entries):
            return [entries[0]._replace(area=area)]
    return entries
