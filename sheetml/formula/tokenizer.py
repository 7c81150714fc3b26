"""Split a formula, as a file stores it, into tokens."""

import re
from collections.abc import Iterator

from sheetml.errors import SheetmlError
from sheetml.grid import ERROR_KINDS


class FormulaSyntaxError(SheetmlError):
    """The text is not a valid formula. The message is a clause that callers put in a sentence."""


# No token contains this character, so formulas that are joined by it can be split in one pass.
FORMULA_SEPARATOR = "\0"
# Names may be in any script, and `\w` leaves out combining marks such as Thai vowels.
_LETTER = r"""[^\0\s!"\#$%&'()*+,\-/:;<=>@\[\]^{}]"""
_COLUMN = r"\$?(?ai:[A-W][A-Z]{2}|X[A-E][A-Z]|XF[A-D]|[A-Z]{1,2})"
_ROW = r"\$?[1-9][0-9]{0,6}"
_CELL = _COLUMN + _ROW
_QUOTED = r"'(?:[^'\0]|'')+'"
_SHEET = rf"""
    {_QUOTED} | \#REF | \[[^\[\]]+\]{_LETTER}* | (?!{_CELL}:){_LETTER}+(?::{_LETTER}+)?
"""
_ERROR = "|".join(map(re.escape, ERROR_KINDS))
_IN_BRACKETS = r"(?:'[^\0]|[^\[\]'\0])"

_AREA = rf"{_CELL}(?::{_CELL})? | {_COLUMN}:{_COLUMN} | {_ROW}:{_ROW}"
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[Ee][-+]?[0-9]+)?"
_TEXT = r""" "(?:[^"\0]|"")*" """
_BRACKETS = rf"\[(?:{_IN_BRACKETS}|\[{_IN_BRACKETS}*\])*\]"

_TOKEN = re.compile(
    rf"""
      (?P<operator> <> | <= | >= | [-+*/^&=<>%:@(),;{{}}] )
    | (?P<space> \s+ )
    | (?P<text> {_TEXT} )
    | (?:(?P<sheet>{_SHEET})!)?
      (?:
          (?P<area> {_AREA} )
          (?!{_LETTER}|[(\[!])
        | (?P<number> {_NUMBER} )
        | (?P<error> (?i:{_ERROR}) )
        | (?P<table> {_LETTER}*{_BRACKETS} )
        | (?P<function> {_LETTER}+ )\(
        | (?P<name> {_LETTER}+ )
      )
    | (?P<spill> \# )
    """,
    re.VERBOSE,
)
_LITERAL = re.compile(
    rf"""
    (?=[$A-Za-z0-9."'\[{{])
    (?:
        (?<!{_LETTER}) ({_AREA}) (?!{_LETTER}|[(\[!])
      | ( (?<!{_LETTER}) {_NUMBER} (?!{_LETTER}|!)
        | {_TEXT} | {_QUOTED} | {_BRACKETS} | \{{(?:{_TEXT}|[^"{{}}\0])*\}} )
    )
    """,
    re.VERBOSE,
)


def split_literals(text: str) -> list[str]:
    """Split `text` at its literals, which is many times faster than `tokenize`.

    In the result, `[0::3]` is the text between literals, `[1::3]` the areas, and `[2::3]` the
    numbers and the quoted or bracketed segments. Each literal has None in the other of its entries.
    """
    return _LITERAL.split(text)


def tokenize(text: str) -> Iterator[re.Match[str]]:
    """Yield each token. `lastgroup` is its kind, and the group `sheet` what precedes its `!`."""
    position = 0
    while position < len(text):
        token = _TOKEN.match(text, position)
        if token is None:
            raise FormulaSyntaxError(f"it cannot be read from {text[position : position + 20]!r}")
        yield token
        position = token.end()


def unquote_sheet(qualifier: str) -> str:
    """Return the sheet name in a token's `sheet` group. `[0]` means the formula's own workbook."""
    name = qualifier[1:-1].replace("''", "'") if qualifier.startswith("'") else qualifier
    return name.removeprefix("[0]")
