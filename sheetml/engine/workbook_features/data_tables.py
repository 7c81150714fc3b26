"""What-if data tables: formulas recalculated with other values in one or two input cells."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from sheetml import parallel
from sheetml.autodiff.hashing import SEED_MODULUS
from sheetml.autodiff.trace import active_trace
from sheetml.engine.blocks import Block
from sheetml.engine.overlay import Overlay
from sheetml.engine.references import get_data_table_inputs
from sheetml.functions import UnsupportedError
from sheetml.functions.cell_source import CellSource
from sheetml.functions.results import make_error, replace_blanks_with_zero
from sheetml.grid import Area, Kind, Values

# Recalculates, on an overlay, the blocks between the input areas and the output areas. It returns
# None if it found new precedents, and so has to be called again.
TryRecalculate = Callable[[Overlay, Sequence[Area], Sequence[Area]], object]


class ScenarioError(Exception):
    """The cells `area` cannot be calculated in a scenario, because of `cause`."""

    def __init__(self, area: Area, cause: UnsupportedError) -> None:
        self.area = area
        self.cause = cause


@dataclass(frozen=True)
class _TrialModel:
    """The `ScenarioModel` of a data table. It changes the seed of the workbook."""

    source: CellSource
    input_areas: Sequence[Area]
    output_area: Area
    try_recalculate: TryRecalculate

    def evaluate(self, inputs: Values, seed: int) -> Values:
        self.source.workbook.seed = seed
        return self._recalculate(inputs)

    def trace(self, inputs: Values) -> Values:
        try:
            return self._recalculate(inputs)
        except ScenarioError as error:
            raise UnsupportedError(f"{error.area} cannot be traced") from None

    def _recalculate(self, inputs: Values) -> Values:
        overlay = Overlay(self.source, self.source.rounds_as_excel)
        for index, area in enumerate(self.input_areas):
            overlay.write(area, inputs[index, None, None])
        while self.try_recalculate(overlay, self.input_areas, [self.output_area]) is None:
            pass
        return overlay.read(self.output_area).reshape(-1)


def evaluate_data_table(
    source: CellSource, block: Block, try_recalculate: TryRecalculate, is_volatile: bool
) -> Values:
    """Evaluate the data table `block`, with one trial for each combination of input values.

    The row above the table has the values for the row input cell, and the column to its left those
    for the column input cell. With one input cell, the other header has the output formulas. With
    two, the corner has. `is_volatile` tells whether those may depend on random numbers.
    """
    area = block.area
    row_input, column_input = get_data_table_inputs(block.formula)
    input_areas = [cell for cell in (row_input, column_input) if cell]
    if min(area.top, area.left) == 1 or not input_areas or "#REF!" in block.formula.text:
        return make_error(Kind.REF)[0, 0].broadcast_to(area.shape)
    header_row = area._replace(top=area.top - 1, bottom=area.top - 1)
    header_column = area._replace(left=area.left - 1, right=area.left - 1)
    if row_input and column_input:
        output_area = header_row._replace(left=header_column.left, right=header_column.left)
    else:
        output_area = header_column if row_input else header_row
    trial_shape = area.shape[0] if column_input else 1, area.shape[1] if row_input else 1
    input_columns = [
        source.read(header).broadcast_to(trial_shape).reshape(-1, 1)
        for header, input_area in ((header_row, row_input), (header_column, column_input))
        if input_area
    ]
    # Each trial draws its own random numbers, which is how sheets run simulations.
    seeds = [
        hash((source.workbook.seed, area.top + row, area.left + column)) % SEED_MODULUS
        for row, column in np.ndindex(trial_shape)
    ]
    model = _TrialModel(source, input_areas, output_area, try_recalculate)
    parallel.report_progress(f"Calculating the data table in {area}")
    with _preserve_seed(source, is_volatile):
        outputs = _evaluate_trials(model, Values.concatenate(input_columns, 1), seeds)
    if not column_input:
        outputs = outputs.map_arrays(np.transpose)
    return replace_blanks_with_zero(outputs.reshape(*area.shape))


def _evaluate_trials(model: _TrialModel, inputs: Values, seeds: Sequence[int]) -> Values:
    """Evaluate the rows of `inputs` in a batch or, as traces do not nest, on the active trace."""
    if active_trace.get():
        trials = [model.evaluate(inputs[row], seed)[None] for row, seed in enumerate(seeds)]
        return Values.concatenate(trials, 0)
    from sheetml.engine.vectorization.vectorizer import Vectorizer

    vectorizer = Vectorizer(model, model.output_area.size, traces_eagerly=False)
    return vectorizer.evaluate(inputs, np.array(seeds, np.int64)).values


@contextmanager
def _preserve_seed(source: CellSource, is_volatile: bool) -> Iterator[None]:
    """Let trials set the workbook's seed, in place of a traced one too, and restore it."""
    seed, trace = source.workbook.seed, active_trace.get()
    seed_words = None
    if trace and is_volatile and trace.seed_words is not None:
        # The trials' seeds derive from the concrete seed.
        seed_words, trace.seed_words = trace.seed_words, None
        trace.concretize(seed_words.node)
    try:
        yield
    finally:
        source.workbook.seed = seed
        if trace and seed_words is not None:
            trace.seed_words = seed_words
