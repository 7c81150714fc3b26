"""Excel's iterative calculation of a circular reference, which is Gauss-Seidel iteration."""

from collections.abc import Callable, Sequence

import numpy as np

from sheetml import parallel
from sheetml.autodiff import Tracer
from sheetml.engine.blocks import Block
from sheetml.engine.cycles.cell_order import iter_units
from sheetml.engine.stores import Store
from sheetml.functions import UnsupportedError
from sheetml.grid import Area, Values

# Relative. Excel stops at changes of 0.001, but each recalculation continues from there.
CONVERGENCE_TOLERANCE = 1e-14


def iterate_circular_reference(
    store: Store, component: Sequence[Block], evaluate_unit: Callable[[Block, Area], None]
) -> None:
    """Evaluate the cells in reading order, from their current values, until they converge.

    `evaluate_unit` writes to `store`. The workbook sets the maximum number of iterations.
    """
    sheet_names = list(store.workbook.sheets)
    units = [(block, unit) for block in component for unit in iter_units(block)]
    units.sort(key=lambda pair: (sheet_names.index(pair[1].sheet), pair[1]))
    _, first_unit = units[0]
    previous = None
    for iteration in range(1, store.workbook.max_iterations + 1):
        parallel.report_progress(
            f"Iterating the circular reference at {first_unit}: iteration {iteration}"
        )
        for block, unit in units:
            evaluate_unit(block, unit)
        try:
            block_values = [store.read(block.area).reshape(-1) for block in component]
        except UnsupportedError:
            # `evaluate_unit` has registered the cells that have no value.
            return
        # The extra element forces a copy, which the next iteration does not overwrite.
        current = Values.concatenate([*block_values, Values(np.zeros(1))], 0)
        # A trace is evaluated at other points, where convergence may take all the iterations.
        if not isinstance(current.numbers, Tracer):
            if previous and not current.find_differences(previous, CONVERGENCE_TOLERANCE).any():
                return
            previous = current
