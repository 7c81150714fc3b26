"""Lay out a report on a new sheet, row by row from the top."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import batched, cycle
from math import isfinite, isnan

import numpy as np

from sheetml.array_types import Array, Mask
from sheetml.audit.provenance.generated_sheets import SIGNATURE_ROW, format_signature_line
from sheetml.audit.provenance.record_format import FORMAT_VERSIONS
from sheetml.audit.provenance.sheet_labels import CHARTS_TITLE, SheetRole
from sheetml.audit.provenance.sheet_signature import compute_signature
from sheetml.formatting import format_scalar, round_significant
from sheetml.grid import Area, CellStorage, Kind, Scalar, Values
from sheetml.render.document import (
    ReportRow,
    ReportSection,
    ReportTable,
    get_display_width,
    wrap_text,
)
from sheetml.render.number_styles import NumberFormatter
from sheetml.render.plot import Plot
from sheetml.xlsx.writer import CellStyle, Chart, ChartSeries, DataBlock, NewCell, NewSheet

_ACCENT_COLOR = "1F3864"
_BORDER_COLOR = "8EA9DB"
_HEADER_FILL = "D9E1F2"
_MUTED_COLOR = "595959"
_SERIES_COLORS = ("1F4E79", "C55A11", "548235", "7030A0", "BF9000", "2E9BB5", "C00000")
_CONTOUR_COLOR = "222222"
_REFERENCE_LINE_COLOR = "7F7F7F"
_BAND_COLORS = ("5B9BD5", "A6A6A6")

LEFT_STYLE = CellStyle(align="left", vertical="center")
RIGHT_STYLE = LEFT_STYLE._replace(align="right")
PARAGRAPH_STYLE = LEFT_STYLE._replace(wrap=True)
FOOTNOTE_STYLE = PARAGRAPH_STYLE._replace(size=9, color=_MUTED_COLOR)
# For the header row of a sheet that is a single table.
TABLE_HEADER_STYLE = CellStyle(
    size=10, bold=True, color=_ACCENT_COLOR, fill=_HEADER_FILL, border=_BORDER_COLOR
)
_TITLE_STYLE = CellStyle(bold=True, size=16, color=_ACCENT_COLOR)
_HEADING_STYLE = LEFT_STYLE._replace(bold=True, size=12, color=_ACCENT_COLOR, border=_ACCENT_COLOR)
_HEADER_STYLE = PARAGRAPH_STYLE._replace(bold=True, fill=_HEADER_FILL, border=_BORDER_COLOR)
_LABEL_STYLE = PARAGRAPH_STYLE._replace(color=_MUTED_COLOR)
# Its number format displays nothing. A hidden row would count as hidden content of the user's.
_INVISIBLE_STYLE = CellStyle(number_format=";;;")

# Heights and chart sizes are in points, and column widths in characters of the default font.
_DEFAULT_FONT_SIZE = 11
_LINE_HEIGHT = 15
_TITLE_HEIGHT = 24
_INVISIBLE_ROW_HEIGHT = 3
_ROW_PADDING = 2
_POINTS_PER_CHARACTER = 5.25
_COLUMN_PADDING = 2
MAX_COLUMN_WIDTH = 60
# Longer text in a report's table is wrapped. The last width applies to all further columns.
_MAX_REPORT_COLUMN_WIDTHS = (26, 36, 18)
_MAX_HEADER_LINE_WIDTH = 14
# Bold and capital letters are wider than the digits by which column widths are measured.
_TEXT_WIDTH_FACTOR = 1.05
# Excel's limits.
_MAX_ROW_HEIGHT = 409
_MAX_TEXT_LENGTH = 32_767

# A longer table is written as a data block, whose numbers have the General format.
MAX_FORMATTED_ROWS = 2000
_CHART_ROW_COUNT = 18
_CHART_MARGIN = 4
_PREFERRED_CHART_WIDTH = 340
# The right chart starts at the first column edge beyond the preferred width, or beyond this
# fraction of a narrow sheet.
_RIGHT_CHART_START = 0.45
# Chart values are rounded to this many digits of their range.
_CHART_DIGITS = 5


class SheetBuilder:
    """Appends content to a new `sheet`. `last_row` is the last row that is in use."""

    def __init__(self, name: str, title: str, column_widths: Sequence[float]) -> None:
        self.sheet = NewSheet(
            name, column_widths=dict(enumerate(column_widths, 1)), row_heights={1: _TITLE_HEIGHT}
        )
        self.sheet.cells[1, 1] = NewCell(title, _TITLE_STYLE)
        self.column_count = len(column_widths)
        self.last_row = SIGNATURE_ROW

    def write_signature(self, role: SheetRole) -> None:
        """Write the signature line, with checksums of all that has been added so far."""
        formula_count = sum(1 for cell in self.sheet.cells.values() if cell.formula)
        signature = compute_signature(self._collect_constants(), self.last_row, 1 + formula_count)
        text = format_signature_line(role, FORMAT_VERSIONS[role], signature)
        self._write_merged_cell(SIGNATURE_ROW, 1, NewCell(text, _INVISIBLE_STYLE))
        self.sheet.row_heights[SIGNATURE_ROW] = _INVISIBLE_ROW_HEIGHT

    def _collect_constants(self) -> CellStorage:
        """Return the constants of the sheet as they will be read back from the file."""
        constants = {key: cell.value for key, cell in self.sheet.cells.items() if not cell.formula}
        rows, columns = np.array(list(constants)).T
        cells = CellStorage()
        cells.reserve(Area("", 1, 1, self.last_row, max(self.column_count, int(columns.max()))))
        cells.scatter(rows, columns, Values.from_scalars(constants.values()))
        if data_block := self.sheet.data_block:
            for column, values in enumerate(data_block.columns, 1):
                # A number that is not finite is written as a blank.
                is_blank = ~np.isfinite(values.numbers) & (values.dense_kinds == Kind.NUMBER)
                kinds = np.where(is_blank, np.uint8(Kind.BLANK), values.dense_kinds)
                numbers = np.where(is_blank, 0, values.numbers)
                area = Area("", data_block.top, column, data_block.top + values.size - 1, column)
                cells.write(area, Values(numbers, kinds, values.texts)[:, None])
        return cells

    def add_preserved_cells(self, cells: Mapping[int, NewCell], default_style: CellStyle) -> None:
        """Put the user's `cells`, keyed by column, in the last row."""
        for column, cell in cells.items():
            self._write_cell(self.last_row, column, cell._replace(style=default_style))

    def add_paragraph(self, cell: NewCell) -> None:
        self.last_row += 1
        self._write_merged_cell(self.last_row, 1, cell)

    def add_fact(self, label: str, value: Scalar, style: CellStyle = PARAGRAPH_STYLE) -> None:
        self.add_row([label], [_LABEL_STYLE])
        cell = NewCell(_to_cell_value(value), apply_number_format(style, NumberFormatter(), value))
        self._write_merged_cell(self.last_row, 2, cell)

    def add_invisible_fact(self, label: str, text: str) -> None:
        """Add a fact that sheetml reads back, and that means nothing to a reader."""
        self.add_row([label, text], [_INVISIBLE_STYLE])
        self.sheet.row_heights[self.last_row] = _INVISIBLE_ROW_HEIGHT

    def add_row(self, values: ReportRow, styles: Sequence[CellStyle]) -> None:
        """Add a row of `values`. The last of `styles` applies to all the remaining ones."""
        self.last_row += 1
        for index, value in enumerate(values):
            style = styles[min(index, len(styles) - 1)]
            self._write_cell(self.last_row, index + 1, NewCell(_to_cell_value(value), style))

    def add_heading(self, title: str) -> None:
        """Add a blank row, and then `title` with a border across the sheet."""
        self.last_row += 1
        self.add_row([title, *[None] * (self.column_count - 1)], [_HEADING_STYLE])

    def add_headers(self, headers: Sequence[str], styles: Sequence[CellStyle]) -> None:
        """Add a header row, aligned like the columns that have `styles`."""
        self.add_row(headers, [_HEADER_STYLE._replace(align=style.align) for style in styles])

    def add_data_block(
        self, columns: Sequence[Values], styles: Sequence[CellStyle], is_hidden: Mask | None = None
    ) -> None:
        """Add a table body that is written column-wise, which is fast. A sheet can have one."""
        self.sheet.data_block = DataBlock(self.last_row + 1, columns, styles, is_hidden=is_hidden)
        self.last_row += self.sheet.data_block.row_count

    def add_section(
        self,
        section: ReportSection,
        use_data_block: bool = False,
        fact_styles: Mapping[str, CellStyle] | None = None,
    ) -> None:
        """Add `section`. `fact_styles` has the style of a fact's value, by its label."""
        self.add_heading(section.title)
        for label, value in section.facts:
            self.add_fact(label, value, (fact_styles or {}).get(label, PARAGRAPH_STYLE))
        if section.table:
            self._add_table(section.table, use_data_block)
        for note in section.notes:
            self.add_paragraph(NewCell(_to_cell_value(note), PARAGRAPH_STYLE))

    def add_charts(self, plots: Sequence[Plot]) -> None:
        """Add charts in pairs. They have literal values, so sorting a sheet cannot change them."""
        if not plots:
            return
        self.add_heading(CHARTS_TITLE)
        edges = np.cumsum([0, *self.sheet.column_widths.values()]) * _POINTS_PER_CHARACTER
        right_start = min(edges[-1] * _RIGHT_CHART_START, _PREFERRED_CHART_WIDTH)
        split_index = int(np.searchsorted(edges, right_start))
        split_index = min(split_index, self.column_count - 1)
        width = min(edges[split_index], edges[-1] - edges[split_index]) - _CHART_MARGIN
        for pair in batched(plots, 2, strict=False):
            for plot, column in zip(pair, (1, 1 + split_index), strict=False):
                self.sheet.charts.append(_create_chart(plot, self.last_row + 1, column, width))
            self.last_row += _CHART_ROW_COUNT

    def _add_table(self, table: ReportTable, use_data_block: bool) -> None:
        styles = _choose_column_styles(table)
        self.add_headers(table.headers, styles)
        if use_data_block:
            columns = zip(*table.rows, strict=True)
            self.add_data_block(list(map(_to_column_values, columns)), styles)
        else:
            formatters = table.create_formatters()
            for row in table.rows:
                self.add_row(
                    row, list(map(apply_number_format, styles, formatters, row, strict=True))
                )
        for text in table.legend:
            self.add_paragraph(NewCell(text, FOOTNOTE_STYLE))

    def _write_merged_cell(self, row: int, first_column: int, cell: NewCell) -> None:
        """Write `cell`, merged from `first_column` to the last column."""
        self.sheet.merged_areas.append(
            Area(self.sheet.name, row, first_column, row, self.column_count)
        )
        self._write_cell(row, first_column, cell, self.column_count)

    def _write_cell(self, row: int, column: int, cell: NewCell, last_column: int = 0) -> None:
        """Write `cell`, and make its row tall enough for the text to wrap up to `last_column`."""
        sheet = self.sheet
        sheet.cells[row, column] = cell
        if not (cell.style.wrap and isinstance(cell.value, str) and column <= self.column_count):
            return
        # Excel does not autofit a row's height to merged cells, so every height is estimated.
        columns = range(column, max(column, last_column) + 1)
        font_scale = cell.style.size / _DEFAULT_FONT_SIZE
        width = (
            sum(sheet.column_widths[index] for index in columns) / font_scale / _TEXT_WIDTH_FACTOR
        )
        if get_display_width(cell.value) > width:
            height = len(wrap_text(cell.value, width)) * _LINE_HEIGHT * font_scale + _ROW_PADDING
            sheet.row_heights[row] = min(
                max(height, sheet.row_heights.get(row, 0)), _MAX_ROW_HEIGHT
            )


def apply_number_format(style: CellStyle, formatter: NumberFormatter, value: Scalar) -> CellStyle:
    number_format = formatter.get_excel_format(value)
    return style._replace(number_format=number_format) if number_format else style


def _choose_column_styles(table: ReportTable) -> list[CellStyle]:
    """Left-align the leading text columns. Text after numbers is right-aligned, to keep a gap."""
    styles: list[CellStyle] = []
    align_right = False
    for index in range(len(table.headers)):
        is_numeric = table.is_numeric_column(index)
        align_right |= is_numeric
        styles.append((RIGHT_STYLE if align_right else LEFT_STYLE)._replace(wrap=not is_numeric))
    return styles


def _create_chart(plot: Plot, row: int, column: int, width: float) -> Chart:
    x_limits, y_limits = ((0.0, 1.0) if is_unit else None for is_unit in plot.has_unit_axes)
    return Chart(
        plot.title,
        plot.x_title,
        plot.y_title,
        list(_iter_chart_series(plot)),
        row,
        column,
        width,
        _CHART_ROW_COUNT * _LINE_HEIGHT - _CHART_MARGIN,
        x_limits,
        y_limits,
        has_log_x=plot.has_log_x,
    )


def _iter_chart_series(plot: Plot) -> Iterator[ChartSeries]:
    """Convert the series. A scatter chart cannot fill a band, so that becomes two dashed lines."""
    colors, band_colors = cycle(_SERIES_COLORS), cycle(_BAND_COLORS)
    for series in plot.series:
        x_values = _round_for_chart(series.x, is_logarithmic=plot.has_log_x)
        line = ChartSeries(series.name, None, None, x_values, _round_for_chart(series.y))
        line = replace(line, is_in_legend=series.is_in_legend)
        if series.style == "contour":
            yield replace(line, mark="line", color=_CONTOUR_COLOR)
        elif series.style == "band":
            assert series.upper_y is not None
            line = replace(line, mark="dashes", color=next(band_colors))
            yield line
            yield replace(line, y_values=_round_for_chart(series.upper_y), is_in_legend=False)
        else:
            color = _REFERENCE_LINE_COLOR if series.style == "dashes" else next(colors)
            yield replace(line, mark=series.style, color=color)


def _round_for_chart(numbers: Array, is_logarithmic: bool = False) -> Values:
    """Round `numbers` relative to their range, to keep the chart's literals short."""
    if is_logarithmic or not numbers.size:
        return Values(np.array([round_significant(number) for number in numbers.tolist()], float))
    decimal_places = _CHART_DIGITS - 1 - int(np.floor(np.log10(np.ptp(numbers) or 1.0)))
    return Values(np.array([round(number, decimal_places) for number in numbers.tolist()]))


def compute_column_widths(
    tables: Iterable[ReportTable], min_widths: Sequence[float]
) -> list[float]:
    """Fit the columns to the texts of `tables`. The last of `min_widths` is repeated as needed."""
    widths = list(min_widths)
    for table in tables:
        text_rows = table._replace(rows=table.rows[:MAX_FORMATTED_ROWS]).format_rows()
        for index, (header, *texts) in enumerate(zip(table.headers, *text_rows, strict=False)):
            if index == len(widths):
                widths.append(min_widths[-1])
            max_width = _MAX_REPORT_COLUMN_WIDTHS[min(index, len(_MAX_REPORT_COLUMN_WIDTHS) - 1)]
            if table.rows[MAX_FORMATTED_ROWS:]:
                # The rows of a data block have one line.
                max_width = MAX_COLUMN_WIDTH
            header_lines = wrap_text(header, _MAX_HEADER_LINE_WIDTH)
            text_width = max(map(get_display_width, [*header_lines, *texts]), default=0)
            widths[index] = max(widths[index], min(text_width + _COLUMN_PADDING, max_width))
    return widths


def _to_cell_value(value: Scalar) -> Scalar:
    """Convert `value` to what a cell can hold: NaN and "" to a blank, and an infinity to text."""
    if isinstance(value, str):
        return value[:_MAX_TEXT_LENGTH] or None
    if isinstance(value, float) and not isfinite(value):
        return None if isnan(value) else format_scalar(value)
    return value


def _to_column_values(column: ReportRow) -> Values:
    """Apply `_to_cell_value` to a column, with a vectorized path for its finite floats."""
    numbers = np.array([value if type(value) is float else np.nan for value in column])
    special_indices = np.flatnonzero(~np.isfinite(numbers))
    special_values = Values.from_scalars(
        [_to_cell_value(column[index]) for index in special_indices.tolist()]
    )
    # Append the converted values, and gather each in place of its NaN.
    gather_indices = np.arange(len(column))
    gather_indices[special_indices] = len(column) + np.arange(len(special_indices))
    return Values.concatenate([Values(numbers), special_values], 0)[gather_indices]
