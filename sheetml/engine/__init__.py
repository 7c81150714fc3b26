"""The calculation engine: blocks of formulas, their dependency graph, and recalculation."""

from sheetml.engine.blocks import Block
from sheetml.engine.calculator import Calculator
from sheetml.engine.error_origin import ErrorOrigin, find_error_origin
from sheetml.engine.options import EngineOptions, Strategy
from sheetml.engine.overlay import Overlay
from sheetml.engine.range_resolution import resolve_areas
from sheetml.engine.references import parse_areas
from sheetml.engine.unsupported import UnsupportedCells
from sheetml.engine.what_if import trace_outputs

__all__ = [
    "Block",
    "Calculator",
    "EngineOptions",
    "ErrorOrigin",
    "Overlay",
    "Strategy",
    "UnsupportedCells",
    "find_error_origin",
    "parse_areas",
    "resolve_areas",
    "trace_outputs",
]
