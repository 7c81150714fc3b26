"""Derive the `RowModel` of a workbook that has no Roles sheet from its formulas and its fit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.engine import Calculator, trace_outputs
from sheetml.engine.evaluator import evaluate_fill
from sheetml.errors import SheetmlError
from sheetml.formula import encode_formula, parse_formula, syntax_tree
from sheetml.formula.printer import format_formula
from sheetml.formula.syntax_tree import Expression
from sheetml.grid import Area, Values, Workbook
from sheetml.layout import find_id_column
from sheetml.layout.labels import CaptionSide, find_captions, normalize_label
from sheetml.optimize import Problem
from sheetml.prediction.groups import find_group_totals
from sheetml.prediction.row_analysis import RowAnalyzer
from sheetml.prediction.row_formula import (
    FixedReference,
    RowFormula,
    RowFormulaError,
    RowReference,
    replace_nodes,
)
from sheetml.prediction.row_model import (
    PREDICTION_HEADER,
    Outcome,
    RowModel,
    describe_input,
    find_column_precedents,
    list_group_columns,
    trace_row_formulas,
)
from sheetml.stats import BinaryPredictions, MulticlassPredictions, Statistics
from sheetml.stats.evaluation.column_pairing import ColumnPairing
from sheetml.stats.evaluation.predictions import are_filled
from sheetml.stats.likelihood.objective_info import LossKind

NAME_COLUMNS_HINT = "Name its column of predictions with --predicted, as in --predicted C2:C40."
_MIN_ROW_COUNT = 3
_MATCH_TOLERANCE = 1e-9
_EXPIT = parse_formula("1/(1+EXP(exponent))")
_EXPIT_EXPONENT = parse_formula("exponent")
_CONDITIONAL_TOTALS = ("SUMIF", "SUMIFS")


def build_hand_built_model(
    calculator: Calculator,
    problem: Problem,
    statistics: Statistics,
    predicted: Area | None = None,
    include_optional: bool = True,
) -> RowModel:
    """Build the model of the `predicted` column, by default the one that the statistics pair.

    Raises `SheetmlError` with the reason if the formulas cannot be filled down new rows.
    """
    pairing, notes = statistics.pairing, []
    observed, paired = pairing.areas if pairing else (None, None)
    if predicted is None and paired is None and pairing and observed:
        extracted = _extract_inline_prediction(calculator, problem, pairing, observed)
        calculator, paired = extracted or (calculator, None)
    outcome = Outcome(predicted, is_paired=False) if predicted else None
    fitted_outcome = None
    if pairing and paired:
        losses = _find_loss_columns(calculator, problem, paired.size)[:1]
        loss = next((area for area in losses if area.shape == paired.shape), None)
        fitted_outcome = replace(_create_outcome(pairing, paired, observed), loss=loss)
        if predicted is None or predicted.intersect(paired):
            outcome = fitted_outcome
    if outcome is None:
        outcome = _guess_outcome(calculator, problem, statistics.kind)
        notes.append(
            "The objective does not show which column predicts an observed one, so "
            f"{outcome.prediction} was taken as the prediction. Name another with --predicted."
        )
    prediction = predicted or outcome.prediction
    if min(prediction.shape) > 1 or prediction.size == 1:
        raise SheetmlError(f"{prediction} is not one column of data rows. {NAME_COLUMNS_HINT}")
    outcome = _trim_to_formulas(calculator, outcome)
    if statistics.kind == LossKind.SQUARES:
        replicates = _find_replicates(calculator, problem, outcome.prediction)
        outcome = replace(outcome, replicates=replicates)
    model = _trace_model(calculator, problem.areas, outcome, include_optional)
    if pairing and pairing.train and pairing.test and observed and outcome.is_paired:
        model = replace(model, is_training=_find_training_rows(model, statistics))
    if fitted_outcome and not outcome.is_paired and _transforms_column(model, fitted_outcome.score):
        model = replace(model, outcome=replace(outcome, untransformed=fitted_outcome))
    model = _restrict_missing_values(model)
    _check_lookups(model)
    return replace(_add_series_inputs(model) if model.is_series else model, notes=notes)


def _create_outcome(pairing: ColumnPairing, prediction: Area, observed: Area | None) -> Outcome:
    outcome = Outcome(prediction, observed)
    match pairing.train or pairing.test:
        case BinaryPredictions(labels=labels, threshold=threshold):
            return replace(
                outcome, probabilities=(prediction,), classes=labels, threshold=threshold
            )
        case MulticlassPredictions(labels=labels):
            return replace(outcome, classes=labels)
    return outcome


def _trim_to_formulas(calculator: Calculator, outcome: Outcome) -> Outcome:
    """Remove the header, and the empty cells, at the ends of a range that the user named."""
    prediction = outcome.prediction
    is_horizontal = prediction.shape[0] == 1
    blocks = calculator.graph.find_blocks_in(prediction)
    overlaps = list(filter(None, (block.area.intersect(prediction) for block in blocks)))
    if not overlaps:
        raise SheetmlError(f"{prediction} holds no formulas. {NAME_COLUMNS_HINT}")
    old_first, _ = prediction.get_span(is_horizontal)
    first, last = Area.bounding_box(overlaps).get_span(is_horizontal)

    def trim_column(column: Area) -> Area:
        offset = column.get_span(is_horizontal)[0] - old_first
        return column.with_span(is_horizontal, first + offset, last + offset)

    return replace(
        outcome,
        prediction=trim_column(prediction),
        observed=outcome.observed and trim_column(outcome.observed),
        probabilities=tuple(map(trim_column, outcome.probabilities)),
        loss=outcome.loss and trim_column(outcome.loss),
    )


def _trace_model(
    calculator: Calculator, variables: Sequence[Area], outcome: Outcome, include_optional: bool
) -> RowModel:
    prediction, workbook = outcome.prediction, calculator.workbook
    is_horizontal = prediction.shape[0] == 1
    analyzer = RowAnalyzer(
        calculator, [prediction, *filter(None, [outcome.observed])], is_horizontal
    )
    if analyzer.find_formula(prediction) is None:
        raise SheetmlError(f"Most of {prediction} holds no formula. {NAME_COLUMNS_HINT}")
    traced = trace_row_formulas(analyzer, outcome, variables, include_optional)
    formulas = {column: formula for column, formula in traced.items() if formula}
    grouped = list_group_columns(formulas.values())
    keys = {
        key
        for formula in filter(None, map(analyzer.find_formula, formulas))
        for total in find_group_totals(analyzer, formula)
        for key in total.keys & grouped
    }
    keys = find_column_precedents(formulas.get, keys)
    is_filled = are_filled(calculator.read(prediction).reshape(-1))
    if typed_columns := find_column_precedents(formulas.get, [prediction]) - formulas.keys():
        # Formulas may be filled down spare rows, which do not show that an input can be empty.
        masks = [are_filled(calculator.read(column).reshape(-1)) for column in typed_columns]
        is_filled &= np.logical_or.reduce(masks)
    inputs = {
        column: describe_input(calculator, column, np.flatnonzero(is_filled), column in keys)
        for column in traced.keys() - formulas.keys()
    }
    return RowModel(
        calculator=calculator,
        variables=variables,
        is_horizontal=is_horizontal,
        outcome=outcome,
        is_training=is_filled,
        formulas=formulas,
        inputs=inputs,
        headers=_find_headers(workbook, sorted(traced), is_horizontal),
        group_keys=frozenset(keys),
        accepts_prepared_inputs=True,
    )


def _find_headers(workbook: Workbook, columns: list[Area], is_horizontal: bool) -> dict[Area, str]:
    """Find each column's header. One that starts after empty cells has it in the others' row."""
    side: CaptionSide = "left" if is_horizontal else "above"
    headers: dict[Area, str] = {}
    header_rows: dict[tuple[str, int], int] = {}
    for column in columns:
        (caption,) = find_captions(workbook, column.first_cell.area, side)
        headers[column] = caption.text
        if caption.text:
            first_row = column.get_span(is_horizontal)[0]
            header_rows.setdefault((column.sheet, first_row), first_row - caption.distance - 1)
    for column in columns:
        row = header_rows.get((column.sheet, column.get_span(is_horizontal)[0]))
        if row and not headers[column]:
            text = workbook.read(column.with_span(is_horizontal, row, row)).item()
            headers[column] = normalize_label(text) if isinstance(text, str) else ""
    return headers


def _find_training_rows(model: RowModel, statistics: Statistics) -> Mask:
    """Flag the rows that the objective uses. Its first record with a term is the model's row 0."""
    pairing = statistics.pairing
    assert pairing and pairing.train and pairing.test
    records = pairing.train.record_indices
    rows = records - min(records.min(), pairing.test.record_indices.min())
    rows += int(model.is_training.argmax())
    return np.isin(np.arange(model.row_count), rows) if records.min() >= 0 else model.is_training


def _restrict_missing_values(model: RowModel) -> RowModel:
    """Accept an empty input only if the fit used a row with one, and did not just skip it."""
    is_used = model.is_training
    if model.outcome.observed:
        is_used = is_used & are_filled(model.read_column(model.outcome.observed))
    inputs = dict(model.inputs)
    for column, description in model.inputs.items():
        if description.accepts_missing and are_filled(model.read_column(column)[is_used]).all():
            inputs[column] = replace(description, accepts_missing=False)
    return replace(model, inputs=inputs)


def _transforms_column(model: RowModel, source: Area) -> bool:
    """Test whether the prediction depends on the variables only through its row's `source`."""
    formulas = {column: formula for column, formula in model.formulas.items() if column != source}
    columns = find_column_precedents(formulas.get, [model.outcome.prediction])
    steps = model.list_formulas(columns - {source})
    reads_variables = any(
        model.depends_on_variables(reference.bounds)
        or any(map(reference.bounds.intersect, model.variables))
        for formula in steps
        for reference in formula.references.values()
        if isinstance(reference, FixedReference)
    )
    has_lags = any(formula.max_lag for formula in steps)
    return source in columns and not (reads_variables or has_lags or model.group_keys)


def _find_loss_columns(calculator: Calculator, problem: Problem, row_count: int) -> list[Area]:
    """List the fitted formula blocks of `row_count` or more cells, nearest the objective first."""
    graph = calculator.graph
    fitted_blocks = graph.find_dependents(problem.areas)
    queue = list(graph.find_blocks_in(problem.objective.area)) if problem.objective else []
    for block in queue:
        precedents = sorted(graph.get_direct_precedents(block), key=lambda item: item.area)
        queue += [item for item in precedents if item in fitted_blocks and item not in queue]
    return [block.area for block in queue if max(block.area.shape) >= row_count]


def _guess_outcome(calculator: Calculator, problem: Problem, loss_kind: str | None) -> Outcome:
    """Take the first fitted column that the objective's terms read in their own row.

    A likelihood that reads none has its terms as the only result of a row. A column that the
    objective itself compares with replicates is the prediction.
    """
    if areas := _find_loss_columns(calculator, problem, _MIN_ROW_COUNT):
        max_length = max(max(area.shape) for area in areas)
        area = next(area for area in areas if 2 * max(area.shape) > max_length)
        is_horizontal = area.shape[0] < area.shape[1]
        index = area.get_span(not is_horizontal)[0]
        terms = area.with_span(not is_horizontal, index, index)
        if loss_kind == LossKind.SQUARES and _find_replicates(calculator, problem, terms):
            return Outcome(terms, is_paired=False)
        analyzer = RowAnalyzer(calculator, [terms], is_horizontal)
        formula = analyzer.find_formula(terms)
        fitted_blocks = calculator.graph.find_dependents(problem.areas)
        for column in sorted(formula.iter_precedents(include_lags=False)) if formula else ():
            if fitted_blocks.intersection(calculator.graph.find_blocks_in(column)):
                observed = _find_observed_column(analyzer, terms, column)
                return Outcome(column, observed, loss=observed and terms, is_paired=False)
        if formula and loss_kind == LossKind.LIKELIHOOD:
            return Outcome(terms, is_paired=False)
    raise SheetmlError(
        f"No column of predictions lies between the variables and the objective "
        f"{problem.objective}, so there is nothing to fill down new rows. If the sheet has one, "
        "name it with --predicted, as in --predicted C2:C40."
    )


def _find_replicates(
    calculator: Calculator, problem: Problem, prediction: Area
) -> tuple[Area, ...]:
    """Find the unfitted columns that the objective reads with `prediction`, if two or more."""
    graph, is_horizontal = calculator.graph, prediction.shape[0] == 1
    fitted_blocks = graph.find_dependents(problem.areas)
    columns = {
        area.with_span(not is_horizontal, index, index)
        for block in graph.find_precedents([problem.objective.area] if problem.objective else [])
        if any(map(prediction.intersect, block.precedents))
        for area in block.precedents
        if area.shape[is_horizontal] == prediction.size
        and fitted_blocks.isdisjoint(graph.find_blocks_in(area))
        for first, last in [area.get_span(not is_horizontal)]
        for index in range(first, last + 1)
    }
    return tuple(sorted(columns)) if len(columns) > 1 else ()


def _find_observed_column(analyzer: RowAnalyzer, terms: Area, prediction: Area) -> Area | None:
    """Find the typed column that makes `terms` vanish if it equals `prediction`.

    That is `y` in a loss on another scale, such as `(LN(y)-LN(fit))^2`.
    """
    calculator, formula = analyzer.calculator, analyzer.find_formula(terms)
    assert formula
    scale = np.abs(np.nan_to_num(calculator.read(terms).numbers)).max()
    for column in sorted(formula.iter_precedents(include_lags=False)):
        if not calculator.graph.find_blocks_in(column):
            assignment = column, calculator.read(prediction)
            (values,) = trace_outputs(calculator, [assignment], [terms]).outputs
            if np.abs(values.numbers).max() < _MATCH_TOLERANCE * scale:
                return column
    return None


def _extract_inline_prediction(
    calculator: Calculator, problem: Problem, pairing: ColumnPairing, observed: Area
) -> tuple[Calculator, Area] | None:
    """Give a prediction that is part of a loss formula, as in `(y-a-b*x)^2`, its own column.

    Returns a calculator for a copy of the workbook that has the column, or None if no part of a
    formula has the predicted values.
    """
    train, is_horizontal = pairing.train, observed.shape[0] == 1
    if train is None or len(train.predicted) > observed.size:
        return None
    analyzer = RowAnalyzer(calculator, [observed], is_horizontal)
    last_row = analyzer.get_last_row(observed)
    for area in _find_loss_columns(calculator, problem, observed.size):
        column = analyzer.split_columns(area, last_row)[0]
        formula = analyzer.find_formula(column) if column.intersect(area) else None
        for tree in _iter_prediction_candidates(formula, observed) if formula else ():
            with np.errstate(all="ignore"):
                values = evaluate_fill(calculator.store, tree, column).broadcast_to(column.shape)
            if _contains_values(values, train.predicted):
                return _add_column(calculator, tree, column, is_horizontal)
    return None


def _iter_prediction_candidates(formula: RowFormula, observed: Area) -> Iterator[Expression]:
    """Yield each subexpression with 0 for the observed value, its negative, and its expit.

    The last is the probability in a log-likelihood such as `y*f-LN(1+EXP(f))`.
    """

    def remove_observed(node: Expression) -> Expression | None:
        reference = formula.references.get(node)
        is_observed = isinstance(reference, RowReference) and reference.columns == (observed,)
        is_current = isinstance(reference, RowReference) and not reference.max_lag
        return syntax_tree.Constant(0.0) if is_observed and is_current else None

    # In reverse pre-order, an operand comes before any expression that contains it.
    for node in reversed(list(syntax_tree.walk(replace_nodes(formula.tree, remove_observed)))):
        if syntax_tree.get_children(node) or node in formula.references:
            negative = syntax_tree.UnaryOperation("-", syntax_tree.UnaryOperation("(", node))
            yield node
            yield negative
            yield replace_nodes(_EXPIT, {_EXPIT_EXPONENT: negative}.get)


def _contains_values(values: Values, expected: Array) -> bool:
    """Test whether each of the `expected` numbers is among `values`, up to rounding."""
    numbers = np.sort(values.numbers.ravel())
    tolerance = _MATCH_TOLERANCE * np.abs(expected).max()
    indices = np.searchsorted(numbers, expected - tolerance).clip(max=len(numbers) - 1)
    return bool((np.abs(numbers[indices] - expected) <= tolerance).all())


def _add_column(
    calculator: Calculator, tree: Expression, column: Area, is_horizontal: bool
) -> tuple[Calculator, Area]:
    """Fill `tree`, as it reads in `column`, down an unused column of a copy of the workbook."""
    workbook = calculator.workbook.copy()
    sheet = workbook.sheets[column.sheet]
    index = (sheet.cells.last_row if is_horizontal else sheet.cells.last_column) + 2
    area = column.with_span(not is_horizontal, index, index)
    first_row = area.get_span(is_horizontal)[0]
    if first_row > 1:
        header_cell = area.with_span(is_horizontal, first_row - 1, first_row - 1)
        sheet.set_values(header_cell, Values.full((1, 1), PREDICTION_HEADER))
    text = format_formula(tree, column.top, column.left)
    sheet.set_formula(area, encode_formula(text, f"The prediction in {column}"))
    return Calculator(workbook), area


def _check_lookups(model: RowModel) -> None:
    """Reject a lookup into a table of fitted totals by group, which has no row for a new group."""
    graph, required = model.calculator.graph, model.required_columns
    for formula in model.list_formulas(required):
        for reference in formula.references.values():
            if not isinstance(reference, FixedReference) or reference.area.size == 1:
                continue
            for block in graph.find_blocks_in(reference.area):
                calls = syntax_tree.walk(block.tree) if block.tree else ()
                is_total = any(
                    isinstance(call, syntax_tree.Call) and call.name in _CONDITIONAL_TOTALS
                    for call in calls
                )
                reads_fitted_column = any(
                    area.intersect(column) and model.depends_on_variables(column)
                    for area in block.precedents
                    for column in required
                )
                if (
                    is_total
                    and reads_fitted_column
                    and not any(map(block.area.intersect, required))
                ):
                    raise RowFormulaError(
                        f"{formula.columns[0]} looks up the totals of the training rows' groups in "
                        f"{block.area}, which do not apply to new rows. Total each group in the "
                        "row itself, as in =K2/SUMIF(J:J,J2,K:K)."
                    )


def _add_series_inputs(model: RowModel) -> RowModel:
    """Add the column that numbers the periods, and feed forecasts back for missing observations."""
    calculator, outcome = model.calculator, model.outcome
    rows = np.arange(model.row_count)
    inputs, formulas, headers = dict(model.inputs), dict(model.formulas), dict(model.headers)
    id_column = find_id_column(calculator.workbook, outcome.prediction, rows, model.is_horizontal)
    if id_column and id_column[0].area not in headers:
        area, headers[area] = id_column[0]
        inputs[area] = describe_input(calculator, area, rows)
    observed = outcome.observed
    own_row_columns = model.find_precedents([outcome.prediction], include_lags=False)
    if (
        observed in model.required_inputs
        and observed not in own_row_columns
        and not outcome.classes
    ):
        assert observed
        # The data's values get a column on no sheet, and the model's column becomes a formula.
        supplied = observed._replace(sheet="")
        inputs[supplied] = replace(inputs.pop(observed), accepts_missing=True, is_optional=True)
        headers[supplied] = headers[observed]
        headers[observed] = f"{headers[supplied] or 'Observed'} or forecast"
        value, forecast = syntax_tree.Name(None, "observed"), syntax_tree.Name(None, "forecast")
        tree = syntax_tree.Call("IF", (syntax_tree.Call("ISNUMBER", (value,)), value, forecast))
        formulas[observed] = RowFormula(
            (observed,),
            tree,
            {value: RowReference((supplied,)), forecast: RowReference((outcome.prediction,))},
        )
        outcome = replace(outcome, observed=supplied)
    return replace(model, outcome=outcome, inputs=inputs, formulas=formulas, headers=headers)
