"""`fit --data`: replace or extend the data range of a workbook that is not a template."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sheetml.errors import SheetmlError
from sheetml.formatting import format_truncated_list
from sheetml.grid import Area, Values, Workbook
from sheetml.layout import AddressMapping, DataRange, find_data_range, replace_data
from sheetml.optimize import Problem
from sheetml.render import ReportSection
from sheetml.workflows.book import Book

# The data readers are imported only by a fit that has data to read.
if TYPE_CHECKING:
    from sheetml.data import DataSource

_MAX_LISTED_CELLS = 5


@dataclass(frozen=True)
class DataOptions:
    """The keywords of `fit` that supply new data rows."""

    data: DataSource | None = None
    encoding: str | None = None
    append: bool = False
    data_range: str | None = None

    @property
    def path(self) -> Path | None:
        """The data file, or None without `data` and for a table in memory."""
        if self.data is None:
            return None
        from sheetml.data.readers import get_source_path

        return get_source_path(self.data)

    def check_complete(self) -> None:
        """Reject an option that needs `data` if there is none. A batch adds `data` to each task."""
        if self.data is None and (self.append or self.data_range):
            raise SheetmlError("--append and --data-range need --data, the file with the new rows.")
        if self.data is None and self.encoding is not None:
            raise SheetmlError("--encoding needs --data, the text file to decode.")


@dataclass(frozen=True)
class DataReplacement:
    """The result of `replace_book_data`."""

    source_name: str
    is_appended: bool
    original_range: DataRange
    address_mapping: AddressMapping
    read_row_count: int
    used_row_count: int
    warnings: tuple[str, ...]
    encoding: str | None

    def build_sections(self) -> list[ReportSection]:
        original = self.original_range
        record_noun = "columns" if original.is_horizontal else "rows"
        old_data = f"{original.area} ({original.row_count:,} {record_noun})"
        row_noun = "row" if self.used_row_count == 1 else "rows"
        new_data = f"{self.used_row_count:,} {row_noun} from {self.source_name}"
        if self.encoding:
            new_data += f" ({self.encoding})"
        if self.is_appended:
            action = f"Added {new_data} to {old_data}"
        else:
            action = f"Replaced {old_data} with {new_data}"
        summary = f"{action}. The data are now in {self.address_mapping.data_range.area.address}."
        return [ReportSection("Data", notes=[summary, *self.address_mapping.adjustments])]

    def to_dict(self) -> dict[str, Any]:
        return {
            "source": self.source_name,
            "encoding": self.encoding,
            "appended": self.is_appended,
            "replaced": str(self.original_range.area),
            "range": str(self.address_mapping.data_range.area),
            "rows_read": self.read_row_count,
            "rows_used": self.used_row_count,
            "adjustments": list(self.address_mapping.adjustments),
        }

    def relocate_assignments(self, assignments: dict[Area, Values]) -> dict[Area, Values]:
        """Map `assignments` to their new addresses. Those in deleted or resized areas are lost."""
        relocated = {}
        for area, values in assignments.items():
            new_area = self.address_mapping.map_area(area)
            if new_area and new_area.shape == values.shape:
                relocated[new_area] = values
        return relocated


def resolve_data_range(book: Book, problem: Problem, reference: str | None) -> DataRange:
    """Find the data range of `problem`. `reference` is required if the model fits only a part."""
    if problem.objective:
        outputs = [problem.objective.area]
    else:
        outputs = [constraint.left for constraint in problem.constraints]
    named_area = book.resolve_area(reference) if reference else None
    data_range = find_data_range(book.calculator, outputs, problem.areas, named_area)
    if (data_range.following_row_count or data_range.preceding_row_count) and not reference:
        fitted_area = data_range.area
        start, end = fitted_area.get_span(data_range.is_horizontal)
        table_area = fitted_area.with_span(
            data_range.is_horizontal,
            start - data_range.preceding_row_count,
            end + data_range.following_row_count,
        )
        raise SheetmlError(
            f"The model is fitted to {fitted_area}, but the data fill {table_area.address}. Give "
            f"--data-range {fitted_area.address} to change only the fitted part, or --data-range "
            f"{table_area.address} for all."
        )
    return data_range


def replace_book_data(
    book: Book, problem: Problem, options: DataOptions, seed: int
) -> DataReplacement:
    """Write the rows of `options.data` to the data range of `problem`, in the private `book`."""
    from sheetml.data import read_data, reconcile_units
    from sheetml.data.column_matching import get_sheet_units, list_text_headers, match_columns
    from sheetml.workflows.save import check_pivot_tables

    assert options.data is not None
    original = book.workbook
    data_range = resolve_data_range(book, problem, options.data_range)
    text_headers = list_text_headers(original, data_range)
    table = read_data(options.data, None, original.date1904, text_headers, options.encoding)
    table = reconcile_units(table, *get_sheet_units(book.document, original, data_range, table))
    matched = match_columns(original, data_range, table, options.append)

    resized = original.copy()
    mapping = replace_data(resized, data_range, matched.columns)
    book.replace_workbook(resized)
    book.calculator.set_seed(seed)

    outputs = [problem.objective.area] if problem.objective else []
    outputs += [constraint.left for constraint in problem.constraints]
    new_outputs = list(filter(None, map(mapping.map_area, outputs)))
    check_pivot_tables(book.document, book.calculator, new_outputs)
    objective = problem.objective and mapping.map_cell(problem.objective)
    precedents = book.calculator.graph.find_precedents([objective.area] if objective else [])
    model_areas = {block.area for block in precedents}
    replacement = DataReplacement(
        source_name=table.name,
        is_appended=options.append,
        original_range=data_range,
        address_mapping=mapping,
        read_row_count=table.row_count,
        used_row_count=len(matched.row_indices),
        warnings=(
            *matched.warnings,
            *_check_broken_references(original, resized, mapping, model_areas, table.name),
            *_check_irregular_cells(mapping.data_range, model_areas, options.append),
        ),
        encoding=table.encoding,
    )
    book.assignments = replacement.relocate_assignments(book.assignments)
    return replacement


def _check_broken_references(
    original: Workbook,
    resized: Workbook,
    mapping: AddressMapping,
    model_areas: set[Area],
    source_name: str,
) -> list[str]:
    """Warn of each formula that resizing has made #REF!. Raise if it is in `model_areas`."""
    already_broken = {mapping.map_cell(area.first_cell) for area in _find_broken_formulas(original)}
    warnings = []
    for area in _find_broken_formulas(resized):
        if area.first_cell in already_broken:
            continue
        cause = f"The formula in {area} reads a row of data that {source_name} is too short to have"
        if area in model_areas:
            raise SheetmlError(f"{cause}. Change the formula, or give more rows.")
        warnings.append(f"{cause}, and is now #REF!.")
    return warnings


def _find_broken_formulas(workbook: Workbook) -> list[Area]:
    return [
        formula.area
        for sheet in workbook.sheets.values()
        for formula in sheet.formulas
        if "#REF!" in formula.text
    ]


def _check_irregular_cells(
    data_range: DataRange, model_areas: set[Area], append: bool
) -> list[str]:
    """Warn of the cells that break a column's fill. Raise if the model would apply one to new data.

    Such a constant or formula was meant for the row that is being replaced.
    """
    cells = data_range.irregular_cells
    if not cells:
        return []
    addresses = format_truncated_list([cell.address for cell in cells], _MAX_LISTED_CELLS)
    location = f"{addresses} on {cells[0].sheet}"
    row_span = data_range.area.get_span(data_range.is_horizontal)
    columns = (cell.area.with_span(data_range.is_horizontal, *row_span) for cell in cells)
    if not append and any(column.intersect(area) for column in columns for area in model_areas):
        raise SheetmlError(
            f"{location} would apply an old row's own value or formula to a new row. Fill "
            "the column's formula over it, or keep the old rows with --append."
        )
    return [f"{location} did not have the formula of the rows around, and still do not."]
