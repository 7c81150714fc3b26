"""Split a worksheet part into chunks of whole rows and the envelope around them."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lxml import etree

from sheetml.grid import MAX_COLUMNS, format_column
from sheetml.xlsx.scanner.cell_keys import parse_ref
from sheetml.xlsx.scanner.tag_scanner import IrregularXmlError
from sheetml.xlsx.xml_parsing import (
    CorruptFileError,
    Element,
    get_element_namespace,
    get_local_name,
    is_true,
    parse_xml,
    serialize_xml,
)

# The pending bytes are searched again for each block, so unbounded padding takes quadratic time.
MAX_PENDING_BYTES = 50_000_000

_SHEET_DATA_START_TAG = re.compile(rb"<((?:[\w.-]+:)?)sheetData(\s[^<>]*?)?(/?)>")
_ZERO_WIDTH = re.compile(r"0+(\.0*)?")


class SheetEnvelope:
    """The XML before the first row (`head`) and after the last (`tail`), set by `split_chunks`."""

    def __init__(self) -> None:
        self.head = self.tail = b""

    def split_chunks(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """Yield at least one chunk of whole rows, without namespace prefixes on their tags.

        `blocks` are the bytes of the part, split at arbitrary offsets.
        """
        blocks = iter(blocks)
        pending = b""
        while not (start_tag := _SHEET_DATA_START_TAG.search(pending)):
            block = next(blocks, b"")
            if not block:
                raise IrregularXmlError("it has no sheetData")
            pending = _append_block(pending, block)
        prefix, attributes, self_closing_slash = start_tag.groups(b"")
        end_tag = b"</%bsheetData>" % prefix
        self.head = pending[: start_tag.start()] + b"<%bsheetData%b>" % (prefix, attributes)
        pending = (end_tag if self_closing_slash else b"") + pending[start_tag.end() :]
        for block in blocks:
            last_row_start = pending.rfind(b"<%brow " % prefix)
            if last_row_start > 0:
                yield _strip_prefix(pending[:last_row_start], prefix)
            elif last_row_start < 0 and b"<%brow>" % prefix in pending:
                raise IrregularXmlError("its rows are not numbered")
            pending = _append_block(pending[max(last_row_start, 0) :], block)
        rows, matched_end_tag, remainder = pending.rpartition(end_tag)
        if not matched_end_tag:
            raise IrregularXmlError("its sheetData is not closed")
        self.tail = end_tag + remainder
        self._validate_and_declare_namespace(prefix)
        yield _strip_prefix(rows, prefix)

    def _validate_and_declare_namespace(self, prefix: bytes) -> None:
        """Check the envelope, and declare the default namespace for rows that lost `prefix`."""
        try:
            root = self.parse_root()
        except CorruptFileError as error:
            raise IrregularXmlError(str(error)) from None
        sheet_data = root.find("{*}sheetData")
        encoding = root.getroottree().docinfo.encoding or "UTF-8"
        if sheet_data is None or b"<!" in self.head or encoding.upper() != "UTF-8":
            raise IrregularXmlError("it has comments or is not in UTF-8")
        namespace = get_element_namespace(sheet_data)
        if prefix and sheet_data.nsmap.get(None) != namespace:
            self.head = self.head[:-1] + f' xmlns="{namespace}">'.encode()
            self._validate_and_declare_namespace(b"")

    def parse_root(self) -> Element:
        """Parse the worksheet without its rows."""
        return parse_xml(self.head + self.tail, "it")


class ColumnStyle(NamedTuple):
    """A run of columns, and the cell style index of their empty cells."""

    left: int
    right: int
    style_index: int


def iterate_column_styles(root: Element) -> Iterator[ColumnStyle]:
    for element in root.iterfind("{*}cols/{*}col"):
        attributes = [element.get(name, "") for name in ("min", "max", "style")]
        if all(map(str.isdecimal, attributes)):
            yield ColumnStyle(*map(int, attributes))


def find_hidden_columns(root: Element) -> frozenset[int]:
    """Return the numbers of the columns that are hidden or have zero width."""
    columns: set[int] = set()
    for element in root.iterfind("{*}cols/{*}col"):
        left, right = element.get("min", ""), element.get("max", "")
        has_zero_width = _ZERO_WIDTH.fullmatch(element.get("width", ""))
        is_hidden = is_true(element.get("hidden")) or has_zero_width
        if is_hidden and left.isdecimal() and right.isdecimal():
            columns.update(range(int(left), min(int(right), MAX_COLUMNS) + 1))
    return frozenset(columns)


def _append_block(pending: bytes, block: bytes) -> bytes:
    if len(pending) > MAX_PENDING_BYTES:
        raise IrregularXmlError(
            f"more than {MAX_PENDING_BYTES // 10**6} MB of it lie outside its rows"
        )
    return pending + block


def _strip_prefix(rows: bytes, prefix: bytes) -> bytes:
    return rows.replace(b"<" + prefix, b"<").replace(b"</" + prefix, b"</") if prefix else rows


def normalize_worksheet(xml: bytes) -> bytes:
    """Rewrite a worksheet with lxml in the form that the scanner accepts.

    That form is UTF-8 with double quotes and no comments, and its rows and cells are addressed
    and sorted.
    """
    root = parse_xml(xml, "it")
    old_sheet_data = root.find("{*}sheetData")
    if old_sheet_data is None or get_local_name(root) != "worksheet":
        raise CorruptFileError("it is not a worksheet")
    following_elements = list(old_sheet_data.itersiblings())
    # Rows that move into this element take the default namespace, whatever prefix they had.
    namespaces = {None: get_element_namespace(root)}
    sheet_data = etree.SubElement(root, old_sheet_data.tag, nsmap=namespaces)
    root.extend(following_elements)
    for row_number, (row, cells) in sorted(_assign_addresses(old_sheet_data).items()):
        row.set("r", str(row_number))
        sorted_cells = [cells[column] for column in sorted(cells)]
        if list(row) != sorted_cells:
            row[:] = sorted_cells
        sheet_data.append(row)
    root.remove(old_sheet_data)
    return serialize_xml(root)


def _assign_addresses(sheet_data: Element) -> dict[int, tuple[Element, dict[int, Element]]]:
    """Set every cell's `r` attribute, and return each row with its cells by column, by number.

    A row or cell without an address follows the previous one.
    """
    rows: dict[int, tuple[Element, dict[int, Element]]] = {}
    row_number = 0
    for row in sheet_data.iterchildren("{*}row"):
        if row_attribute := row.get("r"):
            row_number = parse_ref("", f"A{row_attribute.strip()}").top
        elif (addressed_cell := row.find("{*}c[@r]")) is not None:
            row_number = parse_ref("", addressed_cell.get("r", "")).top
        else:
            row_number += 1
        _, cells = rows.setdefault(row_number, (row, {}))
        column = 0
        for cell in row.iterchildren("{*}c"):
            column += 1
            if address := cell.get("r"):
                area = parse_ref("", address)
                if area.top != row_number:
                    raise CorruptFileError(f"it has the cell {address} in row {row_number}")
                column = area.left
            cell.set("r", f"{format_column(column)}{row_number}")
            cells[column] = cell
    return rows
