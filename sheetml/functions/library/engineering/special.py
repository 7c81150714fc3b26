"""The gamma, error and Bessel functions."""

from collections.abc import Callable

from sheetml.autodiff import Numbers
from sheetml.autodiff.rules import special
from sheetml.functions.parameters import Number
from sheetml.functions.registry import function

_STRICT_NUMBER = Number(is_strict=True)


@function("GAMMA", Number())
def gamma(x: Numbers) -> Numbers:
    """Return the gamma function."""
    return special.gamma(x)


@function("GAMMALN GAMMALN.PRECISE", Number(above=0))
def gammaln(x: Numbers) -> Numbers:
    """Return the natural logarithm of the gamma function."""
    return special.gammaln(x)


@function("ERF.PRECISE", _STRICT_NUMBER)
@function("ERF", _STRICT_NUMBER, Number(is_strict=True, default=None), skips_empty=True)
def erf(x: Numbers, upper_limit: Numbers | None = None) -> Numbers:
    """Return the error function, or its difference between two limits."""
    return special.erf(x) if upper_limit is None else special.erf(upper_limit) - special.erf(x)


@function("ERFC ERFC.PRECISE", _STRICT_NUMBER)
def erfc(x: Numbers) -> Numbers:
    """Return the complementary error function."""
    return special.erfc(x)


def _declare_bessel(name: str, compute: Callable[..., Numbers], description: str) -> None:
    def bessel(x: Numbers, order: Numbers) -> Numbers:
        return compute(order, x)

    bessel.__doc__ = f"Return the {description} kind, of integer order."
    function(name, _STRICT_NUMBER, Number(is_strict=True, is_integer=True, at_least=0))(bessel)


_declare_bessel("BESSELI", special.iv, "modified Bessel function of the first")
_declare_bessel("BESSELJ", special.jv, "Bessel function of the first")
_declare_bessel("BESSELK", special.kv, "modified Bessel function of the second")
_declare_bessel("BESSELY", special.yv, "Bessel function of the second")
