"""Tabulate the fits of a batch.

The wide format has a row for each fit and two columns for each coefficient. The long format has a
row for each coefficient of each fit.
"""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass

from sheetml.data.grouping import FieldValue
from sheetml.workflows.batch.task import FitSummary

# With more distinct coefficients than this, the table has the long format.
_MAX_WIDE_COEFFICIENTS = 100
_RESERVED_HEADERS = {"Workbook", "Sheet", "Status", "Rows", "Objective", "Output", "Message"}
_LONG_FORMAT_HEADERS = {"Coefficient", "Value", "SE"}
_TRAILING_HEADER_RANKS = {"Output": 1, "Message": 2}
_OMITTED_IF_EMPTY = ("Rows", "Output")

TableRow = dict[str, FieldValue]


@dataclass(frozen=True)
class BatchEntry:
    """One fit of a batch. `group` has the value of each `by` column."""

    book: str
    sheet: str | None
    group: TableRow
    summary: FitSummary


def build_entry_labels(
    entries: Sequence[BatchEntry], reserved_headers: Container[str] = _RESERVED_HEADERS
) -> list[TableRow]:
    """Build the fields that identify each entry: its workbook, its sheet and its group."""
    needs_book = len({entry.book for entry in entries}) > 1 or not entries[0].group
    needs_sheet = len({entry.sheet for entry in entries} - {None}) > 1
    labels = []
    for entry in entries:
        row: TableRow = {}
        if needs_book:
            row["Workbook"] = entry.book
        if needs_sheet:
            row["Sheet"] = entry.sheet
        for name, value in entry.group.items():
            row[_disambiguate_header(name, reserved_headers, "group")] = value
        labels.append(row)
    return labels


def build_columns(entries: Sequence[BatchEntry]) -> dict[str, list[FieldValue]]:
    name_lists = _name_coefficients(entries)
    is_wide = len({name for names in name_lists for name in names}) <= _MAX_WIDE_COEFFICIENTS
    reserved_headers = _RESERVED_HEADERS if is_wide else _RESERVED_HEADERS | _LONG_FORMAT_HEADERS
    entry_labels = build_entry_labels(entries, reserved_headers)
    rows = []
    for entry, labels, names in zip(entries, entry_labels, name_lists, strict=True):
        rows += _build_rows(entry.summary, labels, names, is_wide)
    headers = sorted(
        dict.fromkeys(header for row in rows for header in row),
        key=lambda header: _TRAILING_HEADER_RANKS.get(header, 0),
    )
    columns = {header: [row.get(header) for row in rows] for header in headers}
    return {
        header: column
        for header, column in columns.items()
        if header not in _OMITTED_IF_EMPTY or any(column)
    }


def _build_rows(
    summary: FitSummary, labels: TableRow, coefficient_names: Sequence[str], is_wide: bool
) -> list[TableRow]:
    leading: TableRow = labels | {
        "Status": summary["status"],
        "Rows": summary["rows"],
        "Objective": summary["objective"],
    }
    message = " ".join([summary["reason"], *summary["warnings"]]).strip() or None
    trailing: TableRow = {**summary["validation"], "Output": summary["output"], "Message": message}
    coefficients = zip(coefficient_names, summary["parameters"], strict=True)
    if coefficient_names and not is_wide:
        return [
            {
                **leading,
                "Coefficient": name,
                "Value": coefficient["value"],
                "SE": coefficient["std_error"],
                **trailing,
            }
            for name, coefficient in coefficients
        ]
    reserved_headers = _RESERVED_HEADERS | labels.keys()
    for name, coefficient in coefficients:
        header = _disambiguate_header(name, reserved_headers, "coefficient")
        leading[header] = coefficient["value"]
        leading[f"{header} SE"] = coefficient["std_error"]
    return [leading | trailing]


def _disambiguate_header(name: str, reserved_headers: Container[str], kind: str) -> str:
    return f"{name} ({kind})" if name in reserved_headers else name


def _name_coefficients(entries: Sequence[BatchEntry]) -> list[list[str]]:
    """Name each entry's coefficients. A missing or duplicate label gets the cell's address.

    The address is that in the model's first fit, as cells below the data move with the row count.
    """
    name_lists = []
    first_addresses: dict[tuple[str, str | None, int], str] = {}
    for entry in entries:
        coefficients = entry.summary["parameters"]
        names = [coefficient["name"] or "" for coefficient in coefficients]
        if len(set(names) - {""}) < len(names):
            name_counts = Counter(names)
            for index, coefficient in enumerate(coefficients):
                key = entry.book, entry.sheet, index
                address = first_addresses.setdefault(key, coefficient["cell"])
                if not names[index] or name_counts[names[index]] > 1:
                    names[index] = f"{names[index]} {address}".lstrip()
        name_lists.append(names)
    return name_lists
