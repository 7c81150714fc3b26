"""Identify a likelihood numerically, by evaluating a few rows' terms at other observed values.

See `normalization` for the criterion.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Array, Index
from sheetml.autodiff import Evaluation, Node, Numbers
from sheetml.grid import Values
from sheetml.layout import find_multiplied_columns
from sheetml.stats.evaluation.predictions import encode_classes
from sheetml.stats.fitted_model import FittedModel
from sheetml.stats.likelihood.element_evaluation import ElementEvaluator
from sheetml.stats.likelihood.log_product import LogProductTape
from sheetml.stats.likelihood.normalization import (
    COMMON_SCALES,
    MAX_CLASSES,
    OMITTED_COUNT_TERMS,
    Normalization,
    SupportGrid,
    SupportKind,
    build_support_grid,
    find_normalizing_scale,
    list_support_kinds,
)
from sheetml.stats.likelihood.objective_info import (
    LossKind,
    ObjectiveInfo,
    are_integers,
    describe_likelihood,
)
from sheetml.stats.row_columns import RecordColumn, RecordColumns, find_scale_factor, sample_evenly

MAX_CANDIDATE_COLUMNS = 8
# Up to this many data columns, even those that a coefficient multiplies may be the observed one.
FEATURE_FILTER_THRESHOLD = 3
# Censored rows have no density to integrate, so more rows are probed than must agree.
PROBED_ROW_COUNT = 6
AGREEING_ROW_COUNT = 3
# A support that cannot be censored is abandoned if this many rows give no scale.
MAX_INITIAL_FAILURES = 3
CENSORABLE_SUPPORTS = (SupportKind.REALS, SupportKind.POSITIVES)
TERM_SAMPLE_SIZE = 2000
# The change in a data value, relative to the largest, that shows which cells depend on it.
DATA_PERTURBATION = 1e-3
PROPORTIONALITY_TOLERANCE = 1e-6
NORMALIZER_RATIO_TOLERANCE = 1e-7
# How closely the rows' scales (relative) and log-normalizers (absolute) must agree.
SCALE_AGREEMENT_TOLERANCE = 2e-3
LOG_NORMALIZER_TOLERANCE = 1e-6
LOG_NORMALIZER_DECIMALS = 9
# The relative distance within which a scale is rounded to a common one.
SCALE_ROUNDING_TOLERANCE = 1e-3

# An element of a traced data column: its node and its index.
type _Element = tuple[Node, int]


class _CommonScale(NamedTuple):
    """The scale on which the probed rows agree. `log_normalizer` is None if it varies by row."""

    scale: float
    log_normalizer: float | None


class _TermEvaluator:
    """Evaluates one record's term, with other values in the data columns `traced_columns`."""

    def __init__(
        self, fitted: FittedModel, columns: RecordColumns, traced_columns: Sequence[RecordColumn]
    ) -> None:
        areas = [column.area for column in traced_columns]
        source_areas = [
            area for area in areas if set(areas).isdisjoint(columns.find_input_columns(area))
        ]
        self._fitted = fitted
        self._first_record = columns.first_record
        self.tape = LogProductTape(
            fitted.calculator,
            fitted.problem,
            frozen_areas=columns.find_aggregate_areas(source_areas),
            traced_areas=source_areas,
        )
        self._nodes = {column: self.tape.get_node(column.area) for column in traced_columns}
        self.evaluations = _list_probe_points(fitted, self.tape)
        self._perturbed_cache: dict[tuple[_Element, ...], Evaluation] = {}

    @cached_property
    def _offsets(self) -> list[float]:
        """For each of `evaluations`, a record's share of a non-row term such as n·LN(sigma)."""
        fitted = self._fitted
        if not fitted.has_non_row_term:
            return [0.0] * len(self.evaluations)
        return [
            fitted.compute_non_row_term(evaluation) / len(fitted.used_records)
            for evaluation in (fitted.evaluation, *fitted.perturbed_points)
        ]

    def evaluate(
        self, record: int, data: Mapping[RecordColumn, Numbers], point_index: int = 0
    ) -> Array:
        """Evaluate `record`'s term for each of the values in `data`, at one of `evaluations`."""
        assert self.tape.terms
        index = record - self._first_record
        inputs = {(self._nodes[column], index): values for column, values in data.items()}
        is_affected = partial(self._is_affected, tuple(inputs))
        evaluator = ElementEvaluator(self.evaluations[point_index], inputs, is_affected)
        term = evaluator.evaluate(self.tape.terms, record)
        terms: Array = self._fitted.sign * np.atleast_1d(term) + self._offsets[point_index]
        return np.broadcast_to(terms, np.broadcast_shapes((1,), *map(np.shape, data.values())))

    def _is_affected(self, inputs: tuple[_Element, ...], node: Node, index: int) -> bool:
        """Test whether the element `index` of `node` depends on the data elements `inputs`."""
        evaluation = self.tape.evaluation
        if inputs not in self._perturbed_cache:
            perturbed = evaluation.with_inputs(evaluation.x)
            for source, source_index in inputs:
                values = perturbed.values[source] = evaluation.evaluate(source).copy()
                values[source_index] += DATA_PERTURBATION * np.nanmax(np.abs(values))
            # Only the latest is cached, because an evaluation retains all its columns.
            self._perturbed_cache = {inputs: perturbed}
        perturbed = self._perturbed_cache[inputs]
        return bool(perturbed.evaluate(node)[index] != evaluation.evaluate(node)[index])

    def is_proportional_to(self, columns: Sequence[RecordColumn], records: Sequence[int]) -> bool:
        """Test whether doubling `columns` doubles each term's response to the coefficients."""
        for record in records:
            data = {column: column.get_numbers(np.array([record])) * [1, 2] for column in columns}
            single, double = self.evaluate(record, data, 1) - self.evaluate(record, data)
            if not (single and abs(double - 2 * single) <= PROPORTIONALITY_TOLERANCE * abs(single)):
                return False
        return True


def identify_likelihood_numerically(fitted: FittedModel) -> ObjectiveInfo | None:
    """Find a data column of which each record's term is a scaled negative log-density."""
    if (columns := fitted.used_columns) is None:
        return None
    candidates = _list_candidate_columns(fitted, columns)
    numeric_candidates = [
        column
        for column in candidates
        if not column.get_values(fitted.used_records).dense_kinds.any()
    ]
    if numeric_candidates and (info := _probe_numeric_columns(fitted, columns, numeric_candidates)):
        return info
    return _probe_class_columns(fitted, columns, candidates)


def _list_candidate_columns(fitted: FittedModel, columns: RecordColumns) -> list[RecordColumn]:
    """List the data columns that may hold the observed values or their counts."""
    precedents = fitted.calculator.graph.find_precedents([fitted.tape.summed_areas[0]])
    blocks = columns.dependent_blocks & precedents
    features = find_multiplied_columns(fitted.calculator.workbook, blocks).values()
    non_features = [
        column
        for column in columns.data_columns
        if not any(column.area.intersect(feature.area) for feature in features)
    ]
    if non_features and len(columns.data_columns) > FEATURE_FILTER_THRESHOLD:
        return non_features[:MAX_CANDIDATE_COLUMNS]
    return columns.data_columns[:MAX_CANDIDATE_COLUMNS]


def _list_probe_points(fitted: FittedModel, tape: LogProductTape) -> list[Evaluation]:
    """List evaluations of `tape` at the solution and at the two perturbed points."""
    perturbed = (tape.evaluation.with_inputs(point.x) for point in fitted.perturbed_points)
    return [tape.evaluation, *perturbed]


def _probe_numeric_columns(
    fitted: FittedModel, columns: RecordColumns, candidates: list[RecordColumn]
) -> ObjectiveInfo | None:
    """Try each of `candidates` as the observed column, on a tape that has them as inputs."""
    evaluator = _TermEvaluator(fitted, columns, candidates)
    if evaluator.tape.terms is None:
        return None
    records = _select_probed_records(fitted)
    numbers = {column: column.get_numbers(fitted.used_records) for column in candidates}
    weight_columns = [
        column
        for column in candidates
        if numbers[column].min() > 0 and evaluator.is_proportional_to([column], records)
    ]
    unit_weights = {column: np.ones(1) for column in weight_columns}
    count_columns = [column for column in weight_columns if (numbers[column] != 1).any()]
    if len(count_columns) > 1:
        return None
    count_column = count_columns[0] if count_columns else None
    # The density is that of a return and not of its square. So signed columns come first, and
    # then those furthest from the objective.
    non_weights = [column for column in reversed(candidates) if column not in weight_columns]
    for observed in sorted(non_weights, key=lambda column: numbers[column].min() >= 0):
        for kind in list_support_kinds(numbers[observed]):
            # A squared return that was pasted as a value is indistinguishable from a duration.
            if kind.is_half_line and fitted.is_recurrent:
                continue
            if scale := _probe_support(
                evaluator, observed, kind, numbers[observed], unit_weights, records
            ):
                return _create_objective_info(fitted, scale, observed, count_column, kind)
        if count_column or not are_integers(numbers[observed]):
            continue
        # Binomial successes: with a single trial, the term must be a Bernoulli likelihood.
        for trials in candidates:
            is_upper_bound = trials is not observed and (numbers[observed] <= numbers[trials]).all()
            if not (is_upper_bound and evaluator.is_proportional_to([observed, trials], records)):
                continue
            single_trial = unit_weights | {trials: np.ones(1)}
            if scale := _probe_support(
                evaluator, observed, SupportKind.CLASSES, np.arange(2.0), single_trial, records
            ):
                return _create_objective_info(
                    fitted, scale, observed, trials, SupportKind.SUCCESSES
                )
    return None


def _select_probed_records(fitted: FittedModel) -> list[int]:
    """Select records with terms of all sizes, as censored rows are similar and may dominate."""
    assert fitted.terms
    sample = sample_evenly(fitted.used_records, TERM_SAMPLE_SIZE)
    descending = sample[np.argsort(-np.abs(fitted.evaluation.evaluate(fitted.terms)[sample]))]
    largest = descending[:AGREEING_ROW_COUNT].tolist()
    return list(dict.fromkeys([*largest, *sample_evenly(descending, PROBED_ROW_COUNT).tolist()]))


def _probe_support(
    evaluator: _TermEvaluator,
    observed: RecordColumn,
    kind: SupportKind,
    observed_numbers: Array,
    fixed_data: Mapping[RecordColumn, Numbers],
    records: Sequence[int],
) -> _CommonScale | None:
    """Find the scale at which the terms of `records` normalize over the support `kind`."""
    normalizations: list[Normalization] = []
    for attempt_count, record in enumerate(records):
        if len(normalizations) == AGREEING_ROW_COUNT:
            break
        has_failed = attempt_count == MAX_INITIAL_FAILURES and not normalizations
        if has_failed and kind not in CENSORABLE_SUPPORTS:
            break
        center = float(observed.get_numbers(np.array(record)))
        grid = build_support_grid(kind, observed_numbers, center)
        data = {**fixed_data, observed: grid.values}
        terms = [
            evaluator.evaluate(record, data, point_index)
            for point_index in range(len(evaluator.evaluations))
        ]
        if normalization := find_normalizing_scale(terms, grid):
            normalizations.append(normalization)
    if len(normalizations) < min(AGREEING_ROW_COUNT, len(records)):
        return None
    return _find_common_scale(normalizations)


def _find_common_scale(normalizations: Sequence[Normalization]) -> _CommonScale | None:
    scales, log_normalizers = np.array(normalizations).T
    if np.ptp(scales) > SCALE_AGREEMENT_TOLERANCE * scales[0]:
        return None
    is_constant = np.ptp(log_normalizers) < LOG_NORMALIZER_TOLERANCE
    return _CommonScale(
        float(np.median(scales)), float(log_normalizers[0]) if is_constant else None
    )


def _probe_class_columns(
    fitted: FittedModel, columns: RecordColumns, candidates: list[RecordColumn]
) -> ObjectiveInfo | None:
    """Try each of `candidates` as a column of classes, by recalculating the sheet for each class.

    This covers text and classes that are looked up, which cannot be inputs of a tape.
    """
    if fitted.has_non_row_term:
        return None
    used = fitted.used_records
    for observed in candidates:
        classes = encode_classes(observed.get_values(used), MAX_CLASSES)
        if classes is None or not 1 < len(classes.labels) < len(used) / 2:
            continue
        labels = Values.from_scalars(classes.labels)
        terms = _evaluate_terms_by_class(fitted, columns, observed, labels, classes.codes)
        if terms is None:
            return None
        grid = SupportGrid(labels.numbers)
        if info := _identify_class_likelihood(fitted, terms, grid, observed, candidates):
            return info
    return None


def _evaluate_terms_by_class(
    fitted: FittedModel,
    columns: RecordColumns,
    observed: RecordColumn,
    labels: Values,
    used_codes: Index,
) -> Array | None:
    """Evaluate the terms for each cyclic shift of the classes: (used records, 3 points, shifts)."""
    used = fitted.used_records
    codes = np.zeros(observed.area.size, np.intp)
    codes[used - observed.first_record] = used_codes
    frozen_areas = columns.find_aggregate_areas([observed.area])
    terms_by_shift = []
    for shift in range(labels.size):
        shifted = labels[(codes + shift) % labels.size].reshape(*observed.area.shape)
        overrides = {observed.area: shifted}
        tape = LogProductTape(fitted.calculator, fitted.problem, overrides, frozen_areas)
        if tape.terms is None:
            return None
        points = _list_probe_points(fitted, tape)
        terms_by_shift.append([fitted.sign * point.evaluate(tape.terms)[used] for point in points])
    return np.array(terms_by_shift).T


def _identify_class_likelihood(
    fitted: FittedModel,
    terms: Array,
    grid: SupportGrid,
    observed: RecordColumn,
    candidates: list[RecordColumn],
) -> ObjectiveInfo | None:
    """Normalize `terms` without weights, or else with one of `candidates` as frequency weights."""
    used = fitted.used_records
    probed = sample_evenly(np.arange(len(used)), PROBED_ROW_COUNT)
    unweighted = (find_normalizing_scale(terms[index], grid) for index in probed)
    if not (first_normalization := next(filter(None, unweighted), None)):
        return None
    for count_column in (None, *candidates):
        weights = np.ones(len(used)) if count_column is None else count_column.get_numbers(used)
        if count_column is observed or weights.min() <= 0:
            continue
        unit_terms = terms / weights[:, None, None]
        weighted = (find_normalizing_scale(row_terms, grid) for row_terms in unit_terms[probed])
        normalizations = list(filter(None, weighted)) or [first_normalization]
        # The scale of the probed records must hold for all records.
        normalizers = np.exp(-normalizations[0].scale * unit_terms).sum(axis=2)
        if not find_scale_factor(normalizers[:, 1], normalizers[:, 0], NORMALIZER_RATIO_TOLERANCE):
            continue
        if scale := _find_common_scale(normalizations):
            return _create_objective_info(
                fitted, scale, observed, count_column, SupportKind.CLASSES
            )
    return None


def _create_objective_info(
    fitted: FittedModel,
    common_scale: _CommonScale,
    observed: RecordColumn,
    count_column: RecordColumn | None,
    kind: SupportKind,
) -> ObjectiveInfo | None:
    """Create the result, unless `count_column` holds weights that are not integers."""
    assert fitted.terms
    used = fitted.used_records
    counts = np.zeros(fitted.terms.size)
    counts[used] = 1.0 if count_column is None else count_column.get_numbers(used)
    if not are_integers(counts):
        return None
    observation_count = float(counts.sum())
    scale = _round_scale(common_scale.scale, divisors=[1, len(used), observation_count])
    log_normalizer = round(common_scale.log_normalizer or 0.0, LOG_NORMALIZER_DECIMALS)
    record_constants = -counts * log_normalizer
    if kind in OMITTED_COUNT_TERMS:
        record_constants[used] += counts[used] * OMITTED_COUNT_TERMS[kind](
            observed.get_numbers(used)
        )
    evidence = f"as each row's term gives a distribution of {observed}"
    return ObjectiveInfo(
        LossKind.LIKELIHOOD,
        describe_likelihood(fitted, scale, evidence, count_column),
        scale=scale,
        constant=float(record_constants.sum()),
        observation_count=observation_count,
        counts=counts if count_column else None,
        is_grouped=kind is SupportKind.SUCCESSES,
        observed_area=observed.area if kind is SupportKind.CLASSES else None,
        density_area=None if kind.is_discrete else observed.area,
        is_discrete=kind.is_discrete,
        record_constants=record_constants,
    )


def _round_scale(scale: float, divisors: list[float]) -> float:
    """Round `scale` to that of a common log-likelihood, divided by one of `divisors`, if close.

    The quadrature is accurate to only a few digits, and sheets use only a few distinct factors.
    """
    common_scales = np.outer(COMMON_SCALES, divisors).ravel()
    nearest = float(common_scales[np.abs(np.log(common_scales / scale)).argmin()])
    return nearest if abs(nearest / scale - 1) < SCALE_ROUNDING_TOLERANCE else scale
