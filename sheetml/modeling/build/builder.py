"""Build a model by resizing a template to a data set and writing the data into it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sheetml.data.categorical import find_case_collisions
from sheetml.data.table import DataTable
from sheetml.errors import SheetmlError
from sheetml.grid import MAX_COLUMNS, Area, Values
from sheetml.layout import track_row_replacement
from sheetml.layout.row_count_constants import RowCountConstants, RowCountEdit
from sheetml.modeling.build.binning import compute_bins, write_bins
from sheetml.modeling.build.block_resize import (
    check_repeat_counts,
    get_repeat_count,
    order_retained_first,
    set_repeat_count,
    set_repeat_items,
)
from sheetml.modeling.build.calculator_sheet import initialize_calculator
from sheetml.modeling.build.case_sensitive_classes import rewrite_class_comparisons
from sheetml.modeling.build.column_selection import BuildOptions
from sheetml.modeling.build.dataset import Dataset, build_dataset
from sheetml.modeling.build.feature_encoding import (
    build_features,
    find_edited_features,
    write_curve,
    write_features,
    write_standardization,
)
from sheetml.modeling.build.feature_references import check_feature_references
from sheetml.modeling.build.optional_columns import (
    FeatureLayout,
    delete_optional_columns,
    find_optional_columns,
    has_standardized_columns,
    insert_optional_columns,
    is_standardization_on,
    set_weight_column,
)
from sheetml.modeling.build.row_assembly import AssembledRows, assemble_rows, collect_units
from sheetml.modeling.evaluation import get_excluded_row_count
from sheetml.modeling.role_names import RepeatKind, RoleName
from sheetml.modeling.roles import Roles, write_role_values
from sheetml.modeling.row_formulas import (
    check_uniform_columns,
    list_row_formulas,
)
from sheetml.modeling.series.layout import set_season_length, update_forecast_layout
from sheetml.modeling.stored_options import store_options
from sheetml.modeling.template_state import (
    find_user_columns,
    get_data_columns,
    get_solver_variables,
)

# The data determine these counts. The user sets those of any other kind.
DATA_SIZED_REPEATS = (
    RepeatKind.ROW,
    RepeatKind.INPUT,
    RepeatKind.FEATURE,
    RepeatKind.CLASS,
    RepeatKind.NON_REFERENCE_CLASS,
    RepeatKind.DECISION_BOUNDARY,
    RepeatKind.BIN,
    RepeatKind.LISTED_BIN,
    RepeatKind.PARAMETER,
    RepeatKind.RECENT_ROW,
    RepeatKind.CHART_ROW,
)
# Columns are inserted and deleted faster while the sheet has few rows.
_MAX_ROWS_WHILE_RESIZING = 200


@dataclass(frozen=True)
class BuildResult:
    """`excluded_rows` is a table, by header, with a row for each data row that was not usable."""

    roles: Roles
    excluded_rows: dict[str, Values]
    warnings: list[str]


def build_model(
    roles: Roles,
    table: DataTable | None,
    options: BuildOptions,
    repeat_counts: Mapping[str, int],
    is_new: bool,
    keeps_rows: bool,
    keeps_bins: bool,
) -> BuildResult:
    """Write `table` into the workbook of `roles`, in place.

    With `keeps_rows`, the data are the workbook's rows followed by any `table`. Unless the model
    `is_new`, unset `options` are restored from the workbook. With `keeps_bins`, so are the bin
    edges of the retained inputs. `repeat_counts` are the user's counts, by repeat kind.
    """
    check_uniform_columns(roles)
    is_new = is_new and table is not None
    previous_excluded_count = get_excluded_row_count(roles) if keeps_rows else 0
    assembled = assemble_rows(roles, table, options, is_new, keeps_rows)
    table, options = assembled.table, assembled.options
    user_columns = _match_user_columns(roles, table)
    units = collect_units(roles, assembled, list(user_columns), keeps_rows)
    dataset = build_dataset(roles, table, assembled.selection, options, assembled.split)
    warnings = [*assembled.warnings, *dataset.warnings, *_describe_replaced_formulas(roles)]

    row_count = int(np.count_nonzero(dataset.exclusions.is_usable))
    counts = {**repeat_counts, RepeatKind.ROW: row_count}
    if assembled.season_length and RoleName.SEASON_REPEAT in roles:
        counts.setdefault(RepeatKind.SEASON, assembled.season_length)
    keeps_bins = keeps_bins and assembled.is_same_target
    rows_area = roles[RoleName.DATA_ROWS]._replace(left=1, right=MAX_COLUMNS)
    count_edits = [] if is_new else _update_row_count_constants(roles, rows_area, row_count)
    with track_row_replacement(
        roles.workbook, [rows_area], False, assembled.is_append_only, count_edits
    ) as adjustments:
        roles = _resize_and_write_inputs(roles, assembled, dataset, counts, is_new, keeps_bins)

    _write_data_columns(roles, assembled, dataset, user_columns)
    if RoleName.CLASSES in roles:
        write_role_values(roles, roles[RoleName.CLASSES], dataset.classes)
        if find_case_collisions(dataset.classes):
            rewrite_class_comparisons(roles)
    initialize_calculator(roles)

    excluded_indices = np.flatnonzero(~dataset.exclusions.is_usable)
    excluded_count = previous_excluded_count + len(excluded_indices)
    write_role_values(roles, *roles.build_assignment(RoleName.EXCLUDED_ROW_COUNT, excluded_count))
    write_role_values(roles, *roles.build_assignment(RoleName.FIT_CHECKSUM, None))
    stored_options = {
        RoleName.DATE_COLUMN: assembled.date_option,
        RoleName.WEIGHT_SOURCE: options.weight,
        **assembled.split.stored_options,
    }
    store_options(Roles(roles.workbook), stored_options, units)
    update_forecast_layout(Roles(roles.workbook))
    for sheet in roles.workbook.sheets.values():
        sheet.overwritten_areas = []
    excluded_rows = {
        "Row of the data": Values(np.asarray(table.line_numbers, float)[excluded_indices]),
        "Id": assembled.ids[excluded_indices],
        "Reason": Values.from_scalars(dataset.exclusions.reasons[excluded_indices]),
    }
    return BuildResult(Roles(roles.workbook), excluded_rows, [*warnings, *adjustments])


def _update_row_count_constants(
    roles: Roles, rows_area: Area, row_count: int
) -> list[RowCountEdit]:
    """Update the row count in formulas that the user added or edited, such as `SUM(E18:E37)/20`."""
    workbook, old_row_count = roles.workbook, rows_area.shape[0]
    if old_row_count <= 2:
        # The templates' own formulas divide totals by 2.
        return []
    settings = [role.area for role in roles.entries if role.area]
    for defined_name in workbook.names.values():
        if defined_name.is_hidden:
            continue
        try:
            setting = roles.find_setting(defined_name.name)
        except SheetmlError:
            # A name for a constant or a formula refers to no cell, and so is not a setting.
            continue
        if setting:
            settings.append(setting)
    variables = get_solver_variables(roles)
    constants = RowCountConstants(workbook, [rows_area], False, old_row_count, variables, settings)
    return constants.update_counts(row_count)


def _resize_and_write_inputs(
    roles: Roles,
    assembled: AssembledRows,
    dataset: Dataset,
    repeat_counts: Mapping[str, int],
    is_new: bool,
    keeps_bins: bool,
) -> Roles:
    """Resize all repeated blocks, and write the inputs, features, bins and curve formula."""
    selection = assembled.selection
    features = {feature.header: feature for feature in build_features(roles, selection, dataset)}
    parameter_names = selection.formula.parameter_names if selection.formula else []
    if selection.formula and not parameter_names:
        raise SheetmlError(f"{selection.formula.text} has no coefficient, such as a or b, to fit.")
    old_inputs = [] if is_new else roles.read_input_names()
    has_old_features = RoleName.FEATURES in roles and not is_new
    old_features = roles.read_headers(roles[RoleName.FEATURES]) if has_old_features else []
    input_names = order_retained_first(old_inputs, selection.inputs)
    feature_headers = order_retained_first(old_features, list(features))
    edited_headers = set() if is_new else find_edited_features(roles, features)
    layout = FeatureLayout(
        input_names,
        [features[header] for header in feature_headers],
        imputes=assembled.options.fill_gaps,
        standardizes=RoleName.CENTERS in roles and is_standardization_on(roles),
    )
    has_optional_columns = RoleName.INPUT_HEADERS in roles
    unchanged_headers = set()
    if has_optional_columns and not is_new:
        unchanged_headers = _find_unmoved_features(roles, layout, edited_headers)
    if has_old_features:
        changes_standardization = (
            has_optional_columns
            and RoleName.CENTERS in roles
            and has_standardized_columns(roles) != layout.standardizes
        )
        check_feature_references(roles, feature_headers, changes_standardization)
    bins = {}
    if RoleName.BINS in roles:
        bins = compute_bins(roles, dataset, old_inputs if keeps_bins else [])
    class_count = len(dataset.classes)
    counts = {
        **repeat_counts,
        RepeatKind.CLASS: class_count,
        RepeatKind.NON_REFERENCE_CLASS: class_count - 1,
        RepeatKind.DECISION_BOUNDARY: 1 if class_count == 2 else class_count,
        # The first bin is for missing values.
        RepeatKind.BIN: 1 + max([1, *map(len, bins.values())]),
        RepeatKind.LISTED_BIN: sum(1 + len(input_bins) for input_bins in bins.values()),
        RepeatKind.PARAMETER: len(parameter_names),
    }
    check_repeat_counts(
        roles,
        {**counts, RepeatKind.INPUT: len(input_names), RepeatKind.FEATURE: len(feature_headers)},
        len(layout.list_optional_columns()) - len(find_optional_columns(roles))
        if has_optional_columns
        else 0,
    )

    interim_row_count = min(_MAX_ROWS_WHILE_RESIZING, get_repeat_count(roles, RepeatKind.ROW))
    roles = set_repeat_count(roles, RepeatKind.ROW, interim_row_count)
    roles = set_weight_column(roles, RoleName.WEIGHT in dataset.auxiliary_columns)
    if has_optional_columns:
        roles = delete_optional_columns(roles, [] if is_new else layout.list_optional_columns())
    roles = set_repeat_items(roles, RepeatKind.INPUT, old_inputs, input_names)
    roles = set_repeat_items(roles, RepeatKind.FEATURE, old_features, feature_headers)
    row_count = counts.pop(RepeatKind.ROW)
    if RepeatKind.SEASON in counts:
        roles = set_season_length(roles, counts.pop(RepeatKind.SEASON))
    for kind, count in counts.items():
        roles = set_repeat_count(roles, kind, count)
    if has_optional_columns:
        roles = insert_optional_columns(roles, layout)
    roles = set_repeat_count(roles, RepeatKind.ROW, row_count)

    for name, area in zip(input_names, roles.list_input_columns(), strict=True):
        write_role_values(roles, roles.get_header_area(area), [name])
        write_role_values(roles, area, dataset.inputs[name][dataset.exclusions.is_usable])
    if features:
        write_features(roles, layout.features, dataset, layout.imputes, edited_headers)
    if RoleName.CENTERS in roles:
        write_standardization(roles, unchanged_headers)
    if bins:
        write_bins(roles, input_names, bins)
    if selection.formula:
        write_curve(roles, input_names, parameter_names, selection.formula)
    return roles


def _find_unmoved_features(
    roles: Roles, layout: FeatureLayout, edited_headers: set[str]
) -> set[str]:
    """Find the features whose columns, and whose inputs' columns, stay where they are.

    Raises `SheetmlError` if that excludes any of `edited_headers`, whose formula would be lost.
    """
    moved_keys = find_optional_columns(roles).keys() ^ set(layout.list_optional_columns())
    moved_headers = {header for _, header in moved_keys}
    old_headers = roles.read_headers(roles[RoleName.FEATURES])
    unmoved_headers = {
        feature.header
        for feature in layout.features
        if has_standardized_columns(roles) == layout.standardizes
        and feature.header in old_headers
        and moved_headers.isdisjoint([feature.header, *feature.column_names])
    }
    if header := min(edited_headers - unmoved_headers, default=None):
        raise SheetmlError(
            f"The formula in {roles.list_unscaled_columns()[old_headers.index(header)]} ({header}) "
            "has been edited, and these options would move that column or one that it reads.",
            "Give the formula in --features instead, or make the edit after this change.",
        )
    return unmoved_headers


def _write_data_columns(
    roles: Roles, assembled: AssembledRows, dataset: Dataset, user_columns: dict[str, Values]
) -> None:
    """Write the usable rows of all constant columns but the inputs, with their headers."""
    selection, row_indices = assembled.selection, np.flatnonzero(dataset.exclusions.is_usable)
    # The header and values of each role. An empty header keeps the template's.
    columns: dict[str, tuple[str, Values]] = {
        RoleName.ID: (selection.id or "Row", assembled.ids),
        RoleName.TRAIN: ("", Values(dataset.is_train.astype(float))),
        RoleName.TARGET: (selection.target, dataset.target),
    }
    if RoleName.WEIGHT in roles:
        columns[RoleName.WEIGHT] = ("Weight", Values(np.ones(assembled.table.row_count)))
    for role_name, values in dataset.auxiliary_columns.items():
        columns[role_name] = (selection.auxiliary_columns[role_name].text, values)
    for role_name, (header, values) in columns.items():
        write_role_values(roles, roles[role_name], values[row_indices])
        if header:
            write_role_values(roles, roles.get_header_area(roles[role_name]), [header])
    for area in find_user_columns(roles):
        write_role_values(roles, area, user_columns[roles.read_headers(area)[0]][row_indices])


def _match_user_columns(roles: Roles, table: DataTable) -> dict[str, Values]:
    """Return, by header, the column of `table` for each constant column that the user added."""
    columns = {}
    for area in find_user_columns(roles):
        (header,) = roles.read_headers(area)
        if not table.find_column_name(header):
            raise SheetmlError(
                f"{area} holds typed values under the header {header!r}, and {table.name} has no "
                "such column to replace them. Add it to the data, or delete those cells."
            )
        columns[header] = table.get_column(header)
    return columns


def _describe_replaced_formulas(roles: Roles) -> list[str]:
    data_columns = get_data_columns(roles)
    formula_areas = (formula.area for formula in list_row_formulas(roles))
    return [
        f"The data's values replace the formula that was filled down from {area.first_cell}."
        for area in formula_areas
        if any(map(area.intersect, data_columns))
    ]
