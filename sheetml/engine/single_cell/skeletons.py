"""Parse single-cell formulas in bulk, as shared skeletons with a slot for each literal.

A literal is a reference or a constant. A sheet of thousands of distinct formulas has few distinct
skeletons, and each is parsed once.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import pairwise

import numpy as np

from sheetml.array_types import Index, Mask
from sheetml.engine.area_index import SheetNumbering, concatenate_ranges
from sheetml.engine.references import REFERENCE_OPERATORS
from sheetml.engine.single_cell.instructions import InstructionSchedule, format_slot_name
from sheetml.formula import FormulaSyntaxError, parse_formula, syntax_tree
from sheetml.formula.literals import LITERAL_PLACEHOLDER, extract_literals
from sheetml.formula.syntax_tree import Expression
from sheetml.functions import FormulaValue, Range, SingleCellRange, find_function
from sheetml.functions.cell_source import CellSource
from sheetml.functions.parameters import ArrayEvaluatedRange, ArrayShape, ReferenceArgument
from sheetml.functions.results import make_scalar
from sheetml.grid import Area, Formula, Scalar, Workbook, group_indices

# The sheet number, in packed areas, of a literal that is a constant.
NO_SHEET = -1
_SLOT_NAME = re.compile(r"\?\d+\?")


@dataclass(eq=False, repr=False)
class FormulaSkeleton:
    """A `template` with `slot_count` slots. `slot_sheets` has the sheet prefix of each with one."""

    template: Expression
    slot_count: int
    slot_sheets: dict[int, str]
    has_table_references: bool


class SingleCellFormulas:
    """Single-cell formulas in columnar form.

    Formula i is in the packed area `cells[:, i]`, and has `literal_counts[i]` literals from the
    index `literal_offsets[i]`. Literal j is the packed area `areas[:, j]` or, if that has the sheet
    `NO_SHEET`, `constants[j]`. `skeletons[i]` is None if the formula has to be parsed separately.
    """

    def __init__(self, workbook: Workbook, formulas: Sequence[Formula]) -> None:
        texts, edges, self.constants, is_valid = extract_literals(
            [formula.text for formula in formulas]
        )
        text_indices = {text: index for index, text in enumerate(dict.fromkeys(texts))}
        self._distinct_skeletons = list(map(_parse_skeleton, text_indices))
        self.skeleton_indices = np.array(list(map(text_indices.__getitem__, texts)))
        slot_counts = np.array([text.count(LITERAL_PLACEHOLDER) for text in text_indices])
        self.literal_counts = slot_counts[self.skeleton_indices]
        self.literal_offsets = self.literal_counts.cumsum() - self.literal_counts
        self.sheets = SheetNumbering()
        self.cells = self.sheets.pack_areas([formula.area for formula in formulas])
        literal_sheets = np.where(edges[0], self.cells[0].repeat(self.literal_counts), NO_SHEET)
        self.areas = np.vstack([literal_sheets, edges])
        self._resolve_sheet_prefixes(workbook, is_valid)
        self.skeletons = [
            self._distinct_skeletons[index] for index in self.skeleton_indices.tolist()
        ]
        invalid_formulas = self.literal_offsets.searchsorted(np.flatnonzero(~is_valid), "right") - 1
        for formula_index in invalid_formulas.tolist():
            self.skeletons[formula_index] = None

    def _resolve_sheet_prefixes(self, workbook: Workbook, is_valid: Mask) -> None:
        """Set the sheet of each prefixed reference. Clear `is_valid` where that is impossible."""
        for skeleton_index, formula_indices in group_indices(self.skeleton_indices):
            skeleton = self._distinct_skeletons[skeleton_index]
            if skeleton is None:
                continue
            for slot, prefix in skeleton.slot_sheets.items():
                literal_indices = self.literal_offsets[formula_indices] + slot
                if sheet := workbook.find_sheet(prefix):
                    is_valid[literal_indices] &= self.areas[0, literal_indices] != NO_SHEET
                    self.areas[0, literal_indices] = self.sheets[sheet.name]
                else:
                    is_valid[literal_indices] = False

    @cached_property
    def schedule(self) -> InstructionSchedule:
        return InstructionSchedule(
            [
                (skeleton.template, skeleton.slot_count) if skeleton else None
                for skeleton in self._distinct_skeletons
            ]
        )

    @cached_property
    def literals(self) -> list[list[Area | Scalar]]:
        """The literals of each formula as Python objects, for evaluating it separately."""
        literals: list[Area | Scalar] = list(self.constants.to_scalars())
        reference_indices = np.flatnonzero(self.areas[0] != NO_SHEET)
        references = self.sheets.unpack_areas(self.areas[:, reference_indices])
        for index, area in zip(reference_indices.tolist(), references, strict=True):
            literals[index] = area
        offsets = [*self.literal_offsets.tolist(), len(literals)]
        return [literals[start:stop] for start, stop in pairwise(offsets)]

    def get_precedents(self, formula_index: int) -> set[Area]:
        return {literal for literal in self.literals[formula_index] if isinstance(literal, Area)}

    def get_slot_values(self, formula_index: int, source: CellSource) -> list[FormulaValue]:
        return [_convert_literal(source, literal) for literal in self.literals[formula_index]]

    def pack_references(
        self, formula_indices: Index, sheets: SheetNumbering
    ) -> tuple[Index, Index]:
        """Pack the references of `formula_indices`, with the sheet numbers of `sheets`.

        Return, for each reference, the position of its formula in `formula_indices`, and its area.
        """
        counts = self.literal_counts[formula_indices]
        areas = self.areas[:, concatenate_ranges(self.literal_offsets[formula_indices], counts)]
        is_reference = areas[0] != NO_SHEET
        areas = areas[:, is_reference]
        areas[0] = np.array([sheets[name] for name in self.sheets])[areas[0]]
        return np.arange(len(formula_indices)).repeat(counts)[is_reference], areas


def _convert_literal(source: CellSource, literal: Area | Scalar) -> FormulaValue:
    if not isinstance(literal, Area):
        return make_scalar(literal)
    if literal.size == 1:
        return SingleCellRange(source, literal)
    return Range.from_area(source, literal)


@lru_cache(maxsize=16_384)
def _parse_skeleton(text: str) -> FormulaSkeleton | None:
    """Parse `text`, which has a placeholder for each literal. Return None if it is not eligible."""
    prefix, *suffixes = text.split(LITERAL_PLACEHOLDER)
    with_slots = "".join(format_slot_name(slot) + suffix for slot, suffix in enumerate(suffixes))
    try:
        template = parse_formula(prefix + with_slots)
    except FormulaSyntaxError:
        return None
    nodes = list(syntax_tree.walk(template))
    names = [node for node in nodes if isinstance(node, syntax_tree.Name)]
    if len(names) != len(suffixes) or not all(map(_is_context_free, nodes)):
        return None
    slot_sheets = {slot: name.sheet for slot, name in enumerate(names) if name.sheet is not None}
    has_table_references = any(isinstance(node, syntax_tree.TableReference) for node in nodes)
    return FormulaSkeleton(template, len(names), slot_sheets, has_table_references)


def _is_context_free(node: Expression) -> bool:
    """Test whether `node` means the same in every cell, and reads only its static references."""
    if isinstance(node, syntax_tree.Name):
        return bool(_SLOT_NAME.fullmatch(node.name))
    if isinstance(node, syntax_tree.Call):
        return _is_context_free_function(node.name)
    if isinstance(node, syntax_tree.OperatorChain):
        return node.operators[0] not in REFERENCE_OPERATORS
    if isinstance(node, syntax_tree.UnaryOperation):
        return node.operator != "@"
    if isinstance(node, syntax_tree.TableReference):
        return bool(node.table) and "#this row" not in node.rows
    return not isinstance(node, syntax_tree.Reference | syntax_tree.ExternalReference)


@cache
def _is_context_free_function(name: str) -> bool:
    function = find_function(name)
    if function is None or function.needs_context or name in ("LET", "LAMBDA", "ISOMITTED"):
        return False
    return not any(
        isinstance(parameter, ReferenceArgument | ArrayEvaluatedRange | ArrayShape)
        for parameter in function.parameters
    )
