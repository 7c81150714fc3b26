"""The problem that Excel's Solver saves in a workbook."""
