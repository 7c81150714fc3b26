"""Suggest the objective and the variables of a workbook that has no saved model."""
