"""Stores: the cell sources to which evaluation writes its results."""

from typing import Protocol

from sheetml.engine.workbook_features.displayed_precision import round_as_displayed
from sheetml.functions.cell_source import CellSource
from sheetml.functions.partial_reads import UnknownPrecedentError
from sheetml.grid import Area, Kind, Values, Workbook


class Store(CellSource, Protocol):
    def write(self, area: Area, values: Values) -> None: ...

    def reserve(self, area: Area) -> None:
        """Preallocate `area`, which will be written incrementally."""


class WorkbookStore:
    """The workbook's own cells. `read_areas` records each read, to find dynamic precedents."""

    rounds_as_excel = True

    def __init__(self, workbook: Workbook) -> None:
        self.workbook = workbook
        self.read_areas: set[Area] = set()
        self.clipped_areas: set[Area] = set()

    def read(self, area: Area) -> Values:
        self.read_areas.add(area)
        values = self.workbook.sheets[area.sheet].cells.read(area)
        values = round_as_displayed(self.workbook, area, values)
        if values.kinds is not None and values.kinds.max() == Kind.UNKNOWN:
            raise UnknownPrecedentError(area, values, values.kinds == Kind.UNKNOWN)
        return values

    def write(self, area: Area, values: Values) -> None:
        values = round_as_displayed(self.workbook, area, values)
        self.workbook.sheets[area.sheet].cells.write(area, values)

    def reserve(self, area: Area) -> None:
        self.workbook.sheets[area.sheet].cells.reserve(area)
