"""Rewrite a formula's references when sheets are deleted."""

from collections.abc import Collection

from sheetml.formula.tokenizer import FormulaSyntaxError, tokenize, unquote_sheet


def invalidate_references(text: str, sheets: Collection[str], tables: Collection[str] = ()) -> str:
    """Replace each reference to one of `sheets` or `tables`, both in lower case, with #REF!."""
    try:
        tokens = list(tokenize(text))
    except FormulaSyntaxError:
        return text
    segments, is_deleted = [], False
    for token in tokens:
        if token.lastgroup == "spill" and is_deleted:
            continue
        qualifier = unquote_sheet(token["sheet"] or "").lower()
        table = (token["table"] or token["name"] or "").partition("[")[0].lower()
        is_deleted = table in tables or any(name in sheets for name in qualifier.split(":"))
        segments.append("#REF!" if is_deleted else token[0])
    return "".join(segments)
