"""A scalar intermediate representation: a traced formula as straight-line code on floats."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sheetml.array_types import Index
from sheetml.autodiff.graph import Node, Numbers, topological_sort
from sheetml.autodiff.rules import elementwise
from sheetml.autodiff.rules.elementwise import Elementwise
from sheetml.autodiff.rules.indexing import (
    Concatenate,
    CumulativeSum,
    Gather,
    ReduceSum,
    SegmentSum,
)

# A sum of more of a recurrence's own cells than this is not unrolled.
MAX_UNROLLED_SUM_WIDTH = 64
MAX_INSTRUCTION_COUNT = 2000

# An operation and the registers of its operands, or (None, (k,)) for the program's load k.
ScalarInstruction = tuple[Elementwise | None, tuple[int, ...]]


@dataclass(eq=False, repr=False)
class ScalarProgram:
    """One block's formula in SSA form: instruction i writes register i, and the last is the result.

    The program runs once for each address in `cells`. Run j reads its load k from `loads[k][j]`.
    """

    cells: Index
    loads: list[Index] = field(default_factory=list)
    instructions: list[ScalarInstruction] = field(default_factory=list)

    def list_value_operations(self) -> list[Elementwise]:
        """List the operations that compute the result, without those that only test a domain."""
        live_registers, operations = {len(self.instructions) - 1}, []
        for register, (op, operands) in reversed(list(enumerate(self.instructions))):
            if op and register in live_registers:
                operations.append(op)
                live_registers.update(operands[1:] if op is elementwise.domain_check else operands)
        return operations

    def is_linear(self, cell_count: int) -> bool:
        """Test whether the result is affine in the loads from addresses below `cell_count`."""
        is_variable: list[bool] = []
        for op, operands in self.instructions:
            if op is None:
                is_variable.append(bool(self.loads[operands[0]].min() < cell_count))
                continue
            variable_operands = [is_variable[register] for register in operands]
            is_flush = op is elementwise.flush_cancellation_to_zero
            if any(variable_operands) and (is_flush or not op.is_linear_in(variable_operands)):
                return False
            is_variable.append(any(variable_operands))
        return True

    def evaluate_arrays(self, loaded_values: Sequence[Numbers]) -> Numbers:
        """Evaluate all cells at once, given an array or a tracer for each load."""
        registers: list[Numbers] = []
        for op, operands in self.instructions:
            if op is None:
                registers.append(loaded_values[operands[0]])
            else:
                registers.append(op(*(registers[register] for register in operands)))
        return registers[-1]


class ScalarizationError(Exception):
    """A formula applies an operation to the recurrence's cells that has no scalar form."""


class _EarlierNodes:
    """The set of nodes that were created before `node`, and so cannot depend on it."""

    def __init__(self, node: Node) -> None:
        self.serial_number = node.serial_number

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and node.serial_number < self.serial_number


def find_dependent_nodes(state: Node, outputs: Sequence[Node]) -> set[Node]:
    """Find `state` and all nodes on a path from it to `outputs`."""
    dependent_nodes = {state}
    for node in topological_sort(outputs, _EarlierNodes(state)):
        if any(source in dependent_nodes for source in node.inputs):
            dependent_nodes.add(node)
    return dependent_nodes


class AddressMap:
    """Allocates a flat memory to a recurrence, and lowers its nodes to scalar programs.

    The first `cell_count` addresses hold `state` and then the `cumulative_sums` of it, which are
    computed as further cells, one term at a time. The nodes that the formulas read follow.
    """

    def __init__(self, state: Node, dependent_nodes: set[Node]) -> None:
        self._dependent_nodes = dependent_nodes
        self.cumulative_sums = sorted(
            (node for node in dependent_nodes if isinstance(node.op, CumulativeSum)),
            key=lambda node: node.serial_number,
        )
        self.offsets: dict[Node, int] = {}
        self.size = 0
        for node in (state, *self.cumulative_sums):
            self._allocate(node)
        self.cell_count = self.size

    def list_input_nodes(self) -> list[Node]:
        """List the nodes at addresses from `cell_count` on, in address order."""
        return list(self.offsets)[1 + len(self.cumulative_sums) :]

    def _allocate(self, node: Node) -> int:
        """Return the first address of `node`, allocating it on first use."""
        if node not in self.offsets:
            self.offsets[node] = self.size
            self.size += node.size
        return self.offsets[node]

    def build_cumulative_program(self, node: Node) -> ScalarProgram:
        """Lower a cumulative sum: each cell adds its term to the previous cell in its row."""
        assert isinstance(node.op, CumulativeSum)
        indices = np.arange(node.size)
        program = self.build_program(node.inputs[0], self.offsets[node] + indices)
        zero_address = self._allocate(Node(1, constant=np.zeros(1)))
        program.loads.append(np.where(indices % node.op.width, program.cells - 1, zero_address))
        term_register = len(program.instructions) - 1
        program.instructions += [
            (None, (len(program.loads) - 1,)),
            (elementwise.add, (term_register + 1, term_register)),
        ]
        return program

    def build_program(self, output: Node, cells: Index) -> ScalarProgram:
        """Lower `output`, whose elements go to the addresses `cells`, or raise ScalarizationError.

        The nested functions take a node and `index`, the element of it that each cell needs, and
        return the register that holds it.
        """
        program = ScalarProgram(cells)
        # Each entry keeps its `index` alive, so that the id in its key stays unique.
        registers: dict[tuple[Node, int], tuple[int, Index]] = {}

        def emit(instruction: ScalarInstruction) -> int:
            if len(program.instructions) > MAX_INSTRUCTION_COUNT:
                raise ScalarizationError
            program.instructions.append(instruction)
            return len(program.instructions) - 1

        def get_register(node: Node, index: Index) -> int:
            key = node, id(index)
            if key not in registers:
                registers[key] = lower_node(node, index * 0 if node.size == 1 else index), index
            return registers[key][0]

        def lower_node(node: Node, index: Index) -> int:
            if (addresses := self._find_addresses(node, index)) is not None:
                program.loads.append(addresses)
                return emit((None, (len(program.loads) - 1,)))
            if isinstance(node.op, Gather):
                return get_register(node.inputs[0], node.op.index[index])
            if isinstance(node.op, Elementwise):
                return emit((node.op, tuple(get_register(source, index) for source in node.inputs)))
            width = _get_sum_width(node)
            total = get_register(node.inputs[0], index * width)
            for offset in range(1, width):
                term = get_register(node.inputs[0], index * width + offset)
                total = emit((elementwise.add, (total, term)))
            return total

        try:
            get_register(output, np.arange(len(cells)))
        except RecursionError:
            raise ScalarizationError from None
        return program

    def _find_addresses(self, node: Node, index: Index) -> Index | None:
        """Find the addresses of `node[index]`, or None if those elements have to be computed."""
        if node in self.offsets or node not in self._dependent_nodes:
            return self._allocate(node) + index
        if isinstance(node.op, Gather):
            return self._find_addresses(node.inputs[0], node.op.index[index])
        if not isinstance(node.op, Concatenate):
            return None
        input_indices = np.searchsorted(node.op.offsets, index, side="right") - 1
        addresses = np.empty_like(index)
        for input_index in np.flatnonzero(np.bincount(input_indices)).tolist():
            is_in_input = input_indices == input_index
            input_addresses = self._find_addresses(
                node.inputs[input_index], index[is_in_input] - node.op.offsets[input_index]
            )
            if input_addresses is None:
                return None
            addresses[is_in_input] = input_addresses
        return addresses


def _get_sum_width(node: Node) -> int:
    """Get the number of consecutive terms in each element of a sum, or raise ScalarizationError."""
    if isinstance(node.op, ReduceSum | SegmentSum):
        width = node.inputs[0].size // node.size
        if 0 < width <= MAX_UNROLLED_SUM_WIDTH and (
            isinstance(node.op, ReduceSum)
            or np.array_equal(node.op.index, np.repeat(np.arange(node.size), width))
        ):
            return width
    raise ScalarizationError
