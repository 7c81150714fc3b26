"""The number format codes of a row's cells, which show whether a number is a date or has a unit."""

import re

from sheetml.xlsx.reader.document import Document
from sheetml.xlsx.reader.number_formats import parse_style_indices, read_style_formats
from sheetml.xlsx.scanner.cell_keys import get_key_column, get_key_row
from sheetml.xlsx.scanner.cell_scanner import ChunkScan
from sheetml.xlsx.scanner.tag_scanner import TagKind

# The groups capture what is displayed: quoted text, a currency symbol or an escaped character.
# Other bracketed codes, padding and fill characters are matched but not captured.
_LITERAL = re.compile(r'"([^"]*)"|\[\$([^\]-]*)[^\]]*\]|\\(.)|\[[^\]]*\]|[_*].')
_FIRST_SECTION = re.compile(r'(?:"[^"]*"|\\.|[^;])*')
_THOUSANDS_SCALING = re.compile(r"[0#?],+(?![0#?,])")
_NUMBER_PLACEHOLDER = re.compile(r"General|[Ee][-+]|[-+0#?.,/@]")


def read_format_codes(document: Document, sheet: str, row: int) -> dict[int, str]:
    """Return the format code that the file has for each cell in `row` of `sheet`, by column."""
    source = document.sheet_sources.get(sheet)
    if source is None:
        return {}
    chunk = next(source.select_chunks(lambda offsets: row in offsets.rows), None)
    if chunk is None:
        return {}
    scan = ChunkScan(chunk)
    codes = read_style_formats(document.package, document.workbook_part_name)
    is_in_row = get_key_row(scan.keys) == row
    style_indices = parse_style_indices(scan, TagKind.CELL)[is_in_row].clip(0)
    cells = zip(get_key_column(scan.keys[is_in_row]).tolist(), style_indices.tolist(), strict=True)
    return {column: codes[index] for column, index in cells if index < len(codes)}


def is_date_format(code: str) -> bool:
    return bool(re.search("[dmyhs]", _LITERAL.sub("", code), re.IGNORECASE))


def get_format_label(code: str) -> str:
    """Return what `code` displays next to a positive number, such as "%", "€" or "kg", or "".

    A format that scales by thousands has none, as its label is not the stored number's unit.
    """
    section_match = _FIRST_SECTION.match(code)
    section = section_match[0] if section_match else code
    placeholders = _LITERAL.sub("", section)
    if is_date_format(section) or _THOUSANDS_SCALING.search(placeholders):
        return ""
    if "%" in placeholders:
        return "%"
    literals = "".join(map("".join, _LITERAL.findall(section)))
    # A quoted percent sign does not multiply by 100.
    return (literals + _NUMBER_PLACEHOLDER.sub("", placeholders)).strip(" %()+-")
