"""Resolve a reference, a defined name or a table column without evaluating any formula."""

from sheetml.engine.references import resolve_name, resolve_sheet_names, resolve_table_reference
from sheetml.formula import syntax_tree
from sheetml.formula.syntax_tree import Expression
from sheetml.grid import Area, Workbook


def resolve_static_reference(
    workbook: Workbook, node: Expression | None, formula_area: Area
) -> tuple[syntax_tree.Reference, str] | None:
    """Return the reference that `node` denotes in `formula_area`, and the first sheet it reads."""
    if isinstance(node, syntax_tree.Name):
        node = resolve_name(workbook, node, formula_area.sheet)
    if isinstance(node, syntax_tree.TableReference):
        node = resolve_table_reference(workbook, node, formula_area)
    if isinstance(node, syntax_tree.Reference):
        for sheet in resolve_sheet_names(workbook, node.sheet, formula_area.sheet):
            return node, sheet
    return None
