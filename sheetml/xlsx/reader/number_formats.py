"""Read the number formats of cells from their cell style indices."""

import numpy as np

from sheetml.grid import MAX_COLUMNS, NumberFormats, Values
from sheetml.xlsx.package import Package
from sheetml.xlsx.reader.cell_decoder import KeyedValues, assemble_columns
from sheetml.xlsx.reader.worksheet import SheetSource
from sheetml.xlsx.scanner.byte_spans import Int64Array
from sheetml.xlsx.scanner.cell_scanner import ChunkScan
from sheetml.xlsx.scanner.chunks import iterate_column_styles
from sheetml.xlsx.scanner.tag_scanner import TagKind
from sheetml.xlsx.xml_parsing import decode_xstring

GENERAL = "General"
# Built-in formats by id, without the currency symbols and padding that vary with the locale.
_BUILT_IN_CODES = {
    str(format_id): code
    for code, format_ids in {
        "0": (1, 59),
        "0.00": (2, 60),
        "#,##0": (3, 5, 6, 37, 38, 41, 42, 61),
        "#,##0.00": (4, 7, 8, 39, 40, 43, 44, 62),
        "0%": (9, 67),
        "0.00%": (10, 68),
        "0.00E+00": (11,),
        "# ?/?": (12, 69),
        "# ??/??": (13, 70),
        "##0.0E+0": (48,),
        "@": (49,),
        "m/d/yyyy": (*range(14, 18), *range(27, 32), 36, *range(50, 59), *range(71, 75), 81),
        "h:mm:ss": (*range(18, 22), *range(32, 36), 45, 47, 75, 76, 78, 80),
        "[h]:mm:ss": (46, 79),
        "m/d/yyyy h:mm": (22, 77),
    }.items()
    for format_id in format_ids
}


def read_style_formats(package: Package, workbook_part_name: str) -> list[str]:
    """Return the number format code for each cell style index."""
    parts = package.find_related_parts(workbook_part_name, "styles")
    if not parts:
        return []
    root = package.read_xml(parts[0])
    codes_by_id = _BUILT_IN_CODES | {
        element.get("numFmtId", ""): decode_xstring(element.get("formatCode", ""))
        for element in root.iterfind("{*}numFmts/{*}numFmt")
    }
    styles = root.iterfind("{*}cellXfs/{*}xf")
    return [codes_by_id.get(style.get("numFmtId", ""), GENERAL) for style in styles]


def parse_style_indices(scan: ChunkScan, tag_kind: int) -> Int64Array:
    """Return the cell style index (`s`) of each cell or row, by `tag_kind`; -1 if it is absent."""
    return scan.tags.scan_start_tags(tag_kind, b"s").attributes[b"s"].parse_integers()


def read_number_formats(source: SheetSource, style_formats: list[str]) -> NumberFormats:
    """Read the formats of a sheet's cells, rows and columns.

    `style_formats` is the result of `read_style_formats`. A style index beyond it is General.
    """
    codes, code_index_by_style = np.unique([*style_formats, GENERAL], return_inverse=True)

    def get_code_indices(style_indices: Int64Array | int) -> Int64Array:
        return np.asarray(code_index_by_style.take(style_indices, mode="clip"))

    cell_groups = []
    row_codes: dict[int, int] = {}
    for scan in map(ChunkScan, source.select_chunks(lambda offsets: offsets.rows)):
        cell_codes = get_code_indices(parse_style_indices(scan, TagKind.CELL))
        cell_groups.append(KeyedValues(scan.keys, Values(cell_codes.astype(float))))
        row_styles = parse_style_indices(scan, TagKind.ROW)
        has_style = row_styles > 0
        rows, code_indices = scan.row_numbers[has_style], get_code_indices(row_styles[has_style])
        row_codes.update(zip(rows.tolist(), code_indices.tolist(), strict=True))
    column_codes = np.full(MAX_COLUMNS + 1, get_code_indices(0))
    for left, right, style_index in iterate_column_styles(source.envelope.parse_root()):
        column_codes[left : right + 1] = get_code_indices(min(style_index, len(style_formats)))
    return NumberFormats(
        tuple(codes.tolist()), assemble_columns(cell_groups), row_codes, column_codes
    )
