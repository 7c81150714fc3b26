"""Edit a package's parts and relationships. A part that does not change keeps its bytes."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from sheetml.xlsx.package import PACKAGE_ROOT, Package, get_relationships_part
from sheetml.xlsx.xml_parsing import Element, get_local_name, serialize_xml

# VML is not always well-formed, so it is edited as text.
VML_SHAPE = re.compile(rb"<(\w+):shape\s.*?</\1:shape>", re.DOTALL)

# A temporary relationship type that marks the relationships to remove.
_DELETED_KIND = "deleted"
# Excel reports a part as corrupt if one of these elements has no children.
_NON_EMPTY_CONTAINERS = {
    *("cols", "mergeCells", "dataValidations", "conditionalFormattings", "ignoredErrors"),
    *("protectedRanges", "hyperlinks", "rowBreaks", "colBreaks", "sparklines", "sparklineGroups"),
    *("ext", "extLst", "definedNames", "customWorkbookViews", "pivotCaches", "pivotTables"),
    *("slicerCaches", "timelineCacheRefs", "timelineCachePivotCaches", "filters"),
    *("scenario", "scenarios", "cellWatches", "smartTags", "dataRefs", "webPublishItems"),
}


@contextmanager
def edit_part(package: Package, part: str) -> Iterator[Element]:
    """Yield the root element of `part`, and write it back only if the block changed it."""
    root = package.read_xml(part)
    original_xml = serialize_xml(root)
    yield root
    if serialize_xml(root) != original_xml:
        package.write_xml(part, root)


def get_relationship_targets(package: Package, source: str) -> dict[str, str]:
    """Return the target of each relationship of `source` by its id, including external ones."""
    part = get_relationships_part(source)
    relationships = list(package.read_xml(part)) if part in package else []
    return {element.get("Id", ""): element.get("Target", "") for element in relationships}


def remove_relationships(package: Package, source: str, relationship_ids: Collection[str]) -> None:
    """Remove internal or external relationships of `source`, and the parts that they orphan."""
    part = get_relationships_part(source)
    if not relationship_ids or part not in package:
        return
    with edit_part(package, part) as root:
        for relationship in root:
            if relationship.get("Id") in relationship_ids:
                relationship.set("Type", _DELETED_KIND)
    package.remove_related_parts(source, _DELETED_KIND)


def find_parts(package: Package, *kinds: str) -> list[str]:
    """Return every reachable part that is the target of a relationship of one of `kinds`."""
    visited, stack, parts = {PACKAGE_ROOT}, [PACKAGE_ROOT], []
    while stack:
        for _, kind, part in package.list_relationships(stack.pop()):
            if kind in kinds and part in package:
                parts.append(part)
            if part not in visited:
                visited.add(part)
                stack.append(part)
    return list(dict.fromkeys(parts))


def remove_element(element: Element) -> None:
    """Remove `element`, update its parent's `count`, and remove a container that is left empty."""
    parent = element.getparent()
    if parent is None:
        return
    parent.remove(element)
    if parent.get("count"):
        parent.set("count", str(len(parent)))
    if not len(parent) and get_local_name(parent) in _NON_EMPTY_CONTAINERS:
        # A sparkline group is invalid without its `sparklines` child.
        is_sparkline_list = get_local_name(parent) == "sparklines"
        remove_element(next(parent.iterancestors()) if is_sparkline_list else parent)
