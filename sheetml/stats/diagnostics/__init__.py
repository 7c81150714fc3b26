"""Regression diagnostics."""
