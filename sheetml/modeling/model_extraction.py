"""Reduce a fitted template to its estimates, for a workbook that must not hold its training rows.

Only what the prediction formulas need is kept. A formula that aggregates the training rows is
replaced by its value if it is needed, and is cleared otherwise.
"""

import numpy as np

from sheetml.array_types import Index
from sheetml.data.categorical import format_level
from sheetml.engine import Block, Calculator
from sheetml.grid import Area, Cell, Kind, Values, Workbook
from sheetml.layout import remove_sheets
from sheetml.modeling.build.block_resize import set_repeat_count
from sheetml.modeling.fit_checksum import write_fit_checksum
from sheetml.modeling.role_names import RepeatKind, RoleName
from sheetml.modeling.roles import NAME_COLUMN, VALUE_COLUMN, Roles
from sheetml.modeling.row_formulas import find_result_precedents, update_calculator_row
from sheetml.modeling.template_inputs import ANY_TEXT, get_training_levels
from sheetml.modeling.template_state import get_solver_variables
from sheetml.stats.evaluation.predictions import are_numbers

# This text is read back from saved workbooks, to recognize one that already has it.
SCORED_WORKBOOK_NOTE = (
    "This scored workbook holds a model's estimates but not its training rows, so it cannot be "
    "fitted: use the model's own workbook for that. The example rows only show each input's "
    "levels or mean."
)
# The roles whose cells describe the fitted model.
_MODEL_ROLES = (
    RoleName.HEADERS,
    RoleName.CLASSES,
    RoleName.FEATURE_SOURCES,
    RoleName.FEATURE_LEVELS,
    RoleName.BASE_LEVELS,
    RoleName.IMPUTED_VALUES,
    RoleName.BINS,
    RoleName.INPUT_HEADERS,
    RoleName.FEATURE_HEADERS,
    RoleName.UNSTANDARDIZED_COEFFICIENTS,
    RoleName.COEFFICIENTS,
    RoleName.PARAMETERS,
)
# These describe the training, and a test condition may quote rows.
_TRAINING_ROLES = (
    RoleName.LOGGED_CELLS,
    RoleName.LOG_FILTER,
    RoleName.LOG,
    RoleName.TEST_CONDITION,
    RoleName.WEIGHT_SOURCE,
)
# A row whose variable is at most this fraction of the largest is not a support vector.
_SUPPORT_TOLERANCE = 1e-9
_MIN_REPEAT_COUNT = 2


def reduce_to_estimates(roles: Roles, calculator: Calculator) -> Calculator:
    """Change the workbook of `roles` in place. Returns a new calculator for it."""
    workbook, rows = roles.workbook, roles[RoleName.DATA_ROWS]
    formulas, input_columns = find_result_precedents(roles)
    examples = [_build_examples(roles, column) for column in input_columns]
    support_indices = _find_support_vectors(roles)
    # Support vectors are labeled by the ids of their rows, which serial numbers replace.
    ids = np.zeros(rows.shape[0])
    ids[support_indices] = np.arange(1, len(support_indices) + 1)
    calculator.set_values([(roles[RoleName.ID], Values(ids.reshape(-1, 1)))])
    model_areas = (area for name in _MODEL_ROLES for area in roles.get_areas(name))
    outputs = [area for area in model_areas if area.sheet in roles.list_model_sheets()]
    calculator.calculate([*outputs, *(formula.area for formula in formulas)])
    outputs += [
        area
        for formula in formulas
        for block in calculator.graph.find_blocks_in(formula.area)
        for area in block.precedents
        if not area.intersect(rows)
    ]
    retained_sheets = _freeze_aggregates(roles, calculator, outputs, support_indices)
    _rewrite_roles(roles, retained_sheets)
    remove_sheets(workbook, [name for name in workbook.sheets if name not in retained_sheets])
    workbook.names = {
        (scope, name): defined_name
        for (scope, name), defined_name in workbook.names.items()
        if not name.startswith("solver_")
    }

    has_column_per_row = any(role.is_horizontal for role in roles.get_entries(RoleName.DATA_ROWS))
    roles = Roles(workbook)
    if has_column_per_row:
        support_count = max(_MIN_REPEAT_COUNT, len(support_indices))
        roles = set_repeat_count(roles, RepeatKind.SUPPORT_VECTOR, support_count)
    example_count = max(_MIN_REPEAT_COUNT, *(values.size for values in examples))
    roles = set_repeat_count(roles, RepeatKind.ROW, example_count)
    _write_examples(roles, examples)
    update_calculator_row(roles)
    message_areas = roles.get_areas(RoleName.ERROR_MESSAGE)
    messages = (workbook.read(area.first_cell.area).item() for area in message_areas)
    if SCORED_WORKBOOK_NOTE not in messages:
        _add_scored_note(roles)
    calculator = Calculator(workbook)
    write_fit_checksum(Roles(workbook), calculator)
    return calculator


def _build_examples(roles: Roles, column: int) -> Values:
    """Return an input's mean or, if the model itself names them, its levels."""
    area = roles[RoleName.DATA_ROWS]._replace(left=column, right=column)
    levels = get_training_levels(roles, column, roles.read_headers(area)[0])
    if levels is None:
        values = roles.workbook.read(area)
        numbers = values.numbers[are_numbers(values)]
        return Values.from_scalars([float(numbers.mean()) if numbers.size else None])
    label_areas = [*roles.get_areas(RoleName.FEATURE_LEVELS), *roles.get_areas(RoleName.BINS)]
    labels = {
        format_level(label)
        for label_area in label_areas
        for label in roles.workbook.read(label_area).to_scalars()
    }
    # An interaction's label holds several levels, and the base level has no label.
    label_text = "\n".join(labels)
    unnamed_count = sum(
        level not in labels and level not in label_text for level in map(format_level, levels)
    )
    return Values.from_scalars(levels if levels and unnamed_count <= 1 else [ANY_TEXT])


def _find_support_vectors(roles: Roles) -> Index:
    """Find the rows whose variables are not 0, or all rows if no variable runs along them."""
    rows = roles[RoleName.DATA_ROWS]
    areas = [
        area
        for area in get_solver_variables(roles)
        if (area.top, area.bottom) == (rows.top, rows.bottom)
    ]
    if not areas:
        return np.arange(rows.shape[0])
    weights = np.abs(np.hstack([roles.workbook.read(area).numbers for area in areas])).max(axis=1)
    return np.flatnonzero(weights > _SUPPORT_TOLERANCE * weights.max())


def _is_aggregate(block: Block, rows: Area, model_sheets: list[str]) -> bool:
    """Return whether `block` reads the data `rows`, or a sheet that is not kept whole."""
    return any(area.intersect(rows) or area.sheet not in model_sheets for area in block.precedents)


def _find_required_blocks(
    calculator: Calculator, outputs: list[Area], rows: Area, model_sheets: list[str]
) -> set[Block]:
    """Find the precedents of `outputs` on `model_sheets`, stopping at each aggregate."""
    required_blocks, stack = set[Block](), list(outputs)
    while stack:
        area = stack.pop()
        if area.sheet not in model_sheets:
            continue
        for block in set(calculator.graph.find_blocks_in(area)) - required_blocks:
            required_blocks.add(block)
            if not _is_aggregate(block, rows, model_sheets):
                stack += block.precedents
    return required_blocks


def _freeze_aggregates(
    roles: Roles, calculator: Calculator, outputs: list[Area], support_indices: Index
) -> set[str]:
    """Make `outputs` independent of the data rows. Returns the names of the sheets to keep."""
    workbook, graph, rows = roles.workbook, calculator.graph, roles[RoleName.DATA_ROWS]
    model_sheets = roles.list_model_sheets()
    required_blocks = _find_required_blocks(calculator, outputs, rows, model_sheets)
    # From other sheets, only the cells that a row's formulas read directly are kept, as values.
    lookups = [area for area in set(outputs) if area.sheet not in (*model_sheets, roles.sheet_name)]
    lookup_sheets = {area.sheet for area in lookups}
    lookups += [
        table.area._replace(bottom=table.area.top)
        for table in workbook.tables.values()
        if table.area.sheet in lookup_sheets and table.header_row_count
    ]
    frozen_areas = [
        block.area for block in required_blocks if _is_aggregate(block, rows, model_sheets)
    ]
    used_lookups = (area.intersect(_get_used_area(workbook, area.sheet)) for area in lookups)
    frozen_areas += filter(None, used_lookups)
    frozen_values = [calculator.read(area).map_arrays(np.copy) for area in frozen_areas]

    optional_blocks = {
        block
        for block in graph.blocks
        if block.area.sheet in model_sheets and not block.area.intersect(rows)
    } - required_blocks
    optional_aggregates = (
        block for block in optional_blocks if _is_aggregate(block, rows, model_sheets)
    )
    for block in graph.find_block_dependents(optional_aggregates) & optional_blocks:
        workbook.sheets[block.area.sheet].clear(block.area)
    for name in lookup_sheets:
        workbook.sheets[name].clear(_get_used_area(workbook, name))
    for area, values in zip(frozen_areas, frozen_values, strict=True):
        workbook.sheets[area.sheet].set_values(area, values)
    for role in roles.get_entries(RoleName.DATA_ROWS):
        if role.area and role.is_horizontal:
            for overlap in filter(None, map(role.area.intersect, frozen_areas)):
                _compact_columns(workbook, overlap, support_indices + role.area.left - overlap.left)
    return {*model_sheets, roles.sheet_name, *lookup_sheets}


def _get_used_area(workbook: Workbook, sheet_name: str) -> Area:
    cells = workbook.sheets[sheet_name].cells
    return Area(sheet_name, 1, 1, max(1, cells.last_row), max(1, cells.last_column))


def _compact_columns(workbook: Workbook, area: Area, indices: Index) -> None:
    """Move the columns at `indices` to the left of `area`, and fill the remainder with 0."""
    values = workbook.read(area)[:, indices[(indices >= 0) & (indices < area.shape[1])]]
    zeros = Values(np.zeros((area.shape[0], area.shape[1] - values.shape[1])))
    workbook.sheets[area.sheet].set_values(area, Values.concatenate([values, zeros], 1))


def _rewrite_roles(roles: Roles, retained_sheets: set[str]) -> None:
    """Delete the roles that no longer apply, and repeat per-row columns by support vector."""
    sheet = roles.workbook.sheets[roles.sheet_name]
    for role in roles.entries:
        row_area = role.cell.area._replace(left=NAME_COLUMN, right=sheet.cells.last_column)
        if role.name in _TRAINING_ROLES or (role.area and role.area.sheet not in retained_sheets):
            sheet.clear(row_area)
        elif role.name == RoleName.DATA_ROWS and role.is_horizontal:
            label = Values.full((1, 1), RoleName.SUPPORT_VECTOR_REPEAT.value)
            sheet.set_values(row_area.first_cell.area, label)


def _write_examples(roles: Roles, examples: list[Values]) -> None:
    """Replace the data rows and the calculator row by `examples`, one for each input column.

    Only the formulas that the results depend on remain.
    """
    rows, id_area = roles[RoleName.DATA_ROWS], roles[RoleName.ID]
    sheet, row_count = roles.workbook.sheets[rows.sheet], rows.shape[0]
    formulas, input_columns = find_result_precedents(roles)
    formula_columns = {column for formula in formulas for column in formula.columns}
    for column in range(1, sheet.cells.last_column + 1):
        if column not in formula_columns:
            sheet.clear(rows._replace(left=column, right=column))
    labels = Values.from_scalars([f"Example {number}" for number in range(1, row_count + 1)])
    sheet.set_values(id_area, labels.reshape(-1, 1))
    for area in (roles[RoleName.TRAIN], *roles.get_areas(RoleName.WEIGHT)):
        sheet.set_values(area, Values(np.ones((row_count, 1))))
    calculator_rows = roles.get_areas(RoleName.CALCULATOR_ROW)
    if calculator_rows:
        area = calculator_rows[0]._replace(left=id_area.right + 1, right=sheet.cells.last_column)
        for cell in area.iter_cells():
            is_blank = sheet.cells.read(cell.area).dense_kinds == Kind.BLANK
            if not is_blank and not sheet.find_formula(cell):
                sheet.clear(cell.area)
    for column, values in zip(input_columns, examples, strict=True):
        cycled_values = values[np.arange(row_count) % values.size].reshape(-1, 1)
        sheet.set_values(rows._replace(left=column, right=column), cycled_values)
        if values.to_scalars() == [ANY_TEXT]:
            _replace_base_level(roles, column, values)
        for area in calculator_rows:
            sheet.set_values(area._replace(left=column, right=column), values[:1].reshape(1, 1))


def _replace_base_level(roles: Roles, input_column: int, value: Values) -> None:
    for area in roles.get_areas(RoleName.BASE_LEVELS):
        for column, cell in zip(roles.list_input_columns(), area.iter_cells(), strict=True):
            if column.left == input_column:
                roles.workbook.sheets[cell.sheet].set_values(cell.area, value.reshape(1, 1))


def _add_scored_note(roles: Roles) -> None:
    """Add a note below the model, and make it the template's error message to prevent any fit."""
    rows = roles[RoleName.DATA_ROWS]
    model_sheet = roles.workbook.sheets[rows.sheet]
    note_area = Cell(model_sheet.name, max(model_sheet.cells.last_row, rows.bottom) + 2, 1).area
    model_sheet.set_values(note_area, Values.full((1, 1), SCORED_WORKBOOK_NOTE))
    roles_sheet = roles.workbook.sheets[roles.sheet_name]
    name_cell = Cell(roles_sheet.name, roles_sheet.cells.last_row + 1, NAME_COLUMN)
    roles_sheet.set_values(name_cell.area, Values.full((1, 1), RoleName.ERROR_MESSAGE.value))
    value_area = name_cell._replace(column=VALUE_COLUMN).area
    roles_sheet.set_formula(value_area, f"COLUMNS({note_area.absolute_reference})")
