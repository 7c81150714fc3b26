"""Which local backends suit a problem."""

from typing import NamedTuple

from sheetml.optimize.backends.base import DEFAULT_MAX_ITERATIONS, Backend, Task
from sheetml.optimize.backends.batched_newton import BatchedNewton
from sheetml.optimize.backends.scipy_local import (
    LeastSquares,
    LimitedMemoryBfgs,
    Slsqp,
    TrustConstr,
    TrustExact,
)
from sheetml.optimize.backends.sparse_newton import SparseNewton
from sheetml.optimize.model.derivatives import MAX_DENSE_CONSTRAINED_VARIABLES
from sheetml.optimize.options import Method

MAX_TRUST_CONSTR_ITERATIONS = 50
# Fewer separable subproblems, such as one for each class, start in scipy as one problem.
MIN_BATCH_COMPONENTS = 16

LOCAL_BACKENDS: dict[Method, Backend] = {
    Method.LEAST_SQUARES: LeastSquares(),
    Method.TRUST_EXACT: TrustExact(),
    Method.SLSQP: Slsqp(),
    Method.TRUST_CONSTR: TrustConstr(),
    Method.L_BFGS_B: LimitedMemoryBfgs(),
    Method.NEWTON: BatchedNewton(),
}


class BackendPlan(NamedTuple):
    """`repeated` serves the many short solves of restarts, tests, profiles and branching."""

    first: Backend
    repeated: Backend
    fallbacks: tuple[Backend, ...] = ()
    max_first_iterations: int = DEFAULT_MAX_ITERATIONS


def get_local_backend(method: Method, task: Task) -> Backend:
    """Newton's method has a dense and a sparse implementation."""
    is_sparse = method is Method.NEWTON and task.problem.is_large
    return SparseNewton() if is_sparse else LOCAL_BACKENDS[method]


def select_backends(task: Task, method: Method) -> BackendPlan:
    """Use `method` for every solve if it is local, else the highest-ranked that supports `task`."""
    if method in LOCAL_BACKENDS:
        backend = get_local_backend(method, task)
        return BackendPlan(backend, backend)
    backends = [get_local_backend(method, task) for method in _rank_methods(task)]
    first, *fallbacks = (b for b in backends if not b.find_unsupported_features(task))
    is_small = not task.problem.is_large and not task.problem.constraints.size
    prefers_newton = is_small or task.problem.components.count > 1
    repeated = LOCAL_BACKENDS[Method.NEWTON] if prefers_newton else first
    if isinstance(first, TrustConstr):
        # If it has not converged within these iterations, its fallback is faster.
        return BackendPlan(first, fallbacks[0], (*fallbacks,), MAX_TRUST_CONSTR_ITERATIONS)
    return BackendPlan(first, repeated, (*fallbacks,))


def _rank_methods(task: Task) -> list[Method]:
    problem = task.problem
    count = problem.components.count
    is_batch = problem.graph.is_batch or count >= MIN_BATCH_COMPONENTS
    is_batch |= count > 1 and task.x0.size > MAX_DENSE_CONSTRAINED_VARIABLES
    if is_batch or (problem.structure.has_kinks and not problem.is_large):
        return [Method.NEWTON]
    if problem.constraints.size and problem.is_large:
        if problem.has_dense_derivatives:
            # A second run has new scales, and costs far less than dense factorizations.
            return [Method.L_BFGS_B, Method.L_BFGS_B, Method.NEWTON]
        return [Method.TRUST_CONSTR, Method.NEWTON, Method.L_BFGS_B]
    if problem.constraints.size:
        return [Method.SLSQP, Method.NEWTON]
    if problem.is_large:
        return [Method.LEAST_SQUARES, Method.L_BFGS_B, Method.NEWTON]
    if problem.residuals is not None:
        return [Method.LEAST_SQUARES, Method.NEWTON]
    if not task.bounds.has_finite_bound:
        return [Method.TRUST_EXACT, Method.NEWTON]
    is_small = problem.components.width <= MAX_DENSE_CONSTRAINED_VARIABLES
    return [Method.SLSQP if is_small else Method.L_BFGS_B, Method.NEWTON]
