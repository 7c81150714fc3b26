"""Sensitivity of one cell: exact derivatives, and one-at-a-time swings for a tornado chart."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sheetml.analysis.cells import NamedCell, find_constant_precedents, name_cells
from sheetml.analysis.evaluation import evaluate_matrix
from sheetml.array_types import Array
from sheetml.audit.cell_references import clip_to_used_range
from sheetml.errors import SheetmlError
from sheetml.formatting import format_list, format_scalar
from sheetml.grid import Cell, Kind, Scalar, Values
from sheetml.layout.hidden_cells import get_hidden_mask
from sheetml.workflows.batch.book_function import BookFunction, Port
from sheetml.workflows.book import Book

MAX_INPUTS = 50_000
# Each swing takes two recalculations, so of more inputs only this many get one.
MAX_SWING_INPUTS = 1000


@dataclass(frozen=True)
class InputSensitivity:
    """`low` and `high` are the output at `input_low` and `input_high`, if it was calculated."""

    input: NamedCell
    value: float
    derivative: float
    is_exact: bool
    elasticity: float | None
    input_low: float
    input_high: float
    low: Scalar
    high: Scalar
    # The range of the output over the low, base and high values of the input.
    swing: float | None

    def to_dict(self) -> dict[str, Any]:
        return {
            "cell": str(self.input.cell),
            "name": self.input.label,
            "value": self.value,
            "derivative": self.derivative,
            "exact": self.is_exact,
            "elasticity": self.elasticity,
            "input_low": self.input_low,
            "input_high": self.input_high,
            "low": self.low,
            "high": self.high,
            "swing": self.swing,
        }


class SensitivityAnalysis(NamedTuple):
    """The output's `base_value`, and the `inputs` by descending swing."""

    base_value: float
    inputs: list[InputSensitivity]
    warnings: list[str]
    is_interrupted: bool


def select_inputs(
    book: Book, output: Port, references: Sequence[str]
) -> tuple[list[Cell], list[str]]:
    """Return the numbers in `references`, or else the visible constant precedents; and warnings."""
    warnings = []
    if references:
        cells = []
        for area in (area for text in references for area in book.resolve_areas(text)):
            area = clip_to_used_range(book.workbook, area)
            is_number = book.calculator.read(area).dense_kinds.ravel() == Kind.NUMBER
            cells += [cell for cell, flag in zip(area.iter_cells(), is_number, strict=True) if flag]
        if not cells:
            raise SheetmlError(
                f"--inputs is {format_list(references)}, where no cell holds a number.",
                "Name the input cells, or omit the option.",
            )
    else:
        precedents = find_constant_precedents(book.calculator, [output.area])
        cells = [cell for cell in precedents if not get_hidden_mask(book.workbook, cell.area).any()]
        if hidden_count := len(precedents) - len(cells):
            warnings.append(
                f"Inputs in hidden cells are left out ({hidden_count:,}). Name them with --inputs."
            )
        if not cells:
            raise SheetmlError(
                f"{output.area} depends on no visible cell with a typed number.",
                "Move the numbers of its formulas into cells, or name cells with --inputs.",
            )
    if len(cells) > MAX_INPUTS:
        raise SheetmlError(
            f"{output.area} has {len(cells):,} inputs, and the limit is {MAX_INPUTS:,}.",
            "Name those of interest with --inputs.",
        )
    return list(dict.fromkeys(cells)), warnings


def compute_sensitivities(
    book: Book, output: Port, cells: Sequence[Cell], change: float
) -> SensitivityAnalysis:
    """Analyze how `output` depends on each of `cells`.

    The derivatives come from one reverse pass. A swing changes one of `cells` by the fraction
    `change` of its absolute value, in both directions.
    """
    base_value = book.calculator.read(output.area).item()
    if not isinstance(base_value, float):
        raise SheetmlError(
            f"{output.area} is {format_scalar(base_value) or 'empty'}, which is not a number.",
            "Name a cell with a numeric result.",
        )
    if len({cell.column for cell in cells}) < len({cell.row for cell in cells}):
        # In column-major order, the cells of a long table form few ranges.
        cells = sorted(cells, key=lambda cell: (cell.sheet, cell.column, cell.row))
    function = _create_function(book, cells, output)
    x: Array = function.base_inputs.numbers
    jacobian = function.compute_jacobian()
    derivatives, steps = jacobian.derivatives[0], change * np.abs(x)

    warnings = []
    selected = np.arange(len(cells))
    if len(cells) > MAX_SWING_INPUTS:
        ranking = np.argsort(-np.abs(derivatives * steps), kind="stable")
        selected = np.sort(ranking[:MAX_SWING_INPUTS])
        function = _create_function(book, [cells[index] for index in selected.tolist()], output)
        warnings.append(
            f"Low and high values were calculated for the {MAX_SWING_INPUTS:,} inputs with the "
            "largest elasticities. Name others with --inputs."
        )
    offsets = np.diag(steps[selected])
    # (2 * inputs, inputs): the low and then the high scenario of each input.
    scenarios = np.stack([x[selected] - offsets, x[selected] + offsets], 1).reshape(
        -1, len(offsets)
    )
    values, summary = evaluate_matrix(function, Values(scenarios), "Scenarios")
    scalars = values.to_scalars()
    ends = dict(
        zip(selected.tolist(), zip(scalars[::2], scalars[1::2], strict=False), strict=False)
    )

    sensitivities = []
    named_cells = name_cells(book, [Port(str(cell), cell.area) for cell in cells])
    for index, (named_cell, value) in enumerate(zip(named_cells, x.tolist(), strict=True)):
        low, high = ends.get(index, (None, None))
        numbers = [end for end in (low, high) if isinstance(end, float)]
        derivative, step = float(derivatives[index]), float(steps[index])
        sensitivities.append(
            InputSensitivity(
                input=named_cell,
                value=value,
                derivative=derivative,
                is_exact=bool(jacobian.is_exact[index]),
                elasticity=derivative * value / base_value if base_value else None,
                input_low=value - step,
                input_high=value + step,
                low=low,
                high=high,
                swing=float(np.ptp([base_value, *numbers])) if numbers else None,
            )
        )
    sensitivities.sort(key=lambda item: (-(item.swing or 0.0), item.input.cell))
    if inexact_names := [item.input.title for item in sensitivities if not item.is_exact]:
        warnings.append(
            f"The derivatives by {format_list(inexact_names)} are central differences, as these "
            "inputs reach a function without a derivative rule."
        )
    warnings += summary.list_warnings("scenarios")
    return SensitivityAnalysis(base_value, sensitivities, warnings, summary.is_interrupted)


def _create_function(book: Book, cells: Sequence[Cell], output: Port) -> BookFunction:
    """Create the function of `cells`, in their order. Runs of adjacent cells become one range."""
    areas = [cells[0].area]
    for cell in cells[1:]:
        last = areas[-1]
        if last.shape[0] == 1 and cell == Cell(last.sheet, last.top, last.right + 1):
            areas[-1] = last._replace(right=cell.column)
        elif last.shape[1] == 1 and cell == Cell(last.sheet, last.bottom + 1, last.left):
            areas[-1] = last._replace(bottom=cell.row)
        else:
            areas.append(cell.area)
    return book.to_function([area.absolute_reference for area in areas], [output.reference])
