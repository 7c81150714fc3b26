"""`BookFunction`: a workbook's output cells as a vectorized Python function of its input cells."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from sheetml.array_types import Array
from sheetml.autodiff.hashing import SEED_MODULUS, compute_splitmix64
from sheetml.engine import Calculator
from sheetml.engine.vectorization.derivatives import Differentiator, Jacobian
from sheetml.engine.vectorization.model import WorkbookModel
from sheetml.engine.vectorization.program import Seeds
from sheetml.engine.vectorization.vectorizer import BatchValues, Vectorizer
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Kind, Values
from sheetml.workflows.cell_assignments import convert_to_scalar

# The limit on scenarios times input and output cells in one call: 1.6 GB of numbers.
MAX_CALL_VALUES = 200_000_000


class Port(NamedTuple):
    """An input or an output: the `reference` as it was given, and its cells."""

    reference: str
    area: Area

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape in one scenario: a scalar, a vector for a row or a column, or a matrix."""
        return tuple(length for length in self.area.shape if length > 1)


@dataclass(frozen=True)
class FunctionResult:
    """`values` is as a call returns it, but with an `ErrorValue` for each error.

    `fallback_reasons` counts the scenarios that were calculated one by one, by their reason.
    """

    values: Any
    fallback_reasons: dict[str, int]

    @property
    def fallback_count(self) -> int:
        return sum(self.fallback_reasons.values())


class BookFunction:
    """The function that `Book.to_function` returns. It owns `calculator`.

    A call takes one argument for each of `inputs`, and broadcasts them as numpy does. The last axes
    of the argument for a range are its cells. With `returns_tuple`, the result has an item for each
    of `outputs`. An error value is NaN there, and an `ErrorValue` in the result of `evaluate`.
    """

    def __init__(
        self,
        calculator: Calculator,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        returns_tuple: bool,
    ) -> None:
        check_ports(inputs, outputs)
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self._calculator, self._returns_tuple = calculator, returns_tuple
        self._model = WorkbookModel(
            calculator, [port.area for port in inputs], [port.area for port in outputs]
        )
        self.input_count = sum(port.area.size for port in inputs)
        self.output_count = sum(port.area.size for port in outputs)
        self._vectorizer = Vectorizer(self._model, self.output_count, traces_eagerly=True)
        self._differentiator = Differentiator(self._model)

    def __reduce__(self) -> tuple[Any, ...]:
        """A graph cannot be pickled, so the copy traces its own from the workbook."""
        self._model.restore_inputs()
        return BookFunction, (self._calculator, self.inputs, self.outputs, self._returns_tuple)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(port.reference for port in ports) for ports in (self.inputs, self.outputs)
        )
        return f"<BookFunction ({inputs}) -> {outputs}>"

    @property
    def base_inputs(self) -> Values:
        """The (input_count,) values that the input cells have in the book."""
        return self._model.base_inputs

    @property
    def is_volatile(self) -> bool:
        """Whether an output depends on random numbers or on the clock."""
        return self._model.is_volatile

    def __call__(self, *arguments: object) -> Any:
        scenarios, batch_shape = self._build_scenarios(arguments)
        values = self.evaluate_scenarios(scenarios).values
        return self._split_outputs(values, batch_shape, keeps_errors=False)

    def evaluate(
        self, *arguments: object, trials: int | None = None, seed: int | None = None
    ) -> FunctionResult:
        """Evaluate as a call does, keeping error values and reporting the unbatched scenarios.

        With `trials` or `seed`, each scenario draws its own random numbers. The arguments are then
        broadcast against an axis of length `trials`.
        """
        if trials is not None and (not isinstance(trials, Integral) or trials < 0):
            raise SheetmlError(f"trials must be an integer of at least 0, but is {trials!r}.")
        scenarios, batch_shape = self._build_scenarios(
            arguments, () if trials is None else (trials,)
        )
        result = self.evaluate_scenarios(scenarios, seed=seed if trials is None else seed or 0)
        values = self._split_outputs(result.values, batch_shape, keeps_errors=True)
        return FunctionResult(values, dict(result.fallback_reasons))

    def jacobian(self, *arguments: object) -> Array:
        """Differentiate the outputs. The axes are those of the batch, the outputs and the inputs.

        The outputs have no axis if they are a single cell, so that the result is a gradient.
        """
        scenarios, batch_shape = self._build_scenarios(arguments)
        _check_value_count(scenarios.shape[0], self.output_count * self.input_count)
        outputs = self.evaluate_scenarios(scenarios).values
        derivatives = self._differentiator.compute_jacobians(scenarios, outputs).derivatives
        has_output_axis = self._returns_tuple or self.output_count > 1
        output_shape = (self.output_count,) if has_output_axis else ()
        return derivatives.reshape(*batch_shape, *output_shape, self.input_count)

    def evaluate_scenarios(
        self,
        scenarios: Values | Array,
        *,
        seed: int | None = None,
        first_trial: int = 0,
        chunk_size: int | None = None,
    ) -> BatchValues:
        """Evaluate the rows of the (k, input_count) `scenarios`, giving (k, output_count) values.

        With a `seed`, row i is trial `first_trial + i`, and its random numbers depend only on that
        index and the seed. Otherwise all rows have the book's. `chunk_size` lowers the row count
        of a pass.
        """
        if not isinstance(scenarios, Values):
            scenarios = Values(np.asarray(scenarios, float))
        self._check_finite(scenarios)
        count = scenarios.shape[0]
        if seed is None:
            seeds = np.full(count, self._model.seed % SEED_MODULUS)
        else:
            seeds = compute_trial_seeds(seed, first_trial, count)
        if not count:
            return BatchValues(Values(np.zeros((0, self.output_count))), Counter())
        return self._vectorizer.evaluate(scenarios, seeds, chunk_size)

    def compute_jacobian(self, inputs: Values | None = None) -> Jacobian:
        """Differentiate at the (input_count,) `inputs`, by default `base_inputs`.

        For a single output cell, this is one reverse pass.
        """
        inputs = self.base_inputs if inputs is None else inputs
        outputs = self._model.evaluate(inputs, self._model.seed)
        derivatives, is_exact = self._differentiator.compute_jacobians(inputs[None], outputs[None])
        return Jacobian(derivatives[0], is_exact[0])

    def _check_finite(self, scenarios: Values) -> None:
        if np.isfinite(scenarios.numbers).all():
            return
        is_invalid = ~np.isfinite(scenarios.numbers) & (scenarios.dense_kinds == Kind.NUMBER)
        for row, column in np.argwhere(is_invalid)[:1].tolist():
            cells = [cell for port in self.inputs for cell in port.area.iter_cells()]
            raise SheetmlError(
                f"{cells[column]} cannot hold {scenarios.numbers[row, column]}, its value in the "
                f"scenario at index {row}. Give a finite number."
            )

    def _build_scenarios(
        self, arguments: Sequence[object], min_shape: tuple[int, ...] = ()
    ) -> tuple[Values, tuple[int, ...]]:
        """Broadcast `arguments` and `min_shape`. Return the scenario matrix and the batch shape."""
        layouts = [(port, port.shape) for port in self.inputs]
        if len(arguments) == 1 < len(self.inputs):
            # scipy.optimize passes all variables as one vector.
            references = ", ".join(port.reference for port in self.inputs)
            layouts = [(Port(references, self.inputs[0].area), (self.input_count,))]
        if len(arguments) != len(layouts):
            raise SheetmlError(
                f"{self!r} has {len(self.inputs)} inputs, but got {len(arguments)} arguments."
            )
        arrays = [
            self._convert_argument(argument, port, cell_shape)
            for argument, (port, cell_shape) in zip(arguments, layouts, strict=True)
        ]
        shapes = [array.shape[:-1] for array in arrays]
        try:
            batch_shape = np.broadcast_shapes(min_shape, *shapes)
        except ValueError:
            shape_list = ", ".join(map(str, filter(None, [*shapes, min_shape])))
            raise SheetmlError(
                f"The scenarios have the shapes {shape_list}, which do not broadcast. Give arrays "
                "of one length, or for a grid give each its own axis, as in x[:, None]."
            ) from None
        count = prod(batch_shape)
        _check_value_count(count, self.input_count + self.output_count + 1)
        columns = [
            array.broadcast_to((*batch_shape, array.shape[-1])).reshape(count, array.shape[-1])
            for array in arrays
        ]
        return Values.concatenate(columns or [Values(np.zeros((count, 0)))], 1), batch_shape

    def _convert_argument(self, argument: Any, port: Port, cell_shape: tuple[int, ...]) -> Values:
        """Convert `argument` to values whose last axis is the flattened `cell_shape`."""
        is_typed = isinstance(argument, float) or hasattr(argument, "dtype")
        array = np.asarray(argument, None if is_typed else object)
        if array.dtype.kind in "fiu":
            values = Values(array.astype(float, copy=False))
        else:
            if array.dtype.kind == "M":
                array = array.astype("M8[us]")
            date1904 = self._calculator.workbook.date1904
            items = array.astype(object).flat
            scalars = (convert_to_scalar(port.area, item, date1904) for item in items)
            values = Values.from_scalars(scalars).reshape(*array.shape)
        batch_axis_count = array.ndim - len(cell_shape)
        if array.shape[batch_axis_count:] != cell_shape:
            raise SheetmlError(
                f"The argument for {port.reference} has the shape {array.shape}. Its last axes "
                f"must have the shape {cell_shape}, with a value for each cell."
            )
        return values.reshape(*array.shape[:batch_axis_count], prod(cell_shape))

    def _split_outputs(
        self, values: Values, batch_shape: tuple[int, ...], keeps_errors: bool
    ) -> Any:
        results, offset = [], 0
        for port in self.outputs:
            array = _convert_to_array(values[:, offset : offset + port.area.size], keeps_errors)
            array = array.reshape((*batch_shape, *port.shape))
            results.append(array if array.ndim else array.item())
            offset += port.area.size
        return tuple(results) if self._returns_tuple else results[0]


def compute_trial_seeds(seed: int, first_trial: int, count: int) -> Seeds:
    """Compute the workbook seed of each of `count` trials, from the index `first_trial` on."""
    state = compute_splitmix64(np.zeros(1, np.uint64), np.full(1, seed % SEED_MODULUS, np.uint64))
    trials = np.arange(first_trial, first_trial + count, dtype=np.uint64)
    return (compute_splitmix64(state, trials) % np.uint64(SEED_MODULUS)).astype(np.int64)


def _convert_to_array(values: Values, keeps_errors: bool) -> Any:
    """Convert to an array of floats or of booleans if possible, and otherwise of objects."""
    if values.kinds is None:
        return values.numbers
    is_error = values.kinds >= Kind.ERROR
    if not keeps_errors:
        values = Values(values.numbers, values.kinds * ~is_error, values.texts)
    if not values.dense_kinds.any():
        return values.numbers
    if (values.dense_kinds == Kind.BOOLEAN).all():
        return values.numbers != 0
    return np.array(values.to_scalars(), object)


def _check_value_count(scenario_count: int, values_per_scenario: int) -> None:
    if scenario_count * values_per_scenario > MAX_CALL_VALUES:
        raise SheetmlError(
            f"{scenario_count:,} scenarios exceed the limit of {MAX_CALL_VALUES:,} input and "
            "output values in one call. Split them among several calls."
        )


def check_ports(inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
    if not outputs:
        raise SheetmlError("outputs is empty. Name at least one cell or range.")
    # Single cells are indexed, as there may be thousands of them.
    cells: dict[Area, Port] = {}
    ranges = [port for port in inputs if port.area.size > 1]
    for port in inputs:
        candidates = [cells.setdefault(port.area, port), *ranges]
        for other in candidates:
            if other is not port and (overlap := other.area.intersect(port.area)):
                raise SheetmlError(
                    f"The inputs {other.reference} and {port.reference} both contain {overlap}. "
                    "Name each cell once."
                )
