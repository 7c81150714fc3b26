"""Assign the columns of a data table to the roles of a template."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from sheetml.data.categorical import Categorical
from sheetml.data.expressions import ColumnExpression
from sheetml.data.table import DataTable
from sheetml.data.time_series.periods import is_serial_date_column
from sheetml.errors import SheetmlError
from sheetml.grid import Kind, Scalar
from sheetml.modeling.role_names import RoleFamily, RoleName
from sheetml.modeling.roles import DESCRIPTION_COLUMN, Roles
from sheetml.stats.evaluation.predictions import are_filled

# A column's name, or a formula over columns.
type FeatureSource = str | ColumnExpression

_ID_HEADER = re.compile(r"(?:^|[\W_])(?i:id|uuid|guid)$|[a-z](?:Id|ID)$|^(?i:id)[\W_]")
# Such a header marks an id only if no value repeats.
_POSSIBLE_ID_HEADER = re.compile(
    r"(?i)(?:^|[\W_])(?:key|code|name|no|nr|num|number|row|index|case|obs|observation|record)\.?$"
    r"|(?:^|[\W_])(?:subject|patient|participant|respondent|customer|student|sample|serial)$"
    r"|id$|^#$|^unnamed|^column \w+$|^rownames$|^ลำดับ"
)
# Headers of quantities, which may match `_POSSIBLE_ID_HEADER` as "Dose no" and "Uric acid" do.
_QUANTITY_HEADER = re.compile(
    r"(?i)(?:^|[\W_])(?:dose|year|month|week|day|time|age|cycle|price|mass)(?:$|[\W_])"
    r"|(?:acid|lipid|paid|humid|fluid|liquid|solid|grid|hybrid|bid|oid)$"
)
# With fewer rows, a quantity may well rise by 1 in every row.
_MIN_COUNTER_ROWS = 30
_MAX_LEVELS = 50
# A text column may have this many levels even if most of them occur only once.
MAX_SPARSE_LEVELS = 10
# A numeric column that exceeds both limits is taken to be of mixed type.
_MAX_TEXT_FRACTION = 0.05
_MAX_DISTINCT_TEXTS = 5
_CONSTANT_REASON = "it is the same in every row"


@dataclass(frozen=True)
class BuildOptions:
    """The options of `new` that describe the data.

    `columns` maps the qualifier of each `column NAME` role to a header or a formula.
    `numeric_formulas` are features that use a categorical column's numbers, and so are not
    interactions.
    """

    target: str | None = None
    features: Sequence[str] | None = None
    categories: Sequence[str] = ()
    base_levels: Mapping[str, str] = field(default_factory=dict)
    default_base_levels: Mapping[str, Scalar] = field(default_factory=dict)
    positive: str | None = None
    id: str | None = None
    date: str | None = None
    weight: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    formula: str | None = None
    fill_gaps: bool = False
    test_size: float | None = None
    test_where: str | None = None
    seed: int = 0
    numeric_formulas: Sequence[str] = ()


@dataclass(frozen=True)
class ColumnSelection:
    """`auxiliary_columns` are the weight and the `column NAME` roles, by role name."""

    target: str
    id: str | None
    auxiliary_columns: dict[str, ColumnExpression]
    feature_sources: list[FeatureSource]
    formula: ColumnExpression | None
    test_condition: ColumnExpression | None
    warnings: list[str]

    @property
    def inputs(self) -> list[str]:
        """The distinct columns that the features read."""
        names = (name for source in self.feature_sources for name in list_source_columns(source))
        return list(dict.fromkeys(names))


def list_source_columns(source: FeatureSource) -> list[str]:
    return [source] if isinstance(source, str) else source.column_names


def list_referenced_columns(table: DataTable, header: str) -> list[str]:
    """List the columns of `table` that `header` names in brackets, as a formula does."""
    names = map(table.find_column_name, re.findall(r"\[([^][]+)\]", header))
    return list(filter(None, names))


def select_columns(
    roles: Roles, table: DataTable, options: BuildOptions, stored_condition: str | None
) -> ColumnSelection:
    """Resolve `options` in `table`, and choose the features and the id if they are not given.

    `stored_condition` is the workbook's --test-where, if that is to mark the test rows.
    """
    _check_options(roles, options)
    if options.target is None:
        raise SheetmlError(
            f"Name the column to predict with --target. {table.name} has {table.column_list}."
        )
    target = table.resolve_column_name(options.target)
    auxiliary_columns = _parse_auxiliary_columns(roles, table, options)
    formula = ColumnExpression.from_text(options.formula, table) if options.formula else None
    condition = None
    if options.test_where:
        condition = ColumnExpression.from_condition(options.test_where, table)
    if stored_condition:
        # `transfer_split` raises this error later, with an explanation.
        with suppress(SheetmlError):
            condition = ColumnExpression.from_condition(stored_condition, table)
    # As features, the columns that a target is calculated from would leak it.
    assigned_names = {target, *list_referenced_columns(table, target)}
    for expression in auxiliary_columns.values():
        assigned_names.update(expression.column_names)
    unassigned_names = [name for name in table.columns if name not in assigned_names]
    id_name = table.resolve_column_name(options.id) if options.id else None

    sources: list[FeatureSource] = []
    warnings: list[str] = []
    if formula:
        sources += formula.column_names
    elif options.features is not None:
        sources += dict.fromkeys(_parse_feature_source(text, table) for text in options.features)
    elif RoleName.INPUTS in roles:
        names, warnings = _select_default_features(table, unassigned_names, id_name, condition)
        sources += names
    if not id_name:
        candidates = (name for name in unassigned_names if name not in sources)
        id_name = next((name for name in candidates if _is_unique_key(table, name)), None)
    selection = ColumnSelection(
        target, id_name, auxiliary_columns, sources, formula, condition, warnings
    )
    _check_inputs(roles, selection)
    return selection


def _select_default_features(
    table: DataTable, candidates: list[str], id_name: str | None, condition: ColumnExpression | None
) -> tuple[list[str], list[str]]:
    """Select the `candidates` that are suitable as features. Also returns warnings."""
    names, warnings = [], []
    for name in candidates:
        if name == id_name:
            continue
        if condition and name in condition.column_names:
            reason: str | None = "it marks the test rows"
        else:
            reason = _find_exclusion_reason(table, name, is_only_candidate=len(candidates) == 1)
        if reason:
            warnings.append(f"{name} is not used as a feature: {reason}.")
        else:
            names.append(name)
    if warnings:
        warnings[-1] += " To choose the features yourself, give --features."
    first_name = next(iter(table.columns))
    if first_name in names and len(names) > 1 and _is_row_counter(table, first_name):
        warnings.append(
            f"{first_name} is used as a feature. If it only numbers the rows, give --id "
            f"{first_name}."
        )
    return names, warnings


def _check_options(roles: Roles, options: BuildOptions) -> None:
    """Reject options that the template has no role for, or that conflict."""
    requirements: list[tuple[str, object, str]] = [
        ("--features", options.features, RoleName.INPUTS),
        ("--categories", options.categories, RoleName.FEATURES),
        ("--fill-gaps", options.fill_gaps, RoleName.IMPUTED_VALUES),
        ("--positive", options.positive, RoleName.CLASSES),
        ("--base-level", options.base_levels, RoleName.BASE_LEVELS),
        ("--weight", options.weight and not roles.find_weight_name(), RoleName.WEIGHT),
        ("--formula", options.formula, RoleName.FORMULA),
    ]
    requirements += [
        (f"--column {qualifier}", True, RoleFamily.COLUMN.format_role_name(qualifier))
        for qualifier in options.columns
    ]
    for flag, value, role_name in requirements:
        if value and role_name not in roles:
            raise SheetmlError(
                f"The template {roles.template_name} takes no {flag}: it has no role "
                f"{str(role_name)!r}."
            )
    if RoleName.FORMULA in roles and (options.features or not options.formula):
        raise SheetmlError(
            f"The template {roles.template_name} takes its columns from --formula, and not from "
            '--features. Give one such as --formula "a*EXP(-b*[Months])".'
        )
    if options.test_size is not None and options.test_where:
        raise SheetmlError("Give only one of --test-size and --test-where.")
    if not 0 <= (options.test_size or 0) < 1:
        raise SheetmlError(
            f"--test-size is {options.test_size}. Give a fraction of the rows from 0 up to 1, such "
            "as 0.2."
        )


def _parse_auxiliary_columns(
    roles: Roles, table: DataTable, options: BuildOptions
) -> dict[str, ColumnExpression]:
    texts: dict[str, str] = {RoleName.WEIGHT: options.weight} if options.weight else {}
    for qualifier, (role, *_) in roles.get_family(RoleFamily.COLUMN).items():
        text = options.columns.get(qualifier) or table.find_column_name(qualifier)
        if text is None:
            description_cell = role.cell._replace(column=DESCRIPTION_COLUMN)
            description = roles.workbook.read(description_cell.area).item()
            subject = f"{qualifier} ({description})" if description else qualifier
            raise SheetmlError(
                f"This template needs a column for {subject}. Give --column {qualifier}=HEADER, or "
                f'a formula as in --column "{qualifier}=1-[HEADER]".'
            )
        texts[role.name] = text
    return {role_name: _parse_column_or_formula(text, table) for role_name, text in texts.items()}


def _parse_column_or_formula(text: str, table: DataTable) -> ColumnExpression:
    """Parse `text` as a header, unless it has brackets or starts with a digit and is not one."""
    if table.find_column_name(text) or not re.search(r"\[|^\d", text):
        return ColumnExpression(text, ("", table.resolve_column_name(text), ""))
    return ColumnExpression.from_text(text, table)


def _parse_feature_source(text: str, table: DataTable) -> FeatureSource:
    if table.find_column_name(text) or "[" not in text:
        return table.resolve_column_name(text)
    expression = ColumnExpression.from_text(text, table)
    is_single_column = expression.segments[::2] == ("", "")
    return expression.column_names[0] if is_single_column else expression


def _check_inputs(roles: Roles, selection: ColumnSelection) -> None:
    inputs = selection.inputs
    if selection.target in inputs:
        raise SheetmlError(f"{selection.target} is the target, so it cannot be among the features.")
    if RoleName.INPUTS not in roles:
        return
    if not inputs:
        raise SheetmlError("No column is left to use as a feature.", " ".join(selection.warnings))
    for source in selection.feature_sources:
        if isinstance(source, ColumnExpression) and RoleName.FEATURES not in roles:
            raise SheetmlError(
                f"This template takes only whole columns, not the formula {source.text}."
            )
    input_count = roles[RoleName.INPUTS].shape[1]
    if RoleName.INPUT_REPEAT not in roles and len(inputs) != input_count:
        raise SheetmlError(
            f"This template takes {input_count} input, not {', '.join(inputs)}. "
            "Choose with --features."
        )


def _is_row_counter(table: DataTable, name: str) -> bool:
    """Return whether a column whose header names no known quantity rises by 1 in every row."""
    if table.row_count < _MIN_COUNTER_ROWS or _QUANTITY_HEADER.search(name):
        return False
    return bool((np.diff(table.columns[name].numbers) == 1).all())


def _is_unique_key(table: DataTable, name: str) -> bool:
    """Return whether all values are distinct. Numbers must be integers under an id's header."""
    if name in table.column_errors or name in table.hidden_columns:
        return False
    column = table.columns[name]
    if table.is_numeric(name) and name not in table.date_columns:
        is_id_header = _ID_HEADER.search(name) or (
            _POSSIBLE_ID_HEADER.search(name) and not _QUANTITY_HEADER.search(name)
        )
        if not is_id_header or (column.numbers % 1).any():
            return False
    return len(Categorical.from_values(column).labels) == table.row_count


def _find_exclusion_reason(table: DataTable, name: str, is_only_candidate: bool) -> str | None:
    """Explain why the column `name` is not a feature by default, or return None if it is one."""
    if name in table.hidden_columns:
        return "its column is hidden"
    if name in table.column_errors:
        return table.column_errors[name].removesuffix(".")
    column = table.columns[name]
    is_present = are_filled(column)
    value_count = int(is_present.sum())
    is_only_number = table.is_numeric(name) and is_only_candidate
    if _ID_HEADER.search(name) or (not is_only_number and _is_unique_key(table, name)):
        return "it looks like an id or a name"
    if name in table.date_columns or is_serial_date_column(table, name):
        return "it holds dates"
    if 2 * value_count < table.row_count:
        return f"only {value_count:,} of its {table.row_count:,} rows have a value"
    if table.is_numeric(name):
        is_text = column.dense_kinds == Kind.TEXT
        if (
            is_text.mean() > _MAX_TEXT_FRACTION
            and len(Categorical.from_values(column[is_text]).labels) > _MAX_DISTINCT_TEXTS
        ):
            return "it mixes numbers with many different texts"
        numbers = column.numbers[is_present & ~is_text]
        return None if numbers.min() < numbers.max() else _CONSTANT_REASON
    level_count = len(Categorical.from_values(column).labels)
    is_sparse = level_count > MAX_SPARSE_LEVELS and 2 * level_count > value_count
    if level_count > _MAX_LEVELS or is_sparse:
        return f"it has {level_count:,} different texts"
    return None if level_count > 1 else _CONSTANT_REASON
