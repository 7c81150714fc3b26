"""Evaluation strategies for formulas that are not filled over a range."""
