"""Extract the references and constants of many formulas at once, into arrays.

What remains of a formula is its skeleton. Formulas with equal skeletons can be evaluated together.
"""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from sheetml.array_types import Index, Mask
from sheetml.formula.tokenizer import FORMULA_SEPARATOR, split_literals
from sheetml.grid import MAX_COLUMNS, MAX_ROWS, Values, parse_column

# Replaces each literal in a skeleton.
LITERAL_PLACEHOLDER = "\x01"
# Sheet names, table columns and array constants begin with these, and stay in the skeleton.
_SKELETON_DELIMITERS = "'[{"
_ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
_KEEP_LETTERS = str.maketrans(":", " ", "$0123456789")
_KEEP_DIGITS = str.maketrans(":", " ", f"${_ALPHABET}{_ALPHABET.lower()}")


class FormulaLiterals(NamedTuple):
    """The skeleton of each formula, and all n literals in reading order."""

    skeletons: list[str]
    edges: Index  # (4, n); the top, left, bottom and right of a reference, and 0 for a constant
    constants: Values  # (n,); 0 for a reference
    is_valid: Mask  # (n,); false for a number that overflows or a reference beyond the sheet


def extract_literals(texts: Sequence[str]) -> FormulaLiterals:
    """Split the formulas `texts` into skeletons and literals.

    A formula that contains `FORMULA_SEPARATOR` or `LITERAL_PLACEHOLDER` gets an empty skeleton.
    """
    joined = FORMULA_SEPARATOR.join(
        "" if FORMULA_SEPARATOR in text or LITERAL_PLACEHOLDER in text else text for text in texts
    )
    segments = split_literals(joined)
    area_texts, constant_texts = segments[1::3], segments[2::3]
    replacements = [LITERAL_PLACEHOLDER] * len(area_texts)
    if any(delimiter in joined for delimiter in _SKELETON_DELIMITERS):
        replacements = [
            text if text and text[0] in _SKELETON_DELIMITERS else LITERAL_PLACEHOLDER
            for text in constant_texts
        ]
        is_literal = list(map(LITERAL_PLACEHOLDER.__eq__, replacements))
        area_texts = list(compress(area_texts, is_literal))
        constant_texts = list(compress(constant_texts, is_literal))
    segments[1::3] = replacements
    segments[2::3] = [""] * len(replacements)

    is_area = np.fromiter(map(bool, area_texts), bool, len(area_texts))
    edges = np.zeros((4, len(area_texts)), np.intp)
    edges[:, is_area] = _parse_edges(list(filter(None, area_texts)))
    # Entry 0 is the filler for references.
    pool = Values.from_scalars([0.0, *map(_parse_constant, filter(None, constant_texts))])
    constants = pool[np.where(is_area, 0, (~is_area).cumsum())]
    is_valid = np.isfinite(constants.numbers) & (edges[2] <= MAX_ROWS)
    return FormulaLiterals("".join(segments).split(FORMULA_SEPARATOR), edges, constants, is_valid)


def _parse_constant(text: str) -> float | str:
    return text[1:-1].replace('""', '"') if text[0] == '"' else float(text)


def _parse_edges(area_texts: list[str]) -> Index:
    """Parse n references such as `B2` or `$A:C` into an array of shape (4, n)."""
    joined = " ".join([*area_texts, ""])
    # These have one entry for each corner.
    rows = np.array([int(row or 0) for row in joined.translate(_KEEP_DIGITS).split(" ")])
    columns = np.array(list(map(parse_column, joined.translate(_KEEP_LETTERS).split(" "))))
    has_colon = np.array([":" in text for text in area_texts], np.intp)
    last_corners = (1 + has_colon).cumsum() - 1
    first_corners = last_corners - has_colon
    top, bottom = np.sort([rows[first_corners], rows[last_corners]], axis=0)
    left, right = np.sort([columns[first_corners], columns[last_corners]], axis=0)
    # `A:A` has no rows, and `1:1` no columns.
    bottom[bottom == 0] = MAX_ROWS
    right[right == 0] = MAX_COLUMNS
    return np.maximum([top, left, bottom, right], 1)
