"""The command lines that format 1 of the Fit sheet recorded."""

import pytest

from sheetml.audit.provenance.legacy_options import parse_legacy_options

NEWTON = "trust-region Newton with exact derivatives"


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("", {}),
        ("--seed 7", {"seed": 7}),
        ("--seed seven --cv 3", {"cv": 3}),
        ('--gap "1e-05" --time-limit 2.5', {"gap": 1e-5, "time_limit": 2.5}),
        ("--robust --profile --level 0.9", {"robust": True, "profile": True, "level": 0.9}),
        ('--data "my rows.csv" --append', {"data": "my rows.csv", "append": True}),
        ('--interval C6 --interval "S!D1:D2"', {"interval": ["C6", "S!D1:D2"]}),
        ('--objective-is "chi-square"', {"objective_is": "chi-square"}),
    ],
)
def test_command_line_becomes_typed_keywords(command_line, expected):
    assert parse_legacy_options(command_line, "highs") == expected


def test_newton_description_supplies_a_missing_method():
    assert parse_legacy_options("--seed 0", NEWTON) == {"method": "newton", "seed": 0}
    assert parse_legacy_options("--method slsqp", NEWTON) == {"method": "slsqp"}
