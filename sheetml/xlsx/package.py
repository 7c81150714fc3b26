"""A package's parts, relationships and content types (Open Packaging Conventions)."""

import posixpath
from itertools import count
from typing import NamedTuple
from urllib.parse import unquote

from sheetml.xlsx.archive import ZipMember
from sheetml.xlsx.xml_parsing import (
    CorruptFileError,
    Element,
    append_child,
    parse_xml,
    serialize_xml,
)

# The source of the relationships that belong to the package itself.
PACKAGE_ROOT = ""
CONTENT_TYPES_PART = "[Content_Types].xml"

_EMPTY_RELATIONSHIPS = (
    b'<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships"/>'
)
_CONTENT_SUBTYPES = {
    "worksheet": "spreadsheetml.worksheet",
    "styles": "spreadsheetml.styles",
    "drawing": "drawing",
    "chart": "drawingml.chart",
}


class Relationship(NamedTuple):
    """`kind` is the last segment of its type URI, such as "worksheet", and `part` its target."""

    id: str
    kind: str
    part: str


class Package:
    """Parts by case-insensitive name. Changing a copy does not affect the original."""

    def __init__(self, members: dict[str, ZipMember]) -> None:
        self.members = members
        # Whether it uses the namespaces of the Strict conformance class, rather than Transitional.
        self.is_strict = False
        self._member_names = {_normalize_part_name(name): name for name in members}

    def copy(self) -> Package:
        copy = Package(dict(self.members))
        copy.is_strict = self.is_strict
        return copy

    def __contains__(self, part: str) -> bool:
        return _normalize_part_name(part) in self._member_names

    def __getitem__(self, part: str) -> ZipMember:
        if part not in self:
            raise CorruptFileError(f"its part {part} is missing")
        return self.members[self._member_names[_normalize_part_name(part)]]

    def __setitem__(self, part: str, member: ZipMember) -> None:
        self.members[self._member_names.setdefault(_normalize_part_name(part), part)] = member

    def read_bytes(self, part: str) -> bytes:
        return self[part].read_bytes(part)

    def read_xml(self, part: str) -> Element:
        return parse_xml(self.read_bytes(part), part)

    def write_xml(self, part: str, root: Element) -> None:
        self[part] = ZipMember.from_bytes(serialize_xml(root))

    @property
    def relationships_namespace(self) -> str:
        """The namespace of relationship types and of `r:id` attributes."""
        return self.get_namespace("officeDocument", "relationships")

    def get_namespace(self, family: str, name: str) -> str:
        """Return the URI of a namespace in this package's conformance class."""
        if self.is_strict:
            return f"http://purl.oclc.org/ooxml/{family}/{name}"
        return f"http://schemas.openxmlformats.org/{family}/2006/{name}"

    def list_relationships(self, source: str) -> list[Relationship]:
        """List the internal relationships of `source`, which is a part or `PACKAGE_ROOT`."""
        return [
            _parse_relationship(source, element)
            for element in self._read_relationships(source)
            if element.get("TargetMode") != "External"
        ]

    def list_external_targets(self, source: str) -> list[str]:
        """List the paths and URLs of the external relationships of `source`, ordered by id."""
        elements = sorted(self._read_relationships(source), key=lambda item: item.get("Id", ""))
        return [item.get("Target", "") for item in elements if item.get("TargetMode") == "External"]

    def find_related_parts(self, source: str, kind: str) -> list[str]:
        """Return the existing targets of the relationships of `kind` from `source`."""
        return [
            relationship.part
            for relationship in self.list_relationships(source)
            if relationship.kind == kind and relationship.part in self
        ]

    def get_content_type(self, part: str) -> str:
        content_types = self.read_xml(CONTENT_TYPES_PART)
        defaults = [entry for entry in content_types if entry.get("Extension") == "xml"]
        entries = _find_overrides(content_types, part) or defaults
        return entries[0].get("ContentType", "") if entries else ""

    def register_part(self, source: str, kind: str, name_template: str) -> Relationship:
        """Add the content type and the relationship for a new part, which the caller then writes.

        The part's name is `name_template` formatted with the first unused number.
        """
        part = next(name for name in map(name_template.format, count(1)) if name not in self)
        content_types = self.read_xml(CONTENT_TYPES_PART)
        for stale_override in _find_overrides(content_types, part):
            content_types.remove(stale_override)
        subtype = _CONTENT_SUBTYPES[kind]
        content_type = f"application/vnd.openxmlformats-officedocument.{subtype}+xml"
        append_child(content_types, "Override", PartName=f"/{part}", ContentType=content_type)
        self.write_xml(CONTENT_TYPES_PART, content_types)

        relationships = self._read_relationships(source)
        used_ids = {element.get("Id") for element in relationships}
        new_id = next(name for name in map("rId{}".format, count(1)) if name not in used_ids)
        target = posixpath.relpath(f"/{part}", posixpath.dirname(f"/{source}"))
        type_uri = f"{self.relationships_namespace}/{kind}"
        append_child(relationships, "Relationship", Id=new_id, Type=type_uri, Target=target)
        self.write_xml(get_relationships_part(source), relationships)
        return Relationship(new_id, kind, part)

    def remove_related_parts(self, source: str, kind: str | None = None) -> None:
        """Remove the relationships of `source`, or those of `kind`, and the parts they orphan."""
        relationships = self._read_relationships(source)
        removed_elements = [
            element
            for element in relationships
            if kind is None or _parse_relationship(source, element).kind == kind
        ]
        if not removed_elements:
            return
        previously_reachable = self._find_reachable_parts()
        for element in removed_elements:
            relationships.remove(element)
        self.write_xml(get_relationships_part(source), relationships)
        if len(relationships) == 0:
            self._discard_part(get_relationships_part(source))
        content_types = self.read_xml(CONTENT_TYPES_PART)
        for part in previously_reachable - self._find_reachable_parts():
            self._discard_part(part)
            self._discard_part(get_relationships_part(part))
            for override in _find_overrides(content_types, part):
                content_types.remove(override)
        self.write_xml(CONTENT_TYPES_PART, content_types)

    def _discard_part(self, part: str) -> None:
        if part in self:
            del self.members[self._member_names.pop(_normalize_part_name(part))]

    def _read_relationships(self, source: str) -> Element:
        part = get_relationships_part(source)
        return self.read_xml(part) if part in self else parse_xml(_EMPTY_RELATIONSHIPS, part)

    def _find_reachable_parts(self) -> set[str]:
        """Return the normalized names that a depth-first search from `PACKAGE_ROOT` visits."""
        visited, stack = {PACKAGE_ROOT}, [PACKAGE_ROOT]
        while stack:
            relationships = self.list_relationships(stack.pop())
            targets = {_normalize_part_name(relationship.part) for relationship in relationships}
            stack += targets - visited
            visited |= targets
        return visited


def get_relationship_id(element: Element) -> str:
    """Return the `r:id` attribute of `element` in either conformance class, or ""."""
    return next((value for name, value in element.items() if str(name).endswith("}id")), "")


def get_relationships_part(source: str) -> str:
    """Return the name of the part that lists the relationships of `source`."""
    directory, name = posixpath.split(source)
    return posixpath.join(directory, "_rels", f"{name}.rels")


def _normalize_part_name(part: str) -> str:
    return unquote(part).lower()


def _parse_relationship(source: str, element: Element) -> Relationship:
    target = element.get("Target", "").replace("\\", "/")
    part = posixpath.normpath(posixpath.join("/", posixpath.dirname(source), target)).lstrip("/")
    kind = element.get("Type", "").rpartition("/")[2]
    return Relationship(element.get("Id", ""), kind, part)


def _find_overrides(content_types: Element, part: str) -> list[Element]:
    name = _normalize_part_name(f"/{part}")
    return [
        entry for entry in content_types if _normalize_part_name(entry.get("PartName", "")) == name
    ]
