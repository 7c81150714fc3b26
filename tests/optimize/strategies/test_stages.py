"""Each stage of the continuous strategy has a problem that is solved wrongly without it."""

import pytest

from sheetml.optimize.solution import Stage
from sheetml.optimize.strategies import continuous
from tests.optimize.fitting import solve_cells

# For each stage: the problem, its options, and the expected status and objective.
CASES = {
    # The constraint's gradient is 0 at the start, so SLSQP cannot take a step.
    Stage.FALLBACK: (
        ({"C1": "=A1+B1", "D1": "=A1^2+B1^2"}, "minimize C1", "A1:B1", "D1=2"),
        {"restarts": 0},
        ("optimal", -2),
    ),
    Stage.SCALE_SCAN: (
        ({"B1": "=EXP(-((A1-500)^2)/200)"}, "maximize B1", "A1"),
        {},
        ("optimal", 1),
    ),
    Stage.DIVERGENCE_TEST: (
        ({"A1": 5, "B1": "=TANH(A1)"}, "maximize B1", "A1"),
        {},
        ("best_found", 1),
    ),
    Stage.RESTARTS: (
        ({"A1": 1, "B1": "=A1^4-3*A1^2+A1"}, "minimize B1", "A1"),
        {},
        ("optimal", -3.513905039),
    ),
    Stage.DISCONTINUITY_SCAN: (
        ({"A1": 100, "B1": "=IF(A1>=50000,1,1000)+60000/A1+A1/1000"}, "minimize B1", "A1", "A1>=1"),
        {"restarts": 0},
        ("best_found", 52.2),
    ),
    Stage.GLOBAL_SEARCH: (
        (
            {"A1:B1": 9, "C1": "=IF((A1-2)^2+(B1-3)^2<1,0,1)"},
            "minimize C1",
            "A1:B1",
            "A1:B1>=0",
            "A1:B1<=9",
        ),
        {"restarts": 0},
        ("best_found", 0),
    ),
}


@pytest.mark.parametrize("stage", continuous.STAGES)
def test_stage_is_needed(stage, monkeypatch):
    problem, options, (status, objective) = CASES[stage]

    def is_solved():
        solution = solve_cells(*problem, **options)
        return (solution.verdict.status, solution.objective) == (status, pytest.approx(objective))

    assert is_solved()
    monkeypatch.setitem(continuous.STAGES, stage, lambda state: None)
    assert not is_solved()
