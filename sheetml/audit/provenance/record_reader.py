"""Read back the fit that a workbook's Fit sheet records."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, takewhile
from typing import Any

import numpy as np

from sheetml.array_types import Array
from sheetml.audit.cell_references import clip_to_used_range
from sheetml.audit.provenance import record_format as labels
from sheetml.audit.provenance.checksums import find_changed_area
from sheetml.audit.provenance.generated_sheets import find_latest_sheet
from sheetml.audit.provenance.legacy_options import parse_legacy_options
from sheetml.audit.provenance.sheet_labels import SheetRole
from sheetml.engine import Calculator, parse_areas
from sheetml.errors import SheetmlError
from sheetml.grid import MAX_ROWS, Area, Cell, Scalar, Values, Workbook
from sheetml.render.document import ReportRow

# The relative difference that a save by another program, with 15 digits, may cause.
SAVED_VALUE_TOLERANCE = 1e-13
_READ_COLUMN_COUNT = 30
_CHECKSUM = re.compile("[0-9a-f]{8}-[0-9a-f]{8}")


@dataclass(frozen=True)
class RecordedFit:
    """`facts` maps each label of the sheet to its value. `options` are keywords of `fit`."""

    fit_sheet_name: str
    model_sheet_name: str
    facts: dict[str, Scalar]
    options: dict[str, Any]
    variable_cells: list[Cell]
    start_values: Array  # (n,); NaN where the sheet has no number
    final_values: Array  # (n,)
    checksums: dict[Area, str]

    @classmethod
    def from_workbook(cls, workbook: Workbook) -> RecordedFit | None:
        """Return None without a Fit sheet, or if the cells that it refers to no longer exist."""
        fit_sheet = find_latest_sheet(workbook, SheetRole.FIT)
        if fit_sheet is None:
            return None
        sheet_name = fit_sheet.sheet.name
        rows = _read_rows(workbook, sheet_name)
        titles = (str(row[0]) for row in rows if str(row[0]).startswith(labels.FIT_TITLE_PREFIX))
        model_sheet_name = next(titles, "").removeprefix(labels.FIT_TITLE_PREFIX)
        if model_sheet_name not in workbook.sheets:
            return None

        def parse_area(reference: Scalar) -> Area:
            return parse_areas(workbook, str(reference), sheet_name)[0]

        variable_rows = _read_variable_rows(rows)
        checksum_rows = _read_table(rows, [labels.RANGE_HEADER, labels.CHECKSUM_HEADER])
        try:
            variable_cells = [parse_area(reference).first_cell for reference, *_ in variable_rows]
            checksums = {
                parse_area(reference): str(checksum)
                for reference, checksum in checksum_rows
                if _CHECKSUM.fullmatch(str(checksum))
            }
        except SheetmlError:
            return None
        return cls(
            fit_sheet_name=sheet_name,
            model_sheet_name=model_sheet_name,
            facts=_read_facts(rows),
            options=_read_options(rows, fit_sheet.format_version),
            variable_cells=variable_cells,
            start_values=_to_numbers([start for _, start, _ in variable_rows]),
            final_values=_to_numbers([final for _, _, final in variable_rows]),
            checksums=checksums,
        )

    @property
    def seed(self) -> int:
        seed = self.options.get("seed")
        return seed if isinstance(seed, int) else 0

    @property
    def is_unconfirmed(self) -> bool:
        """Whether the fit ended at a point that it could not confirm as an optimum."""
        return self.facts.get(labels.STATUS_LABEL) == labels.STATUS_LABELS["best_found"]

    def list_start_assignments(self) -> list[tuple[Area, Values]]:
        start_values = np.nan_to_num(self.start_values).reshape(-1, 1, 1)
        return [
            (cell.area, Values(value))
            for cell, value in zip(self.variable_cells, start_values, strict=True)
        ]

    def read_current_values(self, workbook: Workbook) -> Array:
        return np.array([workbook.read(cell.area).numbers.item() for cell in self.variable_cells])

    def find_changed_variables(self, workbook: Workbook) -> list[Cell]:
        """Find the variable cells that no longer hold their fitted values."""
        is_unchanged = np.isclose(
            self.read_current_values(workbook),
            self.final_values,
            rtol=SAVED_VALUE_TOLERANCE,
            atol=0,
        )
        return list(compress(self.variable_cells, ~is_unchanged))

    def find_changes(self, calculator: Calculator) -> Iterator[tuple[Cell, str]]:
        """Yield a cell and a message for each range whose checksum no longer matches."""
        for area, checksum in self.checksums.items():
            changed_area = find_changed_area(calculator, area, checksum)
            if not changed_area:
                continue
            if changed_area.size > 1:
                message = f"Several cells of {changed_area} have changed since the fit."
            else:
                content = "formula" if calculator.graph.find_blocks_in(changed_area) else "value"
                message = f"The {content} in {changed_area} has changed since the fit."
            yield changed_area.first_cell, message


def _read_rows(workbook: Workbook, sheet_name: str) -> list[ReportRow]:
    width = _READ_COLUMN_COUNT
    used_area = clip_to_used_range(workbook, Area(sheet_name, 1, 1, MAX_ROWS, width))
    values = workbook.read(used_area._replace(right=width)).to_scalars()
    return [values[start : start + width] for start in range(0, len(values), width)]


def _read_facts(rows: Sequence[ReportRow]) -> dict[str, Scalar]:
    """Map the first column to the second. The first row with a label takes precedence."""
    return {str(row[0]): row[1] for row in reversed(rows)}


def _read_options(rows: Sequence[ReportRow], format_version: int) -> dict[str, Any]:
    """Read the options from the Record section. An earlier section may have any label."""
    heading_indices = (
        index
        for index, row in enumerate(rows)
        if row[0] == labels.RECORD_TITLE and not any(row[1:])
    )
    record_facts = _read_facts(rows[next(heading_indices, 0) :])
    if format_version == 1:
        command_line = str(record_facts.get(labels.OPTIONS_LABEL) or "")
        return parse_legacy_options(command_line, _read_facts(rows).get(labels.METHOD_LABEL))
    # If the user has deleted or corrupted the cell, a refit uses the defaults.
    try:
        options = json.loads(str(record_facts.get(labels.OPTIONS_JSON_LABEL)))
    except ValueError, RecursionError:
        return {}
    return options if isinstance(options, dict) else {}


def _read_variable_rows(rows: Sequence[ReportRow]) -> list[ReportRow]:
    """Read each variable's cell, start value and fitted value. A calculated one has no start."""
    for value_headers in (
        (labels.START_HEADER, labels.FINAL_HEADER),
        (labels.START_HEADER, labels.ESTIMATE_HEADER),
        (labels.ESTIMATE_HEADER, labels.ESTIMATE_HEADER),
    ):
        if variable_rows := _read_table(rows, [labels.CELL_HEADER, *value_headers]):
            return variable_rows
    return []


def _read_table(rows: Sequence[ReportRow], headers: list[str]) -> list[ReportRow]:
    """Read the columns `headers` of the first table that has them all.

    The table ends at the first row that does not start with a sheet-qualified reference.
    """
    for header_index, header_row in enumerate(rows):
        if all(header in header_row for header in headers):
            column_indices = [header_row.index(header) for header in headers]
            body = takewhile(lambda row: "!" in str(row[0]), rows[header_index + 1 :])
            return [[row[index] for index in column_indices] for row in body]
    return []


def _to_numbers(values: Sequence[Scalar]) -> Array:
    return np.array([value if isinstance(value, float) else np.nan for value in values])
