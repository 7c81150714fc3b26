"""Remove deleted sheets from a package, with the parts and references that depend on them."""

from collections.abc import Collection

from sheetml.formula.sheet_removal import invalidate_references
from sheetml.xlsx.package import PACKAGE_ROOT, Package, get_relationship_id
from sheetml.xlsx.reader.workbook_part import WorkbookPart
from sheetml.xlsx.writer.package_editor import (
    edit_part,
    find_parts,
    remove_element,
    remove_relationships,
)
from sheetml.xlsx.writer.splices.drawings import LINK_ATTRIBUTES
from sheetml.xlsx.writer.splices.sheet_ranges import FORMULA_TAGS
from sheetml.xlsx.xml_parsing import Element, decode_xstring


def remove_tabs(workbook_part: WorkbookPart, sheet_names: Collection[str]) -> set[str]:
    """Remove the tabs `sheet_names` from the package. `workbook_part` must then be read again.

    Returns the defined names, in lower case, of the slicers and timelines that were removed too.
    """
    package, part_name = workbook_part.package, workbook_part.part_name
    tabs = workbook_part.root.findall("{*}sheets/{*}sheet")
    deleted_tabs = [tab for tab in tabs if decode_xstring(tab.get("name", "")) in sheet_names]
    retained_tabs = [tab for tab in tabs if tab not in deleted_tabs]
    _update_tab_indices(workbook_part.root, tabs, retained_tabs)
    for tab in deleted_tabs:
        remove_element(tab)
    remove_relationships(package, part_name, set(map(get_relationship_id, deleted_tabs)))
    deleted_sheet_ids = {tab.get("sheetId", "") for tab in deleted_tabs}
    removed_cache_names = _remove_unused_caches(workbook_part, deleted_sheet_ids)
    package.write_xml(part_name, workbook_part.root)
    package.remove_related_parts(part_name, "calcChain")
    for part in package.find_related_parts(PACKAGE_ROOT, "extended-properties"):
        with edit_part(package, part) as root:
            for sheet_titles in list(root.iter("{*}HeadingPairs", "{*}TitlesOfParts")):
                remove_element(sheet_titles)
    for part in find_parts(package, "chart", "chartEx", "drawing", "ctrlProp", "table"):
        with edit_part(package, part) as root:
            invalidate_formulas(root, sheet_names)
    return removed_cache_names


def invalidate_formulas(root: Element, deleted_sheets: Collection[str]) -> None:
    """Replace the references to `deleted_sheets` by #REF! in the formulas under `root`."""
    sheet_keys = {name.lower() for name in deleted_sheets}
    for element in list(root.iter(*FORMULA_TAGS, "{*}calculatedColumnFormula")):
        if element.text:
            new_text = invalidate_references(element.text, sheet_keys)
            if new_text != element.text:
                element.text = new_text
    for element in root.iter():
        for attribute in (*LINK_ATTRIBUTES, "location"):
            if text := element.get(attribute, ""):
                element.set(attribute, invalidate_references(text, sheet_keys))


def _update_tab_indices(root: Element, tabs: list[Element], retained_tabs: list[Element]) -> None:
    """Renumber the tab indices in defined names and views. The active tab must be visible."""
    new_indices = {str(tabs.index(tab)): str(index) for index, tab in enumerate(retained_tabs)}
    for name in root.findall("{*}definedNames/{*}definedName[@localSheetId]"):
        if new_index := new_indices.get(name.get("localSheetId", "")):
            name.set("localSheetId", new_index)
        else:
            remove_element(name)
    visible_tabs = [tab for tab in retained_tabs if tab.get("state", "visible") == "visible"]
    # If no visible tab remains, the first new sheet will be appended at this index.
    fallback_index = retained_tabs.index(visible_tabs[0]) if visible_tabs else len(retained_tabs)
    for view in root.iterfind("{*}bookViews/{*}workbookView"):
        view.set("activeTab", new_indices.get(view.get("activeTab", "0"), str(fallback_index)))
        view.attrib.pop("firstSheet", "")
    visible_sheet_ids = [tab.get("sheetId", "") for tab in visible_tabs]
    for view in root.findall("{*}customWorkbookViews/*"):
        if not visible_sheet_ids:
            remove_element(view)
        elif view.get("activeSheetId") not in visible_sheet_ids:
            view.set("activeSheetId", visible_sheet_ids[0])


def _remove_unused_caches(workbook_part: WorkbookPart, deleted_sheet_ids: set[str]) -> set[str]:
    """Remove the slicer, timeline and pivot caches that no remaining sheet uses.

    Returns the names, in lower case, of the removed slicer and timeline caches.
    """
    package = workbook_part.package
    used_slicer_caches = _collect_child_attribute(package, ("slicer", "timeline"), "cache")
    used_pivot_cache_parts = {
        cache_part
        for table_part in find_parts(package, "pivotTable")
        for cache_part in package.find_related_parts(table_part, "pivotCacheDefinition")
    }
    relationships = package.list_relationships(workbook_part.part_name)
    unused_relationship_ids, removed_names = set(), set()
    sliced_pivot_cache_ids: set[str | None] = set()
    for relationship_id, kind, part in relationships:
        if kind in ("slicerCache", "timelineCache") and part in package:
            with edit_part(package, part) as root:
                for table in root.findall("{*}pivotTables/{*}pivotTable"):
                    if table.get("tabId") in deleted_sheet_ids:
                        remove_element(table)
            if root.get("name") in used_slicer_caches:
                sliced_pivot_cache_ids |= _collect_pivot_cache_ids(root)
            else:
                unused_relationship_ids.add(relationship_id)
                removed_names.add(root.get("name", "").lower())
    for relationship_id, kind, part in relationships:
        if kind == "pivotCacheDefinition" and part not in used_pivot_cache_parts:
            root = package.read_xml(part)
            # Cube functions and standalone pivot charts use an external source's cache too.
            is_external = root.find("{*}cacheSource[@type='external']") is not None
            if not is_external and not _collect_pivot_cache_ids(root) & sliced_pivot_cache_ids:
                unused_relationship_ids.add(relationship_id)
    for element in list(workbook_part.root.iter()):
        if get_relationship_id(element) in unused_relationship_ids:
            remove_element(element)
    remove_relationships(package, workbook_part.part_name, unused_relationship_ids)
    return removed_names


def _collect_pivot_cache_ids(root: Element) -> set[str | None]:
    return {element.get("pivotCacheId") for element in root.iter()} - {None}


def _collect_child_attribute(package: Package, kinds: tuple[str, ...], attribute: str) -> set[str]:
    """Collect `attribute` from the children of the root element of every part of `kinds`."""
    roots = map(package.read_xml, find_parts(package, *kinds))
    return {element.get(attribute, "") for root in roots for element in root}
