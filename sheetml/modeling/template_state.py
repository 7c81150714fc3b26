"""Read back from a template's cells its data, and the options that it was built with."""

from dataclasses import replace

import numpy as np

from sheetml.data import reconcile_units
from sheetml.data.categorical import MISSING_CODE, Categorical, find_level_code, format_level
from sheetml.data.expressions import ColumnExpression
from sheetml.data.readers import DataSource, get_source_path, read_data
from sheetml.data.table import DataTable, is_numeric, normalize_header
from sheetml.functions.results import select_values
from sheetml.grid import Area, Kind, Scalar, Values
from sheetml.modeling.build.column_selection import BuildOptions
from sheetml.modeling.role_names import FeatureEncoding, RoleFamily, RoleName, format_rest_class
from sheetml.modeling.roles import Roles, get_column_area, get_item_area
from sheetml.modeling.row_formulas import list_row_formulas
from sheetml.modeling.stored_options import get_text_option, get_units
from sheetml.optimize import SavedModel

# The roles that take a column of the user's data. Where headers collide, a later role wins: an
# input called Weight or Row hides the column that `new` gave that header by default.
_DATA_ROLES = (RoleName.ID, RoleName.WEIGHT, RoleName.TARGET, RoleName.INPUTS, RoleFamily.COLUMN)


def get_solver_variables(roles: Roles) -> tuple[Area, ...]:
    """Return the variable cells of the Solver model on the data sheet, if it has one."""
    sheet_name = roles[RoleName.DATA_ROWS].sheet
    has_model = sheet_name in roles.workbook.list_solver_sheets()
    return SavedModel(roles.workbook, sheet_name).read_variables() if has_model else ()


def get_data_columns(roles: Roles) -> list[Area]:
    """Return the columns that `new` fills with constants."""
    families = (*_DATA_ROLES, RoleName.TRAIN)
    return [role.area for role in roles.entries if role.area and role.family in families]


def find_user_columns(roles: Roles) -> list[Area]:
    """Find the columns of constants that the user added to the data rows, which have no role."""
    rows = roles[RoleName.DATA_ROWS]
    reserved_areas = [*get_data_columns(roles), *get_solver_variables(roles)]
    formula_columns = {column for formula in list_row_formulas(roles) for column in formula.columns}
    cells = roles.workbook.sheets[rows.sheet].cells
    constant_columns = sorted(cells.columns.keys() - formula_columns)
    areas = (rows._replace(left=column, right=column) for column in constant_columns)
    return [
        area
        for area in areas
        if area.intersect(rows)
        and not any(map(area.intersect, reserved_areas))
        and (cells.read(area).dense_kinds != Kind.BLANK).any()
    ]


def _read_columns(roles: Roles, areas: list[Area]) -> dict[str, Values]:
    return {
        header: roles.workbook.read(get_column_area(area, index)).reshape(-1)
        for area in areas
        for index, header in enumerate(roles.read_headers(area))
    }


def read_template_table(roles: Roles) -> DataTable:
    """Copy the data that the template currently holds into a table."""
    areas = [
        role.area
        for family in _DATA_ROLES
        for role in roles.entries
        if role.area and role.family == family
    ]
    views = _read_columns(roles, [*areas, *find_user_columns(roles)])
    columns = {header: values.map_arrays(np.copy) for header, values in views.items()}
    rows = roles[RoleName.DATA_ROWS]
    return DataTable(f"the sheet {rows.sheet}", columns, np.arange(rows.top, rows.bottom + 1))


def _read_feature_levels(roles: Roles) -> list[tuple[str, Scalar]]:
    """Read each feature's source, and its level, which is None unless it is an indicator."""
    sources = map(str, roles.read_values(RoleName.FEATURE_SOURCES).to_scalars())
    return list(zip(sources, roles.read_values(RoleName.FEATURE_LEVELS).to_scalars(), strict=True))


def list_categorical_inputs(roles: Roles) -> list[str]:
    if RoleName.FEATURES not in roles:
        return []
    inputs = roles.read_input_names()
    if roles.get_value(RoleName.ENCODING) == FeatureEncoding.ONE_HOT:
        return inputs
    encoded_inputs = {source for source, level in _read_feature_levels(roles) if level is not None}
    base_levels = roles.read_values(RoleName.BASE_LEVELS).to_scalars()
    return [
        name
        for name, base_level in zip(inputs, base_levels, strict=True)
        if base_level is not None or name in encoded_inputs
    ]


def read_base_levels(roles: Roles) -> dict[str, Scalar]:
    """Read the base level of each categorical input, by the input's name."""
    if RoleName.BASE_LEVELS not in roles:
        return {}
    levels = roles.read_values(RoleName.BASE_LEVELS).to_scalars()
    pairs = zip(roles.read_input_names(), levels, strict=True)
    return {name: level for name, level in pairs if level is not None}


def allows_missing_values(roles: Roles, column: int) -> bool:
    """Return whether the model imputes the input in `column`, or has a bin for missing values."""
    input_columns = [area.left for area in roles.list_input_columns()]
    if RoleName.IMPUTED_VALUES in roles and column in input_columns:
        area = get_item_area(roles[RoleName.IMPUTED_VALUES], input_columns.index(column))
        formula = roles.workbook.sheets[area.sheet].find_formula(area.first_cell)
        return formula is not None or roles.workbook.read(area).item() is not None
    return roles.get_value(RoleName.ENCODING) == FeatureEncoding.BINNED


def add_formula_column(table: DataTable, header: str | None) -> DataTable:
    """Add the column `header` to `table`, if it is a formula such as `LN([Units])`."""
    if not header or "[" not in header or table.find_column_name(header):
        return table
    values = ColumnExpression.from_text(header, table).evaluate(table.columns, table.row_count)
    return replace(table, columns={**table.columns, header: values})


def is_weighted(roles: Roles) -> bool:
    if RoleName.WEIGHT not in roles:
        return False
    if get_text_option(roles, RoleName.WEIGHT_SOURCE):
        return True
    return bool((roles.read_values(RoleName.WEIGHT).numbers != 1).any())


def read_model_data(
    roles: Roles,
    source: DataSource,
    sheet: str | None = None,
    encoding: str | None = None,
    *,
    is_training: bool = False,
) -> DataTable:
    """Read data for a model, in its units. A text that is one of its levels stays that level.

    Type inference alone would make "None" a missing value and "1 year" a number. Rows to score,
    unlike those for training, keep their verbatim columns, and only their inputs are converted.
    """
    inputs = _read_columns(roles, roles.get_areas(RoleName.INPUTS))
    text_inputs = {name: values for name, values in inputs.items() if not is_numeric(values)}
    if is_training and roles.is_time_series:
        source = _name_time_index(source)
    date1904 = roles.workbook.date1904
    table = read_data(source, sheet, date1904, text_inputs, encoding, verbatim=not is_training)
    columns = dict(table.columns)
    for name, values in text_inputs.items():
        header = table.find_column_name(name) or name
        if header in table.label_columns:
            labels = table.label_columns[header]
            levels = Categorical.from_values(values[values.dense_kinds == Kind.TEXT]).labels
            is_level = Categorical.from_values(labels).recode(levels).codes != MISSING_CODE
            columns[header] = select_values(is_level, labels, columns[header])
    table = replace(table, columns=columns)

    units = get_units(roles)
    if not units:
        return table
    model_values = read_template_table(roles).columns
    if not is_training:
        scored_names = {*inputs, *_read_columns(roles, find_user_columns(roles))}
        units = {name: unit for name, unit in units.items() if name in scored_names}
    return reconcile_units(table, units, model_values)


def _name_time_index(source: DataSource) -> DataSource:
    """Name a DataFrame's unnamed time index, as only a named index is read as a column."""
    if isinstance(source, DataTable) or get_source_path(source):
        return source
    import pandas as pd

    if not isinstance(source, pd.DataFrame) or source.index.name is not None:
        return source
    if isinstance(source.index, pd.DatetimeIndex | pd.PeriodIndex):
        return source.rename_axis("Date")
    return source


def has_same_target(roles: Roles, table: DataTable, options: BuildOptions) -> bool:
    """Return whether `options` model the column of `table` that the workbook models."""
    target = table.find_column_name(roles.read_role_header(RoleName.TARGET))
    return target is not None and table.find_column_name(options.target or target) == target


def restore_build_options(roles: Roles, table: DataTable, options: BuildOptions) -> BuildOptions:
    """Fill in the unset `options` from a workbook that models the same target."""
    target = table.resolve_column_name(roles.read_role_header(RoleName.TARGET))
    inputs = roles.read_input_names()
    formula = None
    if RoleName.FORMULA_TEXT in roles:
        formula = roles.read_values(RoleName.FORMULA_TEXT).item()
    features = _list_feature_sources(roles, inputs) if inputs and not formula else None
    categories = [name for name in list_categorical_inputs(roles) if table.find_column_name(name)]
    # The id of a series follows its date column.
    id_header = roles.read_role_header(RoleName.ID)
    is_date_id = id_header == get_text_option(roles, RoleName.DATE_COLUMN)
    id_column = None if is_date_id else table.find_column_name(id_header)
    weight = roles.read_role_header(RoleName.WEIGHT) if is_weighted(roles) else None
    has_imputed_values = RoleName.IMPUTED_VALUES in roles and bool(
        (roles.read_values(RoleName.IMPUTED_VALUES).dense_kinds != Kind.BLANK).any()
    )
    return replace(
        options,
        target=target,
        features=options.features or features,
        categories=options.categories or categories,
        positive=options.positive or _restore_positive_class(roles, table.get_column(target)),
        id=options.id or id_column,
        weight=options.weight or weight,
        columns={**_restore_auxiliary_columns(roles, table), **options.columns},
        formula=options.formula or (str(formula) if formula else None),
        default_base_levels=read_base_levels(roles),
        fill_gaps=options.fill_gaps or has_imputed_values,
        numeric_formulas=() if options.categories else _list_numeric_sources(roles),
    )


def _restore_auxiliary_columns(roles: Roles, table: DataTable) -> dict[str, str]:
    """Restore the --column options from the headers, which are column names or formulas."""
    sources = {}
    for qualifier in roles.get_family(RoleFamily.COLUMN):
        header = roles.read_role_header(RoleFamily.COLUMN.format_role_name(qualifier))
        if name := table.find_column_name(header):
            sources[qualifier] = name
        elif "[" in header:
            sources[qualifier] = header
    return sources


def _list_feature_sources(roles: Roles, inputs: list[str]) -> list[str]:
    """List the columns and formulas that the features come from.

    A categorical input with a single training level has no feature, but is listed too, as it may
    get one from new data.
    """
    if RoleName.FEATURES not in roles:
        return inputs
    sources = list(dict.fromkeys(source for source, _ in _read_feature_levels(roles)))
    formulas = (source if "[" in source else f"[{source}]" for source in sources)
    source_text = "".join(map(normalize_header, formulas))
    unused_inputs = (
        name
        for name in list_categorical_inputs(roles)
        if f"[{normalize_header(name)}]" not in source_text
    )
    return list(dict.fromkeys([*sources, *unused_inputs]))


def _list_numeric_sources(roles: Roles) -> list[str]:
    if RoleName.FEATURES not in roles:
        return []
    return [source for source, level in _read_feature_levels(roles) if level is None]


def _restore_positive_class(roles: Roles, target: Values) -> str | None:
    """Restore the positive class of a binary model, if `target` still has it.

    Returns None if `target` now has more classes, unless the model was one-versus-rest.
    """
    classes = roles.read_values(RoleName.CLASSES).to_scalars() if RoleName.CLASSES in roles else []
    if len(classes) != 2:
        return None
    negative, positive = classes
    labels = Categorical.from_values(target).labels
    is_binary = len(labels) == 2 or negative == format_rest_class(format_level(positive))
    is_present = find_level_code(positive, labels) != MISSING_CODE
    return format_level(positive) if is_binary and is_present else None
