"""Convert a formula to the form that a file stores, within Excel's limits.

Excel offers to repair a workbook with a formula that breaks these rules, or shows #NAME?.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from sheetml.errors import SheetmlError
from sheetml.formula import syntax_tree
from sheetml.formula.parser import parse_formula, parse_table_reference
from sheetml.formula.prefixes import get_function_prefix
from sheetml.formula.printer import format_formula, format_literal
from sheetml.formula.tokenizer import FormulaSyntaxError, tokenize
from sheetml.grid import quote_sheet_name

# Lengths count UTF-16 code units.
MAX_FORMULA_LENGTH = 8192
MAX_LITERAL_LENGTH = 255
MAX_FUNCTION_DEPTH = 64
MAX_ARGUMENT_COUNT = 255

_FILE_PREFIX = re.compile(r"_xl(?:fn|ws|pm|op|eta)\.", re.IGNORECASE)
_OPTIONAL_PARAMETER = re.compile(r"\[(\w[\w.]*)\]")
_HIGHER_ORDER_FUNCTIONS = frozenset(
    ["BYCOL", "BYROW", "GROUPBY", "MAKEARRAY", "MAP", "PIVOTBY", "REDUCE", "SCAN"]
)


def encode_formula(
    text: str, location: str, is_function: Callable[[str], bool] = lambda _: False
) -> str:
    """Convert `text`, which has no `=`, to its form in a file. Encoded text is unchanged.

    Quotes sheet names, adds the prefixes of newer functions and of LET and LAMBDA variables,
    rewrites `@` and `#`, and splits long text literals. A formula that Excel cannot hold raises
    an error that begins with `location`, such as "The formula in Model!B2". `is_function`
    recognizes a function that is passed by name, as in `BYROW(A1:B9,SUM)`.
    """
    try:
        _check_call_limits(parse_formula(text))
        encoded = _Encoder(text, is_function).encode()
    except FormulaSyntaxError as error:
        raise SheetmlError(
            f"{location} is not valid in Excel: {error}. Correct or simplify it."
        ) from None
    check_formula_length(encoded, location)
    return encoded


def check_formula_length(text: str, location: str) -> None:
    """Raise if `text` is too long as Excel displays it: with `=`, and without prefixes."""
    # A character is at most two code units.
    if 2 * len(text) < MAX_FORMULA_LENGTH:
        return
    if (length := 1 + _count_code_units(remove_file_prefixes(text))) > MAX_FORMULA_LENGTH:
        raise SheetmlError(
            f"{location} has {length:,} characters, and Excel's limit is {MAX_FORMULA_LENGTH:,}. "
            "Shorten it, or calculate a part of it in another cell or column."
        )


def remove_file_prefixes(text: str) -> str:
    return _FILE_PREFIX.sub("", text)


def _count_code_units(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def _check_call_limits(formula: syntax_tree.Expression) -> None:
    stack = [(formula, 0)]
    while stack:
        node, depth = stack.pop()
        if isinstance(node, syntax_tree.Call):
            # The outermost function is not nested.
            if depth > MAX_FUNCTION_DEPTH:
                raise FormulaSyntaxError(
                    f"its functions are nested more than {MAX_FUNCTION_DEPTH} levels deep"
                )
            if len(node.arguments) > MAX_ARGUMENT_COUNT:
                raise FormulaSyntaxError(
                    f"{node.name} has {len(node.arguments)} arguments, and the limit is "
                    f"{MAX_ARGUMENT_COUNT}"
                )
            depth += 1
        stack += [(child, depth) for child in syntax_tree.get_children(node)]


@dataclass
class _Scope:
    """The inside of a function call, of parentheses ("(") or of an array constant ("{")."""

    function: str
    argument_index: int = 0
    variables: set[str] = field(default_factory=set)
    # A LET variable is visible only after the argument that gives its value.
    pending_variable: str = ""
    # The number of `@` operators whose operand has not ended.
    open_intersections: int = 0


class _Encoder:
    """Works on tokens, so that spacing and spelling stay as they were wherever Excel allows."""

    def __init__(self, text: str, is_function: Callable[[str], bool]) -> None:
        self.tokens = list(tokenize(text))
        self.is_function = is_function
        self.scopes = [_Scope("")]
        self.output: list[str] = []

    def encode(self) -> str:
        for index, token in enumerate(self.tokens):
            if token.lastgroup == "operator":
                self._append_operator(token[0], index)
            elif token.lastgroup == "spill":
                self.output[-1] = f"_xlfn.ANCHORARRAY({self.output[-1]})"
            else:
                self.output.append(_encode_sheet(token) + self._encode_operand(token, index))
        return "".join(self.output) + ")" * self.scopes[0].open_intersections

    def _get_neighbor(self, index: int, step: int) -> str:
        """Return the nearest non-space token before (`step` -1) or after (1) the token `index`."""
        for neighbor_index in range(index + step, len(self.tokens) if step > 0 else -1, step):
            if self.tokens[neighbor_index].lastgroup != "space":
                return self.tokens[neighbor_index][0]
        return ""

    def _append_operator(self, operator: str, index: int) -> None:
        scope = self.scopes[-1]
        if operator == "@":
            scope.open_intersections += 1
            self.output.append("_xlfn.SINGLE(")
            return
        if operator in ("(", "{"):
            self.scopes.append(_Scope(operator))
        elif operator != ":" and self._get_neighbor(index, -1) != "@":
            self.output.append(")" * scope.open_intersections)
            scope.open_intersections = 0
        if operator in (")", "}"):
            self.scopes.pop()
        elif operator == ",":
            scope.argument_index += 1
            if scope.argument_index % 2 == 0:
                scope.variables.add(scope.pending_variable)
        self.output.append(operator)

    def _encode_operand(self, token: re.Match[str], index: int) -> str:
        kind = str(token.lastgroup)
        text = token[kind]
        if kind == "function":
            return self._encode_function(text, is_qualified=bool(token["sheet"]))
        if kind == "text":
            return self._encode_literal(text)
        if kind == "name" and not token["sheet"]:
            return self._encode_name(text, index)
        if kind != "table":
            return text
        if (parameter := _OPTIONAL_PARAMETER.fullmatch(text)) and self._is_declaration(index):
            self.scopes[-1].variables.add(parameter[1].lower())
            return f"_xlop.{parameter[1]}"
        is_shorthand = text.partition("[")[2].startswith("@")
        return format_formula(parse_table_reference(text)) if is_shorthand else text

    def _encode_function(self, name: str, is_qualified: bool) -> str:
        bare_name = remove_file_prefixes(name)
        self.scopes.append(_Scope(bare_name.upper()))
        if not is_qualified and (prefix := get_function_prefix(bare_name.upper())):
            return f"{prefix}{bare_name.upper()}("
        is_variable = not is_qualified and self._is_variable(name)
        return f"_xlpm.{name}(" if is_variable and not self.is_function(name) else f"{name}("

    def _encode_name(self, name: str, index: int) -> str:
        scope, bare_name = self.scopes[-1], remove_file_prefixes(name)
        is_declaration = self._is_declaration(index)
        if is_declaration and scope.function == "LET":
            scope.pending_variable = bare_name.lower()
        elif is_declaration:
            scope.variables.add(bare_name.lower())
        if name != bare_name:
            return name
        if is_declaration or self._is_variable(name):
            return f"_xlpm.{name}"
        takes_function = scope.function in _HIGHER_ORDER_FUNCTIONS and scope.argument_index > 0
        if takes_function and name.upper() not in ("TRUE", "FALSE") and self.is_function(name):
            return f"_xleta.{name.upper()}"
        return name

    def _is_declaration(self, index: int) -> bool:
        scope = self.scopes[-1]
        is_name_position = scope.function == "LAMBDA" or (
            scope.function == "LET" and scope.argument_index % 2 == 0
        )
        return is_name_position and self._get_neighbor(index, 1) == ","

    def _is_variable(self, name: str) -> bool:
        return any(name.lower() in scope.variables for scope in self.scopes)

    def _encode_literal(self, quoted_text: str) -> str:
        text = quoted_text[1:-1].replace('""', '"')
        if _count_code_units(text) <= MAX_LITERAL_LENGTH:
            return quoted_text
        if self.scopes[-1].function == "{":
            raise FormulaSyntaxError(
                f"its array constant has a text of more than {MAX_LITERAL_LENGTH} characters"
            )
        return f"({'&'.join(map(format_literal, _split_literal(text)))})"


def _split_literal(text: str) -> Iterator[str]:
    while text:
        chunk = text[:MAX_LITERAL_LENGTH]
        while _count_code_units(chunk) > MAX_LITERAL_LENGTH:
            chunk = chunk[:-1]
        yield chunk
        text = text[len(chunk) :]


def _encode_sheet(token: re.Match[str]) -> str:
    """Return the token's sheet name, quoted if necessary, and `!`; empty if it has none."""
    sheet = token["sheet"]
    if sheet is None:
        return ""
    # A 3D reference is quoted as a whole if either of its sheets needs it.
    is_valid = sheet[0] in "'[#" or all(quote_sheet_name(name) == name for name in sheet.split(":"))
    return f"{sheet}!" if is_valid else f"'{sheet}'!"
