"""Relocate cell styles through splices and row replacements.

A highlight is a style that only a few data rows have. It marks those observations, so it moves or
is removed with them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Mask
from sheetml.grid import Area, CellStorage, Splice, Values
from sheetml.grid.row_replacement import RowReplacement, relocate_annotation
from sheetml.xlsx.scanner.byte_spans import Int64Array

# A style that a larger fraction of the rows has is a pattern of the table, such as banding.
_MAX_HIGHLIGHT_FRACTION = 1 / 3


class _RetainedHighlights(NamedTuple):
    """A column of n retained rows at its final address, with its original attribute indices."""

    area: Area
    attribute_indices: Int64Array  # (n,)
    is_highlight: Mask  # (n,)


def relocate_formats(
    index_grid: CellStorage, style_indices: Int64Array, splices: Sequence[Splice]
) -> CellStorage:
    """Apply `splices` to `index_grid`, which holds indices into `style_indices`.

    Highlights are cleared before a range is resized, so that no new row copies one, and are then
    restored in the retained rows. `index_grid` may be modified in place.
    """
    retained: list[_RetainedHighlights] = []
    for splice_index, splice in enumerate(splices):
        if not isinstance(splice, RowReplacement):
            index_grid = splice.apply(index_grid)
            continue
        for area in _split_columns(index_grid, splice):
            indices = _read_indices(index_grid, area)
            is_highlight, plain_offset = _find_highlights(np.maximum(style_indices[indices], 0))
            if is_highlight.any():
                cleared_indices = np.where(is_highlight, indices[plain_offset], indices)
                _write_indices(index_grid, area, cleared_indices)
                if final_area := relocate_annotation(area, splices[splice_index:]):
                    retained.append(_RetainedHighlights(final_area, indices, is_highlight))
    for area, indices, is_highlight in retained:
        restored_indices = np.where(is_highlight, indices, _read_indices(index_grid, area))
        _write_indices(index_grid, area, restored_indices)
    return index_grid


def _split_columns(index_grid: CellStorage, replacement: RowReplacement) -> Iterator[Area]:
    """Yield the used columns of the replaced zone, or its rows if the data are horizontal."""
    is_horizontal = replacement.is_horizontal
    first_index, last_index = replacement.zone.get_span(not is_horizontal)
    used = range(1, index_grid.last_row + 1) if is_horizontal else sorted(index_grid.columns)
    for index in used:
        if first_index <= index <= last_index:
            yield replacement.zone.with_span(not is_horizontal, index, index)


def _find_highlights(style_indices: Int64Array) -> tuple[Mask, int]:
    """Return the mask of a column's highlights, and the offset of a cell with its modal style.

    The runs at both ends are layout, such as a border or the start values of a series.
    """
    counts = np.bincount(style_indices)
    is_modal = style_indices == counts.argmax()
    run_indices = np.cumsum(np.diff(style_indices, prepend=style_indices[0]) != 0)
    is_rare = (counts[style_indices] < _MAX_HIGHLIGHT_FRACTION * len(style_indices)) & ~is_modal
    return is_rare & (run_indices > 0) & (run_indices < run_indices[-1]), int(is_modal.argmax())


def _read_indices(index_grid: CellStorage, area: Area) -> Int64Array:
    indices: Int64Array = index_grid.read(area).numbers.astype(np.int64).ravel()
    return indices


def _write_indices(index_grid: CellStorage, area: Area, indices: Int64Array) -> None:
    index_grid.write(area, Values(indices.astype(float).reshape(area.shape)))
