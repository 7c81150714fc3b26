"""The traced LN of a probability, against scipy's log-probabilities, far into both tails."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from sheetml.autodiff import Evaluation, build_gradient
from sheetml.optimize import TracedProblem
from sheetml.optimize.model.structure import ProblemStructure, is_convex
from tests.optimize.fitting import build_problem

PREDICTORS = np.tile([-900, -40, -30, -3, 0, 0.5, 7, 30, 40, 900], 2)
OBSERVED = np.repeat([0.0, 1.0], 10)
SIGNS = 2 * OBSERVED - 1
PROBABILITIES = {
    "=1/(1+EXP(-C3))": special.log_expit,
    "=EXP(C3)/(1+EXP(C3))": special.log_expit,
    "=1-1/(EXP(C3)+1)": special.log_expit,
    "=IF(ABS(C3)<25,1/(1+EXP(-C3)),EXP(MIN(C3,0)))": special.log_expit,
    "=IF(C3>30,1,IF(C3<-30,0,1/(1+EXP(-C3))))": special.log_expit,
    "=NORMSDIST(C3)": special.log_ndtr,
    "=IF(C3<6.5,NORMSDIST(C3),1)": special.log_ndtr,
}
LOG_LIKELIHOODS = [
    "=LN(IF(A3=1,D3,1-D3))",
    "=IF(A3=1,LN(D3),LN(1-D3))",
    "=A3*LN(D3)+(1-A3)*LN(1-D3)",
    "=LOG(D3^A3*(1-D3)^(1-A3))*LN(10)",
    "=IF(E3=0,-ABS(C3),LN(E3))",
]


def trace_graph(probability, log_likelihood, extra_cells=None):
    """Trace Σ `log_likelihood` where the coefficient in A1 is 0."""
    cells = {"A1": 0, "H1": "=SUM(F3:F22)", "A3:A22": OBSERVED, "B3:B22": PREDICTORS}
    cells |= {"C3:C22": "=$A$1*B3", "D3:D22": probability, "E3:E22": "=IF(A3=1,D3,1-D3)"}
    cells |= {"F3:F22": log_likelihood, **(extra_cells or {})}
    return TracedProblem(*build_problem(cells, "maximize H1", "A1"), np.zeros(1)).graph


def evaluate_at(graph, node, coefficient):
    return Evaluation(graph.variables, np.array([coefficient])).evaluate(node)[0]


@pytest.mark.parametrize("log_likelihood", LOG_LIKELIHOODS)
@pytest.mark.parametrize("probability", PROBABILITIES)
def test_log_likelihood_is_exact_smooth_and_convex(probability, log_likelihood):
    graph = trace_graph(probability, log_likelihood)

    def compute_expected(coefficient):
        return PROBABILITIES[probability](SIGNS * coefficient * PREDICTORS).sum()

    for coefficient in (1.0, -0.01):
        assert_allclose(
            evaluate_at(graph, graph.objective, coefficient), compute_expected(coefficient), 1e-13
        )
    derivative = evaluate_at(graph, build_gradient(graph.objective, graph.variables), 1.0)
    expected = (compute_expected(1 + 1e-5) - compute_expected(1 - 1e-5)) / 2e-5
    assert_allclose(derivative, expected, 1e-7)
    assert ProblemStructure.from_graph(graph).is_smooth and is_convex(graph)


@pytest.mark.parametrize(
    ("probability", "compute_probability"),
    [
        ("=IF(C3>5,1,1/(1+EXP(-C3)))", lambda f: np.where(f > 5, 1, special.expit(f))),
        ("=IF(C3>30,0.5,1/(1+EXP(-C3)))", lambda f: np.where(f > 30, 0.5, special.expit(f))),
        ("=IF(B3*$A$1^2>30,0.5,NORMSDIST(C3))", lambda f: np.where(f > 30, 0.5, special.ndtr(f))),
        ("=1/(2+EXP(-C3))", lambda f: 1 / (2 + np.exp(-f))),
        ("=EXP(C3/30)/(1+EXP(C3/2))", lambda f: np.exp(f / 30) / (1 + np.exp(f / 2))),
        ("=(1/(1+EXP(-C3)))*(1/(1+EXP(-C3)))", lambda f: special.expit(f) ** 2),
    ],
)
def test_similar_formulas_keep_their_own_values(probability, compute_probability):
    graph = trace_graph(probability, "=IF(B3>0,LN(D3),0)")
    expected = np.log(compute_probability(PREDICTORS[PREDICTORS > 0])).sum()
    assert_allclose(evaluate_at(graph, graph.objective, 1.0), expected, 1e-12)


@pytest.mark.parametrize(
    ("probability", "is_smooth"),
    [
        ("=1-EXP(-EXP(C3))", True),
        ("=0.1+0.8/(1+EXP(-C3))", True),
        ("=0.5+ATAN(C3)/PI()", True),
        ("=0.5+C3", False),
        ("=0.5+TANH(C3)", False),
        ("=A3/(1+EXP(-C3))", False),
    ],
)
def test_zero_test_is_removed_only_for_a_positive_probability(probability, is_smooth):
    assert (
        ProblemStructure.from_graph(trace_graph(probability, LOG_LIKELIHOODS[-1])).is_smooth
        == is_smooth
    )


def test_log_softmax_does_not_underflow():
    cells = {"J2:K2": [0, 1], "I3:I22": "=MAX(C3,0)+LN(EXP(C3-MAX(C3,0))+EXP(-MAX(C3,0)))"}
    cells |= {"J3:K22": "=EXP(J$2*$C3-$I3)"}
    graph = trace_graph("=0", "=LN(SUMPRODUCT(($J$2:$K$2=A3)*J3:K3))", cells)
    expected = special.log_expit(SIGNS * PREDICTORS).sum()
    assert_allclose(evaluate_at(graph, graph.objective, 1.0), expected, 1e-13)
