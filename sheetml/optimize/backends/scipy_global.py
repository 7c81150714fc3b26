"""scipy's differential evolution, within the bounds or else around the start."""

from dataclasses import replace

import numpy as np

from sheetml.array_types import Array
from sheetml.optimize.backends.base import BackendResult, ProblemFeature, Task, Termination
from sheetml.optimize.backends.neighborhoods.batch_scoring import BatchScorer
from sheetml.optimize.budget import EVOLUTION_WORK, Allocation
from sheetml.optimize.context import SolveContext
from sheetml.optimize.incumbent import is_improvement
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.options import Method
from sheetml.optimize.reductions.equality_projection import EqualityProjection

# A variable without a bound is searched within this many of its sizes.
SEARCH_RADIUS = 4
POPULATION_PER_VARIABLE, MIN_POPULATION, MAX_POPULATION = 15, 40, 150
MAX_GENERATIONS, MAX_STALLED_RUNS = 1000, 3
# Runs alternate between the strategy that converges fastest and the one that explores most.
STRATEGIES = "best1bin", "rand1bin"
CONVERGENCE_TOLERANCE = 1e-10
# Every feasible point ranks below this, and every infeasible one above.
INFEASIBLE_RANK = 1e3
# Estimated seconds that scipy spends on a generation, and on each member of it.
GENERATION_COST, MEMBER_COST = 2e-4, 1e-5
# The fraction of a time limit that it takes, alone and before a further search.
NAMED_TIME_FRACTION, TIME_FRACTION = 0.9, 0.3


class DifferentialEvolution:
    name = "scipy.optimize.differential_evolution"

    def find_unsupported_features(self, task: Task) -> list[ProblemFeature]:
        return []

    def minimize(self, task: Task, context: SolveContext) -> BackendResult:
        """Evolve new populations around the incumbent, until they stop improving on it."""
        if not task.bounds.is_free.any():
            return BackendResult(task.x0, Termination.CONVERGED)
        is_named = context.options.method is Method.DIFFERENTIAL_EVOLUTION
        time_fraction = NAMED_TIME_FRACTION if is_named else TIME_FRACTION
        allocation = context.budget.allocate_search(EVOLUTION_WORK, time_fraction)
        context.evaluate_candidate(task.x0)
        run_index = stalled_run_count = 0
        while not allocation.is_exhausted:
            previous_score = context.incumbent.score
            _evolve_population(
                replace(task, x0=context.incumbent.x), context, allocation, run_index
            )
            run_index += 1
            is_improved = is_improvement(context.incumbent.score, previous_score)
            stalled_run_count = 0 if is_improved else stalled_run_count + 1
            is_stalled = stalled_run_count >= MAX_STALLED_RUNS and not context.budget.has_deadline
            if is_stalled or not is_named or context.incumbent.is_unimprovable:
                break
        termination = (
            Termination.LIMIT_REACHED if allocation.is_exhausted else Termination.CONVERGED
        )
        return BackendResult(context.incumbent.x, termination)


def _evolve_population(
    task: Task, context: SolveContext, allocation: Allocation, run_index: int
) -> None:
    from scipy.optimize import differential_evolution

    free = np.flatnonzero(task.bounds.is_free)
    scorer, projection = BatchScorer(context), EqualityProjection(context, task.bounds)
    start_loss = abs(context.incumbent.score.loss)
    loss_scale = start_loss if 0 < start_loss < np.inf else 1.0

    def compute_ranks(columns: Array) -> Array:
        points = np.repeat(task.x0[None], columns.shape[1], axis=0)
        points[:, free] = columns.T
        violations, losses = scorer.score_points(projection.project_points(points))
        context.budget.work += GENERATION_COST + MEMBER_COST * len(points)
        infeasible_ranks = INFEASIBLE_RANK + np.minimum(np.log1p(violations), INFEASIBLE_RANK)
        return np.where(violations > 0, infeasible_ranks, np.arcsinh(losses / loss_scale))

    def should_stop(intermediate_result: object) -> bool:
        context.budget.iteration_count += 1
        context.log_iteration(context.incumbent.score)
        return allocation.is_exhausted or context.incumbent.is_unimprovable

    region = np.column_stack(choose_search_region(task, context))[free]
    generator = context.create_generator(1, 1, run_index)
    size = min(max(POPULATION_PER_VARIABLE * len(free), MIN_POPULATION), MAX_POPULATION)
    strata = generator.permuted(np.tile(np.arange(size), (len(free), 1)), axis=1).T
    is_integer = context.traced.is_integer[free]
    # An integer at a bound is as likely as any other once the value is rounded.
    lower, upper = region[:, 0] - is_integer / 2, region[:, 1] + is_integer / 2
    differential_evolution(
        compute_ranks,
        region,
        strategy=STRATEGIES[run_index % len(STRATEGIES)],
        init=lower + (upper - lower) * (strata + generator.random(strata.shape)) / size,
        maxiter=MAX_GENERATIONS,
        tol=CONVERGENCE_TOLERANCE,
        polish=False,
        integrality=is_integer,
        rng=generator,
        callback=should_stop,
        vectorized=True,
        updating="deferred",
    )


def choose_search_region(task: Task, context: SolveContext) -> Bounds:
    """Replace the infinite bounds of `task` by ones around its start."""
    sizes = np.max([np.abs(task.x0), task.problem.typical_x, context.traced.is_integer], axis=0)
    lower, upper = task.bounds
    return Bounds(
        np.where(np.isfinite(lower), lower, task.x0 - SEARCH_RADIUS * sizes),
        np.where(np.isfinite(upper), upper, task.x0 + SEARCH_RADIUS * sizes),
    )
