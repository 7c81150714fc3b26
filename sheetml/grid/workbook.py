"""A workbook in memory: values, formulas by block, names and tables."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from sheetml.errors import SheetmlError
from sheetml.grid.address import Area, Cell
from sheetml.grid.number_formats import NumberFormats
from sheetml.grid.splice import Splice
from sheetml.grid.storage import CellStorage
from sheetml.grid.values import Values


class FormulaKind(StrEnum):
    # Copied to each cell of its area, with relative references adjusted.
    FILL = "fill"
    # Evaluated once, with the result spread over its area.
    ARRAY = "array"
    # A what-if data table, with the text that Excel shows: `TABLE(row input, column input)`.
    DATA_TABLE = "table"


@dataclass(eq=False, slots=True)
class Formula:
    """One formula and the rectangle that it calculates.

    `text` has no leading `=`, and its relative references are relative to the cell `origin`. The
    `area` of a dynamic array is its spill range, which follows the size of its result.
    """

    area: Area
    text: str
    origin: Cell
    kind: FormulaKind = FormulaKind.FILL
    is_dynamic_array: bool = False


class DefinedName(NamedTuple):
    """A name for a range, constant or formula. `sheet` is None for the whole workbook."""

    name: str
    text: str
    sheet: str | None = None
    is_hidden: bool = False


class ExcelTable(NamedTuple):
    """An Excel table. `area` includes its header and totals rows."""

    name: str
    area: Area
    columns: tuple[str, ...]
    header_row_count: int = 1
    totals_row_count: int = 0


@dataclass(eq=False, repr=False)
class Sheet:
    """A worksheet. `cells` has the current values, and `saved_cells` those in the file."""

    name: str
    cells: CellStorage = field(default_factory=CellStorage)
    saved_cells: CellStorage = field(default_factory=CellStorage)
    formulas: list[Formula] = field(default_factory=list)
    # Cells whose formula has been replaced by a value.
    overwritten_areas: list[Area] = field(default_factory=list)
    hidden_rows: frozenset[int] = frozenset()
    # Columns that are hidden or have zero width.
    hidden_columns: frozenset[int] = frozenset()
    # Whether the tab's state is "hidden" or "veryHidden".
    is_hidden: bool = False
    # Whether an AutoFilter is active. Excel then takes all hidden rows as filtered out.
    is_filtered: bool = False
    number_formats: NumberFormats | None = None
    merged_areas: list[Area] = field(default_factory=list)
    # Structural changes that saving must replay on the file: the insertions and deletions, in
    # order, and the sheet in the file of which this one is a copy.
    splices: tuple[Splice, ...] = ()
    source_sheet_name: str = ""

    def copy(self) -> Sheet:
        """Copy the sheet. `saved_cells` is shared, as it is never mutated."""
        return replace(
            self,
            cells=self.cells.copy(),
            formulas=list(self.formulas),
            overwritten_areas=list(self.overwritten_areas),
        )

    def find_formula(self, cell: Cell) -> Formula | None:
        return next((formula for formula in self.formulas if formula.area.contains(cell)), None)

    def set_values(self, area: Area, values: Values) -> bool:
        """Store the constants `values` in `area`, and return whether they replaced a formula."""
        overwritten_areas = self._remove_formulas(area)
        self.overwritten_areas += overwritten_areas
        self.cells.write(area, values)
        return bool(overwritten_areas)

    def clear(self, area: Area) -> None:
        self.set_values(area, Values.full(area.shape, None))

    def set_formula(self, area: Area, text: str, kind: FormulaKind = FormulaKind.FILL) -> None:
        """Enter the formula `text`, without `=` and relative to the first cell of `area`."""
        self._remove_formulas(area)
        self.formulas.append(Formula(area, text, area.first_cell, kind))
        # The cached values in `area` belong to the previous formula.
        self.saved_cells = self.saved_cells.with_area_cleared(area)

    def _remove_formulas(self, area: Area) -> list[Area]:
        """Remove the formulas from `area`, and return the parts of `area` that had one."""
        overlaps = {
            formula: overlap
            for formula in self.formulas
            if (overlap := formula.area.intersect(area))
        }
        for formula, overlap in overlaps.items():
            is_indivisible = formula.kind != FormulaKind.FILL and not formula.is_dynamic_array
            if is_indivisible and overlap != formula.area:
                raise SheetmlError(
                    f"{overlap} is part of the array formula or data table in "
                    f"{formula.area.address}, so it cannot change by itself. "
                    "Change the cells that the formula reads."
                )
        if overlaps:
            self.formulas = [formula for formula in self.formulas if formula not in overlaps]
        for formula in overlaps:
            formula_area = formula.area
            if formula.is_dynamic_array:
                # It shrinks to its anchor cell, and the next calculation tries to spill it again.
                self.cells.clear(formula.area)
                formula_area = formula.area.first_cell.area
            remainders = formula_area.subtract(area)
            self.formulas += [replace(formula, area=remainder) for remainder in remainders]
        return list(overlaps.values())


@dataclass(eq=False, repr=False)
class ExternalLink:
    """Another workbook that formulas refer to. `source` is its path or URL, which is never read."""

    source: str
    load_cache: Callable[[], Workbook]

    @cached_property
    def cache(self) -> Workbook:
        """Its sheets and names, with the values that Excel last read from them."""
        return self.load_cache()

    @property
    def file_name(self) -> str:
        return self.source.replace("\\", "/").rpartition("/")[2]


@dataclass(eq=False, repr=False)
class Workbook:
    """Worksheets in tab order. Excel ignores case in the names of sheets, names and tables."""

    sheets: dict[str, Sheet] = field(default_factory=dict)
    # Keyed by the sheet that the name belongs to, or None, and the name in lower case.
    names: dict[tuple[str | None, str], DefinedName] = field(default_factory=dict)
    # Keyed by the name in lower case.
    tables: dict[str, ExcelTable] = field(default_factory=dict)
    active_sheet: str = ""
    # Keyed by the number that formulas give in brackets.
    links: Mapping[str, ExternalLink] = field(default_factory=dict)
    # Excel's "Set precision as displayed". Only then do sheets have `number_formats`.
    has_displayed_precision: bool = False
    date1904: bool = False
    is_iterative: bool = False
    max_iterations: int = 100
    # The inputs of volatile functions: the seed of RAND, and the time of NOW and TODAY.
    seed: int = 0
    opened_at: datetime = field(default_factory=datetime.now)

    def copy(self) -> Workbook:
        sheets = {name: sheet.copy() for name, sheet in self.sheets.items()}
        return replace(self, sheets=sheets, names=dict(self.names), tables=dict(self.tables))

    def copy_sheet(self, name: str, new_name: str) -> Sheet:
        """Append a copy of the sheet `name`, with its visible names unchanged, but no tables."""
        if self.find_sheet(new_name):
            raise SheetmlError(f"There is a sheet {new_name!r} already. Rename it first.")
        source = self.sheets[name]

        def relocate(area: Area) -> Area:
            return area._replace(sheet=new_name)

        sheet = self.sheets[new_name] = replace(
            source.copy(),
            name=new_name,
            formulas=[
                replace(
                    formula,
                    area=relocate(formula.area),
                    origin=formula.origin._replace(sheet=new_name),
                )
                for formula in source.formulas
            ],
            overwritten_areas=[],
            is_hidden=False,
            splices=tuple(splice._replace(zone=relocate(splice.zone)) for splice in source.splices),
            merged_areas=list(map(relocate, source.merged_areas)),
            source_sheet_name=source.source_sheet_name or name,
        )
        for defined_name in list(self.names.values()):
            is_built_in = defined_name.name.startswith("_xlnm.")
            if defined_name.sheet == name and not defined_name.is_hidden and not is_built_in:
                self.define_name(defined_name._replace(sheet=new_name))
        return sheet

    def find_sheet(self, name: str) -> Sheet | None:
        if name in self.sheets:
            return self.sheets[name]
        matches = (sheet for sheet in self.sheets.values() if sheet.name.lower() == name.lower())
        return next(matches, None)

    def list_solver_sheets(self) -> list[str]:
        """List the sheets that have a saved Solver model."""
        return [name for name in self.sheets if (name, "solver_adj") in self.names]

    def find_name(self, name: str, sheet: str | None) -> DefinedName | None:
        """Resolve `name` in the scope of `sheet`, and then in that of the workbook."""
        return self.names.get((sheet, name.lower())) or self.names.get((None, name.lower()))

    def find_link(self, book: str) -> ExternalLink | None:
        """Find the external link whose number or file name is `book`."""
        matches = (link for link in self.links.values() if link.file_name.lower() == book.lower())
        return self.links.get(book) or next(matches, None)

    def define_name(self, name: DefinedName) -> None:
        self.names[name.sheet, name.name.lower()] = name

    def is_hidden(self, cell: Cell) -> bool:
        """Test whether the cell's sheet or column is hidden. Rows are in `Sheet.hidden_rows`."""
        sheet = self.sheets[cell.sheet]
        return sheet.is_hidden or cell.column in sheet.hidden_columns

    def read(self, area: Area) -> Values:
        return self.sheets[area.sheet].cells.read(area)
