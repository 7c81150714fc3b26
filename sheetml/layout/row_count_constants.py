"""Update a hard-coded row count, as in SUM(E2:E21)/20, when the data change length.

A constant is updated only if it is certainly a row count. If it may be a count or a coincidence,
the data are rejected, since either guess could give a wrong result.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from sheetml.errors import SheetmlError
from sheetml.formula import FormulaSyntaxError, syntax_tree
from sheetml.formula.reference_updates import find_references
from sheetml.formula.tokenizer import tokenize
from sheetml.grid import Area, Cell, DefinedName, Formula, Kind, Values, Workbook
from sheetml.grid.row_replacement import relocate_area
from sheetml.grid.splice import Splice
from sheetml.layout.labels import find_label
from sheetml.layout.row_count_uses import CountOperand, CountUse, CountUseClassifier

# Factors that formulas use to convert units, and that are also common numbers of rows.
_CONVERSION_FACTORS = {4, 7, 10, 12, 24, 52, 60, 100, 250, 252, 360, 365, 1000, 10_000, 100_000}
_SCALE_FACTORS = {2, 100, 1000, 10_000, 100_000}
# Smaller numbers are so common that they are treated as a count only where they divide a total.
_MIN_SUSPECTED_COUNT = 4
_COUNT_LABEL = re.compile(
    r"\W*(?:n|n_?obs|count|sample[ _]size|(?:(?:number|no\.?|num|n|#)[ _]*(?:of[ _])?)?"
    r"(?:obs|observations|rows|records|cases|samples|(?:data[ _])?points))\W*(?:\(n\))?\W*",
    re.IGNORECASE,
)
_INTEGER = re.compile(r"(?<![\w.$])\d+")
# The idiom ROW(INDIRECT("1:20")), which generates the integers from 1 to a count.
_ROW_SEQUENCE = re.compile(r'(\bROW\(\s*INDIRECT\(\s*"1:)(\d+)(?=")', re.IGNORECASE)


class _Classification(Enum):
    COUNT = auto()
    AMBIGUOUS = auto()
    NOT_COUNT = auto()


class RowCountEdit(NamedTuple):
    """`target` is a defined name, or the area of a formula or constant before any splice."""

    target: Area | DefinedName
    old_count: int
    new_count: int

    def describe(self, splices: Sequence[Splice]) -> str:
        if isinstance(self.target, Area):
            location = str(relocate_area(self.target, splices) or self.target)
        else:
            location = f"the name {self.target.name}"
        return f"Changed the row count {self.old_count} to {self.new_count} in {location}."


class RowCountConstants:
    """Finds the constants that count the `row_count` rows of `data_areas`.

    A count is a literal in a formula, or a "holder": a cell or defined name that formulas read. No
    cell of `variables` is a holder, nor is a cell of `settings` unless it is labeled as a count.
    """

    def __init__(
        self,
        workbook: Workbook,
        data_areas: Sequence[Area],
        is_horizontal: bool,
        row_count: int,
        variables: Sequence[Area],
        settings: Sequence[Area] = (),
    ) -> None:
        self._workbook, self._data_areas, self._is_horizontal = workbook, data_areas, is_horizontal
        self._row_count, self._variables, self._settings = row_count, variables, settings
        self._use_classifier = CountUseClassifier(workbook, data_areas, is_horizontal)
        self._candidate_cells = set(self._find_candidate_cells())
        self._candidate_names = {
            name.name.lower(): name
            for name in workbook.names.values()
            if not name.is_hidden and name.text.strip() == str(row_count)
        }

    def update_counts(self, new_count: int) -> list[RowCountEdit]:
        """Update all counts for `new_count` rows. It must be called before the data are resized."""
        count_change = new_count - self._row_count
        if not count_change:
            return []
        edits: list[RowCountEdit] = []
        uses_by_holder: dict[Area | DefinedName, list[tuple[CountOperand, Formula]]] = {}
        for sheet in self._workbook.sheets.values():
            for index, formula in enumerate(sheet.formulas):
                if not self._may_use_count(formula):
                    continue
                operands = self._use_classifier.find_operands(formula)
                text, old_counts = self._update_literals(formula, operands, count_change)
                if old_counts:
                    sheet.formulas[index] = replace(formula, text=text)
                for old_count in old_counts:
                    edits.append(RowCountEdit(formula.area, old_count, old_count + count_change))
                for operand in operands:
                    if count_source := self._find_count_source(operand, formula):
                        uses_by_holder.setdefault(count_source, []).append((operand, formula))
        for count_source, uses in uses_by_holder.items():
            if self._is_count_holder(count_source, uses):
                edits.append(RowCountEdit(count_source, self._row_count, new_count))
                if isinstance(count_source, Area):
                    value = Values.full((1, 1), float(new_count))
                    self._workbook.sheets[count_source.sheet].set_values(count_source, value)
                else:
                    self._workbook.define_name(count_source._replace(text=str(new_count)))
        return edits

    def _find_candidate_cells(self) -> Iterator[Area]:
        """Yield the cells outside the data and the variables whose value is the row count."""
        for name, sheet in self._workbook.sheets.items():
            for index, column in sheet.cells.columns.items():
                is_equal = (column.numbers == self._row_count) & (column.kinds == Kind.NUMBER)
                for row in (np.flatnonzero(is_equal) + column.top).tolist():
                    area = Cell(name, row, index).area
                    if not any(map(area.intersect, [*self._data_areas, *self._variables])):
                        yield area

    def _may_use_count(self, formula: Formula) -> bool:
        """Prefilter by the text of `formula`, so that most formulas need not be parsed."""
        text = formula.text
        if any(2 * float(digits) >= self._row_count for digits in _INTEGER.findall(text)):
            return True
        if not self._candidate_cells and not self._candidate_names:
            return False
        return any(name in text.lower() for _, name in self._workbook.names) or any(
            reference.area in self._candidate_cells
            for sheet in self._workbook.sheets
            for reference in find_references(sheet, text, formula.area.sheet)
        )

    def _find_count_source(
        self, operand: CountOperand, formula: Formula
    ) -> Area | DefinedName | None:
        """Return the constant cell or the name that `operand` reads, if it equals the row count."""
        node = operand.node
        if isinstance(node, syntax_tree.Name) and node.name.lower() in self._candidate_names:
            return self._candidate_names[node.name.lower()]
        area = self._use_classifier.resolve_area(node, formula.area)
        if area and area in self._candidate_cells:
            return None if self._workbook.sheets[area.sheet].find_formula(area.first_cell) else area
        return None

    def _is_count_holder(
        self, count_source: Area | DefinedName, uses: list[tuple[CountOperand, Formula]]
    ) -> bool:
        """Decide by the label of `holder`, or else by its `uses`. Raises if they are ambiguous."""
        if isinstance(count_source, Area):
            label = find_label(self._workbook, count_source.first_cell)
            location, remedy = str(count_source), f"write it as a formula, ={self._row_count}"
        else:
            label = count_source.name
            location, remedy = f"the name {count_source.name}", f"write it as ={self._row_count}+0"
        if _COUNT_LABEL.fullmatch(label):
            return True
        if isinstance(count_source, Area) and any(map(count_source.intersect, self._settings)):
            return False
        classifications = [self._classify_value(self._row_count, operand) for operand, _ in uses]
        suspect_formulas = [
            formula
            for (_, formula), classification in zip(uses, classifications, strict=True)
            if classification != _Classification.NOT_COUNT
        ]
        # Any other label, like any other use, suggests that the number has another meaning.
        if suspect_formulas and (label or set(classifications) != {_Classification.COUNT}):
            cell = suspect_formulas[0].area.first_cell
            subject = f"{cell} uses {location}, where {self._row_count} is typed"
            raise self._build_ambiguity_error(subject, remedy)
        return bool(suspect_formulas)

    def _update_literals(
        self, formula: Formula, operands: list[CountOperand], count_change: int
    ) -> tuple[str, list[int]]:
        """Add `count_change` to each count in `formula`. Returns the text and the old counts."""
        literals = [
            (operand.node.value, operand)
            for operand in operands
            if isinstance(operand.node, syntax_tree.Constant)
            and isinstance(operand.node.value, float)
        ]
        text, old_counts = formula.text, set()
        spans = _find_number_spans(text)
        # Editing from right to left keeps the remaining spans valid.
        for (value, operand), (start, end) in reversed(list(zip(literals, spans, strict=False))):
            classification = self._classify_value(value, operand)
            if classification == _Classification.AMBIGUOUS:
                raise self._build_ambiguity_error(
                    f"The formula in {formula.area.first_cell} has the number {value:g}",
                    f"put ={value:g} in another cell and refer to that",
                )
            if classification == _Classification.COUNT:
                text = f"{text[:start]}{int(value) + count_change}{text[end:]}"
                old_counts.add(int(value))

        def update_sequence(match: re.Match[str]) -> str:
            if match[2] != str(self._row_count):
                return match[0]
            old_counts.add(self._row_count)
            return f"{match[1]}{self._row_count + count_change}"

        text = _ROW_SEQUENCE.sub(update_sequence, text)
        return text, sorted(old_counts)

    def _classify_value(self, value: float, operand: CountOperand) -> _Classification:
        """Classify `value`, which is the value of `operand`, by its use."""
        use = operand.use
        counts = {self._row_count, *(area.shape[self._is_horizontal] for area in operand.ranges)}
        if use == CountUse.DIVIDES_TOTAL and value in counts:
            return _Classification.AMBIGUOUS if value in _SCALE_FACTORS else _Classification.COUNT
        if use == CountUse.OTHER or value < _MIN_SUSPECTED_COUNT:
            return _Classification.NOT_COUNT
        if use in (CountUse.SAMPLE_SIZE, CountUse.RANGE_LENGTH) and value in counts:
            return _Classification.COUNT
        if value in self._list_derived_values(operand, counts):
            return _Classification.AMBIGUOUS
        return _Classification.NOT_COUNT

    def _list_derived_values(self, operand: CountOperand, counts: set[int]) -> set[float]:
        """List the values that may have been derived from `counts`, for the use of `operand`."""
        use, row_count = operand.use, self._row_count
        derived = set[float]()
        if use == CountUse.DIVIDES_TOTAL:
            derived.update([2 * row_count], (area.size for area in operand.ranges))
        elif use != CountUse.RANGE_LENGTH:
            derived.add(row_count)
        derived -= _CONVERSION_FACTORS
        if use == CountUse.SAMPLE_SIZE:
            derived.add(row_count / 2)
        if use in (CountUse.DIVIDES_TOTAL, CountUse.DEGREES_OF_FREEDOM):
            variable_count = sum(area.size for area in self._variables)
            for parameter_count in (0, 1, 2, variable_count, variable_count + 1):
                derived.update(
                    count - parameter_count for count in counts if 2 * parameter_count < count
                )
        return derived

    def _build_ambiguity_error(self, subject: str, remedy: str) -> SheetmlError:
        """Build the error for `subject`. `remedy` says how to mark a number that is no count."""
        data_area, cross_axis = self._data_areas[0], not self._is_horizontal
        first_index, _ = data_area.get_span(cross_axis)
        column = data_area.with_span(cross_axis, first_index, first_index)
        function = "COLUMNS" if self._is_horizontal else "ROWS"
        return SheetmlError(
            f"{subject}, which may come from the {self._row_count} rows of the old data.",
            f"If it does, count them with {function}({column.absolute_reference}) instead. "
            f"If not, {remedy}.",
        )


def _find_number_spans(text: str) -> list[tuple[int, int]]:
    """Return the span of each number outside an array constant; none if `text` is invalid."""
    spans, is_in_array = [], False
    try:
        for token in tokenize(text):
            if token[0] in ("{", "}"):
                is_in_array = token[0] == "{"
            if token.lastgroup == "number" and not is_in_array:
                spans.append(token.span("number"))
    except FormulaSyntaxError:
        return []
    return spans
