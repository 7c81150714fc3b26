"""The loss of a fitted problem, traced at the solution, and its decomposition into row terms."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.autodiff import Evaluation, Node, Tracer, as_node
from sheetml.autodiff.forward_mode import to_dense
from sheetml.autodiff.reverse_mode import compute_vjp
from sheetml.autodiff.tracer import as_numbers
from sheetml.engine import Calculator
from sheetml.grid import Area, Values, Workbook
from sheetml.optimize import ObjectiveTerms, Solution, TracedProblem, decompose_linearly
from sheetml.stats.inference.shared_totals import link_rows
from sheetml.stats.likelihood.log_product import LogProductTape
from sheetml.stats.likelihood.simplification import (
    remove_inactive_branches,
    rewrite_as_squares,
    square_sections,
)
from sheetml.stats.row_columns import RecordColumns

# The distance of `perturbed_points` from the solution, relative to each variable's magnitude.
RELATIVE_PERTURBATION = 0.004
ZERO_VARIABLE_MAGNITUDE = 0.1


class ActiveConstraints(NamedTuple):
    """The m constraints, other than bounds, that are active at a solution with n variables."""

    jacobian: Array  # (m, n)
    is_equality: Mask  # (m,)


class FittedLoss:
    """The loss as a graph in the variables, with its `evaluation` at the solution `x`.

    `terms` has the loss's term for each record, or is None if the loss is not a sum over records.
    Both have the `sign` that makes lower values better. If the objective is a function of a sum,
    such as its square root, `loss` is that sum.
    """

    def __init__(
        self,
        calculator: Calculator,
        solution: Solution,
        overrides: Mapping[Area, Values] | None = None,
    ) -> None:
        """Trace the loss. `calculator` must hold the solution; `overrides` replaces some data."""
        self.calculator = calculator
        self.solution = solution
        self.problem = solution.problem
        self._overrides = overrides
        self.tape = tape = LogProductTape(calculator, self.problem, overrides)
        self.evaluation = tape.evaluation
        self.x = tape.evaluation.x
        self.sign = -1.0 if self.problem.sense == "maximize" else 1.0
        if tape.is_transformed:
            derivative = as_node(compute_vjp(tape.objective, np.ones(1), [tape.total])[0])
            if self.evaluation.evaluate(derivative)[0] < 0:
                self.sign = -self.sign
        self.loss = self.apply_sign(tape.total)
        self.terms = tape.terms and self.apply_sign(tape.terms)

    def __reduce__(self) -> tuple[Any, ...]:
        """A graph cannot be pickled, so a worker traces its own from the workbook."""
        return _retrace, (type(self), self.calculator.workbook, self.solution, self._overrides)

    def apply_sign(self, node: Node) -> Node:
        return node if self.sign > 0 else as_node(-as_numbers(node))

    @cached_property
    def _simplified_outputs(self) -> list[Node]:
        """The loss, and the terms if there are any, in a form that is valid near the solution."""
        outputs = [self.loss, self.terms] if self.terms else [self.loss]
        outputs = remove_inactive_branches(outputs, self.evaluation)
        return rewrite_as_squares(square_sections(outputs), self.evaluation)

    @cached_property
    def loss_terms(self) -> ObjectiveTerms:
        """The simplified loss as a weighted sum of nonlinear nodes."""
        return ObjectiveTerms.from_loss(self._simplified_outputs[0])

    @cached_property
    def term_records(self) -> dict[Node, Index]:
        """For each node in `loss_terms`, each element's record index; -1 if its weight is 0."""
        if self.terms is None:
            return {}
        terms = Tracer(self._simplified_outputs[1])
        # Multiplying each term by its record number multiplies its elements' weights by that.
        record_numbers = np.arange(1.0, self.terms.size + 1)
        plain_weights, numbered_weights = (
            dict(decompose_linearly(as_node((terms * factors).sum())))
            for factors in (1, record_numbers)
        )
        records: dict[Node, Index] = {}
        for node, weights in plain_weights.items():
            if node in numbered_weights:
                ratios = np.nan_to_num(numbered_weights[node] / weights, posinf=0)
                records[node] = np.rint(ratios).astype(np.intp) - 1
        return records

    @cached_property
    def filled_records(self) -> Index:
        """The indices of the records whose summed cells hold a number."""
        if self.terms is None:
            return np.zeros(0, np.intp)
        return np.flatnonzero(self.tape.compute_filled_mask())

    @cached_property
    def row_columns(self) -> RecordColumns | None:
        """The columns that are aligned with `filled_records`, if there are at least two."""
        if not (self.tape.axis and len(self.filled_records) > 1):
            return None
        return RecordColumns(self.calculator, self.problem, self.tape.axis, self.filled_records)

    @property
    def min_column_size(self) -> int:
        """The size from which a node is assumed to hold rows rather than coefficients."""
        return max(len(self.filled_records) // 2, self.x.size + 1)

    @cached_property
    def linked_row_labels(self) -> Index | None:
        """A label for each record, equal for records whose terms read a common calculated row."""
        if self.terms is None:
            return None
        return link_rows(self.terms, self.min_column_size).term_labels

    @cached_property
    def traced_problem(self) -> TracedProblem:
        """The optimizer's form of the problem, which includes its bounds and constraints."""
        return TracedProblem(self.calculator, self.problem, self.x)

    @cached_property
    def is_at_bound(self) -> Mask:
        return np.array([variable.is_at_bound for variable in self.solution.variables])

    @cached_property
    def active_constraints(self) -> ActiveConstraints:
        if not any(constraint.is_binding for constraint in self.solution.constraints):
            return ActiveConstraints(np.zeros((0, self.x.size)), np.zeros(0, bool))
        graph = self.traced_problem.graph
        evaluation = Evaluation(graph.variables, self.x)
        is_active = graph.find_active_constraints(evaluation)
        jacobian = to_dense(evaluation.compute_jacobian(graph.constraint_residuals))
        return ActiveConstraints(jacobian[is_active], graph.is_equality[is_active])

    @property
    def perturbed_points(self) -> list[Evaluation]:
        """Two points near the solution, in unrelated directions along the active constraints.

        They are not cached, because an evaluation retains every column that it has computed.
        """
        magnitudes = np.where(self.x != 0, np.abs(self.x), ZERO_VARIABLE_MAGNITUDE)
        magnitudes *= ~self.is_at_bound
        jacobian = self.active_constraints.jacobian * magnitudes
        # Arbitrary but deterministic directions, which no symmetry of a model is likely to share.
        phases = np.arange(1.0, self.x.size + 1)
        points = []
        for direction in (np.sin(phases) + 1.5, np.cos(2.3 * phases) - 0.3):
            if len(jacobian):
                # Project onto the null space of the active constraints.
                direction -= np.linalg.lstsq(jacobian, jacobian @ direction)[0]
            step = RELATIVE_PERTURBATION * magnitudes * direction
            points.append(self.evaluation.with_inputs(self.x - step))
        return points


def _retrace[Loss: FittedLoss](
    loss_class: type[Loss],
    workbook: Workbook,
    solution: Solution,
    overrides: Mapping[Area, Values] | None,
) -> Loss:
    with np.errstate(all="ignore"):
        return loss_class(Calculator(workbook), solution, overrides)
