"""Batched scoring, the moves, and the backends that use them."""

from itertools import combinations, permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment

from sheetml.optimize import SolveOptions
from sheetml.optimize.backends.neighborhoods.batch_scoring import BatchScorer
from sheetml.optimize.backends.neighborhoods.moves import Neighborhood
from sheetml.optimize.context import SolveContext
from sheetml.optimize.initial_point import trace_problem
from sheetml.optimize.reductions.equality_projection import EqualityProjection
from tests.optimize.fitting import build_problem, get_values, solve_cells


def create_context(*arguments, **options):
    return SolveContext(trace_problem(*build_problem(*arguments, **options))[0], SolveOptions())


@pytest.mark.parametrize("point_count", [1, 4, 20])
@pytest.mark.parametrize(
    "formula",
    [
        "=INDEX($D$2:$D$5,A2)",
        "=INDEX($A$2:$A$5,A2)*D2",
        "=SUM(A$2:A2)*D2",
        "=SUMIF($A$2:$A$5,A2,$D$2:$D$5)",
        '=COUNTIF(A$2:A2,">2")',
        "=SMALL($A$2:$A$5,2)*D2",
        "=B1/2+A2",
        "=B1*A2+D2",
        "=MAX(B1,D2)+A2",
        "=SUMPRODUCT(MMULT($D$2:$E$3,$A$2:$A$3))+SUMPRODUCT(MMULT(TRANSPOSE($A$4:$A$5),$D$2:$E$3))",
        "=SUMPRODUCT(MMULT($A$2:$A$5,TRANSPOSE($A$2:$A$5*$D$2:$D$5)))",
        "=MDETERM($D$2:$E$3+A2)",
        "=IFERROR(1/(A2-2),7)",
        "=OFFSET($D$1,A2,0)",
        "=ROUND(NORMSDIST(A2/3),2)+VLOOKUP(A2,{1,5;3,8},2)",
    ],
)
def test_batch_scores_equal_single_scores(formula, point_count):
    cells = {"A2:A5": [1, 3, 4, 1], "D2:E5": [3, 1, 4, 1, 5, 9, 2, 6], "B2:B5": formula}
    cells |= {"C1": "=SUMPRODUCT(B2:B5,E2:E5)", "C2": "=SUM(A2:A5)"}
    context = create_context(cells, "minimize C1", "A2:A5", "C2<=11")
    points = np.random.default_rng(point_count).integers(1, 6, (point_count, 4)).astype(float)
    expected = [context.traced.compute_score(x)[0] for x in points]
    assert_allclose(np.transpose(BatchScorer(context).score_points(points)), expected, rtol=1e-12)


def test_a_numerically_unstable_point_gets_the_worst_score():
    context = create_context({"A1:B1": 1, "C1": "=COS(A1-B1/3)"}, "minimize C1", "A1:B1")
    points = np.array([[1.0, 1.0], *([scale * 1e20, 1e19] for scale in range(1, 9))])
    losses = BatchScorer(context).score_points(points).losses
    assert context.incumbent.x.tolist() == [1, 1]
    assert losses.argmin() == 0


def test_moves_preserve_permutations_bounds_and_integrality():
    cells = {"A1:G1": list(range(1, 8)), "A2:B3": [0, 1, 1, 0], "A4:B4": 0.5, "H1": "=SUM(A1:G4)"}
    limits = "A1:G1=different", "A1=1", "B1<=4", "A2:B3=binary", "A4:B4<=1"
    context = create_context(cells, "minimize H1", "A1:G1,A2:B3,A4:B4", *limits, non_negative=True)
    bounds, x = context.traced.bounds, context.traced.start
    neighborhood = Neighborhood(context, bounds, bounds, np.random.default_rng(0))
    points = np.vstack([neighborhood.sample_points(x, 8) for _ in range(300)])
    assert (points == bounds.clip(points)).all()
    assert all(map(context.traced.is_integral, points))
    assert (points != x).any(axis=0).tolist() == bounds.is_free.tolist()


def test_projection_satisfies_redundant_equalities_within_bounds():
    cells = {"A1:C1": 0.3, "D1:D2": "=SUM($A$1:$C$1)", "E1": "=A1"}
    context = create_context(cells, "minimize E1", "A1:C1", "D1:D2=1", non_negative=True)
    projection = EqualityProjection(context, context.traced.bounds)
    points = projection.project_points(np.array([[0.5, 0.4, 0.4], [1.5, 0.7, 0.1]]))
    assert_allclose(points, [[0.4, 0.3, 0.3], [0.9, 0.1, 0]], atol=1e-10)


def test_enumeration_proves_the_least_weighted_tardiness():
    jobs = np.random.default_rng(0).integers(1, [20, 9, 50], (8, 3))
    cells = {"K2:M9": jobs, "A2:A9": list(range(1, 9)), "B2:B9": "=B1+INDEX(K$2:K$9,A2)"}
    cells |= {"C2:C9": "=INDEX(L$2:L$9,A2)*MAX(0,B2-INDEX(M$2:M$9,A2))", "D1": "=SUM(C2:C9)"}
    solution = solve_cells(cells, "minimize D1", "A2:A9", "A2:A9=different")
    durations, weights, due_dates = jobs[list(permutations(range(8)))].T
    expected = (weights * np.maximum(0, durations.cumsum(0) - due_dates)).sum(0).min()
    assert (solution.objective, solution.verdict.is_global_optimum) == (expected, True)


def test_a_grid_tour_is_optimal():
    """A 6 by 5 grid has a tour with only edges of length 1."""
    cities = np.random.default_rng(0).permutation(np.add.outer(range(6), 1j * np.arange(5)).ravel())
    cells = {"D1:AG30": np.abs(cities[:, None] - cities), "A1:A30": list(range(1, 31))}
    cells |= {"A31": "=A1", "B1:B30": "=INDEX($D$1:$AG$30,A1,A2)", "C1": "=SUM(B1:B30)"}
    assert solve_cells(cells, "minimize C1", "A1:A30", "A1:A30=different").objective == 30


def test_a_subset_search_keeps_its_cardinality_and_is_deterministic():
    points = np.random.default_rng(0).uniform(0, 9, 26) + 1j * np.arange(26) / 3
    distances = np.abs(points[:, None] - points)
    cells = {"A2:Z27": distances, "AB2:AB27": "=SUMPRODUCT(MIN(A2:Z2+99*($A$1:$Z$1<>1)))^2"}
    cells |= {"AC1": "=SQRT(SUM(AB2:AB27))", "AC2": "=SUM(A1:Z1)"}
    first, second = (
        solve_cells(cells, "minimize AC1", "A1:Z1", "A1:Z1=binary", "AC2=3") for _ in range(2)
    )
    subsets = distances[list(combinations(range(26), 3))]
    assert first.objective == pytest.approx(np.linalg.norm(subsets.min(axis=1), axis=1).min())
    assert (first.history, first.iterations) == (second.history, second.iterations)


def test_an_assignment_matrix_keeps_its_row_and_column_totals():
    costs = np.random.default_rng(0).integers(10, 99, (6, 6))
    cells = {"A11:F16": costs, "A21:F26": "=IF(A1=1,A11,0)", "H1": "=SQRT(SUM(A21:F26))"}
    cells |= {"G1:G6": "=SUM(A1:F1)", "A7:F7": "=SUM(A1:A6)"}
    solution = solve_cells(cells, "minimize H1", "A1:F6", "A1:F6=binary", "G1:G6=1", "A7:F7=1")
    assert solution.objective**2 == pytest.approx(costs[linear_sum_assignment(costs)].sum())


@pytest.mark.parametrize(
    ("objective", "constraints", "expected", "status"),
    [
        ("=100*(B1-A1^2)^2+(30-A1)^2", [], [30, 900], "optimal"),
        ("=A1+B1", ["D1=2"], [-1, -1], "optimal"),
        ("=A1+B1", ["D1<=2"], [-1, -1], "optimal"),
        ("=ABS(A1-2)+IF(B1<-1,0,5)+(B1+3)^2", [], [2, -3], "best_found"),
        ("=(A1-2.6)^2+(B1-A1/2)^2", ["A1=int"], [3, 1.5], "best_found"),
        ("=-A1*B1", ["A1:B1=int", "A1:B1>=0", "D1<=30", "A1<=3"], [3, 4], "best_found"),
    ],
)
def test_differential_evolution_as_the_named_method(objective, constraints, expected, status):
    cells = {"A1:B1": 1, "C1": objective, "D1": "=A1^2+B1^2"}
    solution = solve_cells(
        cells, "minimize C1", "A1:B1", *constraints, method="differential-evolution"
    )
    assert_allclose(get_values(solution), expected, atol=1e-4)
    assert solution.verdict.status == status
    assert solution.attempts[0].backend == "scipy.optimize.differential_evolution"
