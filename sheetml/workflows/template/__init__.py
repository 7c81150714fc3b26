"""Fill, prepare, fit and describe a workbook that has a Roles sheet."""
