"""Select the section of a number format that applies to a value, and format the value with it."""

from collections.abc import Callable
from functools import lru_cache

from sheetml.functions.errors import UnsupportedError
from sheetml.functions.number_formats.date_time import (
    build_date_time_formatter,
    is_date_time_section,
)
from sheetml.functions.number_formats.numeric import build_number_formatter
from sheetml.functions.number_formats.tokenizer import (
    MAX_SECTION_COUNT,
    FormatSection,
    NumberFormatError,
    get_section_conditions,
    parse_sections,
)
from sheetml.functions.operators import COMPARISONS


def format_value(value: float | str, pattern: str) -> str:
    """Format `value` as TEXT does. Raises `NumberFormatError` where Excel gives #VALUE!."""
    number_format = _compile_format(pattern)
    if isinstance(value, str):
        return number_format.format_text(value)
    return number_format.format_number(value)


def select_section(value: float, pattern: str) -> FormatSection:
    """Select the section of `pattern` that displays the number `value`; it may be implied."""
    number_format = _compile_format(pattern)
    return number_format.sections[number_format.find_section_index(value)]


class _CompiledFormat:
    """`sections` are those for numbers. Each but the last has an entry in `conditions`."""

    def __init__(self, pattern: str) -> None:
        self.sections = parse_sections(pattern)
        has_text_section = (
            self.sections[-1].has_code("@") or len(self.sections) == MAX_SECTION_COUNT
        )
        self.text_section = self.sections.pop() if has_text_section else None
        if self.text_section and is_date_time_section(self.text_section):
            raise NumberFormatError
        self.sections = self.sections or parse_sections("General")
        if any(section.conditions for section in self.sections[2:]):
            raise NumberFormatError
        # A number that meets no condition is displayed as General.
        self.has_implied_section = bool(self.sections[-1].conditions)
        if self.has_implied_section:
            self.sections += parse_sections("General")
        self.formatters = [_build_formatter(section) for section in self.sections]
        self.conditions = get_section_conditions(self.sections)

    def format_text(self, value: str) -> str:
        if self.text_section is None:
            return value
        return "".join(value if code == "@" else text for code, text in self.text_section.tokens)

    def format_number(self, value: float) -> str:
        index = self.find_section_index(value)
        return self.formatters[index](
            abs(value) if value < 0 and self._omits_sign(index) else value
        )

    def find_section_index(self, value: float) -> int:
        for index, (operator, bound) in enumerate(self.conditions):
            if COMPARISONS[operator](value, bound):
                return index
        directions = [operator[0] for operator, _ in self.conditions]
        if self.has_implied_section and directions == [">", "<"]:
            # Excel fills a cell with # here, and what TEXT returns is not documented.
            raise UnsupportedError("a number between the two conditions of a number format")
        return len(self.conditions)

    def _omits_sign(self, index: int) -> bool:
        """Test whether section `index` is meant for negative numbers, and so marks them itself."""
        if self.sections[index].conditions:
            operator, bound = self.sections[index].conditions[0]
            return (operator == "<" and bound <= 0) or (operator in ("<=", "=") and bound < 0)
        if index != 1:
            return False
        if len(self.conditions) == 2:
            return True
        # The second of two sections takes all other numbers, and Excel still drops their sign
        # unless the condition is an equality or a lower limit above 0.
        operator, bound = self.conditions[0]
        if operator.startswith(">"):
            return bound < 0 or (bound == 0 and not self.has_implied_section)
        return operator != "="


_compile_format = lru_cache(1024)(_CompiledFormat)


def _build_formatter(section: FormatSection) -> Callable[[float], str]:
    if is_date_time_section(section):
        return build_date_time_formatter(section)
    return build_number_formatter(section.tokens)
