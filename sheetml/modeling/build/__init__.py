"""Build a model workbook from a template and a data set."""
