"""Blank the pictures that were in replaced cells, or that show replaced cells."""

import posixpath
import re
from collections.abc import Collection
from contextlib import suppress

from sheetml.xlsx.archive import ZipMember
from sheetml.xlsx.package import (
    CONTENT_TYPES_PART,
    Package,
    get_relationship_id,
    get_relationships_part,
)
from sheetml.xlsx.reader.document import Document
from sheetml.xlsx.reader.rich_errors import RICH_VALUE_PART_KINDS, parse_rich_value_indices
from sheetml.xlsx.reader.workbook_part import WorkbookPart
from sheetml.xlsx.writer.package_editor import VML_SHAPE, edit_part, remove_relationships
from sheetml.xlsx.writer.stale_data.data_changes import DataChanges
from sheetml.xlsx.xml_parsing import append_child, unescape_text

_BLANK_PART = "xl/media/blank.png"
# One transparent pixel.
_BLANK_PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108060000001f15c48900"
    "00000b49444154789c6360000200000500017a5eab3f0000000049454e44ae426082"
)
_VALUE_METADATA_ATTRIBUTE = re.compile(rb"""\svm=["'](\d+)""")
_VML_PICTURE_FORMULA = re.compile(rb"FmlaPict>([^<]+)<")
_VML_RELATIONSHIP_ID = re.compile(rb'relid="([^"]+)"')


def blank_linked_pictures(package: Package, part: str, sheet: str, changes: DataChanges) -> None:
    """Blank the stored image of each linked picture of stale cells. Excel redraws it on opening."""
    content = package.read_bytes(part)
    relationship_ids: set[str] = set()
    for shape in VML_SHAPE.finditer(content):
        if formula_match := _VML_PICTURE_FORMULA.search(shape[0]):
            formula = unescape_text(formula_match[1].decode(errors="replace"))
            if changes.is_source_stale(formula, sheet):
                relationship_ids.update(map(bytes.decode, _VML_RELATIONSHIP_ID.findall(shape[0])))
    if b"cameraTool" in content:
        for picture in package.read_xml(part).iter("{*}pic"):
            ranges = (tool.get("cellRange", "") for tool in picture.iter("{*}cameraTool"))
            if any(changes.is_source_stale(cell_range, sheet) for cell_range in ranges):
                relationship_ids.update(
                    str(value)
                    for image in picture.iter("{*}blip")
                    for name, value in image.items()
                    if str(name).endswith("}embed")
                )
    _blank_images(package, part, relationship_ids)


def blank_cell_pictures(document: Document, workbook_part: WorkbookPart) -> None:
    """Blank the picture and alternative text of each rich value that cells no longer use."""
    package = workbook_part.package
    kinds = (*RICH_VALUE_PART_KINDS, "richValueRel")
    parts = [
        part
        for kind in kinds
        for part in package.find_related_parts(workbook_part.part_name, kind)[:1]
    ]
    if len(parts) < len(kinds):
        return
    metadata_part, values_part, structures_part, images_part = parts
    value_indices = parse_rich_value_indices(package.read_xml(metadata_part))
    structures, images = package.read_xml(structures_part), package.read_xml(images_part)
    old_sheets = [source.member for source in document.sheet_sources.values()]
    new_sheets = [package[part] for part in workbook_part.worksheet_parts.values()]
    orphaned_values = _find_used_rich_values(old_sheets, value_indices)
    orphaned_values -= _find_used_rich_values(new_sheets, value_indices)
    orphaned_ids: set[str] = set()
    used_ids: set[str] = set()
    with edit_part(package, values_part) as rich_values:
        for index, rich_value in enumerate(rich_values):
            is_orphaned = index in orphaned_values
            relationship_ids = orphaned_ids if is_orphaned else used_ids
            # A rich value that does not match its structure cannot be interpreted any further.
            with suppress(LookupError, ValueError):
                structure = structures[int(rich_value.attrib["s"])]
                for key, field in zip(structure, rich_value, strict=True):
                    if key.get("n", "").startswith("_rvRel:"):
                        relationship_ids.add(get_relationship_id(images[int(field.text or "")]))
                    elif is_orphaned and key.get("n") == "Text":
                        field.text = ""
    _blank_images(package, images_part, orphaned_ids - used_ids)


def _find_used_rich_values(sheets: list[ZipMember], value_indices: dict[int, int]) -> set[int]:
    """Return the indices of the rich values in `sheets`. `value_indices` has those by `vm`."""
    metadata_indices: set[int] = set()
    for sheet in sheets:
        digits = set(_VALUE_METADATA_ATTRIBUTE.findall(sheet.read_bytes("A sheet")))
        metadata_indices.update(map(int, digits))
    return {value_indices[index] for index in metadata_indices & value_indices.keys()}


def _blank_images(package: Package, source: str, relationship_ids: Collection[str]) -> None:
    """Redirect relationships of `source` to a blank image, and remove the orphaned images."""
    if not relationship_ids:
        return
    target = posixpath.relpath(_BLANK_PART, posixpath.dirname(source))
    # Each old relationship is renamed and then removed, which also removes its image.
    with edit_part(package, get_relationships_part(source)) as root:
        for relationship in [item for item in root if item.get("Id") in relationship_ids]:
            relationship_id, type_uri = relationship.get("Id"), relationship.get("Type")
            relationship.set("Id", f"old{relationship_id}")
            append_child(root, "Relationship", Id=relationship_id, Type=type_uri, Target=target)
    renamed_ids = {f"old{relationship_id}" for relationship_id in relationship_ids}
    remove_relationships(package, source, renamed_ids)
    if _BLANK_PART not in package:
        package[_BLANK_PART] = ZipMember.from_bytes(_BLANK_PNG)
        with edit_part(package, CONTENT_TYPES_PART) as root:
            append_child(root, "Override", PartName=f"/{_BLANK_PART}", ContentType="image/png")
