"""Read a table of data from CSV, a workbook, Parquet or a DataFrame."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sheetml import parallel
from sheetml.data.csv_files import decode_text, split_fields
from sheetml.data.dataframes import read_dataframe, read_parquet
from sheetml.data.spreadsheets import read_with_calamine, read_xlsx
from sheetml.data.table import DataTable, format_column_label, is_numeric, shift_dates
from sheetml.data.table_detection import RawColumn
from sheetml.data.table_parsing import SEPARATOR_SAMPLE_ROWS, ReadOptions, parse_grid
from sheetml.data.units.time_zones import DAYS_TO_1904
from sheetml.errors import SheetmlError
from sheetml.files.paths import expand_path
from sheetml.grid import Kind

if TYPE_CHECKING:
    import pandas as pd

type DataSource = str | os.PathLike[str] | pd.DataFrame | DataTable

_PATH_WITH_SHEET = re.compile(r"(?P<path>.*\.(?:xls[xmb]?|ods))#(?P<sheet>.+)", re.IGNORECASE)
_NON_ASCII_AND_AMOUNT = re.compile(r"[-(]?[^\x00-\x7f] ?-?\d+[.,][\d.,]+\)?")
_ZIP_SIGNATURE = b"PK\3\4"
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
_PARQUET_SIGNATURE = b"PAR1"


def read_data(
    source: DataSource,
    sheet: str | None = None,
    date1904: bool = False,
    labels: Collection[str] = (),
    encoding: str | None = None,
    verbatim: bool = False,
) -> DataTable:
    """Read `source`. A workbook's `sheet` may also be named in its path: `data.xlsx#Train`.

    With `date1904`, dates become serial numbers of the 1904 date system. The columns named in
    `labels` are also kept unparsed, and stay text if two of their texts would become one number.
    `encoding` is that of a text file, and is detected by default. `verbatim` also keeps all
    unparsed columns and a DataFrame's index.
    """
    if isinstance(source, DataTable):
        return source
    options = ReadOptions([format_column_label(label) for label in labels], verbatim)
    if isinstance(source, str | os.PathLike):
        path = expand_path(source)
        if match := _PATH_WITH_SHEET.fullmatch(str(path)):
            path, sheet = Path(match["path"]), match["sheet"]
        parallel.report_progress(f"Reading {path.name}")
        table = _read_file(path, sheet, encoding, options)
    else:
        table = read_dataframe(source, "the DataFrame", options)
    return shift_dates(table, -DAYS_TO_1904) if date1904 else table


def get_source_path(source: object) -> Path | None:
    """Return the path of `source` without any sheet name, or None if it is not a file."""
    if not isinstance(source, str | os.PathLike):
        return None
    match = _PATH_WITH_SHEET.fullmatch(str(source))
    return expand_path(match["path"] if match else source)


def _read_file(
    path: Path, sheet: str | None, encoding: str | None, options: ReadOptions
) -> DataTable:
    try:
        content = path.read_bytes()
    except OSError as error:
        reason = str(error.strerror).lower()
        raise SheetmlError(
            f"{path} cannot be read: {reason}. Check its name and directory."
        ) from None
    # Web applications export text under the name .xls, so the signature decides the format.
    is_zip = content.startswith(_ZIP_SIGNATURE)
    if content.startswith(_XLS_SIGNATURE) or (is_zip and path.suffix.lower() in (".xlsb", ".ods")):
        return read_with_calamine(path, content, sheet, options)
    if is_zip:
        return read_xlsx(path, sheet, options)
    if content.startswith(_PARQUET_SIGNATURE) and content.endswith(_PARQUET_SIGNATURE):
        return read_parquet(path, options)
    text, used_encoding = decode_text(content, path.name, encoding)
    del content
    table = replace(_parse_delimited_text(text, path.name, options), encoding=used_encoding)
    if not encoding and not used_encoding.startswith("utf"):
        _check_currency_signs(table)
    return table


def _check_currency_signs(table: DataTable) -> None:
    """Reject amounts whose currency sign became a letter in a wrongly detected code page.

    They would otherwise be read as a categorical column.
    """
    for name, column in table.columns.items():
        if column.texts is None or is_numeric(column):
            continue
        texts = column.texts[column.dense_kinds == Kind.TEXT]
        if len(texts) and all(map(_NON_ASCII_AND_AMOUNT.fullmatch, texts)):
            raise SheetmlError(
                f"{table.name} was read as {table.encoding}, in which the column {name} has "
                f"{texts[0]}. That may be a currency sign of another code page, so name the "
                "right one, such as --encoding cp1252 for £ or --encoding cp874 for ฿."
            )


def _parse_delimited_text(text: str, name: str, options: ReadOptions) -> DataTable:
    if re.match(r"\s*<(?:\?xml|!doctype|html|table)\b", text, re.IGNORECASE):
        raise SheetmlError(f"{name} is HTML or XML. Open it in Excel and save it as .xlsx or CSV.")
    columns, line_numbers, field_counts, delimiter = split_fields(text, name)

    def get_default_separator(body: Sequence[RawColumn]) -> str | None:
        # Excel delimits with semicolons in locales where a comma may be the decimal separator.
        samples = (column[:SEPARATOR_SAMPLE_ROWS] for column in body if isinstance(column, list))
        has_commas = any(
            "," in field for sample in samples for field in sample if field[:1].isdigit()
        )
        return None if delimiter == ";" or has_commas else "."

    parsed = parse_grid(name, columns, line_numbers, options, get_default_separator)
    header_count = field_counts[line_numbers.searchsorted(parsed.header_line_number)]
    for column_index in parsed.column_indices.values():
        if column_index >= header_count:
            row_indices = line_numbers.searchsorted(parsed.table.line_numbers)
            row_index = next(index for index in row_indices if columns[column_index][index].strip())
            raise SheetmlError(
                f"Line {line_numbers[row_index]} of {name} has {field_counts[row_index]} fields, "
                f"but there are {header_count} headers. Put quotes around a field that has "
                f"{delimiter!r} in it, or add the missing header."
            )
    return parsed.table
