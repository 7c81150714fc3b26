"""Excel's newer errors, such as #CALC!, which are saved as rich values.

The cell holds #VALUE!, and its value metadata index (`vm`) identifies the actual error.
"""

import numpy as np

from sheetml.grid import ERROR_CODES, Cell, ErrorValue, Kind, Sheet, Values
from sheetml.xlsx.package import Package
from sheetml.xlsx.reader.worksheet import SheetSource
from sheetml.xlsx.scanner.cell_keys import get_key_column, get_key_row
from sheetml.xlsx.scanner.cell_scanner import CellType, ChunkScan
from sheetml.xlsx.xml_parsing import Element

RICH_VALUE_PART_KINDS = ("sheetMetadata", "rdRichValue", "rdRichValueStructure")


def parse_rich_value_indices(metadata: Element) -> dict[int, int]:
    """Map each `vm` of the metadata part to the index of its rich value, if it has one."""
    rich_value_blocks = metadata.findall("{*}futureMetadata[@name='XLRICHVALUE']//{*}rvb")
    records = metadata.iterfind("{*}valueMetadata/{*}bk/{*}rc")
    rich_value_indices = {}
    for metadata_index, record in enumerate(records, 1):
        try:
            block = rich_value_blocks[int(record.attrib["v"])]
            rich_value_indices[metadata_index] = int(block.attrib["i"])
        except LookupError, ValueError:
            # The record is another type of value metadata, such as that of a cube function.
            continue
    return rich_value_indices


def read_rich_errors(package: Package, workbook_part_name: str) -> dict[int, ErrorValue]:
    """Return the error for each `vm` that identifies one."""
    parts = [
        part
        for kind in RICH_VALUE_PART_KINDS
        for part in package.find_related_parts(workbook_part_name, kind)[:1]
    ]
    if len(parts) < len(RICH_VALUE_PART_KINDS):
        return {}
    metadata, rich_values, structures = map(package.read_xml, parts)
    errors = {}
    for metadata_index, value_index in parse_rich_value_indices(metadata).items():
        try:
            rich_value = rich_values[value_index]
            field_names = [key.get("n") for key in structures[int(rich_value.attrib["s"])]]
            error_type = int(rich_value[field_names.index("errorType")].text or "")
            errors[metadata_index] = ErrorValue(ERROR_CODES[Kind.ERROR + error_type])
        except LookupError, ValueError:
            # It is a picture, a linked data type or an unknown error. The cell keeps its #VALUE!.
            continue
    return errors


def apply_rich_errors(sheet: Sheet, source: SheetSource, errors: dict[int, ErrorValue]) -> None:
    """Replace #VALUE! by the result of `read_rich_errors`, in the current and the saved cells."""
    chunks = source.select_chunks(lambda offsets: errors and offsets.has_value_metadata)
    for scan in map(ChunkScan, chunks):
        metadata_indices = scan.cells.attributes[b"vm"].parse_integers()
        is_rich_error = np.isin(metadata_indices, list(errors)) & (scan.types == CellType.ERROR)
        for index in np.flatnonzero(is_rich_error):
            key = scan.keys.item(index)
            area = Cell(sheet.name, get_key_row(key), get_key_column(key)).area
            for cells in (sheet.cells, sheet.saved_cells):
                cells.write(area, Values.full((1, 1), errors[metadata_indices.item(index)]))
