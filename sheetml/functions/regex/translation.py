"""Translate a PCRE2 pattern to RE2's syntax.

RE2 has no lookahead, which `$` and `\\R` need. So the matcher replaces some line breaks in the text
by placeholder characters, and the translated pattern treats each placeholder as its original.
"""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import re2

from sheetml.functions.regex.syntax import (
    VERTICAL_SPACE,
    WORD_WITH_UCP,
    PatternError,
    Scanner,
    build_unsupported_error,
    format_character,
    format_ranges,
)

_MAX_GROUP_DEPTH = 100
_MAX_REPEAT_COUNT = 65_535
_MAX_RE2_REPEAT_COUNT = 1000
_NEVER = r"[^\x00-\x{10FFFF}]"
_QUANTIFIER = re.compile(r"([*+?])|\{([0-9]+)(,([0-9]*))?\}")
# A quantifier since PCRE2 10.43, and literal text before.
_RECENT_QUANTIFIER = re.compile(r"\{[ \t]*(?:[0-9]+[ \t]*(?:,[ \t]*[0-9]*)?|,[ \t]*[0-9]+)[ \t]*\}")
_COMMENT = r"\(\?#[^)]*\)|\\Q\\E|\\E"
_EXTENDED_COMMENT = r"[\t-\r \x85\u200e\u200f\u2028\u2029]|#[^\n]*"
_GROUP_NAME = re.compile(r"\?(?:P?<(?![=!*])([^>]*)>|'([^']*)')")
_OPTIONS = re.compile(r"\?(?![a-zA-Z^-]*xx)(?:(\^)([imnsx]*)|([imnsxU]*)(?:-([imnsxU]*))?)([:)])")


class SubjectTraits(NamedTuple):
    """What the translation depends on in the text. A placeholder is empty if the text has none."""

    ends_with_newline: bool = False
    # Replaces each LF but the last character.
    newline_placeholder: str = ""
    # Replaces the CR of each CRLF.
    return_placeholder: str = ""
    # Whether the match starts at the end of the text.
    starts_at_end: bool = False


@dataclass
class Translation:
    """The RE2 pattern, and what the matcher must know to get PCRE2's result from it."""

    pattern: str = ""
    # RE2's number for each group of the original pattern, starting with the whole match.
    group_numbers: list[int] = field(default_factory=lambda: [0])
    group_names: dict[str, int] = field(default_factory=dict)
    # The added groups around each multiline `^`, which RE2 also matches after a final newline.
    line_start_numbers: list[int] = field(default_factory=list)
    ambiguous_classes: set[str] = field(default_factory=set)
    has_text_end: bool = False
    has_line_anchor: bool = False
    has_line_break: bool = False
    # After an empty iteration PCRE2 leaves a loop, while RE2 discards the iteration.
    has_exact_spans: bool = True
    has_exact_groups: bool = True


class _Fragment(NamedTuple):
    pattern: str
    matches_empty: bool = False
    # Whether it tries an empty match before some non-empty one.
    prefers_empty: bool = False
    is_repeatable: bool = True
    is_character: bool = False


@lru_cache(256)
def compile_re2(pattern: str, longest_match: bool = False) -> Any:
    options = re2.Options()
    options.log_errors, options.longest_match = False, longest_match
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise build_unsupported_error(f"a part that RE2 cannot run ({reason})") from None


@lru_cache(256)
def translate_pattern(pattern: str, is_caseless: bool, traits: SubjectTraits) -> Translation:
    return _Translator(pattern, traits).translate({"i"} if is_caseless else set())


class _Translator:
    def __init__(self, pattern: str, traits: SubjectTraits) -> None:
        self.scanner = Scanner(pattern)
        self.traits = traits
        self.result = Translation(ambiguous_classes=self.scanner.ambiguous_classes)
        self.capture_count = 0

    def translate(self, options: set[str]) -> Translation:
        self.result.pattern = self._read_alternatives(options, 0).pattern
        if self.scanner.accept(r"\)"):
            raise PatternError
        return self.result

    def _read_alternatives(self, options: set[str], depth: int) -> _Fragment:
        """Read branches separated by `|`. `(?i)` mutates `options`, so it affects later ones."""
        if depth > _MAX_GROUP_DEPTH:
            raise build_unsupported_error(f"groups nested more than {_MAX_GROUP_DEPTH} deep")
        branches = [self._read_sequence(options, depth)]
        while self.scanner.accept(r"\|"):
            branches.append(self._read_sequence(options, depth))
        return _Fragment(
            "|".join(branch.pattern for branch in branches),
            any(branch.matches_empty for branch in branches),
            any(branch.matches_empty for branch in branches[:-1]) or branches[-1].prefers_empty,
        )

    def _read_sequence(self, options: set[str], depth: int) -> _Fragment:
        scanner, items = self.scanner, list[_Fragment]()
        while self._skip_comments(options) not in ("", "|", ")"):
            if quantifier := scanner.accept(_QUANTIFIER):
                if not items or not items[-1].is_repeatable:
                    raise PatternError
                items[-1] = self._repeat_item(items[-1], quantifier, options)
            elif scanner.accept(_RECENT_QUANTIFIER):
                raise build_unsupported_error("{,n} or spaces in a quantifier")
            elif quoted := scanner.accept(r"(?s)\\Q(.*?)(?:\\E|\Z)"):
                items += [self._build_atom(ord(character), options) for character in quoted[1]]
            elif scanner.accept(r"\("):
                items.append(self._read_group(options, depth))
            else:
                items.append(self._read_assertion(options) or self._read_atom(options))
        matches_empty = all(item.matches_empty for item in items)
        prefers_empty = matches_empty and any(item.prefers_empty for item in items)
        return _Fragment("".join(item.pattern for item in items), matches_empty, prefers_empty)

    def _skip_comments(self, options: set[str]) -> str:
        """Skip comments, and return the next character, or "" at the end of the pattern."""
        scanner = self.scanner
        comment = f"{_COMMENT}|{_EXTENDED_COMMENT}" if "x" in options else _COMMENT
        scanner.accept(f"(?:{comment})*")
        return scanner.pattern[scanner.position : scanner.position + 1]

    def _repeat_item(
        self, item: _Fragment, quantifier: re.Match[str], options: set[str]
    ) -> _Fragment:
        minimum, maximum = _parse_repeat_counts(quantifier)
        self._skip_comments(options)
        if self.scanner.accept(r"\+"):
            raise build_unsupported_error("a possessive quantifier")
        is_lazy = bool(self.scanner.accept(r"\?")) != ("U" in options)
        if item.matches_empty and maximum is None:
            self.result.has_exact_groups = False
            self.result.has_exact_spans &= not (item.prefers_empty or is_lazy)
        # RE2 limits each count, but a single character's repetitions can be chained.
        counts, step = [], _MAX_RE2_REPEAT_COUNT
        low, high = minimum, maximum
        while item.is_character and max(low, high or 0) > step:
            counts.append(f"{{{min(low, step)},{step}}}")
            low, high = max(low - step, 0), high and high - step
        counts.append(f"{{{low},{'' if high is None else high}}}")
        matches_empty = item.matches_empty or minimum == 0
        lazy_suffix = "?" if is_lazy else ""
        return _Fragment(
            "".join(f"{item.pattern}{count}{lazy_suffix}" for count in counts),
            matches_empty,
            matches_empty and (item.prefers_empty or is_lazy),
            is_repeatable=False,
        )

    def _read_group(self, options: set[str], depth: int) -> _Fragment:
        scanner, result, inner_options = self.scanner, self.result, set(options)
        if setting := scanner.accept(_OPTIONS):
            reset, added_after_reset, added, removed, terminator = setting.groups()
            if reset:
                inner_options -= set("imnsx")
            inner_options |= set(added_after_reset or added or "")
            inner_options -= set(removed or "")
            if terminator == ")":
                options.clear()
                options |= inner_options
                return _Fragment("", matches_empty=True, is_repeatable=False)
        elif named := scanner.accept(_GROUP_NAME):
            name = named[1] or named[2] or ""
            if not name.isidentifier() or name in result.group_names:
                raise PatternError
            result.group_names[name] = len(result.group_numbers)
        elif special := scanner.accept(r"\?<?[^)]|\*[A-Za-z:]"):
            raise build_unsupported_error(f"({special[0]}...)")
        is_capturing = not setting and (bool(named) or "n" not in options)
        if is_capturing:
            result.group_numbers.append(self._allocate_capture())
        body = self._read_alternatives(inner_options, depth + 1)
        if not scanner.accept(r"\)"):
            raise PatternError
        return body._replace(pattern=f"({'' if is_capturing else '?:'}{body.pattern})")

    def _allocate_capture(self) -> int:
        self.capture_count += 1
        return self.capture_count

    def _read_assertion(self, options: set[str]) -> _Fragment | None:
        if not (match := self.scanner.accept(r"[$^]|\\[AbBzZ]")):
            return None
        pattern, result = match[0], self.result
        if pattern in "^$" and "m" in options:
            result.has_line_anchor = True
            pattern = f"(?m:{pattern})"
            if match[0] == "^" and self.traits.ends_with_newline:
                result.line_start_numbers.append(self._allocate_capture())
                pattern = f"({_NEVER if self.traits.starts_at_end else pattern})"
        elif pattern in ("$", r"\Z"):
            result.has_text_end = True
            pattern = "(?m:$)" if self.traits.ends_with_newline else r"\z"
        elif pattern in (r"\b", r"\B"):
            result.ambiguous_classes.add(WORD_WITH_UCP)
        return _Fragment(pattern, matches_empty=True, is_repeatable=False)

    def _read_atom(self, options: set[str]) -> _Fragment:
        scanner, is_caseless = self.scanner, "i" in options
        if scanner.accept(r"\\R"):
            return self._build_line_break()
        if scanner.accept(r"\\[1-9]"):
            raise build_unsupported_error("a backreference")
        if scanner.accept(r"\\N(?!\{(?![0-9]+(?:,[0-9]*)?\}))"):
            return self._build_atom(r"[^\n]", set())
        character = scanner.read_character()
        if character == ".":
            return self._build_atom(r"[\x00-\x{10FFFF}]" if "s" in options else r"[^\n]", set())
        if character == "[":
            return self._build_atom(scanner.read_class(is_caseless), options)
        item = scanner.read_escape(is_caseless) if character == "\\" else ord(character)
        if isinstance(item, int):
            return self._build_atom(item, options)
        return self._build_atom(f"[{item}]", set())

    def _build_line_break(self) -> _Fragment:
        """Translate `\\R`, which never matches only the CR of a CRLF."""
        self.result.has_line_break = True
        newline_placeholder = self.traits.newline_placeholder
        return_placeholder = self.traits.return_placeholder
        single = f"[{format_ranges(VERTICAL_SPACE)}{newline_placeholder}]"
        return _Fragment(f"(?:{return_placeholder or _NEVER}?{single})")

    def _build_atom(self, item: int | str, options: set[str]) -> _Fragment:
        """Translate a code point or an RE2 class, making it treat placeholders as originals."""
        pattern = item if isinstance(item, str) else f"[{format_character(item)}]"
        additions = ""
        placeholders = {"\n": self.traits.newline_placeholder, "\r": self.traits.return_placeholder}
        for original, placeholder in placeholders.items():
            if placeholder and _contains(pattern, original) != _contains(pattern, placeholder):
                if _contains(pattern, original):
                    additions += f"|{placeholder}"
                else:
                    pattern = _exclude_control_character(pattern, placeholder)
        flags = "i" if "i" in options else ""
        return _Fragment(f"(?{flags}:{pattern}{additions})", is_character=True)


def _contains(class_pattern: str, character: str) -> bool:
    return compile_re2(class_pattern).fullmatch(character.encode()) is not None


def _exclude_control_character(class_pattern: str, character: str) -> str:
    if class_pattern.startswith("[^"):
        return f"[^{character}{class_pattern[2:]}"

    def split_range(match: re.Match[str]) -> str:
        low, code, high = int(match[1], 16), ord(character), int(match[2], 16)
        ranges = [(low, min(high, code - 1)), (max(low, code + 1), high)]
        return format_ranges([(first, last) for first, last in ranges if first <= last])

    narrowed = re.sub(r"\\x\{(\w+)\}-\\x\{(\w+)\}", split_range, class_pattern)
    if _contains(narrowed, character):
        raise build_unsupported_error("$ or \\R, and a class of control characters")
    return narrowed


def _parse_repeat_counts(quantifier: re.Match[str]) -> tuple[int, int | None]:
    """Return the minimum and the maximum count, which is None if there is no limit."""
    symbol, minimum_text, has_range, maximum_text = quantifier.groups()
    if symbol:
        return int(symbol == "+"), 1 if symbol == "?" else None
    # Unlike `int`, `float` accepts any number of digits.
    minimum, maximum = float(minimum_text), float(maximum_text or minimum_text)
    if minimum > maximum or maximum > _MAX_REPEAT_COUNT:
        raise PatternError
    return int(minimum), None if has_range and not maximum_text else int(maximum)
