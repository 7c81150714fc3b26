"""Parse and evaluate formulas over named columns, such as `[Age]^2` or `a*EXP(-b*[Months])`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from sheetml.data.table import DataTable
from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.formula import FormulaSyntaxError, parse_formula
from sheetml.formula.tokenizer import tokenize
from sheetml.functions import find_function
from sheetml.functions.formula_validation import encode_user_formula
from sheetml.grid import Area, Sheet, Values, Workbook

# String literals are matched too, so that brackets inside them are skipped.
_STRING_OR_COLUMN = re.compile(r'"(?:[^"]|"")*"|\[(?P<column>(?:[^\[\]]|\[[^\[\]]*\])*)\]')
_BARE_CONDITION = re.compile(
    r"(?P<column>[^<>=\[]+?)\s*(?P<operator><=|>=|<>|!=|==?|<|>)\s*(?P<operand>[^<>=]+)"
)
_EXCEL_OPERATORS = {"==": "=", "!=": "<>"}
_BOOLEAN_LITERALS = ("TRUE", "FALSE")
MAX_QUOTED_FORMULA_LENGTH = 60


@dataclass(frozen=True)
class ColumnExpression:
    """A formula. `segments` alternate between formula text (even indices) and column names."""

    text: str
    segments: tuple[str, ...]

    @classmethod
    def from_text(cls, text: str, table: DataTable) -> ColumnExpression:
        """Parse and validate `text`, resolving its bracketed column names in `table`."""
        text = text.strip().removeprefix("=")
        segments, position = [], 0
        for match in _STRING_OR_COLUMN.finditer(text):
            if match["column"] is not None:
                column_name = table.resolve_column_name(match["column"])
                segments += [text[position : match.start()], column_name]
                position = match.end()
        expression = cls(text, (*segments, text[position:]))
        try:
            names = [*expression.column_names, *expression.parameter_names]
            placeholders = dict.fromkeys(names, "A1")
            parse_formula(expression._substitute_references(placeholders, None))
        except FormulaSyntaxError as error:
            raise SheetmlError(
                f"{text} is not a formula: {error}. Write it as in Excel, with each column's name "
                "in square brackets, as in [Age]^2."
            ) from None
        # This raises for a formula that parses, but that Excel would not load.
        expression.to_formula(placeholders)
        return expression

    @classmethod
    def from_condition(cls, text: str, table: DataTable) -> ColumnExpression:
        """Parse as `from_text` does, but also accept `Year>=2020` and `Part=test`."""
        match = _BARE_CONDITION.fullmatch(text.strip())
        if match and table.find_column_name(match["column"]):
            operand = match["operand"]
            if "[" not in operand:
                operand = _format_operand(operand.strip("\"'"))
            operator = _EXCEL_OPERATORS.get(match["operator"], match["operator"])
            text = f"[{match['column']}]{operator}{operand}"
        return cls.from_text(text, table)

    @property
    def column_names(self) -> list[str]:
        return list(dict.fromkeys(self.segments[1::2]))

    @property
    def parameter_names(self) -> list[str]:
        """The distinct unbracketed names. One such as `b1` is a name here, not a cell reference."""
        tokens = (token for segment in self.segments[::2] for token in tokenize(segment))
        names = (token[0] for token in tokens if _is_parameter(token))
        return list({name.lower(): name for name in names}.values())

    def to_formula(
        self,
        column_references: Mapping[str, str],
        parameter_references: Mapping[str, str] | None = None,
    ) -> str:
        """Build a cell's formula by replacing each column and parameter with its reference."""
        formula = self._substitute_references(column_references, parameter_references)
        return encode_user_formula(formula, f"The formula {self.text[:MAX_QUOTED_FORMULA_LENGTH]}")

    def evaluate(self, columns: Mapping[str, Values], row_count: int) -> Values:
        """Evaluate the formula for each row of `columns`, in a temporary workbook."""
        if self.parameter_names:
            raise SheetmlError(
                f"{self.text} uses the name {self.parameter_names[0]}. Put a column's name in "
                "square brackets, and text in double quotes."
            )
        sheet, column_references = Sheet("Data"), {}
        result_area = Area(sheet.name, 1, 1, row_count, 1)
        for column_number, name in enumerate(self.column_names, result_area.right + 1):
            area = Area(sheet.name, 1, column_number, row_count, column_number)
            sheet.set_values(area, columns[name].reshape(-1, 1))
            column_references[name] = area.first_cell.address
        sheet.set_formula(result_area, self.to_formula(column_references))
        return Calculator(Workbook({sheet.name: sheet})).read(result_area).reshape(-1)

    def _substitute_references(
        self, column_references: Mapping[str, str], parameter_references: Mapping[str, str] | None
    ) -> str:
        references_by_lowercase = {
            name.lower(): reference
            for name, reference in (parameter_references or column_references).items()
        }
        fragments = []
        for index, segment in enumerate(self.segments):
            if index % 2:
                fragments.append(column_references[segment])
                continue
            for token in tokenize(segment):
                if _is_parameter(token):
                    fragments.append(references_by_lowercase[token[0].lower()])
                else:
                    fragments.append(self._normalize_token(token))
        return "".join(fragments)

    def _normalize_token(self, token: re.Match[str]) -> str:
        """Return the token's text, with a function name validated and in upper case."""
        if token.lastgroup != "function":
            return token[0]
        name = token["function"].upper()
        if find_function(name) is None:
            raise SheetmlError(f"{self.text} uses {name}, which is not a function sheetml knows.")
        return f"{name}("


def _is_parameter(token: re.Match[str]) -> bool:
    return token.lastgroup in ("name", "area") and token[0].upper() not in _BOOLEAN_LITERALS


def _format_operand(text: str) -> str:
    """Build a formula for `text` as a boolean, number or date if it is one, else as a string."""
    if text.upper() in _BOOLEAN_LITERALS:
        return text
    literal = format_string_literal(text)
    return f"IFERROR(VALUE({literal}),{literal})"


def format_string_literal(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def split_list(text: str) -> list[str]:
    """Split `text` at the commas that are outside parentheses, brackets and quotes."""
    items, depth = [""], 0
    for token in re.findall(r'"[^"]*"|\[[^\]]*\]|.', text, re.DOTALL):
        if token == "(":
            depth += 1
        elif token == ")":
            depth -= 1
        if token == "," and not depth:
            items.append("")
        else:
            items[-1] += token
    return [item.strip() for item in items if item.strip()]
