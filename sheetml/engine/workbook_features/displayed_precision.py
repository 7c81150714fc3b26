"""Excel's "Set precision as displayed": a cell holds only the digits that its format shows."""

from functools import partial

import numpy as np

from sheetml.array_types import Array
from sheetml.functions.results import apply_step_function
from sheetml.grid import Area, Kind, Values, Workbook


def round_as_displayed(workbook: Workbook, area: Area, values: Values) -> Values:
    """Round `values` to the number formats of `area`. When traced, this is a step function."""
    if not workbook.has_displayed_precision:
        return values
    from sheetml.functions.number_formats.precision import get_rounder

    sheet = workbook.sheets[area.sheet]
    if (formats := sheet.number_formats) is None:
        return values
    indices = formats.read_indices(area, sheet.splices)
    has_rounder = np.array([get_rounder(code) is not None for code in formats.codes])
    is_rounded = has_rounder[indices] & (values.dense_kinds == Kind.NUMBER)
    if not is_rounded.any():
        return values
    with np.errstate(all="ignore"):
        rounded = apply_step_function(
            partial(_round_numbers, formats.codes), values.numbers, indices * 1.0
        )
    return values.with_numbers(np.where(is_rounded, rounded, values.numbers))


def _round_numbers(codes: tuple[str, ...], numbers: Array, format_indices: Array) -> Array:
    from sheetml.functions.number_formats.precision import get_rounder

    numbers, format_indices = np.broadcast_arrays(numbers, format_indices)
    result = numbers.copy()
    for index in np.unique(format_indices).tolist():
        if rounder := get_rounder(codes[int(index)]):
            has_format = format_indices == index
            result[has_format] = rounder(numbers[has_format])
    return result
