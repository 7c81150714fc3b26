"""Split rows into training and test sets, for a new model and when a model gets other rows."""

from dataclasses import dataclass, replace

import numpy as np

from sheetml.array_types import Index, Mask
from sheetml.data.categorical import MISSING_CODE, Categorical
from sheetml.data.expressions import ColumnExpression
from sheetml.data.table import DataTable
from sheetml.errors import SheetmlError
from sheetml.formatting import MAX_EXACT_INTEGER
from sheetml.grid import Kind, Scalar, Values
from sheetml.modeling.build.column_selection import BuildOptions
from sheetml.modeling.role_names import RoleName
from sheetml.modeling.roles import Roles
from sheetml.modeling.stored_options import get_number_option, get_text_option
from sheetml.stats.evaluation.predictions import are_numbers


@dataclass(frozen=True)
class HoldoutSplit:
    """`test_flags` has, for each row, whether it is a test row, or a blank if that is undecided.

    `fraction` of the undecided rows are sampled with `seed`. `condition` is the text of
    --test-where, which must mark some row unless the split `is_restored` from the workbook.
    """

    test_flags: Values
    condition: str | None = None
    fraction: float | None = None
    seed: int = 0
    is_restored: bool = False

    @property
    def stored_options(self) -> dict[RoleName, Scalar]:
        """The roles that let `restore_split` apply this split to other rows."""
        stores_seed = self.fraction and 0 < self.seed < MAX_EXACT_INTEGER
        return {
            RoleName.TEST_CONDITION: self.condition,
            RoleName.TEST_SIZE: self.fraction or None,
            RoleName.SPLIT_SEED: self.seed if stores_seed else None,
        }

    def select_test_rows(
        self, table: DataTable, is_usable: Mask, strata: Index, is_series: bool
    ) -> Mask:
        """Mark the flagged rows, and a stratified sample or, if `is_series`, the last others."""
        flags = self.test_flags
        is_undecided = is_usable & (flags.dense_kinds == Kind.BLANK)
        is_test: Mask = are_numbers(flags) & (flags.numbers != 0)
        is_invalid = is_usable & ~is_undecided & ~are_numbers(flags)
        if is_invalid.any():
            raise SheetmlError(
                f"{self.condition} is neither TRUE nor FALSE in row "
                f"{table.line_numbers[is_invalid.argmax()]} of {table.name}."
            )
        if self.condition and not self.is_restored and not (is_test & is_usable).any():
            raise SheetmlError(f"No row that can be used meets the condition {self.condition}.")
        if not (self.fraction and is_undecided.any()):
            return is_test
        if is_series:
            sort_keys, strata = -np.arange(table.row_count, dtype=float), np.zeros_like(strata)
        else:
            # A row's key depends on the seed and its index alone, so that models of one file hold
            # out nearly the same rows even where they exclude different ones.
            sort_keys = np.random.default_rng(self.seed).random(table.row_count)
        # Taking the lowest quantiles within each stratum samples all strata in proportion.
        quantiles = np.full(table.row_count, np.inf)
        for stratum in np.unique(strata[is_undecided]):
            indices = np.flatnonzero(is_undecided & (strata == stratum))
            sorted_indices = indices[sort_keys[indices].argsort()]
            quantiles[sorted_indices] = (np.arange(len(indices)) + 0.5) / len(indices)
        # Counting from the totals keeps the fraction when rows are appended one at a time.
        decided_count = int((is_usable & ~is_undecided).sum())
        test_count = round(self.fraction * is_usable.sum()) - round(self.fraction * decided_count)
        if not decided_count:
            test_count = max(1, test_count)
        is_test[quantiles.argsort(kind="stable")[:test_count]] = True
        return is_test


def create_split(table: DataTable, options: BuildOptions) -> HoldoutSplit:
    """Create the split of --test-where or --test-size, which has no test rows without either."""
    flags = Values.full((table.row_count,), None)
    if options.test_where:
        flags = _evaluate_condition(options.test_where, table)
    return HoldoutSplit(flags, options.test_where or None, options.test_size, options.seed)


def restore_split(roles: Roles, row_count: int, seed: int) -> HoldoutSplit:
    """Restore the workbook's stored split for `row_count` rows, all of them undecided.

    A Train column that the user has filled with 1s turns a stored test size off.
    """
    fraction = get_number_option(roles, RoleName.TEST_SIZE, 1)
    stored_seed = int(get_number_option(roles, RoleName.SPLIT_SEED, MAX_EXACT_INTEGER) or 0)
    condition = get_text_option(roles, RoleName.TEST_CONDITION)
    if condition or not _read_test_flags(roles).numbers.any():
        fraction = None
    flags = Values.full((row_count,), None)
    return HoldoutSplit(flags, condition, fraction, seed or stored_seed, is_restored=True)


def extend_split(
    roles: Roles, split: HoldoutSplit, new_table: DataTable | None, order: Index | None
) -> HoldoutSplit:
    """Apply `split` to the workbook's rows followed by any `new_table`, and then put in `order`.

    `order` is None unless the rows are a time series.
    """
    flags = _read_test_flags(roles)
    if new_table is not None:
        flags = Values.concatenate([flags, _flag_new_rows(split, new_table)], 0)
    if order is None:
        return replace(split, test_flags=flags)
    is_unchanged = new_table is None and (np.diff(order) == 1).all()
    if split.condition or is_unchanged:
        return replace(split, test_flags=flags[order])
    return replace(split, fraction=_get_test_fraction(roles, split))


def transfer_split(
    roles: Roles, split: HoldoutSplit, table: DataTable, ids: Values, target: Values
) -> HoldoutSplit:
    """Apply `split` to a `table` that replaces the workbook's rows, some of which it may have."""
    if split.condition:
        return replace(split, test_flags=_flag_new_rows(split, table))
    if roles.is_time_series:
        return replace(split, fraction=_get_test_fraction(roles, split))
    flags = _match_test_flags(roles, ids, target)
    matched_count = np.count_nonzero(flags.dense_kinds != Kind.BLANK)
    has_all_rows = matched_count == roles[RoleName.DATA_ROWS].shape[0]
    fraction = split.fraction if has_all_rows else _get_test_fraction(roles, split)
    return replace(split, test_flags=flags, fraction=fraction)


def _read_test_flags(roles: Roles) -> Values:
    return Values((roles.read_values(RoleName.TRAIN).numbers == 0).astype(float))


def _get_test_fraction(roles: Roles, split: HoldoutSplit) -> float:
    """Return the stored test size or, without one, the fraction that the workbook holds out."""
    return split.fraction or float(_read_test_flags(roles).numbers.mean())


def _evaluate_condition(text: str, table: DataTable) -> Values:
    """Evaluate the condition `text` for each row. A blank result counts as 0, not as undecided."""
    values = ColumnExpression.from_condition(text, table).evaluate(table.columns, table.row_count)
    kinds = values.dense_kinds
    return Values(values.numbers, np.where(kinds == Kind.BLANK, Kind.NUMBER, kinds))


def _flag_new_rows(split: HoldoutSplit, table: DataTable) -> Values:
    if not split.condition:
        return Values.full((table.row_count,), None)
    try:
        return _evaluate_condition(split.condition, table)
    except SheetmlError as error:
        raise SheetmlError(
            f"The model's test rows are those where {split.condition}, which cannot be evaluated "
            f"for {table.name}. Add its columns to the data, or give sheetml new another "
            f"--test-where or --test-size. {error}"
        ) from None


def _match_test_flags(roles: Roles, ids: Values, target: Values) -> Values:
    """Look up the workbook's test flag for each of `ids`, with a blank for an unknown one.

    If any matched row has another `target`, the ids name other rows, and all flags are blank.
    """
    kinds, flags = np.full(ids.size, Kind.BLANK, np.uint8), np.zeros(ids.size)
    old_flags = _read_test_flags(roles).numbers
    if not old_flags.any():
        return Values(flags, kinds)
    # The indices descend, so that a repeated id is matched in row order.
    indices_by_id: dict[Scalar, list[int]] = {}
    for index, row_id in reversed(list(enumerate(ids.to_scalars()))):
        indices_by_id.setdefault(row_id, []).append(index)
    new_target, old_target = Categorical.from_values(target), roles.read_values(RoleName.TARGET)
    old_codes = Categorical.from_values(old_target).recode(new_target.labels).codes.tolist()
    old_ids = roles.read_values(RoleName.ID).to_scalars()
    old_rows = zip(old_ids, old_target.to_scalars(), old_codes, strict=True)
    for old_index, (row_id, old_value, old_code) in enumerate(old_rows):
        if not indices_by_id.get(row_id):
            continue
        index = indices_by_id[row_id].pop()
        # A merged class such as "not setosa" is in no row of the data, and cannot be compared.
        is_comparable = old_code != MISSING_CODE or isinstance(old_value, float)
        if is_comparable and old_code != new_target.codes[index]:
            return Values.full((ids.size,), None)
        kinds[index], flags[index] = Kind.NUMBER, old_flags[old_index]
    return Values(flags, kinds)
