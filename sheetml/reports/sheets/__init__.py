"""The sheets that sheetml adds to a workbook."""
