"""Delete sheets from a workbook, as Excel's Delete Sheet does."""

from collections.abc import Collection
from dataclasses import replace

from sheetml.formula.sheet_removal import invalidate_references
from sheetml.grid import Area, Workbook


def remove_sheets(workbook: Workbook, names: Collection[str]) -> list[Area]:
    """Delete the sheets `names` with their tables and defined names. Saving removes their parts.

    Returns the areas of the remaining formulas that read them, which now have #REF! instead. A
    `Calculator` that was created earlier does not see the change.
    """
    sheet_keys = {name.lower() for name in names}
    table_keys = {key for key, table in workbook.tables.items() if table.area.sheet in names}
    workbook.sheets = {name: sheet for name, sheet in workbook.sheets.items() if name not in names}
    workbook.tables = {
        key: table for key, table in workbook.tables.items() if key not in table_keys
    }
    if workbook.active_sheet in names:
        workbook.active_sheet = next(iter(workbook.sheets), "")
    workbook.names = {key: name for key, name in workbook.names.items() if name.sheet not in names}
    broken_areas = []
    for sheet in workbook.sheets.values():
        for index, formula in enumerate(sheet.formulas):
            text = invalidate_references(formula.text, sheet_keys, table_keys)
            if text != formula.text:
                sheet.formulas[index] = replace(formula, text=text)
                sheet.saved_cells = sheet.saved_cells.with_area_cleared(formula.area)
                broken_areas.append(formula.area)
    # A defined name that refers to a deleted sheet is retained only if something uses it.
    for key, name in list(workbook.names.items()):
        text = invalidate_references(name.text, sheet_keys, table_keys)
        if text != name.text:
            del workbook.names[key]
            dependent_areas, is_used = _find_name_dependents(workbook, name.name)
            if is_used:
                workbook.define_name(name._replace(text=text))
            broken_areas += dependent_areas
    return list(dict.fromkeys(broken_areas))


def _find_name_dependents(workbook: Workbook, name: str) -> tuple[list[Area], bool]:
    """Return the areas of the formulas that use `name`, and whether any formula or name does."""
    key = name.lower()

    def uses_name(text: str) -> bool:
        return key in text.lower() and invalidate_references(text, (), [key]) != text

    formulas = (formula for sheet in workbook.sheets.values() for formula in sheet.formulas)
    areas = [formula.area for formula in formulas if uses_name(formula.text)]
    name_texts = (defined_name.text for defined_name in workbook.names.values())
    return areas, bool(areas) or any(map(uses_name, name_texts))
