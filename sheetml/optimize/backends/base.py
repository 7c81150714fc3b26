"""The protocol that every backend implements, and the result that each returns.

A backend reports how its algorithm ended. It never assigns a solve's status.
"""

from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Protocol

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.optimize.context import SolveContext
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.model.derivatives import NumericProblem
from sheetml.optimize.model.graph import Score
from sheetml.optimize.reductions.quadratic_program import QuadraticProgram

DEFAULT_MAX_ITERATIONS = 600


class Termination(Enum):
    CONVERGED = auto()
    LIMIT_REACHED = auto()
    INFEASIBLE = auto()
    UNBOUNDED = auto()
    FAILED = auto()


class ProblemFeature(StrEnum):
    """A property of a problem that some backends cannot handle."""

    INTEGER_VARIABLES = "integer variables"
    PERMUTATIONS = "all-different variables"
    CONSTRAINTS = "constraints other than bounds on the variables"
    BOUNDS = "bounds on the variables, which Solver's non-negative option also sets"
    NOT_LEAST_SQUARES = "an objective that is not a sum of squares"
    NOT_LINEAR = "formulas that are not linear in the variables"
    NOT_QUADRATIC = "formulas that are not a linear or convex quadratic program"
    TOO_MANY_VARIABLES = "too many variables for dense matrices"
    DENSE_HESSIAN = "a Hessian with too many entries"


@dataclass(frozen=True)
class DualSolution:
    """The change in the loss for each unit that a constraint's limit, or a bound, is relaxed.

    A linear program also has its `costs`, and the ranges (one row of two each) over which a cost,
    or a change in a limit, leaves the basis optimal.
    """

    constraints: Array
    bounds: Array
    costs: Array | None = None
    cost_ranges: Array | None = None
    limit_ranges: Array | None = None


@dataclass(frozen=True)
class BackendResult:
    """`x` is the best point, if any. From a program it includes the auxiliary variables."""

    x: Array | None
    termination: Termination
    # Estimates of the Lagrange multipliers, for the refinement to start from.
    multipliers: Array | None = None
    duals: DualSolution | None = None
    # No feasible point has a lower loss than this.
    loss_bound: float | None = None
    # Of a batch, the components that converged.
    converged_components: Mask | None = None


@dataclass(frozen=True)
class Task:
    """Minimize `problem` from `x0` within `bounds`. `program` is its exact reformulation."""

    problem: NumericProblem
    x0: Array
    bounds: Bounds
    max_iterations: int = DEFAULT_MAX_ITERATIONS
    multipliers: Array | None = None
    program: QuadraticProgram | None = None
    # Variables on which nothing depends, which `bounds` fixes at `x0`.
    unused_variables: Index = field(default_factory=lambda: np.zeros(0, np.intp))

    def get_multipliers(self) -> Array:
        if self.multipliers is None:
            return np.zeros(self.problem.constraints.size)
        return self.multipliers


class Backend(Protocol):
    @property
    def name(self) -> str:
        """The algorithm, as `attempts` and `method` report it."""

    def find_unsupported_features(self, task: Task) -> list[ProblemFeature]:
        """List the features of `task` that rule this backend out, apart from integrality."""

    def minimize(self, task: Task, context: SolveContext) -> BackendResult: ...


def run_backend(backend: Backend, task: Task, context: SolveContext) -> BackendResult:
    """Run `backend` and record the attempt, also if the deadline ends it."""
    first_iteration, previous_best = context.budget.iteration_count, context.incumbent.score
    context.log.backend = backend.name
    context.write_log(f"{context.log.stage}: {backend.name}")
    score: Score | None = None
    try:
        result = backend.minimize(task, context)
        if result.x is not None and not task.problem.graph.is_batch:
            score = _score_result(task, result.x[: task.x0.size], context)
        context.write_log(f"  ended: {result.termination.name.lower().replace('_', ' ')}")
        return result
    finally:
        if context.incumbent.score < previous_best:
            score, context.incumbent.backend = score or context.incumbent.score, backend.name
        iteration_count = context.budget.iteration_count - first_iteration
        context.record_attempt(backend.name, iteration_count, score)


def _score_result(task: Task, x: Array, context: SolveContext) -> Score:
    """A local method has just evaluated `x`, so its values are reused."""
    graph = task.problem.graph
    if task.program is None and graph.is_valid_at(point := task.problem.evaluate(x)):
        return graph.compute_score(point)
    return context.traced.compute_score(x)[0]
