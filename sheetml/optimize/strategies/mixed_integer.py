"""The strategy for integer variables in a problem that is not linear."""

from dataclasses import dataclass, replace

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.optimize.backends.base import Task, run_backend
from sheetml.optimize.backends.branch_and_bound import (
    BranchAndBound,
    Branching,
    Relaxation,
    select_most_fractional,
)
from sheetml.optimize.backends.enumeration import Enumeration
from sheetml.optimize.backends.neighbor_search import NeighborSearch
from sheetml.optimize.budget import BRANCHING_WORK
from sheetml.optimize.context import SolveContext
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.model.objective_terms import ObjectiveTerms
from sheetml.optimize.outcome import Outcome, Reason
from sheetml.optimize.solution import Stage
from sheetml.optimize.strategies.convex_branching import (
    ConvexSubproblems,
    classify_bound,
    refine_outcome,
    solve_integer_program,
)
from sheetml.optimize.strategies.global_search import run_global_search
from sheetml.optimize.strategies.local_search import LocalSearch
from sheetml.optimize.strategies.piecewise_linear import IndicatorSearch, solve_with_indicators
from sheetml.optimize.verification.certificates import find_certificate
from sheetml.optimize.verification.divergence import find_huge_variables, is_unbounded

MAX_RELAXATION_ITERATIONS, MAX_COMPLETION_ITERATIONS = 100, 60
# The fraction of a time limit for a branch and bound whose bounds prove nothing.
BRANCHING_TIME_FRACTION = 0.3


@dataclass(frozen=True)
class _LocalSubproblems:
    """Relaxations that a local method solves, so that their losses are not proven bounds."""

    search: LocalSearch
    bounds: Bounds

    @property
    def is_integer(self) -> Mask:
        return self.search.context.traced.is_integer

    def solve_relaxation(self, z: Array, bounds: Bounds) -> Relaxation:
        result = self.search.minimize(bounds.clip(z), bounds, MAX_RELAXATION_ITERATIONS)
        if result.violations.any() or not np.isfinite(result.losses).all():
            return Relaxation(None, np.inf, bounds, is_exact=False)
        loss = self.search.context.evaluate_candidate(result.x).loss
        return Relaxation(result.x, loss, bounds, is_exact=False)

    def complete_point(self, z: Array) -> None:
        integers = self.bounds.clip(np.rint(z))[self.is_integer] + 0.0
        bounds = self.bounds.fix_variables(self.is_integer, integers)
        x = bounds.clip(z)
        if bounds.is_free.any():
            x = self.search.minimize(x, bounds, MAX_COMPLETION_ITERATIONS).x
        self.search.context.evaluate_candidate(x)

    def select_branching(self, z: Array, is_fractional: Mask) -> Branching:
        return select_most_fractional(z, is_fractional)


def solve_mixed_integer(context: SolveContext, task: Task) -> Outcome:
    if (enumeration := Enumeration()).is_affordable(task, context):
        run_backend(enumeration, task, context)
        return Outcome.from_incumbent(context, Reason.GLOBAL_OPTIMUM, enumeration.name)
    if task.program is None:
        return solve_with_indicators(context, task, _search_integers)
    # A linear program comes here only if its coefficients are too far apart for HiGHS.
    if task.program.is_polyhedral or context.traced.permutations:
        return _search_integers(context, replace(task, program=None))
    # That search converts the objective of a relaxation to a loss, which gives stronger bounds.
    search = IndicatorSearch.from_task(context, task) if _is_transformed(context, task) else None
    outcome = search.run() if search else None
    return outcome or solve_quadratic_integer_program(context, task)


def _is_transformed(context: SolveContext, task: Task) -> bool:
    """Test whether the loss is not the program's objective, but an increasing function of it."""
    is_goal = context.traced.problem.sense == "reach"
    return is_goal or ObjectiveTerms.from_loss(task.problem.graph.loss).is_transformed


def solve_quadratic_integer_program(context: SolveContext, task: Task) -> Outcome:
    assert task.program
    count, traced = len(task.x0), context.traced
    is_transformed = _is_transformed(context, task)
    subproblems = ConvexSubproblems(
        context,
        task,
        task.program,
        lambda z, objective: (
            traced.compute_score(z[:count])[0].loss if is_transformed else objective
        ),
        lambda z: context.evaluate_candidate(z[:count]),
    )
    result, name = solve_integer_program(subproblems)
    if result.loss_bound is None:
        with context.enter_stage(Stage.CERTIFICATE):
            if certificate := find_certificate(task.program, context, name):
                return certificate
    if outcome := classify_bound(context, result.loss_bound, name):
        return refine_outcome(context, task, outcome)
    if result.loss_bound is not None and subproblems.best_point is not None:
        # A search without derivatives adds nothing to the branching and the swaps.
        reason = Reason.STOPPED if context.budget.has_deadline else Reason.SEARCH_ENDED
        outcome = refine_outcome(context, task, Outcome.from_incumbent(context, reason, name))
    else:
        outcome = _search_integers(context, task, name)
    return replace(outcome, loss_bound=result.loss_bound)


def _search_integers(context: SolveContext, task: Task, backend: str = "") -> Outcome:
    """Search without a proof. `backend` names the algorithm that found the incumbent, if any."""
    traced, search = context.traced, LocalSearch(context, task.problem)
    subproblems, best_score = _LocalSubproblems(search, task.bounds), context.incumbent.score

    def attribute_incumbent(name: str) -> None:
        nonlocal backend, best_score
        if context.incumbent.score < best_score or not backend:
            backend, best_score = name, context.incumbent.score

    if not task.program and not search.structure.discontinuities and not traced.permutations:
        allocation = context.budget.allocate_search(BRANCHING_WORK, BRANCHING_TIME_FRACTION)
        with context.enter_stage(Stage.BRANCHING):
            branching = BranchAndBound(subproblems, allocation)
            run_backend(branching, replace(task, x0=context.incumbent.x), context)
        attribute_incumbent(branching.name)
    with context.enter_stage(Stage.GLOBAL_SEARCH):
        attribute_incumbent(run_global_search(context, replace(task, x0=context.incumbent.x)))
        subproblems.complete_point(context.incumbent.x)
        # Refining the continuous variables does not change which algorithm found the point.
        best_score = context.incumbent.score
        if not traced.permutations and task.bounds.is_free[~traced.is_integer].any():
            run_backend(NeighborSearch(subproblems, context.incumbent.x), task, context)
            attribute_incumbent(NeighborSearch.name)
    outcome = Outcome.from_incumbent(context, Reason.SEARCH_ENDED, backend)
    if is_unbounded(search, result := search.evaluate(outcome.x)):
        variables = find_huge_variables(result)
        return replace(outcome, reason=Reason.NO_LIMIT_FOUND, diverging_variables=variables)
    return outcome
