"""A recurrence, in which cells depend on earlier rows or columns, as one node of the graph.

The formulas are first traced as whole blocks, with a placeholder for the cells' own values. The
values then come from a compiled loop in cell order. The derivatives come from the implicit function
theorem: cells = F(cells, inputs) gives (I - dF/dcells)·dcells = dF/dinputs, a triangular system.
In a fit, a recurrence that is linear in its own cells needs only that solve, and no loop.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.autodiff.forward_mode import Tangent, to_dense
from sheetml.autodiff.graph import Node, NodeEvaluator, Numbers, Op
from sheetml.autodiff.reverse_mode import compute_vjp
from sheetml.autodiff.rules.elementwise import identity, multiply_by_partial
from sheetml.autodiff.rules.indexing import concatenate_flat, segment_sum
from sheetml.autodiff.scan.compiler import CompiledLoop
from sheetml.autodiff.scan.scalar_ir import (
    AddressMap,
    ScalarizationError,
    ScalarProgram,
    find_dependent_nodes,
)
from sheetml.autodiff.scan.triangular_solve import TriangularPattern, solve_triangular
from sheetml.autodiff.trace import is_tracing_literally
from sheetml.autodiff.tracer import Tracer, as_node, as_numbers

# Takes the dependent and the precedent cell of each edge, and the number of cells. Returns a
# topological order of the cells, or None if they form a cycle.
CellSorter = Callable[[Index, Index, int], Index | None]


class _Loads(NamedTuple):
    """For each entry of the Jacobian of F, the cell that loads and the address that it loads."""

    cells: Index
    addresses: Index


class Recurrence(Op):
    """The values of the cells. The node's one input is the concatenation of `input_nodes`.

    Addresses below `cell_count` are the cells, and the input follows.
    """

    def __init__(
        self, programs: Sequence[ScalarProgram], order: Index, input_nodes: Sequence[Node]
    ) -> None:
        self.programs = programs
        self.order = order
        self.cell_count = len(order)
        # For each address, whether its value is not constant.
        self.is_variable = np.repeat(
            [True, *(node.constant is None for node in input_nodes)],
            [self.cell_count, *(node.size for node in input_nodes)],
        )
        self.constants = np.concatenate(
            [
                np.zeros(node.size) if node.constant is None else node.constant
                for node in input_nodes
            ]
        )

    @cached_property
    def loop(self) -> CompiledLoop:
        return CompiledLoop(self.programs, self.order)

    def count_steps(self) -> int:
        """Count the scalar instructions that one evaluation executes."""
        return sum(len(program.cells) * len(program.instructions) for program in self.programs)

    def evaluate(self, *inputs: Array) -> Array:
        return self.loop.run(inputs[0])

    @cached_property
    def _variable_loads(self) -> _Loads:
        loads = [
            _Loads(program.cells, addresses)
            for program in self.programs
            for addresses in program.loads
            if self.is_variable[addresses].any()
        ]
        return _Loads(
            np.concatenate([load.cells for load in loads]),
            np.concatenate([load.addresses for load in loads]),
        )

    @cached_property
    def _state_entries(self) -> Index:
        """The entries of `_variable_loads` that read the recurrence's own cells."""
        return np.flatnonzero(self._variable_loads.addresses < self.cell_count)

    @cached_property
    def _input_entries(self) -> Index:
        """The entries of `_variable_loads` that read non-constant elements of the input."""
        addresses = self._variable_loads.addresses
        return np.flatnonzero((addresses >= self.cell_count) & self.is_variable[addresses])

    @cached_property
    def _pattern(self) -> TriangularPattern:
        cells, addresses = self._variable_loads
        entries = self._state_entries
        return TriangularPattern(cells[entries], addresses[entries], self.order)

    def _linearize(self, memory: Tracer) -> tuple[Numbers, Numbers]:
        """Trace F on `memory`, and its partial derivative for each entry of `_variable_loads`."""
        results, partials = [], []
        for program in self.programs:
            loaded_values = [self._trace_load(memory, addresses) for addresses in program.loads]
            variable_nodes = [values.node for values in loaded_values if isinstance(values, Tracer)]
            result = program.evaluate_arrays(loaded_values)
            results.append(result)
            partials += compute_vjp(as_node(result), np.ones(len(program.cells)), variable_nodes)
        return concatenate_flat(results), concatenate_flat(partials)

    def _trace_load(self, memory: Tracer, addresses: Index) -> Numbers:
        if not self.is_variable[addresses].any():
            return self.constants[addresses - self.cell_count]
        # A distinct node, so that two loads of the same cells each get their own partial.
        return Tracer(Node(len(addresses), identity, (as_node(memory[addresses]),)))

    def build_linear_solve(self, inputs: Tracer) -> Numbers | None:
        """Trace the cells as a triangular solve, if the formulas are affine in their own cells."""
        if not all(program.is_linear(self.cell_count) for program in self.programs):
            return None
        memory = concatenate_flat([np.zeros(self.cell_count), inputs])
        right_side, partials = self._linearize(memory)
        return solve_triangular(self._pattern, partials[self._state_entries], right_side)

    def get_partials(self, node: Node) -> tuple[Node, Node]:
        """Get the entries of dF/dcells and of dF/dinputs."""
        if node.partials is None:
            _, partials = self._linearize(concatenate_flat([Tracer(node), Tracer(node.inputs[0])]))
            node.partials = [
                as_node(partials[self._state_entries]),
                as_node(partials[self._input_entries]),
            ]
        state_partials, input_partials = node.partials
        assert state_partials is not None
        assert input_partials is not None
        return state_partials, input_partials

    def _get_input_loads(self) -> tuple[Index, Index]:
        """Get the cell and the element of the input for each entry of dF/dinputs."""
        cells, addresses = self._variable_loads
        return cells[self._input_entries], addresses[self._input_entries] - self.cell_count

    def vjp(self, node: Node, cotangent: Numbers) -> list[Numbers]:
        state_partials, input_partials = map(as_numbers, self.get_partials(node))
        cells, input_indices = self._get_input_loads()
        adjoint = solve_triangular(self._pattern.transpose(), state_partials, cotangent)
        products = multiply_by_partial(adjoint[cells], input_partials)
        return [segment_sum(products, input_indices, node.inputs[0].size)]

    def jvp(
        self, node: Node, tangents: Sequence[Tangent | None], get_value: NodeEvaluator
    ) -> Tangent:
        assert tangents[0] is not None
        state_partials, input_partials = map(get_value, self.get_partials(node))
        cells, input_indices = self._get_input_loads()
        products = Tangent(len(cells), [(input_partials, tangents[0].select_rows(input_indices))])
        right_sides = to_dense(products.sum_segments(cells, self.cell_count))
        return Tangent.from_matrix(self._pattern.solve(state_partials, right_sides))


def close_recurrence(
    placeholder: Tracer, results: Sequence[Numbers], sort_cells: CellSorter
) -> Numbers | None:
    """Solve `placeholder = concatenate(results)`, where `results` were traced from `placeholder`.

    Return None if no scalar loop can, and a plain array if all other inputs are constant. Otherwise
    redefine the placeholder's node in place as the solution, which makes every node that was traced
    from it correct, and return `placeholder`.
    """
    state, outputs = placeholder.node, [as_node(result) for result in results]
    dependent_nodes = find_dependent_nodes(state, outputs)
    address_map = AddressMap(state, dependent_nodes)
    output_cells = np.split(np.arange(state.size), np.cumsum([node.size for node in outputs])[:-1])
    try:
        programs = list(map(address_map.build_program, outputs, output_cells, strict=True))
        programs += map(address_map.build_cumulative_program, address_map.cumulative_sums)
    except ScalarizationError:
        return None

    cells = np.concatenate([program.cells for program in programs for _ in program.loads])
    addresses = np.concatenate([load for program in programs for load in program.loads])
    is_state = addresses < address_map.cell_count
    order = sort_cells(cells[is_state], addresses[is_state], address_map.cell_count)
    input_nodes = address_map.list_input_nodes()
    if order is None or not input_nodes:
        return None

    op = Recurrence(programs, order, input_nodes)
    inputs = concatenate_flat([as_numbers(node) for node in input_nodes])
    if not isinstance(inputs, Tracer):
        return op.evaluate(inputs)[: state.size]
    solution = None if is_tracing_literally() else op.build_linear_solve(inputs)
    if not isinstance(solution, Tracer) and address_map.cumulative_sums:
        # The loop has more cells than `state`, so it needs a node of its own.
        solution = Tracer(Node(op.cell_count, op, (inputs.node,)))
    if isinstance(solution, Tracer):
        state_values = as_node(solution[: state.size])
        state.op, state.inputs, state.is_affine = identity, (state_values,), state_values.is_affine
    else:
        state.op, state.inputs, state.is_affine = op, (inputs.node,), False
    for node in dependent_nodes:
        node.is_affine &= state.is_affine
    return placeholder
