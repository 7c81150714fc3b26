"""Validate a formula that a user typed in an option, before it is written to a workbook."""

from sheetml.errors import SheetmlError
from sheetml.formula import parse_formula, syntax_tree
from sheetml.formula.encoding import encode_formula
from sheetml.functions.registry import find_function


def encode_user_formula(text: str, location: str) -> str:
    """Encode `text` by `encode_formula`, and check the argument count of each known function."""
    encoded = encode_formula(text, location, lambda name: find_function(name.upper()) is not None)
    for node in syntax_tree.walk(parse_formula(encoded)):
        if isinstance(node, syntax_tree.Call) and (function := find_function(node.name)):
            argument_count = len(node.arguments)
            if function.match_parameters(argument_count) is None:
                noun = "argument" if argument_count == 1 else "arguments"
                raise SheetmlError(
                    f"{location} is not valid in Excel: {node.name} does not take {argument_count} "
                    f"{noun}. Correct it."
                )
    return encoded
