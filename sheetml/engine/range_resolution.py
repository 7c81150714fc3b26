"""Resolve a range from a user or a Solver model, which may be dynamic, as with OFFSET."""

from sheetml.engine.calculator import Calculator
from sheetml.engine.evaluator import evaluate_array
from sheetml.engine.references import parse_areas
from sheetml.errors import SheetmlError
from sheetml.formula import FormulaSyntaxError, parse_formula, syntax_tree
from sheetml.formula.syntax_tree import Expression
from sheetml.functions import UnsupportedError
from sheetml.grid import Area, Workbook


def resolve_areas(workbook: Workbook, text: str, sheet: str) -> list[Area]:
    """Resolve `text` as `parse_areas` does. A dynamic range is evaluated once, as in Solver."""
    try:
        return parse_areas(workbook, text, sheet)
    except SheetmlError:
        if areas := _evaluate_areas(workbook, text, sheet):
            return areas
        raise


def _evaluate_areas(workbook: Workbook, text: str, sheet: str) -> list[Area]:
    """Evaluate `text` as a union of references. Return no areas if it is anything else."""
    # Calculating the workbook itself would invalidate the state of its own calculator.
    calculator, anchor = Calculator(workbook.copy()), Area(sheet, 1, 1, 1, 1)
    areas = []
    try:
        union = parse_formula(f"({text.strip().removeprefix('=')})")
        calculator.calculate()
        for reference in _flatten_union(union):
            calls = (syntax_tree.Call(name, (reference,)) for name in ("SHEET", "ROW", "COLUMN"))
            sheets, rows, columns = (
                evaluate_array(calculator.store, call, anchor, fit_to_area=False) for call in calls
            )
            if sheets.dense_kinds.any() or rows.dense_kinds.any() or columns.dense_kinds.any():
                return []
            sheet_name = list(workbook.sheets)[int(sheets.numbers.flat[0]) - 1]
            top, bottom = int(rows.numbers.min()), int(rows.numbers.max())
            left, right = int(columns.numbers.min()), int(columns.numbers.max())
            areas.append(Area(sheet_name, top, left, bottom, right))
    except FormulaSyntaxError, UnsupportedError:
        return []
    return areas


def _flatten_union(expression: Expression) -> list[Expression]:
    match expression:
        case syntax_tree.UnaryOperation("(", _) | syntax_tree.OperatorChain((",", *_), _):
            children = syntax_tree.get_children(expression)
            return [operand for child in children for operand in _flatten_union(child)]
    return [expression]
