"""Insert and delete the data columns that a format 2 template has only while they are needed.

A numeric input that is a feature as it stands is stored in that feature's column. Every other
input has a column of its own, and so has a calculated feature that is then standardized. Only the
formulas that sheetml writes read those columns. The weights have a column only if they are given,
and the template's formulas read them through a defined name that is otherwise 1.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from sheetml.grid import Area
from sheetml.layout import resize_range
from sheetml.modeling.build.feature_encoding import Feature, format_absolute
from sheetml.modeling.role_names import WEIGHT_NAME, RoleFamily, RoleName, SettingName
from sheetml.modeling.roles import Roles, get_column_area, get_item_area, write_role_values

# The role that refers to a column's header, and that header.
type ColumnKey = tuple[RoleName, str]

_HEADER_ROLES = (RoleName.INPUT_HEADERS, RoleName.FEATURE_HEADERS)


@dataclass(frozen=True)
class FeatureLayout:
    """The inputs and features of a model, in their order, and how they are preprocessed."""

    input_names: Sequence[str]
    features: Sequence[Feature]
    imputes: bool
    standardizes: bool

    def is_input(self, feature: Feature) -> bool:
        """Return whether `feature`, before any standardization, equals its input."""
        return isinstance(feature.source, str) and not feature.indicators and not self.imputes

    def list_optional_columns(self) -> list[ColumnKey]:
        """List the columns that are needed outside the features."""
        shared_names = {feature.header for feature in self.features if self.is_input(feature)}
        keys: list[ColumnKey] = [
            (RoleName.INPUT_HEADERS, name)
            for name in self.input_names
            if self.standardizes or name not in shared_names
        ]
        if self.standardizes:
            calculated = (feature for feature in self.features if not self.is_input(feature))
            keys += [(RoleName.FEATURE_HEADERS, feature.header) for feature in calculated]
        return keys


def is_standardization_on(roles: Roles) -> bool:
    setting = roles.find_setting(SettingName.STANDARDIZE)
    return bool(setting and roles.workbook.read(setting).numbers.any())


def has_standardized_columns(roles: Roles) -> bool:
    return not roles.list_unscaled_columns()[0].intersect(roles[RoleName.FEATURES])


def find_optional_columns(roles: Roles) -> dict[ColumnKey, Area]:
    """Find the input and unscaled columns that are outside the features."""
    keys_by_area: dict[Area, ColumnKey] = {}
    for role_name in _HEADER_ROLES:
        for area in filter(None, roles.resolve_header_references(role_name)):
            if not area.intersect(roles[RoleName.FEATURES]):
                keys_by_area.setdefault(area, (role_name, roles.read_headers(area)[0]))
    return {key: area for area, key in keys_by_area.items()}


def delete_optional_columns(roles: Roles, retained_keys: Sequence[ColumnKey]) -> Roles:
    """Delete all but the columns of `retained_keys`, and clear the references to the others."""
    columns = find_optional_columns(roles)
    retained_areas = {area for key, area in columns.items() if key in retained_keys}
    for role_name in _HEADER_ROLES:
        for index, area in enumerate(roles.resolve_header_references(role_name)):
            if area not in retained_areas:
                write_role_values(roles, get_item_area(roles[role_name], index), [None])
    return _delete_columns(roles, [area.left for area in {*columns.values()} - retained_areas])


def insert_optional_columns(roles: Roles, layout: FeatureLayout) -> Roles:
    """Insert the columns that `layout` lacks, and write all references to the columns' headers.

    The repeated blocks must already have the sizes of `layout`.
    """
    columns, keys = find_optional_columns(roles), layout.list_optional_columns()
    new_keys = [key for key in keys if key not in columns]
    data_roles = (role for role in roles.entries if role.family == RoleFamily.COLUMN)
    data_columns = [*filter(None, (role.area for role in data_roles)), roles[RoleName.TARGET]]
    anchor = max([*data_columns, *columns.values()], key=lambda area: area.left)
    roles = _insert_columns(roles, anchor.left, len(new_keys))
    columns |= {key: get_column_area(anchor, index) for index, key in enumerate(new_keys, 1)}

    features_area = roles[RoleName.FEATURES]
    for key in keys:
        write_role_values(roles, roles.get_header_area(columns[key]), [key[1]])
        _write_note(roles, columns[key], "Input" if key[0] is RoleName.INPUT_HEADERS else "Feature")
    _write_note(roles, features_area, "Standardized" if layout.standardizes else "Feature")
    for index, feature in enumerate(layout.features):
        area = get_column_area(features_area, index)
        if layout.is_input(feature):
            area = columns.setdefault((RoleName.INPUT_HEADERS, feature.header), area)
        columns.setdefault((RoleName.FEATURE_HEADERS, feature.header), area)
    feature_headers = [feature.header for feature in layout.features]
    _write_references(roles, RoleName.INPUT_HEADERS, layout.input_names, columns)
    _write_references(roles, RoleName.FEATURE_HEADERS, feature_headers, columns)
    return Roles(roles.workbook)


def set_weight_column(roles: Roles, is_weighted: bool) -> Roles:
    """Insert or delete the column of weights, if the template reads them by the defined name."""
    defined_name = roles.find_weight_name()
    if defined_name is None or is_weighted == (RoleName.WEIGHT in roles):
        return roles
    if not is_weighted:
        roles.workbook.define_name(defined_name._replace(text="1"))
        return _delete_columns(roles, [roles[RoleName.WEIGHT].left])
    roles = _insert_columns(roles, roles[RoleName.TRAIN].left, 1)
    area = get_column_area(roles[RoleName.TRAIN], 1)
    _write_note(roles, area, WEIGHT_NAME.title())
    roles.workbook.define_name(defined_name._replace(text=area.absolute_reference))
    return Roles(roles.workbook)


def _write_references(
    roles: Roles, role_name: RoleName, headers: Sequence[str], columns: Mapping[ColumnKey, Area]
) -> None:
    for index, header in enumerate(headers):
        area = get_item_area(roles[role_name], index)
        text = format_absolute(roles.get_header_area(columns[role_name, header]), area.sheet)
        roles.workbook.sheets[area.sheet].set_formula(area, text)


def _write_note(roles: Roles, columns: Area, note: str) -> None:
    for notes_row in roles.get_areas(RoleName.COLUMN_NOTES):
        area = columns._replace(top=notes_row.top, bottom=notes_row.top)
        write_role_values(roles, area, [note] * area.size)


def _splice_columns(roles: Roles, column: int, count_change: int) -> Roles:
    """Copy `column` of the data table `count_change` times or, if negative, delete from there."""
    rows = roles[RoleName.DATA_ROWS]
    header_rows = [roles[RoleName.HEADERS], *roles.get_areas(RoleName.COLUMN_NOTES)]
    # References to a column grow with its copies only if it is the whole area, so take one more.
    width = 1 + max(1, -count_change)
    top = min(area.top for area in header_rows)
    area = Area(rows.sheet, top, column, rows.bottom, column + width - 1)
    resize_range(roles.workbook, area, width + count_change, True, 0)
    return Roles(roles.workbook)


def _insert_columns(roles: Roles, column: int, count: int) -> Roles:
    """Insert `count` empty columns after `column`, with its format."""
    if not count:
        return roles
    roles = _splice_columns(roles, column, count)
    area = roles[RoleName.DATA_ROWS]._replace(left=column + 1, right=column + count)
    roles.workbook.sheets[area.sheet].clear(area)
    return roles


def _delete_columns(roles: Roles, columns: Sequence[int]) -> Roles:
    # Adjacent columns have the same sum of their number and their rank from the right.
    for _, run in groupby(enumerate(sorted(columns, reverse=True)), sum):
        adjacent_columns = [column for _, column in run]
        roles = _splice_columns(roles, adjacent_columns[-1], -len(adjacent_columns))
    return roles
