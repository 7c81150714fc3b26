"""Split a number format into sections, and each section into codes and literal text."""

import re
from typing import NamedTuple

from sheetml.functions.errors import UnsupportedError

_TOKEN = re.compile(
    r'"(?P<quoted>[^"]*)"?|\\(?P<escaped>.)|(?P<space>_.)|(?P<fill>\*.)'
    r"|(?P<code>general|am/pm|a/p|e[-+]|y+|m+|d+|h+|s+|e+|\[(?:h+|m+|s+)\]|[0#?.,%/@;])"
    r"|\[(?P<bracket>[^\]]*)\]|(?P<foreign>[bg]|a{3,})|(?P<other>.)",
    re.IGNORECASE | re.DOTALL | re.ASCII,
)
_CONDITION = re.compile(r"(<>|[<>]=?|=) *([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)", re.IGNORECASE)
_COLOR = re.compile(r"black|blue|cyan|green|magenta|red|white|yellow|color ?\d+", re.IGNORECASE)
_MAX_PATTERN_LENGTH = 255
# For positive numbers, negative numbers, zero and text.
MAX_SECTION_COUNT = 4


# A comparison operator and its bound.
type Condition = tuple[str, float]


class NumberFormatError(ValueError):
    """Excel would give #VALUE!: the format is not valid, or cannot show the value."""


class FormatToken(NamedTuple):
    """`code` is in lower case, and empty for literal text."""

    code: str
    text: str


class FormatSection(NamedTuple):
    tokens: list[FormatToken]
    # Only the first is used.
    conditions: list[Condition]
    # The locale codes of languages other than English, which affect only dates.
    locales: list[str]

    def has_code(self, *codes: str) -> bool:
        return any(token.code in codes for token in self.tokens)


def parse_sections(pattern: str) -> list[FormatSection]:
    sections = [FormatSection([], [], [])]
    bracketed_indices = set()
    for match in _TOKEN.finditer(pattern):
        kind = str(match.lastgroup)
        text = match[kind]
        if kind == "code" and text == ";":
            sections.append(FormatSection([], [], []))
        elif kind == "code":
            sections[-1].tokens.append(FormatToken(text.lower(), text))
        elif kind == "bracket":
            _parse_bracket(text, sections[-1])
            bracketed_indices.add(len(sections) - 1)
        elif kind == "foreign":
            raise UnsupportedError(f"the code {text} of another language in a number format")
        elif kind == "other" and text in "nN[\\_*":
            raise NumberFormatError
        elif kind != "fill":
            sections[-1].tokens.append(FormatToken("", " " if kind == "space" else text))
    if len(sections) > MAX_SECTION_COUNT or len(pattern) > _MAX_PATTERN_LENGTH:
        raise NumberFormatError
    # A section with only a color or a condition, as in `[Red][<=100];[Blue][>100]`, is General.
    for index in bracketed_indices:
        if not sections[index].tokens:
            sections[index].tokens.append(FormatToken("general", "General"))
    return sections


def _parse_bracket(text: str, section: FormatSection) -> None:
    if condition := _CONDITION.fullmatch(text):
        section.conditions.append((condition[1], float(condition[2])))
    elif text.startswith("$"):
        symbol, _, locale = text[1:].partition("-")
        section.tokens.append(FormatToken("", symbol))
        if locale.lstrip("0").lower() not in ("", "409", "809", "en-us", "en-gb"):
            section.locales.append(locale)
    elif not _COLOR.fullmatch(text):
        raise UnsupportedError(f"[{text}] in a number format")


def get_section_conditions(sections: list[FormatSection]) -> list[Condition]:
    """List the explicit or default condition of each of the numeric `sections` but the last."""
    defaults = [(">=" if len(sections) == 2 else ">", 0.0), ("<", 0.0)]
    return [
        section.conditions[0] if section.conditions else default
        for section, default in zip(sections[:-1], defaults, strict=False)
    ]
