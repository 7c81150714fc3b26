"""Spills, data tables, external links and precision as displayed."""
