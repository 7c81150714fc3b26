"""Write a model's row formulas as equations, with headers for columns and fitted values."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from sheetml.audit.cell_references import get_last_cell
from sheetml.audit.explanation.formula_labeler import FormulaLabeler
from sheetml.audit.explanation.outline import LabeledFormula
from sheetml.engine import Block
from sheetml.engine.evaluator import evaluate_fill
from sheetml.formatting import format_list
from sheetml.formula import syntax_tree
from sheetml.formula.printer import format_formula, format_literal
from sheetml.formula.syntax_tree import Expression
from sheetml.grid import Area, Kind, Scalar, Values, format_column
from sheetml.layout.data_columns import find_header, is_range_hidden
from sheetml.layout.hidden_cells import erase_hidden_text, get_hidden_mask
from sheetml.modeling.role_names import ROLES_SHEET
from sheetml.optimize import Problem
from sheetml.prediction.row_formula import (
    ClassifiedReference,
    FixedReference,
    GroupReference,
    RowFormula,
    RowReference,
    replace_nodes,
)
from sheetml.prediction.row_model import RowModel
from sheetml.render.number_styles import format_rounded
from sheetml.stats.evaluation.predictions import are_filled

_MAX_EQUATION_COUNT = 4
_MAX_TERM_COUNT = 12
_MAX_ARRAY_SIZE = 6
_MAX_EQUATION_LENGTH = 400
_MAX_LISTED_COLUMNS = 3
_ELLIPSIS = "…"
_TIMES = " × "
_OPERATOR_TEXTS = {"*": _TIMES, "^": "^", ":": ":", ",": ",", " ": " "}
# A header such as Age or P(1) is unambiguous in an equation. Any other gets square brackets.
_PLAIN_HEADER = re.compile(r"[^\d\s\-+*/^&=<>,()][^\s\-+*/^&=<>,()]*(\([^\-+*/^()]*\))?")
_BOOLEAN_FACTORS = {"TRUE": "1", "FALSE": "0"}
# These use the position of a reference, and not its values.
_POSITIONAL_FUNCTIONS = frozenset(["ROW", "ROWS", "COLUMN", "COLUMNS", "OFFSET"])
# A branch of an IF stands for the IF if it has all its values to this tolerance.
_BRANCH_TOLERANCE = 1e-9


class _Term(NamedTuple):
    """An addend, whose sign is separate so that a sum reads "a - b" and not "a + -b"."""

    text: str
    is_negative: bool = False


class ColumnNames:
    """Names the columns of a model by their visible headers, or else by their positions.

    The columns in `standardized_area` repeat their inputs' headers, and so are written z(header).
    """

    def __init__(self, model: RowModel, standardized_area: Area | None) -> None:
        self.model = model
        self.standardized_area = standardized_area
        self._visible_workbook = erase_hidden_text(model.calculator.workbook)
        self._labeler = FormulaLabeler(model.calculator, model.variables, exclude_hidden=True)

    def get_name(self, column: Area) -> str:
        is_horizontal = self.model.is_horizontal
        header = find_header(self._visible_workbook, column, is_horizontal)
        # The labeler is slower, but finds a header beyond a series' blank start-up rows.
        if header := header or self._labeler.get_header(get_last_cell(column)):
            return header
        if column == self.model.outcome.prediction:
            return "Prediction"
        return f"Row {column.top}" if is_horizontal else f"Column {format_column(column.left)}"

    def format_operand(self, column: Area) -> str:
        name = self.get_name(column)
        if self.standardized_area and column.intersect(self.standardized_area):
            return f"z({name})"
        return name if _PLAIN_HEADER.fullmatch(name) else f"[{name}]"


def format_equations(model: RowModel, names: ColumnNames) -> list[str]:
    """Format the equation of the model's score, and then those of the fitted columns it reads.

    Nothing is quoted from a hidden cell.
    """
    equations = _take_equations(_iter_row_equations(model, names))
    if names.standardized_area and equations:
        equations.append("z(x) = (x - mean) / standard deviation, both of the training rows")
    return equations


def _iter_row_equations(model: RowModel, names: ColumnNames) -> Iterator[str]:
    calculator = model.calculator
    # Columns that one formula is filled across share an equation.
    columns_by_block: dict[Block, list[Area]] = {}
    for column in model.sort_columns(model.formulas.keys() & model.required_columns):
        for block in calculator.graph.find_blocks_in(get_last_cell(column).area):
            columns_by_block.setdefault(block, []).append(column)
    queue = [model.outcome.score]
    for column in queue:
        blocks = calculator.graph.find_blocks_in(get_last_cell(column).area)
        columns = columns_by_block.pop(blocks[0], []) if blocks else []
        if column not in columns or not model.depends_on_variables(column):
            continue
        # The first of several classes is often the reference, whose coefficients are all 0.
        formula = model.formulas[column if column == queue[0] else columns[-1]]
        if any(is_range_hidden(calculator.workbook, area) for area in formula.columns):
            continue
        equation = _shorten(_EquationFormatter(model, names, formula).format_equation())
        if others := [names.format_operand(area) for area in columns if area != formula.columns[0]]:
            equation += f", and likewise {format_list(others, _MAX_LISTED_COLUMNS)}"
        yield equation
        queue += formula.iter_precedents()


def format_symbolic_equations(labeler: FormulaLabeler, problem: Problem) -> list[str]:
    """Format the objective and its fitted precedents with labels, for a fit without a row model."""
    return _take_equations(_iter_symbolic_equations(labeler, problem))


def _iter_symbolic_equations(labeler: FormulaLabeler, problem: Problem) -> Iterator[str]:
    graph = labeler.calculator.graph
    fitted_blocks = graph.find_dependents(problem.areas)
    queue = list(graph.find_blocks_in(problem.objective.area)) if problem.objective else []
    for block in queue:
        if labeler.is_excluded(block.area.first_cell):
            continue
        formula = LabeledFormula.from_block(labeler, block)
        yield _shorten(f"{formula.name or formula.area.address} = {formula.in_words}")
        precedents = fitted_blocks.intersection(graph.get_direct_precedents(block)) - set(queue)
        queue += sorted(precedents, key=lambda precedent: (-precedent.area.size, precedent.area))


def _take_equations(equations: Iterator[str]) -> list[str]:
    leading_equations = list(islice(equations, _MAX_EQUATION_COUNT))
    if next(equations, None):
        leading_equations[-1] += f"; {_ELLIPSIS}"
    return leading_equations


def _shorten(equation: str) -> str:
    if len(equation) <= _MAX_EQUATION_LENGTH:
        return equation
    return f"{equation[:_MAX_EQUATION_LENGTH].rsplit(' ', 1)[0]} {_ELLIPSIS}"


class _EquationFormatter:
    """Formats one row formula, as it reads in its first column."""

    def __init__(self, model: RowModel, names: ColumnNames, formula: RowFormula) -> None:
        self.model, self.names, self.formula = model, names, formula
        self.workbook = model.calculator.workbook

    def format_equation(self) -> str:
        tree = self.formula.tree
        # A hand-built formula stays as it was typed, as any IF may be a part of the model.
        if self.workbook.find_sheet(ROLES_SHEET):
            tree = replace_nodes(tree, self._select_branch)
        text = self._format_expression(tree)
        return f"{self.names.format_operand(self.formula.columns[0])} = {text}"

    def _select_branch(self, node: Expression) -> Expression | None:
        """Reduce an IF to the branch that gives its value in every training row, if one does.

        That removes a template's tests of settings, its guards against overflow, and the rule for
        a series' test rows. An IF that tests the data is kept.
        """
        match node:
            case syntax_tree.Call("IF", (condition, true_branch, false_branch)):
                columns = self._list_row_columns(condition)
            case _:
                return None
        if not all(map(self.model.depends_on_variables, columns)):
            return None
        expected = self._evaluate_training_rows(node)
        for branch in (true_branch, false_branch):
            # A classifier that predicts one class for all rows still has its decision rule.
            is_class = bool(columns) and not self._list_row_columns(branch)
            if not is_class and _are_close(self._evaluate_training_rows(branch), expected):
                return _keep_precedence(replace_nodes(branch, self._select_branch))
        return None

    def _list_row_columns(self, node: Expression) -> list[Area]:
        references = map(self.formula.references.get, syntax_tree.walk(node))
        return [item.columns[0] for item in references if isinstance(item, RowReference)]

    def _evaluate_training_rows(self, node: Expression) -> Values:
        calculator, observed = self.model.calculator, self.model.outcome.observed
        with np.errstate(all="ignore"):
            values = evaluate_fill(calculator.store, node, self.formula.columns[0]).reshape(-1)
        is_training = self.model.is_training
        if observed is not None and observed in self.model.inputs:
            # The rows of a forecast follow those that have observations.
            is_training = is_training & are_filled(self.model.read_column(observed))
        return values[is_training] if is_training.size == values.size else values

    def _format_expression(self, node: Expression) -> str:
        return _join_terms(list(self._iter_terms(node)))

    def _iter_terms(self, node: Expression) -> Iterator[_Term]:
        match node:
            case syntax_tree.OperatorChain(("+" | "-", *_) as operators, operands):
                for operator, operand in zip(("+", *operators), operands, strict=True):
                    for text, is_negative in self._iter_terms(operand):
                        yield _Term(text, is_negative != (operator == "-"))
            case syntax_tree.OperatorChain(("*" | "/", *_) as operators, operands):
                yield _multiply(list(map(self._format_factor, operands)), operators)
            case _:
                yield from self._expand_sum_product(node) or [self._format_factor(node)]

    def _expand_sum_product(self, node: Expression) -> list[_Term]:
        """Expand a SUMPRODUCT of ranges into its products. Return [] for any other node."""
        if not (isinstance(node, syntax_tree.Call) and node.name == "SUMPRODUCT"):
            return []
        operands = node.arguments
        match operands:
            case (syntax_tree.OperatorChain(operators, factors),) if set(operators) == {"*"}:
                operands = factors
        vectors = list(map(self._list_elements, operands))
        shapes = {self._get_shape(operand) for operand in operands}
        if len(shapes) != 1 or not all(vectors):
            return []
        # The coefficients come first, as in 0.5 × Age.
        order = sorted(range(len(operands)), key=lambda index: self._is_row_data(operands[index]))
        return [
            _multiply([factors[index] for index in order], ("*",) * (len(order) - 1))
            for factors in zip(*vectors, strict=True)
        ]

    def _resolve_reference(self, node: Expression) -> ClassifiedReference | None:
        """Classify a reference, or an INDEX that selects the same fixed cells for every row."""
        if not (isinstance(node, syntax_tree.Call) and node.name == "INDEX"):
            return self.formula.references.get(node)
        source, *indices = node.arguments
        reference, numbers = (
            self.formula.references.get(source),
            list(map(self._read_index, indices)),
        )
        if not isinstance(reference, FixedReference) or len(numbers) not in (1, 2):
            return None
        area = reference.area
        if len(numbers) == 1 and min(area.shape) > 1:
            return None
        if len(numbers) == 1:
            numbers = [0, *numbers] if area.shape[0] == 1 else [*numbers, 0]
        for is_horizontal, number in zip((False, True), numbers, strict=True):
            if number is None or not 0 <= number <= area.shape[is_horizontal]:
                return None
            if number:
                position = area.get_span(is_horizontal)[0] + number - 1
                area = area.with_span(is_horizontal, position, position)
        return FixedReference(area, area)

    def _read_index(self, node: Expression) -> int | None:
        value = node.value if isinstance(node, syntax_tree.Constant) else None
        reference = self.formula.references.get(node)
        if isinstance(reference, FixedReference) and reference.area.size == 1:
            value = self.workbook.read(reference.area).item()
        return int(value) if isinstance(value, float) else None

    def _is_row_data(self, node: Expression) -> bool:
        return isinstance(self.formula.references.get(node), RowReference)

    def _get_shape(self, node: Expression) -> tuple[int, int] | None:
        match self._resolve_reference(node):
            case FixedReference(area):
                return area.shape
            case RowReference(width=width):
                return (width, 1) if self.model.is_horizontal else (1, width)
        return None

    def _list_elements(self, node: Expression) -> list[_Term]:
        """List the cells of a reference to one data row or to visible constants, else []."""
        match self._resolve_reference(node):
            case FixedReference(area) if area.size <= max(_MAX_ARRAY_SIZE, self._max_row_width):
                is_fitted = any(area.intersect(item) == area for item in self.model.variables)
                if is_fitted or not get_hidden_mask(self.workbook, area).any():
                    return list(map(_format_value, self.workbook.read(area).to_scalars()))
            case RowReference(columns, width, min_lag, max_lag, False) if min_lag == max_lag:
                suffix = f"[t-{min_lag}]" if min_lag else ""
                return [_Term(self.names.format_operand(area) + suffix) for area in columns[:width]]
        return []

    @property
    def _max_row_width(self) -> int:
        return max((reference.width for reference in self.formula.row_references), default=0)

    def _format_factor(self, node: Expression) -> _Term:
        if (reference := self._resolve_reference(node)) is not None:
            return self._format_reference(node, reference)
        match node:
            case syntax_tree.UnaryOperation("-" | "+" as sign, operand):
                text, is_negative = self._format_factor(operand)
                return _Term(text, is_negative != (sign == "-"))
            case syntax_tree.UnaryOperation("(", operand):
                return _Term(f"({self._format_expression(operand)})")
            case syntax_tree.UnaryOperation("%", operand):
                return _Term(f"{self._format_operand(operand)}%")
            case syntax_tree.UnaryOperation(_, operand):
                return self._format_factor(operand)
            case syntax_tree.Call(name, arguments) if name not in _POSITIONAL_FUNCTIONS:
                if terms := self._expand_sum_product(node):
                    return terms[0] if len(terms) == 1 else _Term(f"({_join_terms(terms)})")
                return _Term(f"{name}({', '.join(map(self._format_expression, arguments))})")
            case syntax_tree.OperatorChain(("+" | "-" | "*" | "/", *_)):
                # Only a selected branch is a sum or a product here, in place of its IF.
                return _Term(f"({self._format_expression(node)})")
            case syntax_tree.OperatorChain(operators, (first, *others)):
                format_part = self._format_operand if "^" in operators else self._format_expression
                parts = (
                    _OPERATOR_TEXTS.get(operator, f" {operator} ") + format_part(operand)
                    for operator, operand in zip(operators, others, strict=True)
                )
                return _Term(format_part(first) + "".join(parts))
        return _Term(format_formula(node, *self.formula.columns[0].first_cell[1:]))

    def _format_operand(self, node: Expression) -> str:
        """Format the operand of a power or a percentage, in parentheses if it is negative."""
        text, is_negative = self._format_factor(node)
        return f"(-{text})" if is_negative else text

    def _format_reference(self, node: Expression, reference: ClassifiedReference) -> _Term:
        elements = self._list_elements(node)
        if len(elements) == 1:
            return elements[0]
        if 1 < len(elements) <= _MAX_ARRAY_SIZE:
            return _Term(f"{{{', '.join(_join_terms([element]) for element in elements)}}}")
        match reference:
            case FixedReference(area):
                return _Term(area.address if area.sheet == self._sheet_name else str(area))
            case GroupReference(columns):
                return _Term(f"{self._format_span(columns)}[all rows]")
            case RowReference(columns, width, min_lag, max_lag, is_cumulative):
                first_row = "1" if is_cumulative else f"t-{max_lag}"
                last_row = f"t-{min_lag}" if min_lag else "t"
                suffix = f"[{first_row} {_ELLIPSIS} {last_row}]" if max_lag else ""
                return _Term(self._format_span(columns[:width]) + suffix)

    @property
    def _sheet_name(self) -> str:
        return self.formula.columns[0].sheet

    def _format_span(self, columns: Sequence[Area]) -> str:
        first_name, last_name = map(self.names.format_operand, (columns[0], columns[-1]))
        return first_name if len(columns) == 1 else f"{{{first_name}, {_ELLIPSIS}, {last_name}}}"


def _keep_precedence(branch: Expression) -> Expression:
    """Parenthesize a `branch` that replaces an IF, unless `_format_factor` does so where needed."""
    if isinstance(branch, syntax_tree.OperatorChain) and branch.operators[0] not in tuple("+-*/"):
        return syntax_tree.UnaryOperation("(", branch)
    return branch


def _are_close(actual: Values, expected: Values) -> bool:
    if (expected.dense_kinds >= Kind.ERROR).any():
        return False
    if actual.texts is not None or expected.texts is not None:
        return not actual.find_differences(expected).any()
    return bool(np.allclose(actual.numbers, expected.numbers, _BRANCH_TOLERANCE, _BRANCH_TOLERANCE))


def _format_value(value: Scalar) -> _Term:
    if isinstance(value, float):
        text = format_rounded(abs(value))
        # Only a factor of exactly 1 may be omitted from a product.
        return _Term("1.000" if text == "1" and abs(value) != 1 else text, value < 0)
    return _Term("0" if value is None else format_literal(value))


def _multiply(factors: Sequence[_Term], operators: Sequence[str]) -> _Term:
    """Combine `factors` by `operators`, which are * or /, omitting multiplications by 1."""
    # A switch, such as whether there is an intercept, counts as a number in a product.
    text, *others = (_BOOLEAN_FACTORS.get(factor.text, factor.text) for factor in factors)
    for operator, factor in zip(operators, others, strict=True):
        if operator == "*" and text == "1":
            text = factor
        elif factor != "1":
            text += f"{_TIMES if operator == '*' else ' / '}{factor}"
    return _Term(text, sum(factor.is_negative for factor in factors) % 2 == 1)


def _join_terms(terms: Sequence[_Term]) -> str:
    first, *others = terms[:_MAX_TERM_COUNT]
    text = ("-" if first.is_negative else "") + first.text
    text += "".join(f" {'-' if term.is_negative else '+'} {term.text}" for term in others)
    if omitted_count := len(terms[_MAX_TERM_COUNT:]):
        text += f" + {_ELLIPSIS} ({omitted_count:,} more)"
    return text
