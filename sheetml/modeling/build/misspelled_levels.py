"""Warn about levels of a categorical column that may be misspelled, or merged in error."""

import numpy as np

from sheetml.data.categorical import Categorical, format_level, is_short_code
from sheetml.formatting import format_truncated_list

# A level is rare beside one that has this many times its rows.
_MIN_COUNT_RATIO = 5
_MIN_LABEL_LENGTH = 3
_MAX_LISTED_LEVELS = 5


def describe_suspect_levels(name: str, categorical: Categorical) -> list[str]:
    """Warn of probable typos in the column `name`, and of short codes merged despite their case."""
    warnings = []
    if typos := format_truncated_list(_describe_typos(categorical), _MAX_LISTED_LEVELS, "; "):
        warnings.append(
            f"{name} has rare levels that may be misspelled: {typos}. Each counts as a value of "
            "its own, so correct any typo in the data."
        )
    if codes := format_truncated_list(
        _describe_merged_codes(categorical), _MAX_LISTED_LEVELS, "; "
    ):
        warnings.append(
            f"{name} has codes that differ only in case and count as one: {codes}. If they are "
            "different levels, rename one in the data."
        )
    return warnings


def _describe_typos(categorical: Categorical) -> list[str]:
    """Describe each rare level that is one edit away from a frequent one."""
    counts = categorical.count_levels(np.ones(len(categorical.codes), bool)).tolist()
    levels = [
        (count, label)
        for count, label in zip(counts, categorical.labels, strict=True)
        if isinstance(label, str)
    ]
    levels.sort(key=lambda level: -level[0])
    typos = []
    for rare_count, rare in levels:
        for count, frequent in levels:
            if count < _MIN_COUNT_RATIO * rare_count:
                break
            if len(frequent) >= _MIN_LABEL_LENGTH and _is_one_edit(rare.lower(), frequent.lower()):
                typos.append(f'"{rare}" ({rare_count:,}) resembles "{frequent}" ({count:,})')
                break
    return typos


def _is_one_edit(left: str, right: str) -> bool:
    """Return whether the Damerau-Levenshtein distance is 1, except in digits: Zone 1, Zone 2."""
    while left and right and left[0] == right[0]:
        left, right = left[1:], right[1:]
    while left and right and left[-1] == right[-1]:
        left, right = left[:-1], right[:-1]
    is_transposition = len(left) == 2 and left == right[::-1]
    is_one_edit = max(len(left), len(right)) == 1 or is_transposition
    return is_one_edit and not (left + right).isdigit()


def _describe_merged_codes(categorical: Categorical) -> list[str]:
    if categorical.variants is None:
        return []
    codes_by_lowercase: dict[str, set[str]] = {}
    for spelling in filter(is_short_code, categorical.variants.labels):
        code = "".join(filter(str.isalnum, format_level(spelling)))
        codes_by_lowercase.setdefault(code.lower(), set()).add(code)
    return [" and ".join(sorted(codes)) for codes in codes_by_lowercase.values() if len(codes) > 1]
