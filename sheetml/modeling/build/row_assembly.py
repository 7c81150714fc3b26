"""Assemble a model's rows from the workbook's own and from new data, in order and with a split."""

from dataclasses import dataclass, replace

import numpy as np

from sheetml.data.expressions import ColumnExpression
from sheetml.data.table import DataTable
from sheetml.data.time_series.ordering import (
    NO_DATE,
    SeriesOptions,
    SortedSeries,
    check_order,
    infer_season_length,
    is_date_disabled,
    select_date_columns,
    sort_series,
)
from sheetml.data.time_series.periods import build_labels, format_dates, resolve_date_columns
from sheetml.errors import SheetmlError
from sheetml.grid import Values
from sheetml.modeling.build.column_selection import (
    BuildOptions,
    ColumnSelection,
    list_referenced_columns,
    select_columns,
)
from sheetml.modeling.build.holdout import (
    HoldoutSplit,
    create_split,
    extend_split,
    restore_split,
    transfer_split,
)
from sheetml.modeling.role_names import RoleName
from sheetml.modeling.roles import Roles
from sheetml.modeling.stored_options import get_text_option, get_units
from sheetml.modeling.template_state import (
    add_formula_column,
    has_same_target,
    is_weighted,
    read_template_table,
    restore_build_options,
)


@dataclass(frozen=True)
class AssembledRows:
    """All rows of a model, before any is excluded.

    `options` are completed from the workbook, and `date_option` is the value of --date to store.
    `season_length` is the default for the cycle, or None to keep the workbook's.
    `is_append_only` means that the workbook's rows keep their positions.
    """

    table: DataTable
    options: BuildOptions
    selection: ColumnSelection
    ids: Values
    split: HoldoutSplit
    date_option: str | None
    season_length: int | None
    is_same_target: bool
    is_append_only: bool
    warnings: list[str]


def assemble_rows(
    roles: Roles, new_table: DataTable | None, options: BuildOptions, is_new: bool, keeps_rows: bool
) -> AssembledRows:
    """Assemble the rows of `new_table`, after the workbook's own if `keeps_rows`.

    Unless the model `is_new`, unset `options` are restored from the workbook.
    """
    is_series = roles.is_time_series
    warnings: list[str] = []
    if options.date and not is_series:
        raise SheetmlError(
            f"The template {roles.template_name} takes no --date: its rows have no order."
        )
    table = read_template_table(roles) if new_table is None else new_table
    if keeps_rows and new_table is not None:
        if is_series:
            new_table, warnings = _prepare_appended_series(roles, new_table)
        table = _append_rows(roles, new_table)
    old_target = None if is_new else roles.read_role_header(RoleName.TARGET)
    table = add_formula_column(table, options.target or old_target)
    is_same_target = not is_new and has_same_target(roles, table, options)
    if is_same_target:
        options = restore_build_options(roles, table, options)
    series, date_option = SortedSeries(table, np.arange(table.row_count)), None
    if is_series:
        series, date_option = _sort_rows(roles, table, options, keeps_rows)
        table, options = series.table, replace(options, id=options.id or series.date_column)

    has_new_split = is_new or bool(options.test_where) or options.test_size is not None
    split = None if has_new_split else restore_split(roles, table.row_count, options.seed)
    stored_condition = split.condition if split and not keeps_rows else None
    selection = select_columns(roles, table, options, stored_condition)
    ids = _get_ids(roles, table, selection.id)
    if split is None:
        split = create_split(table, options)
    elif keeps_rows:
        split = extend_split(roles, split, new_table, series.order if is_series else None)
    else:
        split = transfer_split(roles, split, table, ids, table.columns[selection.target])
    leading_order = series.order[: roles[RoleName.DATA_ROWS].shape[0]]
    return AssembledRows(
        table=table,
        options=options,
        selection=selection,
        ids=ids,
        split=split,
        date_option=date_option,
        season_length=series.season_length if is_new or _has_new_frequency(roles, series) else None,
        is_same_target=is_same_target,
        is_append_only=keeps_rows and np.array_equal(leading_order, np.arange(len(leading_order))),
        warnings=[*warnings, *series.warnings, *selection.warnings],
    )


def _has_new_frequency(roles: Roles, series: SortedSeries) -> bool:
    """Return whether the workbook's dates and those of `series` imply different cycles."""
    if series.season_length is None or RoleName.SEASON_REPEAT not in roles:
        return False
    table, id_header = read_template_table(roles), roles.read_role_header(RoleName.ID)
    old_season_length = infer_season_length(table, id_header, roles.workbook.date1904)
    return old_season_length not in (None, series.season_length)


def check_series(roles: Roles) -> list[str]:
    """Check a time series that is fitted as it stands, as the user may have sorted or deleted rows.

    A workbook with no `date` role, as from release 0.2.0, was built to take its rows in their
    order. It is still fitted so, and an error about its dates is returned as a warning.
    """
    if not roles.is_time_series:
        return []
    table = read_template_table(roles)
    if _lacks_date_column(roles, table):
        return []
    try:
        return check_order(table, _restore_series_options(roles, table))
    except SheetmlError as error:
        if get_text_option(roles, RoleName.DATE_COLUMN):
            raise
        return [f"The rows were fitted in the order that they were saved in. {error}"]


def _get_date_option(roles: Roles, table: DataTable) -> str | None:
    """Return the stored --date, if it applies to `table`."""
    option = get_text_option(roles, RoleName.DATE_COLUMN)
    if option and (is_date_disabled(table, option) or resolve_date_columns(table, option)):
        return option
    return None


def _restore_series_options(roles: Roles, table: DataTable) -> SeriesOptions:
    return SeriesOptions(
        target=roles.read_role_header(RoleName.TARGET),
        date_option=_get_date_option(roles, table),
        date1904=roles.workbook.date1904,
        is_seasonal=RoleName.SEASON_REPEAT in roles,
    )


def _lacks_date_column(roles: Roles, table: DataTable) -> bool:
    """Return whether the workbook's rows were sorted by a column that --id kept out of it."""
    return bool(get_text_option(roles, RoleName.DATE_COLUMN)) and not _get_date_option(roles, table)


def _sort_rows(
    roles: Roles, table: DataTable, options: BuildOptions, keeps_rows: bool
) -> tuple[SortedSeries, str | None]:
    """Sort `table` by date. Also returns the value of --date to store."""
    if keeps_rows and not options.date and _lacks_date_column(roles, table):
        unsorted = SortedSeries(table, np.arange(table.row_count))
        return unsorted, get_text_option(roles, RoleName.DATE_COLUMN)
    stored = _restore_series_options(roles, table)
    date_option = options.date or stored.date_option
    series = sort_series(table, stored._replace(target=options.target, date_option=date_option))
    if series.date_column or date_option:
        return series, series.date_column or NO_DATE
    if not keeps_rows and len(table.columns) > 1:
        warning = (
            f"No column of {table.name} dates each row, so the rows are taken as consecutive "
            f"periods, oldest first. Name such a column with --date, or give --date {NO_DATE}."
        )
        series = replace(series, warnings=[warning])
    return series, None


def _prepare_appended_series(roles: Roles, table: DataTable) -> tuple[DataTable, list[str]]:
    """Add date labels to `table` if the workbook's ids are dates, and otherwise sort it.

    Also returns warnings.
    """
    options = _restore_series_options(roles, table)
    id_header = roles.read_role_header(RoleName.ID)
    date_columns = select_date_columns(table, options)
    if stored_option := get_text_option(roles, RoleName.DATE_COLUMN):
        has_date_ids = stored_option == id_header
    else:
        has_date_ids = date_columns == resolve_date_columns(table, id_header)
    if has_date_ids:
        if not date_columns:
            raise SheetmlError(
                f"The model's rows are dated by {id_header}, which {table.name} does not have. "
                f"Its columns are {table.column_list}."
            )
        labels = build_labels(table, date_columns, options.date1904)
        # They are a separate column, as a --test-where condition may read the original.
        return replace(table, columns={**table.columns, _format_label_key(id_header): labels}), []
    series = sort_series(table, options)
    warnings = list(series.warnings)
    if series.date_column:
        warnings.append(
            f"The model's own rows have no dates, so check that {table.name} begins with the "
            "period after its last row."
        )
    return series.table, warnings


def _format_label_key(header: str) -> str:
    return f"{header} (labels)"


def _append_rows(roles: Roles, table: DataTable) -> DataTable:
    """Concatenate the workbook's rows and those of `table`, which may lack ids and weights."""
    old_table, id_header = read_template_table(roles), roles.read_role_header(RoleName.ID)
    max_id = roles.read_values(RoleName.ID).numbers.max()
    defaults = {id_header: Values(max_id + np.arange(1.0, table.row_count + 1))}
    if RoleName.WEIGHT in roles and not is_weighted(roles):
        defaults[roles.read_role_header(RoleName.WEIGHT)] = Values(np.ones(table.row_count))
    for area in (*roles.get_areas(RoleName.INPUTS), roles[RoleName.TARGET]):
        for name in roles.read_headers(area):
            defaults.pop(name, None)

    def get_new_column(name: str) -> Values:
        if _format_label_key(name) in table.columns:
            return table.columns[_format_label_key(name)]
        if not table.find_column_name(name):
            if name in defaults:
                return defaults[name]
            # The header of a column that a formula made is that formula.
            if "[" in name:
                expression = ColumnExpression.from_text(name, table)
                return expression.evaluate(table.columns, table.row_count)
        if name == id_header and name in defaults:
            return _get_ids(roles, table, table.resolve_column_name(name))
        return table.get_column(name)

    columns = {
        name: Values.concatenate([old_values, get_new_column(name)], 0)
        for name, old_values in old_table.columns.items()
    }
    return DataTable(
        table.name,
        columns,
        np.r_[old_table.line_numbers, table.line_numbers],
        notes=table.notes,
        other_table_notes=table.other_table_notes,
        encoding=table.encoding,
    )


def _get_ids(roles: Roles, table: DataTable, name: str | None) -> Values:
    """Return the column `name` as ids, or the row numbers from 1 if it is None."""
    if name is None:
        return Values(np.arange(1.0, table.row_count + 1))
    ids = table.columns[name]
    # The id column has no date format, and text needs none.
    return format_dates(ids, roles.workbook.date1904) if name in table.date_columns else ids


def collect_units(
    roles: Roles, assembled: AssembledRows, user_headers: list[str], keeps_rows: bool
) -> dict[str, str]:
    """Collect the unit of each numeric column that the model reads, with "" for plain numbers."""
    if keeps_rows:
        return get_units(roles)
    table, selection = assembled.table, assembled.selection
    names = [selection.target, *list_referenced_columns(table, selection.target), *selection.inputs]
    for expression in selection.auxiliary_columns.values():
        names += expression.column_names
    if selection.test_condition:
        names += selection.test_condition.column_names
    names += map(table.resolve_column_name, user_headers)
    if selection.id and table.units.get(selection.id):
        names.append(selection.id)
    return {name: table.units.get(name, "") for name in names if table.is_numeric(name)}
