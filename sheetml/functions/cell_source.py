"""The interface through which references read the values of cells."""

from typing import Protocol

from sheetml.grid import Area, Values, Workbook


class CellSource(Protocol):
    workbook: Workbook
    # Whether a final subtraction flushes cancellation error to zero. False while tracing.
    rounds_as_excel: bool
    # Ranges that were read only as far as the sheet is used, so a later write may affect them.
    clipped_areas: set[Area]

    def read(self, area: Area) -> Values:
        """Return values of `area.shape`."""
