"""Interpret a column as numeric, or as a categorical variable with levels and codes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, groupby
from unicodedata import normalize

import numpy as np

from sheetml.array_types import Index, Mask
from sheetml.data.units.definitions import has_unit_conflict
from sheetml.grid import Kind, Scalar, Values
from sheetml.stats.evaluation.predictions import are_filled, are_numbers

MISSING_CODE = -1

# (number, "") for a number and (infinity, text) for a text, so that numbers sort first.
_LevelKey = tuple[float, str]
_MAX_CODE_LETTERS = 2
# Pairs of alleles, at least one of them heterozygous: Aa, or AABb.
_HETEROZYGOTE = re.compile(r"(?=.*[A-Z][a-z])(?:([A-Z])(?i:\1)|([a-z])\2)+")


def format_level(value: Scalar) -> str:
    """Format `value` as a cell displays it, with up to 15 significant digits."""
    if isinstance(value, float):
        return f"{value:.15g}"
    return str(value).upper() if isinstance(value, bool) else str(value)


def coerce_to_numbers(column: Values) -> Values:
    """Convert booleans, which SUMPRODUCT would skip, to 1 and 0, and error values to blanks."""
    if column.kinds is None:
        return column
    kinds = np.where(are_numbers(column), np.uint8(Kind.NUMBER), column.kinds)
    kinds[kinds >= Kind.ERROR] = Kind.BLANK
    return Values(np.nan_to_num(column.numbers), kinds if kinds.any() else None, column.texts)


def is_short_code(label: Scalar) -> bool:
    """Return whether `label` is a text of so few letters that their case may be significant."""
    return isinstance(label, str) and 0 < sum(map(str.isalpha, label)) <= _MAX_CODE_LETTERS


def find_case_collisions(labels: Sequence[Scalar]) -> list[Scalar]:
    """Find the `labels` that equal another one under Excel's case-insensitive = operator."""
    key_counts = Counter(map(_compute_caseless_key, labels))
    return [label for label in labels if key_counts[_compute_caseless_key(label)] > 1]


@dataclass(frozen=True)
class Categorical:
    """A categorical variable: its sorted levels in `labels`, and an index into them for each row.

    A missing value has `MISSING_CODE`. If several spellings were merged into one level,
    `variants` encodes the same rows by their exact spellings.
    """

    labels: list[Scalar]
    codes: Index  # (row_count,)
    variants: Categorical | None = None

    @classmethod
    def from_values(cls, column: Values) -> Categorical:
        """Factorize `column`. The label of a level is its most frequent spelling."""
        if not column.dense_kinds.any():
            numbers, codes = np.unique(column.numbers, return_inverse=True)
            return cls(numbers.tolist(), codes)

        is_present = are_filled(column)
        values = column[is_present].to_scalars()
        spellings = [spelling for spelling, _ in Counter(values).most_common()]
        code_by_spelling = {spelling: code for code, spelling in enumerate(spellings)}
        spelling_codes = np.full(column.size, MISSING_CODE)
        spelling_codes[is_present] = [code_by_spelling[value] for value in values]

        groups = _group_spellings(spellings)
        level_by_spelling = {
            spelling: level for level, group in enumerate(groups) for spelling in group
        }
        # The extra last entry maps MISSING_CODE to itself.
        level_codes = np.array([*map(level_by_spelling.__getitem__, spellings), MISSING_CODE])
        labels = [label.strip() if isinstance(label, str) else label for label, *_ in groups]
        variants = cls(spellings, spelling_codes) if len(labels) < len(spellings) else None
        return cls(labels, level_codes[spelling_codes], variants)

    def to_values(self) -> Values:
        """Decode the rows, with one spelling for each level."""
        return Values.from_scalars([*self.labels, None])[self.codes]

    def count_levels(self, row_mask: Mask) -> Index:
        """Count the rows of each level among the rows in `row_mask`."""
        return np.bincount(self.codes[row_mask] + 1, minlength=len(self.labels) + 1)[1:]

    def list_observed_levels(self, row_mask: Mask) -> list[Scalar]:
        counts = self.count_levels(row_mask)
        return [label for label, count in zip(self.labels, counts, strict=True) if count]

    def recode(self, labels: list[Scalar]) -> Categorical:
        """Encode the same rows against `labels`. A value that matches no label becomes missing."""
        exact_codes = {_compute_exact_key(label): code for code, label in enumerate(labels)}
        # One file may hold 07 as text and another, with fewer rows, as a number.
        loose_codes = {_compute_numeric_key(label): code for code, label in enumerate(labels)}
        loose_codes |= {_compute_caseless_key(label): code for code, label in enumerate(labels)}
        for label in find_case_collisions(labels):
            loose_codes[_compute_caseless_key(label)] = MISSING_CODE

        def find_code(value: Scalar) -> int:
            code = exact_codes.get(_compute_exact_key(value))
            if code is not None:
                return code
            numeric_code = loose_codes.get(_compute_numeric_key(value), MISSING_CODE)
            code = loose_codes.get(_compute_caseless_key(value), numeric_code)
            if code == MISSING_CODE or _has_any_unit_conflict([value, labels[code]]):
                return MISSING_CODE
            return code

        source = self.variants or self
        new_codes = np.array([*map(find_code, source.labels), MISSING_CODE])
        return Categorical(labels, new_codes[source.codes])


def find_level_code(value: Scalar, labels: list[Scalar]) -> int:
    """Find the index in `labels` that `Categorical.recode` gives `value`, or `MISSING_CODE`."""
    return int(Categorical.from_values(Values.from_scalars([value])).recode(labels).codes[0])


def _group_spellings(spellings: list[Scalar]) -> list[list[Scalar]]:
    """Group `spellings` by level, in sorted order. Each group keeps the order of `spellings`."""
    groups_by_key: dict[_LevelKey, list[Scalar]] = {}
    for spelling in spellings:
        groups_by_key.setdefault(_compute_caseless_key(spelling), []).append(spelling)
    groups: list[list[Scalar]] = []
    for key in sorted(groups_by_key):
        group = groups_by_key[key]
        if _is_case_significant(group, is_only_level=len(groups_by_key) == 1):
            subgroups = groupby(sorted(group, key=_compute_exact_key), _compute_exact_key)
            groups += [list(subgroup) for _, subgroup in subgroups]
        else:
            groups.append(group)
    return groups


def _is_case_significant(spellings: Sequence[Scalar], is_only_level: bool) -> bool:
    """Return True for unit symbols, genotypes, and short codes that are a column's only level."""
    if len(spellings) == 1 or not all(isinstance(spelling, str) for spelling in spellings):
        return False
    return (
        _has_any_unit_conflict(spellings)
        or any(_HETEROZYGOTE.fullmatch(str(spelling).strip()) for spelling in spellings)
        or (is_only_level and is_short_code(spellings[0]))
    )


def _has_any_unit_conflict(spellings: Sequence[Scalar]) -> bool:
    """Return whether two `spellings` of one text are different units, as mW and MW are."""
    return any(has_unit_conflict(*pair) for pair in combinations(map(str, spellings), 2))


def _normalize_text(text: str) -> str:
    """Normalize whitespace and the Unicode form, and remove a period after a final letter."""
    normalized = " ".join(normalize("NFKC", text).split())
    return normalized.removesuffix(".") if normalized[-2:-1].isalpha() else normalized


def _compute_exact_key(value: Scalar) -> _LevelKey:
    return (value, "") if isinstance(value, float) else (np.inf, _normalize_text(str(value)))


def _compute_caseless_key(value: Scalar) -> _LevelKey:
    number, text = _compute_exact_key(value)
    return number, text.lower()


def _compute_numeric_key(value: Scalar) -> _LevelKey:
    """Compute the key of `value` as a number if it converts to one, else its caseless key."""
    try:
        return _compute_caseless_key(float(value) if isinstance(value, str | bool) else value)
    except ValueError:
        return _compute_caseless_key(value)
