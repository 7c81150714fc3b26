"""Parse and serialize XML and its escaped text. No entity is resolved, and nothing is fetched.

Besides XML's character references, SpreadsheetML has the type ST_Xstring, in which `_xHHHH_`
stands for a UTF-16 code unit.
"""

import re
import sys
from collections.abc import Sequence

from lxml import etree

type Element = etree._Element

XML_DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
# An error message quotes at most this many characters of invalid content.
MAX_QUOTED_LENGTH = 40

_ENTITIES = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}
# It also matches a bare `&`, which is an error.
_CHARACTER_REFERENCE = re.compile(
    r"&(?:(amp|lt|gt|quot|apos);|#([0-9]{1,7});|#x([0-9A-Fa-f]{1,6});)?"
)
_SURROGATES = range(0xD800, 0xE000)
_XSTRING_ESCAPES = re.compile(r"(?:_x[0-9A-Fa-f]{4}_)+")
# Characters that XML forbids or normalizes, and an underscore that would start an escape.
_NEEDS_XSTRING_ESCAPE = r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})"


class CorruptFileError(Exception):
    """A package is invalid. The message is a clause for `build_corrupt_file_error` to complete."""


def parse_xml(xml: bytes, description: str) -> Element:
    """Parse `xml` without its comments. `description` names it in error messages."""
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    try:
        root = etree.fromstring(xml, parser)
    except etree.XMLSyntaxError as error:
        raise CorruptFileError(f"{description} is not well-formed XML ({error.msg})") from None
    if root.getroottree().docinfo.doctype:
        raise CorruptFileError(f"{description} has a DOCTYPE, which workbooks may not have")
    return root


def serialize_xml(root: Element) -> bytes:
    return XML_DECLARATION.encode() + etree.tostring(root, encoding="UTF-8", xml_declaration=False)


def get_local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def get_element_namespace(element: Element) -> str:
    return etree.QName(element).namespace or ""


def append_child(parent: Element, tag: str, /, **attributes: object) -> Element:
    """Append a child element in the namespace of `parent`."""
    attribute_texts = {name: str(value) for name, value in attributes.items()}
    return etree.SubElement(parent, f"{{{get_element_namespace(parent)}}}{tag}", attribute_texts)


def get_or_insert_child(parent: Element, tag: str, schema_order: Sequence[str]) -> Element:
    """Return the child `tag`. If absent, it is inserted in `schema_order`, as Excel requires."""
    child = parent.find(f"{{*}}{tag}")
    if child is None:
        preceding_tags = schema_order[: schema_order.index(tag)]
        insertion_index = 0
        for index, sibling in enumerate(parent):
            if get_local_name(sibling) in preceding_tags:
                insertion_index = index + 1
        child = append_child(parent, tag)
        parent.insert(insertion_index, child)
    return child


def is_true(attribute_value: str | None) -> bool:
    return attribute_value in ("1", "true")


def decode_xstring(text: str) -> str:
    """Decode the `_xHHHH_` escapes in `text`."""

    def decode_escapes(match: re.Match[str]) -> str:
        code_units = bytes.fromhex(match[0].replace("_x", "").replace("_", ""))
        return code_units.decode("utf-16-be", "replace")

    return _XSTRING_ESCAPES.sub(decode_escapes, text) if "_x" in text else text


def encode_xstring(text: str) -> str:
    """Replace the characters that XML cannot represent by `_xHHHH_` escapes."""
    return re.sub(_NEEDS_XSTRING_ESCAPE, lambda match: f"_x{ord(match[0]):04X}_", text)


def escape_text(text: str) -> str:
    """Escape `text` for the content of an element or a double-quoted attribute."""
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return encode_xstring(text).replace('"', "&quot;")


def unescape_text(content: str) -> str:
    """Decode an element's raw `content`: line ends, character references and `_xHHHH_` escapes."""
    if "\r" in content:
        content = content.replace("\r\n", "\n").replace("\r", "\n")
    if "&" in content:
        content = _CHARACTER_REFERENCE.sub(_resolve_character_reference, content)
    return decode_xstring(content)


def _resolve_character_reference(match: re.Match[str]) -> str:
    entity, decimal, hexadecimal = match.groups()
    if entity:
        return _ENTITIES[entity]
    code_point = int(decimal) if decimal else int(hexadecimal or "0", 16)
    if not 0 < code_point <= sys.maxunicode or code_point in _SURROGATES:
        excerpt = match.string[match.start() :][:20]
        raise CorruptFileError(f"it is not well-formed XML at {excerpt!r}")
    return chr(code_point)


def unescape_texts(contents: list[str]) -> list[str]:
    """Apply `unescape_text` to each of `contents`, without the call where it has no effect."""
    return [
        unescape_text(text) if "&" in text or "_x" in text or "\r" in text else text
        for text in contents
    ]
