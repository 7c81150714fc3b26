"""Linear and convex quadratic programs, extracted from the graph.

Each ABS, MAX or MIN becomes an epigraph variable that is kept above both of its arguments. That
is exact if nothing gains from raising the variable further, which the coefficients' signs show.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.autodiff import Evaluation, Node, Numbers, Tracer, as_node, build_gradient
from sheetml.autodiff.coo_matrix import CooMatrix, to_coo
from sheetml.autodiff.forward_mode import Matrix, to_dense
from sheetml.autodiff.graph import topological_sort
from sheetml.autodiff.rules.indexing import concatenate_flat
from sheetml.autodiff.tracer import as_numbers
from sheetml.autodiff.transforms.rewrite import rewrite_graph
from sheetml.autodiff.transforms.smoothing import as_maximum, is_kink
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.model.graph import ProblemGraph
from sheetml.optimize.model.objective_terms import ObjectiveTerms
from sheetml.optimize.model.structure import find_constant_jacobian, is_rational
from sheetml.optimize.model.traced_problem import TracedProblem
from sheetml.optimize.problem import Problem
from sheetml.optimize.reductions.cones import Cone
from sheetml.optimize.reductions.order_statistics import expand_order_statistics

MAX_CHOLESKY_SIZE = 4000
MAX_PERMUTATION_LENGTH = 60
# The scaled Hessian of a convex program may fall short of semidefinite by this, for each row.
SEMIDEFINITE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class QuadraticProgram:
    """Minimize `constant + cost·z + z·hessian·z/2` subject to `matrix @ z <= right_hand_sides`.

    Rows that are `is_equality` hold exactly. The problem's own variables come first in z, and its
    own constraints first among the rows. Only Clarabel handles `cones`.
    """

    cost: Array
    hessian: Matrix | None
    matrix: CooMatrix
    right_hand_sides: Array
    is_equality: Mask
    bounds: Bounds
    is_integer: Mask
    kink_count: int = 0
    constant: float = 0.0
    cones: tuple[Cone, ...] = ()
    # Whether the kinks include those of a sum of the smallest or largest values.
    has_order_statistics: bool = False

    @property
    def is_polyhedral(self) -> bool:
        return self.hessian is None and not self.cones

    @property
    def is_linear(self) -> bool:
        """Whether the problem is linear as it stands, and not only after reformulation."""
        return self.is_polyhedral and not self.kink_count

    def find_unused_variables(self) -> Mask:
        is_unused: Mask = self.cost == 0
        is_unused[self.matrix.columns] = False
        if self.hessian is not None:
            is_unused[to_coo(self.hessian).columns] = False
        return is_unused

    def compute_objective(self, z: Array) -> float:
        curvature = 0.0 if self.hessian is None else z @ (self.hessian @ z) / 2
        return float(self.cost @ z + curvature) + self.constant

    def add_cutoff(self, objective: float) -> QuadraticProgram:
        """Add a row that keeps a linear objective at or below `objective`."""
        scale = np.abs(self.cost).max() or 1.0
        row = to_coo(self.cost[None] / scale)
        row = row._replace(rows=row.rows + len(self.right_hand_sides))
        return replace(
            self,
            matrix=CooMatrix._make(map(np.append, self.matrix, row, strict=True)),
            right_hand_sides=np.append(self.right_hand_sides, (objective - self.constant) / scale),
            is_equality=np.append(self.is_equality, False),
        )

    def replace_leading_bounds(self, bounds: Bounds) -> QuadraticProgram:
        """Give the problem's own variables these `bounds`."""
        indices = np.arange(len(bounds.lower))
        return replace(self, bounds=self.bounds.replace_bounds(indices, *bounds))

    def fix_integers(self, z: Array) -> QuadraticProgram:
        """Get the continuous program that remains with the integer variables as in `z`."""
        bounds = self.bounds.fix_variables(self.is_integer, z[self.is_integer])
        return replace(self, bounds=bounds, is_integer=np.zeros_like(self.is_integer))


def extract_quadratic_program(
    traced: TracedProblem, graph: ProblemGraph
) -> QuadraticProgram | None:
    """Extract the program that is exactly equivalent to `graph`, if there is one."""
    terms = ObjectiveTerms.from_loss(loss := get_linear_loss(traced.problem, graph))
    if graph.guards or any(len(group) > MAX_PERMUTATION_LENGTH for group in traced.permutations):
        return None
    outputs = [as_node(as_numbers(terms.weighted_terms).sum()), graph.constraint_residuals]
    expansion = expand_order_statistics(graph.variables, outputs)
    if not expansion or not all(is_rational(node, allow_kinks=True) for node in expansion.outputs):
        return None
    epigraph = _EpigraphReformulation(traced, expansion.variables, expansion.outputs)
    total, variables = epigraph.total, epigraph.variables
    matrix, hessian = extract_coefficients(epigraph.constraint_residuals, variables), None
    if matrix is None:
        return None
    if not total.is_affine and find_constant_jacobian(total, variables) is None:
        hessian = find_constant_jacobian(total, variables, of_gradient=True)
        if hessian is None or not (terms.are_squares or is_positive_semidefinite(hessian)):
            return None
    origin = Evaluation(variables, np.zeros(variables.size))
    cost, constant = (
        origin.evaluate(build_gradient(total, variables)),
        float(origin.evaluate(total)[0]),
    )
    right_hand_sides = -origin.evaluate(epigraph.constraint_residuals)
    if np.isnan(right_hand_sides).any() or not np.isfinite(constant + cost).all():
        return None
    if not terms.is_transformed:
        # The terms leave out any constant that the loss adds to them.
        at_origin = Evaluation(graph.variables, np.zeros(graph.variables.size))
        constant += float(
            at_origin.evaluate(loss)[0] - at_origin.evaluate(terms.weighted_terms).sum()
        )
    program = QuadraticProgram(
        cost,
        hessian,
        matrix,
        right_hand_sides,
        epigraph.is_equality,
        epigraph.bounds,
        epigraph.is_integer,
        epigraph.kink_count,
        constant if np.isfinite(constant) else 0.0,
        has_order_statistics=bool(expansion.hinges),
    )
    return program if _is_epigraph_exact(program, epigraph) else None


def get_linear_loss(problem: Problem, graph: ProblemGraph) -> Node:
    """Get the loss, with the distance from a value to reach in place of its square."""
    if problem.sense == "reach":
        return as_node(np.abs(as_numbers(graph.objective) - problem.target))
    return graph.loss


def extract_coefficients(output: Node, variables: Node) -> CooMatrix | None:
    """Extract the Jacobian of `output` if that is linear."""
    matrix = find_constant_jacobian(output, variables)
    return None if matrix is None else to_coo(matrix)


class _EpigraphReformulation:
    """The graph with a variable for each kink, and an assignment matrix for each permutation."""

    def __init__(self, traced: TracedProblem, variables: Node, outputs: Sequence[Node]) -> None:
        """Those of `variables` beyond the problem's own are continuous and free."""
        self.original_count = self._next_column = variables.size
        self.kink_count = sum(node.size for node in topological_sort(outputs) if is_kink(node))
        binary_count = sum(len(group) ** 2 for group in traced.permutations)
        added_counts = [self.kink_count, binary_count]
        self.variables = variables
        if any(added_counts):
            self.variables = Node(self.original_count + sum(added_counts))
        self._original_variables = variables
        self._epigraph_rows: list[Numbers] = []
        self._epigraph_columns: list[Index] = [np.zeros(0, np.intp)]
        self.total, residuals = rewrite_graph(outputs, self._replace_node)
        self.first_epigraph_row = residuals.size
        # For each epigraph row, the variable that it keeps above an argument.
        self.epigraph_columns = np.concatenate(self._epigraph_columns)
        assignments = [row for g in traced.permutations for row in self._assign_permutation(g)]
        rows = [as_numbers(residuals), *self._epigraph_rows, *assignments]
        self.constraint_residuals = as_node(concatenate_flat(rows))
        added_rows = np.arange(self.constraint_residuals.size - residuals.size)
        self.is_equality = np.append(traced.is_equality, added_rows >= len(self.epigraph_columns))
        added_counts[0] += variables.size - len(traced.start)
        self.bounds = Bounds(
            np.append(traced.bounds.lower, np.repeat([-np.inf, 0.0], added_counts)),
            np.append(traced.bounds.upper, np.repeat([np.inf, 1.0], added_counts)),
        )
        self.is_integer = np.append(traced.is_integer, np.repeat([False, True], added_counts))

    def _allocate_columns(self, count: int) -> Index:
        self._next_column += count
        return np.arange(self._next_column - count, self._next_column)

    def _replace_node(self, node: Node, inputs: Sequence[Numbers]) -> Numbers | None:
        if node is self._original_variables and node is not self.variables:
            return Tracer(self.variables)[: self.original_count]
        if not is_kink(node):
            return None
        sign, *arguments = as_maximum(node, inputs)
        columns = self._allocate_columns(node.size)
        maximum = Tracer(self.variables)[columns]
        self._epigraph_rows += [argument - maximum for argument in arguments]
        self._epigraph_columns += [columns] * len(arguments)
        return maximum if sign > 0 else -maximum

    def _assign_permutation(self, group: Index) -> list[Numbers]:
        z, length = Tracer(self.variables), len(group)
        assignment = z[self._allocate_columns(length * length)].reshape(length, length)
        values = assignment @ np.arange(1.0, length + 1)
        return [assignment.sum(axis=0) - 1, assignment.sum(axis=1) - 1, values - z[group]]


def is_positive_semidefinite(hessian: Matrix) -> bool:
    rows, columns, values = to_coo(hessian)
    if (rows == columns).all():
        return bool((values > 0).all())
    used = np.unique(rows)
    if len(used) > MAX_CHOLESKY_SIZE:
        return False
    block = to_dense(hessian[used][:, used])
    scales = np.sqrt(np.abs(np.diagonal(block)))
    if not scales.all():
        return False
    shift = SEMIDEFINITE_TOLERANCE * len(block) * np.eye(len(block))
    try:
        np.linalg.cholesky(block / scales / scales[:, None] + shift)
    except np.linalg.LinAlgError:
        return False
    return True


def _is_epigraph_exact(program: QuadraticProgram, epigraph: _EpigraphReformulation) -> bool:
    """Test that raising an epigraph variable neither lowers the loss nor relaxes a constraint."""
    if not epigraph.kink_count:
        return True
    is_epigraph = np.zeros(len(program.cost), bool)
    is_epigraph[epigraph.epigraph_columns] = True
    rows, columns, values = program.matrix
    row_owners = np.full(len(program.right_hand_sides), -1)
    first_row = epigraph.first_epigraph_row
    row_owners[first_row : first_row + len(epigraph.epigraph_columns)] = epigraph.epigraph_columns
    is_other_use = is_epigraph[columns] & (row_owners[rows] != columns)
    can_relax = is_other_use & (program.is_equality[rows] | (values < 0))
    if (program.cost[is_epigraph] < 0).any() or can_relax.any():
        return False
    if program.hessian is None:
        return True
    # A squared hinge also rises with its epigraph variable, if that cannot be negative.
    is_singleton_row = np.bincount(rows, minlength=len(row_owners)) == 1
    non_negative = row_owners[
        is_singleton_row & (row_owners >= 0) & (program.right_hand_sides <= 0)
    ]
    first, second, curvatures = to_coo(program.hessian)
    is_increasing = np.isin(first, non_negative) & np.isin(second, non_negative) & (curvatures > 0)
    return bool(is_increasing[is_epigraph[first]].all())
