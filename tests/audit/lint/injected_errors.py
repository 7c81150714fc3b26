"""Functions that each inject one kind of error into a fitted example.

Each takes a `Mutant`, and returns the ids of the rules that may report the error and the cells at
which they may. It returns None if that kind of error does not apply to the workbook.
"""

import re

import numpy as np

from sheetml.audit.cell_references import format_cell_formula
from sheetml.engine import Calculator
from sheetml.grid import Area, Cell, Values
from sheetml.layout import find_multiplied_columns
from sheetml.optimize import find_problem_blocks, read_saved_problems

ABSOLUTE_CELL = re.compile(r"(?<![:$\w])\$([A-Z]+)\$(\d+)(?![:\d])")
RANGE_REFERENCE = re.compile(r"(\$?[A-Z]+\$?)(\d+):(\$?[A-Z]+\$?)(\d+)")


class Mutant:
    """A copy of a workbook to inject an error into, with seeded random choices of its cells."""

    def __init__(self, workbook, seed):
        self.workbook = workbook.copy()
        self.rng = np.random.default_rng(seed)
        calculator = Calculator(self.workbook)
        (self.problem,) = read_saved_problems(self.workbook)
        self.sheet = self.workbook.sheets[self.problem.sheet]
        self.blocks = sorted(
            find_problem_blocks(calculator, self.problem), key=lambda block: block.area
        )
        self.fills = [block for block in self.blocks if block.area.shape[0] >= 4]
        # The columns of constants that the fills read row by row.
        self.data_columns = sorted(
            area
            for block in self.fills
            for area in block.precedents
            if area.shape == (block.area.shape[0], 1)
            and not calculator.graph.find_blocks_in(area)
            and not self.workbook.read(area).dense_kinds.any()
            and not any(map(area.intersect, self.problem.areas))
        )
        self.cyclic_blocks = {
            block
            for component in calculator.graph.components
            if calculator.graph.is_cyclic(component)
            for block in component
        }

    def choose(self, items):
        return items[self.rng.integers(len(items))] if items else None

    def choose_cell(self, area, margin=0):
        row = self.rng.integers(area.top + margin, area.bottom + 1 - margin)
        return Cell(area.sheet, int(row), int(self.rng.integers(area.left, area.right + 1)))

    def choose_filled_cell(self):
        """Choose a cell of a fill, except the ends of a recurrence, which normally differ."""
        block = self.choose(self.fills)
        return block, self.choose_cell(block.area, margin=block in self.cyclic_blocks)

    def set_value(self, cell, value):
        self.sheet.set_values(cell.area, Values.from_scalars([value]).reshape(1, 1))

    def read_value(self, cell):
        return self.workbook.read(cell.area).item()

    def get_formula(self, block, cell=None):
        return format_cell_formula(block, cell or block.area.first_cell)[1:]

    def get_unused_cell(self):
        return Cell(self.sheet.name, 2, self.sheet.cells.last_column + 3)


def hardcode_number(mutant):
    _, cell = mutant.choose_filled_cell()
    mutant.set_value(
        cell,
        round(mutant.read_value(cell), 3) if isinstance(mutant.read_value(cell), float) else 7.0,
    )
    return "typed-number", [cell]


def alter_one_formula(mutant):
    block, cell = mutant.choose_filled_cell()
    mutant.sheet.set_formula(cell.area, f"{mutant.get_formula(block, cell)}+0.01")
    return "odd-formula", [cell]


def remove_anchor_in_one_cell(mutant):
    if block := mutant.choose(
        [block for block in mutant.fills if ABSOLUTE_CELL.search(mutant.get_formula(block))]
    ):
        cell = mutant.choose_cell(block.area, margin=1)
        row_offset = cell.row - block.area.top
        text = ABSOLUTE_CELL.sub(
            lambda ref: f"{ref[1]}{int(ref[2]) + row_offset}", mutant.get_formula(block, cell), 1
        )
        mutant.sheet.set_formula(cell.area, text)
        return "slipped-anchor odd-formula", [cell]
    return None


def remove_anchor_in_a_fill(mutant):
    if block := mutant.choose(
        [block for block in mutant.fills if ABSOLUTE_CELL.search(mutant.get_formula(block))]
    ):
        text = mutant.get_formula(block)
        anchor_match = mutant.choose(list(ABSOLUTE_CELL.finditer(text)))
        start, end = anchor_match.span()
        relative_address = anchor_match[1] + anchor_match[2]
        mutant.sheet.set_formula(block.area, text[:start] + relative_address + text[end:])
        return "slipped-anchor", [block.area.first_cell]
    return None


def remove_table_anchors(mutant):
    table = re.compile(r"\$([A-Z]+)\$(\d+):\$([A-Z]+)\$(\d+)")
    if block := mutant.choose(
        [block for block in mutant.fills if table.search(mutant.get_formula(block))]
    ):
        mutant.sheet.set_formula(block.area, table.sub(r"\1\2:\3\4", mutant.get_formula(block), 1))
        return "slipped-anchor", [block.area.first_cell]
    return None


def shorten_range(mutant):
    cell = mutant.problem.objective
    (block,) = (block for block in mutant.blocks if block.area.contains(cell))
    if not RANGE_REFERENCE.search(mutant.get_formula(block)):
        return None
    shortened_formula = RANGE_REFERENCE.sub(
        lambda ref: f"{ref[1]}{ref[2]}:{ref[3]}{int(ref[4]) - 1}", mutant.get_formula(block)
    )
    mutant.sheet.set_formula(cell.area, shortened_formula)
    return "short-range", [cell]


def store_number_as_text(mutant):
    if area := mutant.choose(mutant.data_columns):
        cell = mutant.choose_cell(area)
        mutant.set_value(cell, f"{mutant.read_value(cell):g}")
        return "number-as-text", [cell]
    return None


def clear_data_cell(mutant):
    if area := mutant.choose(mutant.data_columns):
        cell = mutant.choose_cell(area)
        mutant.set_value(cell, None)
        return "blank-as-zero", [cell]
    return None


def corrupt_cached_value(mutant):
    _, cell = mutant.choose_filled_cell()
    mutant.sheet.saved_cells = mutant.sheet.saved_cells.copy()
    mutant.sheet.saved_cells.write(cell.area, Values(np.full((1, 1), 12345.678)))
    return "stale-value", [cell]


def divide_by_zero(mutant):
    block, cell = mutant.choose_filled_cell()
    mutant.sheet.set_formula(cell.area, f"({mutant.get_formula(block, cell)})/0")
    return "error-value", [cell]


def add_unused_coefficient(mutant):
    name = mutant.workbook.names[mutant.sheet.name, "solver_adj"]
    cell = mutant.get_unused_cell()
    mutant.set_value(cell, 0.0)
    mutant.workbook.define_name(
        type(name)(name.name, f"{name.text},{cell.area.absolute_reference}", name.sheet)
    )
    return "unused-coefficient", [cell]


def disconnect_feature(mutant):
    """Make one coefficient multiply its neighbor's column."""
    for block in mutant.fills:
        columns = find_multiplied_columns(mutant.workbook, [block])
        features = sorted(
            column.area for column in columns.values() if column.area in mutant.data_columns
        )
        if len(features) > 2:
            feature = mutant.choose(features[1:])
            text = mutant.get_formula(block).replace(
                f"*{feature.first_cell.address}", f"*{features[0].first_cell.address}"
            )
            mutant.sheet.set_formula(block.area, text)
            return "unused-feature", [feature.first_cell]
    return None


def add_underflowing_product(mutant):
    block, cell = max(mutant.fills, key=lambda block: block.area.shape[0]), mutant.get_unused_cell()
    factor_area = Area(cell.sheet, 3, cell.column, 2 + block.area.shape[0], cell.column)
    mutant.sheet.set_values(
        factor_area, Values(np.full(factor_area.shape, 10 ** (-400 / factor_area.size)))
    )
    mutant.sheet.set_formula(cell.area, f"PRODUCT({factor_area.address})")
    return "underflow", [cell]


def add_negated_power(mutant):
    block = mutant.choose(mutant.fills)
    mutant.sheet.set_formula(block.area, f"{mutant.get_formula(block)}+0*EXP(-$A$9999^2)")
    return "negated-power", [block.area.first_cell]


def perturb_coefficients(mutant):
    for area in mutant.problem.areas:
        mutant.sheet.set_values(area, Values(mutant.workbook.read(area).numbers * 0.8 + 1e-7))
    return "not-optimal", [mutant.problem.objective]


def change_data_cell(mutant):
    if area := mutant.choose(mutant.data_columns):
        cell = mutant.choose_cell(area)
        mutant.set_value(cell, mutant.read_value(cell) + 0.5)
        return "changed-since-fit", [cell]
    return None


def hide_row(mutant):
    block = max(mutant.fills, key=lambda block: block.area.shape[0])
    row = mutant.choose_cell(block.area).row
    mutant.sheet.hidden_rows = frozenset([row])
    return "hidden-rows", list(Area(mutant.sheet.name, row, 1, row, 40).iter_cells())


def paste_coefficient(mutant):
    precise_cells = [
        cell
        for cell in mutant.problem.cells
        if float(f"{mutant.read_value(cell):.8g}") != float(f"{mutant.read_value(cell):.12g}")
    ]
    if source := mutant.choose(precise_cells):
        mutant.set_value(cell := mutant.get_unused_cell(), mutant.read_value(source))
        return "pasted-copy", [cell]
    return None


INJECTORS = [
    hardcode_number,
    alter_one_formula,
    remove_anchor_in_one_cell,
    remove_anchor_in_a_fill,
    remove_table_anchors,
    shorten_range,
    store_number_as_text,
    clear_data_cell,
    corrupt_cached_value,
    divide_by_zero,
    add_unused_coefficient,
    disconnect_feature,
    add_underflowing_product,
    add_negated_power,
    perturb_coefficients,
    change_data_cell,
    hide_row,
    paste_coefficient,
]
