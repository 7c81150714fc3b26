"""The input of every lint rule: the blocks to check, and cached analyses of them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sheetml.array_types import Mask
from sheetml.audit.cell_references import (
    POSITIONAL_MODES,
    clip_to_used_range,
    find_cyclic_blocks,
    get_anchor_area,
    get_cell_at,
    get_referenced_area,
    is_relative_range,
    list_argument_modes,
    resolve_reference,
)
from sheetml.audit.explanation.formula_labeler import FormulaLabeler
from sheetml.audit.lint.finding import Finding, FindingVariant, RuleId
from sheetml.audit.lint.finding_ranges import merge_adjacent_findings
from sheetml.engine import Block, Calculator
from sheetml.formula import syntax_tree
from sheetml.formula.syntax_tree import Expression
from sheetml.functions.parameters import EvaluationMode
from sheetml.grid import Area, Cell, Kind
from sheetml.optimize import Problem, find_problem_blocks

if TYPE_CHECKING:
    from sheetml.audit.provenance.record_reader import RecordedFit


ARITHMETIC_OPERATORS = ("+", "-", "*", "/", "^")
# Unlike an addend, an operand of these is rarely meant to be blank.
MULTIPLICATIVE_OPERATORS = ("*", "/", "^")
_RANGE_MODES = (EvaluationMode.RANGE, EvaluationMode.ARRAY)


class ReferenceUse(NamedTuple):
    """A reference in the formula of `block`.

    `consumer` is the function or operator that takes it as operand `argument_index`, or "" if it
    is the whole formula. `is_range_argument` is true if it is taken as a range and not as a single
    value. It reads `first_area` from the block's first cell, and `area` from all of them.
    """

    block: Block
    reference: syntax_tree.Reference
    consumer: str
    argument_index: int
    is_range_argument: bool
    first_area: Area
    area: Area

    def is_relative(self, is_horizontal: bool) -> bool:
        """Return whether the reference moves as the block is filled down, or right."""
        return self.block.is_fill and is_relative_range(self.reference, is_horizontal)

    def get_record_offset(self, is_horizontal: bool) -> int:
        """Count the rows, or columns, from the formula to the start of the reference.

        The offset is that of the block's first cell, and is negative for a lag.
        """
        reference_start = self.first_area.get_span(is_horizontal)[0]
        return reference_start - self.block.area.get_span(is_horizontal)[0]


class _Operand(NamedTuple):
    """A node of a formula, with the fields that `ReferenceUse` has if the node is a reference."""

    node: Expression
    consumer: str = ""
    argument_index: int = 0
    is_range_argument: bool = False


class LintContext:
    """The `blocks` to check, which must be calculated, and the `problems` that they belong to.

    With `exclude_hidden`, no finding quotes the content of a hidden cell.
    """

    def __init__(
        self,
        calculator: Calculator,
        blocks: Collection[Block],
        problems: Sequence[Problem],
        recorded_fit: RecordedFit | None = None,
        exclude_hidden: bool = False,
    ) -> None:
        self.calculator = calculator
        self.workbook = calculator.workbook
        self.graph = calculator.graph
        self.blocks = sorted(blocks, key=lambda block: block.area)
        self.problems = problems
        self.recorded_fit = recorded_fit
        self.variables = [area for problem in problems for area in problem.areas]
        self.labeler = FormulaLabeler(calculator, self.variables, exclude_hidden)
        self._uses_by_block: dict[Block, list[ReferenceUse]] = {}

    def run_rules(self, rules: Iterable[LintRule]) -> list[Finding]:
        """Run `rules`, merge their duplicate and adjacent findings, and sort by sheet and cell."""
        unique_findings: dict[tuple[Cell, RuleId], Finding] = {}
        for rule in rules:
            for finding in rule(self):
                unique_findings.setdefault((finding.cell, finding.rule), finding)
        findings = merge_adjacent_findings(map(self._redact_finding, unique_findings.values()))
        sheet_names = list(self.workbook.sheets)
        return sorted(
            findings, key=lambda finding: (sheet_names.index(finding.cell.sheet), finding.cell)
        )

    def _redact_finding(self, finding: Finding) -> Finding:
        # The message of this rule has only row numbers.
        if finding.rule == RuleId.HIDDEN_ROWS or not self.labeler.is_excluded(finding.cell):
            return finding
        return replace(
            finding,
            message=f"The rule {finding.rule} has a finding in this hidden cell.",
            fix="sheetml check gives the details.",
            variant=FindingVariant.REDACTED,
        )

    @cached_property
    def fill_blocks(self) -> list[Block]:
        return [block for block in self.blocks if block.is_fill and block.tree is not None]

    @cached_property
    def model_blocks(self) -> set[Block]:
        """The blocks that an objective or a constraint depends on."""
        return {
            block
            for problem in self.problems
            for block in find_problem_blocks(self.calculator, problem)
        }

    @cached_property
    def objective_blocks(self) -> set[Block]:
        """The blocks that an objective depends on, if its value is a number."""
        areas = [problem.objective.area for problem in self.problems if problem.objective]
        return self.graph.find_precedents(
            area for area in areas if self.read_kinds(area).item() == Kind.NUMBER
        )

    @cached_property
    def dependent_blocks(self) -> set[Block]:
        """The blocks that depend on a variable cell."""
        return self.graph.find_dependents(self.variables)

    @cached_property
    def cyclic_blocks(self) -> set[Block]:
        return find_cyclic_blocks(self.calculator)

    @cached_property
    def uses(self) -> list[ReferenceUse]:
        """The references of all `blocks`."""
        return [use for block in self.blocks for use in self.get_uses(block)]

    def get_uses(self, block: Block) -> list[ReferenceUse]:
        if block not in self._uses_by_block:
            self._uses_by_block[block] = list(self._find_uses(block))
        return self._uses_by_block[block]

    def list_relative_uses(self, block: Block, is_horizontal: bool) -> list[ReferenceUse]:
        """List the references of `block` that move from record to record."""
        return [use for use in self.get_uses(block) if use.is_relative(is_horizontal)]

    def _find_uses(self, block: Block) -> Iterator[ReferenceUse]:
        anchor = get_anchor_area(block)
        stack = [_Operand(block.tree)] if block.tree else []
        while stack:
            operand = stack.pop()
            if reference := resolve_reference(self.workbook, operand.node, anchor):
                yield ReferenceUse(
                    block,
                    reference,
                    operand.consumer,
                    operand.argument_index,
                    operand.is_range_argument,
                    first_area=get_referenced_area(reference, anchor.first_cell.area),
                    area=get_referenced_area(reference, anchor),
                )
            else:
                stack += _iter_child_operands(operand)

    def read_kinds(self, area: Area) -> NDArray[np.uint8]:
        return self.workbook.read(area).dense_kinds

    def is_blank(self, area: Area | None) -> bool:
        """Return whether all of `area` is blank. None, beyond the sheet's edge, counts as blank."""
        if area is None:
            return True
        return bool((self.read_kinds(clip_to_used_range(self.workbook, area)) == Kind.BLANK).all())

    def has_only_numbers(self, area: Area) -> bool:
        # Kind.NUMBER is 0, so no comparison array is needed.
        return not self.read_kinds(area).any()

    def has_only_constant_numbers(self, area: Area | None) -> bool:
        if area is None or self.graph.find_blocks_in(area):
            return False
        return self.has_only_numbers(area)

    def overlaps_variables(self, area: Area) -> bool:
        return any(map(area.intersect, self.variables))

    def depends_on_variables(self, area: Area) -> bool:
        if self.overlaps_variables(area):
            return True
        return not self.dependent_blocks.isdisjoint(self.graph.find_blocks_in(area))


LintRule = Callable[[LintContext], Iterator[Finding]]


def _iter_child_operands(parent: _Operand) -> Iterator[_Operand]:
    """Yield the children of `parent.node` whose values it reads."""
    node = parent.node
    if isinstance(node, syntax_tree.Call):
        for index, (argument, mode) in enumerate(list_argument_modes(node)):
            if mode not in POSITIONAL_MODES:
                yield _Operand(argument, node.name, index, mode in _RANGE_MODES)
    elif isinstance(node, syntax_tree.OperatorChain):
        # The first operand belongs to the operator after it, and any other to the one before.
        operators = (node.operators[0], *node.operators)
        for index, operand in enumerate(node.operands):
            yield _Operand(operand, operators[index], index)
    elif isinstance(node, syntax_tree.UnaryOperation):
        if node.operator in "-%":
            yield _Operand(node.operand, "-")
        else:
            # Parentheses and a plus sign pass their operand on unchanged.
            yield parent._replace(node=node.operand)


def find_first_cell(area: Area, mask: Mask) -> Cell:
    """Return the first cell of `area`, in row-major order, at which `mask` is true."""
    return get_cell_at(area, int(mask.argmax()))


def compute_error_mask(kinds: NDArray[np.uint8]) -> Mask:
    """Mark Excel's error values in `kinds`, but not the cells that were left uncalculated."""
    is_error: Mask = (kinds >= Kind.ERROR) & (kinds != Kind.UNKNOWN)
    return is_error
