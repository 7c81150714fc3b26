"""Cell keys, and the `ref` attributes that name ranges.

A key packs a cell's row and column into one integer. Keys sort in row-major order, which is the
order of the cells in a worksheet part.
"""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from sheetml.array_types import Mask
from sheetml.grid import MAX_COLUMNS, MAX_ROWS, Area, format_column, parse_column
from sheetml.xlsx.scanner.byte_spans import Int64Array
from sheetml.xlsx.xml_parsing import MAX_QUOTED_LENGTH, CorruptFileError

_COLUMN_BITS = 15
_CELL_ADDRESS = r"\$?([A-Za-z]{1,3})\$?([0-9]{1,7})"
_REF = re.compile(rf"\s*{_CELL_ADDRESS}(?::{_CELL_ADDRESS})?\s*")


def pack_cell_key[Integers: (int, Int64Array)](row: Integers, column: Integers | int) -> Integers:
    return row << _COLUMN_BITS | column


def get_key_row[Integers: (int, Int64Array)](key: Integers) -> Integers:
    return key >> _COLUMN_BITS


def get_key_column[Integers: (int, Int64Array)](key: Integers) -> Integers:
    return key & ((1 << _COLUMN_BITS) - 1)


def format_cell_key(key: int) -> str:
    """Format `key` as an A1 address."""
    return f"{format_column(get_key_column(key))}{get_key_row(key)}"


def parse_ref(sheet: str, ref: str) -> Area:
    """Parse the value of an attribute such as ref="A1:B2". Raises `CorruptFileError`."""
    if match := _REF.fullmatch(ref):
        top, bottom = sorted([int(match[2]), int(match[4] or match[2])])
        left, right = sorted([parse_column(match[1]), parse_column(match[3] or match[1])])
        if top >= 1 and bottom <= MAX_ROWS and right <= MAX_COLUMNS:
            return Area(sheet, top, left, bottom, right)
    raise CorruptFileError(f"{ref[:MAX_QUOTED_LENGTH]!r} is not a cell or range")


def parse_valid_refs(sheet: str, refs: Iterable[str]) -> list[Area]:
    """Parse `refs` and skip the invalid ones, for elements that no result depends on."""
    areas = []
    for ref in refs:
        with suppress(CorruptFileError):
            areas.append(parse_ref(sheet, ref))
    return areas


def mask_keys_in_areas(keys: Int64Array, areas: Iterable[Area]) -> Mask:
    """Return the mask of the sorted `keys` that lie in any of `areas`."""
    mask = np.zeros(len(keys), bool)
    for _, top, left, bottom, right in areas:
        key_bounds = [pack_cell_key(top, left), pack_cell_key(bottom, right + 1)]
        candidates = slice(*keys.searchsorted(key_bounds))
        columns = get_key_column(keys[candidates])
        mask[candidates] |= (left <= columns) & (columns <= right)
    return mask


def search_sorted_keys(keys: Int64Array, query_keys: Int64Array) -> tuple[Int64Array, Mask]:
    """Return the insertion index of each query in the sorted `keys`, and whether it is present."""
    indices = keys.searchsorted(query_keys)
    return indices, np.append(keys, -1).take(indices) == query_keys
