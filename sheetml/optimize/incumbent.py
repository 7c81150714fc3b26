"""The best point seen so far."""

from collections import deque
from collections.abc import Callable

from sheetml.array_types import Array
from sheetml.optimize.model.graph import WORST_SCORE, Score
from sheetml.optimize.model.traced_problem import TracedProblem
from sheetml.optimize.verification.stability import is_numerically_stable

MAX_RECENT_POINTS = 100
# A search does not count a smaller relative change as progress.
MIN_RELATIVE_IMPROVEMENT = 1e-7


def is_improvement(score: Score, previous_score: Score) -> bool:
    """Test whether the violation, or else the loss, is significantly below `previous_score`'s."""
    if previous_score.violation:
        return score.violation * (1 + MIN_RELATIVE_IMPROVEMENT) < previous_score.violation
    margin = MIN_RELATIVE_IMPROVEMENT * abs(score.loss)
    return not score.violation and score.loss + margin < previous_score.loss


class Incumbent:
    """`losses` has the loss at each feasible improvement, and `recent_points` the latest."""

    def __init__(self, traced: TracedProblem) -> None:
        self._traced = traced
        self.x, self.score = traced.start, WORST_SCORE
        # The algorithm that found `x`, if that is known.
        self.backend = ""
        self.losses: list[float] = []
        self.recent_points: deque[Array] = deque(maxlen=MAX_RECENT_POINTS)
        self.is_on_branch: Callable[[Array], bool] = lambda x: True

    def update(self, x: Array, score: Score) -> None:
        """Keep `x`, which is within the bounds, if it is better, integral and admissible."""
        if score < self.score and self._traced.is_integral(x) and self.is_admissible(x):
            self.x, self.score = x.copy(), score
            if not score.violation:
                self.losses.append(score.loss)
                self.recent_points.append(self.x)

    def is_admissible(self, x: Array) -> bool:
        return self.is_on_branch(x) and is_numerically_stable(self._traced, x)

    @property
    def is_unimprovable(self) -> bool:
        """Whether the point is feasible, and there is no objective or its target is reached."""
        problem = self._traced.problem
        return self.score == (0, 0) and (problem.objective is None or problem.sense == "reach")

    @property
    def objective_history(self) -> list[float]:
        """The objective at each improvement, or its distance from the value to reach."""
        return list(map(self._traced.convert_loss, self.losses))
