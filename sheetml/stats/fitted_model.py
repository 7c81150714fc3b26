"""A fit as a statistical model: its observations, residuals, smoothness and penalty."""

from functools import cached_property

import numpy as np

from sheetml.array_types import Index
from sheetml.autodiff import Evaluation, Node, build_gradient
from sheetml.autodiff.graph import topological_sort
from sheetml.autodiff.rules import elementwise
from sheetml.autodiff.rules.elementwise import Elementwise
from sheetml.autodiff.rules.indexing import Concatenate, Gather
from sheetml.errors import SheetmlError
from sheetml.grid import Area
from sheetml.optimize import LocalSearch, ProblemGraph, ProblemStructure, decompose_linearly
from sheetml.stats.fitted_loss import FittedLoss
from sheetml.stats.likelihood.residuals import Residuals
from sheetml.stats.row_columns import RecordColumns, encode_groups

# The smoothness test divides the distance to a perturbed point by this to get its step.
SMOOTHNESS_STEP_DIVISOR = 1e3
# How far the change in the gradient may be from proportional to the step, as a fraction.
SMOOTHNESS_TOLERANCE = 0.2
# A change in the non-row term below this fraction of the absolute terms is rounding error.
NON_ROW_TERM_TOLERANCE = 1e-12


class FittedModel(FittedLoss):
    """A `FittedLoss` with the properties that decide which statistics are valid for it."""

    @cached_property
    def residuals(self) -> Residuals:
        """Defined only if the loss is a sum of squares."""
        return Residuals(self)

    @cached_property
    def used_records(self) -> Index:
        """The `filled_records` that contribute to the objective; a training flag excludes some."""
        filled = self.filled_records
        if self.terms is None:
            return filled
        is_used = self.evaluation.evaluate(self.terms) != 0
        if not is_used[filled].all():
            # A term is also 0 where a probability rounds to 1, or a hinge loss's margin is met.
            for evaluation in (
                self.perturbed_points[0],
                self.evaluation.with_inputs(0 * self.x),
                self.evaluation.with_inputs(-self.x),
            ):
                is_used |= np.abs(evaluation.evaluate(self.terms)) > 0
        if not is_used[filled].all() and self.loss_terms.are_squares:
            records = self.residuals.record_indices[self.residuals.is_observation]
            is_used[records[records >= 0]] = True
            is_used[self.residuals.constant_rows.record_indices] = True
        return np.compress(is_used[filled], filled)

    @cached_property
    def used_columns(self) -> RecordColumns | None:
        """`row_columns`, if at least two records contribute to the objective."""
        return self.row_columns if len(self.used_records) > 1 else None

    def find_record_indices(self, area: Area) -> Index | None:
        """Find each cell's record, if `area` is aligned with the terms or has the same length."""
        axis, filled = self.tape.axis, self.filled_records
        if axis and len(filled):
            records = axis.get_record_indices(area)
            if area.sheet == axis.cells.sheet and records[0] < records[-1]:
                return records
            if area.size == filled[-1] - filled[0] + 1:
                return np.arange(filled[0], filled[-1] + 1)
        return None

    def read_group_labels(self, area: Area, option_name: str) -> Index:
        """Read a label for each used record from `area`, the value of the option `option_name`."""
        axis, used = self.tape.axis, self.used_records
        records = self.find_record_indices(area)
        if axis is None or records is None or not np.isin(used, records).all():
            rows = f"row of {axis.cells}" if axis else "row"
            raise SheetmlError(
                f"{option_name} needs one cell for each {rows}; {area} does not fit."
            )
        labels = np.zeros(axis.count, np.intp)
        labels[used] = encode_groups(self.calculator, area, used - records[0])
        return labels

    @cached_property
    def structure(self) -> ProblemStructure:
        guards = list(self.tape.trace.guards.values())
        graph = ProblemGraph.from_loss(self.evaluation.variables, self.loss, self.x, guards)
        return ProblemStructure.from_graph(graph)

    @cached_property
    def is_locally_smooth(self) -> bool:
        """Whether the gradient is locally linear at the solution, whatever kinks lie elsewhere.

        It is for Huber's loss and for LN(MAX(p,1E-15)), and is not for absolute errors. The test
        is that a central difference of the gradient doubles when its step does.
        """
        if self.structure.is_smooth:
            return True
        gradient = build_gradient(self.loss, self.evaluation.variables)
        step = (self.perturbed_points[0].x - self.x) / SMOOTHNESS_STEP_DIVISOR
        far_left, left, right, far_right = (
            self.evaluation.with_inputs(self.x + multiple * step) for multiple in (-2, -1, 1, 2)
        )
        if not all(
            guard.is_satisfied_by(end.evaluate(guard.node))
            for guard in self.tape.trace.guards.values()
            for end in (far_left, far_right)
        ):
            return False
        wide_change = far_right.evaluate(gradient) - far_left.evaluate(gradient)
        narrow_change = right.evaluate(gradient) - left.evaluate(gradient)
        deviation = np.abs(wide_change - 2 * narrow_change)
        is_linear = (deviation <= SMOOTHNESS_TOLERANCE * np.abs(wide_change)).all()
        return bool(narrow_change.any() and is_linear)

    def create_local_search(self, graph: ProblemGraph) -> LocalSearch:
        """Create a local optimizer for the loss in `graph`, under the problem's constraints."""
        return LocalSearch.from_traced(self.traced_problem, graph)

    @cached_property
    def has_non_row_term(self) -> bool:
        """Whether a term of the loss depends on the variables and belongs to no record."""
        if self.terms is None:
            return True
        markers = self.tape.overlay.markers
        if all(node in markers for node, _ in decompose_linearly(self.loss, markers)):
            return False
        at_solution = self.compute_non_row_term(self.evaluation)
        at_perturbed_point = self.compute_non_row_term(self.perturbed_points[0])
        tolerance = NON_ROW_TERM_TOLERANCE * np.abs(self.evaluation.evaluate(self.terms)).sum()
        return not abs(at_solution - at_perturbed_point) <= tolerance

    def compute_non_row_term(self, evaluation: Evaluation) -> float:
        assert self.terms
        return float(evaluation.evaluate(self.loss)[0] - evaluation.evaluate(self.terms).sum())

    @cached_property
    def is_penalized(self) -> bool:
        """Whether the loss has an L1 or L2 penalty besides its other terms."""
        pieces = self.loss_terms.pieces
        return len(pieces) > 1 and any(self._is_penalty(node) for node, _ in pieces)

    @property
    def is_only_penalty(self) -> bool:
        """Whether the loss is a norm of the variables alone, as a hard-margin SVM's is."""
        pieces = self.loss_terms.pieces
        return len(pieces) == 1 and self._is_penalty(pieces[0][0])

    def _is_penalty(self, node: Node) -> bool:
        """Test whether `node` is a square or absolute value of the variables, without data."""
        if node.op not in (elementwise.square, elementwise.absolute):
            return False
        argument = node.inputs[0]
        is_small = node.size <= self.x.size
        is_row_term = node in self.term_records
        if (is_row_term and not is_small) or not argument.is_affine:
            return False
        if is_small and self.term_records and not is_row_term:
            return True
        # A residual is nonzero at the origin, because it subtracts the observed value.
        return not self.evaluation.with_inputs(0 * self.x).evaluate(argument).any()

    @cached_property
    def is_recurrent(self) -> bool:
        """Whether rows between the variables and the objective depend on earlier rows."""
        assert self.problem.objective
        graph = self.calculator.graph
        precedents = graph.find_precedents([self.problem.objective.area])
        model_blocks = precedents & graph.find_dependents(self.problem.areas)
        # A single cell is cyclic only through a range that contains it, as SUMIF's may.
        return any(block.area.size > 1 for block in model_blocks & graph.cyclic_blocks)

    def find_aggregate_node(self, output: Node) -> Node | None:
        """Find a precedent of `output` that reduces all rows, as LINEST's coefficients do."""
        for node in topological_sort([output]):
            if not isinstance(node.op, Elementwise | Gather | Concatenate) and any(
                source.constant is None and source.size >= output.size > 2 * node.size
                for source in node.inputs
            ):
                return node
        return None
