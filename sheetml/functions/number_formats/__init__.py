"""Format values with Excel's number format codes, in US English."""

from sheetml.functions.number_formats.sections import format_value
from sheetml.functions.number_formats.tokenizer import NumberFormatError

__all__ = ["NumberFormatError", "format_value"]
