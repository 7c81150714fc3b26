"""The cells of a cycle of blocks that are still to be evaluated."""

from collections.abc import Sequence

import numpy as np

from sheetml.array_types import Mask
from sheetml.engine.blocks import Block
from sheetml.engine.stores import Store
from sheetml.functions.partial_reads import UnknownPrecedentError, read_available
from sheetml.grid import Area, Cell, CellStorage, Values


class PendingCells:
    """A source in which the cells of `component` are missing until `mark_evaluated` is called."""

    def __init__(self, store: Store, component: Sequence[Block]) -> None:
        self.store = store
        self.workbook, self.clipped_areas = store.workbook, store.clipped_areas
        self.rounds_as_excel = store.rounds_as_excel
        self._flags = {block.area.sheet: CellStorage() for block in component}
        for block in component:
            store.reserve(block.area)
            self._flags[block.area.sheet].write(block.area, Values(np.ones(block.area.shape)))

    def get_mask(self, area: Area) -> Mask:
        if area.sheet not in self._flags:
            return np.zeros(area.shape, bool)
        is_pending: Mask = self._flags[area.sheet].read(area).numbers != 0
        return is_pending

    def list_pending(self, error: UnknownPrecedentError) -> list[Cell]:
        """List the missing cells of `error` that are pending, as opposed to unsupported."""
        sheet, top, left, _, _ = error.area
        indices = np.argwhere(error.is_missing & self.get_mask(error.area)).tolist()
        return [Cell(sheet, top + row, left + column) for row, column in indices]

    def mark_evaluated(self, area: Area, is_evaluated: Mask | None = None) -> None:
        flags = np.zeros(area.shape)
        if is_evaluated is not None:
            flags += self.get_mask(area) & ~is_evaluated
        self._flags[area.sheet].write(area, Values(flags))

    def read(self, area: Area) -> Values:
        if area.sheet not in self._flags or not (is_pending := self.get_mask(area)).any():
            return self.store.read(area)
        values, is_unknown = read_available(self.store, area)
        is_missing = is_pending if is_unknown is None else is_pending | is_unknown
        raise UnknownPrecedentError(area, values, is_missing)
