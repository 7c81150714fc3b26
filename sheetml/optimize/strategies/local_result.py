"""The end of a local search."""

from dataclasses import dataclass

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.optimize import tolerances
from sheetml.optimize.verification.kkt_report import KktReport

# Multiples of the rounding error: the least improvement; and the most that equal losses differ.
IMPROVEMENT_MARGIN, EQUALITY_MARGIN = 100, 1e4
# Between infeasible points, the violation must fall to this fraction.
VIOLATION_RATIO = 0.99


@dataclass(frozen=True)
class LocalResult:
    """The arrays other than `x` have one element for each component.

    A violation is 0 where feasible, and a loss is infinite where the sheet gives an error value.
    `has_converged` is the backend's claim, and `report` the check of it, if one was made.
    """

    x: Array
    violations: Array
    losses: Array
    rounding_errors: Array
    has_converged: Mask
    report: KktReport | None = None
    backend: str = ""
    diverging_variables: tuple[int, ...] = ()

    @property
    def is_stationary(self) -> Mask:
        return self.report.is_stationary if self.report else np.zeros(len(self.losses), bool)

    @property
    def weakly_determined(self) -> list[int]:
        return self.report.weakly_determined if self.report else []

    @property
    def is_strict_minimum(self) -> bool:
        return bool(self.is_stationary.all()) and not self.weakly_determined

    def is_better_than(self, other: LocalResult) -> Mask:
        """Find the components that are better by more than rounding error."""
        margin = tolerances.SIGNIFICANT_IMPROVEMENT * np.abs(other.losses)
        margin += IMPROVEMENT_MARGIN * self.rounding_errors
        is_lower = np.where(np.isfinite(other.losses), self.losses < other.losses - margin, True)
        is_infeasible = (self.violations > 0) | (other.violations > 0)
        is_closer = self.violations < VIOLATION_RATIO * other.violations
        return np.where(is_infeasible, is_closer, is_lower) & np.isfinite(self.losses)

    def has_same_loss(self, other: LocalResult) -> Mask:
        """Find the components in which both are feasible and have the same loss."""
        margin = tolerances.SAME_OPTIMUM * np.abs(other.losses)
        margin += EQUALITY_MARGIN * np.maximum(self.rounding_errors, other.rounding_errors)
        is_close: Mask = np.abs(self.losses - other.losses) <= margin
        return is_close & (self.violations + other.violations == 0) & np.isfinite(other.losses)
