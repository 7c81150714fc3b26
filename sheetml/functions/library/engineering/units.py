"""Conversion between units of measurement."""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from sheetml.autodiff import Numbers
from sheetml.functions.parameters import Number, Text
from sheetml.functions.registry import function
from sheetml.functions.results import set_error_where
from sheetml.grid import Kind, Values

_INCH = 0.0254
_FOOT = 0.3048
_POUND = 453.59237
_GRAVITY = 9.80665
_POUND_FORCE = _POUND / 1000 * _GRAVITY
_HORSEPOWER = 550 * _FOOT * _POUND_FORCE
_GALLON = 231 * _INCH**3
_UK_GALLON = 4.54609e-3
_SURVEY_FOOT = 1200 / 3937
_LIGHT_YEAR = 9_460_730_472_580_800.0

# Each unit's names, and its scale relative to the quantity's base unit. An asterisk marks the units
# that accept a prefix. The physical constants are Excel's, which are not the latest values.
# fmt: off
_LENGTHS_WITH_POWERS = {
    "*m": 1.0, "*ang": 1e-10, "in": _INCH, "ft": _FOOT, "yd": 0.9144, "mi": 1609.344,
    "Nmi": 1852.0, "ly": _LIGHT_YEAR, "Pica Picapt": _INCH / 72,
}
_UNIT_SCALES: dict[str, dict[str, float]] = {
    "mass": {
        "*g": 1.0, "*u": 1.660538782e-24, "sg": _POUND * _GRAVITY / _FOOT, "lbm": _POUND,
        "ozm": _POUND / 16, "grain": _POUND / 7000, "stone": 14 * _POUND, "ton": 2000 * _POUND,
        "cwt shweight": 100 * _POUND, "uk_cwt lcwt hweight": 112 * _POUND,
        "uk_ton LTON brton": 2240 * _POUND,
    },
    "length": {
        **_LENGTHS_WITH_POWERS,
        "*ly": _LIGHT_YEAR, "*parsec pc": 3.08567758128155e16, "ell": 45 * _INCH,
        "pica": _INCH / 6, "survey_mi": 5280 * _SURVEY_FOOT,
    },
    "area": {
        "*ar": 100.0, "ha": 1e4, "Morgen": 2500.0,
        "uk_acre": 43_560 * _FOOT**2, "us_acre": 43_560 * _SURVEY_FOOT**2,
    },
    "volume": {
        "*l L lt": 1e-3, "tspm": 5e-6, "tsp": _GALLON / 768, "tbs": _GALLON / 256,
        "oz": _GALLON / 128, "cup": _GALLON / 16, "pt us_pt": _GALLON / 8, "qt": _GALLON / 4,
        "gal": _GALLON, "barrel": 42 * _GALLON, "bushel": 2150.42 * _INCH**3,
        "*uk_pt": _UK_GALLON / 8, "uk_qt": _UK_GALLON / 4, "uk_gal": _UK_GALLON,
        "GRT regton": 100 * _FOOT**3, "MTON": 40 * _FOOT**3,
    },
    "time": {"*s sec": 1.0, "mn min": 60.0, "hr": 3600.0, "d day": 86_400.0, "yr": 31_557_600.0},
    "speed": {
        "*m/s m/sec": 1.0, "*m/h m/hr": 1 / 3600, "*mph": 0.44704,
        "kn": 1852 / 3600, "admkn": 6080 * _FOOT / 3600,
    },
    "pressure": {
        "*Pa p": 1.0, "*atm at": 101_325.0, "*mmHg": 133.322,
        "psi": _POUND_FORCE / _INCH**2, "Torr": 101_325 / 760,
    },
    "force": {"*N": 1.0, "*dyn dy": 1e-5, "lbf": _POUND_FORCE, "*pond": _GRAVITY / 1000},
    "energy": {
        "*J": 1.0, "*e": 1e-7, "*c": 4.184, "*cal": 4.1868, "*eV ev": 1.602176487e-19,
        "*Wh wh": 3600.0, "HPh hh": 3600 * _HORSEPOWER, "flb": _FOOT * _POUND_FORCE,
        "BTU btu": 1055.05585262,
    },
    "power": {"*W w": 1.0, "HP h": _HORSEPOWER, "PS": 75 * _GRAVITY},
    "magnetism": {"*T": 1.0, "*ga": 1e-4},
    "temperature": {"*K kel": 1.0, "C cel": 1.0, "F fah": 5 / 9, "Rank": 5 / 9, "Reau": 1.25},
    "information": {"*bit": 1.0, "*byte": 8.0},
}
# fmt: on
# Temperatures are converted relative to the freezing point of water, given here in each unit.
_FREEZING_POINTS = {"*K kel": 273.15, "F fah": 32.0, "Rank": 491.67}
_SI_PREFIXES = {
    **{prefix: float(f"1e{3 * power}") for power, prefix in enumerate("kMGTPEZY", 1)},
    **{prefix: float(f"1e-{3 * power}") for power, prefix in enumerate("munpfazy", 1)},
} | {"h": 100.0, "da": 10.0, "e": 10.0, "d": 0.1, "c": 0.01}
_BINARY_PREFIXES = {f"{letter}i": 1024.0**power for power, letter in enumerate("kMGTPEZY", 1)}
_LENGTH_EXPONENTS = {"area": 2, "volume": 3}


class _ConvertUnit(NamedTuple):
    # The position of its quantity in `_UNIT_SCALES`; a float so that it can be NaN.
    quantity_index: float
    scale: float
    offset: float


def _iter_definitions(quantity: str) -> Iterator[tuple[str, float, list[str], int]]:
    """Yield the names, scale, name suffixes and exponent of each unit of `quantity`."""
    for names, scale in _UNIT_SCALES[quantity].items():
        yield names, scale, [""], 1
    if exponent := _LENGTH_EXPONENTS.get(quantity):
        for names, scale in _LENGTHS_WITH_POWERS.items():
            yield names, scale, [str(exponent), f"^{exponent}"], exponent


@cache
def _build_unit_table() -> dict[str, _ConvertUnit]:
    unprefixed, prefixed = {}, {}
    for index, quantity in enumerate(_UNIT_SCALES):
        prefixes = _SI_PREFIXES | (_BINARY_PREFIXES if quantity == "information" else {})
        for names, scale, suffixes, exponent in _iter_definitions(quantity):
            offset = _FREEZING_POINTS.get(names, 0.0)
            allowed_prefixes = prefixes if names.startswith("*") else {}
            for stem, suffix in product(names.lstrip("*").split(), suffixes):
                unprefixed[stem + suffix] = _ConvertUnit(index, scale**exponent, offset)
                for prefix, factor in allowed_prefixes.items():
                    unit = _ConvertUnit(index, (scale * factor) ** exponent, offset / factor)
                    prefixed[prefix + stem + suffix] = unit
    # An ambiguous name means the unit without a prefix.
    return prefixed | unprefixed


def _look_up_units(names: Any) -> _ConvertUnit:
    """Return a `_Unit` whose fields are arrays shaped like `names`; NaN for an unknown name."""
    units = _build_unit_table()
    unknown_unit = _ConvertUnit(np.nan, np.nan, np.nan)
    fields = np.array([units.get(name, unknown_unit) for name in names.flat])
    return _ConvertUnit(*fields.T.reshape(3, *names.shape))


@function("CONVERT", Number(is_strict=True), Text(), Text())
def convert(number: Numbers, from_unit: Any, to_unit: Any) -> Values:
    """Return a measurement converted to another unit."""
    source, target = _look_up_units(from_unit), _look_up_units(to_unit)
    converted = (number - source.offset) * source.scale / target.scale + target.offset
    return set_error_where(source.quantity_index != target.quantity_index, Kind.NA, converted)
