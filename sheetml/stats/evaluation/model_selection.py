"""Information criteria, and the likelihood-ratio or F test of two nested models.

A model is nested in another if the other can reproduce it. That is tested on the tapes: the larger
model's coefficients are fitted, by least squares, to the smaller one's row terms at an arbitrary
point. So neither the names of the coefficients nor the form of the formulas matter.
"""

import math
from dataclasses import dataclass

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.autodiff import Evaluation, Node, Tracer, as_node
from sheetml.autodiff.forward_mode import to_dense
from sheetml.stats.diagnostics.results import HypothesisTest
from sheetml.stats.fitted_model import FittedModel
from sheetml.stats.inference.covariance import InformationMatrix
from sheetml.stats.inference.estimates import (
    compute_information_criteria,
    compute_likelihood_metrics,
    has_pooled_variance,
)
from sheetml.stats.likelihood.objective_info import LossKind, ObjectiveInfo

# Row terms are reproduced if their error is below this fraction of their norm.
REPRODUCTION_TOLERANCE = 1e-8
SOLVER_TOLERANCE = 1e-13
# The fit of the row terms stops once a step reduces its squared error by less than this fraction.
MIN_COST_REDUCTION = 1e-4
MAX_EVALUATIONS = 100
# At its optimum, the larger model's log-likelihood may fall this far below the smaller one's.
LIKELIHOOD_TOLERANCE = 1e-6


@dataclass(frozen=True)
class RowFunction:
    """Each observation's standardized residual or log-likelihood, as a node `output`.

    It holds no reference to the workbook. `nearby_values` are its values at an arbitrary point near
    the optimum, and `x_starts` the optimum and the fit's start values.
    """

    variables: Node
    output: Node
    record_indices: Index  # (observations,)
    nearby_values: Array  # (observations,)
    x_starts: tuple[Array, Array]
    is_free: Mask  # (variables,)
    constraint_jacobian: Array  # (active constraints, variables)

    @classmethod
    def from_information(cls, information: InformationMatrix) -> RowFunction | None:
        fitted, info = information.fitted, information.objective_info
        assert info
        if info.is_least_squares:
            rows = np.flatnonzero(information.is_observation)
            output = Tracer(fitted.residuals.node)[rows]
            root_weights = fitted.residuals.root_weights
            if info.kind is LossKind.SQUARES and root_weights is not None:
                output = output / np.sqrt(np.mean(root_weights[rows] ** 2))
            records = fitted.residuals.record_indices[rows]
        elif fitted.terms is not None and len(records := fitted.used_records):
            output = _trace_row_likelihoods(fitted, info, fitted.terms)
        else:
            return None
        node = as_node(output)
        x_start = np.array([variable.start for variable in fitted.solution.variables])
        return cls(
            fitted.evaluation.variables,
            node,
            records,
            fitted.perturbed_points[0].evaluate(node),
            (fitted.x, np.where(fitted.is_at_bound, fitted.x, x_start)),
            ~fitted.is_at_bound,
            fitted.active_constraints.jacobian,
        )

    def can_reproduce(self, target: Array) -> bool:
        """Test whether some coefficients that keep the active constraints give `target`."""
        from scipy.linalg import null_space
        from scipy.optimize import least_squares

        x_optimum = self.x_starts[0]
        basis = np.eye(len(x_optimum))[:, self.is_free]
        if len(self.constraint_jacobian):
            basis = basis @ null_space(self.constraint_jacobian @ basis)
        optimum = Evaluation(self.variables, x_optimum, basis)
        # One sheet may subtract the prediction from the observed value, and the other the reverse.
        target = math.copysign(1, target @ optimum.evaluate(self.output)) * target
        scale = float(np.linalg.norm(target)) or 1.0

        def compute_errors(step: Array) -> Array:
            values = optimum.with_inputs(x_optimum + basis @ step).evaluate(self.output)
            return (values - target) / scale

        def compute_jacobian(step: Array) -> Array:
            jacobian = optimum.with_inputs(x_optimum + basis @ step).compute_jacobian(self.output)
            return np.nan_to_num(to_dense(jacobian), posinf=0, neginf=0) / scale

        # Squared errors and log-densities have local minima, so a second start may be needed.
        for x_start in self.x_starts:
            step = basis.T @ (x_start - x_optimum)
            if not np.isfinite(compute_errors(step)).all():
                continue
            result = least_squares(
                compute_errors,
                step,
                compute_jacobian,
                x_scale="jac",
                ftol=MIN_COST_REDUCTION,
                xtol=SOLVER_TOLERANCE,
                gtol=None,
                max_nfev=MAX_EVALUATIONS,
            )
            if np.linalg.norm(result.fun) <= REPRODUCTION_TOLERANCE:
                return True
        return False


def _trace_row_likelihoods(fitted: FittedModel, info: ObjectiveInfo, terms: Node) -> Tracer:
    """Trace the natural log-likelihood of each used record, with all its constants."""
    used = fitted.used_records
    row_losses = Tracer(terms)[used]
    # A term that belongs to no row, such as n·LN(sigma), is shared equally.
    row_losses = row_losses + (Tracer(fitted.loss) - row_losses.sum()) / len(used)
    constants = 0.0 if info.record_constants is None else info.record_constants[used]
    log_likelihoods: Tracer = constants - info.scale * row_losses
    return log_likelihoods


@dataclass(frozen=True)
class ModelLikelihood:
    """A model's maximized likelihood. `observation_count` is NaN if the objective does not show it.

    `parameter_count` omits the `variance_count` residual variances of a sum of squares.
    """

    kind: LossKind
    is_discrete: bool
    log_likelihood: float
    observation_count: float
    parameter_count: int
    variance_count: int
    row_function: RowFunction | None

    @classmethod
    def from_information(cls, information: InformationMatrix) -> ModelLikelihood:
        info, blocks = information.objective_info, information.blocks
        assert info
        metrics = compute_likelihood_metrics(information)
        variance_count = 1 if has_pooled_variance(blocks) else len(blocks)
        return cls(
            info.kind,
            info.is_discrete,
            metrics["log_likelihood"],
            metrics["observations"],
            sum(block.rank for block in blocks),
            variance_count if info.kind is LossKind.SQUARES else 0,
            RowFunction.from_information(information),
        )

    def compute_metrics(self, counts_variances: bool) -> dict[str, float]:
        """Compute AIC, AICc and BIC. `counts_variances` makes them comparable with a density's."""
        count = self.parameter_count + counts_variances * self.variance_count
        return {
            "observations": self.observation_count,
            "parameter_count": count,
            "log_likelihood": self.log_likelihood,
            **compute_information_criteria(self.log_likelihood, self.observation_count, count),
        }


def run_nested_test(
    smaller: ModelLikelihood, larger: ModelLikelihood, smaller_keys: Index, larger_keys: Index
) -> HypothesisTest | None:
    """Test `smaller` against `larger`; None unless it is nested in it.

    The keys pair the observations of the two row functions. Sums of squares get the F test of the
    extra sum of squares, and other objectives the likelihood-ratio test.
    """
    extra_count = larger.parameter_count - smaller.parameter_count
    gain = larger.log_likelihood - smaller.log_likelihood
    is_same_kind = smaller.kind is larger.kind and smaller.variance_count == larger.variance_count
    is_candidate = is_same_kind and larger.variance_count <= 1 and extra_count > 0
    if not (is_candidate and smaller.row_function and larger.row_function):
        return None
    if len(smaller_keys) != len(larger_keys) or not -LIKELIHOOD_TOLERANCE < gain < math.inf:
        return None
    target = np.empty(len(larger_keys))
    smaller_order, larger_order = (
        np.argsort(keys, kind="stable") for keys in (smaller_keys, larger_keys)
    )
    target[larger_order] = smaller.row_function.nearby_values[smaller_order]
    if not (np.isfinite(target).all() and larger.row_function.can_reproduce(target)):
        return None
    gain = max(gain, 0.0)
    if larger.kind is not LossKind.SQUARES:
        return HypothesisTest(2 * gain, extra_count)
    # The normal log-likelihood is -n/2 times the logarithm of the sum of squares, plus a constant.
    relative_increase = float(np.expm1(2 * gain / larger.observation_count))
    residual_degrees = larger.observation_count - larger.parameter_count
    statistic = relative_increase * residual_degrees / extra_count
    return HypothesisTest(statistic, extra_count, residual_degrees)
