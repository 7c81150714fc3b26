"""What a fit found, and the evidence for it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple

from sheetml.grid import Cell
from sheetml.optimize.problem import Constraint, Problem

Status = Literal["optimal", "best_found", "infeasible", "unbounded", "failed"]
# The lowest and the highest value; either may be infinite.
Interval = tuple[float, float]


@dataclass(frozen=True)
class Verdict:
    """`reason` is one or more sentences for the analyst."""

    status: Status
    reason: str
    is_global_optimum: bool = False

    @property
    def has_solution(self) -> bool:
        return self.status in ("optimal", "best_found")


class VariableResult(NamedTuple):
    """`reduced_cost` is the objective's change for each unit that a bound holding it is raised.

    In a linear model, `cost` is its coefficient in the objective, and `cost_range` the values of
    that over which the solution stays the same.
    """

    cell: Cell
    start: float
    value: float
    lower: float
    upper: float
    is_integer: bool
    reduced_cost: float | None = None
    cost: float | None = None
    cost_range: Interval | None = None

    @property
    def is_at_bound(self) -> bool:
        return self.value in (self.lower, self.upper)


@dataclass(frozen=True)
class ConstraintRow:
    """One cell of a comparison.

    `multiplier` is the objective's change for each unit that `limit` is raised: a linear model's
    shadow price, which holds while the limit stays within `limit_range`.
    """

    constraint: Constraint
    cell: Cell
    value: float
    limit: float
    slack: float
    is_binding: bool
    multiplier: float | None = None
    limit_range: Interval | None = None


class Stage(StrEnum):
    """The step of a strategy for which a backend ran."""

    FIRST_SOLVE = "first solve"
    FALLBACK = "fallback"
    INDICATORS = "indicator variables"
    SCALE_SCAN = "scale scan"
    DIVERGENCE_TEST = "divergence test"
    RESTARTS = "restarts"
    DISCONTINUITY_SCAN = "discontinuity scan"
    GLOBAL_SEARCH = "global search"
    BRANCHING = "branching"
    CERTIFICATE = "certificate"
    NON_NEGATIVITY_TEST = "non-negativity test"


class Attempt(NamedTuple):
    """The runs of one backend in one stage. `objective` is the best feasible end, if any."""

    backend: str
    stage: Stage
    run_count: int
    iteration_count: int
    objective: float | None


class Defect(StrEnum):
    """Why a point with a better objective is not accepted in place of a regular optimum."""

    UNSTABLE = "its objective is dominated by rounding error"
    ACROSS_POLE = "it lies across a division by zero"
    SINGULAR = "the objective is singular next to it"
    SPURIOUS = "the objective is unbounded elsewhere, so a small gain is no evidence"
    DIVERGING = "a variable diverges"
    NOT_STATIONARY = "the optimality conditions do not hold"


class LocalOptimum(NamedTuple):
    """The end of `run_count` local searches. `values` are in the order of the variables."""

    objective: float
    values: tuple[float, ...]
    run_count: int
    is_from_start: bool
    is_selected: bool
    defect: Defect | None = None


@dataclass(frozen=True)
class Solution:
    """With a verdict that has no point, the values are the start values."""

    problem: Problem
    verdict: Verdict
    # The kind of problem and how it was solved, in words.
    structure: str
    method: str
    objective_start: float | None
    objective: float | None
    variables: tuple[VariableResult, ...]
    constraints: tuple[ConstraintRow, ...]
    iterations: int
    # Runs from other start values, and how many of those ended at the objective found.
    restarts: int
    restarts_agreed: int
    # The objective each time that a better feasible point was found.
    history: tuple[float, ...]
    warnings: tuple[str, ...]
    attempts: tuple[Attempt, ...] = ()
    # The distinct ends of the local searches, best first.
    local_optima: tuple[LocalOptimum, ...] = ()
    # For an integer model with a proven bound, its distance from the objective as a fraction.
    gap: float | None = None
    # Whether the objective and the constraints are linear as they stand.
    is_linear: bool = False
