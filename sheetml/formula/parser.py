"""A precedence-climbing parser for formulas.

As in Excel, a sign binds tighter than ^, which is left-associative.
"""

import math
import re

from sheetml.formula import syntax_tree
from sheetml.formula.syntax_tree import (
    Call,
    Constant,
    Expression,
    OperatorChain,
    ReferenceEdge,
    UnaryOperation,
)
from sheetml.formula.tokenizer import FormulaSyntaxError, tokenize, unquote_sheet
from sheetml.grid import MAX_COLUMNS, MAX_ROWS, ErrorValue, Scalar, parse_column

# Excel allows 64 levels of functions; this leaves room for parentheses between them.
MAX_NESTING = 150

_PREFIX_PRECEDENCE = 7
_PRECEDENCE = {"&": 2, "+": 3, "-": 3, "*": 4, "/": 4, "^": 5, "%": 6, " ": 8, ":": 9}
_PRECEDENCE |= dict.fromkeys(["=", "<>", "<", "<=", ">", ">="], 1)
_CORNER = re.compile(r"(\$?)([A-Za-z]*)(\$?)([0-9]*)")
_FILE_PREFIX = re.compile(r"^(?:_XLFN\.|_XLWS\.)+")
_TABLE_COLUMN = r"(?:\[(?!#)(?:'.|[^\[\]'])+\]|(?![#\s])(?:'.|[^\[\]',:])++)"
_TABLE_KEYWORD = r"\[#[^\[\]]+\]"
_TABLE_ITEM = f"{_TABLE_KEYWORD}|{_TABLE_COLUMN}"
_TABLE_SPECIFIER = re.compile(
    rf"\s*(?:{_TABLE_KEYWORD}\s*,\s*)*"
    rf"(?:{_TABLE_KEYWORD}|{_TABLE_COLUMN}(?:\s*:\s*{_TABLE_COLUMN})?)\s*"
)
# A space between tokens of these kinds is the intersection operator.
_REFERENCE_END_KINDS = {"area", "name", "table", ")"}
_REFERENCE_START_KINDS = {"area", "name", "table", "function", "("}


def parse_formula(text: str, row: int = 1, column: int = 1) -> Expression:
    """Parse `text`, which has no `=`, as the formula of the cell at `row` and `column`.

    A defined name is stored relative to A1, and may be a union without parentheses.
    """
    parser = _Parser(text, row, column)
    expression = parser.parse_union()
    parser.expect("end")
    return expression


class _Parser:
    def __init__(self, text: str, row: int, column: int) -> None:
        self.row, self.column = row, column
        self.position = self.depth = 0
        # The kind of each token: the name of its group in the tokenizer, or the operator itself.
        self.kinds: list[str] = []
        self.tokens: list[re.Match[str]] = []
        is_intersection_pending = False
        for token in tokenize(text):
            kind = token[0] if token.lastgroup == "operator" else str(token.lastgroup)
            if kind == "space":
                is_intersection_pending = (
                    bool(self.kinds) and self.kinds[-1] in _REFERENCE_END_KINDS
                )
                continue
            if is_intersection_pending and kind in _REFERENCE_START_KINDS:
                self.kinds.append(" ")
                self.tokens.append(token)
            is_intersection_pending = False
            self.kinds.append(kind)
            self.tokens.append(token)
        self.kinds.append("end")

    def accept(self, kind: str) -> bool:
        """Consume the next token if it is of `kind`, and return whether it was."""
        if self.kinds[self.position] != kind:
            return False
        self.position += 1
        return True

    def expect(self, kind: str) -> None:
        if not self.accept(kind):
            raise self.build_unexpected_token_error()

    def build_unexpected_token_error(self) -> FormulaSyntaxError:
        if self.kinds[self.position] == "end":
            return FormulaSyntaxError("it ends too early")
        return FormulaSyntaxError(f"{self.tokens[self.position][0]!r} is unexpected")

    def parse_union(self) -> Expression:
        operands = [self.parse_expression()]
        while self.accept(","):
            operands.append(self.parse_expression())
        if len(operands) == 1:
            return operands[0]
        return OperatorChain((",",) * (len(operands) - 1), tuple(operands))

    def parse_expression(self, outer_precedence: int = 0) -> Expression:
        """Parse operands that are joined by operators above `outer_precedence`."""
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise FormulaSyntaxError(f"it is nested more than {MAX_NESTING} levels deep")
        left = self.parse_operand()
        while (precedence := _PRECEDENCE.get(self.kinds[self.position], 0)) > outer_precedence:
            if self.accept("%"):
                left = UnaryOperation("%", left)
                continue
            operators, operands = [], [left]
            while _PRECEDENCE.get(self.kinds[self.position]) == precedence:
                operators.append(self.kinds[self.position])
                self.position += 1
                operands.append(self.parse_expression(precedence))
            left = OperatorChain(tuple(operators), tuple(operands))
        self.depth -= 1
        return left

    def parse_operand(self) -> Expression:
        kind = self.kinds[self.position]
        if kind in ("-", "+", "@"):
            self.position += 1
            return UnaryOperation(kind, self.parse_expression(_PREFIX_PRECEDENCE))
        if self.accept("("):
            inner = self.parse_union()
            self.expect(")")
            return self.parse_postfix(UnaryOperation("(", inner))
        if self.accept("{"):
            return self.parse_array_constant()
        if self.accept("function"):
            token = self.tokens[self.position - 1]
            if token["sheet"]:
                callee = self.parse_leaf("function", token)
                return self.parse_postfix(
                    Call(syntax_tree.APPLY, (callee, *self.parse_arguments()))
                )
            name = _FILE_PREFIX.sub("", token["function"].upper())
            return self.parse_postfix(Call(name, self.parse_arguments()))
        if kind not in ("area", "number", "text", "error", "name", "table"):
            raise self.build_unexpected_token_error()
        self.position += 1
        leaf = self.parse_leaf(kind, self.tokens[self.position - 1])
        return leaf if isinstance(leaf, Constant) else self.parse_postfix(leaf)

    def parse_postfix(self, operand: Expression) -> Expression:
        """Parse any calls of `operand`, and the spill operator `#`."""
        while self.accept("("):
            operand = Call(syntax_tree.APPLY, (operand, *self.parse_arguments()))
        return Call("ANCHORARRAY", (operand,)) if self.accept("spill") else operand

    def parse_arguments(self) -> tuple[Expression, ...]:
        arguments: list[Expression] = []
        while not self.accept(")"):
            if arguments:
                self.expect(",")
            is_empty = self.kinds[self.position] in (",", ")")
            arguments.append(Constant(None) if is_empty else self.parse_expression())
        return tuple(arguments)

    def parse_array_constant(self) -> Expression:
        rows = [[self.parse_array_element()]]
        while not self.accept("}"):
            if self.accept(";"):
                rows.append([])
            else:
                self.expect(",")
            rows[-1].append(self.parse_array_element())
        if len({len(row) for row in rows}) > 1:
            raise FormulaSyntaxError("the rows of its array constant differ in length")
        return syntax_tree.ArrayConstant(tuple(map(tuple, rows)))

    def parse_array_element(self) -> Scalar:
        match self.parse_operand():
            case Constant(value):
                return value
            case UnaryOperation("-" | "+" as sign, Constant(float(number))):
                return -number if sign == "-" else number
        raise FormulaSyntaxError("an element of its array constant is not a constant")

    def parse_leaf(self, kind: str, token: re.Match[str]) -> Expression:
        text, sheet = token[kind], token["sheet"]
        if kind == "number":
            if math.isinf(float(text)):
                raise FormulaSyntaxError(f"{text} is too large a number")
            return Constant(float(text))
        if kind == "text":
            return Constant(text[1:-1].replace('""', '"'))
        if kind == "error" or sheet == "#REF":
            return Constant(ErrorValue(text.upper() if kind == "error" else "#REF!"))
        if sheet is not None:
            sheet = unquote_sheet(sheet) or None
            if sheet and "[" in sheet:
                workbook, _, sheet = sheet.partition("[")[2].rpartition("]")
                target = self.parse_target(kind, sheet or None, text)
                return syntax_tree.ExternalReference(token[0], workbook, target)
        return self.parse_target(kind, sheet, text)

    def parse_target(self, kind: str, sheet: str | None, text: str) -> Expression:
        """Parse what follows the optional sheet name: a range, a table reference or a name."""
        if kind == "area":
            return self.parse_reference(sheet, text)
        if kind == "table":
            return parse_table_reference(text)
        if sheet is None and text.upper() in ("TRUE", "FALSE"):
            return Constant(text.upper() == "TRUE")
        return syntax_tree.Name(sheet, text)

    def parse_reference(self, sheet: str | None, text: str) -> Expression:
        first_corner, _, last_corner = text.partition(":")
        bottom, right = top, left = self.parse_corner(first_corner, 1, 1)
        if last_corner:
            bottom, right = self.parse_corner(last_corner, MAX_ROWS, MAX_COLUMNS)
        for edge in (top, bottom):
            row = self.row + edge.coordinate if edge.is_relative else edge.coordinate
            if row > MAX_ROWS:
                # Excel reads an address beyond the last row as a defined name.
                return syntax_tree.Name(sheet, text)
        return syntax_tree.Reference(sheet, top, left, bottom, right)

    def parse_corner(
        self, text: str, default_row: int, default_column: int
    ) -> tuple[ReferenceEdge, ReferenceEdge]:
        """Parse a corner into its row and column. The defaults apply to `A:A` and `1:1`."""
        leading_dollar, letters, inner_dollar, digits = _CORNER.findall(text)[0]
        row, column = ReferenceEdge(default_row, False), ReferenceEdge(default_column, False)
        if letters:
            column = _make_edge(parse_column(letters), not leading_dollar, self.column)
        if digits:
            row_dollar = inner_dollar if letters else leading_dollar
            row = _make_edge(int(digits), not row_dollar, self.row)
        return row, column


def _make_edge(index: int, is_relative: bool, origin: int) -> ReferenceEdge:
    return ReferenceEdge(index - origin if is_relative else index, is_relative)


def parse_table_reference(text: str) -> syntax_tree.TableReference:
    """Parse `Sales[[#This Row],[Price]]`. A simple column name may go without its brackets."""
    table, _, specifier = text[:-1].partition("[")
    rows = ["#this row"] if specifier.startswith("@") else []
    specifier = specifier.removeprefix("@")
    items = [specifier] if specifier else []
    if "[" in re.sub("'.", "", specifier):
        items = _split_table_specifier(specifier)
    rows += [item.lower() for item in items if item.startswith("#")]
    columns = [re.sub("'(.)", r"\1", item) for item in items if not item.startswith("#")]
    return syntax_tree.TableReference(table, tuple(rows), tuple(columns))


def _split_table_specifier(specifier: str) -> list[str]:
    """Split `[#Data],[x]:y` into keywords and column names, without brackets."""
    if not _TABLE_SPECIFIER.fullmatch(specifier):
        raise FormulaSyntaxError(f"[{specifier}] is not a valid reference to a part of a table")
    items = re.findall(_TABLE_ITEM, specifier)
    return [item[1:-1] if item.startswith("[") else item.strip() for item in items]
