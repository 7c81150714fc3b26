"""Make a template distinguish classes that differ only in case, as Excel's = operator does not."""

import re

from sheetml.errors import SheetmlError
from sheetml.formula.reference_updates import find_references
from sheetml.grid import Area
from sheetml.layout.formula_relocation import get_formula_text
from sheetml.modeling.role_names import RoleName
from sheetml.modeling.roles import Roles

_REFERENCE = r"(?:(?:\w+|'[^']+')!)?\$?[A-Z]+\$?\d+(?::\$?[A-Z]+\$?\d+)?"
_OPERAND = rf"{_REFERENCE}|INDEX\([^()]*\)"
_COMPARISON = re.compile(rf"(?<=[(,])({_OPERAND})=({_OPERAND})(?=[,)])")
# The start of a call such as COUNTIF, SUMIFS, MATCH or VLOOKUP, which has no case-sensitive form.
_CASELESS_CALL = re.compile(r"(?:IFS?|MATCH|LOOKUP)(?<!\bIF)\([^()]*")


def rewrite_class_comparisons(roles: Roles) -> None:
    """Replace = by EXACT wherever it compares the target, the prediction or a class."""
    label_areas = [roles[name] for name in (RoleName.TARGET, RoleName.PREDICTION, RoleName.CLASSES)]
    for sheet in roles.workbook.sheets.values():
        for formula in list(sheet.formulas):
            text = get_formula_text(formula, formula.area.first_cell)
            rewritten_text = _rewrite_formula(text, formula.area, label_areas)
            if rewritten_text != text:
                sheet.set_formula(formula.area, rewritten_text)


def _rewrite_formula(text: str, area: Area, label_areas: list[Area]) -> str:
    def reads_labels(subexpression: str) -> bool:
        return any(
            reference.area.intersect(label_area)
            for label_area in label_areas
            for reference in find_references(label_area.sheet, subexpression, area.sheet)
        )

    if any(reads_labels(f"{call})") for call in _CASELESS_CALL.findall(text)):
        raise SheetmlError(
            f"The classes differ only in case, which the formula in {area.first_cell} ignores. "
            "Rename one of them in the data, or spell them alike."
        )
    return _COMPARISON.sub(
        lambda match: f"EXACT({match[1]},{match[2]})" if reads_labels(match[0]) else match[0], text
    )
