"""A copy-on-write layer of values over a workbook's cells. The values may be traced."""

import numpy as np

from sheetml.autodiff import Numbers
from sheetml.autodiff.rules.indexing import concatenate_flat
from sheetml.engine.workbook_features.displayed_precision import round_as_displayed
from sheetml.functions.cell_source import CellSource
from sheetml.functions.partial_reads import UnknownPrecedentError, read_available
from sheetml.functions.results import select_values
from sheetml.grid import Area, CellStorage, Values

# A handle is `chunk_index * _CHUNK_STRIDE + offset`, which is exact in a float64.
_CHUNK_STRIDE = 2**26
# The chunk index of a cell that has not been written, and so is read from the base.
_BASE_CHUNK = 0


class Overlay:
    """A store whose writes hide the cells of `base`. `read_areas` records each read.

    `CellStorage` cannot hold tracers. So each write appends its numbers to a list as one chunk, and
    the cells hold handles to them.
    """

    def __init__(self, base: CellSource, rounds_as_excel: bool = True) -> None:
        self.base = base
        self.workbook, self.clipped_areas = base.workbook, base.clipped_areas
        self.rounds_as_excel = rounds_as_excel
        self.read_areas: set[Area] = set()
        self._handles: dict[str, CellStorage] = {}
        self._chunks: list[Numbers] = [None]

    def reserve(self, area: Area) -> None:
        self._handles.setdefault(area.sheet, CellStorage()).reserve(area)
        # A range is clipped to the workbook's used cells, so those must cover the overlay's.
        self.workbook.sheets[area.sheet].cells.reserve(area)

    def write(self, area: Area, values: Values) -> None:
        self.reserve(area)
        values = round_as_displayed(self.workbook, area, values)
        first_handle = len(self._chunks) * _CHUNK_STRIDE
        handles = np.arange(first_handle, first_handle + area.size, dtype=float).reshape(area.shape)
        self._chunks.append(values.numbers.ravel())
        self._handles[area.sheet].write(area, values.with_numbers(handles))

    def read(self, area: Area) -> Values:
        self.read_areas.add(area)
        stored = self._handles[area.sheet].read(area) if area.sheet in self._handles else None
        if stored is None or not stored.numbers.any():
            return self.base.read(area)
        handles = stored.numbers.astype(np.intp)
        chunk_indices, offsets = handles // _CHUNK_STRIDE, handles % _CHUNK_STRIDE
        if chunk_indices.min() == chunk_indices.max():
            return stored.with_numbers(self._chunks[chunk_indices[0, 0]][offsets])

        # Gather the cells chunk by chunk, and then restore their order.
        order = np.argsort(chunk_indices, axis=None, kind="stable")
        used_chunks, starts = np.unique(chunk_indices.ravel()[order], return_index=True)
        base_values, is_missing = stored, None
        if used_chunks[0] == _BASE_CHUNK:
            base_values, is_missing = read_available(self.base, area)
        gathered = [
            base_values.numbers.ravel()[cells]
            if chunk_index == _BASE_CHUNK
            else self._chunks[chunk_index][offsets.ravel()[cells]]
            for chunk_index, cells in zip(
                used_chunks.tolist(), np.split(order, starts[1:]), strict=True
            )
        ]
        inverse_order = np.empty_like(order)
        inverse_order[order] = np.arange(order.size)
        is_base = chunk_indices == _BASE_CHUNK
        # This merges only the kinds and texts. Handles stand in for the base's traced numbers.
        merged = select_values(is_base, base_values.with_numbers(handles), stored)
        values = merged.with_numbers(concatenate_flat(gathered)[inverse_order.reshape(area.shape)])
        if is_missing is not None and (is_missing := is_missing & is_base).any():
            raise UnknownPrecedentError(area, values, is_missing)
        return values
