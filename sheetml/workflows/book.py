"""`Book`: an open workbook with its calculator, to read and change from Python."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike, devnull
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sheetml import parallel, xlsx
from sheetml.engine import Calculator, resolve_areas
from sheetml.errors import SheetmlError
from sheetml.files import output_paths
from sheetml.files.atomic import restrict_writes
from sheetml.files.output_paths import FilePath
from sheetml.files.paths import expand_path
from sheetml.files.permissions import read_permissions
from sheetml.functions import find_function
from sheetml.grid import (
    MAX_COLUMNS,
    MAX_ROWS,
    Area,
    DefinedName,
    Kind,
    Values,
    Workbook,
    format_column,
)
from sheetml.workflows.cell_assignments import (
    MAX_RANGE_CELLS,
    Assignments,
    check_assignments,
    convert_to_values,
    parse_assignments,
    to_string_list,
)
from sheetml.workflows.source_file import InMemoryWorkbook, SourceFile, read_in_memory_workbook
from sheetml.xlsx.reader.workbook_part import NameKey

if TYPE_CHECKING:
    import pandas as pd

    from sheetml.workflows.batch.book_function import BookFunction
    from sheetml.xlsx.writer import NewSheet

type WorkbookSource = FilePath | InMemoryWorkbook


@dataclass
class FitSnapshot:
    """Receives a book's state when the next fit replaces it, so that a result keeps its own."""

    book: Book | None = None


class Book:
    """`book["Model!B2"]` reads or sets cells. Only a change's dependents are recalculated.

    A reference without a sheet means `book.sheet`.

    Every call works on the private copy that `open_book` returns, and only `commit_state` changes
    the caller's book. The methods that docs/python.md does not list are for such private copies.
    """

    def __init__(
        self, source: WorkbookSource, sheet: str | None = None, content: bytes | None = None
    ) -> None:
        """Open `source`. If it is a path, `content` may give the bytes of its file."""
        if isinstance(source, str | PathLike):
            path = file_path = expand_path(source)
            is_in_memory = False
        else:
            path, content = read_in_memory_workbook(source)
            file_name = getattr(source, "name", None)
            file_path, is_in_memory = (
                Path(file_name if isinstance(file_name, str) else devnull),
                True,
            )
        parallel.report_progress(f"Reading {path.name}")
        self.document = xlsx.read_document(path, content)
        self._source = SourceFile(path, self.document.content, is_in_memory)
        self._revision = 0
        self.snapshot = FitSnapshot()
        # The upper bound on the permissions of every file written from this book.
        self.permissions = read_permissions(file_path)
        self.workbook = self.document.workbook
        parallel.report_progress(f"Calculating {self.path.name}")
        self.calculator = Calculator(self.workbook)
        self.selected_sheet = None if sheet is None else self.resolve_sheet_name(sheet)
        self.assignments: dict[Area, Values] = {}
        # The areas in which `set_formula` has replaced constants.
        self.replaced_constant_areas: tuple[Area, ...] = ()
        # Whether a table of data has been replaced since the file was read.
        self.has_new_rows = False
        # Sheets that go into every file written from this book.
        self.added_sheets: list[NewSheet] = []
        # What the last write had to remove from the file, such as a digital signature.
        self.save_warnings: tuple[str, ...] = ()

    def copy(self, sheet: str | None = None) -> Book:
        """Return an independent copy, with `sheet` selected if it is given."""
        clone = copy(self)
        clone.workbook = self.workbook.copy()
        clone.document = replace(self.document, workbook=clone.workbook)
        clone.calculator = self.calculator.copy(clone.workbook)
        clone.assignments = dict(self.assignments)
        clone.added_sheets = list(self.added_sheets)
        clone.snapshot = FitSnapshot()
        if sheet is not None:
            clone.selected_sheet = self.resolve_sheet_name(sheet)
        return clone

    def replace_workbook(self, workbook: Workbook) -> None:
        """Make `workbook` this book's content, with a new calculator for its formulas."""
        self.workbook = workbook
        self.document = replace(self.document, workbook=workbook)
        self.calculator = Calculator(workbook)

    def rebuild_calculator(self) -> None:
        """Rebuild the dependency graph after the workbook's formulas were edited directly."""
        self.replace_workbook(self.workbook)

    def commit_state(self, changed: Book, names: dict[NameKey, DefinedName]) -> None:
        """Adopt `names` and the cells of the private copy `changed`, but not its sheet or seed."""
        state = changed.copy()
        state.selected_sheet = self.selected_sheet
        state.workbook.names = names
        state.calculator.set_seed(self.workbook.seed)
        previous = copy(self)
        # Without a reference cycle, a state that no result holds is freed at once.
        previous.snapshot = FitSnapshot()
        self.snapshot.book = previous
        # A single assignment is atomic with respect to KeyboardInterrupt.
        self.__dict__ = vars(state)

    def load_saved_sheets(self) -> None:
        """Load the sheets, such as Fit, that an in-place save of this state added to the file.

        They are loaded lazily, as most books are not used after they are saved.
        """
        if self._revision != self._source.extended_revision:
            return
        state = Book(self.path, self.selected_sheet, self._source.content)
        state.calculator.set_seed(self.workbook.seed)
        state.calculator.calculate()
        state._source, state._revision = self._source, self._source.saved_revision
        state.snapshot = self.snapshot
        state.permissions, state.save_warnings = self.permissions, self.save_warnings
        self.__dict__ = vars(state)

    def mark_changed(self) -> None:
        """Start a new revision, which distinguishes this state from those of its copies."""
        self._revision = self._source.allocate_revision(self._revision)

    def restrict_permissions(self, data_file: Path | None) -> None:
        """Make every file written from this book at least as private as `data_file`."""
        self.permissions = self.permissions.intersect(read_permissions(data_file))

    @property
    def path(self) -> Path:
        """The file that was opened, also after a chdir."""
        return self._source.path

    @path.setter
    def path(self, path: Path) -> None:
        """Associate the book with a file that does not exist yet."""
        self._source, self._revision = SourceFile(path, None), 0

    @property
    def sheets(self) -> list[str]:
        self.load_saved_sheets()
        return list(self.workbook.sheets)

    @property
    def sheet(self) -> str:
        """The selected sheet, else the only one with a Solver model, else the active one."""
        if self.selected_sheet or len(self.workbook.sheets) == 1:
            return self.selected_sheet or self.workbook.active_sheet
        model_sheets = self.workbook.list_solver_sheets()
        return model_sheets[0] if len(model_sheets) == 1 else self.workbook.active_sheet

    def resolve_sheet_name(self, name: str) -> str:
        if sheet := self.workbook.find_sheet(name):
            return sheet.name
        sheet_list = ", ".join(self.sheets)
        raise SheetmlError(f"{self.path.name} has no sheet {name!r}. Its sheets are {sheet_list}.")

    def resolve_areas(self, reference: str) -> list[Area]:
        """Resolve `reference`. Entire rows and columns are clipped to the sheet's used range."""
        areas = []
        for area in resolve_areas(self.workbook, reference, self.sheet):
            cells = self.workbook.sheets[area.sheet].cells
            if area.shape[0] == MAX_ROWS or area.shape[1] == MAX_COLUMNS:
                # A spill may extend the used range.
                self.calculator.calculate([area])
            if area.shape[0] == MAX_ROWS:
                area = area._replace(bottom=max(1, cells.last_row))
            if area.shape[1] == MAX_COLUMNS:
                area = area._replace(right=max(1, cells.last_column))
            if area.size > MAX_RANGE_CELLS:
                raise SheetmlError(f"{area} has {area.size:,} cells. Give a smaller range.")
            areas.append(area)
        return areas

    def resolve_area(self, reference: str) -> Area:
        areas = self.resolve_areas(reference)
        if len(areas) > 1:
            raise SheetmlError(f"{reference} is several ranges. Give one at a time.")
        return areas[0]

    def __getitem__(self, reference: str) -> Any:
        """Return a cell's value, or a range's values as a list of rows."""
        self.load_saved_sheets()
        return to_python_value(self.calculator.read(self.resolve_area(reference)))

    def __setitem__(self, reference: str, value: object) -> None:
        self.load_saved_sheets()
        areas = self.resolve_areas(reference)
        if len(areas) == 1 and not self.calculator.graph.find_blocks_in(areas[0]):
            self.assign_values({reference: value})
            return
        # Replacing formulas or several ranges is not atomic, so it is done on a copy.
        state = self.copy()
        state.assign_values({reference: value})
        state.snapshot = self.snapshot
        self.__dict__ = vars(state)

    def set_formula(self, reference: str, formula: str) -> None:
        """Enter `formula` in the first cell of `reference`, and fill it over the others."""
        from sheetml.formula.encoding import encode_formula

        self.load_saved_sheets()
        area = self.resolve_area(reference)
        if not isinstance(formula, str):
            raise SheetmlError(
                f'The formula for {area} is {formula!r:.60}. Give it as text, such as "=A2*2".'
            )
        text = encode_formula(
            formula.strip().removeprefix("="),
            f"The formula for {area}",
            lambda name: find_function(name) is not None,
        )
        # The edit is not atomic, so it is done on a copy.
        state = self.copy()
        state.calculator.set_formula(area, text)
        state.replaced_constant_areas += self._find_constant_areas(area)
        state.assignments = {}
        for assigned_area, values in self.assignments.items():
            if not assigned_area.intersect(area):
                state.assignments[assigned_area] = values
                continue
            for remainder in assigned_area.subtract(area):
                state.assignments[remainder] = values[remainder.get_slices_in(assigned_area)]
        state.mark_changed()
        state.snapshot = self.snapshot
        self.__dict__ = vars(state)

    def _find_constant_areas(self, area: Area) -> tuple[Area, ...]:
        """Find the parts of `area` that have no formula, and a value here or in the file."""
        from sheetml.audit.cell_references import subtract_areas

        sheet = self.workbook.sheets[area.sheet]
        formula_areas = (block.area for block in self.calculator.graph.find_blocks_in(area))
        return tuple(
            part
            for part in subtract_areas([area], formula_areas)
            if any(
                (cells.read(part).dense_kinds != Kind.BLANK).any()
                for cells in (sheet.cells, sheet.saved_cells)
            )
        )

    def resolve_assignments(self, assignments: Assignments) -> list[tuple[Area, Values]]:
        resolved = [
            (area, convert_to_values(area, value, self.workbook.date1904))
            for reference, value in parse_assignments(assignments, self.workbook.date1904)
            for area in self.resolve_areas(reference)
        ]
        check_assignments(resolved)
        return resolved

    def assign_values(self, assignments: Assignments) -> None:
        """Write constants to cells, replacing any formulas there."""
        resolved = self.resolve_assignments(assignments)
        self.calculator.set_values(resolved)
        for area, values in resolved:
            # Areas may overlap, so the dict is kept in the order of assignment.
            self.assignments.pop(area, None)
            self.assignments[area] = values
            self.mark_changed()

    def to_function(
        self, inputs: Iterable[str] | str, outputs: Iterable[str] | str
    ) -> "BookFunction":
        """Return the cells `outputs` as a vectorized function of the cells `inputs`.

        The function works on a copy: it does not change this book, or follow its later changes.
        """
        from sheetml.workflows.batch.book_function import BookFunction, Port

        self.load_saved_sheets()
        input_ports, output_ports = (
            [Port(reference, self.resolve_area(reference)) for reference in to_string_list(group)]
            for group in (inputs, outputs)
        )
        calculator = self.calculator.copy(self.workbook.copy())
        return BookFunction(calculator, input_ports, output_ports, not isinstance(outputs, str))

    def to_frame(self, place: str | None = None, *, header: bool = False) -> "pd.DataFrame":
        """Return a sheet or a range, indexed by Excel's row numbers and column letters.

        With `header`, the first row names the columns.
        """
        import pandas as pd

        self.load_saved_sheets()
        sheet = self.workbook.find_sheet(place or self.sheet)
        if sheet:
            self.calculator.calculate()
            area = self.resolve_area(
                Area(sheet.name, 1, 1, MAX_ROWS, MAX_COLUMNS).absolute_reference
            )
        else:
            area = self.resolve_area(str(place))
        values = self.calculator.read(area)
        headers: Sequence[object] = list(map(format_column, range(area.left, area.right + 1)))
        if header:
            headers, values = values[0].to_scalars(), values[1:]
        # Headers may repeat, so the columns are keyed by position and renamed afterwards.
        columns: dict[int, Any] = {}
        for index in range(len(headers)):
            column = values[:, index]
            is_numeric = not column.dense_kinds.any()
            columns[index] = np.array(column.to_scalars()) if is_numeric else column.to_scalars()
        row_numbers = pd.RangeIndex(area.top + header, area.bottom + 1, name="row")
        return pd.DataFrame(columns, index=row_numbers).set_axis(list(headers), axis="columns")

    def resolve_output_path(self, output: FilePath | None, in_place: bool = False) -> Path | None:
        """Return the path to write this workbook to, if any. Raise if it cannot be written."""
        if self._source.is_in_memory and in_place:
            raise SheetmlError(
                "The workbook was not opened by its path, so in_place has no file to write. "
                "Name an output file."
            )
        input_path = Path(devnull) if self._source.is_in_memory else self.path
        path = output_paths.resolve_output_path(input_path, output, in_place)
        if path:
            from sheetml.xlsx.writer import check_suffix

            check_suffix(self.document, path)
            if in_place:
                self._source.check_unchanged(self._revision)
        return path

    def save(self, path: FilePath | None = None, *, in_place: bool = False) -> Path:
        """Write the workbook with a recalculated value in every formula cell."""
        self.load_saved_sheets()
        output_path = self.resolve_output_path(path, in_place)
        if output_path is None:
            raise SheetmlError("Name the file to write, or give in_place=True.")
        self.calculate()
        self.write(output_path)
        return output_path

    def calculate(self) -> None:
        """Recalculate every stale formula. Raise on a circular reference."""
        self.calculator.calculate()
        for cells in self.calculator.unsupported_cells:
            if cells.is_circular:
                raise SheetmlError(f"{cells}.")

    def write(
        self,
        path: Path,
        new_sheets: "Sequence[NewSheet]" = (),
        new_names: Sequence[DefinedName] = (),
    ) -> None:
        """Write the file with `new_sheets` and `new_names`.

        The book itself gets them only if `path` is its own file; see `load_saved_sheets`.
        """
        from sheetml.workflows.save import write_workbook

        parallel.report_progress(f"Writing {path.name}")
        sheets = [*self.added_sheets, *new_sheets]
        document = self._redact_report_sheets({sheet.name for sheet in sheets})
        workbook = replace(document.workbook, names=dict(document.workbook.names))
        for name in new_names:
            workbook.define_name(name)
        replace_file = None
        if self._source.is_same_file(path):
            replace_file = partial(self._source.replace_file, self._revision, bool(new_sheets))
        document = replace(document, workbook=workbook)
        with restrict_writes(self.permissions, replace_file):
            self.save_warnings = write_workbook(document, path, sheets, self.assignments)

    def _redact_report_sheets(self, replaced_sheet_names: set[str]) -> xlsx.Document:
        """Return the document to write: a redacted copy if a Fit or Audit sheet has stale data."""
        if not (self.assignments or self.has_new_rows or self.replaced_constant_areas):
            return self.document
        from sheetml.audit.provenance.generated_sheets import find_generated_sheets

        generated_sheets = find_generated_sheets(self.workbook)
        if all(generated.sheet.name in replaced_sheet_names for generated in generated_sheets):
            return self.document
        from sheetml.reports.sheets.redaction import ReplacedContent, redact_sheets

        book = self.copy()
        generated_sheets = find_generated_sheets(book.workbook)
        content = ReplacedContent(
            book.document,
            book.calculator,
            generated_sheets,
            book.assignments,
            book.has_new_rows,
            book.replaced_constant_areas,
        )
        return self.document if content.is_empty else redact_sheets(content, replaced_sheet_names)

    def __repr__(self) -> str:
        return f"<Book {self.path.name}: {', '.join(self.sheets)}>"


def load(path: WorkbookSource, *, sheet: str | None = None) -> Book:
    """Open an .xlsx or .xlsm file, its bytes, a binary file object or an openpyxl Workbook.

    The file is not held open, and changes only through `save`.
    """
    return Book(path, sheet)


def open_book(book: Book | WorkbookSource, sheet: str | None) -> Book:
    """Return a private book that one call may change: a copy of a `Book`, or a file just read."""
    if not isinstance(book, Book):
        return Book(book, sheet)
    book.load_saved_sheets()
    return book.copy(sheet)


def to_python_value(values: Values) -> Any:
    """Convert one cell to a Python value, and a range to a list of rows."""
    scalars, width = values.to_scalars(), values.shape[1]
    if len(scalars) == 1:
        return scalars[0]
    return [scalars[start : start + width] for start in range(0, len(scalars), width)]
