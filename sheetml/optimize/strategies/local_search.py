"""From one start to the nearest optimum: a backend, then the Newton refinement and KKT check."""

from dataclasses import replace

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.optimize import tolerances
from sheetml.optimize.backends.base import (
    DEFAULT_MAX_ITERATIONS,
    Backend,
    Task,
    Termination,
    run_backend,
)
from sheetml.optimize.backends.selection import select_backends
from sheetml.optimize.context import SolveContext
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.model.derivatives import NumericProblem
from sheetml.optimize.model.graph import ProblemGraph
from sheetml.optimize.model.probe_points import generate_probe_values
from sheetml.optimize.model.structure import ProblemStructure
from sheetml.optimize.model.traced_problem import TracedProblem
from sheetml.optimize.options import Method, SolveOptions
from sheetml.optimize.reductions.smoothing import minimize_with_smoothing
from sheetml.optimize.strategies.local_result import LocalResult
from sheetml.optimize.verification.kkt import refine_point
from sheetml.optimize.verification.kkt_report import KktReport
from sheetml.optimize.verification.stability import LAST_DIGIT_PERTURBATION

REFINEMENT_NAME = "sheetml newton refinement"
MAX_TRACES = 6
# Tracing costs this many evaluations on the workbook.
TRACING_COST = 3
# At a kink, a variable below this fraction of its typical size is tried at exactly 0.
NEGLIGIBLE_VALUE = 1e-7


class LocalSearch:
    """Local searches of `problem`, whose graph is traced again wherever its guards fail."""

    def __init__(self, context: SolveContext, problem: NumericProblem) -> None:
        self.context = context
        self.problem = problem
        self.structure, self.start = problem.structure, problem.start
        self.components = problem.components
        task = Task(problem, problem.start, problem.bounds)
        self.backends = select_backends(task, context.options.method)
        self._smoothed: NumericProblem | None = None

    @classmethod
    def from_traced(
        cls,
        traced: TracedProblem,
        graph: ProblemGraph | None = None,
        time_limit: float | None = None,
    ) -> LocalSearch:
        """Prepare searches of `traced`, or of another `graph` of its variables, outside a solve."""
        graph = graph or traced.graph
        problem = NumericProblem(
            graph, ProblemStructure.from_graph(graph), traced.start, traced.bounds
        )
        return cls(SolveContext(traced, SolveOptions(time_limit=time_limit)), problem)

    def evaluate(self, x: Array, report: KktReport | None = None, backend: str = "") -> LocalResult:
        problem, point = self.problem, self.problem.evaluate(x)
        violations, losses = problem.compute_violations(point), problem.compute_losses(point)
        errors = tolerances.ROUNDING_ERROR * problem.compute_objective_scales(point)
        if report:
            # Where huge values cancel, the loss is mostly rounding error and may seem better.
            offsets = LAST_DIGIT_PERTURBATION * generate_probe_values(x.size)
            changes = problem.compute_losses(point.with_inputs(x * (1 + offsets))) - losses
            errors = np.fmax(report.rounding_error, np.abs(changes))
        if problem.graph.guards:
            # The terms of different traces are not comparable, but the whole loss is.
            violations, losses = np.array(self.context.evaluate_candidate(x))[:, None]
        violations = np.nan_to_num(violations, nan=np.inf)
        return LocalResult(
            x,
            np.where(violations > tolerances.FEASIBILITY, violations, 0.0),
            np.where(np.isfinite(losses), losses, np.inf),
            np.nan_to_num(errors),
            report.is_stationary if report else np.zeros(self.components.count, bool),
            report,
            backend,
        )

    def minimize(
        self,
        x: Array,
        bounds: Bounds,
        max_iterations: int = DEFAULT_MAX_ITERATIONS,
        *,
        verify: bool = True,
        backend: Backend | None = None,
    ) -> LocalResult:
        """Minimize from `x`. Without `verify`, the result is not refined and has no report."""
        best = None
        for _ in range(MAX_TRACES):
            if not self._is_graph_valid(x):
                self._retrace(x)
            task = Task(self.problem, x, bounds, max_iterations)
            result = self._minimize_on_graph(backend or self.backends.repeated, task, verify)
            if self._is_graph_valid(result.x):
                return best if best and best.is_better_than(result).all() else result
            if best and not result.is_better_than(best).all():
                break
            x, best = result.x, self.evaluate(result.x, backend=result.backend)
        assert best
        return best

    def refine(
        self, x: Array, bounds: Bounds, multipliers: Array | None = None, backend: str = ""
    ) -> LocalResult:
        """Apply the Newton refinement to `x`, and check the optimality conditions."""
        if multipliers is None:
            multipliers = np.zeros(self.problem.constraints.size)
        before = self.evaluate(x, backend=backend)
        first_iteration = self.context.budget.iteration_count
        branch = self.problem.restrict_to_branch(x)
        report = refine_point(branch, x, bounds, multipliers, self.context)
        after = self.evaluate(report.x, report, backend)
        graph, point = self.problem.graph, self.problem.evaluate(report.x)
        is_scored = not graph.is_batch and graph.is_valid_at(point)
        self.context.record_attempt(
            REFINEMENT_NAME,
            self.context.budget.iteration_count - first_iteration,
            graph.compute_score(point) if is_scored else None,
        )
        return before if (before.is_better_than(after) & ~report.is_stationary).any() else after

    @staticmethod
    def find_preferred_components(current: LocalResult, candidate: LocalResult) -> Mask:
        """Find where `candidate` is better, or ties and is the only one that is stationary."""
        is_verified = candidate.is_stationary & ~current.is_stationary
        return candidate.is_better_than(current) | (
            is_verified & ~current.is_better_than(candidate)
        )

    def select_best(self, current: LocalResult, candidate: LocalResult) -> LocalResult:
        return self.combine(current, candidate, self.find_preferred_components(current, candidate))

    def combine(self, current: LocalResult, candidate: LocalResult, is_taken: Mask) -> LocalResult:
        """Take the components that are `is_taken` from `candidate`."""
        if is_taken.all() or not is_taken.any():
            return candidate if is_taken.all() else current
        x = np.where(is_taken[self.components.variable_components], candidate.x, current.x)
        if candidate.report:
            return self.refine(x, self.problem.bounds, backend=current.backend)
        return self.evaluate(x, backend=current.backend)

    def _is_graph_valid(self, x: Array) -> bool:
        return self.problem.graph.is_valid_at(self.problem.evaluate(x))

    def _retrace(self, x: Array) -> None:
        traced = self.context.traced
        self.context.consume_budget(TRACING_COST * traced.evaluator_cost)
        self.problem = self.problem.replace_graph(traced.trace_graph(x), x)
        self._smoothed = None
        task = Task(self.problem, x, self.problem.bounds)
        self.backends = select_backends(task, self.context.options.method)

    def _minimize_on_graph(self, backend: Backend, task: Task, verify: bool) -> LocalResult:
        if backend.find_unsupported_features(task):
            # Another trace can have another structure, such as a loss that is no sum of squares.
            backend = select_backends(task, Method.AUTO).first
        if self.structure.has_kinks:
            return self._minimize_kinked(backend, task, verify)
        task = replace(task, problem=task.problem.restrict_to_branch(task.x0))
        result = run_backend(backend, task, self.context)
        assert result.x is not None
        # A backend leaves small violations, which only the refinement removes.
        if verify or (result.multipliers is not None and result.multipliers.any()):
            return self.refine(result.x, task.bounds, result.multipliers, backend.name)
        has_converged = result.converged_components
        if has_converged is None:
            has_converged = np.full(
                self.components.count, result.termination is Termination.CONVERGED
            )
        return replace(self.evaluate(result.x, backend=backend.name), has_converged=has_converged)

    def _minimize_kinked(self, backend: Backend, task: Task, verify: bool) -> LocalResult:
        self._smoothed = self._smoothed or self.problem.create_smoothed()
        start = self.evaluate(task.x0, backend=backend.name)
        x, report = minimize_with_smoothing(
            backend, replace(task, problem=self._smoothed), self.context, verify
        )
        result = self.evaluate(x, report, backend.name)
        # A lasso's coefficients are exactly 0 at its kinks.
        is_negligible = np.abs(x) < NEGLIGIBLE_VALUE * self.problem.typical_x
        sparse = self.evaluate(
            task.bounds.clip(np.where(is_negligible, 0.0, x)), report, backend.name
        )
        result = result if result.is_better_than(sparse).any() else sparse
        if start.is_better_than(result).any():
            return start
        return result if verify else replace(result, has_converged=np.isfinite(result.losses))
