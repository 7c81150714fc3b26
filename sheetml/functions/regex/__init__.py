"""Excel's PCRE2 regular expressions, run on RE2, whose time and memory are bounded.

A pattern gives PCRE2's result, or raises `UnsupportedError` where RE2 cannot reproduce that.
"""

from sheetml.functions.regex.matching import Match, Matcher
from sheetml.functions.regex.syntax import PatternError

__all__ = ["Match", "Matcher", "PatternError"]
