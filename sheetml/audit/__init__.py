"""Inspect workbooks: lint rules, explanations, provenance and differences."""
