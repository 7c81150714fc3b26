"""Score many candidate points in one pass of the graph, for the searches without derivatives."""

from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.autodiff.batch_evaluation import BatchEvaluator
from sheetml.autodiff.scan.recurrence import Recurrence
from sheetml.optimize import tolerances
from sheetml.optimize.context import SolveContext
from sheetml.optimize.model.graph import NUMPY_STEP_COST, WORST_SCORE, Score

# Estimated seconds: for a pass, for each node in it, and for each element at each point.
PASS_COST, NODE_COST, ELEMENT_COST = 5e-5, 3e-6, 1.5e-9
# A pass takes as many points as keep its largest array within this many elements.
MAX_ARRAY_ELEMENTS = 200_000
STABILITY_TEST_EVALUATIONS = 4
# A smaller relative gain comes from Excel's 15-digit comparisons, or from the order of a sum.
MIN_RELATIVE_IMPROVEMENT = 1e-14


class BatchScores(NamedTuple):
    """The fields of `Score`, with an element for each point."""

    violations: Array
    losses: Array

    def get_score(self, index: int) -> Score:
        return Score(float(self.violations[index]), float(self.losses[index]))

    def set_score(self, index: int | Mask, score: Score) -> None:
        self.violations[index], self.losses[index] = score

    def find_best_index(self) -> int:
        is_least_violated = self.violations == self.violations.min()
        return int(np.where(is_least_violated, self.losses, np.inf).argmin())


class BatchScorer:
    """A pass over `n` points at which the graph is valid costs `pass_cost + n * point_cost`."""

    def __init__(self, context: SolveContext) -> None:
        self._context, self._threshold = context, _subtract_rounding_error(context.incumbent.score)
        graph = self._graph = context.traced.graph
        outputs = [graph.loss, graph.constraint_residuals, graph.right_hand_sides]
        evaluator = BatchEvaluator(graph.variables, outputs + [g.node for g in graph.guards])
        self._evaluator = evaluator
        sizes = [node.size for node in (graph.variables, *evaluator.nodes)]
        self.max_batch_size = max(1, MAX_ARRAY_ELEMENTS // max(sizes))
        step_count = sum(
            node.op.count_steps() for node in evaluator.nodes if isinstance(node.op, Recurrence)
        )
        self.pass_cost = PASS_COST + NODE_COST * len(sizes)
        self.point_cost = ELEMENT_COST * (sum(sizes) + step_count)
        self.point_cost += sum(
            NUMPY_STEP_COST * node.size**0.5 for node in evaluator.unbatched_nodes
        )
        self.pass_cost += NODE_COST / 4 * step_count

    def estimate_point_cost(self, points: Array) -> float:
        """Estimate the mean cost of points like `points`, some of which may fail a guard."""
        cost = self.point_cost + self.pass_cost / self.max_batch_size
        if not self._graph.guards:
            return cost
        is_stale = np.concatenate([self._score_on_graph(part)[1] for part in self._split(points)])
        return cost + float(is_stale.mean()) * self._context.traced.evaluator_cost

    def score_points(self, points: Array) -> BatchScores:
        """Score each row of `points`, and offer the best to the incumbent."""
        parts = [self._score_batch(part) for part in self._split(points)]
        return parts[0] if len(parts) == 1 else BatchScores(*np.concatenate(parts, axis=1))

    def _split(self, points: Array) -> list[Array]:
        size = self.max_batch_size
        return [points[start : start + size] for start in range(0, len(points), size)]

    def _score_batch(self, points: Array) -> BatchScores:
        context = self._context
        scores, is_stale = self._score_on_graph(points)
        for index in np.flatnonzero(is_stale).tolist():
            scores.set_score(index, context.evaluate_candidate(points[index]))
        # A point that the incumbent would reject must not attract the search.
        while (score := scores.get_score(index := scores.find_best_index())) < self._threshold:
            if context.incumbent.is_admissible(points[index]):
                self._threshold = _subtract_rounding_error(score)
                if not is_stale[index]:
                    context.evaluate_candidate(points[index])
            else:
                scores.set_score(index, WORST_SCORE)
                context.consume_budget(STABILITY_TEST_EVALUATIONS * self._graph.evaluation_cost)
        context.consume_budget(self.pass_cost + len(points) * self.point_cost)
        return scores

    def _score_on_graph(self, points: Array) -> tuple[BatchScores, Mask]:
        """Also find the points at which a guard fails, whose scores are meaningless."""
        graph = self._graph
        losses, residuals, limits, *guarded_values = self._evaluator.evaluate(points)
        scores = BatchScores(np.zeros(len(points)), losses[:, 0].copy())
        if residuals.size:
            violations = graph.compute_violations(residuals, limits)
            is_feasible = violations.max(axis=1) <= tolerances.FEASIBILITY
            scores.violations[:] = np.where(is_feasible, 0.0, violations.sum(axis=1))
        scores.set_score(~np.isfinite(scores.violations + scores.losses), WORST_SCORE)
        is_stale = np.zeros(len(points), bool)
        for guard, values in zip(graph.guards, guarded_values, strict=True):
            is_stale |= guard.find_violations(values)
        return scores, is_stale


def _subtract_rounding_error(score: Score) -> Score:
    if score.violation:
        return score
    return Score(0.0, score.loss - MIN_RELATIVE_IMPROVEMENT * abs(score.loss))
