"""The tables and charts of the workbooks that `sweep`, `simulate` and `sensitivity` write."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import batched, cycle
from math import ceil, floor, log10

import numpy as np

from sheetml.analysis.sensitivity import InputSensitivity
from sheetml.analysis.simulation.summary import OutputSummary
from sheetml.formatting import format_scalar, round_significant
from sheetml.grid import MAX_COLUMNS, Area, Kind, Values
from sheetml.reports.sheets.sheet_builder import TABLE_HEADER_STYLE
from sheetml.reports.sheets.table_sheet import build_table_sheet
from sheetml.xlsx.writer import CellStyle, Chart, ChartSeries, DataBlock, NewCell, NewSheet
from sheetml.xlsx.writer.new_sheets.charts import SeriesMark

MAX_CHARTS = 6
MAX_TORNADO_BARS = 15
# Beyond this many points a line has no markers, and beyond the second it is thinned.
_MAX_MARKED_POINTS, _MAX_CHART_POINTS = 60, 2000
_COLORS = ("1F4E79", "C55A11", "548235", "7030A0", "BF9000", "2E9BB5", "A5384F", "7F7F7F")
MAX_SERIES = len(_COLORS)
# Sizes are in points.
_CHART_WIDTH, _CHART_HEIGHT, _ROW_HEIGHT = 480, 290, 15
_RIGHT_CHART_COLUMN = 12
_TORNADO_BAR_HEIGHT, _TORNADO_MARGIN = 22, 120
_HEAT_MAP_HEADER_ROW, _HEAT_MAP_COLUMN_WIDTH = 3, 12
_COLUMN_PADDING = 2
_BIN_LABEL_DIGITS = 3
_DISPLAYED_DIGITS, _MAX_DIGITS = 4, 8
_MIN_FIXED_POINT, _MAX_FIXED_POINT = 1e-4, 1e9


def build_sheets_with_charts(
    name: str,
    columns: Mapping[str, Values],
    charts: Sequence[Chart],
    number_formats: Mapping[str, str] | None = None,
) -> list[NewSheet]:
    """Build the table sheet `name`, and a sheet with any `charts` in pairs.

    `number_formats` gives those of some columns, by header.
    """
    number_formats = number_formats or {}
    table = build_table_sheet(name, columns, ())
    assert table.data_block
    styles = [
        style._replace(number_format=number_formats.get(header) or choose_number_format(values))
        for style, (header, values) in zip(table.data_block.styles, columns.items(), strict=True)
    ]
    for column, style in enumerate(styles, 1):
        width = len(style.number_format) + _COLUMN_PADDING
        table.column_widths[column] = max(table.column_widths[column], width)
    table.data_block = replace(table.data_block, styles=styles)
    chart_sheet, row = NewSheet("Charts", is_landscape=True), 1
    for pair in batched(charts, 2, strict=False):
        for chart, column in zip(pair, (1, _RIGHT_CHART_COLUMN), strict=False):
            chart_sheet.charts.append(replace(chart, row=row, column=column))
        row += ceil(max(chart.height for chart in pair) / _ROW_HEIGHT) + 1
    return [table, chart_sheet] if charts else [table]


def create_sweep_chart(
    title: str, x_title: str, x_values: Values, series: Mapping[str, Values]
) -> Chart:
    """Create lines over a numeric input, or else columns for named scenarios or text values."""
    is_numeric = not x_values.dense_kinds.any()
    order = np.argsort(x_values.numbers) if is_numeric else np.arange(x_values.size)
    order = order[:: 1 + order.size // _MAX_CHART_POINTS]
    categories = x_values[order]
    if not is_numeric:
        categories = Values.from_scalars(map(format_scalar, categories.to_scalars()))
    mark: SeriesMark = "joined points" if order.size <= _MAX_MARKED_POINTS else "line"
    chart_series = []
    for (name, values), color in zip(series.items(), cycle(_COLORS)):
        # Some programs would draw a missing point of a line at 0.
        is_drawn = (values[order].dense_kinds == Kind.NUMBER) | (not is_numeric)
        x, y = categories[is_drawn], values[order][is_drawn]
        chart_series.append(ChartSeries(name, None, None, x, y, mark, color))
    chart = Chart(title, x_title, "", chart_series, 1, 1, _CHART_WIDTH, _CHART_HEIGHT)
    if not is_numeric:
        return replace(chart, kind="column")
    low, high = categories.numbers[[0, -1]].tolist()
    return replace(chart, x_limits=(low, high) if low < high else None)


def build_heat_map(
    name: str,
    title: str,
    axes: Mapping[str, Values],
    values: Values,
    number_formats: Mapping[str, str],
) -> NewSheet | None:
    """Lay out the (rows, columns) `values` over the two `axes`, with a color scale.

    `number_formats` is keyed by `title` and the titles of `axes`. Return None if the columns do not
    fit on a sheet.
    """
    (row_title, row_values), (column_title, column_values) = axes.items()
    if column_values.size >= MAX_COLUMNS:
        return None
    header_row, column_count = _HEAT_MAP_HEADER_ROW, column_values.size + 1
    sheet = NewSheet(name, frozen_row_count=header_row, is_landscape=True)
    sheet.cells[1, 1] = NewCell(title, CellStyle(bold=True, size=14))
    sheet.cells[header_row - 1, 2] = NewCell(column_title, CellStyle(bold=True, size=10))
    header_style = TABLE_HEADER_STYLE._replace(align="right")
    row_style, column_style = (
        header_style._replace(number_format=number_formats.get(axis, "")) for axis in axes
    )
    for column, value in enumerate([row_title, *column_values.to_scalars()], 1):
        sheet.cells[header_row, column] = NewCell(value, column_style)
    width = max(
        [_HEAT_MAP_COLUMN_WIDTH, *(len(code) + _COLUMN_PADDING for code in number_formats.values())]
    )
    sheet.column_widths = dict.fromkeys(range(1, column_count + 1), width)
    sheet.column_widths[1] = max(width, len(row_title) + _COLUMN_PADDING)
    value_format = number_formats.get(title) or choose_number_format(values)
    value_style = CellStyle(size=10, number_format=value_format)
    sheet.data_block = DataBlock(
        header_row + 1,
        [row_values, *(values[:, column] for column in range(column_values.size))],
        [row_style._replace(border=""), *[value_style] * column_values.size],
    )
    sheet.color_scale = Area(name, header_row + 1, 2, header_row + row_values.size, column_count)
    return sheet


def choose_number_format(values: Values) -> str:
    """Choose the decimal places that show four digits of a typical number, within a column."""
    sizes = np.abs(values.numbers[(values.dense_kinds == Kind.NUMBER) & (values.numbers != 0)])
    if (sizes == np.round(sizes, _DISPLAYED_DIGITS)).all():
        return ""
    typical, largest = float(np.median(sizes)), float(sizes.max())
    if typical < _MIN_FIXED_POINT or largest >= _MAX_FIXED_POINT:
        return "0.000E+00"
    decimal_count = min(
        _DISPLAYED_DIGITS - 1 - floor(log10(typical)), _MAX_DIGITS - 1 - floor(log10(largest))
    )
    return f"#,##0.{'0' * decimal_count}".rstrip(".")


def create_histogram(summary: OutputSummary) -> Chart:
    centers = (summary.bin_edges[:-1] + summary.bin_edges[1:]) / 2
    width = float(summary.bin_edges[1] - summary.bin_edges[0])
    # The labels of neighboring bins must differ, however narrow the distribution is.
    relative_width = width / (np.abs(centers).max() or 1.0)
    digits = max(_BIN_LABEL_DIGITS, 1 - floor(log10(relative_width or 1.0)))
    labels = Values.from_scalars(
        format_scalar(round_significant(center, digits)) for center in centers.tolist()
    )
    series = ChartSeries("Trials", None, None, labels, Values(summary.bin_counts.astype(float)))
    title = f"Histogram of {summary.output.title}"
    x_title = summary.output.label or summary.output.key
    return Chart(
        title, x_title, "Trials", [series], 1, 1, _CHART_WIDTH, _CHART_HEIGHT, kind="histogram"
    )


def create_correlation_chart(summary: OutputSummary) -> Chart:
    items = list(summary.rank_correlations.items())[:MAX_TORNADO_BARS]
    labels = Values.from_scalars(cell.title for cell, _ in items)
    coefficients = Values.from_scalars(coefficient for _, coefficient in items)
    series = [ChartSeries("Rank correlation", None, None, labels, coefficients)]
    title = f"Influence on {summary.output.title}"
    chart = Chart(title, "", "Rank correlation", series, 1, 1, _CHART_WIDTH, _CHART_HEIGHT)
    # An automatic axis may not include 0, which would exaggerate the differences of the bars.
    return replace(chart, kind="bar", y_limits=(-1, 1))


def create_tornado_chart(
    title: str, base_value: float, sensitivities: Sequence[InputSensitivity], change: float
) -> Chart:
    """Create horizontal bars of the output's change from `base_value`, largest swing on top."""
    items = sensitivities[:MAX_TORNADO_BARS]
    labels = Values.from_scalars(item.input.title for item in items)
    ends_by_name = {
        f"Input {100 * change:g}% lower": [item.low for item in items],
        f"Input {100 * change:g}% higher": [item.high for item in items],
    }
    series = []
    for (name, ends), color in zip(ends_by_name.items(), _COLORS, strict=False):
        changes = (end - base_value if isinstance(end, float) else None for end in ends)
        series.append(
            ChartSeries(name, None, None, labels, Values.from_scalars(changes), color=color)
        )
    y_title = f"Change from {format_scalar(round_significant(base_value))}"
    height = _TORNADO_MARGIN + _TORNADO_BAR_HEIGHT * len(items)
    return Chart(title, "", y_title, series, 1, 1, _CHART_WIDTH, height, kind="bar")
