"""Parse, translate, print and encode formulas."""

from sheetml.formula.encoding import encode_formula
from sheetml.formula.parser import parse_formula
from sheetml.formula.tokenizer import FormulaSyntaxError
from sheetml.formula.translation import (
    compute_r1c1_key,
    make_references_absolute,
    translate_formula,
)

__all__ = [
    "FormulaSyntaxError",
    "compute_r1c1_key",
    "encode_formula",
    "make_references_absolute",
    "parse_formula",
    "translate_formula",
]
