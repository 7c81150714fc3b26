"""Purge the pivot caches whose source data changed. Excel refreshes them when it opens the file.

Pivot tables, slicers, groups and formats refer to a cache's items by index. So an item that is no
longer in the source keeps its index and gets a placeholder value, and the refresh discards it.
Items that the source still has are unchanged, which preserves the user's selection and order.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import count
from math import ceil, floor
from typing import NamedTuple

from sheetml.formula.reference_updates import update_references
from sheetml.grid import Area, Kind, Scalar, quote_sheet_name
from sheetml.grid.dates import datetime_to_serial, get_day_zero
from sheetml.xlsx.package import get_relationship_id
from sheetml.xlsx.reader.workbook_part import WorkbookPart
from sheetml.xlsx.scanner.cell_keys import parse_ref
from sheetml.xlsx.writer.package_editor import edit_part, remove_element
from sheetml.xlsx.writer.stale_data.data_changes import DataChanges
from sheetml.xlsx.xml_parsing import Element, decode_xstring, get_local_name, is_true

_SOURCE_TAGS = ("{*}worksheetSource", "{*}rangeSet")
# The first serial number that is the same day in Excel's calendar and in Python's.
_FIRST_PLACEHOLDER = 61
_MAX_SERIAL = (datetime.max - datetime(1905, 1, 1)).days
_SERIAL_DECIMALS = 6
# A report filter takes three columns: its name, its selected item and a gap.
_REPORT_FILTER_WIDTH = 3


class _ItemTag(StrEnum):
    """The local names of the cache items that hold a value."""

    STRING = "s"
    NUMBER = "n"
    DATE = "d"


class PivotTable(NamedTuple):
    """`result_areas` hold the values that Excel has written: the table, then its report filters."""

    name: str
    part_name: str
    result_areas: list[Area]


class StalePivotCache(NamedTuple):
    """`source_areas` is empty if the source cells were deleted or are unknown."""

    part_name: str
    source_areas: list[Area]
    tables: list[PivotTable]


def find_stale_caches(workbook_part: WorkbookPart, changes: DataChanges) -> list[StalePivotCache]:
    """Find the caches whose source changed. The splices must not yet be applied to the package."""
    package, caches = workbook_part.package, []
    for part in package.find_related_parts(workbook_part.part_name, "pivotCacheDefinition"):
        formulas = list(_get_source_formulas(package.read_xml(part), changes))
        if any(map(changes.is_source_stale, formulas)):
            areas = [area for text in formulas for area in changes.find_areas(text, None) or ()]
            tables = list(_find_pivot_tables(workbook_part, part, changes))
            caches.append(StalePivotCache(part, areas, tables))
    return caches


def _get_source_formulas(cache_root: Element, changes: DataChanges) -> Iterator[str]:
    """Yield the current reference or name of each source that is in this workbook."""
    for source in cache_root.iter(*_SOURCE_TAGS):
        if get_relationship_id(source):
            continue
        sheet = decode_xstring(source.get("sheet", ""))
        if sheet in changes.deleted_sheets:
            yield "#REF!"
            continue
        qualifier = f"{quote_sheet_name(sheet)}!" if sheet else ""
        formula = qualifier + (source.get("ref") or source.get("name", ""))
        for splice in changes.splices:
            formula = update_references(formula, splice)
        yield formula


def _find_pivot_tables(
    workbook_part: WorkbookPart, cache_part: str, changes: DataChanges
) -> Iterator[PivotTable]:
    package = workbook_part.package
    for sheet, sheet_part in workbook_part.worksheet_parts.items():
        if sheet not in changes.workbook.sheets:
            continue
        for part in package.find_related_parts(sheet_part, "pivotTable"):
            if cache_part in package.find_related_parts(part, "pivotCacheDefinition"):
                root = package.read_xml(part)
                addresses = (area.address for area in _get_result_areas(root))
                areas = (changes.relocate_ref(sheet, address) for address in addresses)
                yield PivotTable(root.get("name", ""), part, list(filter(None, areas)))


def _get_result_areas(table_root: Element) -> Iterator[Area]:
    """Yield the table's area, then the cell with the selected item of each report filter.

    The report filters form a grid above the table, separated from it by an empty row.
    """
    filter_count = len(table_root.findall("{*}pageFields/*"))
    for location in table_root.iterfind("{*}location"):
        table_area = parse_ref("", location.get("ref", ""))
        yield table_area
        row_count = int(location.get("rowPageCount") or filter_count)
        column_count = int(location.get("colPageCount") or 1)
        grid_top = table_area.top - 1 - row_count
        if row_count <= 0 or grid_top < 1:
            continue
        for index in range(filter_count):
            if is_true(table_root.get("pageOverThenDown")):
                grid_row, grid_column = divmod(index, max(column_count, 1))
            else:
                grid_column, grid_row = divmod(index, row_count)
            row = grid_top + grid_row
            column = table_area.left + _REPORT_FILTER_WIDTH * grid_column + 1
            yield Area("", row, column, row, column)


def purge_cache(workbook_part: WorkbookPart, cache: StalePivotCache, changes: DataChanges) -> None:
    """Remove the old rows from `cache` and from the definitions of its pivot tables."""
    package, source_areas = workbook_part.package, cache.source_areas
    for part in package.find_related_parts(cache.part_name, "pivotCacheRecords"):
        with edit_part(package, part) as records:
            del records[:]
            records.set("count", "0")
    with edit_part(package, cache.part_name) as root:
        root.attrib.update({"recordCount": "0", "missingItemsLimit": "0"})
        # Excel would report an error on opening if it had to refresh from a deleted sheet.
        root.set("refreshOnLoad", "0" if changes.deleted_sheets and not source_areas else "1")
        replacer = _ItemReplacer(changes.get_values(source_areas), changes.workbook.date1904)
        fields = root.findall("{*}cacheFields/{*}cacheField")
        bounds = [_get_field_bounds(source_areas, index, changes) for index in range(len(fields))]
        for field, field_bounds in zip(fields, bounds, strict=True):
            for shared_items in field.iterfind("{*}sharedItems"):
                replacer.replace_shared_items(shared_items, field_bounds)
        for index, field in enumerate(fields):
            for group in field.iterfind("{*}fieldGroup"):
                replacer.replace_group_items(group, bounds[int(group.get("base", index))])
    for table in cache.tables:
        with edit_part(package, table.part_name) as root:
            _remove_item_references(root, fields, replacer.replaced_texts)


def _get_field_bounds(
    source_areas: list[Area], field_index: int, changes: DataChanges
) -> tuple[float, float]:
    """Return the minimum and maximum of a field's current numbers, or placeholders if none."""
    if source_areas:
        source = source_areas[0]
        column = source._replace(left=source.left + field_index, right=source.left + field_index)
        if column.intersect(source):
            for used_area in changes.split_columns(column):
                values = changes.workbook.read(used_area)
                numbers = values.numbers[values.dense_kinds == Kind.NUMBER]
                if numbers.size:
                    return float(numbers.min()), float(numbers.max())
    return _FIRST_PLACEHOLDER, _FIRST_PLACEHOLDER + 1


class _ItemReplacer:
    """Replaces each value that is not in `source_values` by one placeholder, in all fields."""

    def __init__(self, source_values: set[Scalar], date1904: bool) -> None:
        self._date1904 = date1904
        self._source_values = {self._normalize_value(value) for value in source_values}
        self._unused_numbers = (
            number for number in count(_FIRST_PLACEHOLDER) if number not in self._source_values
        )
        # By the local name and the text of the replaced item.
        self._placeholders: dict[tuple[str, str], str] = {}

    @property
    def replaced_texts(self) -> set[str]:
        return {text for _, text in self._placeholders}

    @staticmethod
    def _normalize_value(value: Scalar) -> Scalar:
        """Normalize as a pivot table does: it ignores case, and stores times to the second."""
        if isinstance(value, float):
            return round(value, _SERIAL_DECIMALS)
        return value.lower() if isinstance(value, str) else value

    def _parse_item(self, tag: _ItemTag, text: str) -> Scalar:
        """Parse the value of an item. An invalid number or date is treated as text."""
        if tag == _ItemTag.STRING:
            return decode_xstring(text)
        try:
            if tag == _ItemTag.DATE:
                return datetime_to_serial(datetime.fromisoformat(text), self._date1904)
            return float(text)
        except ValueError:
            return decode_xstring(text)

    def _format_item(self, tag: _ItemTag, number: float) -> str:
        if tag == _ItemTag.DATE:
            days = timedelta(days=min(max(number, 0), _MAX_SERIAL))
            return (get_day_zero(self._date1904) + days).isoformat(timespec="seconds")
        return f"{number:.17g}" if tag == _ItemTag.NUMBER else f"(removed {number})"

    def replace_shared_items(self, shared_items: Element, bounds: tuple[float, float]) -> None:
        """Replace the stale items of a field, and update its minimum and maximum attributes.

        Those are taken from `bounds` if the field lists no items of their type.
        """
        for item in shared_items.iterchildren(*(f"{{*}}{tag}" for tag in _ItemTag)):
            tag, text = _ItemTag(get_local_name(item)), item.get("v", "")
            is_calculated = is_true(item.get("f"))
            value = self._normalize_value(self._parse_item(tag, text))
            if is_calculated or value in self._source_values:
                continue
            if (tag, text) not in self._placeholders:
                self._placeholders[tag, text] = self._format_item(tag, next(self._unused_numbers))
            item.attrib.clear()
            # The `u` attribute marks an unused item.
            item.attrib.update({"v": self._placeholders[tag, text], "u": "1"})
        if is_true(shared_items.get("containsInteger")):
            bounds = floor(bounds[0]), ceil(bounds[1])
        for tag, suffix in ((_ItemTag.NUMBER, "Value"), (_ItemTag.DATE, "Date")):
            items = shared_items.iter(f"{{*}}{tag}")
            values = (self._parse_item(tag, item.get("v", "")) for item in items)
            numbers = [number for number in values if isinstance(number, float)] or list(bounds)
            for name, number in ((f"min{suffix}", min(numbers)), (f"max{suffix}", max(numbers))):
                if shared_items.get(name):
                    shared_items.set(name, self._format_item(tag, number))

    def replace_group_items(self, group: Element, bounds: tuple[float, float]) -> None:
        """Replace the stale values in a field group.

        A manual group repeats the ungrouped items. A range group starts and ends at the extremes
        of its base field, which become `bounds`, and its labels show them.
        """
        items = group.findall("{*}groupItems/*[@v]")
        for item in items:
            text = item.get("v", "")
            item.set("v", self._placeholders.get((get_local_name(item), text), text))
        for range_properties in group.iterfind("{*}rangePr"):
            is_numeric = range_properties.get("groupBy", "range") == "range"
            tag, suffix = (_ItemTag.NUMBER, "Num") if is_numeric else (_ItemTag.DATE, "Date")
            sides = (("start", bounds[0], items[:1]), ("end", bounds[1], items[-1:]))
            for side, bound, outer_items in sides:
                if is_true(range_properties.get(f"auto{side.title()}", "1")):
                    range_properties.set(side + suffix, self._format_item(tag, bound))
                    # Of date labels, only the first and the last depend on the bounds.
                    stale_items = items if is_numeric else outer_items
                    for item in stale_items:
                        label = self._format_item(_ItemTag.STRING, next(self._unused_numbers))
                        item.set("v", label)


def _remove_item_references(
    table_root: Element, cache_fields: list[Element], replaced_texts: set[str]
) -> None:
    """Remove the captions, report filter selections and label filters that name replaced items."""
    fields = zip(table_root.iterfind("{*}pivotFields/*"), cache_fields, strict=False)
    for field_index, (field, cache_field) in enumerate(fields):
        if cache_field.find("{*}fieldGroup/{*}groupItems") is not None:
            continue
        shared_items = enumerate(cache_field.iterfind("{*}sharedItems/*"))
        unused_indices = {str(index) for index, item in shared_items if is_true(item.get("u"))}
        page_fields = table_root.findall(f"{{*}}pageFields/*[@fld='{field_index}']")
        for index, item in enumerate(field.iterfind("{*}items/*")):
            # `x` is the index of the shared item, `n` its caption, and `m` marks it as missing.
            if item.get("x") in unused_indices:
                item.attrib.pop("n", "")
                item.set("m", "1")
                for page_field in page_fields:
                    if page_field.get("item") == str(index):
                        del page_field.attrib["item"]
    for label_filter in table_root.findall("{*}filters/{*}filter"):
        if label_filter.get("stringValue1") in replaced_texts:
            remove_element(label_filter)
