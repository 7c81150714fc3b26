"""Remove the filter criteria and sort orders that refer to replaced rows."""

from sheetml.grid import Area, Scalar
from sheetml.xlsx.scanner.cell_keys import parse_valid_refs
from sheetml.xlsx.writer.package_editor import remove_element
from sheetml.xlsx.writer.stale_data.data_changes import DataChanges
from sheetml.xlsx.xml_parsing import Element, decode_xstring, get_local_name


def clear_filters(root: Element, sheet: str, changes: DataChanges) -> None:
    """Clear the stale filters of a worksheet, a table or a list of sheet views.

    The ranges under `root` must already have been updated for the splices.
    """
    for element in list(root.iter("{*}autoFilter", "{*}nsvFilter", "{*}sortState")):
        for area in parse_valid_refs(sheet, [element.get("ref", "")]):
            if not any(map(area.intersect, changes.replaced_areas)):
                _remove_overwritten_criteria(element, area, changes)
            elif get_local_name(element) == "sortState":
                remove_element(element)
            else:
                del element[:]
    for properties in root.iterfind("{*}sheetPr[@filterMode]"):
        is_replaced = any(area.sheet == sheet for area in changes.replaced_areas)
        if is_replaced and not changes.workbook.sheets[sheet].is_filtered:
            del properties.attrib["filterMode"]


def _remove_overwritten_criteria(element: Element, area: Area, changes: DataChanges) -> None:
    """Remove the criteria that name an overwritten value. As in Excel, the rows stay filtered."""
    criteria = element.findall(".//{*}filters/{*}filter")
    if not criteria:
        return
    old_values = changes.get_overwritten_values(area)
    for criterion in criteria:
        parent = criterion.getparent()
        if parent is not None and _parse_matching_values(criterion) & old_values:
            parent.remove(criterion)
            if not len(parent):
                parent.set("blank", "1")


def _parse_matching_values(criterion: Element) -> set[Scalar]:
    """Return the criterion's value as text and, if it is numeric, as a number."""
    text = decode_xstring(criterion.get("val", ""))
    try:
        return {text, float(text)}
    except ValueError:
        return {text}
