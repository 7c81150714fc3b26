"""Evaluate independent single-cell formulas in batches, one operation at a time.

However much the formulas differ, each operation costs one call of the evaluator for all that have
it. A formula with an intermediate result that is not a scalar is left to be evaluated separately.
"""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from sheetml.array_types import Index, Mask
from sheetml.engine.area_index import PACKED_FIELD_COUNT, concatenate_ranges, find_multi_cell_areas
from sheetml.engine.blocks import Block
from sheetml.engine.evaluator import evaluate_operation
from sheetml.engine.single_cell.instructions import InstructionBatch, OperandUse, Operation
from sheetml.engine.single_cell.skeletons import NO_SHEET, SingleCellFormulas
from sheetml.engine.stores import WorkbookStore
from sheetml.functions import FormulaValue, Range, SplitBlockError, UnsupportedError
from sheetml.functions.results import replace_blanks_with_zero
from sheetml.grid import CellStorage, ColumnStorage, Kind, Values

# Fewer formulas are faster one by one.
MIN_FORMULA_COUNT = 8
# Reading this many cells costs about as much as evaluating one formula separately.
MAX_READ_CELLS_PER_FORMULA = 20_000


def evaluate_in_batch(
    store: WorkbookStore,
    blocks: Sequence[Block],
    *,
    min_batch_size: int,
    min_formula_count: int = MIN_FORMULA_COUNT,
) -> set[Block]:
    """Evaluate those of `blocks` that have skeletons, and return the ones that succeeded.

    Formulas are skipped if there are fewer than `min_formula_count`, or if their instruction
    batches have a mean size below `min_batch_size`.
    """
    evaluated_blocks: set[Block] = set()
    for formulas in dict.fromkeys(block.single_cell_formulas for block in blocks):
        members = [block for block in blocks if block.single_cell_formulas is formulas]
        if formulas is None or len(members) < min_formula_count:
            continue
        formula_indices = np.array([block.formula_index for block in members])
        skeleton_indices = formulas.skeleton_indices[formula_indices]
        batches = list(formulas.schedule.iter_batches(skeleton_indices))
        instruction_count = formulas.schedule.instruction_counts[skeleton_indices].sum()
        if instruction_count >= min_batch_size * len(batches):
            is_evaluated = _run_batches(store, formulas, formula_indices, batches)
            evaluated_blocks.update(compress(members, is_evaluated.tolist()))
    return evaluated_blocks


def _run_batches(
    store: WorkbookStore,
    formulas: SingleCellFormulas,
    formula_indices: Index,
    batches: list[InstructionBatch],
) -> Mask:
    """Run `batches`, write the results, and return the mask of `formula_indices` that succeeded."""
    register_file = _RegisterFile(store, formulas, formula_indices)
    is_valid = ~register_file.find_unknown_inputs()
    with np.errstate(all="ignore"):
        for operation, members, registers in batches:
            is_active = is_valid[members]
            members, registers = members[is_active], registers[is_active]
            addresses = registers + register_file.starts[members, None]
            for failed_rows in register_file.execute(operation, addresses):
                is_valid[members[failed_rows]] = False
    results = replace_blanks_with_zero(register_file.read(register_file.stops[is_valid] - 1))
    sheet_numbers, rows, columns, _, _ = formulas.cells[:, formula_indices[is_valid]]
    for cells, is_on_sheet in register_file.group_by_sheet(sheet_numbers):
        cells.scatter(rows[is_on_sheet], columns[is_on_sheet], results[is_on_sheet])
    return is_valid


class _RegisterFile:
    """The registers of all formulas. Those of formula i have addresses `starts[i]` to `stops[i]`.

    A register holds a value, a packed area, or both if it is a reference to one cell.
    """

    def __init__(
        self, store: WorkbookStore, formulas: SingleCellFormulas, formula_indices: Index
    ) -> None:
        self._store, self._sheet_names = store, list(formulas.sheets)
        literal_counts = formulas.literal_counts[formula_indices]
        skeleton_indices = formulas.skeleton_indices[formula_indices]
        register_counts = literal_counts + formulas.schedule.instruction_counts[skeleton_indices]
        self.stops = register_counts.cumsum()
        self.starts = self.stops - register_counts
        self._values = ColumnStorage.create_blank(0, int(self.stops[-1]) - 1)
        addresses = concatenate_ranges(self.starts, literal_counts)
        literals = concatenate_ranges(formulas.literal_offsets[formula_indices], literal_counts)
        self._write(addresses, formulas.constants[literals])
        self._areas = np.full((PACKED_FIELD_COUNT, self.stops[-1]), NO_SHEET)
        self._areas[:, addresses] = formulas.areas[:, literals]
        self._is_range = find_multi_cell_areas(self._areas)
        cell_addresses = np.flatnonzero((self._areas[0] != NO_SHEET) & ~self._is_range)
        for cells, is_on_sheet in self.group_by_sheet(self._areas[0, cell_addresses]):
            sheet_addresses = cell_addresses[is_on_sheet]
            rows, columns = self._areas[1:3, sheet_addresses]
            self._write(sheet_addresses, cells.gather(rows, columns))

    def find_unknown_inputs(self) -> Mask:
        """Find the formulas that reference a single cell without a value."""
        is_unknown: Mask = np.logical_or.reduceat(self._values.kinds == Kind.UNKNOWN, self.starts)
        return is_unknown

    def group_by_sheet(self, sheet_numbers: Index) -> Iterator[tuple[CellStorage, Mask]]:
        """Yield the cells of each sheet that occurs in `sheet_numbers`, and where it occurs."""
        for number in np.flatnonzero(np.bincount(sheet_numbers)):
            sheet = self._store.workbook.sheets[self._sheet_names[number]]
            yield sheet.cells, sheet_numbers == number

    def read(self, addresses: Index) -> Values:
        numbers, kinds = self._values.numbers[addresses], self._values.kinds[addresses]
        if not kinds.any():
            return Values(numbers)
        texts = self._values.texts
        return Values(numbers, kinds, None if texts is None else texts[addresses])

    def _write(self, addresses: Index, values: Values) -> None:
        self._values.write(addresses, values.numbers, values.kinds, values.texts)

    def execute(self, operation: Operation, addresses: Index) -> Iterator[Index]:
        """Execute `operation` for each row of `addresses`, and yield the rows for which it fails.

        A row has the addresses of the operands and then that of the result.
        """
        operand_sheets = list(
            map(self._get_reference_sheets, operation.operand_uses, addresses.T, strict=False)
        )
        # One `Range` lies on one sheet, so the rows of a call must agree in their operands' sheets.
        for rows in _group_rows(operand_sheets, np.arange(len(addresses))):
            *operands, results = addresses[rows].T.reshape(-1, len(rows), 1, 1, 1)
            try:
                slots = [
                    self._load_operand(operand, sheet_numbers[rows[0]])
                    for operand, sheet_numbers in zip(operands, operand_sheets, strict=False)
                ]
                self._write(results, evaluate_operation(self._store, operation, slots))
            except UnsupportedError, SplitBlockError:
                yield rows

    def _get_reference_sheets(self, use: OperandUse, addresses: Index) -> Index:
        """Get the sheet number of each operand that is passed by reference, else `NO_SHEET`."""
        is_reference = self._is_range[addresses] | (use is OperandUse.REFERENCE)
        if use is OperandUse.NUMBER:
            is_reference |= self._values.kinds[addresses] != Kind.NUMBER
        sheet_numbers: Index = np.where(is_reference, self._areas[0, addresses], NO_SHEET)
        return sheet_numbers

    def _load_operand(self, addresses: Index, sheet_number: int) -> FormulaValue:
        if sheet_number == NO_SHEET:
            return self.read(addresses)
        top, left, bottom, right = self._areas[1:, addresses]
        cells = Range(self._store, self._sheet_names[sheet_number], (top, left, bottom, right))
        max_size = MAX_READ_CELLS_PER_FORMULA * addresses.size
        if cells.bounds.size > max_size and cells.clip_to_used().bounds.size > max_size:
            raise UnsupportedError("references that lie far apart")
        return cells


def _group_rows(key_columns: list[Index], rows: Index) -> Iterator[Index]:
    """Partition `rows` into groups that agree in all `key_columns`."""
    varying_columns = [keys for keys in key_columns if len(keys) and keys.min() < keys.max()]
    while len(rows):
        is_in_group = np.ones(len(rows), bool)
        for keys in varying_columns:
            is_in_group &= keys[rows] == keys[rows[0]]
        yield rows[is_in_group]
        rows = rows[~is_in_group]
