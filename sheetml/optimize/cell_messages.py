"""Cells, and the origins of their error values, as messages name them."""

from collections.abc import Iterable

from sheetml.engine import Calculator, find_error_origin
from sheetml.formatting import MAX_LISTED_ITEMS, format_list
from sheetml.grid import Cell, ErrorValue, Scalar, Workbook
from sheetml.layout import find_label
from sheetml.optimize.problem import Problem


def describe_cell(workbook: Workbook, cell: Cell) -> str:
    label = find_label(workbook, cell)
    return f"{cell} ({label})" if label else str(cell)


def describe_variables(workbook: Workbook, problem: Problem, indices: Iterable[int]) -> str:
    cells = [problem.cells[index] for index in indices]
    names = [describe_cell(workbook, cell) for cell in cells[:MAX_LISTED_ITEMS]]
    return format_list(names, total_count=len(cells))


def _format_scalar(value: Scalar) -> str:
    if value is None:
        return "blank"
    if isinstance(value, float):
        return f"{value:.10g}"
    return f'"{value}"' if isinstance(value, str) else str(value).upper()


def describe_error_origin(calculator: Calculator, cell: Cell, circumstance: str) -> str:
    """Say that `cell` is an error value, or not a number, and where that begins."""
    value = calculator.read(cell.area).item()
    if not isinstance(value, ErrorValue):
        return f"{cell} is {_format_scalar(value)} {circumstance}, which is not a number."
    origin = find_error_origin(calculator, cell)
    origin_name = describe_cell(calculator.workbook, origin.cell)
    message = f"{cell} is {value} {circumstance}. It begins in {origin_name}"
    if not origin.formula:
        return f"{message}, which holds that error."
    inputs = [
        f"{source.address if source.sheet == origin.cell.sheet else source} = "
        + _format_scalar(source_value)
        for source, source_value in origin.inputs.items()
    ]
    cause = f"has {format_list(inputs)}" if inputs else "gives it"
    return f"{message}, where ={origin.formula} {cause}."
