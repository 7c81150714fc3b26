"""Translate a formula to another cell, and test whether two formulas are copies of each other."""

import re
from collections.abc import Hashable

from sheetml.formula.tokenizer import FormulaSyntaxError, split_literals, tokenize
from sheetml.grid import MAX_COLUMNS, MAX_ROWS, format_column, parse_column, quote_sheet_name

_COORDINATE = re.compile(r"(\$?)([A-Za-z]+|[0-9]+)")


def translate_formula(text: str, row_offset: int, column_offset: int) -> str:
    """Move the relative references of `text` by the offsets, wrapping at the sheet's edges."""

    def translate_coordinate(match: re.Match[str]) -> str:
        dollar_sign, coordinate = match.groups()
        if dollar_sign:
            return match[0]
        if coordinate.isdigit():
            return str((int(coordinate) + row_offset - 1) % MAX_ROWS + 1)
        return format_column((parse_column(coordinate) + column_offset - 1) % MAX_COLUMNS + 1)

    segments = split_literals(text)
    segments[1::3] = [
        area and _COORDINATE.sub(translate_coordinate, area) for area in segments[1::3]
    ]
    return "".join(filter(None, segments))


def compute_r1c1_key(text: str, row: int, column: int) -> tuple[Hashable, ...]:
    """Compute a hashable R1C1 form of the formula `text` in the cell at `row` and `column`.

    Two cells have equal keys exactly when one's formula is a filled copy of the other's.
    """
    segments = split_literals(text)
    key: list[Hashable] = [*segments[::3], *segments[2::3]]
    for area in filter(None, segments[1::3]):
        # Each type has one meaning: None starts an area, a str is an absolute coordinate, an int
        # a row offset, and a tuple a column offset.
        key.append(None)
        for dollar_sign, coordinate in _COORDINATE.findall(area):
            if dollar_sign:
                key.append(coordinate)
            elif coordinate.isdigit():
                key.append(int(coordinate) - row)
            else:
                key.append((parse_column(coordinate) - column,))
    return tuple(key)


def make_references_absolute(text: str, sheet: str) -> str:
    """Make each reference absolute, and on `sheet` if it names none, as a defined name requires."""

    def format_token(token: re.Match[str]) -> str:
        if token.lastgroup != "area":
            return token[0]
        address = _COORDINATE.sub(r"$\2", token["area"].upper())
        return f"{token['sheet'] or quote_sheet_name(sheet)}!{address}"

    try:
        return "".join(map(format_token, tokenize(text)))
    except FormulaSyntaxError:
        return text
