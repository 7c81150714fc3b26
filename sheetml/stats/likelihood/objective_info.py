"""The statistical interpretation of an objective."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from sheetml.array_types import Array
from sheetml.grid import Area
from sheetml.stats.fitted_model import FittedModel
from sheetml.stats.row_columns import RecordColumn

RELATIVE_TOLERANCE = 1e-9
# Weights are equal if their range is below this fraction of the first.
EQUAL_WEIGHTS_TOLERANCE = 1e-12
SCALE_DESCRIPTIONS = {
    1.0: "a log-likelihood",
    0.5: "twice a log-likelihood",
    np.log(10): "a base-10 log-likelihood",
}


class LossKind(StrEnum):
    """The values are those of `statistics.objective_is` in the JSON."""

    SQUARES = "squares"  # The residual variance is estimated.
    CHI_SQUARE = "chi-square"  # The residual variance is known.
    LIKELIHOOD = "likelihood"


@dataclass(frozen=True)
class ObjectiveInfo:
    """What the loss is. `description` tells the user what was assumed, and on what evidence.

    The log-likelihood is `constant - scale * loss`. `counts` has each record's number of
    observations, unless all are 1. The observations of a record are identical unless `is_grouped`,
    as binomial counts are. `observed_area` is the column of classes, if the identification found
    one. `is_proven` is false for a likelihood that the user has only declared. If `is_discrete`, it
    is proven to be a probability rather than a density. `record_constants` has each record's share
    of `constant`, unless all shares are equal. `density_area` is the column of continuous values
    whose density the terms were proven to be.
    """

    kind: LossKind
    description: str
    scale: float = 1.0
    constant: float = 0.0
    observation_count: float | None = None
    counts: Array | None = None
    is_grouped: bool = False
    observed_area: Area | None = None
    density_area: Area | None = None
    is_proven: bool = True
    is_discrete: bool = False
    record_constants: Array | None = None

    def compute_log_likelihood(self, loss: float) -> float:
        return self.constant - self.scale * loss

    @property
    def is_least_squares(self) -> bool:
        return self.kind is not LossKind.LIKELIHOOD

    @property
    def frequency_weights(self) -> Array | None:
        """The number of identical observations that each record represents."""
        return None if self.is_grouped else self.counts


def describe_likelihood(
    fitted: FittedModel, scale: float, evidence: str, count_column: RecordColumn | None
) -> str:
    """Describe an objective for which `scale * loss` is the negative natural log-likelihood."""
    description = f"a log-likelihood divided by {scale:.10g}"
    for known_scale, known_description in SCALE_DESCRIPTIONS.items():
        if np.isclose(scale, known_scale, RELATIVE_TOLERANCE, 0):
            description = known_description
    if fitted.sign > 0:
        description = f"minus {description}"
    if fitted.tape.is_transformed:
        description = f"a function of {description}"
    count_note = f" {count_column} is taken to count observations." if count_column else ""
    return f"The objective is {description}, {evidence}.{count_note}"


def are_integers(numbers: Array) -> bool:
    return bool((np.abs(numbers - np.rint(numbers)) <= RELATIVE_TOLERANCE * np.abs(numbers)).all())


def are_weights_equal(weights: Array) -> bool:
    return bool(np.ptp(weights) <= EQUAL_WEIGHTS_TOLERANCE * weights[0])


def get_positive_weights(fitted: FittedModel) -> Array:
    """Get the weights of the squares that a sum of squares includes."""
    return np.concatenate([weights[weights > 0] for _, weights in fitted.loss_terms.pieces])
