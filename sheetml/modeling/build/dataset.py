"""Convert the selected columns for a template, exclude unusable rows and mark the test rows."""

from dataclasses import dataclass

import numpy as np

from sheetml.array_types import Mask
from sheetml.data.categorical import (
    MISSING_CODE,
    Categorical,
    coerce_to_numbers,
    find_case_collisions,
    find_level_code,
    format_level,
)
from sheetml.data.expressions import ColumnExpression
from sheetml.data.table import DataTable
from sheetml.errors import SheetmlError
from sheetml.formatting import format_truncated_list
from sheetml.grid import Kind, Scalar, Values
from sheetml.modeling.build.column_selection import BuildOptions, ColumnSelection, FeatureSource
from sheetml.modeling.build.holdout import HoldoutSplit
from sheetml.modeling.build.interactions import InteractionTerm
from sheetml.modeling.build.misspelled_levels import describe_suspect_levels
from sheetml.modeling.role_names import (
    FeatureEncoding,
    PositiveClassRule,
    RoleName,
    SettingName,
    format_rest_class,
)
from sheetml.modeling.roles import Roles
from sheetml.modeling.row_exclusions import RowExclusions, format_quoted
from sheetml.modeling.row_formulas import list_row_formulas
from sheetml.stats.evaluation.predictions import MAX_CLASSES, are_filled, are_numbers

_MAX_LISTED_CLASSES = 12


@dataclass(frozen=True)
class Dataset:
    """The data of a model. Each column and mask has an entry for every row, even an excluded one.

    `categoricals` encodes the categorical `inputs`. `auxiliary_columns` are keyed by role name.
    `terms` has each feature source as a product of factors.
    """

    target: Values
    classes: list[Scalar]
    inputs: dict[str, Values]
    categoricals: dict[str, Categorical]
    auxiliary_columns: dict[str, Values]
    is_train: Mask
    exclusions: RowExclusions
    terms: dict[FeatureSource, InteractionTerm]
    warnings: list[str]

    @property
    def is_usable_train(self) -> Mask:
        return self.is_train & self.exclusions.is_usable


def build_dataset(
    roles: Roles,
    table: DataTable,
    selection: ColumnSelection,
    options: BuildOptions,
    split: HoldoutSplit,
) -> Dataset:
    """Validate and convert the `selection` of `table`, and apply `split`, stratified by class."""
    exclusions = RowExclusions(table.row_count)
    target = _convert_target(roles, table, selection.target, exclusions)
    auxiliary_columns = {
        role_name: _evaluate_auxiliary_column(role_name, expression, table, exclusions)
        for role_name, expression in selection.auxiliary_columns.items()
    }
    inputs, categoricals = _convert_inputs(roles, table, selection.inputs, options, exclusions)
    terms = _build_terms(selection, options, categoricals)
    _exclude_undefined_features(terms, inputs, categoricals, table, exclusions)
    _check_exclusions(roles, table, exclusions)
    warnings = []
    for name, categorical in categoricals.items():
        warnings += describe_suspect_levels(name, categorical)

    classes, strata = [], np.zeros(table.row_count, np.intp)
    if RoleName.CLASSES in roles:
        target_levels = Categorical.from_values(target)
        warnings += describe_suspect_levels(selection.target, target_levels)
        positive = options.positive
        if positive is None:
            positive = _choose_positive_class(roles, target_levels, exclusions.is_usable, warnings)
        encoded_target = _encode_classes(
            roles, selection.target, target_levels, exclusions.is_usable, positive
        )
        target = encoded_target.to_values()
        classes, strata = encoded_target.labels, encoded_target.codes
    if roles.get_value(RoleName.ENCODING) == FeatureEncoding.BINNED:
        _check_case_collisions(roles, categoricals)

    is_test = split.select_test_rows(table, exclusions.is_usable, strata, roles.is_time_series)
    if split.condition and not (is_test & exclusions.is_usable).any():
        warnings.append(f"No row meets the model's condition {split.condition}, so none is tested.")
    is_train = ~is_test
    for name, categorical in categoricals.items():
        train_levels = categorical.list_observed_levels(is_train & exclusions.is_usable)
        exclusions.require_known_levels(name, inputs[name], categorical.recode(train_levels))
    _apply_base_levels(categoricals, table, options, is_train & exclusions.is_usable)
    train_counts = np.bincount(
        strata[is_train & exclusions.is_usable], minlength=max(1, len(classes))
    )
    if not train_counts.all():
        class_text = ""
        if classes:
            class_text = f" with the class {format_quoted(classes[train_counts.argmin()])}"
        hint = "Hold out fewer rows for testing."
        if split.condition and split.is_restored:
            hint = f"The model tests rows where {split.condition}. Give sheetml new another split."
        raise SheetmlError(f"No training row is left{class_text}.", hint)
    return Dataset(
        target=target,
        classes=classes,
        inputs=inputs,
        categoricals=categoricals,
        auxiliary_columns=auxiliary_columns,
        is_train=is_train,
        exclusions=exclusions,
        terms=terms,
        warnings=warnings,
    )


def _apply_base_levels(
    categoricals: dict[str, Categorical], table: DataTable, options: BuildOptions, is_train: Mask
) -> None:
    """Move each chosen base level to the front. A default that no training row has is ignored."""
    chosen = {table.resolve_column_name(name): level for name, level in options.base_levels.items()}
    if unused_names := chosen.keys() - categoricals.keys():
        raise SheetmlError(
            f"--base-level names {min(unused_names)}, which is not among the features."
        )
    defaults = {
        table.find_column_name(n): level for n, level in options.default_base_levels.items()
    }
    for name, categorical in categoricals.items():
        level = chosen.get(name, defaults.get(name))
        levels = categorical.list_observed_levels(is_train)
        code = MISSING_CODE if level is None else find_level_code(level, levels)
        if code != MISSING_CODE:
            others = [label for label in categorical.labels if label != levels[code]]
            categoricals[name] = categorical.recode([levels[code], *others])
        elif name in chosen:
            level_list = format_truncated_list(list(map(format_level, levels)), _MAX_LISTED_CLASSES)
            raise SheetmlError(
                f"No training row has {format_quoted(level)} in {name}, so it cannot be the base "
                f"level. The levels are {level_list}."
            )


def _convert_target(roles: Roles, table: DataTable, name: str, exclusions: RowExclusions) -> Values:
    column, is_classifier = table.columns[name], RoleName.CLASSES in roles
    if is_classifier and not table.is_numeric(name):
        exclusions.require_values(name, column)
        return column
    _check_not_text(table, name, "For classes, use a template such as logistic or softmax.")
    exclusions.require_numbers(name, column)
    return column if is_classifier else coerce_to_numbers(column)


def _is_text_column(table: DataTable, name: str) -> bool:
    return not table.is_numeric(name) and Kind.TEXT in table.columns[name].dense_kinds


def _check_not_text(table: DataTable, name: str, hint: str) -> None:
    if _is_text_column(table, name):
        column = table.columns[name]
        example = format_quoted(column[column.dense_kinds == Kind.TEXT].item())
        raise SheetmlError(
            f"{name} holds text such as {example}, and this template needs numbers there.", hint
        )


def _evaluate_auxiliary_column(
    role_name: str, expression: ColumnExpression, table: DataTable, exclusions: RowExclusions
) -> Values:
    for name in expression.column_names:
        exclusions.require_values(name, table.columns[name])
    values = expression.evaluate(table.columns, table.row_count)
    exclusions.require_numbers(expression.text, values)
    is_negative = exclusions.is_usable & (values.numbers < 0)
    if role_name == RoleName.WEIGHT and is_negative.any():
        raise SheetmlError(
            f"The weight {expression.text} is negative in row "
            f"{table.line_numbers[is_negative.argmax()]} of {table.name}."
        )
    return coerce_to_numbers(values)


def _convert_inputs(
    roles: Roles,
    table: DataTable,
    names: list[str],
    options: BuildOptions,
    exclusions: RowExclusions,
) -> tuple[dict[str, Values], dict[str, Categorical]]:
    """Convert each input to numbers or to levels. Also returns the encoding of the latter."""
    encoding = roles.get_value(RoleName.ENCODING)
    allows_missing = options.fill_gaps or encoding == FeatureEncoding.BINNED
    declared_categorical = {
        *map(table.resolve_column_name, (*options.categories, *options.base_levels))
    }
    declared_categorical |= table.categorical_columns
    inputs, categoricals = {}, {}
    for name in names:
        column = table.columns[name]
        is_categorical = (
            _is_text_column(table, name)
            or encoding == FeatureEncoding.ONE_HOT
            or name in declared_categorical
        )
        if RoleName.FEATURES not in roles and encoding is None:
            _check_not_text(table, name, "Choose other columns.")
        if is_categorical:
            categoricals[name] = Categorical.from_values(column)
            inputs[name] = categoricals[name].to_values()
        else:
            inputs[name] = coerce_to_numbers(column)
        if not _find_present(column, is_categorical).any():
            raise SheetmlError(f"{name} has no value in any row of {table.name}.")
        if allows_missing:
            continue
        if is_categorical:
            exclusions.require_values(name, column)
        else:
            exclusions.require_numbers(name, column)
    return inputs, categoricals


def _find_present(column: Values, is_categorical: bool) -> Mask:
    return are_filled(column) if is_categorical else are_numbers(column)


def _build_terms(
    selection: ColumnSelection, options: BuildOptions, categoricals: dict[str, Categorical]
) -> dict[FeatureSource, InteractionTerm]:
    terms = {}
    for source in selection.feature_sources:
        is_numeric = not isinstance(source, str) and source.text in options.numeric_formulas
        terms[source] = InteractionTerm.from_source(source, () if is_numeric else categoricals)
    return terms


def _exclude_undefined_features(
    terms: dict[FeatureSource, InteractionTerm],
    inputs: dict[str, Values],
    categoricals: dict[str, Categorical],
    table: DataTable,
    exclusions: RowExclusions,
) -> None:
    """Exclude the rows in which a feature's formula is not a number, as LN is for 0."""
    expressions = [
        term.build_numeric_expression() if term.categories else source
        for source, term in terms.items()
        if isinstance(source, ColumnExpression)
    ]
    for expression in filter(None, expressions):
        complete_inputs = {}
        for name in expression.column_names:
            # Any observed value will do for a missing one, as the formula is only being tested.
            is_present = _find_present(table.columns[name], name in categoricals)
            indices = np.where(is_present, np.arange(table.row_count), is_present.argmax())
            complete_inputs[name] = inputs[name][indices]
        values = expression.evaluate(complete_inputs, table.row_count)
        exclusions.require_numbers(expression.text, values)


def _check_exclusions(roles: Roles, table: DataTable, exclusions: RowExclusions) -> None:
    """Reject data with no usable row, and a time series with any unusable row."""
    if exclusions.is_usable.all():
        return
    index = int(exclusions.is_usable.argmin())
    example = f"In row {table.line_numbers[index]} of {table.name}, {exclusions.reasons[index]}."
    if not exclusions.is_usable.any():
        raise SheetmlError(
            f"No row can be used. {example} Correct the data or, with sheetml new, choose other "
            "columns or give --fill-gaps."
        )
    if roles.is_time_series:
        raise SheetmlError(f"{example} A series cannot skip a row, so give it a value.")


def _choose_positive_class(
    roles: Roles, target: Categorical, is_usable: Mask, warnings: list[str]
) -> str | None:
    """Choose the minority of two classes if the template asks for that, and append to `warnings`.

    None leaves the classes in their order, in which the last is positive.
    """
    is_binned = roles.get_value(RoleName.ENCODING) == FeatureEncoding.BINNED
    default_rule = PositiveClassRule.MINORITY if is_binned else PositiveClassRule.LAST
    rule = roles.get_value(RoleName.POSITIVE_CLASS) or default_rule
    labels = target.list_observed_levels(is_usable)
    if rule != PositiveClassRule.MINORITY or len(labels) != 2:
        return None
    counts = target.count_levels(is_usable)
    counts = counts[counts > 0]
    positive = format_level(labels[1] if counts[1] <= counts[0] else labels[0])
    if 3 * counts.min() > counts.sum():
        warnings.append(
            f"{positive} is taken as the event, with {counts.min():,} of {counts.sum():,} rows. As "
            "the classes are about equally common, check that, or name the event with --positive."
        )
    return positive


def _check_case_collisions(roles: Roles, categoricals: dict[str, Categorical]) -> None:
    """Reject levels that differ only in case, unless the template's formulas use EXACT."""
    if any("EXACT(" in formula.text for formula in list_row_formulas(roles)):
        return
    for name, categorical in categoricals.items():
        if collisions := find_case_collisions(categorical.labels):
            raise SheetmlError(
                f"{name} has the values {' and '.join(map(format_quoted, collisions[:2]))}, which "
                "this template's formulas cannot tell apart, as Excel's = ignores case. Rename one "
                "of them in the data, or spell them alike."
            )


def _encode_classes(
    roles: Roles, name: str, target: Categorical, is_usable: Mask, positive: str | None
) -> Categorical:
    """Encode `target` by its observed classes or, given `positive`, as one versus the rest."""
    labels = target.list_observed_levels(is_usable)
    class_list = format_truncated_list(list(map(format_level, labels)), _MAX_LISTED_CLASSES)
    if len(labels) < 2:
        raise SheetmlError(f"{name} has only the class {class_list}, so there is nothing to learn.")
    if positive is not None:
        positive_code = find_level_code(positive, labels)
        if positive_code == MISSING_CODE:
            raise SheetmlError(f"{name} has no class {positive!r}. Its classes are {class_list}.")
        positive_label = labels.pop(positive_code)
        negative_label = labels[0]
        if len(labels) > 1:
            negative_label = format_rest_class(format_level(positive_label))
        is_positive = target.codes == target.labels.index(positive_label)
        return Categorical([negative_label, positive_label], is_positive.astype(np.intp))
    if len(labels) > MAX_CLASSES:
        raise SheetmlError(
            f"{name} has {len(labels):,} different values, too many to be classes. To predict an "
            "amount, use a template such as linear."
        )
    if len(labels) > 2 and RoleName.CLASS_REPEAT not in roles:
        raise SheetmlError(
            f"{name} has {len(labels)} classes ({class_list}), and this template tells two apart. "
            "Set one against the rest with --positive, or use a template such as softmax."
        )
    return target.recode(_order_classes(roles, name, labels))


def _order_classes(roles: Roles, name: str, labels: list[Scalar]) -> list[Scalar]:
    """Order the `labels` of the target `name` by the template's class order, if it has one."""
    setting = roles.find_setting(SettingName.CLASS_ORDER)
    if setting is None:
        return labels
    order = roles.workbook.read(setting).item()
    if order is None and not any(isinstance(label, str) for label in labels):
        return labels
    order_text = "" if order is None else format_level(order)
    # Spaces around the separator allow a label such as "<18".
    items = order_text.split(" < " if " < " in order_text else "<")
    codes = (find_level_code(item.strip(), labels) for item in items)
    ordered_labels = [labels[code] for code in dict.fromkeys(codes) if code != MISSING_CODE]
    if unordered_labels := [label for label in labels if label not in ordered_labels]:
        example = " < ".join(map(format_level, labels))
        raise SheetmlError(
            f"The setting {SettingName.CLASS_ORDER} does not give the rank of the class "
            f"{format_quoted(unordered_labels[0])} of {name}.",
            f"List all classes from lowest to highest: reorder them in --set "
            f'"{SettingName.CLASS_ORDER}={example}".',
        )
    return ordered_labels
