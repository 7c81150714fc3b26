"""Derive the `RowModel` of a template from its Roles sheet."""

from dataclasses import replace

from sheetml.data.categorical import format_level
from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.formula import parse_formula
from sheetml.grid import Area, Scalar, Sheet
from sheetml.modeling.evaluation import read_labels, read_threshold
from sheetml.modeling.role_names import MetricsMode, RoleName
from sheetml.modeling.roles import Roles
from sheetml.modeling.template_inputs import ANY_TEXT, get_training_levels
from sheetml.modeling.template_state import allows_missing_values, get_solver_variables
from sheetml.prediction.row_analysis import RowAnalyzer
from sheetml.prediction.row_formula import RowFormulaError
from sheetml.prediction.row_model import (
    PREDICTION_HEADER,
    InputColumn,
    Outcome,
    RowModel,
    trace_row_formulas,
)
from sheetml.prediction.scored_rows import REASON_HEADER
from sheetml.prediction.scoring import HEADER_ROW, SheetLayout, guard_formula


def build_template_model(
    roles: Roles, calculator: Calculator, include_optional: bool = True
) -> RowModel:
    """Without `include_optional`, the model has only the formulas that its results need."""
    if roles.is_time_series:
        forecast_areas = roles.get_areas(RoleName.FORECAST)
        forecast_note = "".join(f" Its forecasts are in {area}." for area in forecast_areas)
        raise SheetmlError(
            "In this model each row follows from the one before, so new rows cannot be scored by "
            f"themselves.{forecast_note} To carry it on, add the rows to its data and fit it again."
        )
    rows, target = roles[RoleName.DATA_ROWS], roles[RoleName.TARGET]
    analyzer = RowAnalyzer(calculator, [roles[RoleName.PREDICTION], target], False, True)

    def list_columns(*names: RoleName) -> tuple[Area, ...]:
        areas = (area for name in names for area in roles.get_areas(name))
        return tuple(c for area in areas for c in analyzer.split_columns(area, rows.bottom))

    classes = read_labels(roles, calculator)
    outcome = Outcome(
        prediction=roles[RoleName.PREDICTION],
        observed=None if roles.get_value(RoleName.METRICS) == MetricsMode.NONE else target,
        probabilities=list_columns(RoleName.PROBABILITY),
        outputs=list_columns(RoleName.OUTPUT),
        classes=classes,
        threshold=read_threshold(roles, calculator),
    )
    variables = get_solver_variables(roles)
    traced = trace_row_formulas(analyzer, outcome, variables, include_optional)
    headers = {column: roles.read_headers(column)[0] for column in traced}
    model = RowModel(
        calculator=calculator,
        variables=variables,
        is_horizontal=False,
        outcome=outcome,
        is_training=roles.read_values(RoleName.TRAIN).numbers != 0,
        formulas={column: formula for column, formula in traced.items() if formula},
        inputs={
            column: _describe_input(roles, column, headers[column], classes)
            for column, formula in traced.items()
            if formula is None
        },
        headers=headers | {outcome.prediction: PREDICTION_HEADER},
        wide_columns=frozenset(
            column
            for name in (RoleName.DATA_ROWS, RoleName.SUPPORT_VECTOR_REPEAT)
            for role in roles.get_entries(name)
            if role.area and role.is_horizontal and role.area.intersect(rows)
            for column in analyzer.split_columns(role.area, rows.bottom)
        ),
        has_training_rows=not _is_scored_workbook(roles),
    )
    if model.is_series:
        raise RowFormulaError(
            f"The formulas behind {outcome.prediction.first_cell} read other data rows, so a row "
            "cannot be scored alone."
        )
    return _remove_columns(model, set(list_columns(RoleName.ID, RoleName.TRAIN, RoleName.WEIGHT)))


def _is_scored_workbook(roles: Roles) -> bool:
    from sheetml.modeling.model_extraction import SCORED_WORKBOOK_NOTE

    areas = roles.get_areas(RoleName.ERROR_MESSAGE)
    return any(roles.workbook.read(area).item() == SCORED_WORKBOOK_NOTE for area in areas)


def _describe_input(roles: Roles, column: Area, header: str, classes: list[Scalar]) -> InputColumn:
    if column == roles[RoleName.TARGET]:
        is_one_versus_rest = len(classes) == 2 and classes[0] == f"not {format_level(classes[1])}"
        return InputColumn(column, classes or None, classes[0] if is_one_versus_rest else None)
    levels = get_training_levels(roles, column.left, header)
    return InputColumn(
        column,
        None if levels == [ANY_TEXT] else levels,
        accepts_text=levels is not None,
        accepts_missing=allows_missing_values(roles, column.left),
    )


def _remove_columns(model: RowModel, columns: set[Area]) -> RowModel:
    """Remove those of `columns` that the results do not need, with the formulas that read them."""
    columns = columns - model.required_columns
    removed_formulas = {
        formula
        for formula in model.list_formulas(model.formulas.keys() - model.required_columns)
        if columns & model.find_precedents(formula.columns)
    }
    return replace(
        model,
        formulas={a: f for a, f in model.formulas.items() if f not in removed_formulas},
        inputs={area: item for area, item in model.inputs.items() if area not in columns},
    )


def find_scored_sheets(roles: Roles) -> list[Sheet]:
    """Find the sheets that `predict` added to the workbook, if they still have formulas."""
    return [
        sheet
        for sheet in roles.workbook.sheets.values()
        if sheet.name != roles[RoleName.DATA_ROWS].sheet
        and sheet.formulas
        and {PREDICTION_HEADER, REASON_HEADER} <= set(_read_headers(sheet))
    ]


def _read_headers(sheet: Sheet) -> list[Scalar]:
    area = Area(sheet.name, HEADER_ROW, 1, HEADER_ROW, max(1, sheet.cells.last_column))
    return sheet.cells.read(area).to_scalars()


def has_current_formulas(roles: Roles, calculator: Calculator, sheet: Sheet) -> bool:
    """Return whether a scored sheet's first data row has the formulas of the current model."""
    try:
        model = build_template_model(roles, calculator, include_optional=False)
    except SheetmlError:
        # The current model cannot score rows at all.
        return False
    columns = model.sort_columns(model.required_columns)
    reason_column = _read_headers(sheet).index(REASON_HEADER) + 1
    if reason_column <= len(columns):
        return False
    positions = {area: index for index, area in enumerate(columns, reason_column - len(columns))}
    layout = SheetLayout(sheet.name, positions, row_count=1)
    for row_formula in model.list_formulas(columns):
        cell = layout.get_area(row_formula.columns[0]).first_cell
        text = layout.relocate_formula(model, row_formula)
        texts = text, guard_formula(text, cell._replace(column=reason_column))
        expected_trees = [parse_formula(text, cell.row, cell.column) for text in texts]
        if not any(b.tree in expected_trees for b in calculator.graph.find_blocks_in(cell.area)):
            return False
    return True
