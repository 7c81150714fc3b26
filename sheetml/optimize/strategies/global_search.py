"""Searches without derivatives, for discontinuous and combinatorial problems."""

from dataclasses import replace

import numpy as np

from sheetml.optimize.backends.base import Backend, Task, run_backend
from sheetml.optimize.backends.late_acceptance import LateAcceptance
from sheetml.optimize.backends.neighborhoods.batch_scoring import BatchScorer
from sheetml.optimize.backends.scipy_global import (
    MAX_POPULATION,
    DifferentialEvolution,
    choose_search_region,
)
from sheetml.optimize.budget import EVOLUTION_WORK
from sheetml.optimize.context import SolveContext
from sheetml.optimize.incumbent import is_improvement
from sheetml.optimize.outcome import Outcome, Reason
from sheetml.optimize.strategies.local_search import LocalSearch
from sheetml.optimize.verification.divergence import detect_divergence
from sheetml.optimize.verification.status import classify_result

MIN_GENERATIONS = 5


def run_global_search(context: SolveContext, task: Task) -> str:
    """Improve the incumbent. Name the backend that last did so, or else that last ran."""
    backends: list[Backend] = [LateAcceptance()]
    if _is_evolution_useful(context, task):
        backends.insert(0, DifferentialEvolution())
    name, incumbent = backends[-1].name, context.incumbent
    if not incumbent.score.violation:
        incumbent.is_on_branch = task.problem.create_branch_test(incumbent.x)
    for backend in backends:
        previous_score = context.incumbent.score
        run_backend(backend, replace(task, x0=context.incumbent.x), context)
        if context.incumbent.score < previous_score:
            name = backend.name
    return name


def _is_evolution_useful(context: SolveContext, task: Task) -> bool:
    """It needs continuous variables, and a budget for several generations."""
    traced = context.traced
    if traced.permutations or traced.is_integer[task.bounds.is_free].all():
        return False
    region_bounds = np.array(choose_search_region(task, context))
    generation_cost = MAX_POPULATION * BatchScorer(context).estimate_point_cost(region_bounds)
    return MIN_GENERATIONS * generation_cost <= EVOLUTION_WORK


def solve_by_evolution(context: SolveContext, task: Task) -> Outcome:
    """Run differential evolution, and polish its point if the problem is smooth."""
    backend = DifferentialEvolution()
    run_backend(backend, task, context)
    if task.problem.structure.is_smooth and not context.traced.is_integer.any():
        search = LocalSearch(context, task.problem)
        result = search.refine(context.incumbent.x, task.bounds, backend=backend.name)
        if not result.is_stationary.all():
            # A population cannot follow a curved constraint to the precision of the KKT check.
            result = search.minimize(context.incumbent.x, task.bounds)
        is_best = not is_improvement(
            context.incumbent.score, context.traced.compute_score(result.x)[0]
        )
        if result.is_stationary.all() and is_best:
            return classify_result(search, detect_divergence(search, result, task.bounds), False)
    return Outcome.from_incumbent(context, Reason.SEARCH_ENDED, backend.name)
