"""The sheets that `predict` writes: a row of live formulas for each record, and what they read."""

import math
from collections.abc import Container, Sequence

import numpy as np

from sheetml.grid import Area, Kind, Values
from sheetml.prediction.live_sheet import FROZEN_FIRST_ROW, FROZEN_SHEET, FrozenRange, LiveSheet
from sheetml.prediction.scored_rows import (
    CONFIDENCE_HEADERS,
    PREDICTION_INTERVAL_HEADERS,
    REASON_HEADER,
)
from sheetml.prediction.scoring import HEADER_ROW
from sheetml.reports.sheets.sheet_builder import TABLE_HEADER_STYLE
from sheetml.xlsx.writer import CellStyle, DataBlock, NewCell, NewSheet

_FORMULA_STYLE = CellStyle(size=10, align="right")
_INPUT_STYLE = _FORMULA_STYLE._replace(color="0000FF")
_RESULT_STYLE = _FORMULA_STYLE._replace(bold=True, fill="E2EFDA")
_REASON_STYLE = _FORMULA_STYLE._replace(align="left", color="C00000")
_HEADER_STYLE = TABLE_HEADER_STYLE._replace(align="right", wrap=True)
_HEADER_HEIGHT = 28
_DEFAULT_WIDTH = 13
_DATE_WIDTH = 18
_REASON_WIDTH = 45
_SHOWN_DIGITS = 4
_MAX_DECIMALS = 8
_NOTE_STYLE = CellStyle(size=10, italic=True, color="595959", align="left")
_LABEL_STYLE = CellStyle(size=10, align="left", wrap=True)
_LABEL_WIDTH = 32
_CONSTANT_WIDTH = 16


def build_predictions_sheet(live_sheet: LiveSheet, date_headers: Container[str]) -> NewSheet:
    """Build the sheet of `live_sheet`. The columns in `date_headers` are formatted as dates."""

    def choose_style(column: int, header: str) -> CellStyle:
        if header == REASON_HEADER:
            return _REASON_STYLE
        is_limit = header in (*CONFIDENCE_HEADERS, *PREDICTION_INTERVAL_HEADERS)
        if is_limit or column in live_sheet.formulas:
            style = _RESULT_STYLE if header in live_sheet.result_headers else _FORMULA_STYLE
            number_format = _choose_number_format(live_sheet.columns[header])
            return style._replace(bold=style.bold and not is_limit, number_format=number_format)
        if header not in date_headers:
            return _INPUT_STYLE
        has_times = (live_sheet.columns[header].numbers % 1 > 0).any()
        date_format = "yyyy-mm-dd hh:mm:ss" if has_times else "yyyy-mm-dd"
        return _INPUT_STYLE._replace(number_format=date_format)

    def choose_width(header: str) -> float:
        if header == REASON_HEADER:
            return _REASON_WIDTH
        return _DATE_WIDTH if header in date_headers else _DEFAULT_WIDTH

    layout, headers = live_sheet.layout, dict(enumerate(live_sheet.columns, 1))
    styles = [choose_style(column, header) for column, header in headers.items()]
    cells = {(HEADER_ROW, column): NewCell(text, _HEADER_STYLE) for column, text in headers.items()}
    cells[HEADER_ROW, len(headers)] = NewCell(REASON_HEADER, _HEADER_STYLE._replace(align="center"))
    for column, values in live_sheet.history.items():
        for row, value in enumerate(values.to_scalars(), layout.first_row - values.size):
            cells[row, column] = NewCell(value, styles[column - 1]._replace(italic=True))
            cells[row, len(headers)] = NewCell(
                "Earlier row, which the series continues", _NOTE_STYLE
            )
    last_row = layout.first_row + layout.row_count - 1
    return NewSheet(
        layout.sheet_name,
        cells,
        DataBlock(layout.first_row, list(live_sheet.columns.values()), styles, live_sheet.formulas),
        column_widths={column: choose_width(header) for column, header in headers.items()},
        row_heights={HEADER_ROW: _HEADER_HEIGHT},
        frozen_row_count=HEADER_ROW,
        autofilter=Area(layout.sheet_name, HEADER_ROW, 1, last_row, len(headers)),
        header_row=HEADER_ROW,
        is_landscape=True,
    )


def _choose_number_format(values: Values) -> str:
    """Choose the decimals that show a typical number of `values`. Integers keep General."""
    numbers = values.numbers[(values.dense_kinds == Kind.NUMBER) & (values.numbers != 0)]
    if not (numbers % 1).any():
        return ""
    exponent = math.floor(math.log10(np.median(np.abs(numbers))))
    decimal_count = max(1, _SHOWN_DIGITS - 1 - exponent)
    return "0.000E+00" if decimal_count > _MAX_DECIMALS else "0." + "0" * decimal_count


def build_frozen_sheet(ranges: Sequence[FrozenRange], source_name: str) -> NewSheet:
    """Build the sheet that has the values of `ranges`, each with its labels and its source."""
    note = f"The cells of {source_name} that the predictions read, as values."
    cells = {
        (1, 1): NewCell("Coefficients and constants", CellStyle(bold=True, size=14)),
        (2, 1): NewCell(note, _NOTE_STYLE),
    }
    last_column = max((frozen.area.right for frozen in ranges), default=0)
    headers = ["Label", "Source", "Value", *[None] * last_column][:last_column]
    for column, header in enumerate(headers, 1):
        style = _HEADER_STYLE if header == "Value" else _HEADER_STYLE._replace(align="left")
        cells[FROZEN_FIRST_ROW - 1, column] = NewCell(header, style)
    for area, values, labels, source in ranges:
        cells[area.top, 2] = NewCell(source, _LABEL_STYLE)
        for row, label in enumerate(labels, area.top):
            cells[row, 1] = NewCell(label or None, _LABEL_STYLE)
        for cell, value in zip(area.iter_cells(), values.to_scalars(), strict=True):
            cells[cell.row, cell.column] = NewCell(value, _INPUT_STYLE)
    widths = dict.fromkeys(range(1, last_column + 1), float(_CONSTANT_WIDTH))
    widths |= {1: _LABEL_WIDTH, 2: _LABEL_WIDTH}
    return NewSheet(FROZEN_SHEET, cells, column_widths=widths, is_landscape=True)
