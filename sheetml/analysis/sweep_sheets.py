"""The workbook of a sweep: its table, with lines for one input and heat maps for two."""

from collections.abc import Collection
from dataclasses import replace
from itertools import islice

import numpy as np

from sheetml.analysis.result_sheets import (
    MAX_CHARTS,
    MAX_SERIES,
    build_heat_map,
    build_sheets_with_charts,
    create_sweep_chart,
)
from sheetml.analysis.sweep import SweepTable
from sheetml.formatting import format_scalar
from sheetml.grid import Kind, Values
from sheetml.reports.sheets.table_sheet import choose_date_format
from sheetml.xlsx.writer import Chart, NewSheet

# Scenarios that are not a grid get a column chart, up to this many.
_MAX_CATEGORIES = 40


def build_sweep_sheets(table: SweepTable, date_headers: Collection[str]) -> list[NewSheet]:
    columns = table.build_columns(lambda cell: cell.title)
    formats = {header: choose_date_format(columns[header]) for header in date_headers}
    value_columns = table.get_value_columns()
    results = {table.objective.title: table.objective_values} if table.objective else {}
    results |= {cell.title: value_columns[cell] for cell in table.output_cells}
    numeric_results = (
        (title, values)
        for title, values in results.items()
        if (values.dense_kinds == Kind.NUMBER).any()
    )
    plotted_results = dict(islice(numeric_results, MAX_CHARTS))
    if len(table.scenarios.grid_shape) == 2:
        return [
            *build_sheets_with_charts("Sweep", columns, [], formats),
            *_build_heat_maps(table, plotted_results, formats),
        ]
    charts = [
        replace(
            chart, x_format=formats.get(chart.x_title, ""), y_format=formats.get(chart.title, "")
        )
        for chart in _create_charts(table, plotted_results)
    ]
    return build_sheets_with_charts("Sweep", columns, charts, formats)


def _create_charts(table: SweepTable, results: dict[str, Values]) -> list[Chart]:
    scenarios = table.scenarios
    if len(scenarios.inputs) == 1 and not scenarios.names:
        x_title, x_values = table.input_cells[0].title, scenarios.values[:, 0]
    elif scenarios.count <= _MAX_CATEGORIES:
        names = scenarios.names or range(1, scenarios.count + 1)
        x_title, x_values = "Scenario", Values.from_scalars(map(format_scalar, names))
    else:
        x_title, x_values = "Scenario", Values(np.arange(1.0, scenarios.count + 1))
    charts = [
        create_sweep_chart(title, x_title, x_values, {title: values})
        for title, values in results.items()
    ]
    if 0 < len(table.variables) <= MAX_SERIES:
        value_columns = table.get_value_columns()
        series = {cell.title: value_columns[cell] for cell in table.variables}
        charts.append(create_sweep_chart("Variables", x_title, x_values, series))
    return charts


def _build_heat_maps(
    table: SweepTable, results: dict[str, Values], formats: dict[str, str]
) -> list[NewSheet]:
    row_count, column_count = table.scenarios.grid_shape
    row_input, column_input = table.input_cells
    axes = {
        row_input.title: table.scenarios.values[::column_count, 0],
        column_input.title: table.scenarios.values[:column_count, 1],
    }
    sheets = [
        build_heat_map(
            "Heat map" if number == 1 else f"Heat map {number}",
            title,
            axes,
            values.reshape(row_count, column_count),
            formats,
        )
        for number, (title, values) in enumerate(results.items(), 1)
    ]
    return [sheet for sheet in sheets if sheet]
