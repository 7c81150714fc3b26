"""Score new rows with the row formulas of a fitted workbook, whether a template or hand-built.

A *column* is the `Area` with one cell for each data row; in horizontal data it is a sheet row.
"""
