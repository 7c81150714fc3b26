"""The cell styles of new sheets, which are appended to the workbook's styles part."""

from typing import Literal, NamedTuple

from lxml import etree

from sheetml.xlsx.package import Package
from sheetml.xlsx.xml_parsing import Element, append_child, get_or_insert_child

_SCHEMA_ORDER = ["numFmts", "fonts", "fills", "borders", "cellStyleXfs", "cellXfs", "cellStyles"]
_FIRST_CUSTOM_FORMAT_ID = 164
_APPLY_FLAGS = dict.fromkeys(
    ("applyNumberFormat", "applyFont", "applyFill", "applyBorder", "applyAlignment"), 1
)


class CellStyle(NamedTuple):
    """Colors are six hexadecimal digits. `border` is the color of the bottom border."""

    bold: bool = False
    italic: bool = False
    size: float = 11
    color: str = "000000"
    fill: str = ""
    number_format: str = ""
    align: Literal["general", "left", "center", "right"] = "general"
    vertical: Literal["top", "center", "bottom"] = "top"
    wrap: bool = False
    border: str = ""


class StyleSheet:
    """The parsed styles part, whose collections (fonts, fills and so on) are indexed by position.

    Entries are deduplicated, so that repeated fits do not grow the part.
    """

    def __init__(self, package: Package, workbook_part_name: str) -> None:
        if parts := package.find_related_parts(workbook_part_name, "styles"):
            self.part_name, self.root = parts[0], package.read_xml(parts[0])
        else:
            # openpyxl, and so pandas, finds the part only under its usual name.
            template = "xl/styles{}.xml" if "xl/styles.xml" in package else "xl/styles.xml"
            self.part_name = package.register_part(workbook_part_name, "styles", template).part
            namespace = package.get_namespace("spreadsheetml", "main")
            self.root = etree.Element(f"{{{namespace}}}styleSheet", nsmap={None: namespace})
        self._indices_by_style: dict[CellStyle, int] = {}
        # For each collection, the index of each entry by its structural key.
        self._entry_indices: dict[str, dict[object, int]] = {}
        if not len(self._get_collection("cellXfs")):
            self._add_default_entries()

    def _add_default_entries(self) -> None:
        """Add the first entries of each collection, which Excel uses as its defaults."""
        for pattern in ("none", "gray125")[len(self._get_collection("fills")) :]:
            append_child(self._append_entry("fills", "fill"), "patternFill", patternType=pattern)
        if not len(self._get_collection("cellStyleXfs")):
            self._append_entry("cellStyleXfs", "xf", numFmtId=0, fontId=0, fillId=0, borderId=0)
        self.get_style_index(CellStyle(vertical="bottom"))
        if not len(self._get_collection("cellStyles")):
            self._append_entry("cellStyles", "cellStyle", name="Normal", xfId=0, builtinId=0)

    def _get_collection(self, collection_name: str) -> Element:
        return get_or_insert_child(self.root, collection_name, _SCHEMA_ORDER)

    def _append_entry(self, collection_name: str, tag: str, /, **attributes: object) -> Element:
        collection = self._get_collection(collection_name)
        if collection_name not in self._entry_indices:
            self._entry_indices[collection_name] = {
                _compute_structural_key(entry): index for index, entry in enumerate(collection)
            }
        new_entry = append_child(collection, tag, **attributes)
        collection.set("count", str(len(collection)))
        return new_entry

    def _intern_entry(self, collection_name: str, entry: Element) -> int:
        """Return the index of `entry`, the last one appended, or remove it for an equal one."""
        collection = self._get_collection(collection_name)
        last_index = int(collection.get("count", 1)) - 1
        key = _compute_structural_key(entry)
        index = self._entry_indices[collection_name].setdefault(key, last_index)
        if index != last_index:
            collection.remove(entry)
            collection.set("count", str(last_index))
        return index

    def _intern_number_format(self, code: str) -> int:
        """Return the id of the number format `code`, which is added if it is new."""
        if not code:
            return 0
        ids_by_code = {
            entry.get("formatCode"): int(entry.get("numFmtId", 0))
            for entry in self._get_collection("numFmts").iterfind("*")
        }
        if code in ids_by_code:
            return ids_by_code[code]
        # Conditional formats define number formats too, outside the `numFmts` collection.
        used_ids = [int(entry.get("numFmtId", 0)) for entry in self.root.iter("{*}numFmt")]
        format_id = max([_FIRST_CUSTOM_FORMAT_ID - 1, *used_ids]) + 1
        self._append_entry("numFmts", "numFmt", numFmtId=format_id, formatCode=code)
        return format_id

    def get_style_index(self, style: CellStyle) -> int:
        """Return the cell style index (a cell's `s` attribute) of `style`, adding it if new."""
        if style not in self._indices_by_style:
            self._indices_by_style[style] = self._add_style(style)
        return self._indices_by_style[style]

    def _add_style(self, style: CellStyle) -> int:
        font = self._append_entry("fonts", "font")
        if style.bold:
            append_child(font, "b")
        if style.italic:
            append_child(font, "i")
        append_child(font, "sz", val=f"{style.size:g}")
        append_child(font, "color", rgb=f"FF{style.color}")
        append_child(font, "name", val="Calibri")
        fill = self._append_entry("fills", "fill")
        pattern = append_child(fill, "patternFill", patternType="solid" if style.fill else "none")
        if style.fill:
            append_child(pattern, "fgColor", rgb=f"FF{style.fill}")
        border = self._append_entry("borders", "border")
        if style.border:
            bottom_border = append_child(border, "bottom", style="thin")
            append_child(bottom_border, "color", rgb=f"FF{style.border}")
        cell_format = self._append_entry(
            "cellXfs",
            "xf",
            numFmtId=self._intern_number_format(style.number_format),
            fontId=self._intern_entry("fonts", font),
            fillId=self._intern_entry("fills", fill),
            borderId=self._intern_entry("borders", border),
            **_APPLY_FLAGS,
        )
        append_child(
            cell_format,
            "alignment",
            horizontal=style.align,
            vertical=style.vertical,
            wrapText=int(style.wrap),
        )
        return self._intern_entry("cellXfs", cell_format)


def _compute_structural_key(element: Element) -> object:
    """Return a hashable key that is equal for elements with equal tags, attributes and children."""
    child_keys = tuple(map(_compute_structural_key, element.iterfind("*")))
    return element.tag, frozenset(element.items()), child_keys
