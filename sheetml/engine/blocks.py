"""Blocks, the unit of evaluation: a formula with the cells that it fills, and their precedents."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from sheetml.array_types import Index
from sheetml.autodiff.trace import active_trace
from sheetml.engine.area_index import SheetNumbering
from sheetml.engine.evaluator import evaluate_array, evaluate_fill
from sheetml.engine.references import (
    compute_reference_bounds,
    resolve_name,
    resolve_sheet_names,
    resolve_table_reference,
)
from sheetml.engine.single_cell.skeletons import FormulaSkeleton, SingleCellFormulas
from sheetml.formula import FormulaSyntaxError, parse_formula, syntax_tree
from sheetml.formula.syntax_tree import Expression
from sheetml.functions import ExcelFunction, FormulaValue, UnsupportedError, find_function
from sheetml.functions.cell_source import CellSource
from sheetml.functions.parameters import EvaluationMode
from sheetml.grid import Area, Formula, FormulaKind, Values, Workbook

# More dynamic precedents than this on one sheet are merged into their bounding box.
MAX_DYNAMIC_PRECEDENTS = 8
_REFERENCE_FUNCTIONS = ("OFFSET", "INDIRECT", "ANCHORARRAY")
# A reference that is passed in one of these modes is not read, as in ROW(A1) or ROWS(A1:A9).
_UNREAD_MODES = (EvaluationMode.POSITION, EvaluationMode.SHAPE)


class SpillResizedError(UnsupportedError):
    """The shape of a dynamic array's `result` differs from that of its current spill range."""

    def __init__(self, result: Values) -> None:
        super().__init__("a dynamic array whose size changes")
        self.result = result


@dataclass(eq=False, repr=False, slots=True)
class Block:
    """The cells `area` of `formula`. A block without a `tree` has an `unsupported_reason`."""

    formula: Formula
    area: Area
    _tree: Expression | None
    unsupported_reason: str = ""
    # A single-cell formula with a skeleton is evaluated from that, and parsed only on demand.
    skeleton: FormulaSkeleton | None = None
    # The formulas that it was parsed with, and its index among them.
    single_cell_formulas: SingleCellFormulas | None = None
    formula_index: int = 0
    _precedents: set[Area] | None = None
    # Whether an evaluation has read cells that the formula does not reference statically.
    has_dynamic_references: bool = False
    # Whether it depends on the random seed or the clock.
    is_volatile: bool = False
    # The other workbooks that it references, also through names, as written in the brackets.
    linked_workbooks: frozenset[str] = frozenset()
    # Its calls of `_REFERENCE_FUNCTIONS`, whose precedents are known only by evaluation.
    reference_calls: frozenset[Expression] = frozenset()

    @classmethod
    def from_formula(cls, workbook: Workbook, formula: Formula) -> Block:
        area = formula.area
        if formula.kind == FormulaKind.DATA_TABLE:
            with_headers = area._replace(top=max(1, area.top - 1), left=max(1, area.left - 1))
            headers = set(with_headers.subtract(area))
            return cls(formula, area, None, "a data table", _precedents=headers)
        try:
            tree = parse_formula(formula.text, formula.origin.row, formula.origin.column)
            return cls(formula, area, tree).create_sub_block(workbook, area)
        except FormulaSyntaxError as error:
            return cls(formula, area, None, f"a formula that sheetml cannot read ({error})")

    @classmethod
    def from_formulas(
        cls, workbook: Workbook, formulas: Sequence[Formula], use_skeletons: bool = True
    ) -> dict[Formula, Block]:
        """Create a block for each formula. `use_skeletons` parses single-cell formulas in bulk."""
        blocks = {}
        # The single-cell strategies bypass the stores, which round to displayed precision.
        if use_skeletons and not workbook.has_displayed_precision:
            blocks = cls._create_skeleton_blocks(workbook, list(filter(_is_single_cell, formulas)))
        return {
            formula: blocks.get(formula) or cls.from_formula(workbook, formula)
            for formula in formulas
        }

    @classmethod
    def _create_skeleton_blocks(
        cls, workbook: Workbook, formulas: Sequence[Formula]
    ) -> dict[Formula, Block]:
        """Create a block for each of the single-cell `formulas` that has a skeleton."""
        if not formulas:
            return {}
        blocks = {}
        parsed = SingleCellFormulas(workbook, formulas)
        for index, (formula, skeleton) in enumerate(zip(formulas, parsed.skeletons, strict=True)):
            if skeleton:
                block = cls(formula, formula.area, None, "", skeleton, parsed, index)
                if skeleton.has_table_references:
                    block.precedents.update(block._scan(workbook, skeleton.template, block.area))
                blocks[formula] = block
        return blocks

    def copy(self) -> Block:
        return replace(self, _precedents=copy(self._precedents))

    @property
    def tree(self) -> Expression | None:
        if self._tree is None and self.skeleton:
            self._tree = parse_formula(self.formula.text, self.area.top, self.area.left)
        return self._tree

    @property
    def precedents(self) -> set[Area]:
        if self._precedents is None:
            formulas = self.single_cell_formulas
            self._precedents = formulas.get_precedents(self.formula_index) if formulas else set()
        return self._precedents

    @property
    def is_fill(self) -> bool:
        return self.formula.kind == FormulaKind.FILL

    @property
    def is_self_referential(self) -> bool:
        return any(map(self.area.intersect, self.precedents))

    def create_sub_block(self, workbook: Workbook, area: Area) -> Block:
        """Create a block for the cells `area` of a fill, with only their precedents."""
        if self.tree is None:
            return Block(
                self.formula, area, None, self.unsupported_reason, _precedents=self.precedents
            )
        block = Block(self.formula, area, self.tree)
        block.precedents.update(block.find_referenced_areas(workbook, area))
        return block

    def _scan(self, workbook: Workbook, tree: Expression | None, area: Area) -> Iterator[Area]:
        """Yield the static references of `tree` from the cells of `area`, also through names.

        As a side effect, set `is_volatile`, `linked_workbooks` and `reference_calls`.
        """
        stack = [tree]
        visited_names: set[Expression] = set()
        while stack:
            node = stack.pop()
            if isinstance(node, syntax_tree.Reference):
                for sheet in resolve_sheet_names(workbook, node.sheet, area.sheet):
                    yield compute_reference_bounds(node, sheet, area)
            elif isinstance(node, syntax_tree.TableReference):
                stack.append(resolve_table_reference(workbook, node, area))
            elif isinstance(node, syntax_tree.ExternalReference):
                self.linked_workbooks |= {node.workbook}
            elif isinstance(node, syntax_tree.Name):
                if node not in visited_names:
                    visited_names.add(node)
                    stack.append(resolve_name(workbook, node, area.sheet))
            elif isinstance(node, syntax_tree.Call):
                function = find_function(node.name)
                self.is_volatile |= bool(function and function.is_volatile)
                if node.name in _REFERENCE_FUNCTIONS:
                    self.reference_calls |= {node}
                stack += _list_read_arguments(function, node)
            elif node is not None:
                stack += syntax_tree.get_children(node)

    def find_referenced_areas(self, workbook: Workbook, area: Area) -> list[Area]:
        """Find the bounds of each static reference from the cells `area`, in a fixed order."""
        cells = area if self.is_fill else self.area.first_cell.area
        return list(self._scan(workbook, self.tree, cells))

    def evaluate(self, source: CellSource, area: Area | None = None) -> Values:
        """Evaluate all cells of the block or, for a fill, only those in `area`."""
        tree = self.skeleton.template if self.skeleton else self._tree
        if tree is None:
            raise UnsupportedError(self.unsupported_reason)
        if trace := active_trace.get():
            trace.origin = area or self.area
        try:
            if self.is_fill:
                slots: Sequence[FormulaValue] = ()
                if self.single_cell_formulas:
                    slots = self.single_cell_formulas.get_slot_values(self.formula_index, source)
                return evaluate_fill(source, tree, area or self.area, slots)
            if not self.formula.is_dynamic_array:
                return evaluate_array(source, tree, self.area)
            result = evaluate_array(source, tree, self.area.first_cell.area, fit_to_area=False)
        except RecursionError:
            raise UnsupportedError(
                "names or calls of a LAMBDA that are nested too deeply"
            ) from None
        if result.shape != self.area.shape:
            raise SpillResizedError(result)
        return result


def _is_single_cell(formula: Formula) -> bool:
    (_, top, left, bottom, right), (_, row, column) = formula.area, formula.origin
    return top == bottom == row and left == right == column and formula.kind == FormulaKind.FILL


def _list_read_arguments(
    function: ExcelFunction | None, call: syntax_tree.Call
) -> list[Expression]:
    """List the subexpressions of `call` that can read cells."""
    parameters = function and function.match_parameters(len(call.arguments))
    if not parameters:
        # The callee may be the name of a LAMBDA.
        return [*call.arguments, syntax_tree.Name(None, call.name)]
    return [
        argument
        for parameter, argument in zip(parameters, call.arguments, strict=False)
        if parameter.evaluation_mode not in _UNREAD_MODES
        or not isinstance(argument, syntax_tree.Reference)
    ]


def pack_precedents(blocks: Sequence[Block], sheets: SheetNumbering) -> tuple[Index, Index]:
    """Return, for each precedent of each of `blocks`, the block's index and the packed area."""
    block_indices: list[int] = []
    areas: list[Area] = []
    # Blocks whose precedents exist only in arrays, as alternating block and formula indices.
    index_pairs: defaultdict[SingleCellFormulas, list[int]] = defaultdict(list)
    for block_index, block in enumerate(blocks):
        if block.single_cell_formulas and block._precedents is None:
            index_pairs[block.single_cell_formulas] += block_index, block.formula_index
        else:
            block_indices += [block_index] * len(block.precedents)
            areas += block.precedents
    index_arrays, area_arrays = [np.array(block_indices, np.intp)], [sheets.pack_areas(areas)]
    for formulas, pairs in index_pairs.items():
        formula_blocks, formula_indices = np.array(pairs).reshape(-1, 2).T
        positions, packed = formulas.pack_references(formula_indices, sheets)
        index_arrays.append(formula_blocks[positions])
        area_arrays.append(packed)
    return np.concatenate(index_arrays), np.hstack(area_arrays)


def find_undeclared_areas(component: Sequence[Block], areas: set[Area]) -> set[Area]:
    """Find those of `areas` that no precedent of `component` contains."""
    if len(component) == 1:
        precedents = component[0].precedents
    else:
        precedents = {area for block in component for area in block.precedents}
    return {
        area
        for area in areas - precedents
        if not any(area.intersect(precedent) == area for precedent in precedents)
    }


def add_dynamic_precedents(component: Sequence[Block], read_areas: set[Area]) -> bool:
    """Add `read_areas` to the precedents of `component`, and return whether any was new."""
    new_areas = find_undeclared_areas(component, read_areas)
    for sheet in {area.sheet for area in new_areas}:
        sheet_areas = [area for area in new_areas if area.sheet == sheet]
        if len(sheet_areas) > MAX_DYNAMIC_PRECEDENTS:
            sheet_areas = [Area.bounding_box(sheet_areas)]
        for block in component:
            block.precedents.update(sheet_areas)
            block.has_dynamic_references = True
    return bool(new_areas)
