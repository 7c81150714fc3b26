"""The sandwich estimator of the covariance: robust and cluster-robust standard errors."""

from dataclasses import replace

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.errors import SheetmlError
from sheetml.stats.inference.covariance import CovarianceBlock, InformationMatrix
from sheetml.stats.inference.row_dependence import RowGroups


def compute_sandwich_covariance(
    information: InformationMatrix, clusters: Index | None, groups: RowGroups | None
) -> list[CovarianceBlock]:
    """Compute a covariance that allows for heteroscedasticity, and for correlation in a cluster.

    `clusters` has the user's label for each record. Without it, the estimator is HC1 for a sum of
    squares and HC0 otherwise, by `groups` if rows share a total. The small-sample corrections are
    those of Stata.
    """
    fitted, is_least_squares = information.fitted, information.is_least_squares
    # The groups of a likelihood are its observations, for which HC0 has no correction.
    corrects_clusters = clusters is not None or is_least_squares
    clusters = _select_clusters(information, clusters, groups)
    has_non_row_term = not is_least_squares and fitted.has_non_row_term
    if has_non_row_term or (clusters is not None and information.record_indices.min() < 0):
        raise SheetmlError(
            f"Robust errors need an objective that is a sum over data rows and nothing else, and "
            f"{fitted.problem.objective} is not."
        )
    return [
        _compute_block_sandwich(information, block, clusters, corrects_clusters)
        for block in information.blocks
    ]


def _compute_block_sandwich(
    information: InformationMatrix,
    block: CovarianceBlock,
    clusters: Index | None,
    corrects_clusters: bool,
) -> CovarianceBlock:
    indices, info = block.observation_indices, information.objective_info
    # The (observations, rank) scores, in coordinates in which the information is the identity.
    jacobian = information.get_block_jacobian(block)
    scores = jacobian @ block.inverse_factor * information.score_weights[indices, None]
    is_observation = information.is_observation[indices]
    count = int(is_observation.sum())
    degrees_of_freedom = block.degrees_of_freedom
    correction = 1.0
    if information.is_least_squares:
        count += len(information.get_constant_terms(indices))
        correction = count / max(count - block.rank, 1)
    if clusters is not None:
        labels = clusters[information.record_indices[indices]]
        cluster_count = len(np.unique(labels[is_observation]))
        if cluster_count < 2:
            raise SheetmlError("Clustered errors need at least two clusters in each fit.")
        scores = sum_by_label(scores, labels, int(labels.max()) + 1)
        cluster_correction = cluster_count / (cluster_count - 1)
        if information.is_least_squares:
            cluster_correction *= 1 - 1 / count
            degrees_of_freedom = cluster_count - 1
        if corrects_clusters:
            correction *= cluster_correction
    elif info and info.frequency_weights is not None:
        scores = scores / np.sqrt(np.maximum(info.frequency_weights, 1))[:, None]
    # RᵀR is the sum of the scores' outer products, which is the "meat" of the sandwich.
    meat_factor = np.transpose(np.linalg.qr(scores, mode="r")) * correction**0.5
    factor = block.inverse_factor @ meat_factor * (1.0 if degrees_of_freedom > 0 else np.nan)
    return replace(block, covariance_factor=factor, degrees_of_freedom=degrees_of_freedom)


def sum_by_label(scores: Array, labels: Index, label_count: int) -> Array:
    """Sum the rows of `scores` by `labels`, ignoring labels from `label_count` up."""
    sums = np.zeros((label_count + 1, scores.shape[1]))
    np.add.at(sums, np.minimum(labels, label_count), scores)
    return sums[:label_count]


def _select_clusters(
    information: InformationMatrix, clusters: Index | None, groups: RowGroups | None
) -> Index | None:
    """Select the user's `clusters`, which must not split any of `groups`, or else the groups."""
    fitted, info = information.fitted, information.objective_info
    if groups is None:
        return clusters
    if clusters is not None:
        used = fitted.used_records
        distinct_pairs = np.unique([groups.labels[used], clusters[used]], axis=1)
        if distinct_pairs.shape[1] > groups.count:
            raise SheetmlError(
                f"--cluster-by separates rows of {fitted.problem.objective} that share a total, a "
                "risk set or a recurrence.",
                "Give such rows the same cluster.",
            )
        return clusters
    if groups.has_enough_groups:
        return groups.labels
    if info and info.frequency_weights is not None:
        # The counted individuals are independent, although the rows are not.
        return None
    raise SheetmlError(
        f"Robust errors need independent rows, and {fitted.problem.objective} has none: "
        f"{groups.describe_shortage()}.",
        "Leave out --robust.",
    )
