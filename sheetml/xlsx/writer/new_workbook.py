"""Create a new workbook with only new sheets."""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path

from sheetml.grid import DefinedName
from sheetml.xlsx.package import CONTENT_TYPES_PART
from sheetml.xlsx.reader.document import read_document
from sheetml.xlsx.writer.new_sheets.specification import NewSheet
from sheetml.xlsx.writer.save import save_document

_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN_NAMESPACE = f"{_SCHEMAS}/spreadsheetml/2006/main"
_RELATIONSHIPS_NAMESPACE = f"{_SCHEMAS}/officeDocument/2006/relationships"
_TYPE_PREFIX = "application/vnd.openxmlformats"


def save_new_workbook(
    path: Path,
    sheet: NewSheet,
    names: Sequence[DefinedName] = (),
    other_sheets: Sequence[NewSheet] = (),
    date1904: bool = False,
) -> None:
    """Save a workbook that opens on `sheet`. `sheet.name` must need no escaping in XML."""
    document = read_document(path, _build_empty_package(sheet.name, date1904))
    for name in names:
        document.workbook.define_name(name)
    save_document(document, path, new_sheets=[sheet, *other_sheets])


def _format_relationships(kind: str, target: str) -> str:
    return (
        f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">'
        f'<Relationship Id="rId1" Type="{_RELATIONSHIPS_NAMESPACE}/{kind}" Target="{target}"/>'
        "</Relationships>"
    )


def _build_empty_package(sheet_name: str, date1904: bool) -> bytes:
    parts = {
        CONTENT_TYPES_PART: (
            f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
            f'<Default Extension="rels" ContentType="{_TYPE_PREFIX}-package.relationships+xml"/>'
            '<Override PartName="/xl/workbook.xml" '
            f'ContentType="{_TYPE_PREFIX}-officedocument.spreadsheetml.sheet.main+xml"/>'
            '<Override PartName="/xl/worksheets/sheet1.xml" '
            f'ContentType="{_TYPE_PREFIX}-officedocument.spreadsheetml.worksheet+xml"/></Types>'
        ),
        "_rels/.rels": _format_relationships("officeDocument", "xl/workbook.xml"),
        "xl/_rels/workbook.xml.rels": _format_relationships("worksheet", "worksheets/sheet1.xml"),
        "xl/workbook.xml": (
            f'<workbook xmlns="{_MAIN_NAMESPACE}" xmlns:r="{_RELATIONSHIPS_NAMESPACE}">'
            f'<workbookPr date1904="{date1904:d}"/>'
            "<bookViews><workbookView/></bookViews>"
            f'<sheets><sheet name="{sheet_name}" sheetId="1" r:id="rId1"/></sheets></workbook>'
        ),
        "xl/worksheets/sheet1.xml": (
            f'<worksheet xmlns="{_MAIN_NAMESPACE}"><sheetData/></worksheet>'
        ),
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, xml in parts.items():
            archive.writestr(name, xml)
    return content.getvalue()
