"""Collect the texts of cells, and replace them where a report quotes them."""

import re
from collections.abc import Container, Iterable

import numpy as np

from sheetml.audit.provenance.sheet_signature import list_texts
from sheetml.grid import Area, CellStorage
from sheetml.layout.labels import normalize_label

# The positions in a message at which a quotation can begin or end.
_TEXT_BOUNDARY = re.compile(r"(?<!\w)|(?!\w)")
# Limits the length of a quotation, and so the number of substrings that are looked up.
_MAX_QUOTED_BOUNDARIES = 100
# Format 1 of the Fit sheet shortened a label to this length.
_FORMAT_1_LABEL_LENGTH = 48


def collect_texts(sheets: Iterable[CellStorage]) -> set[str]:
    return {
        text
        for cells in sheets
        for number, column in cells.columns.items()
        for text in list_texts(cells.read(Area("", column.top, number, column.bottom, number)))
    }


def find_exclusive_texts(texts: set[str], other_texts: set[str]) -> set[str]:
    """Return the `texts` that are not among `other_texts`, and the labels that they shorten to."""
    exclusive_texts = texts - other_texts
    labels = set(map(normalize_label, exclusive_texts))
    labels |= {normalize_label(label, _FORMAT_1_LABEL_LENGTH) for label in labels}
    return (exclusive_texts | labels) - other_texts - {""}


def replace_quotations(message: str, texts: Container[str], placeholder: str) -> str:
    """Substitute `placeholder` for each of `texts` that occurs in `message` at word boundaries."""
    if message in texts:
        return placeholder
    boundaries = [match.start() for match in _TEXT_BOUNDARY.finditer(message)]
    is_quoted = np.zeros(len(message) + 1, bool)
    for position, start in enumerate(boundaries):
        for end in boundaries[position : position + _MAX_QUOTED_BOUNDARIES]:
            # A single character is more often a word of the report than a quotation.
            if end - start > 1 and message[start:end] in texts:
                is_quoted[start:end] = True
    edges = np.flatnonzero(np.diff(is_quoted, prepend=False)).reshape(-1, 2)
    for start, end in edges[::-1].tolist():
        message = message[:start] + placeholder + message[end:]
    return message
