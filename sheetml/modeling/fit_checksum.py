"""Compute the checksum that shows whether a template has changed since it was fitted.

It must survive a program that saves 15 digits, so it is a weighted sum and not a hash. It covers
the predictions and the constants that they or the fit depend on, but not their addresses. Saved
workbooks hold it, so the formula must not change.
"""

from math import isclose
from zlib import crc32

import numpy as np

from sheetml.array_types import Array
from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Kind, Values
from sheetml.modeling.role_names import RoleName
from sheetml.modeling.roles import Roles
from sheetml.modeling.row_formulas import get_result_areas
from sheetml.optimize import SavedModel

_INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2
_RELATIVE_TOLERANCE = 1e-11


def write_fit_checksum(roles: Roles, calculator: Calculator) -> None:
    checksum = _compute_checksum(roles, calculator)
    calculator.set_values([roles.build_assignment(RoleName.FIT_CHECKSUM, checksum)])


def verify_fit_checksum(roles: Roles, calculator: Calculator, name: str) -> None:
    """Raise SheetmlError unless the model, called `name`, is fitted and unchanged since."""
    stored = roles.get_value(RoleName.FIT_CHECKSUM)
    if isinstance(stored, float) and isclose(
        stored, _compute_checksum(roles, calculator), rel_tol=_RELATIVE_TOLERANCE
    ):
        return
    cause = "has not been fitted" if stored is None else "has changed since it was fitted"
    raise SheetmlError(
        f"{name} {cause}.",
        "Run sheetml fit on it or, to use its cells as they are (as after fitting it with "
        "Excel's Solver), give --as-is.",
    )


def _compute_checksum(roles: Roles, calculator: Calculator) -> float:
    result_areas = [*get_result_areas(roles), *roles.get_areas(RoleName.COST)]
    sheet_name, train_area = roles[RoleName.DATA_ROWS].sheet, roles[RoleName.TRAIN]
    if sheet_name in roles.workbook.list_solver_sheets():
        objective_area, *_ = SavedModel(roles.workbook, sheet_name).read_objective()
        if objective_area:
            result_areas.append(objective_area)
    iteration_areas = [*roles.get_areas(RoleName.NEXT_STATE), *roles.get_areas(RoleName.STOP)]
    outputs = [*result_areas, *iteration_areas, train_area]
    calculator.calculate(outputs)
    blocks = calculator.graph.find_precedents(outputs)
    precedent_areas = {area for block in blocks for area in block.precedents}
    covered_values = [
        *map(calculator.read, result_areas),
        *_read_constants(calculator, {*precedent_areas, train_area}),
    ]
    terms = np.concatenate([_encode_values(values.reshape(-1)) for values in covered_values])
    # A Weyl sequence gives each position its own weight, so that reordering changes the sum.
    weights = 1 + np.arange(len(terms)) * _INVERSE_GOLDEN_RATIO % 1
    return float(terms @ weights)


def _read_constants(calculator: Calculator, areas: set[Area]) -> list[Values]:
    """Read the nonblank constants in `areas`, each once, column by column."""
    constants = []
    for sheet_name, sheet in calculator.workbook.sheets.items():
        sheet_areas = [area for area in areas if area.sheet == sheet_name]
        if not sheet_areas:
            continue
        for number, column in sorted(sheet.cells.columns.items()):
            column_area = Area(sheet_name, column.top, number, column.bottom, number)
            # A formula without precedents is a constant: LibreOffice saves TRUE as =TRUE().
            blocks = calculator.graph.find_blocks_in(column_area)
            formula_areas = [block.area for block in blocks if block.precedents]
            is_covered = np.zeros(column_area.shape, bool)
            for overlap in filter(None, map(column_area.intersect, sheet_areas)):
                is_covered[overlap.get_slices_in(column_area)] = True
            for overlap in filter(None, map(column_area.intersect, formula_areas)):
                is_covered[overlap.get_slices_in(column_area)] = False
            is_covered &= (column.kinds != Kind.BLANK)[:, None]
            constants.append(sheet.cells.read(column_area)[is_covered])
    return constants


def _encode_values(values: Values) -> Array:
    """Map each value to a small non-negative number, so that no term dominates or cancels."""
    terms: Array = np.arcsinh(np.nan_to_num(values.numbers))
    if values.texts is not None:
        is_text = values.dense_kinds == Kind.TEXT
        texts = values.texts[is_text].tolist()
        hashes = {text: crc32(text.encode(errors="replace")) / 2**32 for text in set(texts)}
        terms[is_text] = [hashes[text] for text in texts]
    terms[terms < 0] *= -_INVERSE_GOLDEN_RATIO
    return terms
