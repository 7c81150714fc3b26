"""Lay out a model sheet as an analyst would: type a formula once, and fill it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import xlsxwriter

import sheetml
from sheetml.engine import parse_areas
from sheetml.formula import translate_formula
from sheetml.grid import Area, Workbook
from sheetml.optimize import Problem, Sense, parse_constraints, save_problem

SHEET = "Model"
STYLES: dict[str, dict[str, Any]] = {
    "title": {"bold": True, "font_size": 14},
    "header": {"bold": True, "bottom": 1, "align": "right"},
    "label": {"bold": True},
    "variable": {"font_color": "#0000FF", "bg_color": "#FFF2CC"},
    "objective": {"bold": True, "bg_color": "#DDEBF7"},
    "percent": {"num_format": "0.0%"},
    "amount": {"num_format": "#,##0"},
    "date": {"num_format": "yyyy-mm-dd"},
}


@dataclass(frozen=True)
class SolverModel:
    """What the analyst enters in Solver's dialog."""

    sense: Sense
    objective: str
    variables: str
    constraints: list[str] = field(default_factory=list)
    non_negative: bool = False


class ModelSheet:
    """The sheet of a workbook that is being built. `random` is seeded."""

    def __init__(self, path: Path) -> None:
        self.workbook = xlsxwriter.Workbook(path, {"strings_to_urls": False})
        # A fixed date, so that building again gives the same file.
        self.workbook.set_properties({"created": datetime(2025, 1, 1)})
        self.worksheet = self.workbook.add_worksheet(SHEET)
        self.worksheet.set_column(0, 40, 13)
        self.styles = {name: self.workbook.add_format(style) for name, style in STYLES.items()}
        self.random = np.random.default_rng(1912)

    def write(self, address: str, content: Any, style: str = "") -> None:
        """Fill a range with a formula or a value, or give its values row by row."""
        area = _parse_area(address)
        is_formula = isinstance(content, str) and content.startswith("=")
        items = np.asarray(content, object).ravel().tolist()
        cell_format = self.styles.get(style)
        for (_, row, column), item in zip(
            area.iter_cells(), items * area.size if len(items) == 1 else items, strict=True
        ):
            value = (
                translate_formula(item, row - area.top, column - area.left) if is_formula else item
            )
            self.worksheet.write(row - 1, column - 1, value, cell_format)

    def write_table(self, corner: str, row_count: int, columns: dict[str, Any]) -> None:
        """Write headers from `corner` on, and under each its values or its first row's formula."""
        _, top, left, _, _ = _parse_area(corner)
        for column, (header, content) in enumerate(columns.items(), left):
            self.worksheet.write(top - 1, column - 1, header, self.styles["header"])
            if content is not None:
                self.write(Area(SHEET, top + 1, column, top + row_count, column).address, content)

    def define_names(self, addresses: dict[str, str]) -> None:
        for name, address in addresses.items():
            self.workbook.define_name(name, f"={_parse_area(address).absolute_reference}")

    def write_labeled_values(self, corner: str, entries: dict[str, Any], style: str = "") -> None:
        """Write labels down from `corner`, each with its value or formula to the right."""
        _, top, left, _, _ = _parse_area(corner)
        for row, (label, content) in enumerate(entries.items(), top - 1):
            self.worksheet.write(row, left - 1, label, self.styles["label"])
            self.worksheet.write(row, left, content, self.styles.get(style))


ModelBuilder = Callable[..., SolverModel]


def _parse_area(address: str) -> Area:
    return parse_areas(Workbook(), address, SHEET)[0]


def build_workbook(builder: ModelBuilder, path: Path, **sizes: int) -> Path:
    """Write the sheet, then have sheetml add its Solver model and the formulas' values."""
    sheet = ModelSheet(path)
    model = builder(sheet, **sizes)
    sheet.workbook.close()
    book = sheetml.load(path)
    problem = Problem(
        SHEET,
        tuple(book.resolve_areas(model.variables)),
        book.resolve_area(model.objective).first_cell,
        model.sense,
        constraints=tuple(
            constraint
            for text in model.constraints
            for constraint in parse_constraints(book.workbook, text, SHEET)
        ),
        non_negative=model.non_negative,
    )
    save_problem(book.workbook, problem)
    return book.save(in_place=True)
