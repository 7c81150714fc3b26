"""Scoring new rows with a fitted workbook, and writing them as a workbook."""
