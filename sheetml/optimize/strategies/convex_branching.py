"""Convex programs with integer columns, by branch and bound over Clarabel."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.optimize.backends.base import BackendResult, Task, Termination, run_backend
from sheetml.optimize.backends.branch_and_bound import (
    BranchAndBound,
    Branching,
    Relaxation,
    select_most_fractional,
)
from sheetml.optimize.backends.neighbor_search import NeighborSearch
from sheetml.optimize.backends.programs.adapters import Clarabel
from sheetml.optimize.budget import CONVEX_BRANCHING_WORK, DeadlineError
from sheetml.optimize.context import SolveContext
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.outcome import Outcome, Reason
from sheetml.optimize.reductions.linear_constraints import propagate_bounds
from sheetml.optimize.reductions.linearization.perspective import add_perspective_terms
from sheetml.optimize.reductions.quadratic_program import QuadraticProgram
from sheetml.optimize.solution import Stage
from sheetml.optimize.strategies.local_search import LocalSearch

# Estimated seconds of one Clarabel solve: fixed, for each entry, each cone, each cubed variable.
PROGRAM_COST, ENTRY_COST, CONE_COST, FACTORIZATION_COST = 2e-3, 1e-6, 1e-4, 1e-8
# The fraction of the budget for the first tree search, and of the remaining time for the second.
FIRST_SEARCH_FRACTION, TIME_FRACTION = 0.1, 0.95
# A loss within this fraction of a lower bound is optimal, to the accuracy of the solvers.
PROOF_TOLERANCE = 2e-8
MAX_ITERATIONS = 60


@dataclass
class ConvexSubproblems:
    """`compute_loss` bounds the problem's loss, from a point of `program` and its objective.

    `offer_point` gets each solution with fixed integers.
    """

    context: SolveContext
    task: Task
    program: QuadraticProgram
    compute_loss: Callable[[Array, float], float]
    offer_point: Callable[[Array], object]
    # The solution of `program` that gave the incumbent.
    best_point: Array | None = field(default=None, init=False)
    # The stronger relaxation costs several times as much, which only a large tree repays.
    uses_perspective: bool = field(default=False, init=False)

    @property
    def bounds(self) -> Bounds:
        return self.program.bounds

    @property
    def is_integer(self) -> Mask:
        return self.program.is_integer

    def solve_relaxation(self, z: Array, bounds: Bounds) -> Relaxation:
        program = self.program
        self.context.consume_budget(PROGRAM_COST)
        if (implied := propagate_bounds(program, bounds)) is None:
            return Relaxation(None, np.inf, bounds, is_exact=True)
        # An implied bound of a continuous column is redundant, unless it fixes the column.
        is_used = program.is_integer | ~implied.is_free
        bounds = bounds.replace_bounds(is_used, implied.lower[is_used], implied.upper[is_used])
        node_program = replace(program, bounds=bounds)
        if self.uses_perspective and bounds.is_free[program.is_integer].any():
            node_program = add_perspective_terms(node_program)
        task = replace(self.task, program=node_program)
        result = run_backend(Clarabel(is_node=True), task, self.context)
        free_count = bounds.is_free[: len(task.x0)].sum()
        entry_count = bounds.is_free[program.matrix.columns].sum()
        work = ENTRY_COST * entry_count + FACTORIZATION_COST * free_count**3
        self.context.consume_budget(work + CONE_COST * len(node_program.cones))
        if result.x is None:
            return Relaxation(None, np.inf, bounds, result.termination is Termination.INFEASIBLE)
        z = bounds.clip(result.x[: len(program.cost)])
        loss = self.compute_loss(z, node_program.compute_objective(result.x))
        return Relaxation(z, loss, bounds, is_exact=True)

    def complete_point(self, z: Array) -> None:
        previous_score = self.context.incumbent.score
        bounds = self.program.fix_integers(np.rint(z) + 0.0).bounds
        solution, loss, _, _ = self.solve_relaxation(z, bounds)
        if solution is not None and (0.0, loss) < previous_score:
            self.offer_point(solution)
        if self.context.incumbent.score < previous_score:
            self.best_point = solution

    @cached_property
    def _is_link(self) -> Mask:
        """The entries by which an integer column without a cost makes room for continuous ones."""
        program = self.program
        rows, columns, values = program.matrix
        has_continuous = np.bincount(rows, ~program.is_integer[columns]) > 0
        is_link: Mask = program.is_integer[columns] & (values < 0) & has_continuous[rows]
        return is_link & ~program.is_equality[rows] & (program.cost[columns] == 0)

    def select_branching(self, z: Array, is_fractional: Mask) -> Branching:
        """Prefer the column that links need most, which in a portfolio is the largest weight.

        The value of such a column says little, as an interior point centres it within its slack.
        """
        limits = self.program.right_hand_sides
        slacks = limits - self.program.matrix.matvec(z, len(limits))
        rows, columns, values = self.program.matrix.select_entries(np.flatnonzero(self._is_link))
        needed_fractions = np.zeros(len(z))
        np.maximum.at(needed_fractions, columns, z[columns] % 1 + slacks[rows] / values)
        if not (needed_fractions * is_fractional).any():
            return select_most_fractional(z, is_fractional)
        return Branching(int((needed_fractions * is_fractional).argmax()), is_upward=True)


def solve_integer_program(subproblems: ConvexSubproblems) -> tuple[BackendResult, str]:
    """Search briefly, improve the incumbent by swaps, and search again with that cutoff.

    Also return the name of the backend that found the incumbent.
    """
    context, task, budget = subproblems.context, subproblems.task, subproblems.context.budget
    first_work = FIRST_SEARCH_FRACTION * CONVEX_BRANCHING_WORK
    first = BranchAndBound(subproblems, budget.allocate_search(first_work, FIRST_SEARCH_FRACTION))
    with context.enter_stage(Stage.BRANCHING):
        result = run_backend(first, task, context)
        if not first.allocation.is_exhausted or result.termination is not Termination.LIMIT_REACHED:
            return result, first.name
        previous_score = context.incumbent.score
        if subproblems.best_point is not None:
            run_backend(NeighborSearch(subproblems, subproblems.best_point), task, context)
        neighbor_score, subproblems.uses_perspective = context.incumbent.score, True
        allocation = budget.allocate_search(CONVEX_BRANCHING_WORK, TIME_FRACTION)
        second_result = run_backend(BranchAndBound(subproblems, allocation), task, context)
    if second_result.loss_bound is not None:
        result = second_result
    is_from_swaps = context.incumbent.score == neighbor_score < previous_score
    return result, NeighborSearch.name if is_from_swaps else first.name


def classify_bound(context: SolveContext, loss_bound: float | None, backend: str) -> Outcome | None:
    """Give the outcome if `loss_bound` proves the incumbent optimal, or within `--gap` of that."""
    violation, loss = context.incumbent.score
    if loss_bound is None or violation:
        return None
    if loss - loss_bound <= PROOF_TOLERANCE * abs(loss):
        return Outcome(context.incumbent.x, Reason.GLOBAL_OPTIMUM, backend, loss_bound=loss_bound)
    if loss - loss_bound <= (context.options.gap or 0.0) * abs(loss):
        return Outcome(context.incumbent.x, Reason.GAP_REACHED, backend, loss_bound=loss_bound)
    return None


def refine_outcome(context: SolveContext, task: Task, outcome: Outcome) -> Outcome:
    """An interior point has about 8 correct digits, and a local method supplies the rest."""
    is_integer = context.traced.is_integer
    bounds = task.bounds.fix_variables(is_integer, outcome.x[is_integer])
    if not task.problem.structure.is_smooth or not bounds.is_free.any():
        return outcome
    with suppress(DeadlineError):
        result = LocalSearch(context, task.problem).minimize(outcome.x, bounds, MAX_ITERATIONS)
        violation, loss = context.evaluate_candidate(result.x)
        best_loss = context.incumbent.score.loss
        if not violation and loss <= best_loss + PROOF_TOLERANCE * abs(best_loss):
            return replace(outcome, x=result.x)
    return outcome
