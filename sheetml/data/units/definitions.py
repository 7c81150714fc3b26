"""Recognize units of measure, and compute conversion factors between them."""

import re
import unicodedata
from collections import Counter
from fractions import Fraction
from typing import NamedTuple


class _Unit(NamedTuple):
    """A unit of `size` times `base`. Units with the same base are convertible."""

    base: str
    size: Fraction


PERCENT = "%"
# A character class of Unicode's currency signs.
CURRENCY_SIGNS = "$¢£¤¥֏؋৳฿៛\u20a0-\u20c1﷼"

_PREFIX_EXPONENTS = {"p": -12, "n": -9, "μ": -6, "u": -6, "m": -3, "c": -2, "d": -1, "": 0, "h": 2}
_PREFIX_EXPONENTS |= {"k": 3, "M": 6, "G": 9, "T": 12}
_PREFIXES_BY_SYMBOL = dict.fromkeys(
    ["W", "Wh", "J", "Hz", "V", "VA", "N", "Ω", "eV", "Bq"], "nμumkMGT"
)
_PREFIXES_BY_SYMBOL |= {"g": "pnμumk", "m": "nμumcdk", "l": "nμumcdh", "L": "nμumcdh", "s": "nμum"}
_PREFIXES_BY_SYMBOL |= {"Pa": "mhkMG", "A": "pnμumk", "mol": "pnμum", "bar": "m", "cal": "k"}
_UNITS: dict[str, _Unit] = {
    prefix + symbol: _Unit(symbol.replace("L", "l"), Fraction(10) ** _PREFIX_EXPONENTS[prefix])
    for symbol, prefixes in _PREFIXES_BY_SYMBOL.items()
    for prefix in ("", *prefixes)
} | {
    name: _Unit(base_unit, Fraction(size))
    for base_unit, sizes in {
        "g": {"gram": "1", "lb": "453.59237", "lbs": "453.59237", "oz": "28.349523125"},
        "m": {"in": "0.0254", "ft": "0.3048", "yd": "0.9144", "mi mile": "1609.344"},
        "s": {"sec second": "1", "min minute": "60", "h hr hour": "3600", "d day": "86400"}
        | {"wk week": "604800"},
        "month": {"month": "1", "yr year": "12"},
        "molar": {"mM": "1e-3", "μM uM": "1e-6", "nM": "1e-9", "pM": "1e-12"},
        "bit/s": {"Mbps": "1", "MBps": "8"},
        "bit": {"kb Kb": "1e3", "kB KB": "8e3", "Mb": "1e6", "MB": "8e6", "Gb": "1e9", "GB": "8e9"},
        "S": {"mS": "1e-3", "μS uS": "1e-6"},
        "°C": {"°C": "1"},
        "°F": {"°F": "1"},
        "$": {"USD": "1"},
        "€": {"EUR": "1"},
        "£": {"GBP": "1"},
    }.items()
    for names, size in sizes.items()
    for name in names.split()
}
# Spellings that mean one unit in any letter case: "KG" does, and "mw" does not.
_CASELESS_PAIRS = {(name.casefold(), unit) for name, unit in _UNITS.items()}
_CASELESS_COUNTS = Counter(name for name, _ in _CASELESS_PAIRS)
_CASELESS_UNITS = {name: unit for name, unit in _CASELESS_PAIRS if _CASELESS_COUNTS[name] == 1}
# These are mega units, or milli units in the wrong case, so they convert to neither.
_UNITS |= {name: _Unit(name.upper(), Fraction(1)) for name in ("Mg", "Ml", "ML", "Mm", "MA")}
# The words that scale an amount of money, as in "$2 bn".
_MULTIPLIERS = {
    word: Fraction(10) ** exponent
    for words, exponent in {"k thousand": 3, "m mm mn mio million": 6, "b bn billion": 9}.items()
    for word in words.split()
}
_BRACKETED_SUFFIX = re.compile(r"[(\[]\s*(?:in )?([^()\[\]\s]+)\s*[)\]]\s*$")
_WORD = re.compile(r"[^\W\d_]+")


def _look_up_unit(text: str) -> _Unit | None:
    """Look up a unit, a ratio of units, a currency, or a currency with a multiplier."""
    text = unicodedata.normalize("NFKC", text).removesuffix(".")
    if "/" in text:
        numerator, denominator = map(_look_up_unit, text.split("/", 1))
        if numerator and denominator:
            return _Unit(f"{numerator.base}/{denominator.base}", numerator.size / denominator.size)
    currency, _, word = text.partition(" ")
    if multiplier := _MULTIPLIERS.get(word.casefold()):
        return _Unit(_UNITS[currency].base if currency in _UNITS else currency, multiplier)
    if re.fullmatch(f"[{CURRENCY_SIGNS}]", text):
        return _Unit(text, Fraction(1))
    caseless = text.casefold()
    singular = caseless.removesuffix("s") if len(caseless) > 2 else caseless
    return _UNITS.get(text) or _CASELESS_UNITS.get(caseless) or _CASELESS_UNITS.get(singular)


def is_known_unit(text: str) -> bool:
    return _look_up_unit(text) is not None


def parse_header_unit(header: str) -> str:
    """Return the known unit in brackets at the end of `header`, as in "Weight (kg)", or ""."""
    match = _BRACKETED_SUFFIX.search(header)
    return match[1] if match and is_known_unit(match[1]) else ""


def has_unit_conflict(left_text: str, right_text: str) -> bool:
    """Return whether two texts that differ only in case name different units, as mW and MW do."""
    left_words = _WORD.findall(unicodedata.normalize("NFKC", left_text))
    right_words = _WORD.findall(unicodedata.normalize("NFKC", right_text))
    return any(
        left in _UNITS and right in _UNITS and _UNITS[left] != _UNITS[right]
        for left, right in zip(left_words, right_words, strict=False)
        if left.casefold() == right.casefold()
    )


def get_conversion_factor(source_unit: str, target_unit: str) -> Fraction | None:
    """Return the factor from `source_unit` to `target_unit`, or None if there is none."""
    source, target = _look_up_unit(source_unit), _look_up_unit(target_unit)
    if source and target:
        return source.size / target.size if source.base == target.base else None
    stems = {
        unit.casefold().removesuffix(".").removesuffix("s") for unit in (source_unit, target_unit)
    }
    is_same = len(stems) == 1 and not has_unit_conflict(source_unit, target_unit)
    return Fraction(1) if is_same else None
