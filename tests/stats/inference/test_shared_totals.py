"""Rows that share a total or a risk set are grouped or rejected, and never independent."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import softmax

from sheetml.errors import SheetmlError
from tests.stats.models import fit_with_statistics, get_standard_errors

_rng = np.random.default_rng(5)
ATTRIBUTES = _rng.normal(size=(20, 3))
PROBABILITIES = softmax(0.8 * ATTRIBUTES, axis=1)
CHOICES, CHOICE_COUNTS = (_rng.multinomial(count, PROBABILITIES) for count in (1, 30))
TASKS = np.repeat(np.arange(20.0), 3)
EVENTS = (_rng.random(60) < 0.7) * 1.0
TASK_TOTAL = "=SUMIF($C$3:$C$62,C3,$D$3:$D$62)"


def build_sheet(observed, total, term, order=slice(None)):
    """A is observed, B the attribute, C the task, D its exponential and E the task's total of D."""
    columns = np.column_stack([np.ravel(observed), ATTRIBUTES.ravel(), TASKS])[order]
    cells = {"A1": 0, "A3:C62": columns, "D3:D62": "=EXP($A$1*B3)", "E3:E62": total}
    return cells | {"F3:F62": term, "H1": "=SUM(F3:F62)"}


def compute_task_scores(counts, coefficient):
    """Each task's score, and the information, of a conditional logit."""
    probabilities = softmax(coefficient * ATTRIBUTES, axis=1)
    centred = ATTRIBUTES - (probabilities * ATTRIBUTES).sum(axis=1, keepdims=True)
    information = counts.sum(axis=1) @ (probabilities * centred**2).sum(axis=1)
    return (counts * centred).sum(axis=1), information


@pytest.mark.parametrize("order", [slice(None), np.arange(60).reshape(20, 3).T.ravel()])
@pytest.mark.parametrize(
    ("counts", "total", "term"),
    [
        (CHOICES, TASK_TOTAL, "=A3*LN(D3/E3)"),
        (CHOICES, TASK_TOTAL, "=A3*$A$1*B3-LN(E3)/3"),
        (CHOICES, "=SUMPRODUCT(($C$3:$C$62=C3)*EXP($A$1*$B$3:$B$62))", "=A3*$A$1*B3-LN(E3)/3"),
        (CHOICE_COUNTS, TASK_TOTAL, "=A3*LN(D3/E3)"),
    ],
)
def test_robust_errors_of_a_conditional_logit_are_by_task(counts, total, term, order):
    statistics = fit_with_statistics(
        build_sheet(counts, total, term, order), "maximize", vary="A1", robust=True
    )
    scores, information = compute_task_scores(counts, statistics.estimates[0].value)
    assert_allclose(get_standard_errors(statistics), np.linalg.norm(scores) / information, 1e-6)


def test_influence_and_bootstrap_treat_each_task_as_one_observation():
    cells = build_sheet(CHOICE_COUNTS, TASK_TOTAL, "=A3*LN(D3/E3)")
    statistics = fit_with_statistics(cells, "maximize", vary="A1", bootstrap=3)
    scores, information = compute_task_scores(CHOICE_COUNTS, statistics.estimates[0].value)
    distances = statistics.influence.cooks_distances.reshape(20, 3).sum(axis=1)
    assert_allclose(distances, scores**2 / information, 1e-6)
    for seed, (coefficient,) in enumerate(statistics.bootstrap_estimates):
        tasks = np.random.default_rng(seed).integers(20, size=20)
        assert abs(compute_task_scores(CHOICE_COUNTS, coefficient)[0][tasks].sum()) < 0.05


def test_clusters_must_not_split_a_task():
    cells = build_sheet(CHOICE_COUNTS, TASK_TOTAL, "=A3*LN(D3/E3)") | {"G3:G62": "=MOD(ROW(),2)"}
    with pytest.raises(SheetmlError, match="separates rows"):
        fit_with_statistics(cells, "maximize", vary="A1", cluster_by="G3:G62")


@pytest.mark.parametrize(
    "risk_set", ["=SUM(D3:D$62)", "=D3+N(E4)", '=SUMIF($G$3:$G$62,">="&G3,$D$3:$D$62)']
)
def test_cox_rows_are_not_resampled(risk_set):
    cells = build_sheet(EVENTS, risk_set, "=A3*($A$1*B3-LN(E3))") | {"G3:G62": np.arange(60.0)}
    assert "--robust" not in fit_with_statistics(cells, "maximize", vary="A1").notes[0]
    statistics = fit_with_statistics(cells, "maximize", vary="A1", objective_is="log-likelihood")
    expected = sm.PHReg(np.arange(60.0) + 1, ATTRIBUTES.reshape(-1, 1), EVENTS).fit()
    assert_allclose(get_standard_errors(statistics), expected.bse, 1e-5)
    assert statistics.influence is None
    for option in ({"robust": True}, {"bootstrap": 2}):
        with pytest.raises(SheetmlError, match=r"risk set|depend on earlier rows"):
            fit_with_statistics(cells, "maximize", vary="A1", **option)


def test_one_multinomial_is_a_sample_of_individuals():
    counts, scores = np.array([125.0, 18, 20, 34]), np.array([1, -1, -1, 1.0])
    cells = {"A1": 0.5, "A3:A6": counts, "B3:B6": [2, 1, 1, 0], "C3:C6": scores}
    cells |= {"D3:D6": "=(B3+C3*$A$1)/4", "E3:E6": "=A3*LN(D3)", "H1": "=SUM(E3:E6)"}
    statistics = fit_with_statistics(
        cells, "maximize", vary="A1", robust=True, objective_is="log-likelihood"
    )
    scores = scores / ([2, 1, 1, 0] + scores * statistics.estimates[0].value)
    assert_allclose(get_standard_errors(statistics), (counts @ scores**2) ** -0.5)
    pearson = {"E3:E6": "=-((A3-197*D3)^2)/(197*D3)"}
    deviance = {"E3:E6": "=-A3*LN(A3/(197*D3))", "C3:C6": [2, -1, -1.5, 0.5]}
    for changes in (pearson, deviance):
        with pytest.raises(SheetmlError, match="share a total"):
            fit_with_statistics(cells | changes, "maximize", vary="A1", robust=True)
