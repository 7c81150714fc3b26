"""Functions that concatenate, slice, search and transform text.

LENB and the related functions count bytes only if Excel's language is Chinese, Japanese or Korean,
so here they count characters.
"""

import re
from functools import lru_cache, reduce
from typing import Any
from unicodedata import east_asian_width

import numpy as np

from sheetml.functions.calendar.serial_dates import Integers
from sheetml.functions.errors import UnsupportedError
from sheetml.functions.kernels.sort_keys import translate_wildcard_segments
from sheetml.functions.operators import make_checked_texts
from sheetml.functions.parameters import Integer, Text
from sheetml.functions.registry import function
from sheetml.functions.results import MAX_TEXT_LENGTH
from sheetml.functions.scalar_map import NA_ERROR, VALUE_ERROR, vectorize_scalar
from sheetml.grid import Kind, Scalar, Values

_COUNT = Integer(at_least=0, domain_error=Kind.VALUE)
_POSITION = Integer(at_least=1, domain_error=Kind.VALUE)
_OPTIONAL_COUNT = Integer(has_tolerance=True, at_least=0, domain_error=Kind.VALUE, default=1.0)
_OPTIONAL_POSITION = Integer(at_least=1, domain_error=Kind.VALUE, default=1.0)
_MAX_REPT_CHARACTERS = 500_000_000
_DELETE_CONTROL_CHARACTERS = dict.fromkeys([*range(32), *range(128, 160)])
# Indexed by code. The five unassigned codes map to the same Unicode code points.
_WINDOWS_1252 = "".join(
    bytes([code]).decode("cp1252", "ignore") or chr(code) for code in range(256)
)


def _to_utf16_units(text: str) -> str:
    """Expand `text` to UTF-16 code units, in which Excel counts. An emoji is a surrogate pair."""
    if text.isascii():
        return text
    return "".join(map(chr, memoryview(text.encode("utf-16", "surrogatepass")[2:]).cast("H")))


def _from_utf16_units(units: str) -> str:
    try:
        return units.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise UnsupportedError("text that is split within a surrogate pair") from None


@function("CONCATENATE _LONGTEXT", Text(), repeated_parameter_count=1)
def concatenate(*texts: Any) -> Values:
    """Return the concatenation of texts."""
    return make_checked_texts(reduce(np.add, texts))


@function("LEN LENB", Text())
@vectorize_scalar
def len_(text: str) -> int:
    """Return the number of characters."""
    return len(_to_utf16_units(text))


@function("LEFT LEFTB", Text(), _OPTIONAL_COUNT)
@vectorize_scalar
def left(text: str, num_chars: int) -> str:
    """Return the first characters of a text."""
    return text[:num_chars]


@function("RIGHT RIGHTB", Text(), _OPTIONAL_COUNT)
@vectorize_scalar
def right(text: str, num_chars: int) -> str:
    """Return the last characters of a text."""
    return text[-num_chars:] if num_chars else ""


@function("MID MIDB", Text(), _POSITION, _COUNT)
@vectorize_scalar
def mid(text: str, start_num: int, num_chars: int) -> str:
    """Return a substring, given its start position and length."""
    substring = _to_utf16_units(text)[start_num - 1 : start_num - 1 + num_chars]
    return substring if substring.isascii() else _from_utf16_units(substring)


@function("REPLACE REPLACEB", Text(), _POSITION, _COUNT, Text())
@vectorize_scalar
def replace(text: str, start_num: int, num_chars: int, new_text: str) -> str:
    """Return a text with the characters at a given position replaced."""
    units = _to_utf16_units(text)
    return _from_utf16_units(units[: start_num - 1] + new_text + units[start_num - 1 + num_chars :])


@function(
    "SUBSTITUTE", Text(), Text(), Text(), Integer(above=0, domain_error=Kind.VALUE, default=None)
)
@vectorize_scalar
def substitute(text: str, old_text: str, new_text: str, instance_num: int | None) -> Scalar:
    """Return a text with one or all occurrences of a substring replaced."""
    count = text.count(old_text) if old_text else 0
    if count < (instance_num or 1):
        return text
    if instance_num is None:
        is_within_limit = len(text) + count * (len(new_text) - len(old_text)) <= MAX_TEXT_LENGTH
        return text.replace(old_text, new_text) if is_within_limit else VALUE_ERROR
    *before, after = text.split(old_text, instance_num)
    return old_text.join(before) + new_text + after


@function("REPT", Text(), _COUNT)
def rept(text: Any, number_times: Integers) -> Values:
    """Return a text repeated a given number of times."""
    lengths = len_(text).numbers * number_times
    if lengths[lengths <= MAX_TEXT_LENGTH].sum() > _MAX_REPT_CHARACTERS:
        raise UnsupportedError(f"REPT for more than {_MAX_REPT_CHARACTERS:,} characters in total")
    return _repeat_text(text, number_times)


@vectorize_scalar
def _repeat_text(text: str, count: int) -> Scalar:
    return text * count if len(text) * count <= MAX_TEXT_LENGTH else VALUE_ERROR


@function("FIND FINDB", Text(), Text(), _OPTIONAL_POSITION)
@vectorize_scalar
def find(find_text: str, within_text: str, start_num: int) -> Scalar:
    """Return the position of one text in another, case-sensitive."""
    index = _to_utf16_units(within_text).find(_to_utf16_units(find_text), start_num - 1)
    return index + 1 if index >= 0 else VALUE_ERROR


@function("SEARCH SEARCHB", Text(), Text(), _OPTIONAL_POSITION)
@vectorize_scalar
def search(find_text: str, within_text: str, start_num: int) -> Scalar:
    """Return the position of one text in another, case-insensitive, with wildcards ? and *."""
    units = _to_utf16_units(within_text)
    match = _compile_wildcard_search(_to_utf16_units(find_text)).match(units, start_num - 1)
    return match.start(1) + 1 if match and start_num <= len(units) + 1 else VALUE_ERROR


@lru_cache(1024)
def _compile_wildcard_search(find_text: str) -> re.Pattern[str]:
    """Compile each segment between asterisks as an atomic group, which prevents backtracking."""
    # A tilde before anything but a wildcard is ignored.
    segments = translate_wildcard_segments(re.sub(r"(~[*?~])|~", r"\1", find_text))
    return re.compile(
        "".join(f"(?>.*?({segment}))" for segment in segments), re.IGNORECASE | re.DOTALL
    )


@function("EXACT", Text(), Text())
def exact(text1: Any, text2: Any) -> Any:
    """Return whether two texts are equal, case-sensitive."""
    return text1 == text2


@function("LOWER", Text())
@vectorize_scalar
def lower(text: str) -> str:
    """Return a text in lowercase."""
    # `str.lower` would map İ to two characters.
    return text.replace("İ", "i").lower()


def _to_uppercase(text: str) -> str:
    if text.isascii():
        return text.upper()
    # Excel maps characters one to one, so ß is unchanged.
    return "".join(
        uppercase if len(uppercase := letter.upper()) == 1 else letter for letter in text
    )


@function("UPPER", Text())
@vectorize_scalar
def upper(text: str) -> str:
    """Return a text in uppercase."""
    return _to_uppercase(text)


@function("PROPER", Text())
@vectorize_scalar
def proper(text: str) -> str:
    """Return a text in title case: uppercase for each letter that does not follow a letter."""
    if text.isascii():
        return text.title()
    return re.sub(
        r"([^\W\d_])([^\W\d_]*)", lambda word: _to_uppercase(word[1]) + word[2].lower(), text
    )


@function("TRIM", Text())
@vectorize_scalar
def trim(text: str) -> str:
    """Return a text with single spaces between its words, and none around them."""
    return " ".join(filter(None, text.split(" ")))


@function("CLEAN", Text())
@vectorize_scalar
def clean(text: str) -> str:
    """Return a text without control characters."""
    return text.translate(_DELETE_CONTROL_CHARACTERS)


@function("ASC", Text())
@vectorize_scalar
def asc(text: str) -> str:
    """Return a text unchanged. Full-width characters are not supported."""
    if any(east_asian_width(letter) in "WF" for letter in text):
        raise UnsupportedError("ASC of full-width text, which depends on Excel's language")
    return text


@function("ENCODEURL", Text())
@vectorize_scalar
def encodeurl(text: str) -> str:
    """Return a text with all characters but letters, digits and `-_.` percent-encoded."""
    from urllib.parse import quote

    return quote(text, safe="", errors="replace").replace("~", "%7E")


@function("CHAR", Integer(at_least=1, at_most=255, domain_error=Kind.VALUE))
@vectorize_scalar
def char(code: int) -> str:
    """Return the character with a code in Windows-1252."""
    return _WINDOWS_1252[code]


@function("CODE", Text())
@vectorize_scalar
def code_(text: str) -> Scalar:
    """Return the Windows-1252 code of the first character, or that of ? if it has none."""
    if not text:
        return VALUE_ERROR
    return _WINDOWS_1252.index(text[0] if text[0] in _WINDOWS_1252 else "?")


@function("UNICHAR", Integer(at_least=1, at_most=0x10FFFF, domain_error=Kind.VALUE))
@vectorize_scalar
def unichar(code: int) -> Scalar:
    """Return the character at a Unicode code point."""
    is_surrogate = 0xD800 <= code <= 0xDFFF
    is_noncharacter = code & 0xFFFE == 0xFFFE
    return NA_ERROR if is_surrogate or is_noncharacter else chr(code)


@function("UNICODE", Text())
@vectorize_scalar
def unicode(text: str) -> Scalar:
    """Return the Unicode code point of the first character."""
    return ord(text[0]) if text else VALUE_ERROR
