"""Update a template's workbook before it is fitted or rebuilt for other data."""

import re
from dataclasses import replace

import numpy as np

from sheetml.errors import SheetmlError
from sheetml.grid import Sheet
from sheetml.modeling.migration import link_edited_steps
from sheetml.modeling.role_names import RoleName
from sheetml.modeling.roles import Roles
from sheetml.prediction.templates import find_scored_sheets, has_current_formulas
from sheetml.workflows.book import Book
from sheetml.xlsx.archive import ZipMember

# The templates of release 0.2.0 have this number format, with which LibreOffice shows no minus.
_SIGNLESS_FORMAT = re.compile(
    rb"\[(?:>|&gt;)=1000000\]0\.000E\+00;\[&lt;=-1000000\]\\?-0\.000E\+00;0\.0000"
)
_SIGNED_FORMAT = b"[&lt;1000000]0.0000;0.000E+00"


def prepare_template(book: Book, is_rebuilt: bool) -> list[str]:
    """Migrate the template and freeze its outdated prediction sheets. Return the warnings.

    `is_rebuilt` means that its data or features are about to change.
    """
    roles = Roles(book.workbook)
    _raise_constant_error(book, roles)
    book.calculator.calculate([roles[RoleName.HEADERS]])
    _replace_number_format(book)
    warnings = link_edited_steps(roles)
    if warnings:
        book.rebuild_calculator()
    for sheet in find_scored_sheets(roles):
        if is_rebuilt or not has_current_formulas(roles, book.calculator, sheet):
            _replace_formulas_with_values(book, sheet)
            warnings.append(
                f"The formulas on {sheet.name} are those of the earlier model, so they were "
                "replaced by its values. Run sheetml predict to score those rows with this one."
            )
    return warnings


def _raise_constant_error(book: Book, roles: Roles) -> None:
    """Raise an error message that is a constant, as in a scored workbook. No data can clear it."""
    for area in roles.get_areas(RoleName.ERROR_MESSAGE):
        message = book.workbook.read(area.first_cell.area).item()
        is_constant = not book.calculator.graph.find_blocks_in(area)
        if is_constant and isinstance(message, str) and message.strip():
            raise SheetmlError(message)


def _replace_formulas_with_values(book: Book, sheet: Sheet) -> None:
    calculated_values = [
        (formula.area, book.calculator.read(formula.area).map_arrays(np.copy))
        for formula in list(sheet.formulas)
    ]
    for area, values in calculated_values:
        sheet.set_values(area, values)
    book.rebuild_calculator()


def _replace_number_format(book: Book) -> None:
    document = book.document
    for part_name in document.package.find_related_parts(document.workbook_part_name, "styles"):
        styles = document.package.read_bytes(part_name)
        styles, replacement_count = _SIGNLESS_FORMAT.subn(_SIGNED_FORMAT, styles)
        if replacement_count:
            package = document.package.copy()
            package[part_name] = ZipMember.from_bytes(styles)
            book.document = replace(document, package=package)
