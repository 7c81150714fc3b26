"""The number format of each cell of a sheet."""

from dataclasses import dataclass, field

import numpy as np

from sheetml.array_types import Index
from sheetml.grid.address import Area
from sheetml.grid.splice import Splice
from sheetml.grid.storage import CellStorage
from sheetml.grid.values import Kind


@dataclass(eq=False, repr=False)
class NumberFormats:
    """Indices into `codes`, as the file has them. An absent cell takes its row's or column's."""

    codes: tuple[str, ...]
    cell_indices: CellStorage
    row_indices: dict[int, int]
    # One entry for each column number, from 0.
    column_indices: Index
    # Caches `cell_indices` after the most recently requested splices.
    _spliced_indices: dict[tuple[Splice, ...], CellStorage] = field(default_factory=dict)

    def read_indices(self, area: Area, splices: tuple[Splice, ...]) -> Index:
        """Return the format index of each cell of `area` after `splices`."""
        cell_indices = self._spliced_indices.get(splices)
        if cell_indices is None:
            cell_indices = self.cell_indices
            for splice in splices:
                cell_indices = splice.apply(cell_indices)
            self._spliced_indices = {splices: cell_indices}
        values = cell_indices.read(area)
        if values.kinds is None:
            return np.asarray(values.numbers, np.intp)
        defaults = np.tile(self.column_indices[area.left : area.right + 1], (area.shape[0], 1))
        for row, index in self.row_indices.items():
            if area.top <= row <= area.bottom:
                defaults[row - area.top] = index
        return np.where(values.kinds == Kind.BLANK, defaults, values.numbers).astype(np.intp)
