"""A sheet that is a single table, with an AutoFilter."""

from collections.abc import Container, Mapping

from sheetml.grid import Area, Kind, Values
from sheetml.render.document import get_display_width
from sheetml.reports.sheets.sheet_builder import MAX_COLUMN_WIDTH, TABLE_HEADER_STYLE
from sheetml.xlsx.writer import CellStyle, DataBlock, NewCell, NewSheet

_BODY_STYLE = CellStyle(size=10)
# Widths are in characters.
_NUMBER_WIDTH = 12
_FILTER_BUTTON_WIDTH = 3
_PADDING = 1


def choose_date_format(values: Values) -> str:
    has_time = (values.numbers[values.dense_kinds == Kind.NUMBER] % 1).any()
    return "yyyy-mm-dd hh:mm" if has_time else "yyyy-mm-dd"


def build_table_sheet(
    name: str, columns: Mapping[str, Values], date_headers: Container[str]
) -> NewSheet:
    """Build a sheet of `columns` by header. Those in `date_headers` are formatted as dates."""
    sheet = NewSheet(name, frozen_row_count=1, header_row=1, is_landscape=True, has_gridlines=True)
    styles = []
    for column, (header, values) in enumerate(columns.items(), 1):
        texts = set(map(str, values[values.dense_kinds == Kind.TEXT].to_scalars()))
        is_text = bool(texts) or not (values.dense_kinds == Kind.NUMBER).any()
        number_format, value_width = "", 0 if is_text else _NUMBER_WIDTH
        if header in date_headers:
            number_format = choose_date_format(values)
            value_width = len(number_format)
        styles.append(_BODY_STYLE._replace(number_format=number_format))
        header_style = TABLE_HEADER_STYLE._replace(align="left" if is_text else "center")
        sheet.cells[1, column] = NewCell(header, header_style)
        header_width = get_display_width(header) + _FILTER_BUTTON_WIDTH
        content_width = max(value_width, header_width, *map(get_display_width, texts))
        sheet.column_widths[column] = min(MAX_COLUMN_WIDTH, content_width + _PADDING)
    sheet.data_block = DataBlock(2, list(columns.values()), styles)
    sheet.autofilter = Area(name, 1, 1, sheet.data_block.row_count + 1, len(columns))
    return sheet
