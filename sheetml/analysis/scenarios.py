"""The scenarios of a sweep: a grid of values, the rows of a table, or Excel's saved scenarios."""

import re
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from decimal import Decimal
from math import prod

import numpy as np

from sheetml.analysis.cells import find_constant_precedents, name_cells, split_option
from sheetml.data import DataTable
from sheetml.data.table import is_same_header
from sheetml.errors import SheetmlError
from sheetml.functions.results import select_values
from sheetml.grid import Area, Kind, Scalar, Values
from sheetml.layout.hidden_cells import erase_hidden_text
from sheetml.layout.labels import find_captions
from sheetml.workflows.batch.book_function import Port
from sheetml.workflows.book import Book
from sheetml.workflows.cell_assignments import convert_to_scalar, parse_cell_input, to_string_list
from sheetml.xlsx.xml_parsing import decode_xstring

Grid = Mapping[str, Iterable[object] | str] | Iterable[str] | str

# The table must fit on a sheet.
MAX_SCENARIOS = 1_000_000
_GRID_EXAMPLE = "CELL=START:STOP:STEP or CELL=A,B,C, as in B2=0.01:0.1:0.01"
# In `1,000,2,000` the commas are probably thousands separators.
_THOUSANDS_GROUP = re.compile(r"\d,0\d\d(?!\d)")
# STOP is included if it is within this fraction of a step, as 1 is for steps of 0.3333333333.
_STEP_TOLERANCE = Decimal("1e-6")
_MAX_LABELED_CELLS = 2000
_INPUT_KINDS = (Kind.NUMBER, Kind.BOOLEAN, Kind.TEXT)


@dataclass(frozen=True)
class Scenarios:
    """`values` has a row for each scenario and a column for each of `inputs`.

    All cells of an input take its value. A grid has the length of each axis in `grid_shape`, and
    its last input varies fastest. `names` is empty, or has one for each scenario.
    """

    inputs: Sequence[Port]
    values: Values
    grid_shape: tuple[int, ...] = ()
    names: Sequence[Scalar] = ()
    # The result cells of Excel's scenario summary.
    result_references: Sequence[str] = ()

    @property
    def count(self) -> int:
        return self.values.shape[0]

    def expand_to_cells(self) -> Values:
        """Return the (scenarios, input cells) matrix."""
        sizes = [port.area.size for port in self.inputs]
        return self.values[:, np.repeat(np.arange(len(sizes)), sizes)]


def build_grid(book: Book, over: Grid) -> Scenarios:
    """Build the Cartesian product of the values in `over`."""
    if isinstance(over, Mapping):
        axes = list(over.items())
    else:
        axes = [split_option("--over", text, _GRID_EXAMPLE) for text in to_string_list(over)]
    ports = [Port(reference, book.resolve_area(reference)) for reference, _ in axes]
    axis_values = [
        _convert_axis(port, values, book.workbook.date1904)
        for port, (_, values) in zip(ports, axes, strict=True)
    ]
    shape = tuple(values.size for values in axis_values)
    check_scenario_count(prod(shape))
    indices = np.indices(shape).reshape(len(shape), -1, 1)
    columns = [values[index] for values, index in zip(axis_values, indices, strict=True)]
    return Scenarios(ports, Values.concatenate(columns, 1), shape)


def check_scenario_count(count: int, limit: int = MAX_SCENARIOS) -> None:
    if count > limit:
        raise SheetmlError(
            f"The sweep has {count:,} scenarios, and the limit is {limit:,}.",
            "Take larger steps, or fewer inputs.",
        )


def _convert_axis(port: Port, values: Iterable[object] | str, date1904: bool) -> Values:
    if isinstance(values, str):
        return Values.from_scalars(_parse_axis(port.reference, values, date1904))
    if isinstance(values, Sized):
        check_scenario_count(len(values))
    items = list(values) if isinstance(values, Iterable) else [values]
    if not items:
        raise SheetmlError(f"over gives {port.reference} no values.", "Give at least one.")
    return Values.from_scalars(convert_to_scalar(port.area, item, date1904) for item in items)


def _parse_axis(reference: str, text: str, date1904: bool) -> Sequence[Scalar]:
    is_list = "," in text or ":" not in text
    fields = [field.strip() for field in text.split("," if is_list else ":")]
    values = [parse_cell_input(reference, field, date1904) for field in fields]
    has_range_field = is_list and any(field.count(":") > 1 for field in fields)
    if is_list and all(fields) and not has_range_field and not _THOUSANDS_GROUP.search(text):
        return values
    match values:
        case [float(start), float(stop), float(step)] if not is_list:
            return _expand_range(reference, start, stop, step)
    raise SheetmlError(
        f"--over cannot read {text!r} as the values of {reference}.",
        f"Write {_GRID_EXAMPLE}, with a decimal point and no thousands separators.",
    )


def _expand_range(reference: str, start: float, stop: float, step: float) -> list[float]:
    """Use decimal arithmetic, so that the third step of 0.1 is the 0.3 that a user would type."""
    first, last, increment = (Decimal(f"{number:.15g}") for number in (start, stop, step))
    if not increment or (last - first) / increment < 0:
        raise SheetmlError(
            f"Steps of {step:g} do not lead {reference} from {start:g} to {stop:g}.",
            f"Write {_GRID_EXAMPLE}.",
        )
    count = int((last - first) / increment + _STEP_TOLERANCE) + 1
    check_scenario_count(count)
    return [float(first + index * increment) for index in range(count)]


def convert_table(book: Book, table: DataTable, outputs: Sequence[Area]) -> Scenarios:
    """Take each row of `table` as a scenario. An empty field keeps the workbook's value.

    A header is a reference, or the label of a constant that `outputs` depend on. A first column
    that is neither, and is not numeric or is called Scenario, names the scenarios.
    """
    check_scenario_count(table.row_count)
    ports, columns = [], []
    names: list[Scalar] = []
    for index, header in enumerate(table.columns):
        column = table.get_column(header)
        is_name_header = is_same_header(header, "Scenario")
        area = _resolve_header(book, header, outputs)
        if area is None and not index and (is_name_header or not table.is_numeric(header)):
            names = column.to_scalars()
        elif area is None:
            raise SheetmlError(
                f"The column {header!r} of {table.name} names no input of {book.path.name}.",
                "Head it with a cell's address, its defined name or its label.",
            )
        else:
            _check_numeric_column(book, table, header, area)
            ports.append(Port(header, area))
            current = book.calculator.read(area.first_cell.area).reshape(1)
            columns.append(
                select_values(column.dense_kinds == Kind.BLANK, current, column)[:, None]
            )
    if not (ports and table.row_count):
        raise SheetmlError(
            f"{table.name} has no scenario.", "Give a column for each input, and a row of values."
        )
    return Scenarios(ports, Values.concatenate(columns, 1), names=names)


def _check_numeric_column(book: Book, table: DataTable, header: str, area: Area) -> None:
    """Text such as `1O0` in a column of numbers would give errors, or silently count as 0."""
    column = table.get_column(header)
    is_text = column.dense_kinds == Kind.TEXT
    if is_text.any() and isinstance(book.calculator.read(area).item(), float):
        row = int(is_text.argmax())
        text = column[row : row + 1].item()
        raise SheetmlError(
            f"Row {table.line_numbers[row]} of {table.name} has the text {text!r} for {header}, "
            "which is a number in the workbook.",
            "Correct it, or leave the field empty to keep the workbook's value.",
        )


def _resolve_header(book: Book, header: str, outputs: Sequence[Area]) -> Area | None:
    """Resolve a defined name, else a label, else an address. A label such as Q1 is also one."""
    if not book.workbook.find_name(header, book.sheet):
        cells = find_constant_precedents(book.calculator, outputs, _INPUT_KINDS)
        # With more cells, the model reads a table of data, whose cells are not named by labels.
        candidates = cells if len(cells) <= _MAX_LABELED_CELLS else []
        named_cells = name_cells(book, [Port(str(cell), cell.area) for cell in candidates])
        matches = [named.cell for named in named_cells if is_same_header(named.label, header)]
        if not matches:
            # A text cell often has no label, as the text beside it may be another value.
            workbook = erase_hidden_text(book.workbook)
            matches = [
                named.cell
                for named in named_cells
                if not named.label
                and is_same_header(find_captions(workbook, named.cell.area, "left")[0].text, header)
            ]
        if len(matches) > 1:
            raise SheetmlError(
                f"Both {matches[0]} and {matches[1]} have the label {header!r}.",
                "Head the column with the address of one.",
            )
        if matches:
            return matches[0].area
    try:
        return book.resolve_area(header)
    except SheetmlError:
        # The caller decides whether the column names the scenarios.
        return None


def read_saved_scenarios(book: Book) -> Scenarios:
    """Read the scenarios of Excel's Scenario Manager on `book.sheet`, or the only such sheet."""
    elements = {
        name: element
        for name, source in book.document.sheet_sources.items()
        if (element := source.envelope.parse_root().find("{*}scenarios")) is not None
    }
    is_only_sheet = len(elements) == 1 and not book.selected_sheet
    sheet = next(iter(elements)) if is_only_sheet else book.sheet
    if sheet not in elements:
        raise SheetmlError(
            f"The sheet {sheet} of {book.path.name} has no saved scenarios.",
            f"Give --over {_GRID_EXAMPLE}, or --scenarios FILE.",
        )
    book.selected_sheet = sheet
    names: list[Scalar] = []
    rows: list[dict[str, Scalar]] = []
    for scenario in elements[sheet].iterfind("{*}scenario"):
        names.append(decode_xstring(scenario.get("name", "")))
        texts = {
            cell.get("r", ""): decode_xstring(cell.get("val", ""))
            for cell in scenario.iterfind("{*}inputCells")
            if cell.get("deleted") not in ("1", "true")
        }
        date1904 = book.workbook.date1904
        rows.append({key: parse_cell_input(key, text, date1904) for key, text in texts.items()})
    references = list(dict.fromkeys(reference for row in rows for reference in row))
    # A cell that a scenario does not change keeps its current value.
    values = Values.from_scalars(row.get(key, book[key]) for row in rows for key in references)
    return Scenarios(
        [Port(reference, book.resolve_area(reference)) for reference in references],
        values.reshape(len(rows), len(references)),
        names=names,
        result_references=elements[sheet].get("sqref", "").split(),
    )
