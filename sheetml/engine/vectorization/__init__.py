"""Evaluate many scenarios of a workbook at once, along a batch axis."""
