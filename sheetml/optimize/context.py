"""What the stages of one solve share: options, budget, incumbent and the record of attempts."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from functools import lru_cache

import numpy as np

from sheetml import parallel
from sheetml.array_types import Array
from sheetml.autodiff import Evaluation
from sheetml.optimize.budget import Budget
from sheetml.optimize.incumbent import Incumbent
from sheetml.optimize.model.derivatives import NumericProblem
from sheetml.optimize.model.graph import Score
from sheetml.optimize.model.traced_problem import TracedProblem
from sheetml.optimize.options import SolveOptions
from sheetml.optimize.solution import Attempt, Stage

PROGRESS_INTERVAL_SECONDS = 0.1
MAX_CACHED_SCORES, MAX_CACHED_VARIABLES = 20_000, 200


class AttemptLog:
    """One `Attempt` for each stage and backend, in the order in which they first ran."""

    def __init__(self) -> None:
        self.stage = Stage.FIRST_SOLVE
        self.backend = ""
        # The kind of problem in words, for a solve that ends at its deadline.
        self.structure = ""
        self.is_linear = False
        self._attempts: dict[tuple[Stage, str], Attempt] = {}

    def add(self, attempt: Attempt, is_maximizing: bool) -> None:
        key = attempt.stage, attempt.backend
        if earlier := self._attempts.get(key):
            objectives = [x for x in (earlier.objective, attempt.objective) if x is not None]
            attempt = attempt._replace(
                run_count=earlier.run_count + attempt.run_count,
                iteration_count=earlier.iteration_count + attempt.iteration_count,
                objective=(max if is_maximizing else min)(objectives, default=None),
            )
        self._attempts[key] = attempt

    def get_attempts(self) -> tuple[Attempt, ...]:
        return tuple(self._attempts.values())


class SolveContext:
    def __init__(
        self, traced: TracedProblem, options: SolveOptions, budget: Budget | None = None
    ) -> None:
        self.traced = traced
        self.options = options
        self.budget = budget or Budget(options.time_limit)
        self.incumbent = Incumbent(traced)
        self.log = AttemptLog()
        self._progress_time = 0.0
        # A search over integers visits the same points many times.
        self._is_cached = traced.is_integer.all() and traced.start.size <= MAX_CACHED_VARIABLES
        self._get_cached_score = lru_cache(MAX_CACHED_SCORES)(
            lambda key: traced.compute_score(np.frombuffer(key))
        )

    def create_child(self, traced: TracedProblem | None = None) -> SolveContext:
        """Share the budget and the log, but not the incumbent, with a search of `traced`."""
        child = SolveContext(traced, self.options, self.budget) if traced else copy(self)
        child.log, child.incumbent = self.log, Incumbent(child.traced)
        return child

    def create_generator(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.options.seed, *stream])

    @contextmanager
    def enter_stage(self, stage: Stage) -> Iterator[None]:
        previous_stage, self.log.stage = self.log.stage, stage
        try:
            yield
        finally:
            self.log.stage = previous_stage

    def consume_budget(self, work: float) -> None:
        """Count `work`, report progress, and raise `DeadlineError` if no time remains."""
        self.budget.consume(work)
        if (now := time.monotonic()) > self._progress_time + PROGRESS_INTERVAL_SECONDS:
            self._progress_time = now
            losses = self.incumbent.losses
            best = f"; best {self.traced.convert_loss(losses[-1]):.10g}" if losses else ""
            parallel.report_progress(
                f"Fitting ({self.log.stage}): {self.budget.iteration_count:,} iterations{best}"
            )

    def evaluate_candidate(self, x: Array) -> Score:
        """Score `x`, and offer it to the incumbent."""
        if self._is_cached:
            score, work = self._get_cached_score(x.tobytes())
        else:
            score, work = self.traced.compute_score(x)
        self.incumbent.update(x, score)
        self.consume_budget(work)
        return score

    def record_iteration(
        self, problem: NumericProblem, point: Evaluation, work: float | None = None
    ) -> None:
        """Count an iteration, by default a second-order one, and offer `point` to the incumbent."""
        self.budget.iteration_count += 1
        if not problem.graph.is_batch and problem.graph.is_valid_at(point):
            score = problem.graph.compute_score(point)
            self.incumbent.update(point.x, score)
            self.log_iteration(score)
        self.consume_budget(problem.iteration_cost if work is None else work)

    def log_iteration(self, score: Score) -> None:
        if self.options.verbose:
            count, objective = self.budget.iteration_count, self.traced.convert_loss(score.loss)
            violation = f"  violation {score.violation:.3g}" if score.violation else ""
            self.write_log(f"  iteration {count:<5} objective {objective:.12g}{violation}")

    def write_log(self, line: str) -> None:
        if self.options.verbose:
            print(line, file=sys.stderr)

    def record_attempt(
        self, backend: str, iteration_count: int, score: Score | None, run_count: int = 1
    ) -> None:
        """Record `run_count` runs of `backend`, the best of which ended with `score`."""
        is_feasible = score is not None and not score.violation
        objective = self.traced.convert_loss(score.loss) if score and is_feasible else None
        attempt = Attempt(backend, self.log.stage, run_count, iteration_count, objective)
        self.log.add(attempt, self.traced.problem.sense == "maximize")
