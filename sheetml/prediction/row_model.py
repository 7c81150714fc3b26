"""A fitted workbook as a function of one data row: its inputs, row formulas and results."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

from sheetml.array_types import Index, Mask
from sheetml.engine import Block, Calculator
from sheetml.engine.dependency_graph import find_reachable
from sheetml.grid import Area, Kind, Scalar, Values, format_column
from sheetml.layout.data_columns import is_range_hidden
from sheetml.prediction.groups import find_group_totals, regroup_formula
from sheetml.prediction.row_analysis import RowAnalyzer
from sheetml.prediction.row_formula import GroupReference, RowFormula, RowFormulaError
from sheetml.stats.evaluation.predictions import DEFAULT_THRESHOLD, are_filled

# This is read back from scored workbooks.
PREDICTION_HEADER = "prediction"


@dataclass(frozen=True)
class InputColumn:
    """A column that new data supply. `source` holds its training values.

    `levels` are the values that a categorical input may take, and any other becomes `other_level`
    if there is one. An input that `is_optional` is `default` if the data lack its column.
    """

    source: Area
    levels: Sequence[Scalar] | None = None
    other_level: Scalar = None
    accepts_text: bool = False
    accepts_missing: bool = False
    is_optional: bool = False
    default: Scalar = None


def describe_input(
    calculator: Calculator, column: Area, rows: Index, is_group_key: bool = False
) -> InputColumn:
    """Infer what the formulas accept in `column` from its values in the used `rows`."""
    values = calculator.read(column).reshape(-1)[rows]
    kinds = values.dense_kinds
    # An intercept's column of ones, or an empty column within a range.
    is_implied = (kinds == Kind.BLANK).all() or (not kinds.any() and (values.numbers == 1).all())
    levels = None
    if 2 * (kinds == Kind.TEXT).sum() > are_filled(values).sum() and not is_group_key:
        # Every statistical fit builds a row model, and few need the data package.
        from sheetml.data.categorical import Categorical

        labels = Categorical.from_values(values).labels
        # Text that hardly repeats is no category, and new values are expected in it.
        levels = labels if 2 * len(labels) <= len(rows) else None
    return InputColumn(
        column,
        levels,
        accepts_text=Kind.TEXT in kinds or is_group_key,
        accepts_missing=Kind.BLANK in kinds,
        is_optional=bool(is_implied),
        default=values[:1].item() if is_implied and len(rows) else None,
    )


@dataclass(frozen=True)
class Outcome:
    """The columns of a model's results, and of the `observed` values that they estimate.

    `probabilities` has that of the positive class `classes[1]`, or one column for each class.
    `outputs` are further columns that every row must have. `loss` has the objective's terms.
    `is_paired` is false unless `prediction` has the fit's own predicted values. If it transforms
    them, as EXP does those of a logarithm, `untransformed` has their columns. `replicates` are
    the columns of repeated observations, if the objective compares `prediction` with several.
    """

    prediction: Area
    observed: Area | None = None
    probabilities: tuple[Area, ...] = ()
    outputs: tuple[Area, ...] = ()
    loss: Area | None = None
    classes: Sequence[Scalar] = ()
    threshold: float = DEFAULT_THRESHOLD
    is_paired: bool = True
    untransformed: Outcome | None = None
    replicates: tuple[Area, ...] = ()

    @property
    def results(self) -> list[Area]:
        return list(dict.fromkeys([self.prediction, *self.probabilities, *self.outputs]))

    @property
    def score(self) -> Area:
        """The column that has intervals and a PSI: of a binary classifier, the probability."""
        is_binary = len(self.classes) == 2 and self.probabilities
        return self.probabilities[-1] if is_binary else self.prediction


@dataclass(frozen=True)
class RowModel:
    """`formulas` and `inputs` have all that the results need, and the sheet's other row formulas.

    `is_training` has a flag for each data row. `wide_columns` are those of a block with a column
    for each training row, such as a kernel matrix. `group_keys` are the columns that say which
    group, such as a choice set, a row belongs to.
    """

    calculator: Calculator
    variables: Sequence[Area]
    is_horizontal: bool
    outcome: Outcome
    is_training: Mask
    formulas: Mapping[Area, RowFormula]
    inputs: Mapping[Area, InputColumn]
    headers: Mapping[Area, str]
    wide_columns: frozenset[Area] = frozenset()
    group_keys: frozenset[Area] = frozenset()
    has_training_rows: bool = True
    accepts_prepared_inputs: bool = False
    notes: Sequence[str] = ()

    @property
    def row_count(self) -> int:
        return self.outcome.prediction.size

    @cached_property
    def required_columns(self) -> set[Area]:
        return self.find_precedents(self.outcome.results)

    @cached_property
    def required_inputs(self) -> list[Area]:
        return self.sort_columns(self.required_columns & self.inputs.keys())

    @cached_property
    def is_series(self) -> bool:
        """Whether a row's results depend on earlier rows."""
        return any(formula.max_lag for formula in self.list_formulas(self.required_columns))

    @cached_property
    def _fitted_blocks(self) -> set[Block]:
        return self.calculator.graph.find_dependents(self.variables)

    def depends_on_variables(self, area: Area) -> bool:
        return not self._fitted_blocks.isdisjoint(self.calculator.graph.find_blocks_in(area))

    def find_precedents(self, columns: Iterable[Area], include_lags: bool = True) -> set[Area]:
        """Find `columns` and all the columns that they read, directly or not."""
        return find_column_precedents(self.formulas.get, columns, include_lags)

    def can_compute_loss(self, supplied: Iterable[Area]) -> bool:
        """Test whether the `supplied` inputs, and an observed value, give a row's loss."""
        loss, observed = self.outcome.loss, self.outcome.observed
        if loss is None or observed is None or loss not in self.formulas:
            return False
        columns = self.find_precedents([loss]) - self.find_precedents([observed])
        return (columns & self.inputs.keys()) <= set(supplied)

    def list_formulas(self, columns: Iterable[Area]) -> list[RowFormula]:
        formulas = map(self.formulas.get, self.sort_columns(columns))
        return list(dict.fromkeys(filter(None, formulas)))

    def sort_columns(self, columns: Iterable[Area]) -> list[Area]:
        """Order `columns` as on their sheets, which keeps those of one range adjacent."""
        return sorted(
            columns, key=lambda area: (area.sheet, area.get_span(self.is_horizontal), area)
        )

    def get_header(self, column: Area) -> str:
        """Return the header of `column`, or its position on the sheet if it has none."""
        return self.headers.get(column) or self.format_position(column)

    def format_position(self, column: Area) -> str:
        return f"Row {column.top}" if self.is_horizontal else f"Column {format_column(column.left)}"

    def read_column(self, column: Area) -> Values:
        """Read the values that `column` has in the workbook's own data rows."""
        source = self.inputs[column].source if column in self.inputs else column
        return self.calculator.read(source).reshape(-1)


def find_column_precedents(
    find_formula: Callable[[Area], RowFormula | None],
    columns: Iterable[Area],
    include_lags: bool = True,
) -> set[Area]:
    """Find `columns` and their transitive precedents. A formula's columns count together."""
    visited: set[RowFormula] = set()

    def list_precedents(column: Area) -> list[Area]:
        formula = find_formula(column)
        if formula is None or formula in visited:
            return []
        visited.add(formula)
        return [*formula.columns, *formula.iter_precedents(include_lags)]

    return find_reachable(columns, list_precedents)


def trace_row_formulas(
    analyzer: RowAnalyzer, outcome: Outcome, variables: Sequence[Area], include_optional: bool
) -> dict[Area, RowFormula | None]:
    """Map each column behind the results to its formula, or to None if it is typed.

    With `include_optional`, add the sheet's other row formulas that read only their own row.
    """
    keys = _find_group_keys(analyzer, outcome, variables)
    formulas: dict[Area, RowFormula | None] = {}

    def find_formula(column: Area) -> RowFormula | None:
        if column not in formulas:
            formula = analyzer.find_formula(column)
            if formula and keys:
                reads_target = partial(_reads_target, analyzer, outcome)
                formula = regroup_formula(analyzer, formula, keys, reads_target)
            formulas.update(dict.fromkeys(formula.columns if formula else [column], formula))
        return formulas[column]

    columns = find_column_precedents(find_formula, outcome.results)
    for column in sorted(columns):
        if any(map(column.intersect, variables)):
            raise RowFormulaError(
                f"Each data row has fitted values of its own in {column}, which a new row lacks. "
                "Add the new rows to the workbook, and fit it again."
            )
    for candidate in _list_optional_columns(analyzer, outcome) if include_optional else ():
        # A column that cannot be filled down is not part of the model, and is left out.
        with suppress(RowFormulaError):
            added = find_column_precedents(find_formula, [candidate]) - columns
            has_lags = any(formula and formula.max_lag for formula in map(formulas.get, added))
            if not has_lags and not any(a.intersect(b) for a in added for b in variables):
                columns |= added
    return {column: formulas[column] for column in columns}


def list_group_columns(formulas: Iterable[RowFormula]) -> set[Area]:
    return {
        column
        for formula in formulas
        for reference in formula.references.values()
        if isinstance(reference, GroupReference)
        for column in reference.columns
    }


def _find_group_keys(
    analyzer: RowAnalyzer, outcome: Outcome, variables: Sequence[Area]
) -> frozenset[Area]:
    """Find the keys by which the model totals results of its coefficients. Empty for none."""
    graph = analyzer.calculator.graph
    fitted_blocks = graph.find_dependents(variables)
    columns = find_column_precedents(analyzer.find_formula, outcome.results)
    formulas = dict.fromkeys(filter(None, map(analyzer.find_formula, sorted(columns))))
    for formula in formulas:
        for total in find_group_totals(analyzer, formula):
            totalled = set(total.columns.values())
            is_fitted = any(fitted_blocks.intersection(graph.find_blocks_in(a)) for a in totalled)
            if is_fitted and not any(_reads_target(analyzer, outcome, a) for a in totalled):
                return total.keys
    return frozenset()


def _reads_target(analyzer: RowAnalyzer, outcome: Outcome, column: Area) -> bool:
    return outcome.observed in find_column_precedents(analyzer.find_formula, [column])


def _list_optional_columns(analyzer: RowAnalyzer, outcome: Outcome) -> list[Area]:
    """List the observed and the loss column, and the visible formulas beside the prediction."""
    prediction, is_horizontal = outcome.prediction, analyzer.is_horizontal
    first_row, last_row = prediction.get_span(is_horizontal)
    columns = {
        column
        for formula in analyzer.workbook.sheets[prediction.sheet].formulas
        if formula.area.get_span(is_horizontal)[0] <= last_row
        and formula.area.get_span(is_horizontal)[1] >= max(first_row, last_row - 1)
        for column in analyzer.split_columns(formula.area, last_row)
        if not is_range_hidden(analyzer.workbook, column)
    }
    return [*filter(None, [outcome.observed, outcome.loss]), *sorted(columns)]
