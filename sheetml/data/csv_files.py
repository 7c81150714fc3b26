"""Decode and split delimited text files such as CSV, and write CSV."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import chain, filterfalse, islice, repeat
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import orjson

from sheetml.array_types import Index
from sheetml.errors import SheetmlError
from sheetml.files.atomic import write_atomically
from sheetml.functions.calendar.serial_dates import NUMPY_EPOCH, SECONDS_PER_DAY
from sheetml.grid import Kind, Values

# Ties go to the earliest delimiter, which is the least likely to be part of a field.
_DELIMITERS = "\t;|,"
# A control character that leaves each line of a one-column file whole.
_NO_DELIMITER = "\x1f"
_DELIMITER_SAMPLE_LINES = 100
# At most the csv module's field size limit.
_DELIMITER_SAMPLE_CHARACTERS = 100_000
_ENCODING_SAMPLE_LINES = 500
# A ragged file is padded to a rectangle of at most this many cells per field, plus the allowance.
_MAX_CELLS_PER_FIELD = 10
_PADDING_ALLOWANCE_CELLS = 1_000_000
_WRITE_CHUNK_ROWS = 4096
# Excel evaluates a field with this prefix as a formula, unless it is a negative number.
_FORMULA_PREFIX = re.compile(r"(?!-\d[\d.,]*(?:[eE][-+]?\d+)?%?\Z)\s*[=+\-@＝＋－＠]|[\t\r]")
# A text without any of these has no such prefix.
_FORMULA_CHARACTER = re.compile(r"[=+\-@＝＋－＠\t\r]")


class DelimitedFields(NamedTuple):
    """The fields of a file, as columns that are padded with "" to equal length."""

    columns: list[list[str]]
    line_numbers: Index  # (row_count,); the line on which each row starts
    field_counts: Index  # (row_count,); before padding
    delimiter: str


class _FlatFields(NamedTuple):
    """The fields of a file in row-major order."""

    fields: list[str]
    line_numbers: Index  # (row_count,)
    field_counts: Index  # (row_count,)


def decode_text(content: bytes, file_name: str, encoding: str | None) -> tuple[str, str]:
    """Decode `content` by its byte-order mark, else by `encoding`, else by a detected encoding.

    Returns the text and the name of the codec.
    """
    import rs_chardet
    import webencodings

    # ASCII lines are no evidence for an encoding, and the detector takes 0.1 s per megabyte.
    lines = islice(filterfalse(bytes.isascii, io.BytesIO(content)), _ENCODING_SAMPLE_LINES)
    sample = b"".join(lines)
    try:
        text, used_encoding = webencodings.decode(
            content,
            webencodings.Encoding(encoding, codecs.lookup(encoding))
            if encoding
            else rs_chardet.detect_rs_enc_name(sample),
            errors="strict",
        )
        null_count = text.rstrip("\0").count("\0")
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise SheetmlError(
            f"Line {line_number} of {file_name} is not {encoding or 'consistently encoded'} text. "
            'Name its encoding with --encoding, such as cp1252, or save it as "CSV UTF-8" or .xlsx.'
        ) from None
    except LookupError, TypeError, ValueError:
        raise SheetmlError(
            f"--encoding {encoding} is not a text encoding. Give one such as utf-8 or cp1252."
        ) from None
    # Exports may have a stray null character; UTF-16 has one for each digit.
    if null_count > max(2, len(text) // 100):
        raise SheetmlError(
            f"{file_name} has null characters. If it is UTF-16 text, give --encoding utf-16-le. "
            "Otherwise save the data as CSV or .xlsx."
        )
    return text, used_encoding.codec_info.name


def split_fields(text: str, file_name: str) -> DelimitedFields:
    """Split `text` at the delimiter that a first line `sep=` declares, or at a detected one."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    text = text.rstrip("\n")
    if declaration := re.match(r'"?sep=(.)"?\n', text):
        # The newline stays, so that line numbers are those of the file.
        delimiter, text = declaration[1], text[declaration.end() - 1 :]
    else:
        delimiter = _detect_delimiter(text)
    if '"' in text:
        fields, line_numbers, field_counts = _split_quoted(text, delimiter, file_name)
    else:
        fields, line_numbers, field_counts = _split_unquoted(text, delimiter)

    column_count = int(field_counts.max(initial=0))
    if (field_counts == column_count).all():
        columns = [fields[index::column_count] for index in range(column_count)]
        return DelimitedFields(columns, line_numbers, field_counts, delimiter)
    max_cell_count = _MAX_CELLS_PER_FIELD * len(fields) + _PADDING_ALLOWANCE_CELLS
    if column_count * len(field_counts) > max_cell_count:
        raise SheetmlError(
            f"{file_name} is not a table: line {line_numbers[field_counts.argmax()]} has "
            f"{column_count:,} fields, and most have far fewer. Save the data as CSV, with one row "
            "on each line."
        )
    # Index -1 selects the empty field that pads short rows.
    field_array = np.array([*fields, ""], object)
    row_offsets = field_counts.cumsum() - field_counts
    columns = [
        field_array[np.where(index < field_counts, row_offsets + index, -1)].tolist()
        for index in range(column_count)
    ]
    return DelimitedFields(columns, line_numbers, field_counts, delimiter)


def _detect_delimiter(text: str) -> str:
    scores = {delimiter: _score_delimiter(text, delimiter) for delimiter in _DELIMITERS}
    return max(scores, key=scores.__getitem__) if any(scores.values()) else _NO_DELIMITER


def _score_delimiter(text: str, delimiter: str) -> float:
    """Compute the fraction of the first rows that `delimiter` splits into the modal field count."""
    sample = io.StringIO(text[:_DELIMITER_SAMPLE_CHARACTERS])
    reader = csv.reader(sample, delimiter=delimiter, skipinitialspace=True)
    rows = [row for row in islice(reader, _DELIMITER_SAMPLE_LINES) if row]
    if not rows:
        return 0
    modal_field_count, modal_row_count = Counter(map(len, rows)).most_common(1)[0]
    # A delimiter also splits the headers, which decimal commas do not.
    fields = (field for row in rows if len(row) == modal_field_count for field in row)
    if modal_field_count == 1 or not (
        len(rows[0]) > 1 or any(re.match(r"[^\W\d]", field) for field in fields)
    ):
        return 0
    return round(modal_row_count / len(rows), 1)


def _split_unquoted(text: str, delimiter: str) -> _FlatFields:
    field_counts = np.fromiter(map(str.count, text.split("\n"), repeat(delimiter)), np.intp) + 1
    fields = text.replace("\n", delimiter).split(delimiter)
    return _FlatFields(fields, np.arange(len(field_counts)) + 1, field_counts)


def _split_quoted(text: str, delimiter: str, file_name: str) -> _FlatFields:
    # An empty line is appended as a sentinel: it is a row of no fields unless a quote is open.
    reader = csv.reader(io.StringIO(text + "\n\n"), delimiter=delimiter, skipinitialspace=True)
    fields: list[str] = []
    end_line_numbers, field_counts = [0], []
    try:
        for row in reader:
            fields += row
            end_line_numbers.append(reader.line_num)
            field_counts.append(len(row))
    except csv.Error:
        # An open quote exceeded the field size limit before it reached the sentinel.
        raise _create_open_quote_error(file_name, end_line_numbers[-1] + 1) from None
    if field_counts.pop():
        raise _create_open_quote_error(file_name, end_line_numbers[-2] + 1)
    line_numbers = np.array(end_line_numbers[:-2]) + 1
    return _FlatFields(fields, line_numbers, np.array(field_counts, np.intp))


def _create_open_quote_error(file_name: str, line_number: int) -> SheetmlError:
    return SheetmlError(
        f"{file_name} has a quotation mark on line {line_number} that is never closed. Remove it."
    )


def write_csv(path: Path, columns: Mapping[str, Values], dates: Collection[str] = ()) -> None:
    """Write `columns` as UTF-8 with a byte-order mark, which Excel needs to recognize it.

    The columns named in `dates` hold serial numbers, and are written in ISO 8601.
    """

    def iterate_fields(name: str) -> Iterator[str]:
        column, is_date = columns[name], name in dates
        # Dates are formatted in one chunk, as either all show their time or none does.
        chunk_size = max(1, column.size) if is_date else _WRITE_CHUNK_ROWS
        chunks = (column[start : start + chunk_size] for start in range(0, column.size, chunk_size))
        return chain.from_iterable(format_csv_column(chunk, is_date) for chunk in chunks)

    def write_rows(file: BinaryIO) -> None:
        text_file = io.TextIOWrapper(file, "utf-8-sig", "replace", newline="")
        writer = csv.writer(text_file)
        writer.writerow(map(_escape_formula, columns))
        writer.writerows(zip(*map(iterate_fields, columns), strict=True))
        text_file.detach()

    write_atomically(path, write_rows)


def _escape_formula(text: str) -> str:
    """Prevent CSV injection: prefix ' to a text that Excel would evaluate as a formula."""
    return "'" + text if _FORMULA_PREFIX.match(text) else text


def format_csv_column(column: Values, is_date: bool) -> list[str]:
    """Format each value of `column` as a CSV field, before quoting."""
    if column.texts is not None and np.isin(column.dense_kinds, (Kind.TEXT, Kind.BLANK)).all():
        texts: list[str] = np.where(column.dense_kinds == Kind.TEXT, column.texts, "").tolist()
        has_prefix = _FORMULA_CHARACTER.search("".join(texts))
        return list(map(_escape_formula, texts)) if has_prefix else texts
    # Adding 0.0 turns -0.0 into 0.0.
    numbers = np.ascontiguousarray(column.numbers, float) + 0.0
    if is_date:
        seconds = np.round((np.nan_to_num(numbers) - NUMPY_EPOCH) * SECONDS_PER_DAY).astype("M8[s]")
        unit = "s" if (numbers[column.dense_kinds == Kind.NUMBER] % 1).any() else "D"
        timestamps = seconds.astype(f"M8[{unit}]").astype(str).tolist()
        fields = [timestamp.replace("T", " ") for timestamp in timestamps]
    else:
        # orjson formats a whole array with the shortest digits that round-trip.
        json_items = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY).decode()[1:-1] + ","
        fields = json_items.replace(".0,", ",").replace("null", "").split(",")[: len(numbers)]
    non_number_indices = np.flatnonzero(column.dense_kinds)
    non_numbers = column[non_number_indices].to_scalars()
    for index, value in zip(non_number_indices.tolist(), non_numbers, strict=True):
        if isinstance(value, str):
            fields[index] = _escape_formula(value)
        else:
            fields[index] = "" if value is None else str(value).upper()
    return fields
