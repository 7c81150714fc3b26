"""Reject a rebuild that would change the meaning of a row formula that the user added.

A template's own formulas read all features as a range. One that the user added may read a single
feature, whose column a rebuild can delete, give to another feature, or standardize.
"""

from collections.abc import Collection, Iterator

from sheetml.errors import SheetmlError
from sheetml.formula.reference_updates import find_references
from sheetml.grid import Area
from sheetml.modeling.role_names import RepeatKind, RoleFamily, RoleName
from sheetml.modeling.roles import Roles
from sheetml.modeling.row_formulas import list_row_formulas


def check_feature_references(
    roles: Roles, new_headers: Collection[str], changes_standardization: bool
) -> None:
    """Raise if a formula reads one feature that is not in `new_headers`, or is rescaled."""
    for formula_area, header in _find_feature_references(roles):
        if header not in new_headers:
            change = "remove that feature"
        elif changes_standardization:
            change = "change whether it is standardized"
        else:
            continue
        raise SheetmlError(
            f"The formula in {formula_area} reads the feature {header}, and this would {change}.",
            "Remove that reference and add it again afterwards, or start from the template.",
        )


def _find_feature_references(roles: Roles) -> Iterator[tuple[Area, str]]:
    """Yield each row formula's area with the header of a feature that it reads as a single cell.

    Formulas that repeat with the inputs or features are rebuilt with them, and are skipped.
    """
    features_area = roles[RoleName.FEATURES]
    repeated_areas = [features_area]
    for kind in (RepeatKind.INPUT, RepeatKind.FEATURE):
        repeated_areas += roles.get_areas(RoleFamily.REPEAT.format_role_name(kind))
    for formula in list_row_formulas(roles):
        if any(map(formula.area.intersect, repeated_areas)):
            continue
        for token in find_references(features_area.sheet, formula.text, features_area.sheet):
            if not token.has_colon and token.area.intersect(features_area):
                yield formula.area, roles.read_headers(token.area)[0]
