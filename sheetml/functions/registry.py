"""Declare Excel functions, look them up by name, and call them with coerced arguments."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from sheetml.functions.broadcasting import broadcast_call, needs_broadcast_call
from sheetml.functions.context import EvaluationContext
from sheetml.functions.padded_values import PaddedValues, try_map_padded
from sheetml.functions.parameters import (
    EvaluationMode,
    Flattened,
    PairedArray,
    Parameter,
    RangeOrArray,
    ReferenceArgument,
    Uniform,
    Variadic,
)
from sheetml.functions.ranges import FormulaValue, Range, RangeUnion
from sheetml.functions.results import (
    ErrorKinds,
    align_arrays,
    apply_errors,
    make_error,
    make_scalar,
    merge_errors,
    to_values,
)
from sheetml.grid import Kind, Values

# Each line lists a library module and its functions. `python -m docs.functions` writes it.
INDEX_PATH = Path(__file__).with_name("index.txt")
# Imported by name and on demand, because its modules import this one to declare their functions.
_LIBRARY_PACKAGE = "sheetml.functions.library"
_functions_by_name: dict[str, ExcelFunction] = {}


@dataclass(eq=False, repr=False)
class ExcelFunction:
    """A declared function. The decorator `function` describes the fields."""

    names: tuple[str, ...]
    parameters: tuple[Parameter, ...]
    body: Callable[..., Any]
    repeated_parameter_count: int
    needs_context: bool
    skips_empty: bool
    is_volatile: bool

    @cache  # noqa: B019  (functions last as long as the process)
    def match_parameters(self, argument_count: int) -> tuple[Parameter, ...] | None:
        """List the parameters for `argument_count` arguments; None if that count is invalid."""
        parameters = list(self.parameters)
        is_variadic = parameters and isinstance(parameters[-1], Variadic)
        repeated_count = 1 if is_variadic else self.repeated_parameter_count
        while repeated_count and len(parameters) < argument_count:
            parameters += self.parameters[-repeated_count:]
        if argument_count > len(parameters):
            return None
        if not all(parameter.is_optional for parameter in parameters[argument_count:]):
            return None
        return tuple(parameters)

    def get_empty_argument(self, parameter: Parameter) -> Values | None:
        """Return the value of an empty argument, as in `F(1,)`; None if it counts as omitted."""
        if parameter.is_optional:
            return None if self.skips_empty else make_scalar(None)
        return make_error(Kind.NA) if parameter.is_strict else make_scalar(None)

    def call(
        self, parameters: Sequence[Parameter], arguments: Sequence[Any], context: EvaluationContext
    ) -> FormulaValue:
        """Coerce and broadcast `arguments`, call the body, and propagate the arguments' errors.

        `parameters` comes from `match_parameters`. None is an omitted argument.
        """
        if PaddedValues in map(type, arguments):
            padded_result = self._try_call_padded(parameters, arguments, context)
            if padded_result:
                return padded_result
        if any(map(needs_broadcast_call, parameters, arguments, strict=False)):
            return broadcast_call(
                lambda elements: self.call(parameters, elements, context), parameters, arguments
            )

        prepared_arguments = []
        # Excel coerces all the arguments before it checks the domain of any.
        priority_errors: list[ErrorKinds] = []
        argument_errors = []
        aligned_arguments = _align_arguments(parameters, arguments)
        for parameter, argument in self._group_arguments(parameters, aligned_arguments):
            prepared, errors = (None, None) if argument is None else parameter.prepare(argument)
            prepared_arguments.append(prepared)
            if errors is not None:
                argument_errors.append(errors)
                priority_errors.append(parameter.get_coercion_errors(argument, errors))
                if parameter.has_error_priority:
                    priority_errors.insert(0, errors)
        errors = merge_errors([*priority_errors, *argument_errors])
        if any(kinds.all() for kinds in argument_errors):
            return apply_errors(make_scalar(None), errors)

        if self.needs_context:
            result = self.body(context, *prepared_arguments)
        else:
            result = self.body(*prepared_arguments)
        if isinstance(result, RangeUnion):
            return result
        if isinstance(result, Range):
            if errors is None:
                return result
            if errors.shape[2:] == (1, 1):
                return result.with_errors(errors)
            result = result.read_values()
        return apply_errors(to_values(result), errors)

    def _try_call_padded(
        self, parameters: Sequence[Parameter], arguments: Sequence[Any], context: EvaluationContext
    ) -> PaddedValues | None:
        """Evaluate a call on whole columns, such as `LEN(A:A)`, without materializing them."""
        if self.needs_context or self.is_volatile:
            return None
        # Ranges that are searched or aggregated are the same for every row.
        elementwise_arguments = {
            index: arguments[index]
            for index, parameter in enumerate(parameters)
            if arguments[index] is not None
            and not isinstance(parameter, RangeOrArray | ReferenceArgument | Flattened)
        }
        for index, argument in elementwise_arguments.items():
            if not isinstance(argument, Values):
                return None
            if parameters[index].evaluation_mode != EvaluationMode.VALUE and argument.shape[2] != 1:
                return None

        def call_with(*replacements: Values) -> FormulaValue:
            new_arguments = list(arguments)
            for index, replacement in zip(elementwise_arguments, replacements, strict=True):
                new_arguments[index] = replacement
            return self.call(parameters, new_arguments, context)

        return try_map_padded(call_with, *elementwise_arguments.values())

    def _group_arguments(
        self, parameters: Sequence[Parameter], arguments: list[Any]
    ) -> Iterable[tuple[Parameter, Any]]:
        """Pair each parameter with its argument; a `Variadic` or `PairedArray` with a list."""
        if not parameters or not isinstance(parameters[-1], Variadic | PairedArray):
            return zip(parameters, arguments, strict=True)
        declared_group_size = 2 if isinstance(parameters[-1], PairedArray) else 1
        start = len(self.parameters) - declared_group_size
        return zip(parameters, [*arguments[:start], arguments[start:]], strict=False)


def _align_arguments(parameters: Sequence[Parameter], arguments: Sequence[Any]) -> list[Any]:
    """Fill in the defaults, and resize the elementwise `arguments` to broadcast together."""
    aligned = list(arguments)
    elementwise_indices = []
    for index, parameter in enumerate(parameters):
        if aligned[index] is None and parameter.default is not None:
            aligned[index] = make_scalar(parameter.default)
        takes_value = parameter.evaluation_mode == EvaluationMode.VALUE
        if takes_value and aligned[index] and not isinstance(parameter, Uniform):
            elementwise_indices.append(index)
    arrays = align_arrays([aligned[index] for index in elementwise_indices])
    for index, array in zip(elementwise_indices, arrays, strict=True):
        aligned[index] = array
    return aligned


def function[Body: Callable[..., Any]](
    names: str,
    *parameters: Parameter,
    repeated_parameter_count: int = 0,
    needs_context: bool = False,
    skips_empty: bool = False,
    is_volatile: bool = False,
) -> Callable[[Body], Body]:
    """Declare a function under one or more `names`, separated by spaces.

    The last `repeated_parameter_count` parameters may repeat any number of times. With
    `needs_context`, the body gets an `EvaluationContext` first. An empty argument, as in `F(1,)`,
    is a blank, unless `skips_empty` makes it count as omitted, as in Excel's newer functions. With
    `is_volatile`, the result depends on the random seed or the clock.

    The body may return an array of numbers, booleans or text, `Values`, or a `Range`.
    """

    def declare(body: Body) -> Body:
        declaration = ExcelFunction(
            tuple(names.split()),
            parameters,
            body,
            repeated_parameter_count,
            needs_context,
            skips_empty,
            is_volatile,
        )
        _functions_by_name.update(dict.fromkeys(declaration.names, declaration))
        return body

    return declare


def find_function(name: str) -> ExcelFunction | None:
    """Look up the upper-case `name`, importing only its own module to keep start-up fast."""
    if name not in _functions_by_name and name in _load_module_index():
        import_module(f"{_LIBRARY_PACKAGE}.{_load_module_index()[name]}")
    return _functions_by_name.get(name)


@cache
def _load_module_index() -> dict[str, str]:
    lines = map(str.split, INDEX_PATH.read_text("ascii").splitlines())
    return {name: module for module, *names in lines for name in names}


def load_all_functions() -> dict[str, ExcelFunction]:
    """Import the whole library, and return its functions sorted by name."""
    from pkgutil import walk_packages

    for module in walk_packages(import_module(_LIBRARY_PACKAGE).__path__, f"{_LIBRARY_PACKAGE}."):
        import_module(module.name)
    return dict(sorted(_functions_by_name.items()))
