"""Evaluate long dependency chains of single-cell formulas, which cannot be batched, on floats.

As for a compiled loop, the code comes from tracing the evaluator, and the evaluator verifies the
results: once all values are known, the formulas are independent and can be checked in one batch.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from math import isfinite, isnan, nan

import numpy as np

from sheetml.autodiff import Trace, create_inputs
from sheetml.engine.blocks import Block
from sheetml.engine.evaluator import evaluate_fill
from sheetml.engine.single_cell.batch_evaluation import evaluate_in_batch
from sheetml.engine.single_cell.instructions import (
    OperandUse,
    format_slot_name,
    get_operand_uses,
    parse_slot_index,
)
from sheetml.engine.single_cell.skeletons import FormulaSkeleton
from sheetml.engine.stores import WorkbookStore
from sheetml.formula import syntax_tree
from sheetml.formula.syntax_tree import Expression
from sheetml.functions import UnsupportedError
from sheetml.grid import Area, Scalar, Values, Workbook

# Compiling and verifying a skeleton cost about as much as evaluating it this many times.
COMPILATION_THRESHOLD = 50
MAX_UNROLLED_RANGE_SIZE = 64
# numpy and the math module may round the last digit differently.
RELATIVE_TOLERANCE = 1e-14


class CompiledChains:
    """The compiled evaluations of one pass over a workbook. `results` has their values."""

    def __init__(self, store: WorkbookStore) -> None:
        self._store = store
        self._use_counts: Counter[tuple[FormulaSkeleton, tuple[int, ...]]] = Counter()
        self.results: dict[Block, float] = {}

    def evaluate(self, block: Block) -> bool:
        """Write the value of `block` if its skeleton is frequent and all its inputs are numbers.

        Return False, and write nothing, if it needs the evaluator.
        """
        if not block.skeleton or not block.single_cell_formulas:
            return False
        workbook = self._store.workbook
        literals = block.single_cell_formulas.literals[block.formula_index]
        slot_sizes = tuple(
            [literal.size if isinstance(literal, Area) else 1 for literal in literals]
        )
        key = block.skeleton, slot_sizes
        self._use_counts[key] = use_count = self._use_counts[key] + 1
        if use_count <= COMPILATION_THRESHOLD:
            return False
        function = _compile_skeleton(block.skeleton, slot_sizes, workbook.date1904)
        if function is None:
            return False
        numbers = _read_numbers(workbook, literals)
        if isnan(sum(numbers)) or not isfinite(value := function(*numbers)):
            return False
        sheet, row, column, _, _ = block.area
        workbook.sheets[sheet].cells.write_number(row, column, value)
        self.results[block] = value
        return True

    def find_mismatches(self) -> list[Block]:
        """Recompute `results` with the evaluator, and find the blocks that it does not confirm."""
        evaluated_blocks = evaluate_in_batch(
            self._store, list(self.results), min_batch_size=0, min_formula_count=0
        )
        sheets = self._store.workbook.sheets
        mismatches = []
        for block, value in self.results.items():
            sheet, row, column, _, _ = block.area
            difference = abs(sheets[sheet].cells.read_number(row, column) - value)
            # The difference is NaN if the evaluator's result is not a number.
            if not (block in evaluated_blocks and difference <= RELATIVE_TOLERANCE * abs(value)):
                mismatches.append(block)
        return mismatches


def _read_numbers(workbook: Workbook, literals: Sequence[Area | Scalar]) -> list[float]:
    """Read a float for each constant and each cell in `literals`; NaN if it is not a number."""
    numbers = []
    for literal in literals:
        if isinstance(literal, Area):
            cells = workbook.sheets[literal.sheet].cells
            numbers += [cells.read_number(row, column) for _, row, column in literal.iter_cells()]
        else:
            numbers.append(literal if isinstance(literal, float) else nan)
    return numbers


@lru_cache(maxsize=1024)
def _compile_skeleton(
    skeleton: FormulaSkeleton, slot_sizes: tuple[int, ...], date1904: bool
) -> Callable[..., float] | None:
    """Compile `skeleton` to a function of `slot_sizes[i]` floats for each slot i, if possible."""
    from sheetml.autodiff.scan.compiler import compile_scalar_function

    if skeleton.has_table_references or not skeleton.slot_count:
        return None
    if max(slot_sizes) > MAX_UNROLLED_RANGE_SIZE:
        return None
    source, anchor = WorkbookStore(Workbook(date1904=date1904)), Area("", 1, 1, 1, 1)
    input_count = sum(slot_sizes)
    names = [syntax_tree.Name(None, format_slot_name(index)) for index in range(input_count)]
    slot_names = [names[start:stop] for start, stop in pairwise([0, *accumulate(slot_sizes)])]
    with Trace() as trace, np.errstate(all="ignore"):
        inputs = create_inputs(np.ones(input_count))
        slots = [
            Values(inputs[index : index + 1].reshape(1, 1, 1, 1)) for index in range(input_count)
        ]
        try:
            (template,) = _unroll_ranges(skeleton.template, OperandUse.VALUE, slot_names)
            result = evaluate_fill(source, template, anchor, slots)
        except UnsupportedError:
            return None
        if trace.guards or result.kinds is not None:
            return None
        return compile_scalar_function(inputs, result.numbers)


def _unroll_ranges(
    node: Expression, use: OperandUse, slot_names: Sequence[Sequence[Expression]]
) -> Sequence[Expression]:
    """Replace each slot in `node` by its `slot_names`, so that SUM(A1:A3) is SUM(A1,A2,A3)."""
    if isinstance(node, syntax_tree.Name):
        names = slot_names[parse_slot_index(node.name)]
        if len(names) > 1 and use is not OperandUse.NUMBER:
            raise UnsupportedError("a range that is more than a list of numbers")
        return names
    child_uses = get_operand_uses(node, OperandUse.VALUE)
    children: list[Expression] = []
    for child, child_use in zip(syntax_tree.get_children(node), child_uses, strict=False):
        children += _unroll_ranges(child, child_use, slot_names)
    return [syntax_tree.replace_children(node, children)]
