"""Profiles, the bootstrap and cross-validation, against refits by statsmodels and sklearn."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pytest import approx
from scipy.stats import chi2
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sheetml import parallel
from sheetml.errors import SheetmlError
from sheetml.grid import Cell
from sheetml.stats.evaluation.cross_validation import ValidationSplit, run_grid_search
from tests.optimize.fitting import build_problem
from tests.stats.models import (
    BINARY,
    CONTINUOUS,
    FEATURES,
    ROW_COUNT,
    WEIGHTS,
    X,
    build_regression_cells,
    fit_with_statistics,
    get_standard_errors,
)

LOGISTIC, BERNOULLI = "=1/(1+EXP(-E3))", "=A3*LOG(F3)+(1-A3)*LOG(1-F3)"
LOGIT, SQUARES = (
    build_regression_cells(BINARY, "=-SUM(@G)", LOGISTIC, BERNOULLI),
    build_regression_cells(CONTINUOUS, "=SUMXMY2(@A,@E)"),
)


def test_a_linear_profile_is_the_t_interval():
    for estimate in fit_with_statistics(SQUARES, profile=True, level=0.9).estimates:
        assert estimate.profile_interval == approx(estimate.interval)


def test_a_profile_ends_where_the_likelihood_ratio_test_rejects():
    max_log_likelihood = sm.Logit(BINARY, X).fit(disp=0).llf
    for index, estimate in enumerate(fit_with_statistics(LOGIT, profile=True).estimates):
        for endpoint in estimate.profile_interval:
            restricted = sm.Logit(
                BINARY, np.delete(X, index, 1), offset=endpoint * X[:, index]
            ).fit(disp=0)
            assert 2 * (max_log_likelihood - restricted.llf) == approx(chi2.ppf(0.95, 1), 1e-5)


def test_a_profile_stops_at_a_bound():
    assert (
        fit_with_statistics(LOGIT, "minimize", "A1>=0.2", profile=True)
        .estimates[0]
        .profile_interval[0]
        == 0.2
    )


def draw_resamples(count):
    return (
        np.random.default_rng(index).integers(ROW_COUNT, size=ROW_COUNT) for index in range(count)
    )


def test_each_bootstrap_refit_is_the_optimum_of_its_resample():
    statistics = fit_with_statistics(LOGIT | {"K1": "=EXP(B1)"}, bootstrap=30, interval=["K1"])
    expected = np.array(
        [sm.Logit(BINARY[rows], X[rows]).fit(disp=0).params for rows in draw_resamples(30)]
    )
    assert_allclose(statistics.bootstrap_estimates, expected, atol=1e-3)
    quantiles = np.quantile(np.exp(expected[:, 1]), [0.025, 0.975])
    assert statistics.derived_estimates[0].bootstrap_interval == approx(tuple(quantiles), 1e-3)


def test_the_bootstrap_keeps_a_penalty_and_the_constraints():
    cells = build_regression_cells(CONTINUOUS, "=SUMXMY2(@A,@E)+9*SUMSQ(B1:C1)")
    statistics = fit_with_statistics(cells, "minimize", "B1:C1>=0", bootstrap=5)
    fits = (
        Ridge(9, positive=True, tol=1e-12).fit(FEATURES[rows], CONTINUOUS[rows])
        for rows in draw_resamples(5)
    )
    assert_allclose(
        statistics.bootstrap_estimates, [[fit.intercept_, *fit.coef_] for fit in fits], atol=1e-5
    )


def test_bootstrap_resamples_individuals_of_frequency_weights():
    statistics = fit_with_statistics(
        build_regression_cells(
            BINARY, "=-SUMPRODUCT(@D,@G)", LOGISTIC, BERNOULLI, weights=WEIGHTS * 9
        ),
        bootstrap=300,
    )
    assert_allclose(
        [estimate.bootstrap_std_error for estimate in statistics.estimates],
        get_standard_errors(statistics),
        0.2,
    )


def test_separated_resamples_are_counted_and_excluded():
    x = np.array([[-3, 0], [-2, 0], [-1, 0], [0, 0], [1, 0], [2, 0], [3, 0], [4, 0]])
    cells = build_regression_cells(
        [0, 0, 1, 0, 1, 0, 1, 1], "=SUM(@F)", "=LN(1+EXP(E3))-A3*E3", weights=1, features=x
    )
    statistics = fit_with_statistics(cells, vary="A1:B1", bootstrap=12)
    assert "had no optimum" in statistics.notes[-1]
    assert np.abs(statistics.bootstrap_estimates).max() < 10


def test_folds_are_stratified_and_scored_by_fits_without_them():
    validation = fit_with_statistics(LOGIT, split=ValidationSplit(fold_count=4, seed=3)).validation
    assert sorted(np.concatenate([fold.record_indices for fold in validation.folds])) == list(
        range(ROW_COUNT)
    )
    assert np.ptp([BINARY[fold.record_indices].sum() for fold in validation.folds]) <= 1
    for fold in validation.folds:
        fit = sm.Logit(
            np.delete(BINARY, fold.record_indices), np.delete(X, fold.record_indices, 0)
        ).fit(disp=0)
        assert_allclose(fold.predictions.predicted, fit.predict(X[fold.record_indices]), 1e-6)
        log_likelihood = sm.Logit(BINARY[fold.record_indices], X[fold.record_indices]).loglike(
            fit.params
        )
        assert fold.objective == approx(-log_likelihood / np.log(10))


def build_ridge_cells(first_feature):
    second_feature = "=(C3-AVERAGE(C$3:C$82))/STDEV.P(C$3:C$82)"
    cells = build_regression_cells(
        CONTINUOUS, "=SUM(@H)+K1*SUMSQ(B1:C1)", first_feature, second_feature, "=(A3-E3)^2"
    )
    summaries = {"K1": 30, "L1": "=AVERAGE(B3:B82)", "M1": "=STDEV.P(B3:B82)"}
    return cells | summaries | {"E3:E82": "=$A$1+$B$1*F3+$C$1*G3"}


def predict_with_ridge(penalty, held_out):
    model = make_pipeline(StandardScaler(), Ridge(penalty))
    model.fit(np.delete(FEATURES, held_out, 0), np.delete(CONTINUOUS, held_out))
    return model.predict(FEATURES[held_out])


def test_standardization_is_estimated_without_held_out_rows():
    (fold,) = fit_with_statistics(
        build_ridge_cells("=(B3-$L$1)/$M$1"), split=ValidationSplit(holdout_fraction=0.25)
    ).validation.folds
    assert len(fold.record_indices) == 20
    assert_allclose(fold.predictions.predicted, predict_with_ridge(30, fold.record_indices))


def test_grid_search_scores_match_scikit_learn():
    calculator, problem = build_problem(
        build_ridge_cells("=(B3-$L$1)/$M$1"), "minimize H1", "A1:C1"
    )
    values = [1000.0, 3.0, 100.0]
    validation = run_grid_search(
        calculator, problem, Cell("S", 1, 11), values, ValidationSplit(3), None, None
    )
    for trial in validation.grid_search_result.trials:
        residuals = [
            CONTINUOUS[fold.record_indices] - predict_with_ridge(trial.value, fold.record_indices)
            for fold in validation.folds
        ]
        assert trial.score == approx(np.mean(np.concatenate(residuals) ** 2))
    assert validation.grid_search_result.value == 3


def test_rows_that_all_share_a_total_are_rejected():
    cells = build_regression_cells(CONTINUOUS, "=SUMXMY2(@A,@F)", "=E3/SUMSQ(E$3:E$82)^0.1")
    with pytest.raises(SheetmlError, match="other rows"):
        fit_with_statistics(cells | {"A1": 1}, split=ValidationSplit(2))


def test_bootstrap_and_fold_tasks_survive_pickling(monkeypatch):
    options = {"bootstrap": 3, "split": ValidationSplit(2)}
    in_process, run_ordered = fit_with_statistics(LOGIT, **options), parallel.run_ordered
    monkeypatch.setattr(
        parallel,
        "run_ordered",
        lambda *arguments: run_ordered(*pickle.loads(pickle.dumps(arguments))),
    )
    unpickled = fit_with_statistics(LOGIT, **options)
    assert_allclose(unpickled.bootstrap_estimates, in_process.bootstrap_estimates)
    assert unpickled.get_metrics() == in_process.get_metrics()
