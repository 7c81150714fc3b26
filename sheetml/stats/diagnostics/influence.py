"""The influence of each row on the coefficients: Cook's distance and DFBETA."""

from dataclasses import dataclass

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.stats.evaluation.predictions import BinaryPredictions, Predictions
from sheetml.stats.inference.covariance import CovarianceBlock, InformationMatrix
from sheetml.stats.inference.row_dependence import RowGroups
from sheetml.stats.inference.sandwich import sum_by_label

# The Jacobian is transformed in chunks of this many rows, to avoid a second copy of it.
CHUNK_ROWS = 8192
# A row with a leverage of 1 alone determines a coefficient, so there is no fit without it.
MAX_LEVERAGE = 1 - 1e-9


@dataclass(frozen=True)
class Influence:
    """Each record's Cook's distance and, if requested, its contribution to each coefficient.

    Both use the one-step approximation: one Newton step from the solution without the record,
    which is exact for linear least squares. A record with several residuals has the sum over them.
    Records that share a total are deleted as a group, whose first record holds the result.
    """

    cooks_distances: Array  # (records,)
    coefficient_changes: Array | None  # (records, variables)

    def find_most_influential(self, max_count: int) -> Index:
        """Find the records with the largest positive distances, in descending order."""
        distances = np.nan_to_num(self.cooks_distances)
        records = np.argpartition(-distances, min(max_count, len(distances) - 1))[:max_count]
        records = records[distances[records] > 0]
        return records[np.lexsort((records, -distances[records]))]


def compute_influence(
    information: InformationMatrix,
    train: Predictions | None,
    includes_coefficient_changes: bool,
    groups: RowGroups | None,
) -> Influence | None:
    """Compute the influence, if the objective is a sum over independent records or `groups`.

    The training predictions `train` give the leverages of a binary classifier.
    """
    fitted = information.fitted
    if fitted.terms is None or information.objective_info is None:
        return None
    if fitted.has_non_row_term and not information.is_least_squares:
        return None
    if groups and not (groups.has_enough_groups and information.record_indices.min() >= 0):
        return None
    record_count = fitted.terms.size
    # The extra last row collects the residuals whose record index is -1.
    distances = np.zeros(record_count + 1)
    changes = np.zeros((record_count + 1, fitted.x.size)) if includes_coefficient_changes else None
    totals = Influence(distances, changes)
    for block in information.blocks:
        if groups:
            _add_group_influence(totals, information, block, groups)
        else:
            _add_record_influence(totals, information, block, train)
    return Influence(distances[:-1], None if changes is None else changes[:-1])


def _add_group_influence(
    totals: Influence, information: InformationMatrix, block: CovarianceBlock, groups: RowGroups
) -> None:
    """Add the influence of deleting each group from `block`, ignoring leverage, to `totals`."""
    indices = block.observation_indices
    jacobian = information.get_block_jacobian(block)
    group_scores = sum_by_label(
        jacobian @ block.inverse_factor * information.score_weights[indices, None],
        groups.labels[information.record_indices[indices]],
        groups.count,
    )
    first_records = np.unique(groups.labels, return_index=True)[1][: groups.count]
    distances = (group_scores**2).sum(axis=1) / (block.rank * block.variance)
    totals.cooks_distances[first_records] += distances
    if totals.coefficient_changes is not None:
        changes = -group_scores @ block.inverse_factor.T
        totals.coefficient_changes[first_records[:, None], block.variable_indices] = changes


def _add_record_influence(
    totals: Influence,
    information: InformationMatrix,
    block: CovarianceBlock,
    train: Predictions | None,
) -> None:
    """Add the influence of deleting each observation from `block` to `totals`."""
    score_weights = information.score_weights[block.observation_indices]
    records = information.record_indices[block.observation_indices]
    jacobian, factor = information.get_block_jacobian(block), block.inverse_factor
    chunks = (
        jacobian[start : start + CHUNK_ROWS] @ factor
        for start in range(0, len(score_weights), CHUNK_ROWS)
    )
    squared_norms = np.concatenate([np.einsum("ij,ij->i", chunk, chunk) for chunk in chunks])
    if information.is_least_squares:
        leverages = squared_norms
    elif isinstance(train, BinaryPredictions):
        leverages = _compute_binary_leverages(train, squared_norms, score_weights)
    else:
        leverages = np.zeros(len(score_weights))
    steps = score_weights / (1 - leverages)
    steps[~(leverages < MAX_LEVERAGE)] = np.nan
    distances = squared_norms * steps**2 / (block.rank * block.variance)
    bin_count = len(totals.cooks_distances)
    totals.cooks_distances[:] += np.bincount(records % bin_count, distances, bin_count)
    if totals.coefficient_changes is not None:
        changes = -(jacobian @ factor * steps[:, None]) @ factor.T
        np.add.at(totals.coefficient_changes, (records[:, None], block.variable_indices), changes)


def _compute_binary_leverages(
    train: BinaryPredictions, squared_norms: Array, score_weights: Array
) -> Array:
    """Compute the diagonal of the GLM hat matrix from the norms of the scores.

    A score is the residual y-p times a gradient whose weight in the information is p(1-p). The
    ratio p(1-p)/(y-p)² equals the odds of the observed class.
    """
    probabilities, records = train.predicted, train.record_indices
    positive_odds = probabilities / (1 - probabilities)
    negative_odds = (1 - probabilities) / probabilities
    odds = np.where(train.observed, positive_odds, negative_odds)
    counts = 1.0 if train.counts is None else train.counts
    squared_scores = squared_norms[records] * score_weights[records] ** 2
    leverages = np.zeros(len(score_weights))
    leverages[records] = np.nan_to_num(squared_scores * odds / counts, posinf=0)
    return leverages
