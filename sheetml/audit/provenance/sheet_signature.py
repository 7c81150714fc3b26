"""Checksums of a generated sheet's cells, which show whether the user has edited it.

They are invariant under a save by another program, a sort of the rows, and inserted blank rows and
columns. Users' files record them, so their definitions must not change.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sheetml.grid import Area, CellStorage, Kind, Values

# Other programs round numbers to 15 digits, which would change any hash of their bits. So the
# number checksum is a continuous function of their logarithms, compared with a tolerance.
_LOG_SCALE = 1e3
# Keeps the logarithm of 0 finite.
_LOG_OFFSET = 1e-300
_NUMBER_RESOLUTION = 1e-6
_NUMBER_MODULUS = 10**9
_TOLERANCE_PER_CELL = 1e-10

_WHITESPACE_AND_CONTROL_BYTES = bytes(range(ord(" ") + 1))
_BIGRAM_WEIGHT_PRIME = 999_983
_TEXT_MODULUS = 10**6


class SheetSignature(NamedTuple):
    """A checksum is None if the version that wrote the sheet did not record it."""

    cell_count: int
    text_checksum: int | None
    number_checksum: int | None

    def matches(self, actual: SheetSignature) -> bool:
        """Return whether `actual` agrees with every part of this recorded signature."""
        if self.cell_count != actual.cell_count:
            return False
        if self.text_checksum not in (None, actual.text_checksum):
            return False
        if self.number_checksum is None or actual.number_checksum is None:
            return True
        difference = (self.number_checksum - actual.number_checksum) % _NUMBER_MODULUS
        tolerance = 1 + self.cell_count * _TOLERANCE_PER_CELL / _NUMBER_RESOLUTION
        return min(difference, _NUMBER_MODULUS - difference) <= tolerance


def compute_signature(cells: CellStorage, last_row: int, excluded_count: int) -> SheetSignature:
    """Compute the signature of `cells` down to `last_row`.

    Each row's values add up to a phase, and the number checksum is the sum of the phases' sines.
    `excluded_count` cells, the signature line and any formula, are counted but are not in `cells`.
    """
    last_row = max(1, min(last_row, cells.last_row))
    texts: list[str] = []
    cell_counts, phases = np.zeros(last_row, np.int32), np.zeros(last_row)  # (rows,)
    for column in sorted(cells.columns):
        values = cells.read(Area("", 1, column, last_row, column))[:, 0]
        kinds = values.dense_kinds
        texts += list_texts(values)
        is_filled = kinds != Kind.BLANK
        cell_counts += is_filled
        numbers = np.where(kinds < Kind.ERROR, values.numbers, 0)
        terms = _LOG_SCALE * np.log(np.abs(numbers) + _LOG_OFFSET) + (numbers < 0) / 2
        # The weight ties a value to its position among the filled cells of its row.
        phases += (terms + np.minimum(kinds, Kind.ERROR)) * np.sqrt(cell_counts) * is_filled
    number_checksum = round(np.sin(phases).sum() / _NUMBER_RESOLUTION) % _NUMBER_MODULUS
    cell_count = int(cell_counts.sum()) + excluded_count
    return SheetSignature(cell_count, _compute_text_checksum(texts), number_checksum)


def list_texts(values: Values) -> list[str]:
    if values.texts is None:
        return []
    return list(values.texts[values.dense_kinds == Kind.TEXT].tolist())


def _compute_text_checksum(texts: Iterable[str]) -> int:
    """Compute a weighted count of byte bigrams, which ignores white space and the texts' order."""
    encoded = f"~{'~'.join(texts)}~".encode(errors="replace")
    codes = np.frombuffer(encoded.translate(None, _WHITESPACE_AND_CONTROL_BYTES), np.uint8)
    bigram_counts = np.bincount(codes[:-1].astype(np.uint16) << 8 | codes[1:])
    weights = np.arange(len(bigram_counts)) ** 3 % _BIGRAM_WEIGHT_PRIME
    return int(bigram_counts @ weights) % _TEXT_MODULUS
