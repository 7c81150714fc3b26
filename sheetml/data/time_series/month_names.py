"""Parse month names in the languages whose date headers `periods` recognizes."""

import unicodedata
from functools import cache

from sheetml.functions.calendar.serial_dates import MONTH_NAMES

_MIN_PREFIX_LENGTH = 3
_NAMES_BY_LANGUAGE = (
    " ".join(MONTH_NAMES),
    "Januar Februar März April Mai Juni Juli August September Oktober November Dezember",
    "Jänner Feber Mrz",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
    "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
    "januari februari maart april mei juni juli augustus september oktober november december",
    "jan feb mrt apr maj",
    "มกราคม กุมภาพันธ์ มีนาคม เมษายน พฤษภาคม มิถุนายน กรกฎาคม สิงหาคม กันยายน ตุลาคม พฤศจิกายน ธันวาคม",
    "ม.ค. ก.พ. มี.ค. เม.ย. พ.ค. มิ.ย. ก.ค. ส.ค. ก.ย. ต.ค. พ.ย. ธ.ค.",
)


def _normalize_name(name: str) -> str:
    """Fold the case of `name`, and remove its Latin accents and any final period."""
    letters = unicodedata.normalize("NFD", name.casefold().removesuffix("."))
    return "".join(letter for letter in letters if not "\u0300" <= letter <= "\u036f")


@cache
def _build_prefix_index() -> dict[str, set[int]]:
    index: dict[str, set[int]] = {}
    for names in _NAMES_BY_LANGUAGE:
        for month, name in enumerate(map(_normalize_name, names.split()), 1):
            for length in range(_MIN_PREFIX_LENGTH, len(name) + 1):
                index.setdefault(name[:length], set()).add(month)
    return index


def parse_month_name(text: str) -> int | None:
    """Return the month, from 1 to 12, that `text` names or abbreviates unambiguously."""
    months = _build_prefix_index().get(_normalize_name(text), set())
    return min(months) if len(months) == 1 else None
