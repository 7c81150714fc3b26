"""Restore a table's columns to their source text, for output next to results."""

import re
from dataclasses import replace

import numpy as np

from sheetml.data.table import DataTable
from sheetml.grid import Kind

_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?:[.,](\d+))?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?)?")


def restore_verbatim(table: DataTable, as_text: bool) -> DataTable:
    """Return `table`, which was read with `verbatim=True`, with the columns of its source.

    With `as_text`, which suits CSV, every text field is unchanged. Otherwise a column of plain
    numbers or ISO dates is parsed where that loses nothing, and any other is unchanged.
    """
    columns, date_columns = dict(table.columns), set(table.date_columns)
    for name, original in table.verbatim_columns.items():
        is_text = original.dense_kinds == Kind.TEXT
        if original.texts is None or not is_text.any():
            columns[name] = original
            continue
        parsed, texts = table.columns[name], original.texts[is_text].tolist()
        is_lossless = (
            not as_text
            and (parsed.dense_kinds[is_text] == Kind.NUMBER).all()
            and _is_lossless(texts, parsed.numbers[is_text].tolist(), name in date_columns)
        )
        if not is_lossless:
            columns[name] = original
            if not np.any(original.dense_kinds == Kind.NUMBER):
                date_columns.discard(name)
    return replace(table, columns=columns, date_columns=frozenset(date_columns))


def _is_lossless(texts: list[str], numbers: list[float], is_date: bool) -> bool:
    """Return whether one format, shortest or with fixed decimals, reproduces all `texts`."""
    number_by_text = dict(zip(texts, numbers, strict=True))
    if len(set(number_by_text.values())) < len(number_by_text):
        return False
    if is_date:
        return all(map(_ISO_DATE.fullmatch, number_by_text))
    decimals = set()
    for text, number in number_by_text.items():
        if text == repr(number):
            decimals.add("" if "e" in text else text.partition(".")[2])
        elif (match := _PLAIN_NUMBER.fullmatch(text)) and float(text.replace(",", ".")) == number:
            decimals.add(match[1] or "")
        else:
            return False
    has_padding = any(len(digits) > 1 and digits.endswith("0") for digits in decimals)
    return not has_padding or len(set(map(len, decimals))) == 1
