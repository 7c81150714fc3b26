"""Encode values of any kind as integers that compare and sort as the values do in Excel."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from sheetml.array_types import Array, Index, Mask
from sheetml.autodiff import Tracer
from sheetml.functions.results import materialize_errors
from sheetml.grid import ERROR_CODES, Kind, Values

# Counting sort is used for more integers than this, if their range is below a multiple of that.
_COUNTING_SORT_THRESHOLD = 1000
_MAX_RANGE_PER_NUMBER = 4
# Symbols sort before digits and letters, in this order.
_SYMBOLS = ' !"#$%&()*,./:;?@[\\]^_`{|}~+<=>'
# Hyphens, apostrophes and combining accents only break ties.
_TIE_BREAKING_CODE_POINTS = [*map(ord, "-'"), *range(0x300, 0x370)]
_COLLATION = {ord(symbol): rank for rank, symbol in enumerate(_SYMBOLS, 1)} | dict.fromkeys(
    _TIE_BREAKING_CODE_POINTS
)
_WILDCARD = re.compile(r"[*?~]")


def _compute_collation_key(lowercase: str) -> str:
    """Build a key that sorts by base characters, then by length, and then by code points."""
    base = lowercase if lowercase.isascii() else unicodedata.normalize("NFKD", lowercase.casefold())
    return f"{base.translate(_COLLATION)}\0{chr(min(len(lowercase), 0xFFFF))}{lowercase}"


def factorize_texts(texts: Sequence[str], needs_order: bool) -> tuple[list[str], Index]:
    """Return the distinct lower-case `texts`, sorted if `needs_order`, and each text's index."""
    lowercase_by_text = {text: text.lower() for text in dict.fromkeys(texts)}
    distinct = list(dict.fromkeys(lowercase_by_text.values()))
    if needs_order:
        distinct.sort(key=_compute_collation_key)
    code_by_lowercase = dict(zip(distinct, range(len(distinct)), strict=True))
    codes = map(code_by_lowercase.__getitem__, map(lowercase_by_text.__getitem__, texts))
    return distinct, np.fromiter(codes, np.intp, len(texts))


def drop_traced_numbers(cells: Values, keys: Values) -> Values:
    """Replace the traced numbers of `cells` by zeros, if all `keys` are text or blank.

    No number equals such a key, so the numbers need not be concretized.
    """
    if (
        isinstance(cells.numbers, Tracer)
        and np.isin(keys.dense_kinds, (Kind.TEXT, Kind.BLANK)).all()
    ):
        return cells.with_numbers(np.zeros(cells.shape))
    return cells


def _factorize_numbers(numbers: Array) -> tuple[Array, Index]:
    """Return the sorted distinct `numbers`, and each number's index among them."""
    if (
        len(numbers) > _COUNTING_SORT_THRESHOLD
        and np.ptp(numbers) < _MAX_RANGE_PER_NUMBER * len(numbers)
        and (numbers == np.rint(numbers)).all()
    ):
        # Most lookup keys are integers in a narrow range.
        offsets = (numbers - numbers.min()).astype(np.intp)
        is_present = np.bincount(offsets) > 0
        return np.flatnonzero(is_present) + numbers.min(), (is_present.cumsum() - 1)[offsets]
    return np.unique(numbers, return_inverse=True)


class SortKeys:
    """A common integer encoding of `arrays`: numbers, then texts, booleans, errors and the blank.

    `codes` has one array for each of `arrays`, and `numbers` and `texts` hold the distinct values.
    Texts are in arbitrary order unless `needs_order`, as sorting them is slow.
    """

    def __init__(self, *arrays: Values, needs_order: bool = True) -> None:
        values = Values.concatenate([materialize_errors(array).reshape(-1) for array in arrays], 0)
        kinds, numbers = values.dense_kinds, np.asarray(values.numbers)
        is_number, is_text = kinds == Kind.NUMBER, kinds == Kind.TEXT
        codes = np.empty(values.size, np.intp)
        self.numbers, codes[is_number] = _factorize_numbers(numbers[is_number])
        texts = [] if values.texts is None else values.texts[is_text].tolist()
        self.texts, text_codes = factorize_texts(texts, needs_order)
        self.first_text_code = len(self.numbers)
        self.first_boolean_code = self.first_text_code + len(self.texts)
        self.first_error_code = self.first_boolean_code + 2
        self.blank_code = self.first_error_code + len(ERROR_CODES)
        self.code_count = self.blank_code + 1
        if values.kinds is not None:
            codes[is_text] = self.first_text_code + text_codes
            is_boolean, is_error = kinds == Kind.BOOLEAN, kinds >= Kind.ERROR
            codes[is_boolean] = self.first_boolean_code + numbers[is_boolean]
            codes[is_error] = np.intp(self.first_error_code - Kind.ERROR) + kinds[is_error]
            codes[kinds == Kind.BLANK] = self.blank_code
        ends = np.cumsum([array.size for array in arrays]).tolist()
        self.codes = [
            codes[end - array.size : end].reshape(array.shape)
            for array, end in zip(arrays, ends, strict=True)
        ]

    def get_kind_intervals(self, codes: Index) -> tuple[Index, Index]:
        """Return, for each of `codes`, the half-open interval of all codes of the same kind."""
        boundaries = np.array(
            [
                0,
                self.first_text_code,
                self.first_boolean_code,
                self.first_error_code,
                self.blank_code,
                self.code_count,
            ]
        )
        end_indices = np.searchsorted(boundaries, codes, side="right")
        return boundaries[end_indices - 1], boundaries[end_indices]

    def find_wildcard_codes(self, codes: Index) -> list[int]:
        """List the distinct `codes` that represent a text with wildcards."""
        is_text = (codes >= self.first_text_code) & (codes < self.first_boolean_code)
        return [
            code
            for code in sorted(set(codes[is_text].tolist()))
            if _WILDCARD.search(self.texts[code - self.first_text_code])
        ]

    def match_wildcard(self, pattern_code: int) -> Mask:
        """Test, for every code, whether it is a text that matches the pattern `pattern_code`."""
        regex = _compile_wildcard(self.texts[pattern_code - self.first_text_code])
        is_match = np.zeros(self.code_count, bool)
        text_codes = slice(self.first_text_code, self.first_boolean_code)
        is_match[text_codes] = list(map(bool, map(regex.fullmatch, self.texts)))
        return is_match


def translate_wildcard_segments(pattern: str) -> list[str]:
    """Split the wildcard `pattern` at each `*`, and translate each segment to a regex."""
    segments = [""]
    for token in re.findall(r"~[*?~]|.", pattern, re.DOTALL):
        if token == "*":
            segments.append("")
        else:
            segments[-1] += "." if token == "?" else re.escape(token[-1])
    return segments


@lru_cache(maxsize=1024)
def _compile_wildcard(pattern: str) -> re.Pattern[str]:
    prefix, *segments = translate_wildcard_segments(pattern)
    if not segments:
        return re.compile(prefix, re.DOTALL)
    # Atomic groups prevent exponential backtracking in a pattern with many stars.
    middle = "".join(f"(?>.*?{segment})" for segment in segments[:-1])
    return re.compile(f"{prefix}{middle}.*{segments[-1]}", re.DOTALL)


def factorize_rows(*columns: Index) -> tuple[Index, Index]:
    """Group rows by their codes in `columns`, in lexicographic order.

    Returns the first row of each group, and the group of each row.
    """
    first_rows, groups = np.zeros(1, np.intp), np.zeros(len(columns[0]), np.intp)
    for column in columns:
        if column.min() < column.max():
            combined_codes = groups * (column.max(initial=0) + 1) + column
            _, first_rows, groups = np.unique(
                combined_codes, return_index=True, return_inverse=True
            )
    return first_rows, groups
