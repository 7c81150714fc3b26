"""Expected texts are Excel's, as recorded by the numfmt project, or follow Microsoft's examples."""

import pytest

from sheetml.functions import UnsupportedError
from sheetml.functions.number_formats import NumberFormatError, format_value


@pytest.mark.parametrize(
    ("number", "pattern", "expected"),
    [
        (42.4, '[<100]0" kg"', "42 kg"),
        (250.5, '[<100]0" kg"', "250.5"),
        (250.5, '[<100]0" kg";@', "250.5"),
        (-7.5, '[>3]0" kg"', "-7.5"),
        (-7.5, '[=1]"one"', "-7.5"),
        (-7.5, '[<-20]0" kg"', "7.5"),
        (-30.0, '[<-20]0" kg"', "30 kg"),
        (-7.0, '[<-20]"low "0;"other "0', "other 7"),
        (-7.0, '[>20]"high "0;"other "0', "-other 7"),
        (2.0, '[=1]"one";[=2]"two"', "two"),
        (3.5, '[=1]"one";[=2]"two"', "3.5"),
        (-3.5, '[>=1000000]0.0,,"M";[>=1000]0.0,"K"', "-3.5"),
        (2500.0, '[>=1000000]0.0,,"M";[>=1000]0.0,"K"', "2.5K"),
        (0.0, '"gain "0;[<-9]"loss "0;"flat "0', "flat 0"),
        (120.5, "[Red][<=100];[Blue][>100]", "120.5"),
        (0.0, '[=0]"";0', ""),
    ],
)
def test_conditional_sections(number, pattern, expected):
    assert format_value(number, pattern) == expected


def test_number_between_two_conditions_is_unsupported():
    with pytest.raises(UnsupportedError):
        format_value(5.0, "[>10]0;[<-10]0")


def test_third_condition_is_invalid():
    with pytest.raises(NumberFormatError):
        format_value(5.0, "[=1]0;[=2]0;[=3]0")
