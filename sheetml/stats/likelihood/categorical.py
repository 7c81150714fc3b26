"""Identify a categorical log-likelihood, Σ count·ln(probability), from the graph's structure.

Not every sum of logarithms is a likelihood: a utility or a growth rate is not. It is one if the
arguments, including those of unobserved outcomes, keep a constant sum as the variables change.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.autodiff import Evaluation, Node
from sheetml.autodiff.rules import elementwise as ops
from sheetml.autodiff.rules.log_probabilities import get_log_argument
from sheetml.grid import Area, Values
from sheetml.stats.fitted_model import FittedModel
from sheetml.stats.likelihood.log_product import LOGARITHM_FACTORS
from sheetml.stats.likelihood.objective_info import (
    LossKind,
    ObjectiveInfo,
    are_integers,
    are_weights_equal,
    describe_likelihood,
)
from sheetml.stats.row_columns import RecordColumn, find_scale_factor

# A sum is constant if it changes by less than this fraction of its addends' absolute changes.
CONSTANT_SUM_TOLERANCE = 1e-9


class _Outcome(NamedTuple):
    """The loss includes `-weights · ln(probability)`. An element without a record has index -1."""

    probability: Node
    weights: Array
    record_indices: Index


def identify_categorical_likelihood(fitted: FittedModel) -> ObjectiveInfo | None:
    outcomes = _find_outcomes(fitted)
    if not outcomes or any((outcome.weights < 0).any() for outcome in outcomes):
        return None
    if not _has_constant_sum(fitted, outcomes):
        return None
    weights = np.concatenate([outcome.weights[outcome.weights > 0] for outcome in outcomes])
    records = np.concatenate([outcome.record_indices[outcome.weights > 0] for outcome in outcomes])
    record_count = fitted.terms.size if fitted.terms else 0
    # Bin 0 collects the elements without a record.
    record_weights = np.bincount(records + 1, weights, record_count + 1)[1:].astype(float)
    unit_weight, count_column = _find_unit_weight(fitted, outcomes, weights, record_weights)
    if unit_weight is None or not are_integers(weights / unit_weight):
        return None
    evidence = "as it sums the logarithms of probabilities that add up"
    return ObjectiveInfo(
        LossKind.LIKELIHOOD,
        describe_likelihood(fitted, 1 / unit_weight, evidence, count_column),
        scale=1 / unit_weight,
        observation_count=round(weights.sum() / unit_weight),
        counts=np.rint(record_weights / unit_weight) if count_column else None,
        is_grouped=bool(record_count and np.bincount(records + 1)[1:].max(initial=0) > 1),
        observed_area=_find_observed_column(fitted, outcomes),
        is_discrete=True,
    )


def _find_outcomes(fitted: FittedModel) -> list[_Outcome]:
    """Find the outcomes, or none unless every term of the loss is a logarithm."""
    outcomes: list[_Outcome] = []
    for node, weights in fitted.loss_terms.pieces:
        if node.op in LOGARITHM_FACTORS:
            probability, factor = node.inputs[0], LOGARITHM_FACTORS[node.op]
        elif log_argument := get_log_argument(fitted.tape.trace, node):
            probability, factor = log_argument
        else:
            return []
        records = fitted.term_records.get(node, np.full(node.size, -1))
        outcomes += _expand_logarithm(_Outcome(probability, -weights * factor, records))
    return outcomes


def _expand_logarithm(outcome: _Outcome) -> Iterator[_Outcome]:
    """Expand the logarithm of a product, a power or an IF on the data into a sum of logarithms."""
    node, weights, records = outcome
    if node.constant is not None:
        return
    constants = [source.constant for source in node.inputs]
    if node.op is ops.select and constants[0] is not None:
        input_weights = {1: weights * (constants[0] != 0), 2: weights * (constants[0] == 0)}
    elif node.op is ops.power and constants[1] is not None:
        input_weights = {0: weights * constants[1]}
    elif node.op is ops.multiply and _selects_outcome(node):
        input_weights = {0: weights, 1: weights}
    elif node.op in (ops.domain_check, ops.identity):
        input_weights = {len(constants) - 1: weights}
    else:
        yield outcome
        return
    for input_index, factor_weights in input_weights.items():
        yield from _expand_logarithm(_Outcome(node.inputs[input_index], factor_weights, records))


def _selects_outcome(node: Node) -> bool:
    """Test whether `node` is a product of constants, powers and IFs, as p^y·(1-p)^(1-y) is."""
    if node.op is ops.multiply:
        return all(map(_selects_outcome, node.inputs))
    if node.op is ops.domain_check:
        return _selects_outcome(node.inputs[1])
    return node.constant is not None or node.op in (ops.select, ops.power)


def _has_constant_sum(fitted: FittedModel, outcomes: list[_Outcome]) -> bool:
    nodes = list(dict.fromkeys(outcome.probability for outcome in outcomes))

    def evaluate_probabilities(evaluation: Evaluation) -> Array:
        return np.concatenate([evaluation.evaluate(node) for node in nodes])

    changes = np.nan_to_num(
        evaluate_probabilities(fitted.perturbed_points[0])
        - evaluate_probabilities(fitted.evaluation)
    )
    return bool(abs(changes.sum()) < CONSTANT_SUM_TOLERANCE * np.abs(changes).sum())


def _find_unit_weight(
    fitted: FittedModel, outcomes: list[_Outcome], weights: Array, record_weights: Array
) -> tuple[float | None, RecordColumn | None]:
    """Find the weight of one observation, and the column of counts if there is one.

    `weights` has all positive weights of the `outcomes`, and `record_weights` their sum by record.
    """
    data_columns = fitted.used_columns.data_columns if fitted.used_columns else []
    if are_weights_equal(weights):
        # A constant column, such as 20 in every row, may or may not be the source of the weight.
        used = fitted.used_records
        columns = (c.get_numbers(used) for c in data_columns if c.get_numbers(used[:1]) > 1)
        is_ambiguous = any((numbers == numbers[0]).all() for numbers in columns)
        return (None if is_ambiguous else float(weights[0])), None
    # A column may count all observations of a record, or those of one outcome.
    candidates = [(record_weights[record_weights > 0], np.flatnonzero(record_weights))]
    for _, outcome_weights, records in outcomes:
        is_observed = (outcome_weights > 0) & (records >= 0)
        if is_observed.any() and np.ptp(outcome_weights[is_observed]):
            candidates.append((outcome_weights[is_observed], records[is_observed]))
    for candidate_weights, records in candidates:
        for column in data_columns:
            counts = column.get_numbers(records)
            if counts.max(initial=0) > 1 and (unit := find_scale_factor(candidate_weights, counts)):
                return unit, column
    return None, None


def _find_observed_column(fitted: FittedModel, outcomes: list[_Outcome]) -> Area | None:
    """Find the column whose two labels determine which of two outcomes each record has."""
    if len(outcomes) != 2 or fitted.used_columns is None:
        return None
    outcome_records = [records[(weights > 0) & (records >= 0)] for _, weights, records in outcomes]
    if not all(map(len, outcome_records)):
        return None
    for column in fitted.used_columns.data_columns:
        first_labels, second_labels = map(column.get_values, outcome_records)
        are_distinct = first_labels[:1].find_differences(second_labels[:1]).all()
        if are_distinct and _is_constant(first_labels) and _is_constant(second_labels):
            return column.area
    return None


def _is_constant(values: Values) -> bool:
    return not values.find_differences(values[:1].broadcast_to(values.shape)).any()
