"""Write the formulas that encode a template's inputs as features, and that standardize those."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from sheetml.array_types import Mask
from sheetml.data.categorical import Categorical, find_case_collisions, format_level
from sheetml.data.expressions import (
    MAX_QUOTED_FORMULA_LENGTH,
    ColumnExpression,
    format_string_literal,
)
from sheetml.errors import SheetmlError
from sheetml.formula import encode_formula
from sheetml.grid import Area, Kind, Scalar
from sheetml.layout.formula_relocation import get_formula_text
from sheetml.modeling.build.column_selection import (
    MAX_SPARSE_LEVELS,
    ColumnSelection,
    FeatureSource,
    list_source_columns,
)
from sheetml.modeling.build.dataset import Dataset
from sheetml.modeling.build.interactions import InteractionTerm, list_level_combinations
from sheetml.modeling.role_names import FeatureEncoding, RoleName, SettingName
from sheetml.modeling.roles import Roles, get_column_area, get_item_area, write_role_values

_INTERCEPT = InteractionTerm((), ())


@dataclass(frozen=True)
class Feature:
    """A column of the design matrix: `source` itself, or `indicators` times any `multiplier`.

    Each indicator is a categorical input's name, and the level for which it is 1.
    """

    source: FeatureSource
    indicators: tuple[tuple[str, Scalar], ...] = ()
    multiplier: ColumnExpression | None = None

    @property
    def source_text(self) -> str:
        return self.source if isinstance(self.source, str) else self.source.text

    @property
    def column_names(self) -> list[str]:
        return list_source_columns(self.source)

    @property
    def level(self) -> Scalar:
        """The value of the feature's cell in `RoleName.FEATURE_LEVELS`."""
        levels = [level for _, level in self.indicators]
        return (
            " × ".join(map(format_level, levels)) if len(levels) > 1 else next(iter(levels), None)
        )

    @property
    def header(self) -> str:
        """The column's header, by which a later build recognizes the feature."""
        if not self.indicators:
            return self.source if isinstance(self.source, str) else "".join(self.source.segments)
        conditions = [f"{name} = {format_level(level)}" for name, level in self.indicators]
        if len(conditions) == 1 and not self.multiplier:
            return conditions[0]
        factors = [f"({condition})" for condition in conditions]
        if self.multiplier:
            factors.append("".join(self.multiplier.segments))
        return " × ".join(factors)


def _has_base_levels(roles: Roles) -> bool:
    return roles.get_value(RoleName.ENCODING) != FeatureEncoding.ONE_HOT


def build_features(roles: Roles, selection: ColumnSelection, dataset: Dataset) -> list[Feature]:
    """Expand each feature source by the training rows' levels, with dummy or one-hot coding."""
    if RoleName.FEATURES not in roles:
        return []
    features, is_train = [], dataset.is_usable_train
    # Lower orders come first, as the coding of a term depends on the terms that it contains.
    sources_by_order = sorted(
        selection.feature_sources, key=lambda source: len(dataset.terms[source].categories)
    )
    for source in selection.feature_sources:
        term = dataset.terms[source]
        if not term.categories:
            features.append(Feature(source))
            continue
        for name in term.categories:
            level_count = len(dataset.categoricals[name].list_observed_levels(is_train))
            if level_count == is_train.sum() > MAX_SPARSE_LEVELS:
                raise SheetmlError(
                    f"{name} is different in every training row, so nothing can be estimated from "
                    "it. Leave it out of --features, or give it as --id."
                )
        preceding_terms = []
        if _has_base_levels(roles):
            preceding_sources = sources_by_order[: sources_by_order.index(source)]
            preceding_terms = [_INTERCEPT, *map(dataset.terms.__getitem__, preceding_sources)]
        multiplier = term.build_numeric_expression()
        combinations = list_level_combinations(
            term, preceding_terms, dataset.categoricals, is_train
        )
        features += [
            Feature(source, tuple(zip(term.categories, levels, strict=True)), multiplier)
            for levels in combinations
        ]
    if not features:
        raise SheetmlError("Every feature is the same in all the training rows. Choose others.")
    return features


def write_features(
    roles: Roles,
    features: Sequence[Feature],
    dataset: Dataset,
    impute: bool,
    edited_headers: Container[str],
) -> None:
    """Write `features` and their metadata. Those in `edited_headers` keep their formulas."""
    features_area = roles[RoleName.FEATURES]
    input_columns = roles.list_input_columns()
    for index, name in enumerate(roles.read_input_names()):
        categorical = dataset.categoricals.get(name)
        _write_input_metadata(
            roles, index, input_columns[index], categorical, dataset.is_usable_train, impute
        )
    headers_area = roles.get_header_area(features_area)
    sources_area, levels_area = roles[RoleName.FEATURE_SOURCES], roles[RoleName.FEATURE_LEVELS]
    write_role_values(roles, headers_area, [feature.header for feature in features])
    write_role_values(roles, sources_area, [feature.source_text for feature in features])
    write_role_values(roles, levels_area, [feature.level for feature in features])
    references = _build_input_references(roles)
    case_sensitive_names = [
        name
        for name, categorical in dataset.categoricals.items()
        if find_case_collisions(categorical.labels)
    ]
    for index, (feature, area) in enumerate(
        zip(features, roles.list_unscaled_columns(), strict=True)
    ):
        if feature.header in edited_headers or area in input_columns:
            continue
        text = _build_formula(roles, index, feature, references, case_sensitive_names)
        if isinstance(feature.source, ColumnExpression) and not feature.indicators:
            values = feature.source.evaluate(dataset.inputs, len(dataset.is_train))
            # A comparison gives TRUE or FALSE, which SUMPRODUCT would skip.
            if Kind.BOOLEAN in values.dense_kinds:
                text = f"1*({text})"
        _set_formula(roles, area, text)


def write_standardization(roles: Roles, unchanged_headers: Container[str]) -> None:
    """Write the center, scale and formula of each feature that has an unscaled column beside it.

    The formulas of those in `unchanged_headers` are still valid, and may have been edited.
    """
    features_area, centers_area = roles[RoleName.FEATURES], roles[RoleName.CENTERS]
    train = format_absolute(roles[RoleName.TRAIN], centers_area.sheet)
    # Centering would give a model without an intercept one.
    names = (SettingName.STANDARDIZE, SettingName.INTERCEPT)
    switches = "*".join(name for name in names if roles.find_setting(name))
    for index, unscaled in enumerate(roles.list_unscaled_columns()):
        area = get_column_area(features_area, index)
        center, scale = (get_item_area(a, index) for a in (centers_area, roles[RoleName.SCALES]))
        if area == unscaled:
            write_role_values(roles, center, [0.0])
            write_role_values(roles, scale, [1.0])
        elif roles.read_headers(area)[0] not in unchanged_headers:
            values = format_absolute(unscaled, centers_area.sheet)
            mean = f"AVERAGEIFS({values},{train},1)"
            varies = f"SUMPRODUCT({train}*({values}<>{mean}))>0"
            deviation = f"SQRT(SUMPRODUCT({train}*({values}-{mean})^2)/SUM({train}))"
            _set_formula(roles, center, f"{switches}*{mean}")
            _set_formula(roles, scale, f"IF(AND({SettingName.STANDARDIZE},{varies}),{deviation},1)")
            centered = f"{unscaled.first_cell.address}-{_format_for_rows(roles, center)}"
            _set_formula(roles, area, f"({centered})/{_format_for_rows(roles, scale)}")


def find_edited_features(roles: Roles, features: Mapping[str, Feature]) -> set[str]:
    """Find the headers in `features` whose formula in the workbook is not the generated one."""
    if RoleName.FEATURES not in roles:
        return set()
    features_area, references = roles[RoleName.FEATURES], _build_input_references(roles)
    edited_headers, input_columns = set(), roles.list_input_columns()
    unscaled_columns = roles.list_unscaled_columns()
    for index, header in enumerate(roles.read_headers(features_area)):
        if unscaled_columns[index] in input_columns:
            continue
        cell = unscaled_columns[index].first_cell
        formula, feature = (
            roles.workbook.sheets[cell.sheet].find_formula(cell),
            features.get(header),
        )
        if not formula or not feature or not references.keys() >= set(feature.column_names):
            continue
        actual = get_formula_text(formula, cell).upper()
        # The workbook's rows may have needed EXACT for any of the categorical inputs.
        case_sensitive_names = [
            name for name in references if f"EXACT({references[name]},".upper() in actual
        ]
        expected = _build_formula(roles, index, feature, references, case_sensitive_names).upper()
        if actual not in (expected, f"1*({expected})"):
            edited_headers.add(header)
    return edited_headers


def _build_formula(
    roles: Roles,
    index: int,
    feature: Feature,
    references: Mapping[str, str],
    case_sensitive_names: Container[str],
) -> str:
    """Build the first data row's formula for the `feature` at `index`.

    The inputs in `case_sensitive_names` have levels that differ only in case, which = ignores.
    """
    if not feature.indicators:
        source = feature.source
        return references[source] if isinstance(source, str) else source.to_formula(references)
    level_reference = _format_for_rows(roles, get_item_area(roles[RoleName.FEATURE_LEVELS], index))
    factors = []
    for name, level in feature.indicators:
        # The level cell of an interaction holds several levels, so its formula needs literals.
        operand = _format_literal(level) if len(feature.indicators) > 1 else level_reference
        if name in case_sensitive_names:
            factors.append(f"IF(EXACT({references[name]},{operand}),1,0)")
        else:
            factors.append(f"IF({references[name]}={operand},1,0)")
    if feature.multiplier:
        factors.append(feature.multiplier.to_formula(references))
    description = f"The feature {feature.header[:MAX_QUOTED_FORMULA_LENGTH]}"
    return encode_formula("*".join(factors), description)


def _format_literal(value: Scalar) -> str:
    return format_string_literal(value) if isinstance(value, str) else format_level(value)


def format_absolute(area: Area, formula_sheet: str) -> str:
    """Format an absolute reference to `area`, for a formula on `formula_sheet`."""
    reference = area.absolute_reference
    return reference.rpartition("!")[2] if area.sheet == formula_sheet else reference


def _format_for_rows(roles: Roles, area: Area) -> str:
    return format_absolute(area, roles[RoleName.DATA_ROWS].sheet)


def _set_formula(roles: Roles, area: Area, text: str) -> None:
    encoded_text = encode_formula(text, f"The formula in {area.first_cell}")
    roles.workbook.sheets[area.sheet].set_formula(area, encoded_text)


def _build_input_references(roles: Roles) -> dict[str, str]:
    """Build the expression by which the first data row reads each input, with any imputation."""
    references = {}
    for index, area in enumerate(roles.list_input_columns()):
        (name,), address = roles.read_headers(area), area.first_cell.address
        imputed_area = get_item_area(roles[RoleName.IMPUTED_VALUES], index)
        imputed = _format_for_rows(roles, imputed_area)
        # A mean is a formula, and a most frequent level is a constant.
        if roles.workbook.sheets[imputed_area.sheet].find_formula(imputed_area.first_cell):
            references[name] = f"IF(ISNUMBER({address}),{address},{imputed})"
        elif roles.workbook.read(imputed_area).item() is not None:
            references[name] = f'IF({address}="",{imputed},{address})'
        else:
            references[name] = address
    return references


def _write_input_metadata(
    roles: Roles,
    index: int,
    column: Area,
    categorical: Categorical | None,
    is_train: Mask,
    impute: bool,
) -> None:
    """Write the base level of the input at `index` and, if `impute`, its training mode or mean."""
    base_level = mode = None
    if categorical and _has_base_levels(roles):
        base_level = categorical.list_observed_levels(is_train)[0]
    if categorical and impute:
        mode = categorical.labels[categorical.count_levels(is_train).argmax()]
    write_role_values(roles, get_item_area(roles[RoleName.BASE_LEVELS], index), [base_level])
    imputed_area = get_item_area(roles[RoleName.IMPUTED_VALUES], index)
    write_role_values(roles, imputed_area, [mode])
    if impute and not categorical:
        input_reference = column.absolute_reference
        train_reference = roles[RoleName.TRAIN].absolute_reference
        _set_formula(roles, imputed_area, f"AVERAGEIFS({input_reference},{train_reference},1)")


def write_curve(
    roles: Roles, input_names: list[str], parameter_names: list[str], formula: ColumnExpression
) -> None:
    """Write the model `formula` of --formula, its text, and the names above its parameters."""
    parameters_area = roles[RoleName.PARAMETERS]
    name_row = parameters_area.top - 1
    names_area = parameters_area._replace(top=name_row, bottom=name_row)
    write_role_values(roles, names_area, list(parameter_names))
    input_references = {
        name: get_column_area(roles[RoleName.INPUTS], index).first_cell.address
        for index, name in enumerate(input_names)
    }
    parameter_references = {
        name: _format_for_rows(roles, get_column_area(parameters_area, index))
        for index, name in enumerate(parameter_names)
    }
    text = formula.to_formula(input_references, parameter_references)
    _set_formula(roles, roles[RoleName.FORMULA], text)
    for area in roles.get_areas(RoleName.FORMULA_TEXT):
        write_role_values(roles, area, [formula.text])
