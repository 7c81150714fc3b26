"""A workbook's problem in numerical form: its bounds, and its formulas traced onto the tape."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff import (
    Evaluation,
    Node,
    Numbers,
    Trace,
    Tracer,
    as_node,
    create_inputs,
    get_primal_value,
)
from sheetml.autodiff.graph import topological_sort
from sheetml.autodiff.rules import elementwise
from sheetml.autodiff.rules.indexing import concatenate_flat
from sheetml.autodiff.scan.recurrence import Recurrence
from sheetml.autodiff.trace import active_trace
from sheetml.autodiff.transforms.select_to_maximum import convert_selects_to_maxima
from sheetml.autodiff.transforms.smoothing import is_kink
from sheetml.engine import Block, Calculator, Overlay, trace_outputs
from sheetml.engine.dependency_graph import find_reachable
from sheetml.engine.evaluator import evaluate_array
from sheetml.errors import SheetmlError
from sheetml.functions import UnsupportedError
from sheetml.functions.cell_source import CellSource
from sheetml.grid import Area, Cell, Formula, FormulaKind, Kind, Workbook
from sheetml.optimize.model.bounds import BoundsBuilder
from sheetml.optimize.model.graph import WORST_SCORE, ProblemGraph, Score
from sheetml.optimize.model.limits import convert_sides
from sheetml.optimize.model.probe_points import perturb_point
from sheetml.optimize.problem import COMPARISONS, Constraint, Problem

MAX_UNROLLED_CELLS = 1500
# Estimated seconds: for scoring on the graph; for the evaluator, each range it reads, each cell.
SCORING_COST, EVALUATOR_COST, RANGE_READ_COST, CELL_READ_COST = 2e-5, 2e-4, 1e-4, 3e-8

# The left and the right side of each comparison.
type Sides = Sequence[tuple[Numbers, Numbers]]


class WorkbookValues(NamedTuple):
    """What the ordinary evaluator computes at a point."""

    objective: float
    loss: Array
    constraint_residuals: Array
    right_hand_sides: Array


class TracedProblem:
    """`constraint_rows` has the cell of each constraint that is not a bound on a variable."""

    def __init__(self, calculator: Calculator, problem: Problem, start: Array) -> None:
        """`start` must be entered in the calculator, so that no variable cell holds a formula."""
        self.calculator = calculator
        self.problem = problem
        self.start = start
        self.comparisons = [c for c in problem.constraints if c.relation in COMPARISONS]
        self._limit_blocks = list(map(self._parse_limit, self.comparisons))
        self.output_areas = [constraint.left for constraint in self.comparisons]
        self.output_areas += [area for block in self._limit_blocks for area in block.precedents]
        self.output_areas += [problem.objective.area] if problem.objective else []
        builder = BoundsBuilder(problem)
        with Trace() as trace:
            inputs = create_inputs(start)
            objective, sides = self._evaluate(inputs)
            self._row_indices = [
                builder.add_comparison(constraint, limits)
                for constraint, (_, limits) in zip(self.comparisons, sides, strict=True)
            ]
            self.constraint_rows = self._list_constraint_rows()
            relations = np.array([constraint.relation for constraint, _ in self.constraint_rows])
            self.is_equality = np.isin(relations, ["="])
            self.constraint_signs = np.where(np.isin(relations, [">="]), -1.0, 1.0)
            self.graph = self._build_graph(trace, inputs, objective, sides)
        self.bounds = builder.build_bounds()
        self.has_default_lower_bound = builder.has_default_lower_bound
        self.is_integer, self.permutations = builder.is_integer, builder.permutations
        self._point = Evaluation(self.graph.variables, start)

    def __reduce__(self) -> tuple[Any, ...]:
        """A graph cannot be pickled, so a worker traces its own from the workbook."""
        return _retrace_problem, (self.calculator.workbook, self.problem, self.start)

    def reaches_target(self, residual: float, tolerance: float) -> bool:
        """Test whether `residual` is within the fraction `tolerance` of the target's scale."""
        return abs(residual) <= tolerance * self._target_scale

    @cached_property
    def _target_scale(self) -> float:
        """The value to reach. For 0, the size of the objective near the start, up to 1."""
        if self.problem.target:
            return abs(self.problem.target)
        points = (self.start, perturb_point(self.start))
        sizes = np.abs([self.compute_objective(x)[0] for x in points])
        return float(np.nan_to_num(sizes, nan=1.0).clip(max=1.0).max())

    def _parse_limit(self, constraint: Constraint) -> Block:
        anchor = Cell(self.problem.sheet, 1, 1)
        formula = Formula(anchor.area, constraint.right, anchor, FormulaKind.ARRAY)
        block = Block.from_formula(self.calculator.workbook, formula)
        if block.tree is None:
            raise SheetmlError(
                f"The right side of the constraint {constraint} is {block.unsupported_reason}."
            )
        return block

    def _list_constraint_rows(self) -> list[tuple[Constraint, Cell]]:
        rows: list[tuple[Constraint, Cell]] = []
        for constraint, indices in zip(self.comparisons, self._row_indices, strict=True):
            cells = list(constraint.left.iter_cells()) if len(indices) else []
            rows += [(constraint, cells[index]) for index in indices]
        return rows

    def _evaluate(self, x: Numbers, use_loops: bool = True) -> tuple[Numbers, Sides]:
        """Evaluate the objective and both sides of each comparison, on an overlay."""
        overlay = Overlay(self.calculator.store, rounds_as_excel=not isinstance(x, Tracer))
        # The constraints' formulas read their own precedents from the overlay.
        reads = trace_outputs(
            self.calculator,
            self.problem.build_assignments(x),
            [],
            required_areas=self.output_areas,
            overlay=overlay,
            use_loops=use_loops,
        ).read_areas
        self.evaluator_cost = EVALUATOR_COST + sum(
            RANGE_READ_COST + CELL_READ_COST * area.size
            for areas in reads.values()
            for area in areas
        )
        if trace := active_trace.get():
            self._drop_unused_guards(trace, reads)
        return self._read_outputs(overlay)

    def _read_outputs(self, source: CellSource) -> tuple[Numbers, Sides]:
        with np.errstate(all="ignore"):
            sides = [
                self._read_sides(source, constraint, block)
                for constraint, block in zip(self.comparisons, self._limit_blocks, strict=True)
            ]
        if self.problem.objective is None:
            return np.zeros(1), sides
        values = source.read(self.problem.objective.area)
        return (
            np.full(1, np.nan) if Kind.TEXT in values.dense_kinds else values.numbers.ravel()
        ), sides

    def _drop_unused_guards(self, trace: Trace, reads: dict[Block, set[Area]]) -> None:
        """A lookup table may hold a column, such as a rank, that the model never reads."""
        find_blocks = self.calculator.graph.find_blocks_in
        used_blocks = find_reachable(
            (block for area in self.output_areas for block in find_blocks(area)),
            lambda reader: (block for area in reads.get(reader, ()) for block in find_blocks(area)),
        )
        trace.guards = {
            key: guard
            for key, guard in trace.guards.items()
            if guard.origin is None or find_blocks(guard.origin)[0] in used_blocks
        }

    def _read_sides(
        self, source: CellSource, constraint: Constraint, limit_block: Block
    ) -> tuple[Numbers, Numbers]:
        assert limit_block.tree is not None
        left_values = source.read(constraint.left)
        try:
            values = evaluate_array(source, limit_block.tree, limit_block.area, fit_to_area=False)
        except UnsupportedError as cause:
            raise SheetmlError(f"The constraint {constraint} uses {cause}.") from None
        left, limit = convert_sides(constraint, left_values, values)
        if limit.size not in (1, left.size):
            raise SheetmlError(
                f"The constraint {constraint} compares {left.size} cells with {limit.size}. "
                "Give one value on the right, or as many as on the left."
            )
        return left.ravel(), np.broadcast_to(limit.ravel(), (left.size,))

    def _compute_outputs(self, objective: Numbers, sides: Sides) -> list[Numbers]:
        """Compute the loss, the constraint residuals and their right-hand sides."""
        loss = -objective if self.problem.sense == "maximize" else objective
        if self.problem.sense == "reach":
            loss = np.square(objective - self.problem.target)
        if not self.constraint_rows:
            return [loss, np.zeros(0), np.zeros(0)]
        row_sides = [
            (left[indices], limit[indices])
            for (left, limit), indices in zip(sides, self._row_indices, strict=True)
        ]
        lefts, limits = map(concatenate_flat, zip(*row_sides, strict=True))
        return [loss, (lefts - limits) * self.constraint_signs, limits]

    def _build_graph(
        self, trace: Trace, inputs: Tracer, objective: Numbers, sides: Sides
    ) -> ProblemGraph:
        outputs = [objective, *self._compute_outputs(objective, sides)]
        value, loss, residuals, limits = convert_selects_to_maxima(list(map(as_node, outputs)))
        guards = [
            guard
            for guard in trace.guards.values()
            if not guard.is_error_guard or _can_fail(guard.node)
        ]
        return ProblemGraph(
            inputs.node,
            value,
            loss,
            residuals,
            limits,
            self.is_equality,
            guards,
            get_primal_value(inputs),
        )

    def trace_graph(self, x: Array, use_loops: bool = True) -> ProblemGraph:
        """Trace a graph that is valid at `x`. Without `use_loops`, recurrences are unrolled."""
        with Trace() as trace:
            inputs = create_inputs(x)
            return self._build_graph(trace, inputs, *self._evaluate(inputs, use_loops))

    @cached_property
    def unrolled_graph(self) -> ProblemGraph | None:
        """A graph that shows the kinks and jumps within recurrences, unless they are too long."""
        cell_count = sum(node.size for node in self.graph.nodes if isinstance(node.op, Recurrence))
        if cell_count > MAX_UNROLLED_CELLS:
            return None
        return self.trace_graph(self.start, use_loops=False) if cell_count else self.graph

    def evaluate_on_workbook(self, x: Array) -> WorkbookValues:
        """Enter `x` in the calculator, and read the outputs of the ordinary evaluator."""
        self.calculator.set_values(self.problem.build_assignments(x))
        for area in self.output_areas:
            self.calculator.read(area)
        objective, sides = self._read_outputs(self.calculator.store)
        with np.errstate(all="ignore"):
            return WorkbookValues(float(objective[0]), *self._compute_outputs(objective, sides))

    def find_invalid_limit(self) -> Constraint | None:
        """Find the first comparison whose right side is an error at the point entered."""
        sides = zip(self.comparisons, self._read_outputs(self.calculator.store)[1], strict=True)
        return next((constraint for constraint, (_, limit) in sides if np.isnan(limit).any()), None)

    def compute_score(self, x: Array) -> tuple[Score, float]:
        """Score `x`, by the evaluator where the graph is invalid. Also return the work done."""
        graph, point = self.graph, self._point.with_inputs(x)
        if graph.is_valid_at(point):
            return graph.compute_score(point), graph.evaluation_cost + SCORING_COST
        if graph.hides_errors_at(point):
            return WORST_SCORE, graph.evaluation_cost
        return graph.score_outputs(*self._compute_outputs(*self._evaluate(x))), self.evaluator_cost

    def compute_objective(self, x: Array) -> tuple[float, float]:
        """Compute the objective at `x`, or NaN for an error value. Also return the work done."""
        graph, point = self.graph, self._point.with_inputs(x)
        if graph.is_valid_at(point):
            return float(point.evaluate(graph.objective)[0]), graph.evaluation_cost + SCORING_COST
        if graph.hides_errors_at(point):
            return np.nan, graph.evaluation_cost
        return float(self._evaluate(x)[0][0]), self.evaluator_cost

    def convert_loss(self, loss: float) -> float:
        """Convert a loss to the objective, or to its distance from the value to reach."""
        if self.problem.sense == "reach":
            return float(np.sqrt(loss))
        return (-loss if self.problem.sense == "maximize" else loss) + 0.0

    def is_integral(self, x: Array) -> bool:
        """Test the integer and all-different constraints."""
        integers = x[self.is_integer]
        return bool((integers == np.rint(integers)).all()) and all(
            len(set(x[group].tolist())) == len(group) for group in self.permutations
        )


def _can_fail(output: Node) -> bool:
    """Sums and products are errors either everywhere or nowhere, short of overflowing."""
    return not all(
        node.is_affine
        or node.op in (elementwise.multiply, elementwise.square)
        or is_kink(node)
        or (node.op is not None and node.op.is_linear(node))
        for node in topological_sort([output])
    )


@np.errstate(all="ignore")
def _retrace_problem(workbook: Workbook, problem: Problem, start: Array) -> TracedProblem:
    return TracedProblem(Calculator(workbook), problem, start)
