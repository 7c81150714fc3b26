"""Resolve A1 references, table references and defined names to cells."""

from functools import lru_cache, reduce

import numpy as np

from sheetml.errors import SheetmlError
from sheetml.formula import FormulaSyntaxError, parse_formula, syntax_tree
from sheetml.formula.syntax_tree import Expression, ReferenceEdge
from sheetml.functions import FormulaValue, Range, RangeUnion, SingleCellRange
from sheetml.functions.cell_source import CellSource
from sheetml.functions.ranges import Position, make_positions
from sheetml.functions.results import make_error, merge_errors
from sheetml.grid import (
    MAX_COLUMNS,
    MAX_ROWS,
    Area,
    DefinedName,
    ExcelTable,
    Formula,
    Kind,
    Values,
    Workbook,
)

# Range, intersection and union.
REFERENCE_OPERATORS = (":", " ", ",")
# A longer chain of names that refer to names is taken to be a cycle.
MAX_NAME_DEPTH = 50
_EMPTY_SPAN = (1, 0)


@lru_cache(maxsize=4096)
def parse_definition(name: DefinedName) -> Expression:
    return parse_formula(name.text)


def resolve_name(
    workbook: Workbook, name: syntax_tree.Name, formula_sheet: str
) -> Expression | None:
    """Find the definition of `name`, or the table of that name, in the scope of `formula_sheet`."""
    sheet = workbook.find_sheet(name.sheet or formula_sheet)
    if defined_name := workbook.find_name(name.name, sheet.name if sheet else None):
        return parse_definition(defined_name)
    if name.name.lower() in workbook.tables:
        return syntax_tree.TableReference(name.name, (), ())
    return None


def resolve_sheet_names(workbook: Workbook, prefix: str | None, formula_sheet: str) -> list[str]:
    """Resolve the sheet `prefix` of a reference: no sheet if unknown, and several for `Jan:Dec`."""
    if prefix is None:
        return [formula_sheet]
    ends = [workbook.find_sheet(name) for name in prefix.split(":")]
    if len(ends) == 1:
        return [ends[0].name] if ends[0] else []
    if None in ends:
        return []
    indices = [index for index, sheet in enumerate(workbook.sheets.values()) if sheet in ends]
    return list(workbook.sheets)[indices[0] : indices[-1] + 1]


def _compute_edge_span(edge: ReferenceEdge, first: int, last: int, limit: int) -> tuple[int, int]:
    """Compute the coordinate of `edge` from a block's `first` and `last` row or column.

    Relative references in names wrap around at `limit`, the size of the sheet.
    """
    if not edge.is_relative:
        return edge.coordinate, edge.coordinate
    start = (first + edge.coordinate - 1) % limit + 1
    return start, min(limit, start + last - first)


def _compute_edge_spans(reference: syntax_tree.Reference, area: Area) -> list[tuple[int, int]]:
    return [
        _compute_edge_span(reference.top, area.top, area.bottom, MAX_ROWS),
        _compute_edge_span(reference.left, area.left, area.right, MAX_COLUMNS),
        _compute_edge_span(reference.bottom, area.top, area.bottom, MAX_ROWS),
        _compute_edge_span(reference.right, area.left, area.right, MAX_COLUMNS),
    ]


def compute_reference_bounds(reference: syntax_tree.Reference, sheet: str, area: Area) -> Area:
    """Compute the bounding box on `sheet` of what `reference` covers from the cells of `area`."""
    top_span, left_span, bottom_span, right_span = _compute_edge_spans(reference, area)
    rows, columns = (*top_span, *bottom_span), (*left_span, *right_span)
    return Area(sheet, min(rows), min(columns), max(rows), max(columns))


def resolve_reference(
    source: CellSource, reference: syntax_tree.Reference, area: Area
) -> FormulaValue:
    """Resolve `reference` for each cell of `area`. An unknown sheet gives #REF!."""
    ranges = [
        _create_range(source, reference, sheet, area)
        for sheet in resolve_sheet_names(source.workbook, reference.sheet, area.sheet)
    ]
    if len(ranges) == 1:
        return ranges[0]
    return RangeUnion(ranges) if ranges else make_error(Kind.REF)


def _create_range(
    source: CellSource, reference: syntax_tree.Reference, sheet: str, area: Area
) -> Range:
    if reference.top == reference.bottom and reference.left == reference.right:
        return SingleCellRange(source, compute_reference_bounds(reference, sheet, area))
    top_span, left_span, bottom_span, right_span = _compute_edge_spans(reference, area)
    top, bottom = _sort_edges(make_positions(*top_span, 0), make_positions(*bottom_span, 0))
    left, right = _sort_edges(make_positions(*left_span, 1), make_positions(*right_span, 1))
    return Range(source, sheet, (top, left, bottom, right))


def _sort_edges(start: Position, end: Position) -> tuple[Position, Position]:
    if isinstance(start, int) and isinstance(end, int):
        return min(start, end), max(start, end)
    return np.minimum(start, end), np.maximum(start, end)


def resolve_table_reference(
    workbook: Workbook, reference: syntax_tree.TableReference, area: Area
) -> Expression:
    """Convert the structured `reference` in the cells `area` to an A1 reference, or to #REF!."""
    table = _find_table(workbook, reference, area)
    column_names = [column.lower() for column in table.columns] if table else []
    if table is None or any(column.lower() not in column_names for column in reference.columns):
        return syntax_tree.Constant(make_error(Kind.REF).item())
    sheet, top, left, bottom, right = table.area
    if columns := [left + column_names.index(column.lower()) for column in reference.columns]:
        left, right = min(columns), max(columns)
    data_top, data_bottom = top + table.header_row_count, bottom - table.totals_row_count

    def create_reference(first_row: int, last_row: int, is_relative: bool = False) -> Expression:
        return syntax_tree.Reference(
            sheet,
            ReferenceEdge(first_row, is_relative),
            ReferenceEdge(left, False),
            ReferenceEdge(last_row, is_relative),
            ReferenceEdge(right, False),
        )

    if "#this row" in reference.rows:
        if data_top <= area.top and area.bottom <= bottom:
            return create_reference(0, 0, is_relative=True)
        # Implicit intersection gives #VALUE! for the cells above or below the table.
        return syntax_tree.UnaryOperation("@", create_reference(data_top, bottom))
    row_spans = {
        "#all": (top, bottom),
        "#headers": (top, data_top - 1),
        "#data": (data_top, data_bottom),
        "#totals": (data_bottom + 1, bottom),
    }
    spans = [row_spans.get(specifier, _EMPTY_SPAN) for specifier in reference.rows or ["#data"]]
    top, bottom = min(span[0] for span in spans), max(span[1] for span in spans)
    if top > bottom:
        return syntax_tree.Constant(make_error(Kind.REF).item())
    return create_reference(top, bottom)


def _find_table(
    workbook: Workbook, reference: syntax_tree.TableReference, area: Area
) -> ExcelTable | None:
    """Find the table that `reference` names or, if it names none, the one around `area`."""
    if reference.table:
        return workbook.tables.get(reference.table.lower())
    return next(
        (table for table in workbook.tables.values() if table.area.contains(area.first_cell)), None
    )


def get_data_table_inputs(formula: Formula) -> tuple[Area | None, Area | None]:
    """Get the row input cell and the column input cell of a data table."""
    match parse_formula(formula.text or "TABLE(,)"):
        case syntax_tree.Call(_, (row_argument, column_argument)):
            anchor = Area(formula.area.sheet, 1, 1, 1, 1)
            row_input, column_input = (
                compute_reference_bounds(argument, anchor.sheet, anchor)
                if isinstance(argument, syntax_tree.Reference)
                else None
                for argument in (row_argument, column_argument)
            )
            return row_input, column_input
    return None, None


def apply_reference_operator(
    operator: str, left_operand: FormulaValue, right_operand: FormulaValue
) -> FormulaValue:
    """Apply one of the `REFERENCE_OPERATORS`. An empty intersection gives #NULL!."""
    ranges: list[Range] = []
    for operand in (left_operand, right_operand):
        if isinstance(operand, Values):
            return operand if (operand.dense_kinds >= Kind.ERROR).all() else make_error(Kind.VALUE)
        if isinstance(operand, RangeUnion):
            ranges += operand
        elif isinstance(operand, Range):
            ranges.append(operand)
    if operator == ",":
        return RangeUnion(ranges)
    sheets = {(cells.source.workbook, cells.sheet) for cells in ranges}
    if len(sheets) > 1 or (operator == " " and len(ranges) > 2):
        return make_error(Kind.VALUE)
    tops, lefts, bottoms, rights = zip(*(cells.edges for cells in ranges), strict=True)
    select_start, select_end = (
        (np.minimum, np.maximum) if operator == ":" else (np.maximum, np.minimum)
    )
    top, left = reduce(select_start, tops), reduce(select_start, lefts)
    bottom, right = reduce(select_end, bottoms), reduce(select_end, rights)
    is_empty = np.zeros((1, 1, 1, 1), np.uint8) + ((top > bottom) | (left > right))
    null_errors = is_empty * np.uint8(Kind.NULL) if is_empty.any() else None
    errors = merge_errors([*(cells.errors for cells in ranges), null_errors])
    return ranges[0].with_edges(top, left, np.maximum(top, bottom), np.maximum(left, right), errors)


def parse_areas(workbook: Workbook, text: str, sheet: str) -> list[Area]:
    """Parse `L2`, `'My sheet'!B2:G2`, a name, or a list of those. `sheet` is the default sheet."""
    try:
        return _collect_areas(workbook, parse_formula(text.strip().removeprefix("=")), text, sheet)
    except FormulaSyntaxError:
        raise SheetmlError(
            f"{text!r} is not a cell, a range or a name for one in this workbook. "
            "Write it as in Excel, such as B2, B2:G2 or 'My sheet'!B2."
        ) from None


def _collect_areas(
    workbook: Workbook, expression: Expression | None, text: str, sheet: str, depth: int = 0
) -> list[Area]:
    # As a recursive closure, this would keep `workbook` alive in a reference cycle.
    anchor = Area(sheet, 1, 1, 1, 1)
    children: list[Expression | None]
    match expression:
        case syntax_tree.Reference(prefix):
            if sheets := resolve_sheet_names(workbook, prefix, sheet):
                return [compute_reference_bounds(expression, name, anchor) for name in sheets]
            names = ", ".join(workbook.sheets)
            raise SheetmlError(f"{text}: there is no sheet {prefix!r}. The sheets are {names}.")
        case syntax_tree.Name() if depth < MAX_NAME_DEPTH:
            children, depth = [resolve_name(workbook, expression, sheet)], depth + 1
        case syntax_tree.TableReference():
            children = [resolve_table_reference(workbook, expression, anchor)]
        case syntax_tree.UnaryOperation("(", operand):
            children = [operand]
        case syntax_tree.OperatorChain((",", *_), operands):
            children = list(operands)
        case _:
            raise FormulaSyntaxError(f"{text!r} is not a reference")
    return [
        area for child in children for area in _collect_areas(workbook, child, text, sheet, depth)
    ]
