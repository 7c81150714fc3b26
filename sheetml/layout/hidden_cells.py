"""Cells in hidden rows, columns and sheets, whose content must not appear in a report."""

from dataclasses import replace

import numpy as np

from sheetml.array_types import Mask
from sheetml.grid import Area, Kind, Values, Workbook


def get_hidden_mask(workbook: Workbook, area: Area) -> Mask:
    """Return the mask of the cells of `area` that are in a hidden row, column or sheet."""
    sheet = workbook.sheets[area.sheet]
    is_row_hidden = _mask_members(range(area.top, area.bottom + 1), sheet.hidden_rows)
    is_column_hidden = _mask_members(range(area.left, area.right + 1), sheet.hidden_columns)
    mask: Mask = is_row_hidden[:, None] | is_column_hidden | sheet.is_hidden
    return mask


def find_hidden_records(workbook: Workbook, area: Area, is_horizontal: bool) -> Mask:
    """Return the mask of the rows of `area`, or its columns if `is_horizontal`, that are hidden."""
    sheet = workbook.sheets[area.sheet]
    first_index, last_index = area.get_span(is_horizontal)
    hidden_indices = list(sheet.hidden_columns if is_horizontal else sheet.hidden_rows)
    mask: Mask = np.isin(np.arange(first_index, last_index + 1), hidden_indices) | sheet.is_hidden
    return mask


def _mask_members(indices: range, members: frozenset[int]) -> Mask:
    if not members:
        return np.zeros(len(indices), bool)
    return np.fromiter(map(members.__contains__, indices), bool, len(indices))


def erase_hidden_text(workbook: Workbook) -> Workbook:
    """Return a workbook to read labels from, in which every hidden text is the empty string.

    The result shares its unchanged sheets with `workbook`, so it must not be written to.
    """
    sheets = dict(workbook.sheets)
    for name, sheet in workbook.sheets.items():
        if not (sheet.is_hidden or sheet.hidden_rows or sheet.hidden_columns):
            continue
        sheets[name] = sheet.copy()
        for index, column in sheet.cells.columns.items():
            area = Area(name, column.top, index, column.bottom, index)
            if column.texts is not None and (values := workbook.read(area)).texts is not None:
                is_hidden_text = get_hidden_mask(workbook, area) & (values.dense_kinds == Kind.TEXT)
                texts = np.where(is_hidden_text, "", values.texts)
                sheets[name].cells.write(area, Values(values.numbers, values.kinds, texts))
    return replace(workbook, sheets=sheets)
