"""The base class of the results of the public calls."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from sheetml.engine import UnsupportedCells
from sheetml.render import ReportSection, render_text
from sheetml.workflows.book import Book


@dataclass(frozen=True, repr=False)
class Result(ABC):
    """`timings` are in seconds. `output` is the file that the call wrote, if it wrote one."""

    book: Book
    warnings: tuple[str, ...]
    unsupported: tuple[UnsupportedCells, ...]
    output: Path | None
    timings: dict[str, float]

    def __post_init__(self) -> None:
        # `save_warnings` apply only if the output is the workbook, and not a report or a table.
        if self.output and self.output.suffix.lower() == self.book.path.suffix.lower():
            warnings = dict.fromkeys([*self.warnings, *self.book.save_warnings])
            object.__setattr__(self, "warnings", tuple(warnings))

    @abstractmethod
    def build_sections(self) -> list[ReportSection]:
        """Build the report, without the warnings."""

    @abstractmethod
    def _build_json_fields(self) -> dict[str, Any]: ...

    @property
    def not_calculated(self) -> list[str]:
        """Ranges that have no value, and that Excel will calculate on opening."""
        return [str(cells.area) for cells in self.unsupported if not cells.has_cached_values]

    @property
    def taken_from_file(self) -> list[str]:
        """Ranges that sheetml cannot calculate, whose cached values are still valid."""
        return [str(cells.area) for cells in self.unsupported if cells.has_cached_values]

    @property
    def links(self) -> list[dict[str, Any]]:
        """Each linked workbook whose cached values were used: its `source` and the `cells`."""
        return [
            {"source": link.source, "cells": list(map(str, areas))}
            for link, areas in self.book.calculator.list_used_links().items()
        ]

    @property
    def strategy_counts(self) -> dict[str, int]:
        """The number of block evaluations in `book`, by the engine's evaluation strategy.

        It is not in `to_dict`, as it omits the work of other processes and so depends on `jobs`.
        """
        counts = self.book.calculator.strategy_counts
        return {strategy.value: count for strategy, count in counts.items()}

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return {
            **to_json_compatible(self._build_json_fields()),
            "not_calculated": self.not_calculated,
            "taken_from_file": self.taken_from_file,
            "links": self.links,
            "warnings": list(self.warnings),
            "output": self.output and str(self.output),
            "timings": self.timings,
        }

    def _build_sections_with_warnings(self) -> list[ReportSection]:
        sections = self.build_sections()
        if self.warnings:
            return [*sections, ReportSection("Warnings", notes=self.warnings)]
        return sections

    def __repr__(self) -> str:
        return render_text(self._build_sections_with_warnings())

    def _repr_html_(self) -> str:
        from sheetml.render.notebook_html import render_html

        return render_html(self._build_sections_with_warnings())


def to_json_compatible(fields: object) -> Any:
    """Round-trip `fields` through JSON: infinities become None; errors and dates become text."""
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_PASSTHROUGH_DATACLASS
    return orjson.loads(orjson.dumps(fields, str, options))
