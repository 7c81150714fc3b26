"""Lint rules for common spreadsheet errors. They inspect formula blocks, not single cells."""
