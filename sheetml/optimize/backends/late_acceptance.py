"""Iterated local search with late acceptance, on batches of neighbors.

The current local optimum is perturbed, and a descent from there gives a new one. That is accepted
if it is no worse than the current one is, or was a fixed number of descents ago. So the search
needs no temperature, and does not depend on the scale of the objective.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array
from sheetml.optimize.backends.base import BackendResult, ProblemFeature, Task, Termination
from sheetml.optimize.backends.neighborhoods.batch_scoring import BatchScorer
from sheetml.optimize.backends.neighborhoods.moves import Neighborhood
from sheetml.optimize.backends.scipy_global import choose_search_region
from sheetml.optimize.budget import LATE_ACCEPTANCE_WORK
from sheetml.optimize.context import SolveContext
from sheetml.optimize.incumbent import is_improvement
from sheetml.optimize.model.graph import WORST_SCORE, Score

# The rest of a time limit is left for the local refinement of the result.
TIME_FRACTION = 0.95
# Estimated seconds to generate a batch, and each variable of each point in it.
STEP_COST, VARIABLE_COST = 2e-4, 1.5e-8
MAX_BATCH_SIZE, COST_SAMPLE_BATCHES = 256, 8
# A descent ends after this many neighbors for each variable bring no improvement.
STALL_POINTS_PER_VARIABLE, MIN_STALL_STEPS = 10, 4
# Continuous variables can improve for ever, so a descent is at most this many stalls long.
MAX_DESCENT_STALLS = 50
MIN_RELATIVE_DESCENT = 1e-7
HISTORY_LENGTH, PERTURBATION_MOVES = 20, 2
# A run ends after this many descents bring no improvement, and the search after this many runs.
STALL_DESCENTS_PER_VARIABLE, MIN_STALL_DESCENTS, MAX_STALLED_RUNS = 2, 10, 4
# The penalty on violation grows at each infeasible step, and decays at each feasible one.
PENALTY_GROWTH, PENALTY_DECAY = 1.1, 0.9
MIN_RELATIVE_PENALTY, MAX_RELATIVE_PENALTY = 1e-6, 1e9


class LateAcceptance:
    name = "sheetml late-acceptance search"

    def find_unsupported_features(self, task: Task) -> list[ProblemFeature]:
        return []

    def minimize(self, task: Task, context: SolveContext) -> BackendResult:
        context.evaluate_candidate(task.x0)
        generator = context.create_generator(1, 2)
        region = choose_search_region(task, context)
        neighborhood = Neighborhood(context, task.bounds, region, generator)
        if neighborhood.moves:
            _IteratedSearch(task, context, neighborhood).run_restarts()
        return BackendResult(context.incumbent.x, Termination.LIMIT_REACHED)


class _Candidate(NamedTuple):
    x: Array
    score: Score


class _IteratedSearch:
    def __init__(self, task: Task, context: SolveContext, neighborhood: Neighborhood) -> None:
        self._context, self._neighborhood = context, neighborhood
        self._allocation = context.budget.allocate_search(LATE_ACCEPTANCE_WORK, TIME_FRACTION)
        self._scorer = BatchScorer(context)
        self._variable_count = int(task.bounds.is_free.sum())
        samples = [neighborhood.sample_points(task.x0, 2) for _ in range(COST_SAMPLE_BATCHES)]
        point_cost = self._scorer.estimate_point_cost(np.vstack([task.x0, *samples]))
        # A batch makes one move, so its points should cost no more than its overhead.
        batch_size = (STEP_COST + self._scorer.pass_cost) / (
            point_cost + VARIABLE_COST * task.x0.size
        )
        self._batch_size = int(np.clip(batch_size, 1, MAX_BATCH_SIZE))
        stall_points = STALL_POINTS_PER_VARIABLE * self._variable_count
        self._max_stall_steps = max(MIN_STALL_STEPS, stall_points // self._batch_size)
        loss = abs(context.incumbent.score.loss)
        self._penalty = self._loss_scale = loss if 0 < loss < np.inf else 1.0

    @property
    def _is_finished(self) -> bool:
        return self._allocation.is_exhausted or self._context.incumbent.is_unimprovable

    def run_restarts(self) -> None:
        """Run from the incumbent, and then from random walks away from it."""
        incumbent, has_deadline = self._context.incumbent, self._context.budget.has_deadline
        move_count = stalled_run_count = 0
        while not self._is_finished and (has_deadline or stalled_run_count < MAX_STALLED_RUNS):
            previous_score = incumbent.score
            self._iterate_descents(self._perturb_point(incumbent.x, move_count))
            is_improved = is_improvement(incumbent.score, previous_score)
            stalled_run_count = 0 if is_improved else stalled_run_count + 1
            move_count = self._variable_count

    def _iterate_descents(self, start: _Candidate) -> None:
        self._neighborhood.focus_on_changes(None)
        current = self._descend_from(start, None)
        history = deque([current.score] * HISTORY_LENGTH, HISTORY_LENGTH)
        best_score, stall_count = current.score, 0
        max_stall_count = max(
            MIN_STALL_DESCENTS, STALL_DESCENTS_PER_VARIABLE * self._variable_count
        )
        while stall_count < max_stall_count and not self._is_finished:
            self._neighborhood.focus_on_changes(current.x)
            trial = self._descend_from(self._perturb_point(current.x, PERTURBATION_MOVES), current)
            threshold = max(map(self._compute_merit, (current.score, history[0])))
            if self._compute_merit(trial.score) <= threshold:
                current = trial
            history.append(current.score)
            stall_count = 0 if is_improvement(trial.score, best_score) else stall_count + 1
            best_score = min(best_score, trial.score)

    def _perturb_point(self, x: Array, move_count: int) -> _Candidate:
        for _ in range(move_count):
            x = next(iter(self._neighborhood.sample_points(x, PERTURBATION_MOVES + 1)), x)
            self._context.consume_budget(STEP_COST)
        return _Candidate(x, self._scorer.score_points(x[None]).get_score(0))

    def _descend_from(self, current: _Candidate, known_optimum: _Candidate | None) -> _Candidate:
        """Take steps until they stall, or lead back to the score of `known_optimum`."""
        stall_count = 0
        for _ in range(MAX_DESCENT_STALLS * self._max_stall_steps):
            if stall_count >= self._max_stall_steps or self._is_finished:
                break
            current, is_improved = self._take_step(current)
            if is_improved and known_optimum and current.score == known_optimum.score:
                break
            stall_count = 0 if is_improved else stall_count + 1
        return current

    def _take_step(self, current: _Candidate) -> tuple[_Candidate, bool]:
        """Move to the best of a batch of neighbors, unless it is worse. Test if it is better."""
        self._context.budget.iteration_count += 1
        self._context.consume_budget(STEP_COST + VARIABLE_COST * current.x.size * self._batch_size)
        self._adapt_penalty(current.score)
        points = self._neighborhood.sample_points(current.x, self._batch_size)
        if not len(points):
            self._neighborhood.record_result(np.zeros(0), is_improved=False)
            return current, False
        scores = self._scorer.score_points(points)
        merits = scores.losses + self._penalty * scores.violations
        index, current_merit = int(merits.argmin()), self._compute_merit(current.score)
        merit = float(merits[index])
        is_improved = merit + MIN_RELATIVE_DESCENT * abs(merit) < current_merit
        self._neighborhood.record_result(merits, is_improved)
        if merit > current_merit:
            return current, False
        return _Candidate(points[index], scores.get_score(index)), is_improved

    def _adapt_penalty(self, score: Score) -> None:
        if score == WORST_SCORE:
            return
        if score.violation:
            limit = MAX_RELATIVE_PENALTY * self._loss_scale
            self._penalty = min(limit, self._penalty * PENALTY_GROWTH)
        else:
            limit = MIN_RELATIVE_PENALTY * self._loss_scale
            self._penalty = max(limit, self._penalty * PENALTY_DECAY)

    def _compute_merit(self, score: Score) -> float:
        return score.loss + self._penalty * score.violation
