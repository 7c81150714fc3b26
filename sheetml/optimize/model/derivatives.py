"""A graph as a function for the backends: its values and exact derivatives, by component.

Shapes use k for the number of separable components, and n for the variables in the largest.
"""

from collections.abc import Callable
from copy import copy
from functools import cached_property

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.autodiff import Evaluation, Node, Tracer, build_gradient
from sheetml.autodiff.forward_mode import Matrix, to_dense
from sheetml.autodiff.transforms.smoothing import smooth_kinks
from sheetml.optimize import tolerances
from sheetml.optimize.model.bounds import Bounds
from sheetml.optimize.model.graph import ProblemGraph
from sheetml.optimize.model.objective_terms import ObjectiveTerms
from sheetml.optimize.model.poles import PoleDetector
from sheetml.optimize.model.probe_points import perturb_point
from sheetml.optimize.model.separability import SeparableComponents
from sheetml.optimize.model.structure import ProblemStructure

# Fewer variables are solved together quickly, whether or not they are separable.
MIN_VARIABLES_TO_SEPARATE = 8
# Larger components use sparse matrices. Constraints make the dense factorizations costlier.
MAX_DENSE_VARIABLES, MAX_DENSE_CONSTRAINED_VARIABLES = 1500, 300
# A Hessian with more entries than this is not formed.
MAX_HESSIAN_ENTRIES, MAX_SPARSE_DENSITY = 2e7, 0.1
HESSIAN_SAMPLE_COLUMNS = 4
VANISHED_FRACTION = 1e-8
# Estimated seconds: for an iteration, for each component, and for each flop of a factorization.
ITERATION_COST, COMPONENT_COST, FACTORIZATION_COST = 3e-4, 5e-6, 2e-10
# The same for an iteration on sparse matrices, and for each of its variables.
SPARSE_ITERATION_COST, SPARSE_VARIABLE_COST = 1e-2, 3e-6


class NumericProblem:
    """The loss is the sum of `terms`; for least squares, of the squared `residuals`.

    With `is_smoothed`, each kink is smoothed over `smoothing_width` times the median distance of
    its arguments at `start`.
    """

    def __init__(
        self,
        graph: ProblemGraph,
        structure: ProblemStructure,
        start: Array,
        bounds: Bounds,
        is_smoothed: bool = False,
    ) -> None:
        self.graph = graph
        self.structure = structure
        self.start = start
        self.bounds = bounds
        self.is_equality = graph.is_equality
        terms = ObjectiveTerms.from_loss(graph.loss)
        self.terms, self.residuals = terms.weighted_terms, terms.residuals
        self.constraints = graph.constraint_residuals
        self._is_transformed = terms.is_transformed
        self.smoothing_width = 1.0
        self._smoothing_width, self._multipliers = Node(1), Node(self.constraints.size)
        self._last_point: Evaluation | None = None
        self._last_hessian: tuple[Evaluation, Matrix] | None = None
        self._pole_detector: PoleDetector | None = None
        if is_smoothed:
            self._smooth_kinks()

    def _smooth_kinks(self) -> None:
        outputs = [self.terms, self.constraints, *([self.residuals] if self.residuals else [])]
        width = Tracer(self._smoothing_width)
        self.terms, self.constraints, *residuals = smooth_kinks(
            outputs, Evaluation(self.graph.variables, self.start), width
        )
        self.residuals = residuals[0] if residuals else None

    @cached_property
    def components(self) -> SeparableComponents:
        if self.graph.components:
            return self.graph.components
        count = self.start.size
        # A Jacobian does not show all that a jump or a kink depends on.
        is_separable = self.structure.is_smooth and not self.structure.has_guards
        if is_separable and count >= MIN_VARIABLES_TO_SEPARATE:
            point = Evaluation(self.graph.variables, self.bounds.clip(perturb_point(self.start)))
            terms = self.residuals or self.terms
            components = SeparableComponents.from_sparsity(point, terms, self.constraints)
            # Separation pays only if no component is most of the problem, and padding is modest.
            is_balanced = components.count * components.width <= 4 * count
            if is_balanced and components.width <= min(count / 2, self._max_dense_variables):
                return components
        return SeparableComponents.create_single(count, self.terms.size, self.constraints.size)

    @property
    def _max_dense_variables(self) -> int:
        return MAX_DENSE_CONSTRAINED_VARIABLES if self.constraints.size else MAX_DENSE_VARIABLES

    @property
    def is_large(self) -> bool:
        return self.components.width > self._max_dense_variables

    @cached_property
    def iteration_cost(self) -> float:
        """Estimated seconds for one iteration of a second-order method."""
        width = min(self.components.width, self._max_dense_variables)
        factorization = self.components.count * (width**3 * FACTORIZATION_COST + COMPONENT_COST)
        if self.is_large:
            factorization += SPARSE_ITERATION_COST + SPARSE_VARIABLE_COST * self.start.size
        evaluation_count = 8 + min(width, 50) / 4
        return self.graph.evaluation_cost * evaluation_count + ITERATION_COST + factorization

    @cached_property
    def unseparated(self) -> NumericProblem:
        """The same problem as one component, whose Jacobians have a column for each variable."""
        if self.components.count == 1:
            return self
        problem = NumericProblem(self.graph, self.structure, self.start, self.bounds)
        sizes = self.start.size, self.terms.size, self.constraints.size
        problem.components = SeparableComponents.create_single(*sizes)
        return problem

    def create_smoothed(self) -> NumericProblem:
        smoothed = NumericProblem(self.graph, self.structure, self.start, self.bounds, True)
        smoothed.typical_x = self.typical_x
        return smoothed

    def replace_graph(self, graph: ProblemGraph, x: Array) -> NumericProblem:
        """Get the same problem with a `graph` that was traced at `x`."""
        problem = NumericProblem(graph, self.structure, x, self.bounds)
        problem.typical_x = self.typical_x
        return problem

    @cached_property
    def divergence_threshold(self) -> float:
        """The magnitude of a variable at which a backend stops."""
        return tolerances.DIVERGENCE_FACTOR * float(np.abs(self.start).max(initial=1.0))

    def create_pole_detector(self, reference: Array) -> PoleDetector:
        is_least_squares = self.residuals is not None
        return PoleDetector(self.terms, self.components, self.evaluate(reference), is_least_squares)

    def _create_branch_detector(self, reference: Array) -> PoleDetector | None:
        """Create the detector that keeps a search on one side of the poles, if one is needed."""
        # A sum of squares gains nothing from a pole, and a poor start may have to cross one.
        if self.residuals is not None:
            return None
        detector = self.create_pole_detector(reference)
        return detector if detector.has_denominators else None

    def create_branch_test(self, reference: Array) -> Callable[[Array], bool]:
        """Create a test of whether a point is on the same side of every pole as `reference`."""
        detector = self._create_branch_detector(reference)
        if detector is None:
            return lambda x: True
        return lambda x: not detector.find_crossings(self.evaluate(x)).any()

    def restrict_to_branch(self, x: Array) -> NumericProblem:
        """Return this problem with a NaN loss wherever a pole separates a point from `x`."""
        detector = self._create_branch_detector(x)
        if detector is None:
            return self
        # The copy shares the gradient nodes only if they already exist.
        _ = self._gradient, self._constraint_gradient
        restricted = copy(self)
        restricted._pole_detector = detector
        return restricted

    def evaluate(self, x: Array) -> Evaluation:
        """Get the point `x`, which computes values on demand. The latest one is reused."""
        point = self._last_point or Evaluation(self.graph.variables, x, self.components.seed_matrix)
        is_same_width = point.values.get(self._smoothing_width) == self.smoothing_width
        if not (is_same_width and np.array_equal(x, point.x)):
            width = np.full(1, self.smoothing_width)
            point = self._last_point = point.with_inputs(x).with_parameter(
                self._smoothing_width, width
            )
        return point

    def compute_losses(self, point: Evaluation) -> Array:
        """Compute each component's sum of terms, as (k,); NaN where the sheet gives an error."""
        components = self.components
        losses = components.sum_by_component(point.evaluate(self.terms), components.term_components)
        if self.graph.hides_errors_at(point):
            return losses * np.nan
        if self._pole_detector:
            return np.where(self._pole_detector.find_crossings(point), np.nan, losses)
        return losses

    def compute_objective_scales(self, point: Evaluation) -> Array:
        """Compute each component's sum of absolute terms, which bounds its rounding error."""
        sizes = np.abs(point.evaluate(self.terms))
        return self.components.sum_by_component(sizes, self.components.term_components)

    @cached_property
    def _start_scales(self) -> Array:
        return self.compute_objective_scales(self.evaluate(self.start))

    def has_vanished(self, x: Array) -> Mask:
        """Find the components whose terms have all but reached 0, as for separated classes."""
        floors = VANISHED_FRACTION * np.minimum(1.0, self._start_scales)
        return self.compute_objective_scales(self.evaluate(x)) < floors

    def compute_constraint_scales(self, point: Evaluation) -> Array:
        return self.graph.compute_constraint_scales(point.evaluate(self.graph.right_hand_sides))

    def compute_violations(self, point: Evaluation) -> Array:
        """Compute each component's largest relative constraint violation, as (k,)."""
        violations = np.zeros(self.components.count)
        if self.constraints.size:
            limits = point.evaluate(self.graph.right_hand_sides)
            by_row = self.graph.compute_violations(point.evaluate(self.constraints), limits)
            np.maximum.at(violations, self.components.constraint_components, by_row)
        return violations

    @cached_property
    def _gradient(self) -> Node:
        return build_gradient(self.terms, self.graph.variables)

    @cached_property
    def _constraint_gradient(self) -> Node:
        return build_gradient(self.constraints, self.graph.variables, Tracer(self._multipliers))

    def compute_gradient(self, point: Evaluation) -> Array:
        return point.evaluate(self._gradient)

    def compute_lagrangian_gradient(self, point: Evaluation, multipliers: Array) -> Array:
        if not multipliers.any():
            return self.compute_gradient(point)
        weighted = point.with_parameter(self._multipliers, multipliers)
        return self.compute_gradient(point) + weighted.evaluate(self._constraint_gradient)

    def compute_loss_derivative(self, point: Evaluation) -> float:
        """Compute the derivative of the loss by the sum of its terms: 1 unless transformed."""
        if not self._is_transformed:
            return 1.0
        of_terms = self.compute_gradient(point)
        of_loss = point.evaluate(build_gradient(self.graph.loss, self.graph.variables))
        return float(of_loss @ of_terms / (of_terms @ of_terms)) if of_terms.any() else 1.0

    def compute_hessian(self, point: Evaluation) -> Matrix:
        """Compute the Hessian of the terms' sum, dense or sparse, as (variables, n)."""
        if self._last_hessian is None or self._last_hessian[0] is not point:
            self._last_hessian = None
            self._last_hessian = point, point.compute_jacobian(self._gradient)
        return self._last_hessian[1]

    def compute_component_hessians(self, point: Evaluation) -> Array:
        return self.components.to_components(to_dense(self.compute_hessian(point)))

    def compute_constraint_jacobian(self, point: Evaluation) -> Matrix:
        return point.compute_jacobian(self.constraints)

    def compute_constraint_hessian(self, point: Evaluation, multipliers: Array) -> Matrix | None:
        """Compute the Hessian of `multipliers · constraints`; None if it is zero."""
        if self.constraints.is_affine or not multipliers.any():
            return None
        return point.with_parameter(self._multipliers, multipliers).compute_jacobian(
            self._constraint_gradient
        )

    def compute_component_constraint_hessians(
        self, point: Evaluation, multipliers: Array
    ) -> Array | float:
        hessian = self.compute_constraint_hessian(point, multipliers)
        return 0.0 if hessian is None else self.components.to_components(to_dense(hessian))

    def compute_quadratic_model(self, point: Evaluation) -> tuple[Array, Array]:
        """Compute gradients (k, n) and Hessians (k, n, n); Gauss-Newton for least squares."""
        components = self.components
        if self.residuals is None:
            gradients = components.to_components(self.compute_gradient(point))
            return gradients, self.compute_component_hessians(point)
        jacobian, residuals = point.compute_jacobian(self.residuals), point.evaluate(self.residuals)
        gradients = components.compute_vjps(jacobian, residuals, components.term_components)
        return 2 * gradients, 2 * components.compute_grams(jacobian, components.term_components)

    @cached_property
    def has_affordable_hessian(self) -> bool:
        """Whether a sample of the Lagrangian's Hessian columns predicts few enough entries."""
        count = self.start.size
        if count**2 <= MAX_HESSIAN_ENTRIES:
            return True
        density = self._estimate_column_entries(self._gradient, self._constraint_gradient)
        return density * count <= MAX_HESSIAN_ENTRIES

    @cached_property
    def has_dense_derivatives(self) -> bool:
        """Whether the Hessian or the constraint Jacobian is too full for sparse factorizations."""
        nodes = self._gradient, self._constraint_gradient, self.constraints
        return self._estimate_column_entries(*nodes) > MAX_SPARSE_DENSITY * self.start.size

    def _estimate_column_entries(self, *nodes: Node) -> float:
        """Estimate the nonzero entries in a column of the Jacobians of `nodes`."""
        count = self.start.size
        sample = np.linspace(0, count - 1, HESSIAN_SAMPLE_COLUMNS).astype(np.intp)
        directions = 1.0 * (np.arange(count)[:, None] == sample)
        point = Evaluation(
            self.graph.variables, self.bounds.clip(perturb_point(self.start)), directions
        )
        point = point.with_parameter(self._smoothing_width, np.ones(1))
        point = point.with_parameter(self._multipliers, np.ones(self.constraints.size))
        return float(
            sum(np.count_nonzero(point.compute_jacobian(node)) for node in nodes) / len(sample)
        )

    def estimate_typical_x(self, x: Array) -> Array:
        """Estimate, for each variable, the change that alters the loss by its own size.

        That comes from the curvature at `x`, and is at most |x| unless that is 0. Without
        curvature it is |x|, else the change that satisfies a constraint, else 1.
        """
        point, sizes = self.evaluate(x), np.abs(x)
        typical_x = np.where(x != 0, sizes, np.nan)
        if self.is_large and x.any():
            # A value that happens to be near 0 would make the scaled problem ill-conditioned.
            typical_x = np.fmax(typical_x, np.median(sizes[x != 0]))
        elif not self.is_large:
            diagonal = np.abs(np.diagonal(self.compute_quadratic_model(point)[1], 0, 1, 2))
            ratios = self.compute_objective_scales(point)[:, None] / diagonal
            typical_x = np.fmin(
                typical_x, _keep_positive(self.components.from_components(ratios)) ** 0.5
            )
        if np.isnan(typical_x).any() and self.constraints.size and self.components.count == 1:
            distances = _keep_positive(np.abs(point.evaluate(self.constraints)))
            weights = np.nan_to_num(1 / distances)
            inverse = weights @ abs(self.compute_constraint_jacobian(point))
            typical_x = np.where(np.isnan(typical_x), _keep_positive(1 / inverse), typical_x)
        return np.nan_to_num(typical_x, nan=1.0)

    @cached_property
    def typical_x(self) -> Array:
        return self.estimate_typical_x(self.start)


def _keep_positive(values: Array) -> Array:
    """Replace what is not finite and positive by NaN."""
    return np.where(np.isfinite(values) & (values > 0), values, np.nan)


def compute_variable_scales(
    x: Array, gradient: Array, hessian: Array, objective_scale: Array
) -> Array:
    """Compute the square root of each variable's curvature, or a substitute if it has none."""
    diagonal = np.abs(np.diagonal(hessian, axis1=-2, axis2=-1))
    sizes = np.where(x != 0, np.abs(x), 1.0)
    loss_scale = np.where(objective_scale > 0, objective_scale, 1.0)[..., None]
    changes = np.where(gradient != 0, np.abs(gradient) * sizes, loss_scale)
    scales: Array = np.where(diagonal > 0, np.sqrt(diagonal), np.sqrt(changes) / sizes)
    # The product of two scales must not overflow.
    return np.clip(scales, 1e-140, 1e140)
