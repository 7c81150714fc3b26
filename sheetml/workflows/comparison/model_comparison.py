"""Match the rows of several fitted models, and compare their metrics and their likelihoods."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Index
from sheetml.data.categorical import Categorical
from sheetml.errors import SheetmlError
from sheetml.formatting import format_list
from sheetml.grid import Scalar, Values
from sheetml.stats import HypothesisTest
from sheetml.stats.evaluation.metrics import Metrics
from sheetml.stats.evaluation.model_selection import run_nested_test
from sheetml.stats.likelihood.objective_info import LossKind
from sheetml.workflows.comparison.compared_model import ComparedModel, ComparedRows

SAME_DATA_HINT = (
    "Fit each model to the same rows and target. For templates, use one file with the same "
    "--target, --test-size and --seed."
)
WEIGHT_TOLERANCE = 1e-9
# Observed values that are recovered from residuals or calculated may differ by rounding.
TARGET_TOLERANCE = 1e-12
# Targets alone identify the rows only if at least this fraction of them is distinct.
MIN_DISTINCT_TARGET_FRACTION = 0.5


class ModelSummary(NamedTuple):
    """`likelihood_metrics` are over the model's own training rows, and empty if it has none."""

    name: str
    template: Scalar
    metrics: Metrics
    likelihood_metrics: Metrics


class NestedTest(NamedTuple):
    smaller_name: str
    larger_name: str
    test: HypothesisTest


@dataclass(frozen=True)
class ModelComparison:
    """The `summaries` have metrics on `row_count` common rows: test rows if `is_held_out`.

    If `has_same_rows`, all models were fitted to the same rows. If `are_criteria_comparable`, their
    likelihoods are also of the same kind of observation.
    """

    summaries: list[ModelSummary]
    row_count: int
    is_held_out: bool
    is_weighted: bool
    has_same_rows: bool
    are_criteria_comparable: bool
    nested_tests: list[NestedTest]
    warnings: tuple[str, ...]


def compare_models(models: Sequence[ComparedModel]) -> ModelComparison:
    """Compute the metrics on the common test rows, or on training rows if no model has any."""
    names = [model.path.name for model in models]
    if len(set(names)) < len(names):
        names = [str(model.path) for model in models]
    row_sets = [model.rows for model in models]
    row_keys = _compute_row_keys(names, row_sets)
    is_held_out = any(rows.is_test_row.any() for rows in row_sets)
    common_rows, warnings = _find_common_rows(names, row_sets, row_keys, is_held_out)
    _check_targets(names, row_sets, common_rows)

    weights = [
        rows.get_weights()[indices] for rows, indices in zip(row_sets, common_rows, strict=True)
    ]
    are_weights_equal = all(
        np.allclose(model_weights, weights[0], rtol=WEIGHT_TOLERANCE, atol=0)
        for model_weights in weights
    )
    if not are_weights_equal:
        warnings.append(
            "The models were fitted with different weights, so all metrics are unweighted."
        )
    is_weighted = are_weights_equal and bool((weights[0] != 1).any())

    has_same_rows = _have_same_training_rows(models, row_keys)
    likelihoods = [model.likelihood for model in models if model.likelihood]
    if not is_held_out and len(likelihoods) < len(models):
        warnings.append(
            "No model holds out test rows, and training metrics favour the most flexible model. "
            "Make the models with --test-size, or leave rows out of the objective."
        )
    objection = _find_criteria_objection(names, models, has_same_rows)
    nested_tests = [] if objection else _run_nested_tests(names, models, row_keys)
    # Models that are all nested in one another transform their targets in the same way.
    if not objection and len(nested_tests) < len(likelihoods) - 1:
        objection = _find_transformation_objection(names, models)
    counts_variances = any(likelihood.kind is not LossKind.SQUARES for likelihood in likelihoods)
    summaries = [
        ModelSummary(
            name,
            model.template,
            _compute_metrics(model.rows, indices, is_weighted),
            model.likelihood.compute_metrics(counts_variances) if model.likelihood else {},
        )
        for name, model, indices in zip(names, models, common_rows, strict=True)
    ]
    return ModelComparison(
        summaries,
        len(common_rows[0]),
        is_held_out,
        is_weighted,
        has_same_rows,
        are_criteria_comparable=not objection,
        nested_tests=nested_tests,
        warnings=(*warnings, objection) if objection else tuple(warnings),
    )


def _compute_row_keys(names: Sequence[str], row_sets: Sequence[ComparedRows]) -> list[Index]:
    """Compute a key for each row of each model that is equal for the same row of the data.

    Templates are matched by id. Other rows are matched by position if they have the same targets
    in the same order, and else by their targets and the typed columns whose headers they share.
    """
    if ids := _collect_all([rows.ids for rows in row_sets]):
        return _encode_rows([ids])
    targets = _collect_all([_get_numeric_targets(rows) for rows in row_sets])
    orders = [np.argsort(rows.record_indices, kind="stable") for rows in row_sets]
    ordered = [column[order] for column, order in zip(targets, orders, strict=False)]
    if targets and all(_are_targets_equal(column, ordered[0]) for column in ordered):
        return [np.argsort(order) for order in orders]
    headers = sorted(set.intersection(*(set(rows.columns) for rows in row_sets)))
    columns = [[rows.columns[header] for rows in row_sets] for header in headers]
    if not (columns or (targets and _are_mostly_distinct(targets[0]))):
        raise SheetmlError(
            f"The rows of {format_list(names)} cannot be matched: they do not have the same "
            "targets in the same order, and share no column header.",
            SAME_DATA_HINT,
        )
    keys = _encode_rows([*columns, targets] if targets else columns)
    # Otherwise only the rows in which two different targets happen to agree would be compared.
    if columns and not _are_key_sets_equal(keys) and _are_key_sets_equal(_encode_rows(columns)):
        raise SheetmlError(
            f"{format_list(names)} have the same inputs but different targets.", SAME_DATA_HINT
        )
    return keys


def _are_key_sets_equal(row_keys: Sequence[Index]) -> bool:
    first_keys, *other_keys = map(np.sort, row_keys)
    return all(np.array_equal(keys, first_keys) for keys in other_keys)


def _collect_all(columns: Sequence[Values | None]) -> list[Values]:
    """Return `columns` if every model has one, and else an empty list."""
    present = [column for column in columns if column is not None]
    return present if len(present) == len(columns) else []


def _get_numeric_targets(rows: ComparedRows) -> Values | None:
    """Get the observed numbers or class indices, which do not depend on the classes' spelling."""
    return Values(rows.predictions.observed.astype(float)) if rows.predictions else None


def _are_targets_equal(left: Values, right: Values) -> bool:
    return left.size == right.size and np.allclose(left.numbers, right.numbers, TARGET_TOLERANCE, 0)


def _are_mostly_distinct(column: Values) -> bool:
    return len(np.unique(column.numbers)) >= MIN_DISTINCT_TARGET_FRACTION * column.size


def _encode_rows(fields: Sequence[Sequence[Values]]) -> list[Index]:
    """Encode each row by its `fields`, given as one column for each model, and its occurrence."""
    field_codes = [Categorical.from_values(Values.concatenate(field, 0)).codes for field in fields]
    all_codes = np.zeros(len(field_codes[0]), np.intp)
    for codes in field_codes:
        all_codes = np.unique(all_codes * (len(codes) + 1) + codes + 1, return_inverse=True)[1]
    model_offsets = np.cumsum([column.size for column in fields[0]])[:-1]
    keys = []
    for codes in np.split(all_codes, model_offsets):
        order = np.argsort(codes, kind="stable")
        occurrences = np.zeros_like(codes)
        occurrences[order] = np.arange(codes.size) - np.searchsorted(codes[order], codes[order])
        keys.append(codes + occurrences * all_codes.size)
    return keys


def _find_common_rows(
    names: Sequence[str],
    row_sets: Sequence[ComparedRows],
    row_keys: Sequence[Index],
    is_held_out: bool,
) -> tuple[list[Index], list[str]]:
    """Find each model's indices of the common rows, in the same order, and warn of omitted rows."""
    eligible_keys = [
        keys[rows.is_test_row] if is_held_out else keys
        for keys, rows in zip(row_keys, row_sets, strict=True)
    ]
    common_keys = reduce(partial(np.intersect1d, assume_unique=True), eligible_keys)
    if not common_keys.size:
        row_kind = "test row" if is_held_out else "row"
        raise SheetmlError(f"No {row_kind} is common to these models.", SAME_DATA_HINT)
    common_rows = [
        np.intersect1d(keys, common_keys, assume_unique=True, return_indices=True)[1]
        for keys in row_keys
    ]
    if all(keys.size == common_keys.size for keys in eligible_keys):
        return common_rows, []
    counts = _format_counts(names, [keys.size for keys in eligible_keys])
    warning = f"Only the {common_keys.size:,} rows that all share are compared: {counts}."
    return common_rows, [warning]


def _format_counts(names: Sequence[str], counts: Sequence[int]) -> str:
    return ", ".join(f"{name} has {count:,}" for name, count in zip(names, counts, strict=True))


def _check_targets(
    names: Sequence[str], row_sets: Sequence[ComparedRows], common_rows: Sequence[Index]
) -> None:
    """Check the targets and classes of templates, whose ids do not prove that those are equal."""
    if not (targets := _collect_all([rows.targets for rows in row_sets])):
        return
    reference_targets = targets[0][common_rows[0]]
    for name, rows, column, indices in zip(names, row_sets, targets, common_rows, strict=True):
        if column[indices].find_differences(reference_targets).any():
            raise SheetmlError(f"{names[0]} and {name} have different targets.", SAME_DATA_HINT)
        if rows.classes != row_sets[0].classes:
            raise SheetmlError(
                f"{names[0]} and {name} do not have the same classes and positive class, so their "
                "metrics mean different things."
            )


def _compute_metrics(rows: ComparedRows, indices: Index, is_weighted: bool) -> Metrics:
    if rows.predictions is None:
        return {}
    predictions = rows.predictions if is_weighted else replace(rows.predictions, counts=None)
    return predictions.select(np.isin(np.arange(rows.count), indices)).compute_metrics()


def _have_same_training_rows(models: Sequence[ComparedModel], row_keys: Sequence[Index]) -> bool:
    """Test the rows, and the numbers of observations that their frequency weights add up to."""
    training_keys = [
        keys[~model.rows.is_test_row] for model, keys in zip(models, row_keys, strict=True)
    ]
    counts = np.array([model.likelihood.observation_count for model in models if model.likelihood])
    return _are_key_sets_equal(training_keys) and len(np.unique(counts[np.isfinite(counts)])) <= 1


def _find_criteria_objection(
    names: Sequence[str], models: Sequence[ComparedModel], has_same_rows: bool
) -> str | None:
    """Find why the models' likelihoods, and so AIC, BIC and any test, cannot be compared."""
    if not has_same_rows:
        counts = _format_counts(names, [int((~model.rows.is_test_row).sum()) for model in models])
        return (
            f"The models were not fitted to the same rows with the same counts ({counts}), so "
            "AIC and BIC cannot be compared, and no model is tested against another."
        )
    likelihoods = [model.likelihood for model in models if model.likelihood]
    if len({likelihood.is_discrete for likelihood in likelihoods}) > 1:
        return (
            "Some likelihoods are probabilities of counts or classes and others are not, so AIC "
            "and BIC cannot be compared."
        )
    if len({likelihood.kind is LossKind.CHI_SQUARE for likelihood in likelihoods}) > 1:
        return "A chi-square omits the likelihood's constants, so AIC and BIC cannot be compared."
    return None


def _find_transformation_objection(
    names: Sequence[str], models: Sequence[ComparedModel]
) -> str | None:
    pairs = zip(names, models, strict=True)
    if transformed_names := [name for name, model in pairs if model.has_transformed_target]:
        return (
            f"The residuals of {format_list(transformed_names)} are not in the units of the "
            "observed values, so AIC and BIC cannot be compared."
        )
    return None


def _run_nested_tests(
    names: Sequence[str], models: Sequence[ComparedModel], row_keys: Sequence[Index]
) -> list[NestedTest]:
    """Test each model against the largest of the models that are nested in it."""
    candidates = [
        (name, model.likelihood, _get_observation_keys(model, keys))
        for name, model, keys in zip(names, models, row_keys, strict=True)
        if model.likelihood
    ]
    candidates.sort(key=lambda candidate: candidate[1].parameter_count)
    tests = []
    for index, (larger_name, larger, larger_keys) in enumerate(candidates):
        for smaller_name, smaller, smaller_keys in reversed(candidates[:index]):
            if test := run_nested_test(smaller, larger, smaller_keys, larger_keys):
                tests.append(NestedTest(smaller_name, larger_name, test))
                break
    return tests


def _get_observation_keys(model: ComparedModel, row_keys: Index) -> Index:
    """Get the key of each observation's row or, if the rows do not locate them, its position."""
    if not (model.likelihood and model.likelihood.row_function):
        return row_keys
    observations, records = model.likelihood.row_function.record_indices, model.rows.record_indices
    if observations.min() < 0 or not np.isin(observations, records).all():
        return np.arange(len(observations))
    order = np.argsort(records)
    return row_keys[order[np.searchsorted(records[order], observations)]]
