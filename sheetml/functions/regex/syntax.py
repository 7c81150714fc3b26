"""The characters, escapes and classes of PCRE2, in RE2's syntax."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from sheetml.functions.errors import UnsupportedError

Ranges = Sequence[tuple[int, int]]

_MAX_CODE_POINT = 0x10FFFF
VERTICAL_SPACE: Ranges = [(0x0A, 0x0D), (0x85, 0x85), (0x2028, 0x2029)]
_CLASS_ESCAPES: dict[str, Ranges] = {
    "d": [(0x30, 0x39)],
    "w": [(0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)],
    "s": [(0x09, 0x0D), (0x20, 0x20)],
    "v": VERTICAL_SPACE,
    "h": [
        *((code, code) for code in (0x09, 0x20, 0xA0, 0x1680, 0x180E)),
        (0x2000, 0x200A),
        *((code, code) for code in (0x202F, 0x205F, 0x3000)),
    ],
}
# The non-ASCII characters that a class holds only under PCRE2's option UCP. Excel does not
# document whether it sets that option.
WORD_WITH_UCP = r"[\p{L}\p{N}\p{Mn}\p{Pc}]"
_CLASSES_WITH_UCP = {"d": r"\p{Nd}", "w": WORD_WITH_UCP, "s": r"[\p{Z}\x85\x{180E}]"}
_POSIX_NAMES = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit"
_CONTROL_ESCAPES = {"a": 0x07, "e": 0x1B, "f": 0x0C, "n": 0x0A, "r": 0x0D, "t": 0x09}
_CODE_ESCAPE = re.compile(
    r"x\{(?P<hex>[0-9A-Fa-f]+)\}|N\{U\+(?P<named>[0-9A-Fa-f]+)\}|x(?P<byte>[0-9A-Fa-f]{1,2})"
    r"|o\{(?P<octal>[0-7]+)\}|(?P<short_octal>[0-7]{1,3})|c(?P<control>[ -~])"
)
_PROPERTY = re.compile(r"([pP])(?:([A-Za-z])|\{(\^?)([^}]*)\})")
_POSIX_CLASS = re.compile(r"\[([:.=])(\^?)((?:\\[\]\\]|(?!\[\1)[^\]])*?)\1\]")


class PatternError(ValueError):
    """PCRE2 rejects the pattern or the replacement, and Excel gives #VALUE!."""


def build_unsupported_error(feature: str) -> UnsupportedError:
    return UnsupportedError(f"a regular expression with {feature}")


def format_character(code: int) -> str:
    return f"\\x{{{code:X}}}"


def format_ranges(ranges: Ranges) -> str:
    return "".join(f"{format_character(low)}-{format_character(high)}" for low, high in ranges)


def _complement_ranges(ranges: Ranges) -> Ranges:
    starts = [0, *(high + 1 for _, high in ranges)]
    ends = [*(low - 1 for low, _ in ranges), _MAX_CODE_POINT]
    return list(zip(starts, ends, strict=True))


@dataclass
class Scanner:
    """Reads single characters and classes. A class item is a code point, or RE2 class content."""

    pattern: str
    position: int = 0
    # RE2 classes of the non-ASCII characters on which the result depends on Excel's PCRE2 build.
    ambiguous_classes: set[str] = field(default_factory=set)

    def accept(self, expression: str | re.Pattern[str]) -> re.Match[str] | None:
        match = re.compile(expression).match(self.pattern, self.position)
        self.position = match.end() if match else self.position
        return match

    def read_character(self) -> str:
        if self.position == len(self.pattern):
            raise PatternError
        self.position += 1
        return self.pattern[self.position - 1]

    def read_escape(self, is_caseless: bool) -> int | str:
        """Read what follows a backslash, both inside and outside a class."""
        if match := self.accept(_CODE_ESCAPE):
            return _decode_escape(match)
        if match := self.accept(_PROPERTY):
            is_negated = (match[1] == "P") != bool(match[3])
            return self._translate_property(match[2] or match[4], is_negated, is_caseless)
        letter = self.read_character()
        if not (letter.isascii() and letter.isalpha()):
            return ord(letter)
        if letter in _CONTROL_ESCAPES:
            return _CONTROL_ESCAPES[letter]
        if letter.lower() in _CLASSES_WITH_UCP:
            self.ambiguous_classes.add(_CLASSES_WITH_UCP[letter.lower()])
        if letter in "wW":
            # Unlike its ranges, this stays the same class when case is ignored.
            return f"\\{letter}"
        if ranges := _CLASS_ESCAPES.get(letter.lower()):
            return format_ranges(ranges if letter.islower() else _complement_ranges(ranges))
        if letter in "xgkCGKX":
            raise build_unsupported_error(f"\\{letter}")
        raise PatternError

    def _translate_property(self, name: str, is_negated: bool, is_caseless: bool) -> str:
        if name == "L&" and not is_negated and not is_caseless:
            return r"\p{Lu}\p{Ll}\p{Lt}"
        # PCRE2's releases differ on cased letters, and RE2's C lacks the unassigned code points.
        if name == "C" or (is_caseless and name in ("Lu", "Ll", "Lt")) or not name.isidentifier():
            raise build_unsupported_error(f"\\p{{{name}}}")
        if len(name) > 2 and name != "Any":
            # PCRE2 also counts these in the scripts that use them.
            self.ambiguous_classes.add(r"[\p{Common}\p{Inherited}]")
        return f"\\{'P' if is_negated else 'p'}{{{name}}}"

    def read_class(self, is_caseless: bool) -> str:
        """Read the class whose `[` has just been read."""
        if self.pattern.startswith(("[:<:]]", "[:>:]]"), self.position):
            raise build_unsupported_error("[[:<:]] or [[:>:]]")
        if _POSIX_CLASS.match(self.pattern, self.position - 1):
            raise PatternError
        negation, content = "^" if self.accept(r"\^") else "", ""
        while not (content and self.accept(r"\]")):
            item = self._read_class_item(is_caseless)
            if self.accept(r"-(?!\])"):
                last = self._read_class_item(is_caseless)
                if isinstance(item, str) or isinstance(last, str) or last < item:
                    raise PatternError
                item = format_ranges([(item, last)])
            content += item if isinstance(item, str) else format_character(item)
        return f"[{negation}{content}]"

    def _read_class_item(self, is_caseless: bool) -> int | str:
        if match := self.accept(_POSIX_CLASS):
            if match[1] != ":" or match[3] not in _POSIX_NAMES.split():
                raise PatternError
            self.ambiguous_classes.add(r"\p{Nd}" if match[3] == "digit" else r"\p{Any}")
            return match[0]
        if self.accept(r"\\[QE]"):
            raise build_unsupported_error("\\Q or \\E in a class")
        if self.accept(r"\\b"):
            return 0x08
        character = self.read_character()
        return self.read_escape(is_caseless) if character == "\\" else ord(character)


def _decode_escape(match: re.Match[str]) -> int:
    kind = str(match.lastgroup)
    if kind == "control":
        return ord(match[kind].upper()) ^ 0x40
    code = int(match[kind], 8 if kind.endswith("octal") else 16)
    if code > _MAX_CODE_POINT or 0xD800 <= code <= 0xDFFF:
        raise PatternError
    return code
