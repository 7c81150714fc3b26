"""Read the shared strings (the shared string table, `sharedStrings.xml`) and inline strings.

`writer/shared_strings.py` explains how text is written.
"""

import re

import numpy as np
from numpy.typing import NDArray

from sheetml.xlsx.package import Package
from sheetml.xlsx.xml_parsing import Element, decode_xstring, parse_xml, unescape_texts

_PLAIN_ITEM = re.compile(r'<(?:si|is)><t(?: xml:space="preserve")?>([^<]*)</t></(?:si|is)>')
_TAGS_PER_PLAIN_ITEM = 4
_ROOT_TAG_COUNT = 2


def read_shared_strings(package: Package, workbook_part_name: str) -> NDArray[np.object_]:
    """Read the shared string table. A cell of type "s" holds an index into it."""
    parts = package.find_related_parts(workbook_part_name, "sharedStrings")
    strings = parse_string_items(package.read_bytes(parts[0]), parts[0]) if parts else []
    return np.array(strings, object)


def parse_string_items(xml: bytes, description: str) -> list[str]:
    """Return the text of each `si` or `is` child of the root of `xml`, without phonetic runs.

    If all items are plain text, a regular expression extracts them and no tree is built.
    `description` names `xml` in error messages.
    """
    text = xml.decode(errors="replace")
    plain_items = _PLAIN_ITEM.findall(text)
    declaration_count = int(text.startswith("<?xml "))
    plain_tag_count = _TAGS_PER_PLAIN_ITEM * len(plain_items) + _ROOT_TAG_COUNT + declaration_count
    if plain_items and text.count("<") == plain_tag_count and "\ufffd" not in text:
        return unescape_texts(plain_items)
    items = parse_xml(xml, description).iterchildren("{*}si", "{*}is")
    return [_join_rich_text_runs(item) for item in items]


def _join_rich_text_runs(item: Element) -> str:
    if len(item) == 1 and len(only_child := item[0]) == 0:
        return decode_xstring(only_child.text or "")
    runs = [*item.iterfind("{*}t"), *item.iterfind("{*}r/{*}t")]
    return decode_xstring("".join(run.text or "" for run in runs))
