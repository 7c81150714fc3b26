"""The strategy for models that are linear, or convex quadratic, between their comparisons.

Fixed charges, price breaks and cardinality limits are of this kind. The big-M program is a
relaxation, so a point that attains its bound is a global optimum. Where the constraints leave a
variable unbounded, a first solve within provisional bounds gives an objective cutoff, and the
bounds that follow from the cutoff exclude no better point.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sheetml.array_types import Array
from sheetml.optimize.backends.base import BackendResult, Task, Termination, run_backend
from sheetml.optimize.backends.programs.adapters import Clarabel, Highs
from sheetml.optimize.backends.programs.highs import SearchLimits, tighten_bounds
from sheetml.optimize.budget import DeadlineError
from sheetml.optimize.context import SolveContext
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.outcome import Outcome, Reason
from sheetml.optimize.reductions.big_m import BigMProgram, build_big_m_program
from sheetml.optimize.reductions.lifting import LiftedGraph
from sheetml.optimize.reductions.linear_constraints import (
    extract_linear_constraints,
    propagate_bounds,
    round_integer_bounds,
)
from sheetml.optimize.reductions.linearization.affine_form import (
    CANCELLATION_TOLERANCE,
    round_noise,
)
from sheetml.optimize.reductions.linearization.indicators import UnsupportedModelError
from sheetml.optimize.reductions.quadratic_program import QuadraticProgram
from sheetml.optimize.solution import Stage
from sheetml.optimize.strategies.convex_branching import (
    ConvexSubproblems,
    classify_bound,
    refine_outcome,
    solve_integer_program,
)

# A planning model has at most this many indicators for each variable. With more, they belong to
# rows of data, and the relaxation is weak: such a program must be small, and is tried briefly.
MAX_INDICATORS_PER_VARIABLE, MAX_DATA_INDICATORS = 10, 150
MIN_NODES, MAX_NODES, NODES_PER_VARIABLE = 300, 20_000, 100
PLANNING_TIME_FRACTION, DATA_TIME_FRACTION = 0.98, 0.3
# The first solve only has to find a good point.
FIRST_SOLVE_NODES, FIRST_SOLVE_GAP, FIRST_SOLVE_TIME_FRACTION = 10, 0.2, 0.3
MAX_TIGHTENED_VARIABLES = 2000
# Provisional bounds are this multiple of the model's largest number, except "no limit" like 1E+30.
PROVISIONAL_BOUND_FACTOR, NO_LIMIT = 10, 1e20
# The fractions of the strict margins that are tried, with the indicators fixed. The last is
# within the solvers' tolerances, so it only counts if the full margin is feasible.
MARGIN_FRACTIONS = (0.0, 1.0, 1e-4)
# A point attains a program's objective within this fraction of the objective's terms.
ATTAINMENT_TOLERANCE = 1e-7
# Excel compares 15 digits, so rounding error must not leave a value just short of a threshold.
THRESHOLD_DIGITS = 12

type Strategy = Callable[[SolveContext, Task], Outcome]


def solve_with_indicators(context: SolveContext, task: Task, fallback: Strategy) -> Outcome:
    """Solve the big-M program. If there is none, or it settles nothing, go on with `fallback`."""
    if (search := IndicatorSearch.from_task(context, task)) is None:
        return fallback(context, task)
    with context.enter_stage(Stage.INDICATORS):
        if outcome := search.run():
            return outcome
    if not search.backend:
        return fallback(context, task)
    x, score = context.incumbent.x, context.incumbent.score
    try:
        outcome = fallback(context, replace(task, x0=task.x0 if score.violation else x))
    except DeadlineError:
        outcome = Outcome.from_incumbent(context, Reason.STOPPED, context.log.backend)
    if not score.violation and not context.traced.compute_score(outcome.x)[0] < score:
        is_same_point = outcome.has_solution and np.array_equal(outcome.x, x)
        outcome = outcome if is_same_point else Outcome(x, Reason.SEARCH_ENDED)
        outcome = replace(outcome, backend=search.backend)
    if not outcome.has_solution or outcome.is_global_optimum:
        return outcome
    return replace(outcome, loss_bound=search.loss_bound)


def has_linear_big_m_program(context: SolveContext, task: Task) -> bool:
    search = IndicatorSearch.from_task(context, task)
    return search is not None and search.has_linear_program()


class IndicatorSearch:
    """`backend` found the incumbent, and no feasible point has a loss below `loss_bound`."""

    def __init__(
        self, context: SolveContext, task: Task, lifted: LiftedGraph, linear: QuadraticProgram
    ) -> None:
        self._context, self._task, self._lifted, self._linear = context, task, lifted, linear
        self.bounds = propagate_bounds(linear, task.bounds) or task.bounds
        self.backend = ""
        self.loss_bound: float | None = None
        # The objective of the program at the incumbent.
        self._cutoff = math.inf

    @classmethod
    def from_task(cls, context: SolveContext, task: Task) -> IndicatorSearch | None:
        traced = context.traced
        if traced.permutations or (graph := traced.unrolled_graph) is None:
            return None
        try:
            lifted = LiftedGraph(traced, graph)
        except UnsupportedModelError:
            return None
        context.consume_budget(lifted.work)
        return cls(context, task, lifted, extract_linear_constraints(traced, graph))

    def build_program(self, bounds: Bounds) -> BigMProgram | None:
        """Return None if there is no program, or it has too many indicators."""
        self._context.consume_budget(self._lifted.work)
        big_m = build_big_m_program(self._lifted, self._linear, bounds)
        if big_m is None or self._is_planning(big_m):
            return big_m
        return big_m if big_m.indicator_count <= MAX_DATA_INDICATORS else None

    def has_linear_program(self) -> bool:
        big_m, _ = self._build_complete_program()
        return big_m is not None and big_m.program.is_polyhedral

    def build_standalone_program(self) -> QuadraticProgram | None:
        """Build a linear program for another solver: with strict margins, and finite bounds."""
        big_m, bounds = self._build_complete_program()
        if big_m is None or not big_m.program.is_polyhedral or self._lifted.is_transformed:
            return None
        if bounds is not self.bounds:
            self._solve(big_m, bounds, self._get_limits(big_m, is_first=True))
            self._tighten_bounds()
            big_m, _ = self._build_complete_program()
        return big_m.apply_margins() if big_m else None

    def run(self) -> Outcome | None:
        """Return None if other strategies may still find a better point."""
        try:
            return self._run_stages()
        except DeadlineError:
            if not self.backend:
                raise
            return self._classify_bound() or self._create_outcome(Reason.STOPPED)

    def _run_stages(self) -> Outcome | None:
        big_m, bounds = self._build_complete_program()
        if big_m is None:
            return None
        if big_m.program.is_polyhedral and big_m.program.is_integer.any():
            self._solve(big_m, bounds, self._get_limits(big_m, is_first=True))
            if outcome := self._classify_bound():
                return outcome
            self._tighten_bounds()
            big_m, bounds = self._build_complete_program()
            if big_m is None:
                return None
        limits = self._get_limits(big_m)
        termination, is_attained = self._solve(big_m, bounds, limits)
        if outcome := self._classify_bound():
            return refine_outcome(self._context, self._task, outcome)
        if termination is Termination.INFEASIBLE and self._is_relaxation(big_m, bounds):
            is_proven = self._context.incumbent.score.violation > 0
            return self._create_outcome(Reason.GLOBAL_OPTIMUM) if is_proven else None
        if termination is Termination.CONVERGED and not is_attained and big_m.margins.any():
            # The relaxation's optimum lies on the excluded side of a threshold.
            termination, is_attained = self._solve(big_m, bounds, limits, is_strict=True)
        if not is_attained or self._is_at_provisional_bound(bounds):
            return None
        if termination is Termination.CONVERGED:
            return self._create_outcome(Reason.INDICATORS_OPTIMIZED)
        if not self._is_planning(big_m):
            return None
        # A search without derivatives does not improve on a long branch and bound.
        has_deadline = self._context.budget.has_deadline
        return self._create_outcome(Reason.STOPPED if has_deadline else Reason.SEARCH_ENDED)

    def _build_complete_program(self) -> tuple[BigMProgram | None, Bounds]:
        """Add provisional bounds if the proven ones leave a big-M coefficient infinite."""
        if (big_m := self.build_program(self.bounds)) and big_m.is_complete:
            return big_m, self.bounds
        x, (lower, upper) = self._context.incumbent.x, self.bounds
        total = sum(abs(form.constant) for form in self._lifted.constraints)
        sizes = np.abs([1.0, total, *x, *lower, *upper, *self._lifted.list_constants()])
        limit = np.ceil(PROVISIONAL_BOUND_FACTOR * sizes[sizes < NO_LIMIT].max())
        bounds = Bounds(np.maximum(lower, -limit), np.minimum(upper, limit))
        big_m = self.build_program(bounds)
        return big_m if big_m and big_m.is_complete else None, bounds

    def _tighten_bounds(self) -> None:
        """Restrict the bounds to the points that are at least as good as the incumbent."""
        count = len(self._task.x0)
        if self._cutoff == math.inf or count > MAX_TIGHTENED_VARIABLES:
            return
        relaxation = self.build_program(self.bounds)
        if relaxation and not relaxation.has_sampled_jumps:
            program = relaxation.program.add_cutoff(self._cutoff)
            lower, upper = tighten_bounds(
                program, np.flatnonzero(self.bounds.is_free), self._context
            )
            bounds = Bounds(lower[:count], upper[:count])
            self.bounds = round_integer_bounds(bounds, self._linear.is_integer)

    def _is_planning(self, big_m: BigMProgram) -> bool:
        return big_m.indicator_count <= MAX_INDICATORS_PER_VARIABLE * len(self._task.x0)

    def _get_limits(self, big_m: BigMProgram, is_first: bool = False) -> SearchLimits:
        budget, is_planning = self._context.budget, self._is_planning(big_m)
        if is_first:
            deadline = budget.allocate_search(0, FIRST_SOLVE_TIME_FRACTION).deadline
            return SearchLimits(FIRST_SOLVE_NODES, FIRST_SOLVE_GAP, deadline)
        if budget.has_deadline:
            fraction = PLANNING_TIME_FRACTION if is_planning else DATA_TIME_FRACTION
            return SearchLimits(deadline=budget.allocate_search(0, fraction).deadline)
        node_count = NODES_PER_VARIABLE * len(self._task.x0) if is_planning else 0
        return SearchLimits(min(max(MIN_NODES, node_count), MAX_NODES))

    def _is_relaxation(self, big_m: BigMProgram, bounds: Bounds) -> bool:
        """Test that no point better than the incumbent is missing from the program."""
        return bounds is self.bounds and not big_m.has_sampled_jumps

    def _is_at_provisional_bound(self, bounds: Bounds) -> bool:
        x = self._context.incumbent.x
        sides = zip(bounds, self.bounds, strict=True)
        return any((np.isclose(x, side) & (side != proven)).any() for side, proven in sides)

    def _solve(
        self, big_m: BigMProgram, bounds: Bounds, limits: SearchLimits, is_strict: bool = False
    ) -> tuple[Termination, bool]:
        """Return how the solve ended, and whether the incumbent attains the objective it found."""
        program = big_m.apply_margins() if is_strict else big_m.program
        previous_score = self._context.incumbent.score
        if program.is_polyhedral or not program.is_integer.any():
            result, name, is_attained = self._solve_by_backend(big_m, program, limits)
        else:
            subproblems = ConvexSubproblems(
                self._context,
                self._task,
                program,
                lambda _, objective: self._lifted.convert_objective(objective),
                lambda z: self._offer_solution(big_m, z),
            )
            result, name = solve_integer_program(subproblems)
            is_attained = subproblems.best_point is not None
        if self._context.incumbent.score < previous_score or not self.backend:
            self.backend = name
        if result.loss_bound is not None and self._is_relaxation(big_m, bounds) and not is_strict:
            self.loss_bound = max(b for b in (result.loss_bound, self.loss_bound) if b is not None)
        return result.termination, is_attained

    def _solve_by_backend(
        self, big_m: BigMProgram, program: QuadraticProgram, limits: SearchLimits
    ) -> tuple[BackendResult, str, bool]:
        """The result's bound is on the problem's loss."""
        backend = Highs(limits) if program.is_polyhedral else Clarabel()
        result = run_backend(backend, replace(self._task, program=program), self._context)
        if result.x is None:
            return replace(result, loss_bound=None), backend.name, False
        is_attained, bound = False, result.loss_bound
        with suppress(DeadlineError):
            is_attained = self._offer_solution(big_m, result.x)
        if result.termination is Termination.CONVERGED:
            bound = program.compute_objective(result.x) + self._estimate_error(program, result.x)
        loss_bound = None if bound is None else self._lifted.convert_objective(bound)
        return replace(result, loss_bound=loss_bound), backend.name, is_attained

    def _offer_solution(self, big_m: BigMProgram, z: Array) -> bool:
        """Offer the problem's variables, moved off the thresholds if need be, to the incumbent.

        Return whether the incumbent then attains the objective of `z`.
        """
        context, program = self._context, big_m.program
        size = np.abs(program.cost) @ np.abs(z) + abs(program.constant)
        objective = program.compute_objective(z)
        target = objective + ATTAINMENT_TOLERANCE * max(size, abs(objective))

        def try_point(fixed: QuadraticProgram, point: Array) -> bool:
            # Propagation makes a variable exactly 0 where its indicator is off.
            bounds = propagate_bounds(fixed, fixed.bounds) or fixed.bounds
            x = self._task.bounds.clip(bounds.clip(point)[: len(self._task.x0)]) + 0.0
            rounded = self._task.bounds.clip(
                np.array([round_noise(v, THRESHOLD_DIGITS) for v in x])
            )
            limit = self._lifted.convert_objective(target)
            snapped = np.where(
                np.abs(rounded - x) <= CANCELLATION_TOLERANCE * np.abs(x), rounded, x
            )
            return any(context.evaluate_candidate(y) <= (0.0, limit) for y in (snapped, x, rounded))

        z = np.where(program.is_integer, np.rint(z), z)
        is_attained = try_point(program.fix_integers(z), z)
        for fraction in MARGIN_FRACTIONS if big_m.margins.any() else MARGIN_FRACTIONS[:1]:
            if is_attained:
                break
            fixed = big_m.apply_margins(fraction).fix_integers(z)
            backend = Highs() if fixed.is_polyhedral else Clarabel()
            point = run_backend(backend, replace(self._task, program=fixed), context).x
            if point is None:
                break
            is_attained = try_point(fixed, point)
        if is_attained:
            self._cutoff = min(self._cutoff, target)
        return is_attained

    @staticmethod
    def _estimate_error(program: QuadraticProgram, z: Array) -> float:
        """Estimate the rounding error of an objective whose terms cancel."""
        return CANCELLATION_TOLERANCE * float(np.abs(program.cost) @ np.abs(z))

    def _classify_bound(self) -> Outcome | None:
        return classify_bound(self._context, self.loss_bound, self.backend)

    def _create_outcome(self, reason: Reason) -> Outcome:
        outcome = Outcome.from_incumbent(self._context, reason, self.backend)
        return replace(outcome, loss_bound=self.loss_bound)
