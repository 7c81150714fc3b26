import numpy as np
import pytest
from numpy.testing import assert_allclose

from sheetml.stats.row_terms import compute_row_terms
from tests.optimize.fitting import build_problem, build_regression


@pytest.mark.parametrize(
    ("objective", "factor", "non_row_term", "is_transformed"),
    [
        ("=SUM(G3:G62)", 1, 0, False),
        ("=-AVERAGE(G3:G62)", -1 / 60, 0, False),
        ("=SUMXMY2(A3:A62,F3:F62)", 1, 0, False),
        ("=SUMPRODUCT((A3:A62-F3:F62)^2)/2+SUMSQ(B1:D1)", 0.5, 3, False),
        ("=SQRT(H1/60)", 1 / 60, 0, True),
        ('=SUMIF(A3:A62,"<99",G3:G62)', 1, 0, False),
    ],
)
def test_objective_is_decomposed_into_row_terms(objective, factor, non_row_term, is_transformed):
    cells, x, y = build_regression()
    cells |= {"A1:D1": 1, "G3:G62": "=(A3-F3)^2", "H1": "=SUM(G3:G62)", "I1": objective}
    row_terms = compute_row_terms(*build_problem(cells, "minimize I1", "A1:D1"))
    assert (row_terms.cells.top, row_terms.cells.bottom, row_terms.is_horizontal) == (3, 62, False)
    assert_allclose(row_terms.terms, factor * (y - 1 - x.sum(axis=1)) ** 2)
    assert (row_terms.non_row_term, row_terms.is_transformed) == (
        pytest.approx(non_row_term),
        is_transformed,
    )


def test_a_header_in_a_whole_column_has_no_term():
    cells = {"A1": 2, "B1": "error", "B2:B4": "=$A$1*ROW()", "C1": "=SUM(B:B)"}
    assert_allclose(
        compute_row_terms(*build_problem(cells, "minimize C1", "A1")).terms, [np.nan, 4, 6, 8]
    )


def test_horizontal_layout_has_a_term_for_each_column():
    cells = {"A1": 2, "B1:D1": "=$A$1*COLUMN()", "A2": "=SUM(B1:D1)"}
    row_terms = compute_row_terms(*build_problem(cells, "minimize A2", "A1"))
    assert (row_terms.is_horizontal, row_terms.terms.tolist()) == (True, [4, 6, 8])


@pytest.mark.parametrize("objective", ["=A1^2", "=MAX(B2:B4)", "=SUM(B2:B4)/SUMSQ(B2:B4)"])
def test_objective_that_is_not_a_sum_has_no_terms(objective):
    cells = {"A1": 2, "B2:B4": "=$A$1*ROW()", "C1": objective}
    assert compute_row_terms(*build_problem(cells, "minimize C1", "A1")) is None
