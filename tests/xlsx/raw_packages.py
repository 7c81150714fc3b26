"""Workbooks written as raw XML, so that a test controls every byte of a sheet."""

import zipfile

from sheetml import xlsx
from sheetml.grid import Values, format_column
from sheetml.xlsx.scanner.cell_keys import parse_ref

MAIN_NAMESPACE = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
RELATIONSHIPS_NAMESPACE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
SHEET_PART = "xl/worksheets/sheet1.xml"
_PACKAGE = "http://schemas.openxmlformats.org/package/2006"
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"


def build_worksheet_xml(rows, before_sheet_data=""):
    content = f"{before_sheet_data}<sheetData>{rows}</sheetData>"
    return f'<worksheet xmlns="{MAIN_NAMESPACE}">{content}</worksheet>'


def _build_relationships_xml(targets):
    elements = "".join(
        f'<Relationship Id="{kind}" Type="{RELATIONSHIPS_NAMESPACE}/{kind}" Target="{target}"/>'
        for kind, target in targets.items()
    )
    return f'<Relationships xmlns="{_PACKAGE}/relationships">{elements}</Relationships>'


def build_package(
    directory,
    rows="",
    *,
    sheet_xml=None,
    before_sheets="",
    after_sheets="",
    is_strict=False,
    **extra_parts,
):
    """A workbook with one sheet, S. `extra_parts` gives the XML of parts such as sharedStrings."""
    kinds = {"xl/workbook.xml": "sheet.main", SHEET_PART: "worksheet"}
    kinds |= {f"xl/{kind}.xml": kind for kind in extra_parts}
    overrides = "".join(
        f'<Override PartName="/{part}" ContentType="{_TYPE}.{kind}+xml"/>'
        for part, kind in kinds.items()
    )
    parts = {
        "[Content_Types].xml": f'<Types xmlns="{_PACKAGE}/content-types"><Default Extension="rels" '
        f'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>{overrides}</Types>',
        "_rels/.rels": _build_relationships_xml({"officeDocument": "xl/workbook.xml"}),
        "xl/workbook.xml": f'<workbook xmlns="{MAIN_NAMESPACE}" '
        f'xmlns:r="{RELATIONSHIPS_NAMESPACE}">{before_sheets}<sheets>'
        f'<sheet name="S" sheetId="1" r:id="worksheet"/></sheets>{after_sheets}</workbook>',
        "xl/_rels/workbook.xml.rels": _build_relationships_xml(
            {"worksheet": "worksheets/sheet1.xml"} | {kind: f"{kind}.xml" for kind in extra_parts}
        ),
        SHEET_PART: sheet_xml or build_worksheet_xml(rows),
    } | {f"xl/{kind}.xml": xml for kind, xml in extra_parts.items()}
    path = directory / "book.xlsx"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, xml in parts.items():
            if is_strict:
                xml = xml.replace(MAIN_NAMESPACE, "http://purl.oclc.org/ooxml/spreadsheetml/main")
                xml = xml.replace(
                    RELATIONSHIPS_NAMESPACE,
                    "http://purl.oclc.org/ooxml/officeDocument/relationships",
                )
            archive.writestr(name, xml)
    return path


def build_rows_xml(cells):
    """Rows from each cell's inner XML, keyed by row and column."""
    rows = {}
    for (row, column), inner in sorted(cells.items()):
        rows.setdefault(row, []).append(f'<c r="{format_column(column)}{row}">{inner}</c>')
    return "".join(
        f'<row r="{row}">{"".join(cell_elements)}</row>' for row, cell_elements in rows.items()
    )


def read_parts(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def get_values_by_address(sheet):
    """Every value of a sheet by its address."""
    return {
        f"{format_column(column_number)}{column.top + offset}": value
        for column_number, column in sheet.cells.columns.items()
        for offset, value in enumerate(
            Values(column.numbers, column.kinds, column.texts).to_scalars()
        )
        if value is not None
    }


def read_test_sheet(path):
    return xlsx.read_document(path).workbook.sheets["S"]


def set_cell_value(sheet, address, value, overwrite_formula=False):
    """Store a value as a result would be, or else as if it were typed over any formula."""
    area = parse_ref(sheet.name, address)
    (sheet.set_values if overwrite_formula else sheet.cells.write)(
        area, Values.full(area.shape, value)
    )


def edit_parts(path, edits):
    """Each edit is a part's new XML, or a pair of a marker and the XML to insert before it."""
    parts = read_parts(path)
    for name, edit in edits:
        if isinstance(edit, tuple):
            marker, addition = (text.encode() for text in edit)
            assert marker in parts[name]
            parts[name] = parts[name].replace(marker, addition + marker, 1)
        else:
            parts[name] = edit
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def add_part(path, source, relationship_type, part, content, content_type="application/xml"):
    """Add a part that `source` leads to. The relationship's id is the last word of its type."""
    directory, _, name = source.rpartition("/")
    relationships_part = f"{directory}/_rels/{name}.rels".lstrip("/")
    identifier = relationship_type.rpartition("/")[2]
    relationship = f'<Relationship Id="{identifier}" Type="{relationship_type}" Target="/{part}"/>'
    edits = (
        []
        if relationships_part in read_parts(path)
        else [(relationships_part, _build_relationships_xml({}).encode())]
    )
    edits.append((relationships_part, ("</Relationships>", relationship)))
    if content is not None:
        override = f'<Override PartName="/{part}" ContentType="{content_type}"/>'
        edits += [(part, content), ("[Content_Types].xml", ("</Types>", override))]
    edit_parts(path, edits)
