"""Positions of references, and dynamic references, whose reads the engine records."""

import re
from functools import partial
from typing import Any

import numpy as np

from sheetml.autodiff import Numbers
from sheetml.functions.broadcasting import ReferenceArray
from sheetml.functions.context import EvaluationContext
from sheetml.functions.parameters import (
    AnyValue,
    ArrayShape,
    Logical,
    Number,
    RawArgument,
    ReferenceArgument,
    ReferencePosition,
    Text,
    Uniform,
)
from sheetml.functions.ranges import FormulaValue, Position, Range, RangeUnion, require_uniform
from sheetml.functions.registry import function
from sheetml.functions.results import (
    SCALAR_SHAPE,
    apply_errors,
    check_size,
    find_first_array_error,
    make_error,
    mask_to_errors,
    set_error_where,
)
from sheetml.functions.scalar_map import vectorize_scalar
from sheetml.grid import MAX_COLUMNS, MAX_ROWS, Cell, FormulaKind, Kind, Values
from sheetml.grid.address import format_column, parse_column, quote_sheet_name

# Groups: the axis, an absolute coordinate, a relative offset.
_R1C1_COORDINATE = re.compile(r"([RC])(?:(\d+)|\[([-+]?\d+)\])?", re.IGNORECASE)
_R1C1_ADDRESS = re.compile(
    r"(?:(?:[RC](?:\d+|\[[-+]?\d+\])?){1,2}(?::(?!$)|$)){1,2}", re.IGNORECASE
)
_A1_CELL = r"\$?([A-Za-z]{1,3})\$?([1-9][0-9]{0,6})"
# Groups: the sheet prefix, then the column and row of the first and of the last cell.
_A1_ADDRESS = re.compile(rf"(.*!)?{_A1_CELL}(?::{_A1_CELL})?")
_LEADING_ZEROS = re.compile(r"((?:^|[!:])\$?[A-Za-z]{0,3}\$?)0+(?=\d+(?::|$))")


def _get_coordinates(start: Position, length: Position, axis: int, is_array_mode: bool) -> Numbers:
    """Return the row (`axis` 0) or column (1) numbers; only `start` outside array mode."""
    start = start + np.zeros(SCALAR_SHAPE)
    if not is_array_mode:
        return start
    require_uniform(np.shape(length))
    offsets = np.arange(length, dtype=float).reshape((1, 1, -1, 1) if axis == 0 else (1, 1, 1, -1))
    check_size(np.broadcast_shapes(start.shape, offsets.shape))
    return start + offsets


@function("ROW", ReferencePosition(default=None), needs_context=True)
def row_(context: EvaluationContext, reference: Range | None) -> Numbers:
    """Return the row numbers of a reference, by default of the formula's own cells."""
    reference = reference or context.caller
    return _get_coordinates(reference.edges[0], reference.height, 0, context.is_array_mode)


@function("COLUMN", ReferencePosition(default=None), needs_context=True)
def column_(context: EvaluationContext, reference: Range | None) -> Numbers:
    """Return the column numbers of a reference, by default of the formula's own cells."""
    reference = reference or context.caller
    return _get_coordinates(reference.edges[1], reference.width, 1, context.is_array_mode)


@function("ROWS", ArrayShape())
def rows_(shape: tuple[Position, Position]) -> Numbers:
    """Return the number of rows in a reference or array."""
    return shape[0]


@function("COLUMNS", ArrayShape())
def columns_(shape: tuple[Position, Position]) -> Numbers:
    """Return the number of columns in a reference or array."""
    return shape[1]


@function("AREAS", RawArgument())
def areas(reference: FormulaValue) -> Values | int:
    """Return the number of areas in a reference."""
    if isinstance(reference, Values):
        return apply_errors(make_error(Kind.VALUE), find_first_array_error(reference))
    return len(reference) if isinstance(reference, RangeUnion) else 1


@function("ANCHORARRAY", ReferenceArgument())
def anchorarray(reference: Range) -> FormulaValue:
    """Return the spill range of an array formula. Excel displays it as `A1#`."""
    sheet = reference.source.workbook.sheets[reference.sheet]
    require_uniform(*map(np.shape, reference.edges))
    anchor = reference.bounds.first_cell
    # Reading the anchor forces its formula to be calculated, which determines the spill range.
    reference.source.read(anchor.area)
    formula = sheet.find_formula(anchor) if reference.is_single_cell else None
    if formula and formula.kind == FormulaKind.FILL:
        return reference
    if formula is None or formula.area.first_cell != anchor:
        return make_error(Kind.REF)
    return Range.from_area(reference.source, formula.area)


@function(
    "OFFSET",
    ReferencePosition(),
    *[Number(is_integer=True, default=0.0)] * 2,
    *[Number(default=None)] * 2,
    skips_empty=True,
)
def offset(
    reference: Range, rows: Numbers, columns: Numbers, height: Numbers, width: Numbers
) -> FormulaValue:
    """Return a reference shifted by given rows and columns, optionally with a new size."""
    sizes = (
        reference.height if height is None else height,
        reference.width if width is None else width,
    )
    if any(np.shape(argument)[2:] not in ((), (1, 1)) for argument in (rows, columns, *sizes)):
        return ReferenceArray(partial(offset, reference), rows, columns, height, width)
    top_left = reference.edges[0] + np.asarray(rows), reference.edges[1] + np.asarray(columns)
    lower_edges, upper_edges = [], []
    is_valid = np.ones(SCALAR_SHAPE, bool)
    for start, size, limit in zip(top_left, sizes, (MAX_ROWS, MAX_COLUMNS), strict=True):
        # A size between 0 and 1 counts as 1, and a negative size extends up or to the left.
        direction = np.asarray(np.sign(size))
        end = start + direction * np.maximum(np.abs(np.asarray(np.trunc(size))) - 1, 0)
        lower, upper = np.minimum(start, end), np.maximum(start, end)
        lower_edges.append(lower)
        upper_edges.append(upper)
        is_valid = is_valid & (lower >= 1) & (upper <= limit) & (direction != 0)
    if not is_valid.any():
        return make_error(Kind.REF)
    # An invalid range takes a valid one's edges as placeholders, so that it adds no precedents.
    edges = [np.broadcast_to(edge, is_valid.shape) for edge in (*lower_edges, *upper_edges)]
    top, left, bottom, right = (
        np.where(is_valid, edge, edge[is_valid][0]).astype(np.intp) for edge in edges
    )
    return reference.with_edges(top, left, bottom, right, mask_to_errors(~is_valid, Kind.REF))


@function("INDIRECT", Text(), Uniform(Logical(default=True)), needs_context=True)
def indirect(context: EvaluationContext, ref_text: Any, is_a1: bool) -> FormulaValue:
    """Return the reference that a text specifies."""
    if ref_text.shape[2:] != (1, 1):
        return ReferenceArray(partial(indirect, context), ref_text, is_a1)
    if not is_a1:
        require_uniform(context.area.shape)
        a1_text = _convert_r1c1_to_a1(ref_text.item(), context.area.first_cell)
        return context.resolve_reference(a1_text)
    if (reference := _parse_same_sheet_addresses(context, ref_text)) is not None:
        return reference
    resolved = {
        text: context.resolve_reference(_LEADING_ZEROS.sub(r"\1", text))
        for text in set(ref_text.flat)
    }
    if len(resolved) == 1:
        return resolved[ref_text.flat[0]]
    ranges = {text: result for text, result in resolved.items() if isinstance(result, Range)}
    if len({(result.sheet, result.errors is None) for result in ranges.values()}) != 1:
        require_uniform(ref_text.shape)
    placeholder = next(iter(ranges.values()))
    edges = np.array([ranges.get(text, placeholder).edges for text in ref_text.flat])
    is_invalid = np.array([text not in ranges for text in ref_text.flat]).reshape(ref_text.shape)
    top, left, bottom, right = edges.T.reshape(4, *ref_text.shape)
    return placeholder.with_edges(top, left, bottom, right, mask_to_errors(is_invalid, Kind.REF))


def _parse_same_sheet_addresses(context: EvaluationContext, texts: Any) -> Range | None:
    """Parse A1 addresses without the formula parser; None unless all are valid and on one sheet.

    This is the fast path for a filled-down INDIRECT.
    """
    addresses = [match.groups("") for match in map(_A1_ADDRESS.fullmatch, texts.flat) if match]
    sheet_prefixes = {groups[0] for groups in addresses}
    if len(addresses) < texts.size or len(sheet_prefixes) > 1:
        return None
    sheet_origin = context.resolve_reference(f"{sheet_prefixes.pop()}A1")
    # Both have shape (address count, 2).
    rows = np.array([(int(start), int(end or start)) for _, _, start, _, end in addresses])
    columns = np.array(
        [(parse_column(start), parse_column(end or start)) for _, start, _, end, _ in addresses]
    )
    if not isinstance(sheet_origin, Range) or rows.max() > MAX_ROWS or columns.max() > MAX_COLUMNS:
        return None
    top, bottom = np.sort(rows).T.reshape(2, *texts.shape)
    left, right = np.sort(columns).T.reshape(2, *texts.shape)
    return sheet_origin.with_edges(top, left, bottom, right)


def _convert_r1c1_to_a1(text: str, origin: Cell) -> str:
    """Convert `text`, with offsets relative to `origin`. Return "" if it is invalid."""
    sheet, separator, address = text.rpartition("!")
    if not _R1C1_ADDRESS.fullmatch(address):
        # A defined name is the same in both notations, whereas an A1 address is invalid in R1C1.
        return "" if re.fullmatch(r"[$A-Za-z]{1,5}\d+(:.*)?", address) else text
    origin_coordinates = {"R": origin.row, "C": origin.column}
    corners = []
    for corner in address.upper().split(":"):
        coordinates = {
            axis: int(absolute) if absolute else origin_coordinates[axis] + int(relative or 0)
            for axis, absolute, relative in _R1C1_COORDINATE.findall(corner)
        }
        if min(coordinates.values()) < 1 or coordinates.get("C", 1) > MAX_COLUMNS:
            return ""
        column_letters = format_column(coordinates["C"]) if "C" in coordinates else ""
        corners.append(column_letters + str(coordinates.get("R", "")))
    return f"{sheet}{separator}{corners[0]}:{corners[-1]}"


@function(
    "ADDRESS",
    Number(is_integer=True),
    Number(is_integer=True),
    Number(is_integer=True, at_least=1, at_most=4, domain_error=Kind.VALUE, default=1.0),
    Logical(default=True),
    Text(default=None),
    skips_empty=True,
)
def address_(
    row_num: Numbers, column_num: Numbers, abs_num: Numbers, is_a1: Numbers, sheet_text: Any
) -> Values:
    """Return the address of a cell as text."""
    row, column, abs_num, is_a1 = map(np.asarray, (row_num, column_num, abs_num, is_a1))
    is_row_absolute, is_column_absolute = _decode_abs_num(abs_num)
    is_valid = np.ones(SCALAR_SHAPE, bool)
    for coordinate, is_absolute, limit in (
        (row, is_row_absolute, MAX_ROWS),
        (column, is_column_absolute, MAX_COLUMNS),
    ):
        # A relative R1C1 coordinate is an offset, which may be 0 or negative.
        is_on_sheet = (coordinate >= 1) & (coordinate <= limit)
        is_valid = is_valid & np.where(is_a1 | is_absolute, is_on_sheet, np.abs(coordinate) < limit)
    row, column = (np.where(is_valid, number, 1).astype(np.intp) for number in (row, column))
    texts = _format_address(row, column, abs_num, is_a1, sheet_text)
    return set_error_where(~is_valid, Kind.VALUE, texts)


def _decode_abs_num(abs_num: Numbers) -> tuple[Numbers, Numbers]:
    """Return whether the row and the column are absolute. 1 to 4 mean $A$1, A$1, $A1 and A1."""
    return abs_num < 3, abs_num % 2 == 1


@vectorize_scalar
def _format_address(row: int, column: int, abs_num: float, is_a1: bool, sheet: str | None) -> str:
    is_row_absolute, is_column_absolute = _decode_abs_num(abs_num)
    prefix = "" if sheet is None else f"{sheet and quote_sheet_name(sheet)}!"
    if is_a1:
        row_sign = "$" if is_row_absolute else ""
        column_sign = "$" if is_column_absolute else ""
        return f"{prefix}{column_sign}{format_column(column)}{row_sign}{row}"
    row_text = _format_r1c1_coordinate(row, is_row_absolute)
    column_text = _format_r1c1_coordinate(column, is_column_absolute)
    return f"{prefix}R{row_text}C{column_text}"


def _format_r1c1_coordinate(coordinate: int, is_absolute: bool) -> str:
    if is_absolute:
        return str(coordinate)
    return f"[{coordinate}]" if coordinate else ""


@function("HYPERLINK", AnyValue(), AnyValue(default=None))
def hyperlink(link_location: Values, friendly_name: Values | None) -> Values:
    """Return a link's display text, or else its location. Nothing is fetched."""
    return friendly_name or link_location
