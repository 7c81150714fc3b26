"""The computation graph of a problem: its loss and constraints as nodes of the tape."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.autodiff import Evaluation, Guard, Node, as_node
from sheetml.autodiff.graph import topological_sort
from sheetml.autodiff.scan.recurrence import Recurrence
from sheetml.autodiff.scan.triangular_solve import TriangularSolve
from sheetml.optimize import tolerances
from sheetml.optimize.model.probe_points import perturb_point
from sheetml.optimize.model.separability import SeparableComponents

# Estimated seconds: for each node, and for each element by the kind of operation.
NODE_COST, ELEMENT_COST, TRIANGULAR_ELEMENT_COST = 2e-6, 1e-9, 3e-8
RECURRENCE_ELEMENT_COST, NUMPY_STEP_COST = 1.5e-7, 1e-5
# A constraint whose limit and values are all below this is measured against those, not against 1.
SMALL_CONSTRAINT = 1e-4
# Terms that cancel leave rounding error, so the scale is at least this fraction of their change
# at a probe point, up to `MAX_CANCELLATION_SCALE`.
CANCELLATION_FRACTION, MAX_CANCELLATION_SCALE = 1e-4, 1e4


class Score(NamedTuple):
    """Lower is better: first the violation, which is 0 at a feasible point, and then the loss."""

    violation: float
    loss: float


WORST_SCORE = Score(np.inf, np.inf)


@dataclass(frozen=True, eq=False)
class ProblemGraph:
    """Minimize `loss` subject to `constraint_residuals` <= 0, or = 0 where `is_equality`.

    The graph was traced at `trace_point`, and is valid wherever its `guards` hold. In a batch,
    `components` is given and the loss has one element for each.
    """

    variables: Node
    objective: Node
    loss: Node
    constraint_residuals: Node
    right_hand_sides: Node
    is_equality: Mask
    guards: Sequence[Guard]
    trace_point: Array
    components: SeparableComponents | None = None

    @classmethod
    def from_loss(
        cls,
        variables: Node,
        loss: Node,
        x: Array,
        guards: Sequence[Guard] = (),
        components: SeparableComponents | None = None,
    ) -> ProblemGraph:
        """Create the graph of an unconstrained problem."""
        empty = as_node(np.zeros(0))
        return cls(variables, loss, loss, empty, empty, np.zeros(0, bool), guards, x, components)

    @property
    def is_batch(self) -> bool:
        return self.components is not None

    @cached_property
    def nodes(self) -> list[Node]:
        return topological_sort([self.loss, self.constraint_residuals])

    @cached_property
    def evaluation_cost(self) -> float:
        """Estimated seconds for one evaluation."""
        return sum(map(_estimate_node_cost, self.nodes))

    def is_valid_at(self, point: Evaluation) -> bool:
        return all(guard.is_satisfied_by(point.evaluate(guard.node)) for guard in self.guards)

    def hides_errors_at(self, point: Evaluation) -> bool:
        """Test whether IFERROR catches an error at `point` that it did not catch when traced.

        A row that drops out of the objective is no improvement, so such a point is rejected.
        """
        return any(
            (np.isfinite(guard.value) & ~np.isfinite(point.evaluate(guard.node))).any()
            for guard in self.guards
            if guard.is_error_guard
        )

    @cached_property
    def _minimum_constraint_scales(self) -> Array:
        start = Evaluation(self.variables, self.trace_point)
        at_start = start.evaluate(self.constraint_residuals)
        at_probe = start.with_inputs(perturb_point(start.x)).evaluate(self.constraint_residuals)
        limits = np.abs(start.evaluate(self.right_hand_sides))
        sizes = np.max(np.abs([limits, at_start, at_probe]), axis=0)
        cancellation = np.nan_to_num(CANCELLATION_FRACTION * np.abs(at_probe - at_start))
        is_small = (limits > 0) & (sizes < SMALL_CONSTRAINT)
        return np.where(is_small, sizes, np.clip(cancellation, 1.0, MAX_CANCELLATION_SCALE))

    def compute_constraint_scales(self, right_hand_sides: Array) -> Array:
        """Compute the size against which each constraint's residual is measured."""
        if not right_hand_sides.size:
            return right_hand_sides
        return np.maximum(self._minimum_constraint_scales, np.abs(right_hand_sides))

    def compute_violations(self, residuals: Array, right_hand_sides: Array) -> Array:
        """Compute each constraint's violation as a fraction of its scale."""
        violations: Array = np.where(self.is_equality, np.abs(residuals), np.maximum(residuals, 0))
        return violations / self.compute_constraint_scales(right_hand_sides)

    def find_active_constraints(self, point: Evaluation) -> Mask:
        """Find the equalities, and the inequalities that are near or past their limits."""
        scales = self.compute_constraint_scales(point.evaluate(self.right_hand_sides))
        is_near = point.evaluate(self.constraint_residuals) > -tolerances.ACTIVE_CONSTRAINT * scales
        return self.is_equality | is_near

    def score_outputs(self, loss: Array, residuals: Array, right_hand_sides: Array) -> Score:
        violation = 0.0
        if len(residuals):
            violations = self.compute_violations(residuals, right_hand_sides)
            if not violations.max() <= tolerances.FEASIBILITY:
                violation = float(violations.sum())
        score = Score(violation, float(loss[0]))
        return score if np.isfinite(score.violation + score.loss) else WORST_SCORE

    def compute_score(self, point: Evaluation) -> Score:
        outputs = (self.loss, self.constraint_residuals, self.right_hand_sides)
        return self.score_outputs(*map(point.evaluate, outputs))


def _estimate_node_cost(node: Node) -> float:
    if isinstance(node.op, TriangularSolve):
        return NODE_COST + node.size * TRIANGULAR_ELEMENT_COST
    if not isinstance(node.op, Recurrence):
        return NODE_COST + node.size * ELEMENT_COST
    # An operation with no scalar form, such as ROUND, calls numpy for each cell.
    numpy_step_count = sum(
        len(body.cells)
        for body in node.op.programs
        for op, _ in body.instructions
        if op and not op.scalar_source
    )
    return NODE_COST + node.size * RECURRENCE_ELEMENT_COST + numpy_step_count * NUMPY_STEP_COST
