"""The HTML report: a self-contained file that works offline and can be printed."""

from sheetml.reports.html.page import render_report

__all__ = ["render_report"]
