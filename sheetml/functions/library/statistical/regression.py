"""Multiple linear regression. A result that is linear in y is traced as a linear function of y."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sheetml.autodiff import Numbers, concretize_if_literal, get_primal_value
from sheetml.functions.errors import UnsupportedError
from sheetml.functions.parameters import ArrayArgument, Logical, Uniform, UniformArray
from sheetml.functions.registry import function
from sheetml.functions.results import make_error, resize_array, set_error_where, to_values
from sheetml.grid import Kind, Values

_KNOWN_YS_AND_XS = UniformArray(is_numeric=True), UniformArray(is_numeric=True, default=None)
_NEW_XS = ArrayArgument(is_numeric=True, default=None)
_HAS_INTERCEPT = Uniform(Logical(default=True))
_INCLUDES_STATISTICS = Uniform(Logical(default=False))
# A column is linearly dependent if its component orthogonal to the earlier columns is at most this
# fraction of its norm.
_RANK_RTOL = 1e-12
# Up to this, the normal equations lose no more digits than iterative refinement recovers.
_MAX_CONDITION_NUMBER = 1e6
# Column norms with a smaller relative difference tie as pivots.
_PIVOT_TIE_RTOL = 1e-9
_AMBIGUOUS_PIVOT_MESSAGE = (
    "collinear columns with equal norms, where Excel's rounding error decides which one is dropped"
)


@dataclass(frozen=True)
class _LeastSquaresFit:
    """Ordinary least squares for n observations of k predictors."""

    x: Numbers  # (n, k), minus `x_mean`
    y: Numbers  # (n, 1), minus `y_mean`
    x_mean: Numbers  # (1, k); 0 without an intercept
    y_mean: Numbers  # (1, 1); 0 without an intercept
    # (k, n). It maps `y` to the coefficients of `x`. The row of a dropped column is 0.
    pseudoinverse: Numbers
    rank: int
    has_intercept: bool
    # Whether Excel may drop different collinear columns.
    is_ambiguous: bool

    @classmethod
    def from_data(cls, x: Numbers, y: Numbers, has_intercept: bool) -> _LeastSquaresFit:
        x_mean, y_mean = (
            data.mean(axis=0, keepdims=True) if has_intercept else np.zeros((1, data.shape[1]))
            for data in (x, y)
        )
        column_norms = np.linalg.norm(get_primal_value(x), axis=0)
        x, y = x - x_mean, y - y_mean
        columns, r_factor, is_ambiguous = _select_columns(
            np.nan_to_num(get_primal_value(x)), column_norms
        )
        pseudoinverse = np.zeros(x.shape[::-1])
        if len(columns) < x.shape[1]:
            x = concretize_if_literal(x)
        if columns:
            # The constant `basis` makes the columns orthonormal, so the normal equations, which
            # can be traced, are well conditioned.
            basis = np.eye(x.shape[1])[:, columns] @ np.linalg.inv(r_factor)
            q_factor = x @ basis
            gram_matrix = q_factor.T @ q_factor
            inverse = np.linalg.inv(gram_matrix)
            pseudoinverse = basis @ inverse @ q_factor.T
            # This guards a batch against scenarios that `basis` does not suit.
            condition_bound = np.abs(gram_matrix).sum() * np.abs(inverse).sum()
            concretize_if_literal(condition_bound < _MAX_CONDITION_NUMBER)
        return cls(x, y, x_mean, y_mean, pseudoinverse, len(columns), has_intercept, is_ambiguous)

    def solve(self) -> Numbers:
        """Solve for the (k, 1) coefficients of `x`, with one step of iterative refinement.

        The refinement recovers the digits that a polynomial regression loses.
        """
        estimate = self.pseudoinverse @ self.y
        return estimate + self.pseudoinverse @ (self.y - self.x @ estimate)

    def predict(self, new_x: Numbers) -> Numbers:
        if self.is_ambiguous:
            # The choice of columns is irrelevant only if `new_x` is in the row space of `x`.
            new_rows, known_rows = get_primal_value(new_x - self.x_mean), get_primal_value(self.x)
            projection = new_rows @ (get_primal_value(self.pseudoinverse) @ known_rows)
            tolerance = _PIVOT_TIE_RTOL * np.abs(known_rows).max(axis=0)
            if (np.abs(new_rows - projection) > tolerance).any():
                raise UnsupportedError(_AMBIGUOUS_PIVOT_MESSAGE)
        return self.y_mean + (new_x - self.x_mean) @ self.solve()

    def compute_coefficient_row(self) -> Numbers:
        """Compute LINEST's first row: the coefficients in reverse order, then the intercept."""
        if self.is_ambiguous:
            raise UnsupportedError(_AMBIGUOUS_PIVOT_MESSAGE)
        coefficients = self.solve().T[:, ::-1]
        intercept = self.predict(np.zeros(self.x_mean.shape))
        return np.concatenate([coefficients, intercept], axis=1)

    def compute_statistics_rows(self) -> Values:
        """Compute LINEST's other four rows: the standard errors, then the ANOVA statistics."""
        observation_count, predictor_count = self.x.shape
        fitted = self.x @ self.solve()
        residual_df = observation_count - self.rank - self.has_intercept
        regression_ss = (fitted**2).sum()
        residual_ss = ((self.y - fitted) ** 2).sum() * (residual_df > 0)
        residual_variance = residual_ss / max(residual_df, 1)
        # The diagonal of the inverse of XᵀX, in the order of the coefficient row.
        intercept_factor = 1 / observation_count + ((self.x_mean @ self.pseudoinverse) ** 2).sum()
        variance_factors = np.concatenate(
            [(self.pseudoinverse**2).sum(axis=1)[::-1], intercept_factor.reshape(1)]
        )
        is_undefined = np.zeros(predictor_count + 1, bool)
        is_undefined[-1] = not self.has_intercept
        std_errors = set_error_where(
            is_undefined, Kind.NA, np.sqrt(residual_variance * variance_factors)
        )
        r_squared = np.where(residual_ss == 0, 1.0, regression_ss / (regression_ss + residual_ss))
        f_statistic = regression_ss / (residual_variance * self.rank)
        statistics = [
            *(r_squared, np.sqrt(residual_variance)),
            *(f_statistic, np.float64(residual_df)),
            *(regression_ss, residual_ss),
        ]
        table = resize_array(to_values(np.stack(statistics).reshape(3, 2)), 3, predictor_count + 1)
        return Values.concatenate([std_errors, table], 2)


class _ColumnSelection(NamedTuple):
    columns: list[int]
    # The R of the QR factorization of those columns.
    r_factor: Numbers
    is_ambiguous: bool = False


def _drop_dependent_columns(
    x: Numbers, column_norms: Numbers, order: Iterable[int]
) -> _ColumnSelection:
    """Select the columns of `x` that are linearly independent of those before them in `order`."""
    columns = list(order)
    while True:
        r_factor: Numbers = np.linalg.qr(x[:, columns], mode="r")
        # With more columns than rows, the diagonal is too short, and the rest are dependent.
        diagonal = np.append(np.abs(r_factor.diagonal()), np.zeros(len(columns)))[: len(columns)]
        dependent = np.flatnonzero(diagonal <= _RANK_RTOL * column_norms[columns])
        if not dependent.size:
            return _ColumnSelection(columns, r_factor)
        del columns[dependent[0]]


def _select_columns(x: Numbers, column_norms: Numbers) -> _ColumnSelection:
    """Select the columns that Excel retains, by QR factorization with column pivoting.

    Of identical columns, Excel retains the first. Rounding error decides any other tie between
    pivots, such as that of a full set of dummy variables. Such a tie is detected by perturbing the
    column norms in both directions.
    """
    selection = _drop_dependent_columns(x, column_norms, range(x.shape[1]))
    if len(selection.columns) == x.shape[1]:
        return selection
    from scipy.linalg import qr

    # Adding 0 turns -0 into 0, so that equal columns are identical.
    distinct = np.sort(np.unique(x + 0.0, axis=1, return_index=True)[1])
    perturbation = _PIVOT_TIE_RTOL * np.arange(len(distinct))

    def select_with_pivoting(scales: Numbers) -> _ColumnSelection:
        _, pivots = qr(x[:, distinct] * scales, mode="r", pivoting=True)
        return _drop_dependent_columns(x, column_norms, distinct[pivots])

    selection = select_with_pivoting(1 - perturbation)
    alternative = select_with_pivoting(1 + perturbation)
    return selection._replace(is_ambiguous=set(selection.columns) != set(alternative.columns))


def _build_design_matrix(known_ys: Numbers, known_xs: Numbers | None) -> Numbers | None:
    """Arrange `known_xs` with one row per observation. Return None if the shapes do not match."""
    if known_xs is None:
        return np.arange(1.0, known_ys.size + 1).reshape(-1, 1)
    if known_xs.shape == known_ys.shape:
        return known_xs.reshape(-1, 1)
    if known_ys.shape == (known_xs.shape[0], 1):
        return known_xs
    return known_xs.T if known_ys.shape == (1, known_xs.shape[1]) else None


@function("LINEST", *_KNOWN_YS_AND_XS, _HAS_INTERCEPT, _INCLUDES_STATISTICS, skips_empty=True)
def linest(
    known_ys: Numbers, known_xs: Numbers | None, has_intercept: bool, includes_statistics: bool
) -> Values:
    """Return the coefficients of a linear regression in reverse order, and its statistics."""
    design = _build_design_matrix(known_ys, known_xs)
    if design is None:
        return make_error(Kind.REF)
    fit = _LeastSquaresFit.from_data(design, known_ys.reshape(-1, 1), has_intercept)
    coefficients = to_values(fit.compute_coefficient_row())
    if not includes_statistics:
        return coefficients
    return Values.concatenate([coefficients, fit.compute_statistics_rows()], 2)


@function("LOGEST", *_KNOWN_YS_AND_XS, _HAS_INTERCEPT, _INCLUDES_STATISTICS, skips_empty=True)
def logest(
    known_ys: Numbers, known_xs: Numbers | None, has_intercept: bool, includes_statistics: bool
) -> Values:
    """Return the coefficients of an exponential regression, fitted to ln(y), and its statistics."""
    if get_primal_value(concretize_if_literal(known_ys <= 0)).any():
        return make_error(Kind.NUM)
    log_result = linest(np.log(known_ys), known_xs, has_intercept, includes_statistics)
    coefficients = log_result[:, :, :1].with_numbers(np.exp(log_result.numbers[:, :, :1]))
    if log_result.shape[2] == 1:
        return coefficients
    return Values.concatenate([coefficients, log_result[:, :, 1:]], 2)


@function("TREND", *_KNOWN_YS_AND_XS, _NEW_XS, _HAS_INTERCEPT, skips_empty=True)
def trend(
    known_ys: Numbers, known_xs: Numbers | None, new_xs: Numbers | None, has_intercept: bool
) -> Values:
    """Return the predictions of a linear regression at new x values, by default the known ones."""
    design = _build_design_matrix(known_ys, known_xs)
    if design is None:
        return make_error(Kind.REF)
    fit = _LeastSquaresFit.from_data(design, known_ys.reshape(-1, 1), has_intercept)
    if new_xs is None:
        return to_values(fit.predict(design).reshape(known_ys.shape))
    if design.shape[1] == 1:
        return to_values(fit.predict(new_xs.reshape(-1, 1)).reshape(new_xs.shape))
    is_vertical = known_ys.shape[1] == 1
    new_rows = new_xs if is_vertical else np.swapaxes(new_xs, 2, 3)
    if new_rows.shape[3] != design.shape[1]:
        return make_error(Kind.REF)
    predictions = fit.predict(new_rows)
    return to_values(predictions if is_vertical else np.swapaxes(predictions, 2, 3))


@function("GROWTH", *_KNOWN_YS_AND_XS, _NEW_XS, _HAS_INTERCEPT, skips_empty=True)
def growth(
    known_ys: Numbers, known_xs: Numbers | None, new_xs: Numbers | None, has_intercept: bool
) -> Values:
    """Return the predictions of an exponential regression, fitted to ln(y)."""
    if get_primal_value(concretize_if_literal(known_ys <= 0)).any():
        return make_error(Kind.NUM)
    log_predictions = trend(np.log(known_ys), known_xs, new_xs, has_intercept)
    if log_predictions.kinds is not None:
        return log_predictions
    return to_values(np.exp(log_predictions.numbers))
