"""The content of a fit report."""
