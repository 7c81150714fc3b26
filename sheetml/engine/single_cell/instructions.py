"""Lower skeletons to instructions of one operator or call each, and batch equal instructions.

A formula has a register for each of its slots, followed by one for each instruction's result.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Index
from sheetml.engine.area_index import concatenate_ranges
from sheetml.formula import syntax_tree
from sheetml.formula.syntax_tree import Expression
from sheetml.functions import find_function
from sheetml.functions.parameters import EvaluationMode, Parameter, Variadic
from sheetml.grid import group_indices

# These stay in an operation's template, and need no register.
_INLINE_NODES = (syntax_tree.Constant, syntax_tree.ArrayConstant, syntax_tree.TableReference)


class OperandUse(Enum):
    """The form in which an operation needs an operand that is a cell."""

    VALUE = auto()
    # The value if it is a number, else the reference: SUM ignores other kinds only in references.
    NUMBER = auto()
    REFERENCE = auto()


def format_slot_name(slot: int) -> str:
    """Format the name that represents `slot` in a template. No defined name can start with "?"."""
    return f"?{slot}?"


@cache
def parse_slot_index(name: str) -> int:
    return int(name.strip("?"))


@dataclass(eq=False, repr=False)
class Operation:
    """An operator or call, whose `template` has a slot for each operand.

    `is_final_sum` marks the addition or subtraction that ends a formula, where Excel flushes
    cancellation to zero.
    """

    template: Expression
    operand_uses: tuple[OperandUse, ...]
    result_use: OperandUse
    is_final_sum: bool


class _Instruction(NamedTuple):
    """It depends only on instructions of lower `height`. The last of `registers` is the result."""

    height: int
    operation: Operation
    registers: list[int]


class InstructionBatch(NamedTuple):
    """Independent instructions with the same `operation`."""

    operation: Operation
    # The index of each instruction's formula.
    formula_indices: Index
    # (instructions, operands + 1)
    registers: Index


class InstructionSchedule:
    """The instructions of several skeletons, each given as its template and its slot count."""

    def __init__(self, skeletons: Sequence[tuple[Expression, int] | None]) -> None:
        operations: dict[Hashable, Operation] = {}
        programs = [
            _Lowering(*skeleton, operations).lower_template() if skeleton else []
            for skeleton in skeletons
        ]
        # For each skeleton.
        self.instruction_counts = np.array(list(map(len, programs)))
        self._instruction_offsets = self.instruction_counts.cumsum() - self.instruction_counts
        instructions = list(chain.from_iterable(programs))
        keys = [(instruction.height, instruction.operation) for instruction in instructions]
        self._batch_keys = sorted(dict.fromkeys(keys), key=itemgetter(0))
        batch_indices = {key: index for index, key in enumerate(self._batch_keys)}
        # For each instruction.
        self._batch_indices = np.array([batch_indices[key] for key in keys])
        register_lists = [instruction.registers for instruction in instructions]
        self._registers = np.array(list(chain.from_iterable(register_lists)))
        self._register_offsets = np.cumsum([0, *map(len, register_lists)])

    def iter_batches(self, skeleton_indices: Index) -> Iterator[InstructionBatch]:
        """Batch the instructions of formulas with `skeleton_indices`, in a topological order."""
        counts = self.instruction_counts[skeleton_indices]
        instructions = concatenate_ranges(self._instruction_offsets[skeleton_indices], counts)
        formula_indices = np.arange(len(skeleton_indices)).repeat(counts)
        for batch_index, members in group_indices(self._batch_indices[instructions]):
            _, operation = self._batch_keys[batch_index]
            offsets = self._register_offsets[instructions[members], None]
            registers = self._registers[offsets + np.arange(len(operation.operand_uses) + 1)]
            yield InstructionBatch(operation, formula_indices[members], registers)


# The register and the use of each operand of the instruction that is being built.
type _Operands = list[tuple[int, OperandUse]]


class _Lowering:
    """Lowers one `template`. `operations` interns the operations of all templates."""

    def __init__(
        self, template: Expression, slot_count: int, operations: dict[Hashable, Operation]
    ) -> None:
        self._template = template
        self._operations = operations
        self._instructions: list[_Instruction] = []
        # For each register.
        self._heights = [0] * slot_count

    def lower_template(self) -> list[_Instruction]:
        """Build the instructions, of which the last computes the formula's value."""
        if syntax_tree.get_children(self._template):
            self._lower_node(self._template, OperandUse.VALUE)
        else:
            operands: _Operands = []
            leaf = self._lower_operand(self._template, OperandUse.VALUE, operands)
            self._emit(leaf, operands, OperandUse.VALUE)
        return self._instructions

    def _emit(
        self,
        template: Expression,
        operands: _Operands,
        result_use: OperandUse,
        is_final_sum: bool = False,
    ) -> int:
        """Append an instruction, and return its result register."""
        # The repr distinguishes the constants 1 and TRUE, which compare equal.
        key = repr(template), result_use, is_final_sum
        if key not in self._operations:
            uses = tuple(use for _, use in operands)
            self._operations[key] = Operation(template, uses, result_use, is_final_sum)
        registers = [register for register, _ in operands]
        height = 1 + max(map(self._heights.__getitem__, registers), default=0)
        result_register = len(self._heights)
        self._heights.append(height)
        self._instructions.append(
            _Instruction(height, self._operations[key], [*registers, result_register])
        )
        return result_register

    def _lower_operand(self, node: Expression, use: OperandUse, operands: _Operands) -> Expression:
        """Return what replaces `node` in its consumer's template, and extend `operands`."""
        if isinstance(node, _INLINE_NODES):
            return node
        if isinstance(node, syntax_tree.Name):
            return _add_operand(operands, parse_slot_index(node.name), use)
        if isinstance(node, syntax_tree.UnaryOperation) and node.operator == "(":
            return self._lower_operand(node.operand, use, operands)
        if use is not OperandUse.REFERENCE:
            return _add_operand(operands, self._lower_node(node, use), use)
        # It may take or return entire ranges, which no register holds, so it stays in the template.
        children = syntax_tree.get_children(node)
        return syntax_tree.replace_children(
            node, [self._lower_operand(child, use, operands) for child in children]
        )

    def _lower_node(self, node: Expression, use: OperandUse) -> int:
        """Emit the instructions of `node`, and return its result register."""
        if isinstance(node, syntax_tree.OperatorChain):
            return self._lower_chain(node)
        operands: _Operands = []
        children = [
            self._lower_operand(child, child_use, operands)
            for child, child_use in zip(
                syntax_tree.get_children(node), get_operand_uses(node, use), strict=False
            )
        ]
        return self._emit(syntax_tree.replace_children(node, children), operands, use)

    def _lower_chain(self, node: syntax_tree.OperatorChain) -> int:
        """Emit one instruction for each operator of `node`, from left to right."""
        operands: _Operands = []
        left = self._lower_operand(node.operands[0], OperandUse.VALUE, operands)
        for index, operator in enumerate(node.operators, 1):
            right = self._lower_operand(node.operands[index], OperandUse.VALUE, operands)
            is_final = node is self._template and index == len(node.operators)
            binary = syntax_tree.OperatorChain((operator,), (left, right))
            register = self._emit(binary, operands, OperandUse.VALUE, is_final and operator in "+-")
            operands = []
            left = _add_operand(operands, register, OperandUse.VALUE)
        return register


def _add_operand(operands: _Operands, register: int, use: OperandUse) -> Expression:
    """Append `register` to `operands`, and return the slot that represents it."""
    operands.append((register, use))
    return syntax_tree.Name(None, format_slot_name(len(operands) - 1))


def get_operand_uses(node: Expression, result_use: OperandUse) -> list[OperandUse]:
    """Get the use of each child of `node`, given the use of its own result."""
    child_count = len(syntax_tree.get_children(node))
    if not isinstance(node, syntax_tree.Call):
        return [OperandUse.VALUE] * child_count
    function = find_function(node.name)
    parameters = function and function.match_parameters(child_count)
    if not parameters:
        return [OperandUse.REFERENCE] * child_count
    return [_get_parameter_use(parameter, result_use) for parameter in parameters]


def _get_parameter_use(parameter: Parameter, result_use: OperandUse) -> OperandUse:
    mode = parameter.evaluation_mode
    if mode == EvaluationMode.LAZY:
        return result_use
    if mode == EvaluationMode.RANGE and isinstance(parameter, Variadic):
        return OperandUse.NUMBER
    return OperandUse.VALUE if mode == EvaluationMode.VALUE else OperandUse.REFERENCE
