"""Local searches from several starts: along a batch axis, on workers, or one after another."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sheetml import parallel
from sheetml.array_types import Array
from sheetml.optimize.backends.batched_newton import BatchedNewton
from sheetml.optimize.context import SolveContext
from sheetml.optimize.model.batched_problem import can_replicate, replicate_problem
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.model.derivatives import NumericProblem
from sheetml.optimize.model.structure import ProblemStructure
from sheetml.optimize.model.traced_problem import TracedProblem
from sheetml.optimize.options import SolveOptions
from sheetml.optimize.strategies.local_result import LocalResult
from sheetml.optimize.strategies.local_search import LocalSearch
from sheetml.optimize.strategies.start_sampling import backtrack_to_finite

MAX_ITERATIONS = 120
# With several components one is always slow. Any that improves is followed up afterwards.
MAX_BATCH_ITERATIONS = 40
# A batch pays while the overhead of each operation dominates, up to this many elements in all.
MAX_BATCH_ELEMENTS, MAX_BATCH_SIZE = 50_000, 16
# The size of a round must not depend on the workers, as its starts follow from earlier rounds.
WORKER_ROUND_SIZE = 4
# The estimated seconds of a run that is worth sending to a worker.
MIN_WORKER_COST = 0.1


@dataclass(frozen=True)
class RestartRunner:
    search: LocalSearch
    bounds: Bounds

    def get_batch_size(self) -> int:
        """Get how many runs can share a batch axis, or 1."""
        problem = self.search.problem
        if not isinstance(self.search.backends.repeated, BatchedNewton) or not can_replicate(
            problem
        ):
            return 1
        element_count = max(node.size for node in problem.graph.nodes)
        return int(np.clip(MAX_BATCH_ELEMENTS // element_count, 1, MAX_BATCH_SIZE))

    def can_use_workers(self, run_cost: float) -> bool:
        """A run on a worker can neither trace the graph again nor watch the deadline."""
        context, graph = self.search.context, self.search.problem.graph
        is_reproducible = graph is context.traced.graph and not graph.guards
        return run_cost >= MIN_WORKER_COST and is_reproducible and not context.budget.has_deadline

    def run_all(self, starts: list[Array], safe_x: Array) -> list[LocalResult]:
        """A start at which the sheet gives an error value is first moved towards `safe_x`."""
        if len(starts) > 1 and self.get_batch_size() > 1:
            return self._run_batch(np.array(starts), safe_x)
        starts = [backtrack_to_finite(self.search, start, safe_x) for start in starts]
        if len(starts) == 1:
            return [self._run(self.search, starts[0])]
        context, results = self.search.context, []
        for result, work, iteration_count in parallel.run_ordered(
            self, starts, context.options.seed, "Restarts"
        ):
            context.budget.iteration_count += iteration_count
            context.record_attempt(
                result.backend, iteration_count, context.evaluate_candidate(result.x)
            )
            context.consume_budget(work)
            results.append(result)
        return results

    def _run(self, search: LocalSearch, start: Array) -> LocalResult:
        max_iterations = MAX_ITERATIONS if search.components.count == 1 else MAX_BATCH_ITERATIONS
        return search.minimize(start, self.bounds, max_iterations, verify=False)

    def _run_batch(self, starts: Array, safe_x: Array) -> list[LocalResult]:
        context = self.search.context
        batch = LocalSearch(context, replicate_problem(self.search.problem, starts))
        x = backtrack_to_finite(batch, starts.ravel(), np.tile(safe_x, len(starts)))
        end = batch.minimize(x, batch.problem.bounds, MAX_BATCH_ITERATIONS, verify=False)
        results = [
            replace(self.search.evaluate(x, backend=end.backend), has_converged=has_converged)
            for x, has_converged in zip(
                end.x.reshape(starts.shape), end.has_converged[:, None], strict=True
            )
        ]
        best_x = results[int(np.argmin(end.losses))].x
        # The backend's own record counts the batch as one run, and has no objective.
        context.record_attempt(end.backend, 0, context.evaluate_candidate(best_x), len(starts) - 1)
        return results

    def __call__(self, start: Array, _seed: int) -> tuple[LocalResult, float, int]:
        """Run with a new context, so that the work counts alike wherever it is done."""
        context = SolveContext(self.search.context.traced, self.search.context.options)
        with np.errstate(all="ignore"):
            result = self._run(LocalSearch(context, self.search.problem), start)
        return result, context.budget.work, context.budget.iteration_count

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker builds its own search on the graph that it traces when it unpickles."""
        search, traced = self.search, self.search.context.traced
        options = replace(search.context.options, verbose=False)
        return _rebuild_runner, (traced, options, search.structure, search.start, self.bounds)


def _rebuild_runner(
    traced: TracedProblem,
    options: SolveOptions,
    structure: ProblemStructure,
    start: Array,
    bounds: Bounds,
) -> RestartRunner:
    with np.errstate(all="ignore"):
        numeric_problem = NumericProblem(traced.graph, structure, start, bounds)
        return RestartRunner(LocalSearch(SolveContext(traced, options), numeric_problem), bounds)
