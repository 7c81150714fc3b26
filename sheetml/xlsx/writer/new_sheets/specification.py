"""The specification of a sheet that sheetml adds to a workbook."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sheetml.array_types import Mask
from sheetml.grid import Area, Scalar, Values
from sheetml.xlsx.writer.new_sheets.charts import Chart
from sheetml.xlsx.writer.new_sheets.styles import CellStyle


class NewCell(NamedTuple):
    """With a `formula` (without its `=`), `value` is that formula's result.

    `style_index` is an existing cell style index of the workbook, to use instead of `style`.
    """

    value: Scalar
    style: CellStyle = CellStyle()
    formula: str = ""
    style_index: int | None = None


@dataclass(frozen=True)
class DataBlock:
    """Columns of equal length from column A and the row `top`, in rows that hold nothing else.

    A number that is not finite is left blank. `formulas` maps a column number to the formula that
    is filled down it, as it reads in the first row; `columns` then has its results. `is_hidden`
    has a flag for each row.
    """

    top: int
    columns: Sequence[Values]
    styles: Sequence[CellStyle]
    formulas: Mapping[int, str] = field(default_factory=dict)
    is_hidden: Mask | None = None

    @property
    def row_count(self) -> int:
        return self.columns[0].size


@dataclass
class NewSheet:
    """A sheet that prints one page wide. `cells` is keyed by row and column.

    Column widths are in characters, and row heights in points.
    """

    name: str
    cells: dict[tuple[int, int], NewCell] = field(default_factory=dict)
    data_block: DataBlock | None = None
    column_widths: dict[int, float] = field(default_factory=dict)
    row_heights: dict[int, float] = field(default_factory=dict)
    merged_areas: list[Area] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    frozen_row_count: int = 0
    autofilter: Area | None = None
    # The cells that a conditional format shades from their lowest to their highest number.
    color_scale: Area | None = None
    # The row that is printed at the top of every page, or 0 for none.
    header_row: int = 0
    has_gridlines: bool = False
    is_landscape: bool = False
