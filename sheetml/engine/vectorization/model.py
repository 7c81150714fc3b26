"""The scenario model of a workbook: its output cells as a function of its input cells."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from sheetml.engine.calculator import Calculator
from sheetml.engine.overlay import Overlay
from sheetml.engine.what_if import trace_outputs
from sheetml.errors import SheetmlError
from sheetml.functions import UnsupportedError
from sheetml.grid import Area, Values


class WorkbookModel:
    """A `ScenarioModel` on `calculator`, which it changes and so must own.

    Inputs and outputs are the cells of their areas in row-major order. A formula in an input cell
    is replaced by its value.
    """

    def __init__(
        self, calculator: Calculator, input_areas: Sequence[Area], output_areas: Sequence[Area]
    ) -> None:
        self._calculator = calculator
        self._input_areas, self._output_areas = input_areas, output_areas
        self.seed = calculator.workbook.seed
        self.base_inputs = _flatten([calculator.read(area) for area in input_areas])
        calculator.set_values(self._build_assignments(self.base_inputs))
        calculator.calculate(output_areas)
        precedents = calculator.graph.find_precedents(output_areas)
        self.is_volatile = any(block.is_volatile for block in precedents)
        self._is_iterative = calculator.workbook.is_iterative and not precedents.isdisjoint(
            calculator.graph.cyclic_blocks
        )

    def _build_assignments(self, inputs: Values) -> list[tuple[Area, Values]]:
        offsets = accumulate((area.size for area in self._input_areas), initial=0)
        return [
            (area, inputs[offset : offset + area.size].reshape(*area.shape))
            for area, offset in zip(self._input_areas, offsets, strict=False)
        ]

    def restore_inputs(self) -> None:
        """Give the calculator its original inputs and seed."""
        self._calculator.set_seed(self.seed)
        self._calculator.set_values(self._build_assignments(self.base_inputs))

    def evaluate(self, inputs: Values, seed: int) -> Values:
        calculator = self._calculator
        if self._is_iterative:
            # Iteration starts from the cells' values, which no other scenario may have changed.
            calculator = calculator.copy(calculator.workbook.copy())
        calculator.set_seed(seed)
        calculator.set_values(self._build_assignments(inputs))
        return _flatten([calculator.read(area) for area in self._output_areas])

    def trace(self, inputs: Values, rounds_as_excel: bool = True) -> Values:
        if self._is_iterative:
            raise UnsupportedError("the workbook uses iterative calculation")
        try:
            scenario = trace_outputs(
                self._calculator,
                self._build_assignments(inputs),
                self._output_areas,
                overlay=Overlay(self._calculator.store, rounds_as_excel),
                include_volatile=True,
            )
        except SheetmlError as error:
            raise UnsupportedError(error.message.removesuffix(".")) from None
        return Values.concatenate([values.reshape(-1) for values in scenario.outputs], 0)


def _flatten(arrays: Sequence[Values]) -> Values:
    """Concatenate the flattened `arrays` into a copy, as they may be views of changing cells."""
    return Values.concatenate([Values(np.zeros(0)), *(array.reshape(-1) for array in arrays)], 0)
