"""The command line: it parses options, makes one Python call and prints the result."""

from sheetml.cli.entry_point import main, run

__all__ = ["main", "run"]
