"""The regular expression functions."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from sheetml.functions.errors import UnsupportedError
from sheetml.functions.parameters import Integer, Text
from sheetml.functions.regex import Matcher, PatternError
from sheetml.functions.registry import function
from sheetml.functions.results import MAX_TEXT_LENGTH
from sheetml.functions.scalar_map import NA_ERROR, VALUE_ERROR, vectorize_scalar, vectorize_spilling
from sheetml.grid import Kind, Scalar

_IGNORE_CASE = Integer(choices=(0, 1), domain_error=Kind.VALUE, default=0.0)
_REPLACEMENT_TOKEN = re.compile(
    r"(?P<literal>[^$\\]+)|\$(?P<dollar>\$)"
    r"|\$(?P<brace>\{)?(?:(?P<number>\d{1,9}(?!\d))|(?P<name>[A-Za-z_]\w*))(?(brace)\})"
    # The meaning of these depends on PCRE2's release and options, which Excel does not document.
    r"|(?P<undocumented>\\.?|\$[&`'+<*]|\$\{\*|\$\{\w+:)|\$",
    re.ASCII,
)


class _ReturnMode(IntEnum):
    FIRST_MATCH = 0
    ALL_MATCHES = 1
    CAPTURE_GROUPS = 2


class _GroupReference(NamedTuple):
    number_or_name: int | str


def matches_lookup_pattern(pattern: str, text: str) -> bool:
    """Test `text` for the regex match mode of XMATCH and XLOOKUP."""
    try:
        return Matcher(pattern, text, is_caseless=False).has_match()
    except PatternError:
        raise UnsupportedError("a lookup by an invalid regular expression") from None


@function("REGEXTEST", Text(), Text(), _IGNORE_CASE, skips_empty=True)
@vectorize_scalar
def regextest(text: str, pattern: str, ignore_case: int) -> Scalar:
    """Return whether any part of a text matches a regular expression."""
    try:
        return Matcher(pattern, text, bool(ignore_case)).has_match()
    except PatternError:
        return VALUE_ERROR


@function(
    "REGEXEXTRACT",
    Text(),
    Text(),
    Integer(choices=(0, 1, 2), domain_error=Kind.VALUE, default=0.0),
    _IGNORE_CASE,
    skips_empty=True,
)
@vectorize_spilling
def regexextract(
    text: str, pattern: str, return_mode: int, ignore_case: int
) -> Sequence[Sequence[Scalar]]:
    """Return the first match of a regular expression, all matches, or the first's groups."""
    try:
        matches = Matcher(pattern, text, bool(ignore_case)).find_matches()
    except PatternError:
        return [[VALUE_ERROR]]
    first_match = next(matches, None)
    if first_match is None:
        return [[NA_ERROR]]
    if return_mode == _ReturnMode.ALL_MATCHES:
        return [[match.get_group(0) for match in (first_match, *matches)]]
    if return_mode == _ReturnMode.CAPTURE_GROUPS:
        return [first_match.get_groups() or [VALUE_ERROR]]
    return [[first_match.get_group(0)]]


@function(
    "REGEXREPLACE", Text(), Text(), Text(), Integer(default=0.0), _IGNORE_CASE, skips_empty=True
)
@vectorize_scalar
def regexreplace(
    text: str, pattern: str, replacement: str, occurrence: int, ignore_case: int
) -> Scalar:
    """Return a text with one or all matches replaced. `$1` refers to the first group."""
    try:
        return _replace_matches(Matcher(pattern, text, bool(ignore_case)), replacement, occurrence)
    except PatternError:
        return VALUE_ERROR


def _replace_matches(matcher: Matcher, replacement: str, occurrence: int) -> Scalar:
    """Replace match number `occurrence`, counted from the end if negative; all matches for 0."""
    matches = list(matcher.find_matches())
    if abs(occurrence) > len(matches):
        matches = []
    elif occurrence:
        matches = [matches[occurrence - 1 if occurrence > 0 else occurrence]]
    segments = []
    byte_offset = inserted_length = 0
    for match in matches:
        segments.append(matcher.encoded_text[byte_offset : match.start].decode())
        for token in _parse_replacement(replacement):
            segment = token if isinstance(token, str) else match.get_group(token.number_or_name)
            segments.append(segment)
            inserted_length += len(segment)
            if inserted_length > MAX_TEXT_LENGTH:
                return VALUE_ERROR
        byte_offset = match.end
    return "".join(segments) + matcher.encoded_text[byte_offset:].decode()


@lru_cache(64)
def _parse_replacement(replacement: str) -> list[str | _GroupReference]:
    tokens: list[str | _GroupReference] = []
    for match in _REPLACEMENT_TOKEN.finditer(replacement):
        if match["undocumented"]:
            raise UnsupportedError(f"{match[0]} in the replacement of a regular expression")
        if match[0] == "$":
            raise PatternError
        literal = match["literal"] or match["dollar"]
        tokens.append(literal or _GroupReference(match["name"] or int(match["number"])))
    return tokens
