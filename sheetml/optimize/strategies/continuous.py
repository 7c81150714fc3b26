"""The strategy for continuous variables: one local search, then stages that may improve on it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sheetml.array_types import Array
from sheetml.optimize.backends.base import Task
from sheetml.optimize.budget import DeadlineError
from sheetml.optimize.context import SolveContext
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.model.structure import is_convex
from sheetml.optimize.options import Method
from sheetml.optimize.outcome import Outcome, Reason
from sheetml.optimize.solution import Stage
from sheetml.optimize.strategies.discontinuity_scan import find_points_beyond_jumps
from sheetml.optimize.strategies.global_search import run_global_search
from sheetml.optimize.strategies.local_result import LocalResult
from sheetml.optimize.strategies.local_search import LocalSearch
from sheetml.optimize.strategies.multistart import Multistart
from sheetml.optimize.strategies.scale_scan import scan_variable_scales
from sheetml.optimize.verification.divergence import detect_divergence, is_unbounded
from sheetml.optimize.verification.regularity import select_regular
from sheetml.optimize.verification.status import (
    classify_result,
    is_goal_reached,
    is_smooth_strict_minimum,
)

# Where derivatives guide, a search without them helps only among this few variables.
MAX_KINKED_SEARCH_VARIABLES = 12
MAX_JUMPS_FOLLOWED, MAX_ITERATIONS_BEYOND_JUMP = 4, 60
# Excel compares 15 digits, so a search ends just short of a threshold such as 5000.
THRESHOLD_DIGITS = 12


@dataclass
class _State:
    """A stage replaces `best`, and sets `is_finished` if no later stage could add anything."""

    search: LocalSearch
    bounds: Bounds
    best: LocalResult
    is_convex: bool
    is_program: bool
    first_cost: float
    is_finished: bool = False
    multistart: Multistart | None = None
    has_jumps: bool = False
    has_searched: bool = False

    @property
    def is_automatic(self) -> bool:
        return self.search.context.options.method is Method.AUTO

    @property
    def is_unbounded(self) -> bool:
        return is_unbounded(self.search, self.best)

    def fork(self, best: LocalResult | None = None) -> _State:
        """Copy the state for an exploration whose points must not reach the incumbent."""
        search = LocalSearch(self.search.context.create_child(), self.search.problem)
        return replace(self, search=search, best=best or self.best)

    def accept(self, result: LocalResult) -> None:
        self.best = result
        context = self.search.context
        context.incumbent.update(result.x, context.traced.compute_score(result.x)[0])
        context.incumbent.backend = result.backend


def _retry_with_fallback(state: _State) -> None:
    """Where the first backend stalled, run the others from that point and from the start."""
    search, backends = state.search, state.search.backends

    def is_settled() -> bool:
        # A loss that tends to 0 as variables grow would only draw the next backend further out.
        weak_components = search.components.variable_components[state.best.weakly_determined]
        is_escaping = np.isin(np.arange(search.components.count), weak_components)
        is_escaping &= search.problem.has_vanished(state.best.x) & (
            not search.structure.is_least_squares
        )
        return bool((state.best.is_stationary | is_escaping).all()) or state.is_unbounded

    for backend in backends.fallbacks:
        # An infeasible end is usually a worse start than the user's.
        starts = [state.best.x, search.start]
        for x in starts[::-1] if state.best.violations.any() else starts:
            if not is_settled():
                result = search.minimize(x, state.bounds, backend=backend)
                state.best = search.select_best(state.best, result)
    is_solved_program = state.is_program and state.best.is_stationary.all()
    state.is_finished = bool(is_solved_program) or is_goal_reached(search, state.best)


def _scan_scales(state: _State) -> None:
    if not state.best.violations.any() and not state.is_unbounded:
        state.best = scan_variable_scales(state.search, state.best, state.bounds)


def _test_divergence(state: _State) -> None:
    is_testable = not state.best.violations.any() and not state.search.structure.discontinuities
    if is_testable and not state.is_unbounded:
        state.best = detect_divergence(state.search, state.best, state.bounds)


def _complete_result(state: _State, result: LocalResult) -> LocalResult:
    """Take the end of a restart through the stages that the first search went through."""
    state = replace(state, best=state.search.minimize(result.x, state.bounds))
    if state.best.is_stationary.any():
        _test_divergence(state)
    return state.best


def _run_restarts(state: _State) -> None:
    explorer = state.fork()
    state.multistart = multistart = Multistart(
        explorer.search,
        state.best,
        state.bounds,
        partial(_complete_result, explorer),
        state.first_cost,
    )
    if state.search.context.options.restarts is None and (state.is_convex or state.is_unbounded):
        return
    try:
        multistart.run()
    except DeadlineError:
        # An optimum that is already verified keeps its verdict.
        if not (state.search.structure.is_smooth and multistart.best.is_stationary.all()):
            raise
    finally:
        state.accept(multistart.best)
    if state.best is not multistart.first and not state.best.is_stationary.any():
        _test_divergence(state)


def _scan_discontinuities(state: _State) -> None:
    if not state.search.structure.discontinuities:
        return
    search = state.fork().search
    points = find_points_beyond_jumps(search, state.best.x, state.bounds)
    state.has_jumps = bool(points)
    for x in [*points[:MAX_JUMPS_FOLLOWED], search.context.incumbent.x] if points else []:
        result = search.minimize(x, state.bounds, MAX_ITERATIONS_BEYOND_JUMP)
        result = search.select_best(search.evaluate(x, backend=result.backend), result)
        result = _round_to_threshold(state, search, result)
        state.accept(select_regular(search, state.best, result, state.bounds)[0])


def _needs_global_search(state: _State) -> bool:
    """An IF that only joins two smooth pieces, as in Huber's loss, needs no search."""
    structure, best = state.search.structure, state.best
    if structure.is_smooth or not state.is_automatic or not state.bounds.is_free.any():
        return False
    if not structure.discontinuities:
        is_small = state.bounds.is_free.sum() <= MAX_KINKED_SEARCH_VARIABLES
        return bool(is_small and not best.is_stationary.all())
    ends = state.multistart.ends if state.multistart else []
    if state.has_jumps or not is_smooth_strict_minimum(state.search, best):
        return True
    # At a vertex, moving one variable at a time says little, so the restarts must all agree.
    has_active_bound = (state.bounds.is_at_bound(best.x) & state.bounds.is_free).any()
    if has_active_bound or (best.report and best.report.multipliers.any()):
        return not all(end.has_same_loss(best).all() for end in ends)
    return any(end.is_better_than(best).any() for end in ends)


def _search_globally(state: _State) -> None:
    if state.is_unbounded or not _needs_global_search(state):
        return
    explorer = state.fork()
    search, context = explorer.search, explorer.search.context
    context.evaluate_candidate(state.best.x)
    state.has_searched = True
    try:
        backend = run_global_search(context, Task(search.problem, state.best.x, state.bounds))
        result = _polish_search_result(explorer, context.incumbent.x, backend)
    except DeadlineError, KeyboardInterrupt:
        state.search.context.incumbent.update(context.incumbent.x, context.incumbent.score)
        raise
    state.accept(select_regular(search, state.best, result, state.bounds)[0])
    _test_divergence(state)


def _polish_search_result(state: _State, x: Array, backend: str) -> LocalResult:
    """Minimize locally from a point that was found without derivatives."""
    search = state.search
    result = search.select_best(search.evaluate(x), search.minimize(x, state.bounds))
    return _round_to_threshold(state, search, replace(result, backend=backend))


def _round_to_threshold(state: _State, search: LocalSearch, result: LocalResult) -> LocalResult:
    if result.is_stationary.all():
        return result
    x = state.bounds.clip(np.array([float(f"{value:.{THRESHOLD_DIGITS}g}") for value in result.x]))
    return search.select_best(search.evaluate(x, backend=result.backend), result)


STAGES: dict[Stage, Callable[[_State], None]] = {
    Stage.FALLBACK: _retry_with_fallback,
    Stage.SCALE_SCAN: _scan_scales,
    Stage.DIVERGENCE_TEST: _test_divergence,
    Stage.RESTARTS: _run_restarts,
    Stage.DISCONTINUITY_SCAN: _scan_discontinuities,
    Stage.GLOBAL_SEARCH: _search_globally,
}


def solve_continuous(context: SolveContext, task: Task) -> Outcome:
    search = LocalSearch(context, task.problem)
    initial_work = context.budget.work
    first = search.minimize(
        task.x0, task.bounds, search.backends.max_first_iterations, backend=search.backends.first
    )
    first_cost = context.budget.work - initial_work
    is_program = task.program is not None
    state = _State(
        search,
        task.bounds,
        first,
        is_program or is_convex(task.problem.graph),
        is_program,
        first_cost,
    )
    for stage, run_stage in STAGES.items():
        is_requested = stage is Stage.RESTARTS and context.options.restarts
        if not state.is_finished or is_requested:
            with context.enter_stage(stage):
                run_stage(state)
    outcome = classify_result(search, state.best, state.is_convex)
    if outcome.reason is Reason.NOT_STATIONARY and state.has_searched:
        outcome = replace(outcome, reason=Reason.SEARCH_ENDED)
    if outcome.status == "optimal" and search.structure.discontinuities:
        outcome = replace(outcome, is_piecewise_smooth=True)
    multistart = state.multistart or Multistart(
        search, state.best, task.bounds, lambda end: end, 0.0
    )
    return replace(outcome, restarts=multistart.summarize(state.best))
