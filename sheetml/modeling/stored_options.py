"""Read and write the options of `new` and the data's units, which the Roles sheet stores."""

from collections.abc import Mapping

from sheetml.data.categorical import format_level
from sheetml.errors import SheetmlError
from sheetml.grid import MAX_COLUMNS, Area, Scalar, Values
from sheetml.layout import resize_range
from sheetml.modeling.role_names import RoleFamily, RoleName
from sheetml.modeling.roles import DESCRIPTION_COLUMN, NAME_COLUMN, Roles

# The stored unit of a column of plain numbers.
_NO_UNIT = "none"
_DESCRIPTIONS: dict[str, str] = {
    RoleName.DATE_COLUMN: "the column that orders the series",
    RoleName.TEST_CONDITION: "the condition that marks the test rows, also in new data",
    RoleName.TEST_SIZE: "the fraction of new data that is held out",
    RoleName.SPLIT_SEED: "the seed that draws the test rows",
    RoleName.WEIGHT_SOURCE: "the column or formula that gives the weights",
    RoleFamily.UNIT: "new data are converted to this unit, or rejected",
}


def get_text_option(roles: Roles, name: RoleName) -> str | None:
    value = roles.get_value(name)
    if value is None:
        return None
    return format_level(value).strip() or None


def get_number_option(roles: Roles, name: RoleName, limit: float) -> float | None:
    """Return the value of the role `name`, which must be at least 0 and less than `limit`."""
    value = roles.get_value(name)
    if value is None or (isinstance(value, float) and 0 <= value < limit):
        return value
    raise SheetmlError(
        f"{roles.get_entries(name)[0].cell} gives {value!r} for the role {name.value!r}. It must "
        f"be empty, or a number from 0 up to {limit:g}."
    )


def get_units(roles: Roles) -> dict[str, str]:
    """Return each column's unit, with "" for plain numbers. An unknown unit has no entry."""
    units = {}
    for role in roles.entries:
        if role.family == RoleFamily.UNIT and role.value is not None:
            # `Role.name` is in lower case, and headers may differ only in case.
            label = str(roles.workbook.read(role.cell._replace(column=NAME_COLUMN).area).item())
            header = label.strip().partition(" ")[2]
            unit = format_level(role.value).strip()
            units[header] = "" if unit == _NO_UNIT else unit
    return units


def store_options(
    roles: Roles, options: Mapping[RoleName, Scalar], units: Mapping[str, str]
) -> None:
    """Replace all stored options and units. An option whose value is None gets no row."""
    entries = [
        _build_entry(name.value, value, _DESCRIPTIONS[name])
        for name, value in options.items()
        if value is not None
    ]
    for header, unit in units.items():
        label = RoleFamily.UNIT.format_role_name(header)
        entries.append(_build_entry(label, unit or _NO_UNIT, _DESCRIPTIONS[RoleFamily.UNIT]))
    areas = [
        Area(roles.sheet_name, row, NAME_COLUMN, row, DESCRIPTION_COLUMN)
        for row in _reserve_rows(roles, len(entries))
    ]
    sheet = roles.workbook.sheets[roles.sheet_name]
    for area in areas[len(entries) :]:
        sheet.clear(area)
    for area, entry in zip(areas, entries, strict=False):
        sheet.set_values(area, entry)


def _build_entry(label: str, value: Scalar, description: str) -> Values:
    cells = [label, value, None, f"Written by sheetml new: {description}"]
    return Values.from_scalars(cells).reshape(1, DESCRIPTION_COLUMN)


def _reserve_rows(roles: Roles, min_row_count: int) -> list[int]:
    """Return the rows of the stored options, after inserting rows to reach `min_row_count`."""
    rows = [role.cell.row for role in roles.entries if role.family in _DESCRIPTIONS]
    added_count = min_row_count - len(rows)
    if added_count <= 0:
        return rows
    # Inserted rows take the format of this one, which also holds a value.
    anchor_row = roles.get_entries(RoleName.EXCLUDED_ROW_COUNT)[0].cell.row
    anchor_area = Area(roles.sheet_name, anchor_row, 1, anchor_row, MAX_COLUMNS)
    resize_range(roles.workbook, anchor_area, 1 + added_count, False, 0)
    shifted_rows = [row + added_count if row > anchor_row else row for row in rows]
    return sorted([*shifted_rows, *range(anchor_row + 1, anchor_row + 1 + added_count)])
