"""Group the rows of a table by the columns that `--by` names."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

import numpy as np

from sheetml.array_types import Index
from sheetml.data import DataTable
from sheetml.data.categorical import Categorical
from sheetml.errors import SheetmlError
from sheetml.formatting import format_list
from sheetml.grid import Scalar
from sheetml.grid.dates import DAY_ZERO

_MISSING_CODE = -1
_SECONDS_PER_DAY = 86_400

FieldValue = Scalar | datetime
GroupKey = tuple[FieldValue, ...]


def group_rows(table: DataTable, by: Sequence[str]) -> tuple[dict[GroupKey, Index], list[str]]:
    """Return each group's row indices, in order of first appearance, and any warnings.

    Variant spellings are one group where they would be one level of a categorical column.
    """
    columns = [table.get_column(name) for name in by]
    code_columns = [Categorical.from_values(column).codes.tolist() for column in columns]
    rows_by_codes: dict[tuple[int, ...], list[int]] = {}
    for row_index, codes in enumerate(zip(*code_columns, strict=True)):
        rows_by_codes.setdefault(codes, []).append(row_index)
    ungrouped_rows = [
        row_index
        for codes, row_indices in rows_by_codes.items()
        if _MISSING_CODE in codes
        for row_index in row_indices
    ]
    if ungrouped_rows:
        line_number = str(table.line_numbers[min(ungrouped_rows)])
        row_list = format_list([line_number], max_items=1, total_count=len(ungrouped_rows))
        raise SheetmlError(
            f"{table.name} has no {' or '.join(by)} in row {row_list}. Name the group in every "
            "row, or delete the rows that belong to none."
        )
    row_keys = list(zip(*(column.to_scalars() for column in columns), strict=True))
    groups: dict[GroupKey, Index] = {}
    warnings = []
    for row_indices in rows_by_codes.values():
        canonical, *variants = dict.fromkeys(map(row_keys.__getitem__, row_indices))
        key = tuple(
            _convert_to_datetime(value) if name in table.date_columns else value
            for name, value in zip(by, canonical, strict=True)
        )
        # Times that round to the same second have the same key, and are merged.
        groups[key] = np.sort([*groups.get(key, ()), *row_indices])
        warnings += [
            f"{format_group_key(variant)!r} is taken to be the group "
            f"{format_group_key(canonical)!r}."
            for variant in variants
        ]
    return groups, warnings


def _convert_to_datetime(value: Scalar) -> FieldValue:
    if not isinstance(value, float):
        return value
    return DAY_ZERO + timedelta(seconds=round(value * _SECONDS_PER_DAY))


def format_group_key(values: Iterable[FieldValue]) -> str:
    """Join `values` with spaces. None is skipped, and a datetime at midnight is shown as a date."""
    return " ".join(
        f"{value:.15g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
        for value in values
        if value is not None
    )
