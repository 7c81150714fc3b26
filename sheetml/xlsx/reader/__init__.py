"""Read the parts of a package into a `Workbook`."""
