"""`simulate`, against scipy.stats, statsmodels and derivations."""

import numpy as np
import openpyxl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats

import sheetml
from sheetml import SheetmlError
from sheetml.analysis import evaluation
from tests.external_validators import list_schema_errors
from tests.workbook_files import write_line_fit, write_workbook

CELLS = {"A1": 1, "A2": 2, "A3": 5, "B1": "=3*A1+A2", "B2": "=SQRT(A1)", "B3": "=A1>0"}
CELLS |= {"C1": "=NORM.INV(RAND(),10,2)", "C2": "=RANDBETWEEN(1,6)", "C3": "=C1+C2"}


@pytest.fixture
def book(tmp_path):
    return sheetml.load(write_workbook(tmp_path / "model.xlsx", {"S": CELLS}))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("normal(A3,2)", stats.norm(5, 2)),
        ("Uniform(-1, 50%)", stats.uniform(-1, 1.5)),
        ("triangular(1,2,5)", stats.triang(0.25, 1, 4)),
        ("pert(0,1,4)", stats.beta(2, 4, scale=4)),
        ("lognormal(2,1)", stats.lognorm(np.log(1.25) ** 0.5, scale=2 / 1.25**0.5)),
        ("poisson(3)", stats.poisson(3)),
        ("binomial(10,0.3)", stats.binom(10, 0.3)),
        ("resample(A1:A4)", stats.rv_discrete(values=([1, 2, 5], [1 / 3] * 3))),
        (stats.gamma(2), stats.gamma(2)),
    ],
)
def test_distribution_matches_scipy_and_is_stratified(book, text, expected):
    result = sheetml.simulate(book, get="A1", draw={"A1": text}, trials=3000, keep_trials=True)
    sample, output = result.trials["A1"].to_numpy(), result.to_dict()["outputs"]["A1"]
    points = np.quantile(sample, np.linspace(0, 1, 20), method="lower")
    assert_allclose(stats.ecdf(sample).cdf.evaluate(points), expected.cdf(points), atol=1 / 2999)
    assert (output["mean"], output["std"]) == approx((expected.mean(), expected.std()), rel=0.02)
    assert sum(output["histogram"]["counts"]) == 3000


def test_summary_of_a_linear_model_with_correlated_inputs(book, tmp_path):
    options = {"draw": "A1:A2=normal(0,1)", "correlate": "A1,A2=0.6", "keep_trials": True}
    result = sheetml.simulate(book, get=["B1", "B2", "B3"], output=tmp_path / "a.xlsx", **options)
    trials, outputs = result.trials, result.to_dict()["outputs"]
    assert stats.spearmanr(trials["S!A1"], trials["S!A2"])[0] == approx(0.6, abs=0.01)
    std = np.sqrt(10 + 12 * np.sin(np.pi * 0.6 / 6))
    assert (outputs["B1"]["std"], outputs["B1"]["std_error"]) == approx((std, std / 100), rel=0.01)
    assert outputs["B1"]["percentiles"]["95"] == approx(stats.norm.ppf(0.95, 0, std), rel=0.03)
    expected = {key: stats.spearmanr(trials[key], trials["B1"])[0] for key in ("S!A1", "S!A2")}
    assert outputs["B1"]["rank_correlations"] == approx(expected)
    assert (outputs["B2"]["error_count"], outputs["B3"]["mean"]) == (5000, 0.5)
    assert outputs["B2"]["rank_correlations"]["S!A1"] == approx(1)
    assert openpyxl.load_workbook(result.output).sheetnames == [
        "Simulation",
        "Charts",
        "Influence",
        "Trials",
    ]


def test_sheet_with_random_functions_runs_unchanged(book, tmp_path):
    result = sheetml.simulate(book, get="C3", output=tmp_path / "a.xlsx")
    output = result.to_dict()["outputs"]["C3"]
    assert output["mean"] == approx(13.5, abs=4 * output["std_error"])
    assert output["std"] == approx(np.sqrt(4 + 35 / 12), rel=0.03)
    assert list(output["rank_correlations"]) == ["S!C1", "S!C2"]
    assert list_schema_errors(result.output) == []


def test_trials_depend_on_the_seed_but_not_on_slices_or_workers(book, monkeypatch):
    def simulate(**options):
        options |= {"draw": "A1=normal(0,1)", "trials": 45_000, "keep_trials": True}
        return sheetml.simulate(book, get=["B1", "C3"], **options).trials

    expected = simulate(seed=1)
    monkeypatch.setattr(evaluation, "MAX_SLICE_SIZE", 7001)
    assert simulate(seed=1, jobs=2).equals(expected)
    assert not (simulate(seed=2)[["B1", "C3"]] == expected[["B1", "C3"]]).any().any()


def test_coefficients_are_drawn_from_the_covariance_of_the_fit(tmp_path):
    source = write_line_fit(tmp_path / "line.xlsx", E1="=B1+B2*7")
    fitted = sheetml.fit(source, output=True).output
    summary = sheetml.simulate(fitted, get="E1", from_fit=True).summary.loc["E1"]
    regression = sm.OLS([2.1, 4, 5.9, 8.1, 10], sm.add_constant(np.arange(1, 6))).fit()
    expected = regression.get_prediction([1, 7])
    assert summary["mean"] == approx(expected.predicted_mean[0], rel=1e-4)
    assert summary["std"] == approx(expected.se_mean[0], rel=0.02)
    with pytest.raises(SheetmlError, match="sheetml fit"):
        sheetml.simulate(source, get="E1", from_fit=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Nothing is random"),
        ({"draw": "A1=gauss(0,1)"}, "unknown distribution"),
        ({"draw": "A1=normal(1,000,5)"}, "takes mean and sd"),
        ({"draw": "A1=triangular(1,5,3)"}, "low <= mode <= high"),
        ({"draw": "A1=normal(D9,1)"}, "D9 .* is empty"),
        ({"draw": ["A1=normal(0,1)", "A3=normal(B1,1)"]}, "itself random"),
        ({"draw": "A1=normal(C1,1)"}, "itself random"),
        ({"draw": "A1=normal(0,1)", "correlate": "A1,A2=0.5"}, "not two cells of --draw"),
        ({"draw": "A1:A2=normal(0,1)", "correlate": "A1,A2=5"}, "from -1 to 1"),
        ({"draw": "A1:A3=normal(0,1)", "correlate": ["A1,A2=0.9", "A1,A3=0.9"]}, "contradict"),
        ({"draw": "A1=normal(0,1)", "trials": 10**9}, "1 to 10,000,000"),
    ],
)
def test_invalid_simulation_is_rejected(book, options, message):
    with pytest.raises(SheetmlError, match=message):
        sheetml.simulate(book, get="B1", **options)


def test_standard_deviation_of_large_numbers_does_not_overflow(tmp_path):
    path = write_workbook(tmp_path / "large.xlsx", {"S": {"A1": 0, "B1": "=A1*1E+200"}})
    summary = sheetml.simulate(path, get="B1", draw="A1=uniform(0,1)", trials=200).summary
    assert summary["std"]["B1"] == pytest.approx(1e200 / 12**0.5, rel=0.01)
