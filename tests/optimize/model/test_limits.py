import pytest

from sheetml.errors import SheetmlError
from tests.optimize.fitting import solve_cells

CELLS = {"B1": "=2*A1", "B2": "=A1"}


@pytest.mark.parametrize(
    ("constraint", "limit", "message"),
    [
        ("B1<=E2", "10 t", "S!E2 is a limit .* '10 t'"),
        ("A1<=E2", "none", "S!E2 is a limit"),
        ("B1<=E2", "1-2", "S!E2 is a limit"),
        ("B1:B2<=E1:E2", '=IF(E1>0,"n/a",1)', "S!E2 is a limit"),
        ("E2>=B1", "10 t", "S!E2 is a limit"),
        ("B1<=E2", "=1/0", "E2.* is #DIV/0!"),
        ('B1<="ten"', 0, "is an error, text"),
    ],
)
def test_limit_that_is_not_a_number_is_rejected(constraint, limit, message):
    with pytest.raises(SheetmlError, match=message):
        solve_cells(CELLS | {"E1": 3, "E2": limit}, "maximize B1", "A1", constraint)


@pytest.mark.parametrize("constraint", ["B1<=E2", "E2>=B1"])
@pytest.mark.parametrize(("limit", "expected"), [("10", 10), ('=""', 0), (None, 0)])
def test_numeric_text_is_its_number_and_empty_text_is_zero(constraint, limit, expected):
    assert solve_cells(CELLS | {"E2": limit}, "maximize B1", "A1", constraint).objective == expected


def test_label_in_constrained_range_is_zero():
    assert solve_cells(CELLS | {"B3": "-"}, "maximize B1", "A1", "B1:B3<=8").objective == 8
