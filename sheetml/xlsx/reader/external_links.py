"""Links to other workbooks, and the values that the package caches for them. Nothing is fetched."""

from functools import partial
from math import isfinite
from urllib.parse import unquote

import numpy as np

from sheetml.grid import (
    ERROR_KINDS,
    DefinedName,
    ErrorValue,
    ExternalLink,
    Scalar,
    Sheet,
    Values,
    Workbook,
)
from sheetml.xlsx.archive import ZipMember
from sheetml.xlsx.package import get_relationship_id
from sheetml.xlsx.reader.cell_decoder import KeyedValues, assemble_columns
from sheetml.xlsx.reader.workbook_part import WorkbookPart
from sheetml.xlsx.scanner.cell_keys import pack_cell_key, parse_ref
from sheetml.xlsx.xml_parsing import CorruptFileError, Element, decode_xstring, is_true, parse_xml


def read_external_links(workbook_part: WorkbookPart) -> dict[str, ExternalLink]:
    """Return the links by the number that formulas give in brackets. Caches are parsed lazily.

    A corrupt link is omitted, so that it affects only the formulas that use it.
    """
    package = workbook_part.package
    references = workbook_part.root.findall("{*}externalReferences/{*}externalReference")
    if not references:
        return {}
    relationships = package.list_relationships(workbook_part.part_name)
    parts_by_id = {relationship.id: relationship.part for relationship in relationships}
    links = {}
    for link_number, reference in enumerate(references, 1):
        part = parts_by_id.get(get_relationship_id(reference))
        if part is None or part not in package:
            continue
        try:
            targets = package.list_external_targets(part)
        except CorruptFileError:
            continue
        target = unquote(targets[0]) if targets else f"[{link_number}]"
        links[str(link_number)] = ExternalLink(target, partial(_read_cache, package[part], part))
    return links


def _read_cache(member: ZipMember, part: str) -> Workbook:
    """Parse a link's cache. One that is corrupt, or belongs to a DDE or OLE link, has no sheets."""
    try:
        external_book = parse_xml(member.read_bytes(part), part).find("{*}externalBook")
        return Workbook() if external_book is None else _parse_external_book(external_book)
    except CorruptFileError, ValueError, LookupError, MemoryError:
        return Workbook()


def _parse_external_book(external_book: Element) -> Workbook:
    sheet_names_by_id = {
        str(index): decode_xstring(element.get("val", ""))
        for index, element in enumerate(external_book.iterfind("{*}sheetNames/{*}sheetName"))
    }
    workbook = Workbook({name: Sheet(name) for name in sheet_names_by_id.values()})
    for sheet_data in external_book.iterfind("{*}sheetDataSet/{*}sheetData"):
        if cells := sheet_data.findall("{*}row/{*}cell"):
            areas = [parse_ref("", cell.get("r", "")) for cell in cells]
            keys = np.array([pack_cell_key(area.top, area.left) for area in areas])
            values = Values.from_scalars(map(_decode_value, cells))
            sheet = workbook.sheets[sheet_names_by_id[sheet_data.get("sheetId", "")]]
            sheet.cells = assemble_columns([KeyedValues(keys, values)])
    for element in external_book.iterfind("{*}definedNames/{*}definedName"):
        if text := decode_xstring(element.get("refersTo", "")).removeprefix("="):
            scope = sheet_names_by_id.get(element.get("sheetId", ""))
            workbook.define_name(DefinedName(decode_xstring(element.get("name", "")), text, scope))
    return workbook


def _decode_value(cell: Element) -> Scalar:
    text, cell_type = cell.findtext("{*}v"), cell.get("t", "n")
    if text is None:
        return None
    if cell_type == "b":
        return is_true(text)
    if cell_type == "e":
        return ErrorValue(text if text in ERROR_KINDS else "#VALUE!")
    if cell_type != "n":
        return decode_xstring(text)
    if not text:
        return None
    number = float(text)
    return number if isfinite(number) else ErrorValue("#NUM!")
