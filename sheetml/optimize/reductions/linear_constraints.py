"""The linear constraints of any problem, and the bounds on the variables that they imply."""

from collections.abc import Sequence

import numpy as np

from sheetml.array_types import Mask
from sheetml.autodiff import Evaluation, Node, Numbers, Tracer, as_node
from sheetml.autodiff.coo_matrix import CooMatrix, to_coo
from sheetml.autodiff.transforms.rewrite import rewrite_graph
from sheetml.optimize import tolerances
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.model.graph import ProblemGraph
from sheetml.optimize.model.traced_problem import TracedProblem
from sheetml.optimize.reductions.quadratic_program import QuadraticProgram, extract_coefficients

MAX_PROPAGATION_ROUNDS = 10
# A bound changes only if it gains this fraction of its size.
MIN_BOUND_GAIN = 1e-6
# A larger term counts as infinite, as it would absorb the others in a sum.
MAX_TERM = 1e15


def extract_linear_constraints(traced: TracedProblem, graph: ProblemGraph) -> QuadraticProgram:
    """Extract a relaxation without a cost, in which each nonlinear row has an infinite limit."""

    def replace_node(node: Node, inputs: Sequence[Numbers]) -> Numbers | None:
        if node.op is None or node.is_affine:
            return None
        is_linear = node.op.is_linear(node) and any(isinstance(part, Tracer) for part in inputs)
        return None if is_linear else np.full(node.size, np.nan)

    variable_count, residuals = graph.variables.size, graph.constraint_residuals
    limits, matrix = np.full(residuals.size, np.nan), None
    # Under a guard, a row may be linear only near the point at which it was traced.
    if residuals.size and all(guard.is_error_guard for guard in graph.guards):
        (residuals,) = rewrite_graph([residuals], replace_node)
        limits = -Evaluation(graph.variables, np.zeros(variable_count)).evaluate(residuals)
    if (rows := np.flatnonzero(np.isfinite(limits))).size and residuals.constant is None:
        matrix = extract_coefficients(as_node(Tracer(residuals)[rows]), graph.variables)
    if matrix is None:
        matrix, limits = to_coo(np.zeros((0, 0))), limits * np.nan
    return QuadraticProgram(
        np.zeros(variable_count),
        None,
        matrix._replace(rows=rows[matrix.rows]),
        np.where(np.isfinite(limits), limits, np.inf),
        traced.is_equality & np.isfinite(limits),
        traced.bounds,
        traced.is_integer,
    )


def propagate_bounds(program: QuadraticProgram, bounds: Bounds) -> Bounds | None:
    """Tighten `bounds` by the activity of each row. Return None if a row cannot hold."""
    (rows, columns, values), limits = program.matrix, program.right_hand_sides
    if program.is_equality.any():
        mirrored = program.matrix.select_entries(np.flatnonzero(program.is_equality[rows]))
        mirrored = CooMatrix(mirrored.rows + len(limits), mirrored.columns, -mirrored.values)
        rows, columns, values = map(np.append, program.matrix, mirrored, strict=True)
        limits = np.append(limits, np.where(program.is_equality, -limits, np.inf))
    is_positive, is_integer = values > 0, program.is_integer
    for _ in range(MAX_PROPAGATION_ROUNDS):
        ends = np.where(is_positive, bounds.lower[columns], bounds.upper[columns])
        is_infinite = ~(np.abs(values * ends) < MAX_TERM)
        terms = np.where(is_infinite, 0.0, values * ends)
        infinite_counts = np.bincount(rows, is_infinite, len(limits))
        slacks = limits - np.bincount(rows, terms, len(limits))
        sizes = np.bincount(rows, np.abs(terms), len(limits))
        is_violated = slacks < -tolerances.FEASIBILITY * np.maximum(1.0, sizes)
        if (is_violated & (infinite_counts == 0)).any():
            return None
        is_tight = (infinite_counts == 0) & (slacks <= tolerances.ROUNDING_ERROR * sizes)
        implied = np.where(is_tight[rows], ends, (slacks[rows] + terms) / values)
        is_valid = infinite_counts[rows] == is_infinite
        lower, upper = bounds.lower.copy(), bounds.upper.copy()
        np.minimum.at(upper, columns[is_valid & is_positive], implied[is_valid & is_positive])
        np.maximum.at(lower, columns[is_valid & ~is_positive], implied[is_valid & ~is_positive])
        lower, upper = round_integer_bounds(Bounds(lower, upper), is_integer)
        is_raised = lower > bounds.lower + MIN_BOUND_GAIN * np.abs(lower)
        is_lowered = upper < bounds.upper - MIN_BOUND_GAIN * np.abs(upper)
        if not is_raised.any() and not is_lowered.any():
            break
        lower = np.where(is_raised, lower, bounds.lower)
        upper = np.where(is_lowered, upper, bounds.upper)
        if (lower - upper > tolerances.FEASIBILITY * np.maximum(1.0, np.abs(upper))).any():
            return None
        bounds = Bounds(*map(bounds.clip, (np.minimum(lower, upper), upper)))
    return bounds


def round_integer_bounds(bounds: Bounds, is_integer: Mask) -> Bounds:
    """Round the bounds of the integer variables inwards."""
    lower, upper = bounds
    return Bounds(
        np.where(is_integer, np.ceil(lower - tolerances.INTEGRALITY), lower) + 0.0,
        np.where(is_integer, np.floor(upper + tolerances.INTEGRALITY), upper),
    )
