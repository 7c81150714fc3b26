"""Evaluate one cell's formula subexpression by subexpression, as Evaluate Formula does."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from operator import add

import numpy as np

from sheetml.audit.cell_references import (
    REFERENCE_OPERATORS,
    REFERENCE_PLACEHOLDER,
    format_cell_formula,
    get_anchor_cell,
    get_referenced_area,
    list_argument_modes,
    resolve_reference,
)
from sheetml.audit.explanation.formula_labeler import FormulaLabeler
from sheetml.audit.explanation.formula_text import create_reference_formatter, format_with_labels
from sheetml.engine import Block
from sheetml.engine.evaluator import evaluate_array, evaluate_fill
from sheetml.formatting import MAX_EXACT_INTEGER
from sheetml.formula import syntax_tree
from sheetml.formula.printer import format_formula, format_literal
from sheetml.formula.syntax_tree import Expression
from sheetml.functions import UnsupportedError
from sheetml.functions.coercion import to_logicals
from sheetml.functions.parameters import EvaluationMode
from sheetml.grid import Area, Cell, Kind, Scalar, Values

_MAX_PREVIEW_ITEMS = 4
# A range of up to this many cells is substituted as an array constant.
_MAX_SUBSTITUTED_CELLS = 12
_OPERAND_DIGITS = 7
# The arguments of these functions use local names, and cannot be evaluated apart from the call.
_BINDING_FUNCTIONS = ("LET", "LAMBDA")
_ARRAY_MODES = (EvaluationMode.ARRAY, EvaluationMode.SHAPE)


@dataclass(frozen=True)
class EvaluationStep:
    """A subexpression and its value, which is a summary text if it evaluates to an array."""

    expression: str
    value: Scalar

    def to_dict(self) -> dict[str, object]:
        return {"expression": self.expression, "value": self.value}


@dataclass(frozen=True)
class CellCalculation:
    """A cell's label (`name`), value and formula. The field names are public.

    `in_words` is the formula with labels for its references, and `with_values` is the formula
    with their values. All three forms are empty for a constant.
    """

    cell: Cell
    name: str
    value: Scalar
    formula: str = ""
    in_words: str = ""
    with_values: str = ""

    @classmethod
    def from_cell(cls, labeler: FormulaLabeler, cell: Cell) -> CellCalculation:
        label, value = labeler.get_label(cell), labeler.workbook.read(cell.area).item()
        blocks = labeler.calculator.graph.find_blocks_in(cell.area)
        if not blocks:
            return cls(cell, label, value)
        block = blocks[0]
        return cls(
            cell,
            label,
            value,
            formula=format_cell_formula(block, cell),
            in_words=format_with_labels(labeler, block, cell),
            with_values=ValueSubstituter(labeler, block).format_with_values(cell),
        )

    def to_dict(self) -> dict[str, object]:
        return {
            "cell": str(self.cell),
            "name": self.name,
            "value": self.value,
            "formula": self.formula,
            "in_words": self.in_words,
            "with_values": self.with_values,
        }


def format_operand(value: Scalar) -> str:
    """Format `value` for substitution into a formula. A negative number is parenthesized."""
    if not isinstance(value, float):
        return "blank" if value is None else format_literal(value)
    if 10**_OPERAND_DIGITS <= abs(value) < MAX_EXACT_INTEGER:
        text = f"{value:.0f}"
    else:
        text = f"{value:.{_OPERAND_DIGITS}G}"
    return f"({text})" if value < 0 else text


def _format_array_item(value: Scalar) -> str:
    return format_operand(value).strip("()")


class ValueSubstituter:
    """Formats the formula of a block with values in place of its references.

    The formula is printed once and split at its references, and then serves every cell.
    """

    def __init__(self, labeler: FormulaLabeler, block: Block) -> None:
        self.labeler, self.workbook, self.block = labeler, labeler.workbook, block
        # Each reference's node in the formula, and the reference that the node resolves to.
        self._references: list[tuple[Expression, syntax_tree.Reference]] = []
        template = ""
        if block.tree:
            template = format_formula(block.tree, format_node=self._collect_reference)
        self._fragments = template.split(REFERENCE_PLACEHOLDER)
        self._format_values_cached = cache(self._format_values)

    def format_with_values(self, cell: Cell) -> str:
        anchor = get_anchor_cell(self.block, cell).area
        operands = [
            self._format_values_cached(get_referenced_area(reference, anchor))
            or format_formula(node, anchor.top, anchor.left)
            for node, reference in self._references
        ]
        return "".join(map(add, self._fragments, [*operands, ""], strict=False))

    def _collect_reference(self, node: Expression) -> str | None:
        reference = resolve_reference(self.workbook, node, self.block.area)
        if reference is None:
            return None
        self._references.append((node, reference))
        return REFERENCE_PLACEHOLDER

    def _format_values(self, area: Area) -> str:
        """Format `area` as a literal. Return "" if it is large or 2-D, or has an excluded cell."""
        if area.size > _MAX_SUBSTITUTED_CELLS or min(area.shape) > 1:
            return ""
        if any(map(self.labeler.is_excluded, area.iter_cells())):
            return ""
        values = self.workbook.read(area).to_scalars()
        if area.size == 1:
            return format_operand(values[0])
        separator = "," if area.shape[0] == 1 else ";"
        return "{" + separator.join(map(_format_array_item, values)) + "}"


def compute_evaluation_steps(labeler: FormulaLabeler, cell: Cell) -> list[EvaluationStep]:
    """Evaluate the distinct subexpressions of the formula of `cell`, in post-order.

    The branch that an IF does not take is omitted.
    """
    blocks = labeler.calculator.graph.find_blocks_in(cell.area)
    if not blocks or blocks[0].tree is None:
        return []
    block, root = blocks[0], blocks[0].tree
    evaluator = _StepEvaluator(labeler, block, cell)
    with np.errstate(all="ignore"):
        return list(dict.fromkeys(evaluator.iter_steps(root, is_array=not block.is_fill)))


class _StepEvaluator:
    """Evaluates subexpressions for one cell. `is_array` selects array-formula semantics."""

    def __init__(self, labeler: FormulaLabeler, block: Block, cell: Cell) -> None:
        self.block, self.store = block, labeler.calculator.store
        self.anchor = get_anchor_cell(block, cell)
        self.format_reference = create_reference_formatter(labeler, block, self.anchor)

    def iter_steps(self, node: Expression, is_array: bool) -> Iterator[EvaluationStep]:
        try:
            for child, is_array_child in self._list_evaluated_children(node, is_array):
                yield from self.iter_steps(child, is_array_child)
            if _is_step(node):
                anchor = self.anchor
                text = format_formula(node, anchor.row, anchor.column, self.format_reference)
                yield EvaluationStep(text, _summarize_values(self._evaluate(node, is_array)))
        except UnsupportedError:
            # The subexpression has no value to show. The calculator reports the cell.
            return

    def _evaluate(self, node: Expression, is_array: bool) -> Values:
        if node is not self.block.tree:
            # Excel snaps a formula's last subtraction to zero, but not one inside parentheses.
            node = syntax_tree.UnaryOperation("(", node)
        if is_array:
            return evaluate_array(self.store, node, self.anchor.area, fit_to_area=False)
        return evaluate_fill(self.store, node, self.anchor.area)

    def _list_evaluated_children(
        self, node: Expression, is_array: bool
    ) -> list[tuple[Expression, bool]]:
        """List the children that Excel evaluates, each with its own `is_array`."""
        if not isinstance(node, syntax_tree.Call):
            return [(child, is_array) for child in syntax_tree.get_children(node)]
        if node.name in _BINDING_FUNCTIONS:
            return []
        arguments = []
        for argument, mode in list_argument_modes(node):
            if mode == EvaluationMode.LAZY:
                arguments.append((argument, not self.block.is_fill))
            else:
                arguments.append((argument, is_array or mode in _ARRAY_MODES))
        if node.name != "IF" or not arguments:
            return arguments
        condition = self._evaluate(*arguments[0])
        if condition.size != 1:
            return arguments
        is_true, errors = to_logicals(condition)
        if errors:
            return arguments[:1]
        return arguments[:1] + (arguments[1:2] if is_true.all() else arguments[2:])


def _is_step(node: Expression) -> bool:
    """Return whether `node` computes a value, unlike a literal, a reference or parentheses."""
    if isinstance(node, syntax_tree.UnaryOperation):
        return node.operator in "-%" and not isinstance(node.operand, syntax_tree.Constant)
    if isinstance(node, syntax_tree.OperatorChain):
        return node.operators[0] not in REFERENCE_OPERATORS
    return isinstance(node, syntax_tree.Call)


def _summarize_values(values: Values) -> Scalar:
    """Return a single value as it is, and an array as a text with its shape and first items."""
    if values.size == 1:
        return values.item()
    flat_values = values.reshape(-1)
    preview = ", ".join(map(_format_array_item, flat_values[:_MAX_PREVIEW_ITEMS].to_scalars()))
    summary = f"{values.shape[0]:,} × {values.shape[1]:,} values: {preview}"
    if values.size > _MAX_PREVIEW_ITEMS:
        summary += ", …"
    if error_count := np.count_nonzero(flat_values.dense_kinds >= Kind.ERROR):
        summary += f" ({error_count:,} errors)"
    return summary
