"""Convert a table's columns to the units that a model was fitted in."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sheetml.data.table import DataTable, is_numeric
from sheetml.data.units.definitions import PERCENT, get_conversion_factor
from sheetml.data.units.time_zones import compute_shift, is_time_zone
from sheetml.errors import SheetmlError
from sheetml.grid import Kind, Values

# Half of the ratio of 10 at which a fraction and a percentage would be equally likely.
_MAX_MAGNITUDE_RATIO = 5


def reconcile_units(
    table: DataTable,
    expected_units: Mapping[str, str],
    model_values: Mapping[str, Values] | None = None,
) -> DataTable:
    """Convert each column in `expected_units` to that unit; "" stands for plain numbers.

    Raises SheetmlError if a column is not convertible. Plain numbers are taken to be in the
    other side's unit, except for percent: 12 may mean 12% or 1200%. They then pass only if their
    magnitude is that of the column's `model_values`, which may be any typical values.
    """
    columns, units, notes = dict(table.columns), dict(table.units), list(table.notes)
    for model_name, expected in expected_units.items():
        name = table.find_column_name(model_name)
        if name is None or name in table.column_errors or not is_numeric(columns[name]):
            continue
        column, actual = columns[name], units.get(name, "")
        if actual == expected:
            continue
        if actual and expected:
            converted = _convert_column(column, actual, expected)
        elif PERCENT in (actual, expected):
            reference = (model_values or {}).get(model_name, Values.from_scalars([]))
            converted = _match_percent(column, reference, actual == PERCENT, PERCENT in name)
        else:
            converted = column
        if converted is None:
            raise SheetmlError(
                f"The column {name} in {table.name} is {_describe_unit(actual)}, but the model's "
                f"is {_describe_unit(expected)}. Write its values as the model's data had them."
            )
        if converted is not column:
            source, target = (unit or "percentage points" for unit in (actual, expected))
            notes.append(f"{name} in {table.name} was converted from {source} to {target}.")
        columns[name] = converted
        if expected or converted is not column:
            units[name] = expected
    return replace(
        table,
        columns=columns,
        units={name: unit for name, unit in units.items() if unit},
        notes=tuple(notes),
    )


def _convert_column(column: Values, source_unit: str, target_unit: str) -> Values | None:
    if is_time_zone(source_unit) and is_time_zone(target_unit):
        are_midnights = not (column.numbers % 1).any()
        shift = compute_shift(source_unit, target_unit, are_midnights)
        if shift is None:
            return None
        shifted = column.numbers + shift * (column.dense_kinds == Kind.NUMBER)
        return column.with_numbers(shifted) if shift else column
    factor = get_conversion_factor(source_unit, target_unit)
    if factor is None:
        return None
    scaled = column.numbers * float(factor.numerator) / float(factor.denominator)
    return column if factor == 1 else column.with_numbers(scaled)


def _match_percent(
    column: Values, reference: Values, has_percent_sign: bool, has_percent_header: bool
) -> Values | None:
    """Scale `column` to match `reference`, or return None if the scale is unclear.

    One of them had percent signs: `column` if `has_percent_sign`. The other holds fractions or
    percentage points, which the ratio of their medians distinguishes.
    """
    actual, expected = (
        np.abs(values.numbers[(values.dense_kinds == Kind.NUMBER) & (values.numbers != 0)])
        for values in (column, reference)
    )
    if not (actual.size and expected.size):
        return None if actual.size else column
    magnitude_ratio = (np.median(actual) / np.median(expected)) ** (-1 if has_percent_sign else 1)
    if magnitude_ratio <= _MAX_MAGNITUDE_RATIO:
        return column
    if has_percent_header and magnitude_ratio >= 100 / _MAX_MAGNITUDE_RATIO:
        return column.with_numbers(
            column.numbers * 100 if has_percent_sign else column.numbers / 100
        )
    return None


def _describe_unit(unit: str) -> str:
    return f"in {unit}" if unit else "in plain numbers, without %"
