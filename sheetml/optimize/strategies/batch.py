"""All datasets of a batch solved at once. Any that needs more care is left to a fit of its own."""

from dataclasses import dataclass

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.optimize.context import SolveContext
from sheetml.optimize.messages import describe_outcome
from sheetml.optimize.model.batched_problem import ProblemBatch
from sheetml.optimize.model.structure import is_convex
from sheetml.optimize.options import SolveOptions
from sheetml.optimize.outcome import Outcome, Reason
from sheetml.optimize.strategies.local_result import LocalResult
from sheetml.optimize.strategies.local_search import LocalSearch
from sheetml.optimize.strategies.start_sampling import backtrack_to_finite, sample_start_point
from sheetml.optimize.verification.divergence import detect_divergence

# A slow dataset would hold up the others, so all get the first limit and it gets the second.
MAX_FIRST_ITERATIONS, MAX_ITERATIONS = 20, 150
# Restarts without an improvement that satisfy one dataset, and the most that it gets.
STALL_RUNS, MAX_RUNS = 12, 72
# Restarts without an improvement, over all datasets, that show the model to be unimodal.
SHARED_STALL_RUNS = 500
# The fraction of datasets that fit worst. One that is in a poor local optimum is likely among them.
SUSPECT_FRACTION = 0.03
MAX_HALVINGS = 20


@dataclass(frozen=True)
class BatchSolution:
    """`x` has a row for each dataset. `reasons` explain those that have no finite optimum.

    An optimum `is_from_start` if it took no restart to find it.
    """

    x: Array
    objectives: Array
    is_optimal: Mask
    is_from_start: Mask
    reasons: dict[int, str]


def solve_batch(batch: ProblemBatch, options: SolveOptions) -> BatchSolution:
    return _BatchSolver(batch, options).solve()


class _BatchSolver:
    """Holds the best point of each dataset, which `is_strict` if it is a strict minimum."""

    def __init__(self, batch: ProblemBatch, options: SolveOptions) -> None:
        self.batch = batch
        self.context = SolveContext(batch.problems[0].traced, options)
        self.x, self.losses = batch.starts.copy(), np.full(len(batch), np.inf)
        self.rounding_errors, self.is_strict = np.zeros(len(batch)), np.zeros(len(batch), bool)

    def _create_search(self, batch: ProblemBatch) -> LocalSearch:
        return LocalSearch(self.context, batch.numeric_problem)

    def solve(self) -> BatchSolution:
        batch, indices = self.batch, np.arange(len(self.batch))
        if not (
            batch.structure.is_smooth and len(batch.numeric_problem.components.term_components)
        ):
            return BatchSolution(self.x, self.losses, self.is_strict, self.is_strict, {})
        self._minimize(batch, indices, batch.numeric_problem.start, MAX_FIRST_ITERATIONS)
        if len(slow := np.flatnonzero(~self.is_strict)):
            self._minimize(batch.select(slow), slow, self.x[slow], MAX_ITERATIONS)
        residuals, first_losses = batch.numeric_problem.residuals, self.losses.copy()
        if not is_convex(batch.graph):
            self._restart()
        # Only a sum of squares is bounded below, so that a divergence cannot be unboundedness.
        reasons = self._describe_divergences() if residuals and not self.is_strict.all() else {}
        objectives = batch.compute_objectives(self.x)
        if len(overflowing := np.flatnonzero(np.isnan(objectives) & np.isin(indices, [*reasons]))):
            self.x[overflowing] = self._shrink_overflowing_variables(
                batch.select(overflowing), self.x[overflowing]
            )
            objectives = batch.compute_objectives(self.x)
        is_finite = np.isfinite(objectives + batch.compute_objectives(batch.starts))
        reasons = {index: reason for index, reason in reasons.items() if is_finite[index]}
        is_from_start = self.losses == first_losses
        return BatchSolution(self.x, objectives, self.is_strict & is_finite, is_from_start, reasons)

    def _minimize(
        self, selected: ProblemBatch, indices: Index, x: Array, max_iterations: int
    ) -> None:
        """Minimize the datasets `indices`, which `selected` holds, and store their results."""
        search = self._create_search(selected)
        result = search.minimize(x.ravel(), selected.bounds, max_iterations)
        is_strict = result.is_stationary.copy()
        is_strict[search.components.variable_components[result.weakly_determined]] = False
        self.x[indices], self.losses[indices] = result.x.reshape(len(indices), -1), result.losses
        self.rounding_errors[indices], self.is_strict[indices] = result.rounding_errors, is_strict

    def _describe_divergences(self) -> dict[int, str]:
        indices = np.flatnonzero(~self.is_strict)
        selected = self.batch.select(indices)
        search = self._create_search(selected)
        result = search.refine(self.x[indices].ravel(), selected.bounds)
        result = detect_divergence(search, result, selected.bounds)
        self.x[indices] = result.x.reshape(len(indices), -1)
        diverging: dict[int, list[int]] = {}
        for component, variable in (divmod(i, self.x.shape[1]) for i in result.diverging_variables):
            diverging.setdefault(int(indices[component]), []).append(variable)
        return {
            index: describe_outcome(
                self.batch.problems[index].traced,
                Outcome(self.x[index], Reason.DIVERGED, diverging_variables=tuple(variables)),
            )
            for index, variables in diverging.items()
        }

    def _shrink_overflowing_variables(self, selected: ProblemBatch, x: Array) -> Array:
        """Shrink the diverging variables until the sheet has no error, if that loses nothing."""
        search, bounds = self._create_search(selected), selected.bounds
        best = search.evaluate(x.ravel())
        for positions in np.argsort(-np.abs(x), axis=1).T:
            if not (overflows := np.isnan(selected.compute_objectives(x))).any():
                break
            trial, shrunk = x.copy(), np.arange(len(x)) * selected.variable_count + positions
            for _ in range(MAX_HALVINGS):
                trial.flat[shrunk[np.isnan(selected.compute_objectives(trial))]] /= 2
            start = bounds.clip(trial.ravel())
            fixed = bounds.fix_variables(shrunk, start[shrunk])
            result = search.minimize(start, fixed, MAX_ITERATIONS, verify=False)
            trial = result.x.reshape(x.shape)
            is_repaired = overflows & np.isfinite(selected.compute_objectives(trial))
            x = np.where((is_repaired & ~best.is_better_than(result))[:, None], trial, x)
        return x

    def _find_worst_fits(self, search: LocalSearch) -> Mask:
        """Rank by the loss for each row, and by a ratio of losses that ignores the units."""
        count = len(self.batch)
        row_counts = np.bincount(search.components.term_components, minlength=count)
        misfits = [self.losses / np.maximum(1, row_counts)]
        if search.problem.residuals:
            misfits.append(np.nan_to_num(self.losses / search.evaluate(self.x.ravel() / 2).losses))
        rank = int((1 - SUSPECT_FRACTION / len(misfits)) * count)
        is_worst: Mask = np.any([misfit >= np.sort(misfit)[rank] for misfit in misfits], axis=0)
        return is_worst

    def _restart(self) -> None:
        """The datasets share a model, so the restarts of each are evidence for all the others."""
        count, search = len(self.batch), self._create_search(self.batch)
        is_suspect = ~self.is_strict | self._find_worst_fits(search)
        run_counts, stall_counts = np.zeros((2, count), np.intp)
        improvement_count = 0
        for round_index in range(MAX_RUNS):
            required = STALL_RUNS * (2 if improvement_count else 1)
            shares = np.arange(count + 1) * SHARED_STALL_RUNS * (1 + improvement_count) // count
            required_counts = np.where(is_suspect, required, np.minimum(required, np.diff(shares)))
            counts = np.clip(required_counts - stall_counts, 0, STALL_RUNS) * (
                run_counts < MAX_RUNS
            )
            if not counts.any():
                break
            run_counts, stall_counts = run_counts + counts, stall_counts + counts
            improved, x = self._run_round(search, np.repeat(np.arange(count), counts), round_index)
            if len(improved):
                was_strict = self.is_strict[improved]
                self._minimize(self.batch.select(improved), improved, x, MAX_ITERATIONS)
                improvement_count += int((was_strict & self.is_strict[improved]).sum())
                # What is not strict by now is diverging, and improves a little in every run.
                stall_counts[improved] *= ~self.is_strict[improved]
                is_suspect[improved] = True

    def _run_round(
        self, search: LocalSearch, indices: Index, round_index: int
    ) -> tuple[Index, Array]:
        """Run one restart for each of `indices`. Return the improved datasets and their points."""
        best, first_run = self.x.ravel(), round_index * STALL_RUNS
        samples = np.array(
            [
                sample_start_point(search, best, self.batch.bounds, first_run + k)
                for k in range(STALL_RUNS)
            ]
        ).reshape(STALL_RUNS, *self.x.shape)
        # Neighbors draw from different distributions, so that one run for each tries them all.
        starts = samples[np.arange(len(indices)) % STALL_RUNS, indices]
        selected = self.batch.select(indices)
        runs, safe_x = self._create_search(selected), self.x[indices].ravel()
        x = backtrack_to_finite(runs, starts.ravel(), safe_x)
        result = runs.minimize(x, selected.bounds, MAX_FIRST_ITERATIONS, verify=False)
        current = LocalResult(
            safe_x,
            np.zeros(len(indices)),
            self.losses[indices],
            self.rounding_errors[indices],
            self.is_strict[indices],
        )
        crosses = runs.problem.create_pole_detector(safe_x).find_crossings(
            runs.problem.evaluate(result.x)
        )
        better = np.flatnonzero(
            result.is_better_than(current) & ~(crosses & self.is_strict[indices])
        )
        better = better[np.argsort(result.losses[better], kind="stable")]
        improved, first_positions = np.unique(indices[better], return_index=True)
        return improved, result.x.reshape(len(indices), -1)[better[first_positions]]
