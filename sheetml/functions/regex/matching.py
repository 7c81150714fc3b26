"""Find the matches that PCRE2 finds."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sheetml.functions.regex.syntax import PatternError, build_unsupported_error
from sheetml.functions.regex.translation import (
    SubjectTraits,
    Translation,
    compile_re2,
    translate_pattern,
)

# One byte each in UTF-8, like the line breaks that they replace, so that offsets stay the same.
_PLACEHOLDERS = "\x01\x02\x03\x04\x05\x06"
_ASCII_BYTES = bytes(range(128))
_EMPTY_LOOP = "a repeated group that can match empty text"
_UTF8_CONTINUATION_BYTES = range(0x80, 0xC0)


@dataclass(frozen=True, slots=True)
class Match:
    """`start` and `end` are offsets in `Matcher.encoded_text`."""

    start: int
    end: int
    encoded_text: bytes
    translation: Translation
    re2_match: Any

    def get_group(self, key: int | str) -> str:
        """Return the text of the group with the number or name `key`; "" if it did not match."""
        translation = self.translation
        index = translation.group_names.get(key) if isinstance(key, str) else key
        if index is None or index >= len(translation.group_numbers):
            raise PatternError
        if index and not translation.has_exact_groups:
            raise build_unsupported_error(_EMPTY_LOOP)
        start, end = self.re2_match.span(translation.group_numbers[index])
        return self.encoded_text[start:end].decode()

    def get_groups(self) -> list[str]:
        return [self.get_group(index) for index in range(1, len(self.translation.group_numbers))]


class Matcher:
    """A pattern applied to one text. Raises `PatternError` if the pattern is not valid."""

    def __init__(self, pattern: str, text: str, is_caseless: bool) -> None:
        self._arguments = pattern, is_caseless
        self._traits = SubjectTraits(text.endswith("\n"))
        self._translation = translate_pattern(pattern, is_caseless, self._traits)
        try:
            self.encoded_text = self._subject = text.encode()
        except UnicodeEncodeError:
            raise build_unsupported_error("half of a surrogate pair in its text") from None
        if not text.isascii():
            _check_unambiguous(self._translation, self.encoded_text)
        if "\n" in text:
            self._replace_line_breaks(text)
        self._expression = compile_re2(self._translation.pattern)

    def _replace_line_breaks(self, text: str) -> None:
        translation, traits = self._translation, self._traits
        if translation.has_line_break and "\r\n" in text:
            traits = traits._replace(return_placeholder=_find_placeholder(text))
            text = text.replace("\r\n", f"{traits.return_placeholder}\n")
        if translation.has_text_end and traits.ends_with_newline and "\n" in text[:-1]:
            if translation.has_line_anchor:
                raise build_unsupported_error("anchors for both lines and the end of the text")
            traits = traits._replace(newline_placeholder=_find_placeholder(text))
            text = text[:-1].replace("\n", traits.newline_placeholder) + "\n"
        self._traits, self._subject = traits, text.encode()
        self._translation = translate_pattern(*self._arguments, traits)

    def has_match(self) -> bool:
        return self._search(0) is not None

    def find_matches(self) -> Iterator[Match]:
        """Yield successive matches, of which an empty one may directly follow a non-empty one."""
        position = 0
        while position <= len(self._subject) and (re2_match := self._search(position)):
            if not self._translation.has_exact_spans:
                raise build_unsupported_error(_EMPTY_LOOP)
            start, position = re2_match.span()
            yield Match(start, position, self.encoded_text, self._translation, re2_match)
            if start == position:
                # PCRE2 now retries for a non-empty match here, which RE2 cannot be asked for.
                longest = compile_re2(self._translation.pattern, longest_match=True)
                if longest.match(self._subject, position).end() > position:
                    raise build_unsupported_error("both an empty and a longer match at a position")
                position += 1

    def _search(self, position: int) -> Any:
        subject, length = self._subject, len(self._subject)
        match = self._expression.search(subject, position)
        # RE2 searches bytes, and can find an empty match inside a multibyte character.
        while (
            match and match.start() < length and subject[match.start()] in _UTF8_CONTINUATION_BYTES
        ):
            match = self._expression.search(subject, match.start() + 1)
        line_starts = self._translation.line_start_numbers
        if not match or all(match.start(number) != length for number in line_starts):
            return match
        if match.start() < length:
            raise build_unsupported_error("a multiline ^ after a final line break")
        end_traits = self._traits._replace(starts_at_end=True)
        end_translation = translate_pattern(*self._arguments, end_traits)
        return compile_re2(end_translation.pattern).search(subject, length)


def _find_placeholder(text: str) -> str:
    for placeholder in _PLACEHOLDERS:
        if placeholder not in text:
            return placeholder
    raise build_unsupported_error("$ or \\R, on text with many control characters")


def _check_unambiguous(translation: Translation, encoded_text: bytes) -> None:
    non_ascii_text = encoded_text.translate(None, _ASCII_BYTES)
    if any(_has_member(name, non_ascii_text) for name in translation.ambiguous_classes):
        raise build_unsupported_error("a class such as \\w, on text that is not ASCII")


@lru_cache(256)
def _has_member(class_pattern: str, encoded_text: bytes) -> bool:
    return compile_re2(class_pattern).search(encoded_text) is not None
