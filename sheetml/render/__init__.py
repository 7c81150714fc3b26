"""The document model of a report, and its renderers for the terminal and for notebooks."""

from sheetml.render.document import ReportSection, ReportTable
from sheetml.render.terminal import render_text

__all__ = [
    "ReportSection",
    "ReportTable",
    "render_text",
]
