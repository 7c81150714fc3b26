"""Patch a package with new values and moved cells; add sheets, styles and charts."""

from sheetml.xlsx.writer.new_sheets.charts import Chart, ChartSeries
from sheetml.xlsx.writer.new_sheets.specification import DataBlock, NewCell, NewSheet
from sheetml.xlsx.writer.new_sheets.styles import CellStyle
from sheetml.xlsx.writer.new_workbook import save_new_workbook
from sheetml.xlsx.writer.save import check_suffix, save_document

__all__ = [
    "CellStyle",
    "Chart",
    "ChartSeries",
    "DataBlock",
    "NewCell",
    "NewSheet",
    "check_suffix",
    "save_document",
    "save_new_workbook",
]
