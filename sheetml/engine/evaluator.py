"""The formula evaluator: a tree-walking interpreter, vectorized over the cells of a block.

Intermediate values have four axes: the rows and columns of the block, and then the rows and columns
of each cell's array. An axis of length 1 is broadcast.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from sheetml.autodiff.trace import active_trace
from sheetml.engine.references import (
    REFERENCE_OPERATORS,
    apply_reference_operator,
    resolve_name,
    resolve_reference,
    resolve_table_reference,
)
from sheetml.engine.single_cell.instructions import OperandUse, Operation, parse_slot_index
from sheetml.engine.workbook_features.external_links import (
    check_closed_references,
    resolve_external,
)
from sheetml.formula import FormulaSyntaxError, parse_formula, syntax_tree
from sheetml.formula.syntax_tree import Expression
from sheetml.functions import (
    ExcelFunction,
    FormulaValue,
    Range,
    SingleCellRange,
    SplitBlockError,
    UnsupportedError,
    find_function,
    operators,
)
from sheetml.functions.calendar.serial_dates import uses_1904
from sheetml.functions.cell_source import CellSource
from sheetml.functions.closures import Closure, LambdaArgument
from sheetml.functions.context import DeclaredName
from sheetml.functions.literal_calls import call_in_literal_trace
from sheetml.functions.parameters import EvaluationMode, Parameter
from sheetml.functions.partial_reads import collect_blocked
from sheetml.functions.ranges import dereference
from sheetml.functions.results import (
    apply_errors,
    make_error,
    make_scalar,
    replace_blanks_with_zero,
    resize_array,
)
from sheetml.grid import Area, Formula, Kind, Values

# Excel's limit for one call.
MAX_ARGUMENT_COUNT = 255
# The area of a batch of single-cell formulas, which have no common position.
_NO_AREA = Area("", 1, 1, 1, 1)
_OMITTED = syntax_tree.Constant(None)
_ARRAY_MODES = (EvaluationMode.ARRAY, EvaluationMode.SHAPE)
# The file format's prefixes for the names that LET and LAMBDA declare, for optional parameters, and
# for built-in functions that are passed as arguments.
_VARIABLE_PREFIX = "_xlpm."
_OPTIONAL_PREFIX = "_xlop."
_FUNCTION_PREFIX = "_xleta."


def evaluate_fill(
    source: CellSource, formula: Expression, area: Area, slots: Sequence[FormulaValue] = ()
) -> Values:
    """Evaluate `formula` filled over `area`. If it is a skeleton, `slots` has its literals."""
    try:
        values = _Evaluator(source, formula, area, area, False, False, slots).evaluate_root()
        if values.shape[2:] != (1, 1):
            values = values[:, :, :1, :1]
    except SplitBlockError as split:
        if area.shape[split.axis] <= split.length:
            raise UnsupportedError("a calculation too large to hold") from None
        strips = split_area(area, split.axis, split.length)
        return Values.concatenate(
            [evaluate_fill(source, formula, strip) for strip in strips], split.axis
        )
    return values.reshape(*values.shape[:2]).broadcast_to(area.shape)


def evaluate_operation(
    source: CellSource, operation: Operation, slots: Sequence[FormulaValue]
) -> Values:
    """Evaluate `operation` for a batch of formulas, which lie along the first axis of `slots`.

    Raise SplitBlockError unless the result is one scalar for each formula.
    """
    evaluator = _Evaluator(source, operation.template, _NO_AREA, _NO_AREA, False, False, slots)
    uses_1904.set(source.workbook.date1904)
    if operation.is_final_sum:
        values = evaluator.evaluate_root()
    else:
        as_reference = operation.result_use is not OperandUse.VALUE
        result = evaluator.evaluate(operation.template, as_reference)
        values = evaluator.dereference(result)
        # The consumer would treat a referenced non-number differently from its value.
        if result is not values and as_reference and values.kinds is not None:
            raise SplitBlockError(0)
    if values.shape[1:] != (1, 1, 1):
        raise SplitBlockError(0)
    return values


def evaluate_array(
    source: CellSource, formula: Expression, area: Area, fit_to_area: bool = True
) -> Values:
    """Evaluate the array formula in `area`. With `fit_to_area`, the result has its shape."""
    values = _Evaluator(source, formula, area.first_cell.area, area, True, True).evaluate_root()
    if not fit_to_area:
        return values[0, 0]
    return resize_array(values, *area.shape)[0, 0].broadcast_to(area.shape)


def split_area(area: Area, axis: int, length: int = 1) -> list[Area]:
    """Split `area` into strips of at most `length` rows (`axis` 0) or columns (`axis` 1)."""
    if axis == 0:
        tops = range(area.top, area.bottom + 1, length)
        return [area._replace(top=top, bottom=min(area.bottom, top + length - 1)) for top in tops]
    lefts = range(area.left, area.right + 1, length)
    return [area._replace(left=left, right=min(area.right, left + length - 1)) for left in lefts]


@dataclass(eq=False, repr=False, slots=True)
class _Evaluator:
    """The state of one formula's evaluation. It is the `EvaluationContext` of its functions."""

    source: CellSource
    formula: Expression
    # The cells along the block axes; for an array formula, only its first cell.
    area: Area
    # All cells that the formula fills.
    filled_area: Area
    is_array_formula: bool
    # Whether a range stands for all its cells, as opposed to its implicit intersection.
    is_array_mode: bool
    # The values of the slots, if `formula` is the template of a skeleton.
    slots: Sequence[FormulaValue] = ()
    # The definitions of the names that are being expanded, to detect a cycle among them.
    enclosing_definitions: tuple[Expression, ...] = ()
    # The names that LET and LAMBDA have bound. None is an omitted argument.
    variables: Mapping[str, FormulaValue | None] = field(default_factory=dict)
    # The number of calls of each volatile function, by its node's index. The latest call is last.
    volatile_call_counts: dict[int, int] = field(default_factory=dict)

    @property
    def caller(self) -> Range:
        if self.filled_area != self.area:
            return Range.from_area(self.source, self.filled_area)
        return SingleCellRange(self.source, self.area)

    def resolve_reference(self, text: str) -> FormulaValue:
        try:
            node = parse_formula(text, self.area.top, self.area.left)
        except FormulaSyntaxError:
            return make_error(Kind.REF)
        if isinstance(node, syntax_tree.ExternalReference):
            raise UnsupportedError(
                "INDIRECT on another workbook, which is an error in Excel unless that one is open"
            )
        if not isinstance(
            node, syntax_tree.Reference | syntax_tree.Name | syntax_tree.TableReference
        ):
            return make_error(Kind.REF)
        result = replace(self, area=self.area.first_cell.area).evaluate(node)
        return make_error(Kind.REF) if isinstance(result, Values) else result

    def evaluate_refilled(self, formula: Formula, area: Area) -> Values:
        # Blocked cells cannot be reported, as the axes of `area` are not those of the block.
        with collect_blocked(None):
            tree = parse_formula(formula.text, formula.origin.row, formula.origin.column)
            return evaluate_fill(self.source, tree, area)

    def get_next_call_id(self) -> tuple[int, int]:
        return next(reversed(self.volatile_call_counts.items()))

    def with_array_mode(self, is_array_mode: bool) -> _Evaluator:
        if is_array_mode == self.is_array_mode:
            return self
        return replace(self, is_array_mode=is_array_mode)

    def evaluate_root(self) -> Values:
        """Evaluate the whole formula. A blank result becomes 0."""
        formula = self.formula
        uses_1904.set(self.source.workbook.date1904)
        if isinstance(formula, syntax_tree.OperatorChain) and formula.operators[0] in ("+", "-"):
            return self._evaluate_chain(formula, flush_cancellation=self.source.rounds_as_excel)
        return replace_blanks_with_zero(self.evaluate_values(formula))

    def evaluate_values(self, node: Expression) -> Values:
        return self.dereference(self.evaluate(node, as_reference=False))

    def dereference(self, result: FormulaValue) -> Values:
        """Read the values of `result`, by implicit intersection unless in array mode."""
        if isinstance(result, Range) and not self.is_array_mode and not result.is_single_cell:
            if self.area is _NO_AREA:
                raise SplitBlockError(0)
            return result.intersect_implicitly(self.area).read_values()
        return dereference(result)

    def evaluate(self, node: Expression, as_reference: bool = True) -> FormulaValue:
        """Evaluate `node`. Without `as_reference`, the caller needs only the values."""
        if isinstance(node, syntax_tree.Reference):
            return resolve_reference(self.source, node, self.area)
        if isinstance(node, syntax_tree.Name):
            if self.slots:
                return self.slots[parse_slot_index(node.name)]
            return self._evaluate_name(node)
        if isinstance(node, syntax_tree.Constant):
            return make_scalar(node.value)
        if isinstance(node, syntax_tree.Call):
            return self._evaluate_call(node, as_reference)
        if isinstance(node, syntax_tree.OperatorChain):
            if node.operators[0] not in REFERENCE_OPERATORS:
                return self._evaluate_chain(node)
            result = self.evaluate(node.operands[0])
            for operand in node.operands[1:]:
                result = apply_reference_operator(node.operators[0], result, self.evaluate(operand))
            return result
        if isinstance(node, syntax_tree.UnaryOperation):
            return self._evaluate_unary(node, as_reference)
        if isinstance(node, syntax_tree.TableReference):
            return self.evaluate(resolve_table_reference(self.source.workbook, node, self.area))
        if isinstance(node, syntax_tree.ArrayConstant):
            elements = Values.from_scalars(element for row in node.rows for element in row)
            return elements.reshape(1, 1, len(node.rows), -1)
        return resolve_external(self.source.workbook, node, self.area)

    def _evaluate_chain(
        self, node: syntax_tree.OperatorChain, flush_cancellation: bool = False
    ) -> Values:
        """Apply the operators from left to right. `flush_cancellation` concerns only the last."""
        result = self.evaluate_values(node.operands[0])
        for index, operator in enumerate(node.operators, 1):
            right = self.evaluate_values(node.operands[index])
            _set_traced_function(operator)
            is_final = flush_cancellation and index == len(node.operators)
            result = operators.apply_binary_operator(operator, result, right, is_final)
        return result

    def _evaluate_unary(self, node: syntax_tree.UnaryOperation, as_reference: bool) -> FormulaValue:
        if node.operator == "(":
            return self.evaluate(node.operand, as_reference)
        if node.operator == "+":
            return self.evaluate_values(node.operand)
        if node.operator == "@":
            operand = self.evaluate(node.operand)
            if isinstance(operand, Range):
                return operand.intersect_implicitly(self.area)
            return dereference(operand)[:, :, :1, :1]
        return operators.apply_unary_operator(node.operator, self.evaluate_values(node.operand))

    def _evaluate_name(self, node: syntax_tree.Name) -> FormulaValue:
        if (variable := _parse_declared_name(node)) and variable.name in self.variables:
            value = self.variables[variable.name]
            return make_scalar(None) if value is None else value
        definition = resolve_name(self.source.workbook, node, self.area.sheet)
        if definition is None:
            if node.name.lower().startswith(_FUNCTION_PREFIX):
                return self._create_builtin_closure(node.name[len(_FUNCTION_PREFIX) :].upper())
            return make_error(Kind.NAME)
        if any(definition is enclosing for enclosing in self.enclosing_definitions):
            raise UnsupportedError(f"the name {node.name}, which is defined by itself")
        # A LAMBDA may refer to its own name, as its body is evaluated only when it is called.
        is_lambda = isinstance(definition, syntax_tree.Call) and definition.name == "LAMBDA"
        # Excel evaluates a name's definition as an array formula.
        evaluator = replace(
            self,
            is_array_formula=True,
            is_array_mode=True,
            enclosing_definitions=() if is_lambda else (*self.enclosing_definitions, definition),
            variables={},
        )
        return evaluator.evaluate(definition)

    def _create_builtin_closure(self, name: str) -> Closure:
        """Wrap the Excel function `name` as a value, as in `BYROW(A1:C9,SUM)`."""
        if (function := find_function(name)) is None:
            raise UnsupportedError(f"the function {name}")

        def call_builtin(arguments: Sequence[FormulaValue | None]) -> FormulaValue:
            variables = {str(index): argument for index, argument in enumerate(arguments)}
            call = syntax_tree.Call(name, tuple(syntax_tree.Name(None, key) for key in variables))
            return _LazyArgument(self, call, True, name).bind(variables).evaluate_as_array()

        required_count = sum(not parameter.is_optional for parameter in function.parameters)
        return Closure(call_builtin, range(required_count, MAX_ARGUMENT_COUNT + 1), id(function))

    def _call_lambda(self, callee: FormulaValue, arguments: Sequence[Expression]) -> FormulaValue:
        closure, errors = LambdaArgument().prepare(callee)
        if closure is None:
            return apply_errors(make_scalar(None), errors)
        values = []
        for node in arguments:
            argument = _LazyArgument(self, node, True, "LAMBDA")
            is_omitted = node == _OMITTED or argument.is_omitted
            values.append(None if is_omitted else argument.evaluate_as_array())
        # Calling the object itself goes through C, whose stack a deep recursion would overflow.
        return Closure.__call__(closure, *values)

    def _evaluate_call(self, node: syntax_tree.Call, as_reference: bool) -> FormulaValue:
        if node.name == "SINGLE" and len(node.arguments) == 1:
            intersection = syntax_tree.UnaryOperation("@", node.arguments[0])
            return self._evaluate_unary(intersection, as_reference)
        if node.name == syntax_tree.APPLY:
            return self._call_lambda(self.evaluate(node.arguments[0]), node.arguments[1:])
        function = find_function(node.name)
        if function is None:
            name = syntax_tree.Name(None, node.name)
            is_variable = node.name.lower().removeprefix(_VARIABLE_PREFIX) in self.variables
            if is_variable or resolve_name(self.source.workbook, name, self.area.sheet):
                return self._call_lambda(self._evaluate_name(name), node.arguments)
            raise UnsupportedError(f"the function {node.name}")
        parameters = function.match_parameters(len(node.arguments))
        if parameters is None:
            raise UnsupportedError(f"{node.name} with {len(node.arguments)} arguments")
        arguments: list[object] = [
            self._evaluate_argument(function, parameter, argument, as_reference)
            for parameter, argument in zip(parameters, node.arguments, strict=False)
        ]
        if self.source.workbook.links:
            check_closed_references(node.name, function, arguments)
        _set_traced_function(node.name)
        if function.is_volatile:
            self._count_volatile_call(node)
        arguments += [None] * (len(parameters) - len(arguments))
        if (trace := active_trace.get()) and trace.is_literal:
            return call_in_literal_trace(trace, function, parameters, arguments, self)
        return function.call(parameters, arguments, self)

    def _count_volatile_call(self, call: syntax_tree.Call) -> None:
        """Count `call` under its 1-based index in the formula, or under 0 if it is in a name."""
        nodes = enumerate(syntax_tree.walk(self.formula), 1)
        call_index = next((index for index, node in nodes if node is call), 0)
        self.volatile_call_counts[call_index] = self.volatile_call_counts.pop(call_index, 0) + 1

    def _evaluate_argument(
        self, function: ExcelFunction, parameter: Parameter, node: Expression, as_reference: bool
    ) -> object:
        mode = parameter.evaluation_mode
        if mode == EvaluationMode.LAZY:
            return _LazyArgument(self, node, as_reference, function.names[0])
        if node == _OMITTED:
            return function.get_empty_argument(parameter)
        if mode == EvaluationMode.VALUE:
            return self.evaluate_values(node)
        return self.with_array_mode(self.is_array_mode or mode in _ARRAY_MODES).evaluate(node)


@dataclass(eq=False, repr=False, slots=True)
class _LazyArgument:
    """The `LazyArgument` protocol: an unevaluated argument of the function `function_name`."""

    evaluator: _Evaluator
    expression: Expression
    as_reference: bool
    function_name: str

    @property
    def declared_name(self) -> DeclaredName | None:
        return _parse_declared_name(self.expression)

    @property
    def is_omitted(self) -> bool:
        variable, variables = self.declared_name, self.evaluator.variables
        return variable is not None and variables.get(variable.name, True) is None

    def bind(self, variables: Mapping[str, FormulaValue | None]) -> _LazyArgument:
        evaluator = replace(self.evaluator, variables={**self.evaluator.variables, **variables})
        return _LazyArgument(evaluator, self.expression, self.as_reference, self.function_name)

    def evaluate_as_array(self) -> FormulaValue:
        evaluator = self.evaluator
        if not (evaluator.is_array_formula and evaluator.is_array_mode):
            evaluator = replace(evaluator, is_array_formula=True, is_array_mode=True)
        return evaluator.evaluate(self.expression)

    def evaluate_as_values(self) -> Values:
        # Even inside SUMPRODUCT, IF operates on entire ranges only in an array formula.
        evaluator = self.evaluator.with_array_mode(self.evaluator.is_array_formula)
        values = evaluator.evaluate_values(self.expression)
        _set_traced_function(self.function_name)
        return values

    def evaluate_as_result(self) -> FormulaValue:
        if self.expression == _OMITTED:
            return make_scalar(0.0)
        result = self.evaluator.evaluate(self.expression, self.as_reference)
        _set_traced_function(self.function_name)
        return result if self.as_reference else self.evaluator.dereference(result)


def _parse_declared_name(node: Expression) -> DeclaredName | None:
    if not isinstance(node, syntax_tree.Name) or node.sheet:
        return None
    name = node.name.lower()
    return DeclaredName(
        name.removeprefix(_VARIABLE_PREFIX).removeprefix(_OPTIONAL_PREFIX),
        name.startswith(_OPTIONAL_PREFIX),
    )


def _set_traced_function(name: str) -> None:
    """Attribute the guards that follow to the function or operator `name`."""
    if trace := active_trace.get():
        trace.function_name = name
