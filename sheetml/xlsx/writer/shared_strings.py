"""Write the shared strings (the shared string table, `sharedStrings.xml`).

No shared string is ever added: `cell_encoder.encode_cells` writes new text as inline strings.
Chunks can then be encoded independently in threads, and the table usually keeps its bytes. Excel
converts inline strings to shared strings when it next saves the file.

The only change to the table is to erase text that no cell uses any more, so that replaced data,
such as people's names, do not remain in the file. `reader/shared_strings.py` reads the table.
"""

from collections.abc import Iterable

import numpy as np
from lxml import etree

from sheetml.grid import CellStorage, Kind
from sheetml.xlsx.reader.document import Document
from sheetml.xlsx.reader.shared_strings import parse_string_items
from sheetml.xlsx.reader.workbook_part import WorkbookPart
from sheetml.xlsx.reader.worksheet import SheetSource
from sheetml.xlsx.scanner.cell_keys import search_sorted_keys
from sheetml.xlsx.scanner.cell_scanner import CellType
from sheetml.xlsx.writer.cell_changes import CellChanges


def overwrites_shared_string(changes: CellChanges, source: SheetSource) -> bool:
    """Return whether `changes` include a cell that holds a shared string constant in `source`."""
    for offsets in source.chunk_offsets:
        string_keys = offsets.keys[(offsets.types == CellType.SHARED_STRING) & ~offsets.has_formula]
        if len(string_keys):
            changed_keys = changes.select_rows(offsets.rows.start, offsets.rows.stop).keys
            _, is_changed = search_sorted_keys(changed_keys, string_keys)
            if is_changed.any():
                return True
    return False


def erase_unused_shared_strings(
    document: Document, workbook_part: WorkbookPart, replaced_sheets: set[str]
) -> None:
    """Empty each shared string that no cell outside `replaced_sheets` holds.

    The items stay in the table, so the indices in all cells remain valid.
    """
    package, sheets = workbook_part.package, document.workbook.sheets
    used_texts = _collect_texts(
        sheet.cells for name, sheet in sheets.items() if name not in replaced_sheets
    )
    # Excel 4 macro sheets use shared strings too, and are not read into the workbook.
    macro_sheet_indices = {
        (value.text or "").strip()
        for tab in workbook_part.tabs.values()
        if tab and "macrosheet" in tab.kind.lower()
        for value in package.read_xml(tab.part).iterfind(".//{*}c[@t='s']/{*}v")
    }
    for part in package.find_related_parts(workbook_part.part_name, "sharedStrings"):
        texts = parse_string_items(package.read_bytes(part), part)
        unused_indices = [
            index
            for index, text in enumerate(texts)
            if text and text not in used_texts and str(index) not in macro_sheet_indices
        ]
        if unused_indices:
            root = package.read_xml(part)
            items, text_tag = root.findall("{*}si"), etree.QName(root, "t").text
            for index in unused_indices:
                items[index].clear()
                etree.SubElement(items[index], text_tag)
            package.write_xml(part, root)


def _collect_texts(storages: Iterable[CellStorage]) -> set[str]:
    texts: set[str] = set()
    for cells in storages:
        for column in cells.columns.values():
            column_texts = column.get_texts(np.flatnonzero(column.kinds == Kind.TEXT))
            if column_texts is not None:
                texts.update(column_texts)
    return texts
