"""Infer from its formulas whether an objective is to be minimized or maximized.

This is an abstract interpretation of the syntax trees. A deviation, such as a square, is minimized,
and a logarithm is maximized; a negative factor or a division reverses the sense. Subexpressions
that do not depend on the variables are ignored. It needs no values, so errors do not hinder it.
"""

from collections.abc import Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from sheetml.engine import Block, Calculator
from sheetml.formula.syntax_tree import Call, Constant, Expression, OperatorChain, UnaryOperation
from sheetml.grid import Area, Scalar
from sheetml.optimize import Problem, Sense
from sheetml.workflows.suggestion.shared_constants import list_value_operands, resolve_area

# The number of references that are followed from the objective.
_MAX_DEPTH = 10
_SQUARE = Constant(2.0)
_LOGARITHMS = frozenset(("LN", "LOG", "LOG10"))
# These are increasing in their arguments, so they have the form of the dominant one.
_INCREASING_FUNCTIONS = {
    *("SUM", "SUMIF", "SUMIFS", "AVERAGE", "AVERAGEIF", "AVERAGEIFS", "SUBTOTAL", "AGGREGATE"),
    *("MEDIAN", "MAX", "MIN", "SQRT", "ROUND", "IF", "IFS", "IFERROR", "IFNA", "CHOOSE", "LET"),
}


class FormKind(IntEnum):
    """In ascending order of dominance: a sum has the sense of its term with the highest kind."""

    RATIO = auto()  # Also a correlation.
    PRODUCT = auto()
    LOGARITHM = auto()
    CONVEX = auto()  # A power or a reciprocal.
    EXPONENTIAL = auto()
    EXPONENTIAL_SUM = auto()
    DEVIATION = auto()


class Form(NamedTuple):
    """`has_logarithm` marks a log-likelihood or, if it `is_minimized`, its negative."""

    kind: FormKind
    is_minimized: bool
    has_logarithm: bool = False

    @property
    def sense(self) -> Sense:
        return "minimize" if self.is_minimized else "maximize"

    @property
    def is_fit_criterion(self) -> bool:
        return self.has_logarithm or self.kind in (FormKind.DEVIATION, FormKind.PRODUCT)

    def negate(self) -> Form:
        return self._replace(is_minimized=not self.is_minimized)


_DEVIATION = Form(FormKind.DEVIATION, is_minimized=True)
_CONVEX = Form(FormKind.CONVEX, is_minimized=True)
_RATIO = Form(FormKind.RATIO, is_minimized=False)
_FORMS_BY_FUNCTION = {
    **dict.fromkeys(("ABS", "STEYX", "SUMSQ", "SUMXMY2"), _DEVIATION),
    **dict.fromkeys(("CORREL", "PEARSON", "RSQ"), _RATIO),
    "EXP": Form(FormKind.EXPONENTIAL, is_minimized=True),
    "PRODUCT": Form(FormKind.PRODUCT, is_minimized=False),
}
# R², the standard error of the estimate and the residual sum of squares.
_FORMS_BY_LINEST_INDEX: dict[tuple[Scalar, Scalar], Form] = {
    (3.0, 1.0): _RATIO,
    (3.0, 2.0): _DEVIATION,
    (5.0, 2.0): _DEVIATION,
}


class FormAnalyzer:
    """Finds the forms of formulas as functions of `variables`."""

    def __init__(self, calculator: Calculator, variables: Sequence[Area]) -> None:
        self._workbook, self._graph = calculator.workbook, calculator.graph
        self._variables = variables
        self.dependent_blocks = self._graph.find_dependents(variables)
        self._forms: dict[Area, Form | None] = {}
        self._depth = 0

    def find_form(self, area: Area) -> Form | None:
        """Find the form of the largest block in `area` that depends on the variables."""
        if area not in self._forms and self._depth < _MAX_DEPTH:
            # This entry ends the recursion of a recurrence.
            self._forms[area] = None
            blocks = filter(self.dependent_blocks.__contains__, self._graph.find_blocks_in(area))
            block = max(blocks, key=lambda block: block.area.size, default=None)
            if block and block.tree is not None:
                self._depth += 1
                self._forms[area] = self._analyze(block.tree, _get_formula_cells(block, area))
                self._depth -= 1
        return self._forms.get(area)

    def is_variable(self, area: Area) -> bool:
        """Test whether `area` holds a variable, or a formula that depends on one."""
        blocks = self._graph.find_blocks_in(area)
        has_dependent = not self.dependent_blocks.isdisjoint(blocks)
        return has_dependent or any(map(area.intersect, self._variables))

    def _depends_on_variables(self, node: Expression, cells: Area) -> bool:
        if area := resolve_area(self._workbook, node, cells):
            return self.is_variable(area)
        return any(self._depends_on_variables(child, cells) for child in list_value_operands(node))

    def _analyze(self, node: Expression, cells: Area) -> Form | None:
        if area := resolve_area(self._workbook, node, cells):
            return self.find_form(area)
        if not self._depends_on_variables(node, cells):
            return None
        match node:
            case UnaryOperation(operator, operand):
                form = self._analyze(operand, cells)
                return form.negate() if form and operator == "-" else form
            case OperatorChain(("+" | "-", *_) as operators, operands):
                return self._analyze_sum(operands, ("+", *operators), cells)
            case OperatorChain(("*" | "/", *_) as operators, operands):
                return self._analyze_product(operands, ("*", *operators), cells)
            case OperatorChain(("^",), (base, exponent)) | Call("POWER", (base, exponent)):
                if exponent == _SQUARE:
                    return _DEVIATION
                return self._analyze(base, cells) if exponent == Constant(0.5) else _CONVEX
            case Call("INDEX", (Call("LINEST", _), Constant(row), Constant(column))):
                return _FORMS_BY_LINEST_INDEX.get((row, column))
            case Call("SUMPRODUCT", arguments):
                return self._analyze_product(arguments, "*" * len(arguments), cells)
            case Call(name, (argument, *_)) if name in _LOGARITHMS:
                return self._analyze_logarithm(argument, cells)
            case Call(name, _) if name in _INCREASING_FUNCTIONS:
                terms = list_value_operands(node)
                return self._analyze_sum(terms, "+" * len(terms), cells)
            case Call(name, _):
                return _FORMS_BY_FUNCTION.get(name)
        return None

    def _analyze_sum(
        self, terms: Sequence[Expression], operators: Sequence[str], cells: Area
    ) -> Form | None:
        forms = [
            form.negate() if operator == "-" else form
            for term, operator in zip(terms, operators, strict=True)
            if (form := self._analyze(term, cells))
        ]
        if not forms:
            return None
        dominant = max(forms, key=lambda form: form.kind)
        kind = FormKind.EXPONENTIAL_SUM if dominant.kind is FormKind.EXPONENTIAL else dominant.kind
        return Form(kind, dominant.is_minimized, any(form.has_logarithm for form in forms))

    def _analyze_product(
        self, factors: Sequence[Expression], operators: Sequence[str], cells: Area
    ) -> Form | None:
        multipliers: list[Expression] = []
        divisors: list[Expression] = []
        negative_count = 0
        for factor, operator in zip(factors, operators, strict=True):
            is_negative, operand = _split_sign(factor)
            negative_count += is_negative
            if self._depends_on_variables(operand, cells):
                (divisors if operator == "/" else multipliers).append(operand)
        forms = [self._analyze(factor, cells) for factor in multipliers]
        deviation = next((form for form in forms if form and form.kind is FormKind.DEVIATION), None)
        form: Form | None
        if len(multipliers) == 1 and not divisors:
            form = forms[0]
        elif len(set(multipliers)) < len(multipliers):
            form = _DEVIATION
        elif deviation:
            # A quotient of two totals is a separation ratio; within a row, the divisor is a weight.
            is_quotient_of_totals = cells.size == 1 and any(
                resolve_area(self._workbook, divisor, cells)
                and self._analyze(divisor, cells) == _DEVIATION
                for divisor in divisors
            )
            form = _RATIO if is_quotient_of_totals else deviation
        else:
            form = None if multipliers else _CONVEX
        return form.negate() if form and negative_count % 2 else form

    def _analyze_logarithm(self, argument: Expression, cells: Area) -> Form:
        """LN(1+EXP(z)), the log of a deviation and a deviance's LN(y/mean) are losses."""
        form = self._analyze(argument, cells)
        is_loss = form is not None and (
            form.is_minimized and form.kind in (FormKind.EXPONENTIAL_SUM, FormKind.DEVIATION)
        )
        match argument:
            case OperatorChain(("/",), (dividend, _)) if not isinstance(dividend, Constant):
                is_loss |= not self._depends_on_variables(dividend, cells)
        return Form(FormKind.LOGARITHM, is_loss, has_logarithm=True)


def _get_formula_cells(block: Block, area: Area) -> Area:
    """Get the cells of `area` from which the relative references of `block` are resolved."""
    return (
        (block.area.intersect(area) or block.area) if block.is_fill else block.area.first_cell.area
    )


def _split_sign(node: Expression) -> tuple[bool, Expression]:
    """Return whether `node` has a negative sign, and the node without signs and parentheses."""
    is_negative = False
    while isinstance(node, UnaryOperation):
        is_negative ^= node.operator == "-"
        node = node.operand
    match node:
        case OperatorChain(("*" | "/", *_), (first, *others)):
            has_negative_factor, first = _split_sign(first)
            return is_negative ^ has_negative_factor, node._replace(operands=(first, *others))
    return is_negative, node


def list_sense_warnings(calculator: Calculator, problem: Problem) -> list[str]:
    """Warn if `problem` minimizes a log-likelihood, or maximizes its negative."""
    if problem.objective is None or problem.sense == "reach":
        return []
    analyzer = FormAnalyzer(calculator, problem.variables)
    # A likelihood has more rows than variables.
    variable_count = sum(area.size for area in problem.variables)
    if all(block.area.size <= variable_count for block in analyzer.dependent_blocks):
        return []
    form = analyzer.find_form(problem.objective.area)
    if form is None or not form.has_logarithm or form.sense == problem.sense:
        return []
    description = "a negative log-likelihood" if form.is_minimized else "a log-likelihood"
    return [
        f"{problem.objective} looks like {description}, so to {problem.sense} it seeks the worst "
        f"fit. For the best fit, {form.sense} it with --{form.sense}."
    ]
