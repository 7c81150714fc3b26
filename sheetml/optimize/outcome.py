"""What a strategy returns: a point and the evidence about it, before it is put into words."""

from dataclasses import dataclass
from enum import Enum, auto

from sheetml.array_types import Array
from sheetml.optimize.backends.base import DualSolution
from sheetml.optimize.context import SolveContext
from sheetml.optimize.solution import LocalOptimum, Status


class Reason(Enum):
    """The evidence that a status rests on."""

    GLOBAL_OPTIMUM = auto()
    LOCAL_OPTIMUM = auto()
    GOAL_REACHED = auto()
    NOT_STATIONARY = auto()
    DIVERGED = auto()
    SEARCH_ENDED = auto()
    INDICATORS_OPTIMIZED = auto()
    GAP_REACHED = auto()
    STOPPED = auto()
    GOAL_UNREACHABLE = auto()
    GOAL_NOT_REACHED = auto()
    UNSTABLE_BEYOND = auto()
    SHEET_DIFFERS = auto()
    SHEET_FAILS_AT_OPTIMUM = auto()
    PROVEN_INFEASIBLE = auto()
    NO_FEASIBLE_POINT_FOUND = auto()
    PROVEN_UNBOUNDED = auto()
    NO_LIMIT_FOUND = auto()
    STOPPED_BEFORE_FEASIBLE = auto()
    NO_FINITE_POINT = auto()


_STATUSES: dict[Reason, Status] = {
    Reason.GLOBAL_OPTIMUM: "optimal",
    Reason.LOCAL_OPTIMUM: "optimal",
    Reason.GOAL_REACHED: "optimal",
    Reason.PROVEN_INFEASIBLE: "infeasible",
    Reason.NO_FEASIBLE_POINT_FOUND: "infeasible",
    Reason.PROVEN_UNBOUNDED: "unbounded",
    Reason.NO_LIMIT_FOUND: "unbounded",
    Reason.STOPPED_BEFORE_FEASIBLE: "failed",
    Reason.NO_FINITE_POINT: "failed",
}


@dataclass(frozen=True)
class RestartSummary:
    """`agreement_count` of the `count` restarts reached the selected optimum."""

    count: int = 0
    agreement_count: int = 0
    optima: tuple[LocalOptimum, ...] = ()


@dataclass(frozen=True)
class Outcome:
    """`backend` names the algorithm that found `x`. Variables and constraints are by index."""

    x: Array
    reason: Reason
    backend: str = ""
    restarts: RestartSummary = RestartSummary()
    diverging_variables: tuple[int, ...] = ()
    non_identifiable_groups: tuple[tuple[int, ...], ...] = ()
    # Constraint rows, and variables whose bounds, cannot all hold together.
    conflicting_constraints: tuple[int, ...] = ()
    conflicting_bounds: tuple[int, ...] = ()
    duals: DualSolution | None = None
    # No feasible point has a lower loss than this.
    loss_bound: float | None = None
    # Where the sheet gives an error value at the best point, a description of its origin.
    error_description: str = ""
    # Whether the problem has comparisons, but none that changes near the optimum.
    is_piecewise_smooth: bool = False

    @classmethod
    def from_incumbent(cls, context: SolveContext, reason: Reason, backend: str) -> Outcome:
        """Give the incumbent `reason` if it is feasible, and otherwise the matching failure."""
        if context.incumbent.score.violation:
            reason = {
                Reason.GLOBAL_OPTIMUM: Reason.PROVEN_INFEASIBLE,
                Reason.STOPPED: Reason.STOPPED_BEFORE_FEASIBLE,
            }.get(reason, Reason.NO_FEASIBLE_POINT_FOUND)
        return cls(context.incumbent.x, reason, backend)

    @property
    def status(self) -> Status:
        return _STATUSES.get(self.reason, "best_found")

    @property
    def has_solution(self) -> bool:
        return self.status in ("optimal", "best_found")

    @property
    def is_global_optimum(self) -> bool:
        return self.reason in (Reason.GLOBAL_OPTIMUM, Reason.GOAL_REACHED)

    @property
    def unused_variables(self) -> list[int]:
        return sorted({group[0] for group in self.non_identifiable_groups if len(group) == 1})
