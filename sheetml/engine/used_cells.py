"""Find the cells of its ranges that one formula depends on, such as the rows that SUMIF matches."""

import numpy as np

from sheetml.array_types import Mask
from sheetml.engine.blocks import Block
from sheetml.engine.stores import WorkbookStore
from sheetml.functions import UnsupportedError
from sheetml.functions.partial_reads import UnknownPrecedentError
from sheetml.grid import Area, Cell, Values, Workbook

# A formula takes about one evaluation for each of its ranges.
_MAX_EVALUATION_COUNT = 20


class _MaskedStore(WorkbookStore):
    """A source in which a cell of a range is missing until it is set in `masks`."""

    def __init__(self, workbook: Workbook) -> None:
        super().__init__(workbook)
        self.masks: dict[Area, Mask] = {}

    def read(self, area: Area) -> Values:
        values = super().read(area)
        mask = self.masks.setdefault(area, np.full(area.shape, area.size == 1))
        if not mask.all():
            raise UnknownPrecedentError(area, values, ~mask)
        return values


def find_used_cells(workbook: Workbook, block: Block, cell: Cell) -> dict[Area, Mask]:
    """Find the mask of the cells that `cell` uses in each area that it reads; none if unknown."""
    store = _MaskedStore(workbook)
    for _ in range(_MAX_EVALUATION_COUNT):
        try:
            with np.errstate(all="ignore"):
                block.evaluate(store, cell.area)
        except UnknownPrecedentError as error:
            if error.area not in store.masks:
                break
            store.masks[error.area] |= error.is_missing
        except UnsupportedError:
            break
        else:
            # A criteria range that contains `cell` is tested only in the other conditions' rows.
            for area, mask in store.masks.items():
                if area.size > 1 and area.contains(cell) and not workbook.is_iterative:
                    mask[cell.area.get_slices_in(area)] = False
            return store.masks
    return {}
