"""Explain a calculation: its formulas with labels, evaluation steps and precedents."""
