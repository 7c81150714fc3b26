"""The standard regression output of a fit. A field is None where it does not apply."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sheetml.grid import Cell
from sheetml.optimize import Interval

# The usual rule of thumb: the other predictors then explain 90% of a predictor's variance.
COLLINEAR_VIF = 10.0


@dataclass(frozen=True)
class HypothesisTest:
    """A chi-square test or, with `denominator_degrees_of_freedom`, an F test."""

    statistic: float
    degrees_of_freedom: int
    denominator_degrees_of_freedom: float | None = None

    @property
    def p_value(self) -> float:
        from scipy.special import chdtrc, fdtrc

        numerator, denominator = self.degrees_of_freedom, self.denominator_degrees_of_freedom
        if denominator is None:
            return float(chdtrc(numerator, self.statistic))
        return float(fdtrc(numerator, denominator, self.statistic))


@dataclass(frozen=True)
class AnovaRow:
    """One source of variation: "Regression", "Residual" or "Total", as Excel names them."""

    source: str
    degrees_of_freedom: int
    sum_of_squares: float
    mean_square: float | None = None
    f_test: HypothesisTest | None = None


@dataclass(frozen=True)
class CoefficientDiagnostics:
    """The effects are those of one more unit of what the coefficient multiplies."""

    vif: float | None = None
    odds_ratio: float | None = None
    odds_ratio_interval: Interval | None = None
    marginal_effect: float | None = None


@dataclass(frozen=True)
class Diagnostics:
    """`has_intercept` is None unless the coefficients enter through linear predictors.

    `f_test` uses the fit's covariance, so it differs from that in `anova` if the errors are robust.
    """

    has_intercept: bool | None = None
    coefficients: Mapping[Cell, CoefficientDiagnostics] = field(default_factory=dict)

    # Least squares.
    adjusted_r2: float | None = None
    f_test: HypothesisTest | None = None
    anova: tuple[AnovaRow, ...] = ()
    durbin_watson: float | None = None
    jarque_bera_test: HypothesisTest | None = None

    # Likelihoods.
    null_log_likelihood: float | None = None
    likelihood_ratio_test: HypothesisTest | None = None
    pseudo_r2: float | None = None
    hosmer_lemeshow_test: HypothesisTest | None = None

    def get_coefficient(self, cell: Cell) -> CoefficientDiagnostics:
        return self.coefficients.get(cell, CoefficientDiagnostics())

    def find_collinear_vifs(self) -> dict[Cell, float]:
        """Find the coefficients with a VIF above `COLLINEAR_VIF`."""
        vifs = ((cell, coefficient.vif) for cell, coefficient in self.coefficients.items())
        return {cell: vif for cell, vif in vifs if vif is not None and vif > COLLINEAR_VIF}
