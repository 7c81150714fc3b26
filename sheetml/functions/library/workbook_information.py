"""Functions that report on the workbook's formulas, sheets and cells."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from sheetml.array_types import Index
from sheetml.autodiff import Numbers
from sheetml.formula import translate_formula
from sheetml.functions.context import EvaluationContext
from sheetml.functions.errors import UnsupportedError
from sheetml.functions.kernels.indexing import gather_cells
from sheetml.functions.parameters import (
    RawArgument,
    ReferenceArgument,
    ReferencePosition,
    Text,
    Uniform,
)
from sheetml.functions.ranges import FormulaValue, Range, RangeUnion, require_uniform
from sheetml.functions.registry import function
from sheetml.functions.results import (
    SCALAR_SHAPE,
    apply_errors,
    find_first_array_error,
    make_error,
    set_error_where,
)
from sheetml.functions.scalar_map import vectorize_scalar
from sheetml.grid import Formula, FormulaKind, Kind, Values, format_column

# Group 1 matches a string literal, which must be preserved.
_STORAGE_PREFIX = re.compile(r'("[^"]*")|_xl(?:fn|ws|pm|op|eta)\.')
_SPILL_REFERENCE = re.compile(r"_xlfn\.ANCHORARRAY\(([^()]*)\)")
# These depend on a cell's format, or on the name under which Excel opened the file.
_UNSUPPORTED_INFO_TYPES = (
    "address",
    "color",
    "filename",
    "format",
    "parentheses",
    "prefix",
    "protect",
    "width",
)


def _get_top_left(reference: Range) -> Iterator[Index]:
    """Yield the row, then the column, of each range's first cell, as 4-D arrays."""
    return (edge + np.zeros(SCALAR_SHAPE, int) for edge in reference.edges[:2])


def _map_formulas(reference: Range, describe: Callable[[Formula, int, int], Any]) -> Any:
    """Call `describe(formula, row, column)` for each range's first cell; None without a formula."""
    rows, columns = np.broadcast_arrays(*_get_top_left(reference))
    results = np.full(rows.shape, None)
    for formula in reference.source.workbook.sheets[reference.sheet].formulas:
        if formula.area.intersect(reference.bounds):
            _, top, left, bottom, right = formula.area
            is_inside = (rows >= top) & (rows <= bottom) & (columns >= left) & (columns <= right)
            cells = zip(rows[is_inside].tolist(), columns[is_inside].tolist(), strict=True)
            results[is_inside] = [describe(formula, row, column) for row, column in cells]
    return results


@function("ISFORMULA", ReferencePosition())
def isformula(reference: Range) -> Numbers:
    """Return whether a cell contains a formula."""
    return _map_formulas(reference, lambda *_: True).astype(bool)


@function("FORMULATEXT", ReferencePosition())
def formulatext(reference: Range) -> Values:
    """Return a cell's formula as text."""
    texts = _map_formulas(reference, _format_as_in_formula_bar)
    return set_error_where(~texts.astype(bool), Kind.NA, texts)


def _format_as_in_formula_bar(formula: Formula, row: int, column: int) -> str:
    text = _STORAGE_PREFIX.sub(r"\1", _SPILL_REFERENCE.sub(r"\1#", formula.text))
    if formula.kind != FormulaKind.FILL:
        return f"={text}" if formula.is_dynamic_array else f"{{={text}}}"
    return "=" + translate_formula(text, row - formula.origin.row, column - formula.origin.column)


def _get_sheet_number(context: EvaluationContext, name: str) -> Values | int:
    workbook = context.source.workbook
    sheet = workbook.find_sheet(name)
    return list(workbook.sheets).index(sheet.name) + 1 if sheet else make_error(Kind.NA)


@function("SHEET", RawArgument(default=None), needs_context=True)
def sheet_(context: EvaluationContext, value: FormulaValue | None) -> Values | int:
    """Return the number of a named or referenced sheet, by default the formula's own."""
    if isinstance(value, Values):
        require_uniform(value.shape)
        name = value.item()
        if isinstance(name, str):
            return _get_sheet_number(context, name)
        return apply_errors(make_error(Kind.NA), find_first_array_error(value))
    reference = value[0] if isinstance(value, RangeUnion) else value or context.caller
    return _get_sheet_number(context, reference.sheet)


@function("SHEETS", RawArgument(default=None), needs_context=True)
def sheets(context: EvaluationContext, reference: FormulaValue | None) -> Values | int:
    """Return the number of sheets in a reference, by default in the workbook."""
    if isinstance(reference, Values):
        return apply_errors(make_error(Kind.NA), find_first_array_error(reference))
    if reference is None:
        return len(context.source.workbook.sheets)
    return len({area.sheet for area in reference}) if isinstance(reference, RangeUnion) else 1


@function("CELL", Uniform(Text()), ReferenceArgument(), needs_context=True)
def cell(context: EvaluationContext, info_type: str, reference: Range) -> Values | Numbers:
    """Return the "address", "row", "col", "contents" or "type" of a reference's first cell."""
    match info_type.lower():
        # The address of a cell on another sheet includes the file name.
        case "address" if reference.sheet == context.area.sheet:
            return _format_absolute_address(*_get_top_left(reference))
        case "row":
            return reference.edges[0]
        case "col":
            return reference.edges[1]
        case "contents":
            return gather_cells(reference, 0, 0, Kind.REF)
        case "type":
            kinds = gather_cells(reference, 0, 0, Kind.REF).dense_kinds
            return np.select([kinds == Kind.BLANK, kinds == Kind.TEXT], ["b", "l"], "v")
    if info_type.lower() in _UNSUPPORTED_INFO_TYPES:
        raise UnsupportedError(f'CELL("{info_type}")')
    return make_error(Kind.VALUE)


@vectorize_scalar
def _format_absolute_address(row: int, column: int) -> str:
    return f"${format_column(column)}${row}"
