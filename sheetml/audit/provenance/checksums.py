"""Checksums of the cells that a fit depends on, which detect a later change and locate it.

Each range has two, modulo 2**32, as in Fletcher's checksum: the sum of its cells' hashes, and that
sum weighted by position. If one hash changes by d, they change by d and by d times its position.
Users' files record the checksums, so the hash function must not change.
"""

import re
import zlib
from math import ceil

import numpy as np
from numpy.typing import NDArray

from sheetml.array_types import Array
from sheetml.audit.cell_references import clip_to_used_range, get_cell_at
from sheetml.engine import Block, Calculator
from sheetml.formula import syntax_tree
from sheetml.formula.printer import format_formula
from sheetml.formula.syntax_tree import Expression
from sheetml.functions.coercion import map_distinct
from sheetml.grid import Area, Kind, Workbook
from sheetml.optimize import Problem, list_output_areas

# The cells of a sheet are split into bands of columns, and each band into runs of rows.
_MAX_BAND_COUNT = 24
_MAX_RUNS_PER_BAND = 8
_CHECKSUM_MODULUS = 2**32
# Other programs save numbers to 15 digits, so the last bits of each are rounded off.
_DROPPED_BITS = 18
# The multiplier of Fibonacci hashing: 2**64 divided by the golden ratio.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# The sheet names that format 1 checksums leave unquoted. This must not follow `quote_sheet_name`.
_UNQUOTED_SHEET = re.compile(r"(?![A-Z]{1,3}\d+$|(R\d*)?(C\d*)?$)[^\W\d][\w.]*", re.IGNORECASE)


def compute_checksums(calculator: Calculator, problem: Problem) -> dict[Area, str]:
    """Compute checksums of all the cells that `problem` depends on, except its variable cells.

    There is one for each run of rows in each column, or in each band of columns of a wide sheet.
    """
    workbook, graph = calculator.workbook, calculator.graph
    # A template with a closed-form solution has formulas for its coefficients, which are included.
    formula_areas = [area for area in problem.areas if graph.find_blocks_in(area)]
    output_areas = list_output_areas(workbook, problem) + formula_areas
    precedents = {
        area for block in graph.find_precedents(output_areas) for area in block.precedents
    }
    areas = precedents.union(output_areas)
    for variable_area in set(problem.areas) - set(formula_areas):
        areas = {piece for area in areas for piece in area.subtract(variable_area)}
    checksums = {}
    for sheet in workbook.sheets:
        sheet_areas = [area for area in areas if area.sheet == sheet]
        for area in _cover_with_ranges(workbook, sheet_areas):
            plain_sum, weighted_sum = _sum_hashes(_hash_cells(calculator, area))
            checksums[area] = f"{plain_sum:08x}-{weighted_sum:08x}"
    return checksums


def _cover_with_ranges(workbook: Workbook, areas: list[Area]) -> list[Area]:
    """Cover `areas`, all on one sheet, with a bounded number of ranges that fit them tightly."""
    if not areas:
        return []
    bounding_box = Area.bounding_box(areas)
    last_column = clip_to_used_range(workbook, bounding_box).right
    band_width = ceil((last_column - bounding_box.left + 1) / _MAX_BAND_COUNT)
    ranges: list[Area] = []
    for left in range(bounding_box.left, last_column + 1, band_width):
        band = bounding_box._replace(left=left, right=left + band_width - 1)
        runs: list[Area] = []
        for area in sorted(filter(None, map(band.intersect, areas))):
            if runs and (area.top <= runs[-1].bottom + 1 or len(runs) == _MAX_RUNS_PER_BAND):
                runs[-1] = Area.bounding_box([runs[-1], area])
            else:
                runs.append(area)
        ranges += runs
    return ranges


def find_changed_area(calculator: Calculator, area: Area, checksum: str) -> Area | None:
    """Return the one cell of `area` that changed since `checksum`, `area` if several, or None."""
    hashes = _hash_cells(calculator, area)
    plain_change, weighted_change = (
        (current - int(recorded, 16)) % _CHECKSUM_MODULUS
        for current, recorded in zip(_sum_hashes(hashes), checksum.split("-"), strict=True)
    )
    if not plain_change and not weighted_change:
        return None
    # One more row is searched, as the cell may have been the last and now be blank.
    positions = _create_positions(hashes.size + area.shape[1])
    (indices,) = np.nonzero(positions * np.uint32(plain_change) == weighted_change)
    if len(indices) != 1:
        return clip_to_used_range(calculator.workbook, area)
    return get_cell_at(area, int(indices[0])).area


def _create_positions(count: int) -> NDArray[np.uint32]:
    return np.arange(1, count + 1, dtype=np.uint32)


def _sum_hashes(hashes: NDArray[np.uint32]) -> tuple[int, int]:
    """Return the plain sum and the position-weighted sum of `hashes`."""
    weighted_hashes = hashes * _create_positions(hashes.size)
    return int(hashes.sum(dtype=np.uint32)), int(weighted_hashes.sum(dtype=np.uint32))


def _hash_cells(calculator: Calculator, area: Area) -> NDArray[np.uint32]:
    """Hash each cell's formula, or else its value, in row-major order. A blank hashes to 0."""
    area = area._replace(bottom=clip_to_used_range(calculator.workbook, area).bottom)
    blocks = calculator.graph.find_blocks_in(area)
    if len(blocks) == 1 and not area.subtract(blocks[0].area):
        return np.full(area.size, _hash_formula(blocks[0]), np.uint32)
    values = calculator.workbook.read(area)
    hashes = _hash_numbers(values.numbers)
    if values.kinds is not None:
        hashes[values.kinds >= Kind.ERROR] = 0
        hashes += values.kinds
        hashes[values.kinds == Kind.BLANK] = 0
    if values.texts is not None:
        is_text = values.dense_kinds == Kind.TEXT
        hashes[is_text] = map_distinct(_hash_text, values.texts[is_text], np.uint32)
    for block in blocks:
        if intersection := block.area.intersect(area):
            hashes[intersection.get_slices_in(area)] = _hash_formula(block)
    return hashes.ravel()


def _hash_numbers(numbers: Array) -> NDArray[np.uint32]:
    # Adding 0.0 turns -0.0 into 0.0. Adding half a unit makes the shift round to nearest.
    bits = (numbers + 0.0).view(np.uint64) + np.uint64(1 << (_DROPPED_BITS - 1))
    # Adding 1 gives the number 0 a hash other than that of a blank.
    bits = (bits >> np.uint64(_DROPPED_BITS)) + np.uint64(1)
    bits *= _HASH_MULTIPLIER
    hashes: NDArray[np.uint32] = (bits >> np.uint64(32)).astype(np.uint32)
    return hashes


def _hash_text(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"), 1)


def _hash_formula(block: Block) -> int:
    return _hash_text("=" + normalize_formula(block))


def normalize_formula(block: Block) -> str:
    """Format a formula canonically: alike for all cells of a fill, whichever program saved it."""

    def format_node(node: Expression) -> str | None:
        match node:
            case syntax_tree.Call("TRUE" | "FALSE" as name) | syntax_tree.ExternalReference(name):
                return name
            case syntax_tree.Reference(str(sheet)) | syntax_tree.Name(str(sheet)):
                if _UNQUOTED_SHEET.fullmatch(sheet):
                    return f"{sheet}!{format_formula(node._replace(sheet=None))}"
        return None

    return format_formula(block.tree, format_node=format_node) if block.tree else block.formula.text
