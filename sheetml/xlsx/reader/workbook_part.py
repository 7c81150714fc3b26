"""The workbook part: its tabs, defined names and settings."""

from collections.abc import Mapping
from typing import NamedTuple

from sheetml.errors import SheetmlError
from sheetml.grid import DefinedName
from sheetml.xlsx.package import PACKAGE_ROOT, Package, Relationship, get_relationship_id
from sheetml.xlsx.xml_parsing import (
    CorruptFileError,
    Element,
    append_child,
    decode_xstring,
    encode_xstring,
    get_element_namespace,
    get_local_name,
    get_or_insert_child,
    is_true,
)

# The sheet that is a defined name's scope, or None for the workbook, and the name in lower case.
NameKey = tuple[str | None, str]

_SCHEMA_ORDER = (
    *("fileVersion", "fileSharing", "workbookPr", "AlternateContent", "revisionPtr"),
    *("workbookProtection", "bookViews", "sheets", "functionGroups", "externalReferences"),
    *("definedNames", "calcPr"),
)


class _NameEntry(NamedTuple):
    key: NameKey
    name: DefinedName
    element: Element


def find_workbook_part(package: Package) -> str | None:
    """Return the name of the package's main part, or None if it is not an Office package."""
    main_parts = package.find_related_parts(PACKAGE_ROOT, "officeDocument")
    part = main_parts[0] if main_parts else "xl/workbook.xml"
    return part if part in package else None


class WorkbookPart:
    """The parsed workbook part. Changes reach the package only with `write_changes`."""

    def __init__(self, package: Package, part_name: str) -> None:
        self.package, self.part_name = package, part_name
        self.root = package.read_xml(part_name)
        self._is_modified = False
        relationships = {item.id: item for item in package.list_relationships(part_name)}
        # Every tab in order, with the relationship to its part if it has one.
        self.tabs: dict[str, Relationship | None] = {}
        self.hidden_tabs: set[str] = set()
        for tab in self.root.iterfind("{*}sheets/{*}sheet"):
            name = decode_xstring(tab.get("name", ""))
            relationship_id = get_relationship_id(tab)
            is_dangling = relationship_id and relationship_id not in relationships
            if not name or name in self.tabs or is_dangling:
                raise CorruptFileError(f"its sheet {name!r} is missing or is listed twice")
            self.tabs[name] = relationships.get(relationship_id)
            if tab.get("state") in ("hidden", "veryHidden"):
                self.hidden_tabs.add(name)

    @property
    def is_workbook(self) -> bool:
        return get_local_name(self.root) == "workbook"

    @property
    def is_strict(self) -> bool:
        return "purl.oclc.org" in get_element_namespace(self.root)

    @property
    def worksheet_parts(self) -> dict[str, str]:
        """The part name of each tab that is a worksheet."""
        return {
            name: relationship.part
            for name, relationship in self.tabs.items()
            if relationship and relationship.kind == "worksheet"
        }

    @property
    def active_tab(self) -> str | None:
        return self._get_tab_name(self.get_setting("workbookView", "activeTab") or "0")

    def get_setting(self, tag: str, attribute: str) -> str | None:
        """Return `attribute` of the first element named `tag`, or None if either is absent."""
        element = next(self.root.iter(f"{{{get_element_namespace(self.root)}}}{tag}"), None)
        return None if element is None else element.get(attribute)

    def _get_tab_name(self, tab_index: str) -> str | None:
        if tab_index.isdecimal() and int(tab_index) < len(self.tabs):
            return list(self.tabs)[int(tab_index)]
        return None

    def _parse_name_entries(self) -> list[_NameEntry]:
        """Parse the defined names, except those whose scope is a tab that does not exist."""
        entries = []
        for element in self.root.iterfind("{*}definedNames/{*}definedName"):
            tab_index = element.get("localSheetId")
            scope = None if tab_index is None else self._get_tab_name(tab_index)
            if tab_index is None or scope is not None:
                name = decode_xstring(element.get("name", ""))
                text = decode_xstring(element.text or "").removeprefix("=")
                defined_name = DefinedName(name, text, scope, is_true(element.get("hidden")))
                entries.append(_NameEntry((scope, name.lower()), defined_name, element))
        return entries

    def read_defined_names(self) -> dict[NameKey, DefinedName]:
        return {entry.key: entry.name for entry in self._parse_name_entries()}

    def set_defined_names(self, names: Mapping[NameKey, DefinedName]) -> None:
        """Replace the defined names by `names`. The elements of unchanged names are preserved."""
        saved_names = self.read_defined_names()
        if names == saved_names:
            return
        self._is_modified = True
        parent = get_or_insert_child(self.root, "definedNames", _SCHEMA_ORDER)
        elements = {}
        for key, _, element in self._parse_name_entries():
            elements[key] = element
            if key not in names:
                parent.remove(element)
        for key, name in names.items():
            if name == saved_names.get(key):
                continue
            element = elements[key] if key in elements else append_child(parent, "definedName")
            element.set("name", encode_xstring(name.name))
            element.text = encode_xstring(name.text)
            if name.sheet is not None:
                element.set("localSheetId", str(list(self.tabs).index(name.sheet)))
            element.attrib.pop("hidden", "")
            if name.is_hidden:
                element.set("hidden", "1")
        if len(parent) == 0:
            self.root.remove(parent)

    def add_tab(self, name: str) -> str:
        """Append a worksheet and return its part name. It is last, as names use tab indices."""
        if name.lower() in map(str.lower, self.tabs):
            raise SheetmlError(f"The workbook already has a tab named {name}.", "Rename that tab.")
        self._is_modified = True
        relationship = self.tabs[name] = self.package.register_part(
            self.part_name, "worksheet", "xl/worksheets/sheet{}.xml"
        )
        # A sheet view, which holds the frozen rows, must refer to a workbook view.
        views = get_or_insert_child(self.root, "bookViews", _SCHEMA_ORDER)
        if not len(views):
            append_child(views, "workbookView")
        tabs = get_or_insert_child(self.root, "sheets", _SCHEMA_ORDER)
        sheet_ids = filter(str.isdecimal, (tab.get("sheetId", "") for tab in tabs))
        sheet_id = max(map(int, sheet_ids), default=0) + 1
        new_tab = append_child(tabs, "sheet", name=encode_xstring(name), sheetId=sheet_id)
        new_tab.set(f"{{{self.package.relationships_namespace}}}id", relationship.id)
        return relationship.part

    def request_full_calculation(self) -> None:
        """Make Excel recalculate all formulas when it opens the file."""
        self._is_modified = True
        get_or_insert_child(self.root, "calcPr", _SCHEMA_ORDER).set("fullCalcOnLoad", "1")

    def write_changes(self) -> None:
        if self._is_modified:
            self.package.write_xml(self.part_name, self.root)
