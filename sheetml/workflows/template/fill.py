"""Write data, settings and start values to a template's workbook."""

from sheetml.data import DataTable
from sheetml.errors import SheetmlError
from sheetml.modeling import initial_values, iteration
from sheetml.modeling.build.binning import BINNING_SETTINGS
from sheetml.modeling.build.builder import DATA_SIZED_REPEATS, build_model
from sheetml.modeling.build.column_selection import BuildOptions
from sheetml.modeling.role_names import RoleFamily, RoleName, SettingName
from sheetml.modeling.roles import Roles
from sheetml.modeling.series.layout import update_forecast_layout
from sheetml.modeling.template_state import get_data_columns
from sheetml.reports.sheets.excluded_rows import (
    build_excluded_rows_sheets,
    format_exclusion_warnings,
)
from sheetml.workflows.book import Book
from sheetml.workflows.forecast_options import ForecastOptions
from sheetml.workflows.template.preparation import prepare_template

_MAX_REPEAT_COUNT = 10_000


def fill_template(
    book: Book,
    roles: Roles,
    table: DataTable | None,
    options: BuildOptions,
    settings: dict[str, object],
    *,
    is_builtin: bool = False,
    append: bool = False,
) -> list[str]:
    """Rebuild the template in `book` for `table` and `settings`, and return the warnings.

    A key of `settings` is a defined name, a repeat kind, a parameter's name or a cell reference.
    With `append`, or without a table, the book keeps its rows and its list of excluded rows.
    Unless the template `is_builtin`, the workbook's own build options complete `options`.
    """
    preparation_warnings = prepare_template(book, is_rebuilt=True)
    keeps_rows = append or table is None
    book.has_new_rows |= not keeps_rows

    repeat_kinds = _list_settable_repeats(roles)
    repeat_counts, cell_settings = {}, {}
    for name, value in settings.items():
        if name.lower() in repeat_kinds:
            repeat_counts[name.lower()] = _parse_repeat_count(name.lower(), value)
        else:
            cell_settings[name] = value
    cell_settings = _get_default_settings(roles, table, options) | cell_settings
    keeps_bins = BINNING_SETTINGS.isdisjoint(map(str.lower, cell_settings))
    # A named setting may determine the layout. Cell references refer to the rebuilt workbook.
    book.assign_values(
        {name: value for name, value in cell_settings.items() if roles.find_setting(name)}
    )
    book.calculator.calculate([*get_data_columns(roles), *roles.get_areas(RoleName.IMPUTED_VALUES)])

    model = build_model(roles, table, options, repeat_counts, is_builtin, keeps_rows, keeps_bins)
    book.rebuild_calculator()
    book.assignments = {}
    book.added_sheets = build_excluded_rows_sheets(
        book.workbook, book.added_sheets, model.excluded_rows, append=keeps_rows
    )
    initial_values.reset_iteration_state(model.roles, book.calculator)
    book.assign_values(
        {_resolve_setting(model.roles, name): value for name, value in cell_settings.items()}
    )
    iteration.raise_template_error(model.roles, book.calculator)
    initial_values.write_start_values(
        model.roles, book.calculator, options.seed, list(book.assignments)
    )
    return [
        *(table.notes if table else ()),
        *preparation_warnings,
        *model.warnings,
        *format_exclusion_warnings(model.excluded_rows, book.added_sheets),
    ]


def apply_forecast_options(book: Book, roles: Roles, options: ForecastOptions) -> Roles:
    """Write the horizon and the level of `options` to `book`, and update the forecast's dates."""
    options.check_supported(RoleName.FORECAST_DATES in roles)
    if options.level is not None and roles.find_setting(SettingName.INTERVAL_LEVEL):
        book.assign_values({SettingName.INTERVAL_LEVEL.value: options.level})
    if not update_forecast_layout(roles, options.horizon):
        return roles
    book.rebuild_calculator()
    return Roles(book.workbook)


def _get_default_settings(
    roles: Roles, table: DataTable | None, options: BuildOptions
) -> dict[str, object]:
    """Default the template's class order, if it has one, to that of an ordered categorical."""
    if table is None or not roles.find_setting(SettingName.CLASS_ORDER):
        return {}
    levels = table.ordered_levels.get(table.find_column_name(options.target or "") or "")
    return {SettingName.CLASS_ORDER.value: " < ".join(levels)} if levels else {}


def _list_settable_repeats(roles: Roles) -> list[str]:
    """List the repeat kinds whose count is a setting, and does not follow from the data."""
    return [kind for kind in roles.get_family(RoleFamily.REPEAT) if kind not in DATA_SIZED_REPEATS]


def _parse_repeat_count(kind: str, value: object) -> int:
    if not isinstance(value, int | float) or value not in range(1, _MAX_REPEAT_COUNT + 1):
        raise SheetmlError(
            f"--set {kind} takes a whole number from 1 to {_MAX_REPEAT_COUNT:,}, not {value!r}."
        )
    return int(value)


def _resolve_setting(roles: Roles, name: str) -> str:
    """Convert a parameter's name to its cell reference, and reject an unknown setting's name."""
    for area in roles.get_areas(RoleName.PARAMETERS):
        header_area = area._replace(top=area.top - 1, bottom=area.top - 1)
        headers = roles.workbook.read(header_area).to_scalars()
        for cell, header in zip(area.iter_cells(), headers, strict=True):
            if str(header).lower() == name.lower():
                return str(cell)
    # A name that ends in a digit may be a cell address.
    if name.isidentifier() and not name[-1].isdigit() and not roles.find_setting(name):
        raise SheetmlError(f"This template has no setting {name!r}. {_describe_settings(roles)}")
    return name


def _describe_settings(roles: Roles) -> str:
    names = [
        defined_name.name
        for defined_name in roles.workbook.names.values()
        if not defined_name.is_hidden
        and not defined_name.name.startswith("_")
        and defined_name != roles.find_weight_name()
    ]
    names += _list_settable_repeats(roles)
    return f"Its settings are {', '.join(names)}." if names else "It has none."
