"""Copies of a problem along a batch axis, as the separable components of one graph.

For grouped fits, a problem is traced with its data as inputs, so that one trace serves every
dataset of the same length. Batching the copies substitutes the data as constants.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.autodiff import Guard, Node, Numbers, Tracer, as_node
from sheetml.autodiff.rules.indexing import concatenate_flat
from sheetml.autodiff.transforms.batching import BatchedGraph, compute_graph_signature
from sheetml.engine import Calculator, trace_outputs
from sheetml.engine.vectorization.program import Program, build_points
from sheetml.grid import Area, Values
from sheetml.optimize.initial_point import write_start_as_constants
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.model.derivatives import NumericProblem
from sheetml.optimize.model.graph import ProblemGraph
from sheetml.optimize.model.objective_terms import ObjectiveTerms
from sheetml.optimize.model.separability import SeparableComponents
from sheetml.optimize.model.structure import ProblemStructure
from sheetml.optimize.model.traced_problem import TracedProblem
from sheetml.optimize.problem import Problem


def can_replicate(problem: NumericProblem) -> bool:
    graph = problem.graph
    return (
        problem.structure.is_smooth
        and not (graph.guards or problem.constraints.size or problem.is_large)
        and problem.components.count == 1
        and compute_graph_signature([graph.loss]) is not None
    )


def replicate_problem(problem: NumericProblem, starts: Array) -> NumericProblem:
    """Create one copy of `problem` for each row of `starts`."""
    inputs, count = Node(starts.size), len(starts)
    stacked = BatchedGraph([[problem.graph.loss]], [count], Tracer(inputs))
    bounds = Bounds(*(np.tile(side, count) for side in problem.bounds))
    graph = _build_batch_graph(stacked, inputs, starts)
    return NumericProblem(graph, problem.structure, starts.ravel(), bounds)


def _build_batch_graph(stacked: BatchedGraph, inputs: Node, starts: Array) -> ProblemGraph:
    """The last output of `stacked` is the loss, and `starts` is (copies, variables)."""
    loss = as_node(stacked.outputs[-1])
    pieces = ObjectiveTerms.from_loss(loss).pieces
    owners = [stacked.get_copy_indices(node)[weights != 0] for node, weights in pieces]
    no_indices = np.zeros(0, np.intp)
    components = SeparableComponents(
        component_variables=np.arange(starts.size).reshape(starts.shape),
        variable_components=np.repeat(np.arange(len(starts)), starts.shape[1]),
        term_components=np.concatenate([no_indices, *owners]),
        constraint_components=no_indices,
    )
    return ProblemGraph.from_loss(inputs, loss, starts.ravel(), components=components)


class ParametricProblem:
    """A problem whose `data_areas` are inputs, and whose `start_areas` hold the start values.

    It serves only datasets for which the `checked_areas` take the same branches as for its own.
    """

    def __init__(
        self,
        calculator: Calculator,
        problem: Problem,
        data_areas: Sequence[Area],
        start_areas: Sequence[Area],
        checked_areas: Sequence[Area] = (),
    ) -> None:
        self.cells, self.variable_count = problem.cells, len(problem.cells)
        data_inputs = Problem(problem.sheet, tuple(data_areas))
        sample = np.concatenate([calculator.read(area).numbers.ravel() for area in data_areas])

        def trace_start(data: Values) -> Values:
            assignments = data_inputs.build_assignments(data.numbers)
            scenario = trace_outputs(
                calculator, assignments, start_areas, required_areas=checked_areas
            )
            return Values(concatenate_flat([values.numbers for values in scenario.outputs]))

        # Start values may be formulas of the data, which the variables are about to replace.
        self._start_program = Program(trace_start, Values(sample), seed=0)
        start = np.concatenate([write_start_as_constants(calculator, problem)[0], sample])
        extended = replace(problem, variables=(*problem.areas, *data_areas))
        self.traced = TracedProblem(calculator, extended, start)

    @cached_property
    def signature(self) -> Hashable | None:
        """Equal for problems that can share a batch, and None for one that cannot be batched."""
        traced = self.traced
        if traced.constraint_rows or traced.is_integer.any() or traced.problem.sense == "reach":
            return None
        return compute_graph_signature([traced.graph.objective, traced.graph.loss])

    def depends_on(self, areas: Sequence[Area]) -> bool:
        graph, outputs = self.traced.calculator.graph, self.traced.output_areas
        is_direct = any(area.intersect(output) for area in areas for output in outputs)
        return is_direct or not graph.find_precedents(outputs).isdisjoint(
            graph.find_dependents(areas)
        )

    def compute_starts(self, datasets: Array) -> Array:
        """Compute a start for each row of `datasets`; NaN for one that violates a guard."""
        count, width = len(datasets), self.variable_count
        result = self._start_program.run(build_points(datasets, np.zeros(count, np.int64)))
        starts, is_valid = result.numbers, ~(result.violates_guard | result.is_out_of_range)
        inputs = _interleave_inputs(Node(starts.size), width, list(datasets))
        is_valid &= _test_guards(self.traced.graph.guards, inputs, count)
        return np.where(is_valid[:, None], starts, np.nan)


def _test_guards(guards: Sequence[Guard], inputs: Numbers, count: int) -> Mask:
    """Find the copies in which all guards hold. One that depends on variables holds in none."""
    nodes = [guard.node for guard in guards]
    is_valid = np.full(count, compute_graph_signature(nodes) is not None)
    if guards and is_valid.all():
        stacked = BatchedGraph([nodes], [count], inputs.ravel())
        for guard, values in zip(guards, stacked.outputs, strict=True):
            if isinstance(values, Tracer):
                return np.zeros(count, bool)
            is_valid &= ~guard.find_violations(values.reshape(count, -1))
    return is_valid


def _interleave_inputs(x: Node | Array, variable_count: int, datasets: Sequence[Array]) -> Numbers:
    """Put each dataset after its variables, as a `ParametricProblem` orders its inputs."""
    indices = np.arange(len(datasets))
    owners = [np.repeat(indices, variable_count), np.repeat(indices, list(map(len, datasets)))]
    inputs = concatenate_flat([Tracer(x) if isinstance(x, Node) else x, np.concatenate(datasets)])
    return inputs[np.argsort(np.concatenate(owners), kind="stable")]


@dataclass(frozen=True)
class ProblemBatch:
    """Datasets, each with its problem and its row of `starts`. Equal problems are adjacent."""

    problems: Sequence[ParametricProblem]
    datasets: Sequence[Array]
    starts: Array

    def __len__(self) -> int:
        return len(self.datasets)

    @property
    def variable_count(self) -> int:
        return self.problems[0].variable_count

    def select(self, indices: Index) -> ProblemBatch:
        """`indices` are ascending, and may repeat."""
        return ProblemBatch(
            [self.problems[index] for index in indices.tolist()],
            [self.datasets[index] for index in indices.tolist()],
            self.starts[indices],
        )

    def _stack_graphs(self, x: Node | Array) -> BatchedGraph:
        counts = Counter(self.problems)
        outputs = [[p.traced.graph.objective, p.traced.graph.loss] for p in counts]
        inputs = _interleave_inputs(x, self.variable_count, self.datasets)
        return BatchedGraph(outputs, [*counts.values()], inputs)

    def compute_objectives(self, x: Array) -> Array:
        """Compute each dataset's objective; NaN where the sheet would give an error."""
        objectives: Array = self._stack_graphs(x.ravel()).outputs[0]
        return objectives

    @cached_property
    def bounds(self) -> Bounds:
        count, bounds = self.variable_count, [problem.traced.bounds for problem in self.problems]
        return Bounds(
            np.concatenate([lower[:count] for lower, _ in bounds]),
            np.concatenate([upper[:count] for _, upper in bounds]),
        )

    def is_at_bound(self, x: Array) -> Mask:
        return self.bounds.is_at_bound(x.ravel()).reshape(x.shape)

    @cached_property
    def graph(self) -> ProblemGraph:
        inputs = Node(self.starts.size)
        return _build_batch_graph(self._stack_graphs(inputs), inputs, self.starts)

    @cached_property
    def structure(self) -> ProblemStructure:
        return ProblemStructure.from_graph(self.graph)

    @cached_property
    def numeric_problem(self) -> NumericProblem:
        start = self.bounds.clip(self.starts.ravel())
        return NumericProblem(self.graph, self.structure, start, self.bounds)
