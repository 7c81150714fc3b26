"""Addresses, typed values and the workbook in memory."""

from sheetml.grid.address import (
    MAX_COLUMNS,
    MAX_ROWS,
    Area,
    Cell,
    format_column,
    parse_column,
    quote_sheet_name,
)
from sheetml.grid.number_formats import NumberFormats
from sheetml.grid.splice import Splice
from sheetml.grid.storage import CellStorage, ColumnStorage, group_indices
from sheetml.grid.values import ERROR_CODES, ERROR_KINDS, ErrorValue, Kind, Scalar, Values
from sheetml.grid.workbook import (
    DefinedName,
    ExcelTable,
    ExternalLink,
    Formula,
    FormulaKind,
    Sheet,
    Workbook,
)

__all__ = [
    "ERROR_CODES",
    "ERROR_KINDS",
    "MAX_COLUMNS",
    "MAX_ROWS",
    "Area",
    "Cell",
    "CellStorage",
    "ColumnStorage",
    "DefinedName",
    "ErrorValue",
    "ExcelTable",
    "ExternalLink",
    "Formula",
    "FormulaKind",
    "Kind",
    "NumberFormats",
    "Scalar",
    "Sheet",
    "Splice",
    "Values",
    "Workbook",
    "format_column",
    "group_indices",
    "parse_column",
    "quote_sheet_name",
]
