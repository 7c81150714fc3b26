"""Refresh or remove the cell values that charts and shapes cache, after the data changed."""

from sheetml.formula.reference_updates import update_references
from sheetml.grid import Area, Kind, Workbook
from sheetml.xlsx.scanner.byte_spans import format_numbers
from sheetml.xlsx.writer.package_editor import remove_element
from sheetml.xlsx.writer.stale_data.data_changes import DataChanges
from sheetml.xlsx.xml_parsing import Element, append_child, encode_xstring, get_local_name

# Excel draws from the cells, so a longer cache would only enlarge the file.
_MAX_CACHED_POINTS = 10_000
_REFRESHABLE_CACHES = ("numCache", "strCache")
# `lvl` and `v` are the caches of the chart types that Excel 2016 added.
_CACHES = (
    *_REFRESHABLE_CACHES,
    *("multiLvlStrCache", "dlblRangeCache", "dlblFieldTableCache", "lvl", "v"),
)


def update_chart(root: Element, changes: DataChanges) -> None:
    """Update a chart's references, and refresh or remove each stale cache."""
    for formula in root.iter("{*}f", "{*}nf", "{*}sqref"):
        for splice in changes.splices:
            formula.text = update_references(formula.text or "", splice)
    stale_formulas = [
        formula for formula in root.iter("{*}f") if changes.is_source_stale(formula.text or "")
    ]
    for formula in stale_formulas:
        areas = changes.find_areas(formula.text or "", None) or []
        for cache in list(formula.itersiblings(*(f"{{*}}{name}" for name in _CACHES))):
            _refresh_cache(cache, changes.workbook, areas)
        if any(area.intersect(replaced) for area in areas for replaced in changes.replaced_areas):
            _remove_custom_data_labels(formula, changes)
    if stale_formulas:
        for cache in root.findall(".//{*}geoCache"):
            remove_element(cache)
        for label_field in root.iterfind(".//{*}dLbl//{*}fld"):
            for text_element in label_field.iterfind("{*}t"):
                text_element.text = f"[{label_field.get('type')}]"


def _refresh_cache(cache: Element, workbook: Workbook, areas: list[Area]) -> None:
    """Fill `cache` with the values of `areas`, if they are one short vector, or else remove it."""
    cache_tag = get_local_name(cache)
    is_vector = len(areas) == 1 and min(areas[0].shape) <= 1
    if not is_vector or areas[0].size > _MAX_CACHED_POINTS or cache_tag not in _REFRESHABLE_CACHES:
        remove_element(cache)
        return
    cache[:] = cache.findall("{*}formatCode")
    append_child(cache, "ptCount", val=areas[0].size)
    values = workbook.read(areas[0]).reshape(-1)
    number_texts = iter(format_numbers(values.numbers[values.dense_kinds == Kind.NUMBER]).to_list())
    for index, value in enumerate(values.to_scalars()):
        if isinstance(value, float):
            text = next(number_texts).decode()
        elif value is not None and cache_tag == "strCache":
            text = encode_xstring(str(value))
        else:
            continue
        append_child(append_child(cache, "pt", idx=index), "v").text = text


def _remove_custom_data_labels(formula: Element, changes: DataChanges) -> None:
    """Remove a series' data labels with custom text, which describes the replaced rows."""
    for values in formula.iterancestors("{*}val", "{*}yVal"):
        for labels in values.itersiblings("{*}dLbls", preceding=True):
            for label in labels.findall("{*}dLbl"):
                if label.find("{*}tx//{*}r") is not None and label.find(".//{*}fld") is None:
                    remove_element(label)
                    changes.dropped_label_count += 1


def update_linked_text(root: Element, sheet: str, changes: DataChanges) -> None:
    """Refresh the cached text of each text box that is linked to a changed cell."""
    for shape in root.iterfind(".//{*}sp[@textlink]"):
        formula = shape.get("textlink")
        if not formula or not changes.is_source_stale(formula, sheet):
            continue
        areas = changes.find_areas(formula, sheet)
        value = changes.workbook.read(areas[0].first_cell.area).item() if areas else None
        # The number format is not applied, since Excel refreshes the text on opening.
        text = f"{value:.10g}" if isinstance(value, float) else str(value or "")
        for run_index, text_element in enumerate(shape.iter("{*}t")):
            text_element.text = encode_xstring(text) if run_index == 0 else ""
