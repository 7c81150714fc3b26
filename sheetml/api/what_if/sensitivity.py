"""`sensitivity`: how much one cell depends on each of its inputs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sheetml.analysis.cells import NamedCell, name_cells, resolve_ports
from sheetml.analysis.sensitivity import InputSensitivity, compute_sensitivities, select_inputs
from sheetml.api.what_if.result import WhatIfResult, build_screen_section, resolve_result_path
from sheetml.errors import SheetmlError
from sheetml.files.output_paths import FilePath
from sheetml.formatting import format_scalar
from sheetml.grid import Values
from sheetml.render import ReportSection
from sheetml.workflows.book import Book, open_book
from sheetml.workflows.calculation_warnings import list_unsupported_warnings
from sheetml.workflows.cell_assignments import Assignments, parse_cell_input, to_string_list
from sheetml.workflows.timings import measure_time

if TYPE_CHECKING:
    import pandas as pd

    from sheetml.xlsx.writer import NewSheet


@dataclass(frozen=True, repr=False)
class SensitivityResult(WhatIfResult):
    """`value` is that of the cell `target`, and each input swings by the fraction `change`."""

    target: NamedCell
    value: float
    change: float
    sensitivities: tuple[InputSensitivity, ...]

    @property
    def inputs(self) -> "pd.DataFrame":
        """A row for each input, largest swing first."""
        import pandas as pd

        return pd.DataFrame([item.to_dict() for item in self.sensitivities])

    def _get_csv_columns(self) -> Mapping[str, Values]:
        percent = f"{100 * self.change:g}%"
        headers = {
            "cell": "Cell",
            "name": "Name",
            "value": "Value",
            "derivative": "Derivative",
            "elasticity": "Elasticity",
            "low": f"At -{percent}",
            "high": f"At +{percent}",
            "swing": "Swing",
        }
        rows = [item.to_dict() for item in self.sensitivities]
        return {
            header: Values.from_scalars(row[key] for row in rows) for key, header in headers.items()
        }

    def build_sections(self) -> list[ReportSection]:
        title = f"Sensitivity of {self.target.title}, which is {format_scalar(self.value)}"
        return [build_screen_section(title, self._get_csv_columns()), *self._describe_output()]

    def _build_sheets(self) -> "list[NewSheet]":
        from sheetml.analysis.result_sheets import build_sheets_with_charts, create_tornado_chart

        title = f"Sensitivity of {self.target.title}"
        chart = create_tornado_chart(title, self.value, self.sensitivities, self.change)
        # Each input has its own unit, so no count of decimal places suits these columns.
        formats = {"Value": "General", "Derivative": "0.000E+00"}
        return build_sheets_with_charts("Sensitivity", self._get_csv_columns(), [chart], formats)

    def _build_json_fields(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "cell": str(self.target.cell),
            "name": self.target.label,
            "value": self.value,
            "change": self.change,
            "inputs": [item.to_dict() for item in self.sensitivities],
        }


def sensitivity(
    book: Book | FilePath,
    cell: str,
    *,
    inputs: Iterable[str] | str = (),
    change: float | str = 0.1,
    output: FilePath | None = None,
    sheet: str | None = None,
    set: Assignments = (),
    seed: int = 0,
) -> SensitivityResult:
    """Differentiate `cell` by its `inputs`, and recalculate it with each input low and high.

    By default the inputs are all the typed numbers that it depends on. `change` is a fraction of
    each input, as `0.1` or `"10%"`.
    """
    fraction = parse_cell_input("--change", str(change), date1904=False)
    if not (isinstance(fraction, float) and 0 < fraction <= 1):
        raise SheetmlError(f"--change is {change}.", "Give up to 100%, as in 10% or 0.1.")
    timings: dict[str, float] = {}
    with measure_time(timings, "read"):
        book = open_book(book, sheet)
    if output is not None:
        resolve_result_path(book, output)
    with measure_time(timings, "calculate"):
        book.calculator.set_seed(seed)
        book.assign_values(set)
        (target,) = resolve_ports(book, [cell])
        if target.area.size > 1:
            raise SheetmlError(f"{target.area} has {target.area.size:,} cells.", "Name one cell.")
        cells, input_warnings = select_inputs(book, target, to_string_list(inputs))
        analysis = compute_sensitivities(book, target, cells, fraction)
    result = SensitivityResult(
        book=book,
        warnings=(*input_warnings, *analysis.warnings, *list_unsupported_warnings(book)),
        unsupported=tuple(book.calculator.unsupported_cells),
        output=None,
        timings=timings,
        is_interrupted=analysis.is_interrupted,
        input_paths=(),
        target=name_cells(book, [target])[0],
        value=analysis.base_value,
        change=fraction,
        sensitivities=tuple(analysis.inputs),
    )
    return result._save_if_named(output)
