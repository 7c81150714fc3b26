"""Addresses that formulas hold as text or compute, which Excel's Insert Cells does not update."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.formula.reference_updates import update_references
from sheetml.grid import Area, Splice, Workbook
from sheetml.grid.row_replacement import relocate_area

# The first two alternatives skip other strings, and ROW(INDIRECT("1:9")), which is a sequence
# rather than an address. The lookahead excludes concatenations and R1C1 addresses.
_TEXT_ADDRESS = re.compile(
    r"""
      "(?:[^"]|"")*" | \bROW\(\s*INDIRECT\(\s*"\d+:\d+"
    | (?P<call> \bINDIRECT\(\s*" | \bHYPERLINK\(\s*"\# ) (?P<address>[^"]+)
      (?= "\s*(?:\)|,(?!\s*(?:FALSE|0)\s*\))) ) "
    """,
    re.VERBOSE | re.IGNORECASE,
)
_TEXT_ADDRESS_CALL = re.compile(r"(?:INDIRECT|HYPERLINK)\(", re.IGNORECASE)
_DYNAMIC_REFERENCE_CALL = re.compile(r"(?:INDIRECT|OFFSET)\(", re.IGNORECASE)


class DynamicRead(NamedTuple):
    """The block in `formula_area` computes a reference to `target_area`."""

    formula_area: Area
    target_area: Area


def update_text_addresses(workbook: Workbook, splices: Sequence[Splice]) -> list[str]:
    """Update each address that is a string literal in INDIRECT or HYPERLINK.

    Returns a sentence for each address that changed.
    """
    descriptions = []

    def update_formula(text: str, sheet: str | None, location: str) -> str:
        def update_address(match: re.Match[str]) -> str:
            old_address = address = match["address"]
            if not old_address:
                return match[0]
            for splice in splices:
                address = update_references(address, splice, sheet)
            if address != old_address:
                descriptions.append(f'Changed "{old_address}" to "{address}" in {location}.')
            return f'{match["call"]}{address}"'

        return _TEXT_ADDRESS.sub(update_address, text)

    for sheet in workbook.sheets.values():
        for index, formula in enumerate(sheet.formulas):
            if _TEXT_ADDRESS_CALL.search(formula.text):
                text = update_formula(formula.text, sheet.name, str(formula.area))
                if text != formula.text:
                    sheet.formulas[index] = replace(formula, text=text)
    for name in list(workbook.names.values()):
        if _TEXT_ADDRESS_CALL.search(name.text):
            scope = name.sheet or workbook.active_sheet
            text = update_formula(name.text, scope, f"the name {name.name}")
            workbook.define_name(name._replace(text=text))
    return descriptions


def find_dynamic_reads(workbook: Workbook) -> list[DynamicRead]:
    """Find the references that INDIRECT and OFFSET compute, by calculating a copy of `workbook`."""
    texts = [formula.text for sheet in workbook.sheets.values() for formula in sheet.formulas]
    texts += [name.text for name in workbook.names.values()]
    if not any(map(_DYNAMIC_REFERENCE_CALL.search, texts)):
        return []
    calculator = Calculator(workbook.copy())
    calculator.calculate()
    reads = []
    for block in calculator.graph.blocks:
        if block.has_dynamic_references:
            static_areas = block.find_referenced_areas(workbook, block.area)
            dynamic_areas = sorted(block.precedents.difference(static_areas))
            reads += [DynamicRead(block.area, area) for area in dynamic_areas]
    return reads


def check_dynamic_reads(
    workbook: Workbook, old_reads: list[DynamicRead], splices: Sequence[Splice]
) -> None:
    """Reject a formula that still computes the address which its target had before `splices`."""
    displaced_reads = [
        read
        for read in old_reads
        if any(_is_displaced(read.target_area, splice) for splice in splices)
    ]
    new_reads = find_dynamic_reads(workbook) if displaced_reads else []
    for old_formula_area, old_target in displaced_reads:
        formula_area = relocate_area(old_formula_area, splices)
        if formula_area and any(
            read.target_area == old_target and formula_area.intersect(read.formula_area)
            for read in new_reads
        ):
            new_target = relocate_area(old_target, splices)
            raise SheetmlError(
                f"The formula in {formula_area.first_cell} computes the address "
                f"{old_target.address} with INDIRECT or OFFSET, but with the new data those cells "
                f"are {new_target.address if new_target else 'deleted'}.",
                "Refer to them directly, or count the rows with ROWS or COUNT.",
            )


def _is_displaced(area: Area, splice: Splice) -> bool:
    """Return whether the address of `area` is wrong after `splice`.

    A lookup may correctly stay on one row, and a range with spare rows may still cover the data.
    """
    if splice.map_area(area) == area:
        return False
    first_row, last_row = area.get_span(splice.is_horizontal)
    _, zone_end = splice.zone.get_span(splice.is_horizontal)
    if first_row > zone_end:
        return True
    is_too_short = zone_end < last_row < zone_end + splice.length_change
    return first_row < last_row and (last_row == zone_end or is_too_short)
