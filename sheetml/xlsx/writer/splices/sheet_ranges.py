"""Update the ranges that a worksheet names outside its rows, after a splice."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from urllib.parse import unquote

from sheetml.formula.reference_updates import update_filled_formula, update_references
from sheetml.grid import MAX_COLUMNS, MAX_ROWS, Area, Cell, Splice
from sheetml.grid.row_replacement import relocate_annotation
from sheetml.xlsx.package import get_relationship_id
from sheetml.xlsx.scanner.cell_keys import parse_ref, parse_valid_refs
from sheetml.xlsx.writer.package_editor import remove_element
from sheetml.xlsx.writer.stale_data.data_changes import DataChanges
from sheetml.xlsx.xml_parsing import Element, append_child, decode_xstring, get_local_name

FORMULA_TAGS = ("{*}formula", "{*}formula1", "{*}formula2", "{*}f")

_DEFAULT_COLUMN_WIDTH = "9.140625"
# Rules apply to an `sqref`, which is a space-separated list of ranges.
# With more, a laptop's window has no room left to scroll in.
_MAX_FROZEN_ROWS = 20
_RULE_TAGS = (
    "{*}conditionalFormatting",
    "{*}dataValidation",
    "{*}ignoredError",
    "{*}protectedRange",
)
# The attribute in which each element names cells. With a `sheet` attribute, they are on that sheet.
_ADDRESS_ATTRIBUTES = {
    "cellWatch": "r",
    "singleXmlCell": "r",
    "dataRef": "ref",
    "worksheetSource": "ref",
    "rangeSet": "ref",
    "webPublishItem": "sourceRef",
}


def update_sheet_ranges(root: Element, sheet: str, splice: Splice) -> None:
    """Update the worksheet `root`. `splice` may be on another sheet that its formulas refer to."""
    for rule in list(root.iter(*_RULE_TAGS)):
        _update_rule(rule, sheet, splice)
    for element in root.iter("{*}sparkline", "{*}sparklineGroup", "{*}webExtension"):
        for formula in element.iterfind("{*}f"):
            formula.text = update_references(formula.text or "", splice, sheet=sheet)
    for sparkline in root.findall(".//{*}sparkline"):
        for location in sparkline.iterfind("{*}sqref"):
            if new_area := relocate_annotation(parse_ref(sheet, location.text or ""), [splice]):
                location.text = new_area.address
            else:
                remove_element(sparkline)
    for hyperlink in root.findall("{*}hyperlinks/{*}hyperlink[@location]"):
        # With a relationship, the location is in another file.
        if not get_relationship_id(hyperlink):
            target = update_references(hyperlink.get("location", ""), splice, sheet=sheet)
            hyperlink.set("location", target)
    for scenarios in root.iterfind("{*}scenarios[@sqref]"):
        old_areas = _parse_sqref(scenarios.attrib.pop("sqref", ""), sheet)
        if new_areas := list(filter(None, map(splice.map_area, old_areas))):
            scenarios.set("sqref", " ".join(area.address for area in new_areas))
    update_address_attributes(root, sheet, splice)
    if splice.zone.sheet == sheet:
        update_filter_ranges(root, splice)
        _update_merged_cells(root, splice)
        if splice.moves_entire_lines:
            _update_page_breaks(root, splice)
            _update_frozen_rows(root, splice)
            if splice.is_horizontal:
                _update_column_properties(root, splice)


def update_address_attributes(root: Element, sheet: str, splice: Splice) -> None:
    """Update the `_ADDRESS_ATTRIBUTES`.

    An element whose cells were deleted is removed, unless it is the source of a pivot cache.
    """
    for element in list(root.iter(*(f"{{*}}{name}" for name in _ADDRESS_ATTRIBUTES))):
        if get_relationship_id(element):
            continue
        attribute = _ADDRESS_ATTRIBUTES[get_local_name(element)]
        target_sheet = decode_xstring(element.get("sheet", "")) or sheet
        new_address = update_references(element.get(attribute, ""), splice, sheet=target_sheet)
        if new_address != "#REF!":
            element.set(attribute, new_address)
        elif get_local_name(element) not in ("worksheetSource", "rangeSet"):
            remove_element(element)


def update_annotations(root: Element, sheet: str, changes: DataChanges) -> None:
    """Move or remove hyperlinks, smart tags and scenario values with their row's observation."""
    old_scenario_count = len(root.findall("{*}scenarios/*"))
    for element in list(root.iter("{*}hyperlink", "{*}inputCells", "{*}cellSmartTags")):
        attribute = "ref" if get_local_name(element) == "hyperlink" else "r"
        if address := changes.relocate_annotation(sheet, element.get(attribute, "")):
            element.set(attribute, address)
        else:
            remove_element(element)
    for scenarios in root.iterfind("{*}scenarios"):
        if len(scenarios) < old_scenario_count:
            for index_attribute in ("current", "show"):
                scenarios.attrib.pop(index_attribute, "")


def remove_stale_hyperlinks(
    root: Element, sheet: str, targets_by_id: Mapping[str, str], changes: DataChanges
) -> None:
    """Remove each hyperlink whose attributes or target contain text overwritten in its cell."""
    for hyperlink in root.findall("{*}hyperlinks/{*}hyperlink"):
        target = unquote(targets_by_id.get(get_relationship_id(hyperlink), ""))
        link_texts = [*map(str, hyperlink.values()), target]
        for area in parse_valid_refs(sheet, [hyperlink.get("ref", "")]):
            old_values = changes.get_overwritten_values(area)
            old_texts = [value for value in old_values if value and isinstance(value, str)]
            if any(old_text in link_text for old_text in old_texts for link_text in link_texts):
                changes.dropped_annotations.append(area)
                remove_element(hyperlink)


def _parse_sqref(sqref: str, sheet: str) -> list[Area]:
    """Parse a list of ranges, in which whole rows and columns may be written `1:3` and `A:C`."""
    areas = []
    for ref in sqref.replace("$", "").split():
        start, _, end = ref.partition(":")
        if start.isalpha():
            ref = f"{start}1:{end or start}{MAX_ROWS}"
        elif start.isdecimal():
            ref = f"A{start}:XFD{end or start}"
        areas.append(parse_ref(sheet, ref))
    return areas


def _update_rule(rule: Element, sheet: str, splice: Splice) -> None:
    """Update a rule's ranges, and its formulas, which are relative to their top left corner."""
    # In the extension list, `sqref` is a child element instead of an attribute.
    sqref_element = rule.find("{*}sqref")
    old_sqref = rule.get("sqref", "") if sqref_element is None else sqref_element.text or ""
    old_areas = _parse_sqref(old_sqref, sheet)
    new_areas = [new_area for area in old_areas for new_area in splice.map_coverage(area)]
    if not new_areas:
        if old_areas:
            remove_element(rule)
        return
    if new_areas != old_areas:
        new_sqref = " ".join(area.address for area in sorted(new_areas))
        if sqref_element is None:
            rule.set("sqref", new_sqref)
        else:
            sqref_element.text = new_sqref
    old_origin, new_origin = _get_origin_area(old_areas), _get_origin_area(new_areas).first_cell
    for formula in rule.iter(*FORMULA_TAGS):
        if formula.text and not len(formula):
            formula.text = update_filled_formula(formula.text, splice, old_origin, new_origin)
    for threshold in rule.iterfind(".//{*}cfvo[@val]"):
        threshold.set("val", update_references(threshold.get("val", ""), splice, sheet=sheet))


def _get_origin_area(areas: Sequence[Area]) -> Area:
    """Return the topmost of `areas`, extended to the top left corner of their bounding box."""
    return min(areas)._replace(left=min(area.left for area in areas))


def update_filter_ranges(root: Element, splice: Splice) -> None:
    """Update the filters and sort orders of a sheet or table. Any without a valid `ref` stays."""
    filter_tags = ("{*}autoFilter", "{*}nsvFilter", "{*}sortState", "{*}sortCondition")
    for element in list(root.iter(*filter_tags)):
        for old_area in parse_valid_refs(splice.zone.sheet, [element.get("ref", "")]):
            new_area = splice.map_area(old_area)
            if new_area is None:
                remove_element(element)
            elif new_area != old_area:
                element.set("ref", new_area.address)
                if splice.is_horizontal:
                    _update_filter_columns(element, splice, old_area.left, new_area.left)


def _update_filter_columns(element: Element, splice: Splice, old_left: int, new_left: int) -> None:
    """Update each criterion's `colId`, which is an offset from the filter's left column."""
    for filter_column in element.findall("{*}filterColumn"):
        if new_column := splice.map_index(old_left + int(filter_column.get("colId", 0))):
            filter_column.set("colId", str(new_column - new_left))
        else:
            remove_element(filter_column)


def _update_merged_cells(root: Element, splice: Splice) -> None:
    for merge_cells in root.findall("{*}mergeCells"):
        old_areas = [parse_ref(splice.zone.sheet, merge.get("ref", "")) for merge in merge_cells]
        new_areas = splice.map_merged_areas(old_areas)
        if new_areas != old_areas:
            merge_cells.clear()
            merge_cells.set("count", str(len(new_areas)))
            for area in new_areas:
                append_child(merge_cells, "mergeCell", ref=area.address)
            if not new_areas:
                remove_element(merge_cells)


def _update_frozen_rows(root: Element, splice: Splice) -> None:
    """Keep the same rows frozen, or unfreeze them if they grow to fill a window."""
    for pane in root.findall("{*}sheetViews/{*}sheetView/{*}pane[@ySplit]"):
        old_count = int(float(pane.attrib["ySplit"]))
        is_frozen = pane.get("state", "").startswith("frozen")
        if splice.is_horizontal or not is_frozen or splice.position >= old_count:
            continue
        _, count = splice.resize_span(1, old_count) or (1, 1)
        if count > max(old_count, _MAX_FROZEN_ROWS):
            for selection in list(pane.itersiblings("{*}selection")):
                remove_element(selection)
            remove_element(pane)
            continue
        pane.set("ySplit", str(count))
        column = parse_ref(splice.zone.sheet, pane.get("topLeftCell", "A1")).left
        pane.set("topLeftCell", Cell(splice.zone.sheet, count + 1, column).address)


def _update_page_breaks(root: Element, splice: Splice) -> None:
    for breaks in root.findall(".//{*}colBreaks" if splice.is_horizontal else ".//{*}rowBreaks"):
        for page_break in list(breaks):
            if new_index := splice.map_index(int(page_break.get("id", 0))):
                page_break.set("id", str(new_index))
            else:
                breaks.attrib.pop("manualBreakCount", "")
                remove_element(page_break)


def _update_column_properties(root: Element, splice: Splice) -> None:
    """Update the `col` elements, each of which has the width and style of a run of columns."""
    for element in root.findall("{*}cols/{*}col"):
        new_span = splice.resize_span(*_get_column_span(element))
        if new_span is None or new_span[0] > MAX_COLUMNS:
            remove_element(element)
        else:
            _set_column_span(element, *new_span)


def _get_column_span(element: Element) -> tuple[int, int]:
    return int(element.get("min", 1)), int(element.get("max", 1))


def _set_column_span(element: Element, left: int, right: int) -> None:
    element.attrib.update({"min": str(left), "max": str(right)})


def unhide_columns(root: Element, left: int, right: int) -> None:
    """Unhide the columns from `left` to `right`, splitting any run that extends beyond them."""
    for element in root.findall("{*}cols/{*}col[@hidden]"):
        run_left, run_right = _get_column_span(element)
        if run_left > right or run_right < left:
            continue
        if run_left < left:
            remainder = deepcopy(element)
            _set_column_span(remainder, run_left, left - 1)
            element.addprevious(remainder)
        if run_right > right:
            remainder = deepcopy(element)
            _set_column_span(remainder, right + 1, run_right)
            element.addnext(remainder)
        _set_column_span(element, max(run_left, left), min(run_right, right))
        del element.attrib["hidden"]
        if float(element.get("width", 1)) == 0:
            element.set("width", _DEFAULT_COLUMN_WIDTH)


def detach_sheet_copy(root: Element) -> None:
    """Remove from a copied worksheet what cannot be shared: its relationships and identifiers."""
    candidates = [*root.iterfind("*"), *root.iterfind("{*}extLst/*"), *root.iter("{*}hyperlink")]
    for element in candidates:
        has_relationship = any(map(get_relationship_id, element.iter()))
        is_retained = get_local_name(element) in ("pageSetup", "hyperlinks", "extLst")
        if has_relationship and not is_retained:
            remove_element(element)
    for element in root.iter():
        for name in map(str, list(element.attrib)):
            if name.endswith(("}id", "}uid")) or name in ("tabSelected", "codeName"):
                del element.attrib[name]
