"""Restarts from seeded points, for as long as they might find a better regular optimum."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sheetml.array_types import Mask
from sheetml.optimize import budget, tolerances
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.outcome import RestartSummary
from sheetml.optimize.solution import Defect, LocalOptimum
from sheetml.optimize.strategies.local_result import LocalResult
from sheetml.optimize.strategies.local_search import LocalSearch
from sheetml.optimize.strategies.restart_runner import WORKER_ROUND_SIZE, RestartRunner
from sheetml.optimize.strategies.start_sampling import sample_start_point
from sheetml.optimize.verification.newton_step import decompose_scaled_hessians
from sheetml.optimize.verification.regularity import (
    find_regular_components,
    measure_singularity,
    select_regular,
)

# Fewer runs would be no evidence, so none is made if these do not fit the budget.
MIN_RUNS = 3
# The work that is allowed for them, however costly each is.
MAX_MINIMUM_WORK = 1.0
# The work that is allowed where no sign of negative curvature has been seen.
CONVEX_LOOKING_WORK = 0.06
# The runs to make while no regular optimum is known, and the most in any case.
RUNS_WITHOUT_OPTIMUM, MAX_RUNS = 24, 80
# After this many runs, this many that reached the best optimum are enough.
CONFIRMING_RUNS, CONFIRMING_AGREEMENTS = 24, 4
# The first solve smooths kinks at about three times as many widths as a restart.
SMOOTHING_COST_RATIO = 3
# An optimum must gain more than this many tenfold steps towards a singularity of the same
# objective. For a normal mixture that is 4.6 in log-likelihood.
SPURIOUS_STEP_COUNT = 2


@dataclass
class _Optimum:
    """The best of `run_count` runs that ended with the same loss."""

    result: LocalResult
    run_count: int = 1
    is_from_start: bool = False
    defect: Defect | None = None


class Multistart:
    """`complete` takes a run that improves on the best through the remaining local stages.

    `first_cost` is the work of the search that ended at `first`.
    """

    def __init__(
        self,
        search: LocalSearch,
        first: LocalResult,
        bounds: Bounds,
        complete: Callable[[LocalResult], LocalResult],
        first_cost: float,
    ) -> None:
        self.search, self.first, self.bounds, self.complete = search, first, bounds, complete
        self.best = first
        self.ends: list[LocalResult] = []
        self.optima = [_Optimum(first, is_from_start=True)]
        self._runner = RestartRunner(search, bounds)
        self._first_work, self._first_cost = search.context.budget.work, first_cost

    def run(self) -> None:
        """`best` and the summary remain valid if this raises at the deadline."""
        while count := self._plan_round():
            indices = range(len(self.ends), len(self.ends) + count)
            starts = [sample_start_point(self.search, self.best.x, self.bounds, i) for i in indices]
            ends = self._runner.run_all(starts, self.best.x)
            for end in sorted(ends, key=lambda end: (end.violations.sum(), end.losses.sum())):
                self.ends.append(self._update_best_result(end))
        if self.search.components.count > 1:
            return
        if self._measure_singularity(self.best):
            self._replace_singular_best()
        elif self.best.is_better_than(self.first).all():
            self._reject_spurious_optima()

    def _measure_singularity(self, result: LocalResult) -> float:
        return float(measure_singularity(self.search, result, self.bounds)[0])

    def _replace_singular_best(self) -> None:
        """Take the best strict optimum, though it is worse, if the start led to a singularity."""
        for optimum in sorted(self.optima, key=lambda optimum: optimum.result.losses[0]):
            if not optimum.defect and not self._measure_singularity(optimum.result):
                result = self.complete(optimum.result)
                if result.is_strict_minimum and not self._measure_singularity(result):
                    self._select_worse_optimum(result, Defect.SINGULAR)
                    return

    def _select_worse_optimum(self, result: LocalResult, defect: Defect) -> None:
        self.best = result
        for optimum in self.optima:
            if optimum.result.is_better_than(result).all():
                optimum.defect = optimum.defect or defect

    def _reject_spurious_optima(self) -> None:
        """Keep the first optimum if the objective is unbounded and the others gain little.

        A mixture has a local maximum at every few observations that lie close together.
        """
        is_regular = find_regular_components(self.search, self.first).all()
        if not is_regular or self._measure_singularity(self.first):
            return
        gains = map(self._measure_singularity, self.ends)
        threshold = SPURIOUS_STEP_COUNT * min(filter(None, gains), default=0.0)
        if self.first.losses[0] - self.best.losses[0] < threshold:
            self._select_worse_optimum(self.first, Defect.SPURIOUS)

    def _update_best_result(self, end: LocalResult) -> LocalResult:
        """Replace the best if `end` leads to a better regular point. Return the finished run."""
        defect = None
        is_better = end.is_better_than(self.best)
        is_barred = is_better & self._find_pole_crossings(end) if is_better.any() else is_better
        if is_better.any() and (is_barred == is_better).all():
            defect = Defect.ACROSS_POLE
        elif is_better.any() and not self._is_known_defect(end):
            end = self.complete(self.search.combine(self.best, end, is_better & ~is_barred))
            self.best, defect = select_regular(self.search, self.best, end, self.bounds)
        if self.search.components.count == 1:
            self._record_optimum(end, defect)
        return end

    def _find_pole_crossings(self, end: LocalResult) -> Mask:
        """Find where `end` lies across a pole from a regular optimum, and needs no completion."""
        problem = self.search.problem
        crosses = problem.create_pole_detector(self.best.x).find_crossings(problem.evaluate(end.x))
        return crosses & find_regular_components(self.search, self.best)

    def _is_known_defect(self, end: LocalResult) -> bool:
        return any(o.defect and end.has_same_loss(o.result).all() for o in self.optima)

    def _record_optimum(self, end: LocalResult, defect: Defect | None) -> None:
        for optimum in self.optima:
            # Degenerate points have arbitrary losses, so each kind is listed once.
            is_same_kind = (
                defect is not None and defect is optimum.defect and not end.is_stationary[0]
            )
            if is_same_kind or end.has_same_loss(optimum.result).all():
                optimum.run_count += 1
                if end is self.best:
                    optimum.result = end
                return
        is_optimum = end.has_converged.all() and not end.violations.any()
        if is_optimum or defect or end is self.best:
            self.optima.append(_Optimum(end, defect=defect))

    def _plan_round(self) -> int:
        """Choose the number of runs in the next round; 0 ends the restarts."""
        context, run_count = self.search.context, len(self.ends)
        work = context.budget.work - self._first_work
        run_cost = work / run_count if run_count else self._estimate_first_run_cost()
        round_size = self._runner.get_batch_size()
        is_batched = round_size > 1
        if not is_batched and self._runner.can_use_workers(run_cost):
            round_size = WORKER_ROUND_SIZE
        if context.options.restarts is not None:
            return min(round_size, context.options.restarts - run_count)
        missing_count = self._count_required_runs() - run_count
        if is_batched and not run_count:
            run_cost /= round_size**0.5
        affordable_count = int((self._choose_work_limit() - work) / max(run_cost, 1e-9))
        if missing_count <= 0 or affordable_count < max(1, MIN_RUNS - run_count):
            return 0
        # A batch costs little more with a few further runs, and a second batch costs double.
        count = max(missing_count, round_size // 2) if is_batched else missing_count
        return min(round_size, count, affordable_count)

    def _estimate_first_run_cost(self) -> float:
        return self._first_cost / (SMOOTHING_COST_RATIO if self.search.structure.has_kinks else 1)

    def _is_best_regular(self) -> bool:
        return bool(find_regular_components(self.search, self.best).all())

    @cached_property
    def _looks_convex(self) -> bool:
        """Whether the Hessian at the start is semidefinite too, as for a multinomial logit.

        The Gauss-Newton Hessian of a sum of squares always is, and so is no evidence.
        """
        problem = self.search.problem
        is_plain = problem.structure.is_smooth and not problem.constraints.size
        if not is_plain or problem.is_large or problem.residuals is not None:
            return False
        hessians = problem.compute_component_hessians(problem.evaluate(problem.start))
        scales = np.sqrt(np.abs(np.diagonal(hessians, axis1=1, axis2=2)))
        eigenvalues, _ = decompose_scaled_hessians(hessians, scales, scales == 0)
        return bool((eigenvalues[:, 0] > -tolerances.WEAK_CURVATURE * eigenvalues[:, -1]).all())

    def _choose_work_limit(self) -> float:
        is_improved = self.best.is_better_than(self.first).any()
        if is_improved or not self._is_best_regular():
            return budget.RESTART_WORK_IMPROVING
        groups = self.best.report.non_identifiable_groups if self.best.report else []
        is_plateau = any(len(group) == 1 for group in groups)
        is_multimodal = is_plateau or self._count_distinct_optima() > 1
        limit = budget.RESTART_WORK_MULTIMODAL if is_multimodal else budget.RESTART_WORK_AGREEING
        if not is_multimodal and self._looks_convex:
            return CONVEX_LOOKING_WORK
        # The runs differ in cost, so the fewest useful ones get one to spare.
        minimum_work = (MIN_RUNS + 1) * self._estimate_first_run_cost()
        return max(limit, min(minimum_work, MAX_MINIMUM_WORK))

    def _count_required_runs(self) -> int:
        """Apply Boender and Rinnooy Kan's rule: stop when no further optimum is expected."""
        if not self._is_best_regular():
            return max(RUNS_WITHOUT_OPTIMUM, self._apply_stopping_rule())
        if len(self.ends) >= CONFIRMING_RUNS and self._count_agreements() >= CONFIRMING_AGREEMENTS:
            return 0
        return self._apply_stopping_rule()

    def _apply_stopping_rule(self) -> int:
        optimum_count = self._count_distinct_optima()
        return min(MAX_RUNS, 2 * optimum_count**2 + 3 * optimum_count + 2)

    def _count_distinct_optima(self) -> int:
        if self.search.components.count == 1:
            return sum(not o.defect and not o.result.diverging_variables for o in self.optima) or 1
        # Separable problems have as many as their most multimodal component.
        distinct = [self.first]
        counts = np.ones(self.search.components.count, int)
        for end in self.ends:
            counts += end.has_converged & ~np.any([end.has_same_loss(d) for d in distinct], axis=0)
            distinct.append(end)
        return int(counts.max())

    def _count_agreements(self) -> int:
        return int(np.min(sum(end.has_same_loss(self.best) for end in self.ends)))

    def summarize(self, selected: LocalResult) -> RestartSummary:
        """`selected` is the final result, which a later stage may have improved on `best`."""
        optima = list(self.optima)
        if not any(o.result is selected or selected.has_same_loss(o.result).all() for o in optima):
            optima.append(_Optimum(selected))
        self.best = selected
        local_optima = [
            self._describe_optimum(optimum, selected)
            for optimum in optima
            if not optimum.result.violations.any() and np.isfinite(optimum.result.losses).all()
        ]
        sign = -1 if self.search.context.traced.problem.sense == "maximize" else 1
        local_optima.sort(key=lambda optimum: sign * optimum.objective)
        return RestartSummary(len(self.ends), self._count_agreements(), tuple(local_optima))

    def _describe_optimum(self, optimum: _Optimum, selected: LocalResult) -> LocalOptimum:
        traced, result = self.search.context.traced, optimum.result
        is_selected = result is selected or bool(selected.has_same_loss(result).all())
        x = selected.x if is_selected else result.x
        return LocalOptimum(
            traced.compute_objective(x)[0],
            tuple(x.tolist()),
            optimum.run_count,
            optimum.is_from_start,
            is_selected,
            None if is_selected else optimum.defect,
        )
