"""Convert a syntax tree back to formula text, optionally with custom text for some nodes."""

from collections.abc import Callable

from sheetml.formula import syntax_tree
from sheetml.formula.syntax_tree import Expression, ReferenceEdge
from sheetml.grid import MAX_COLUMNS, MAX_ROWS, Scalar, format_column, quote_sheet_name

# Returns the text of a node, or None for the default.
NodeFormatter = Callable[[Expression], str | None]

_TABLE_COLUMN_ESCAPES = {ord(character): f"'{character}" for character in "[]#'"}


def format_formula(
    formula: Expression, row: int = 1, column: int = 1, format_node: NodeFormatter | None = None
) -> str:
    """Format `formula` for the cell at `row` and `column`. `format_node` may override any node."""

    def visit(node: Expression) -> str:
        if format_node and (custom_text := format_node(node)) is not None:
            return custom_text
        match node:
            case syntax_tree.Call(syntax_tree.APPLY, (callee, *callee_arguments)):
                return f"{visit(callee)}({','.join(map(visit, callee_arguments))})"
            case syntax_tree.Call(name, arguments):
                return f"{name}({','.join(map(visit, arguments))})"
            case syntax_tree.UnaryOperation("(", operand):
                return f"({visit(operand)})"
            case syntax_tree.UnaryOperation("%", operand):
                return f"{visit(operand)}%"
            case syntax_tree.UnaryOperation(prefix, operand):
                return prefix + visit(operand)
            case syntax_tree.OperatorChain(operators, operands):
                pairs = zip(("", *operators), operands, strict=True)
                return "".join(operator + visit(operand) for operator, operand in pairs)
        return _format_leaf(node, row, column)

    return visit(formula)


def format_literal(value: Scalar) -> str:
    """Format `value` as a constant in a formula."""
    if isinstance(value, str):
        return '"' + value.replace('"', '""') + '"'
    if isinstance(value, float):
        return repr(value).removesuffix(".0").upper()
    return "" if value is None else str(value).upper()


def _format_leaf(node: Expression, row: int, column: int) -> str:
    match node:
        case syntax_tree.Constant(value):
            return format_literal(value)
        case syntax_tree.ArrayConstant(rows):
            return "{" + ";".join(",".join(map(format_literal, items)) for items in rows) + "}"
        case syntax_tree.Reference(sheet):
            return _format_sheet_prefix(sheet) + _format_reference(node, row, column)
        case syntax_tree.Name(sheet, name):
            return _format_sheet_prefix(sheet) + name
        case syntax_tree.TableReference():
            return _format_table_reference(node)
    assert isinstance(node, syntax_tree.ExternalReference)
    if isinstance(node.target, syntax_tree.Reference):
        return f"{node.text.rpartition('!')[0]}!{_format_reference(node.target, row, column)}"
    return node.text


def _format_sheet_prefix(sheet: str | None) -> str:
    return "" if sheet is None else f"{quote_sheet_name(sheet)}!"


def _format_table_reference(reference: syntax_tree.TableReference) -> str:
    items = [f"[{keyword.title()}]" for keyword in reference.rows]
    columns = [f"[{name.translate(_TABLE_COLUMN_ESCAPES)}]" for name in reference.columns]
    if len(columns) == 1 and not items:
        return reference.table + columns[0]
    if columns:
        items.append(":".join(columns))
    return f"{reference.table}[{','.join(items)}]"


def _format_reference(reference: syntax_tree.Reference, row: int, column: int) -> str:
    top = _format_edge(reference.top, row, MAX_ROWS, str)
    bottom = _format_edge(reference.bottom, row, MAX_ROWS, str)
    left = _format_edge(reference.left, column, MAX_COLUMNS, format_column)
    right = _format_edge(reference.right, column, MAX_COLUMNS, format_column)
    if (top, bottom) == ("$1", f"${MAX_ROWS}"):
        return f"{left}:{right}"
    if (left, right) == ("$A", "$XFD"):
        return f"{top}:{bottom}"
    return left + top if (top, left) == (bottom, right) else f"{left}{top}:{right}{bottom}"


def _format_edge(
    edge: ReferenceEdge, origin: int, max_index: int, format_index: Callable[[int], str]
) -> str:
    if edge.is_relative:
        # As in Excel, a relative reference wraps around the edge of the sheet.
        return format_index((origin + edge.coordinate - 1) % max_index + 1)
    return f"${format_index(edge.coordinate)}"
