"""Each example fits from its saved start, and agrees with a fit that never sees its formulas."""

from functools import cache

import numpy as np
import openpyxl
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, signal, special, stats

import sheetml
from tests.workbook_files import WORKBOOKS
from workbooks.builders import EXAMPLES, build_workbook

TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


@cache
def load_sheet(name):
    return openpyxl.load_workbook(WORKBOOKS / f"{name}.xlsx")["Model"]


def read_columns(name, address):
    return [
        np.array(column)
        for column in zip(
            *([c.value for c in row] for row in load_sheet(name)[address]), strict=True
        )
    ]


def fit_example(name):
    result = sheetml.fit(WORKBOOKS / f"{name}.xlsx")
    assert result.status == "optimal", result.reason
    return result, result.parameters["value"].to_numpy()


def minimize_nelder_mead(compute_loss, start, bounds=None):
    options = {"xatol": 1e-9, "fatol": 1e-11, "maxiter": 5000, "maxfev": 5000}
    return optimize.minimize(
        compute_loss, start, method="Nelder-Mead", bounds=bounds, options=options
    )


def test_scorecard():
    *features, bad, training = read_columns("scorecard", "B6:F1205")
    bad, weights = bad[training == 1], []
    for feature, address in zip(features, ["O6:O9", "O13:O16", "O20:O23"], strict=True):
        bin_index = np.digitize(feature[training == 1], read_columns("scorecard", address)[0])
        proportions = pd.crosstab(bin_index, bad, normalize="columns")
        weights.append(np.log(proportions[0] / proportions[1])[bin_index].to_numpy())
    reference = sm.Logit(bad, sm.add_constant(np.transpose(weights))).fit(disp=0)
    result, values = fit_example("scorecard")
    assert_allclose(values, reference.params, 1e-7)
    assert_allclose(result.objective, reference.llf, 1e-12)


def test_retention():
    year, lost = read_columns("retention", "A3:B9")

    def compute_loss(x):
        survival = special.beta(x[0], x[1] + np.r_[0, year]) / special.beta(*x)
        return -lost @ np.log(-np.diff(survival)) - (1000 - lost.sum()) * np.log(survival[-1])

    reference = minimize_nelder_mead(compute_loss, [1, 2])
    result, values = fit_example("retention")
    assert_allclose(values, reference.x, 1e-5)
    assert_allclose(result.objective, -reference.fun, 1e-11)


def test_weibull():
    hours, state = read_columns("weibull", "B7:C206")
    assert (hours == 0).any()
    failed = state == "failed"
    data = stats.CensoredData(hours[failed], right=hours[~failed & (hours > 0)])
    shape, _, scale = stats.weibull_min.fit(data, floc=0)
    assert_allclose(fit_example("weibull")[1], [shape, scale], 1e-4)


def test_conjoint_names_the_non_identifiable_brands():
    alder, birch, _, price, warranty, chosen = read_columns("conjoint", "C2:H901")
    features = np.transpose([alder, birch, price / 100, warranty]).reshape(-1, 3, 4)

    def compute_loss(x):
        return -special.log_softmax(features @ x, axis=1).ravel() @ chosen

    reference = minimize_nelder_mead(compute_loss, [0.5, 0.2, -1, 0.3])
    result, values = fit_example("conjoint")
    assert_allclose([*(values[:2] - values[2]), values[3] * 100, values[4]], reference.x, 1e-5)
    assert_allclose(result.objective, -reference.fun, 1e-11)
    assert any("Alder" in warning and "Cedar" in warning for warning in result.warnings)


def test_dose_response():
    def curve(dose, bottom, top, log_ec50, hill):
        return bottom + (top - bottom) / (1 + (10**log_ec50 / dose) ** hill)

    plates = zip(
        *(column.reshape(-1, 10) for column in read_columns("dose-response", "B5:C2004")),
        strict=True,
    )
    reference = [
        optimize.curve_fit(curve, *plate, [5, 95, 0.3, 1.2], **TIGHT)[0] for plate in plates
    ]
    assert_allclose(fit_example("dose-response")[1], np.ravel(reference), rtol=1e-5, atol=1e-5)


def test_yield_curve_escapes_the_local_minima_of_every_date():
    years = np.ravel(read_columns("yield-curve", "B5:K5"))
    yields = np.array(read_columns("yield-curve", "B6:K255"))

    def errors(decay):
        shape = (1 - np.exp(-years / decay)) / (years / decay)
        terms = np.transpose([np.ones(10), shape, shape - np.exp(-years / decay)])
        return np.linalg.lstsq(terms, yields)[1]

    # With the decay given the model is linear, so a fine grid finds each date's best curve.
    best = np.min([errors(decay) for decay in np.geomspace(0.2, 10, 3000)], axis=0)
    values = np.ravel(fit_example("yield-curve")[0].book["AB6:AB255"])
    assert (values <= best * (1 + 1e-8)).all()
    assert_allclose(values, best, 1e-2)


def test_bass():
    def curve(quarter, market, p, q):
        decay = np.exp(-(p + q) * np.r_[0, quarter])
        return np.diff(1e6 * market * (1 - decay) / (1 + q / p * decay))

    reference = optimize.curve_fit(
        curve, *read_columns("bass", "A9:B32"), [1.3, 0.01, 0.3], **TIGHT
    )[0]
    assert_allclose(fit_example("bass")[1], reference * [1e6, 1, 1], 1e-6)


def test_ratings():
    home_teams, away_teams, margin = read_columns("ratings", "E7:G386")
    teams = pd.get_dummies(home_teams, dtype=float) - pd.get_dummies(away_teams, dtype=float)
    # The last rating is minus the sum of the others.
    others = teams.to_numpy()[:, :-1] - teams.to_numpy()[:, -1:]
    reference = sm.OLS(margin, sm.add_constant(others)).fit().params
    assert_allclose(fit_example("ratings")[1], [*reference, -reference[1:].sum()], atol=1e-7)


@pytest.mark.parametrize(("months", "on_bounds"), [(96, 0), (60, 2)])
def test_holt_winters(months, on_bounds, tmp_path):
    """The shipped 96 months also have a local optimum, at which beta is 0."""
    name = build_workbook(EXAMPLES["holt-winters"], tmp_path / "a.xlsx", months=months).with_suffix(
        ""
    )
    (sales,) = read_columns(name, f"B8:B{months + 7}")

    def compute_loss(x):
        level = sales[:12].mean()
        trend, seasons, errors = (sales[12:24].mean() - level) / 12, [*sales[:12] / level], []
        for sold in sales[12:]:
            errors.append(sold - (level + trend) * seasons[-12])
            level, before = x[0] * sold / seasons[-12] + (1 - x[0]) * (level + trend), level
            trend += x[1] * (level - before - trend)
            seasons.append(x[2] * sold / level + (1 - x[2]) * seasons[-12])
        return np.sqrt(np.mean(np.square(errors)))

    reference = minimize_nelder_mead(compute_loss, [0.3] * 3, bounds=[(0, 1)] * 3)
    result, values = fit_example(name)
    assert_allclose(values, reference.x, atol=1e-4)
    assert_allclose(result.objective, reference.fun, 1e-9)
    assert np.isin(values, [0, 1]).sum() == on_bounds


def test_marketing_mix():
    sales, *spends = read_columns("marketing-mix", "B7:E162")

    def residuals(x):
        stocks = [
            signal.lfilter([1], [1, -rate], spend) for rate, spend in zip(x, spends, strict=True)
        ]
        return sm.OLS(sales, sm.add_constant(np.transpose(stocks))).fit().resid

    reference = optimize.least_squares(residuals, [0.6, 0.2, 0.4], **TIGHT)
    result, values = fit_example("marketing-mix")
    assert_allclose(values, reference.x, 1e-5)
    assert_allclose(result.objective, 2 * reference.cost, 1e-10)


def test_garch():
    (returns,) = read_columns("garch", "B8:B2507")

    def compute_loss(x):
        shocks = np.r_[returns.var(ddof=1), x[0] * 1e-6 + x[1] * returns[:-1] ** 2]
        variance = signal.lfilter([1], [1, -x[2]], shocks)
        return np.sum(np.log(variance) + returns**2 / variance)

    reference = minimize_nelder_mead(compute_loss, [2, 0.08, 0.9])
    result, values = fit_example("garch")
    assert_allclose(values, reference.x * [1e-6, 1, 1], 1e-5)
    assert_allclose(result.objective, -reference.fun, 1e-11)


def test_transport_and_its_shadow_prices():
    costs = np.transpose(read_columns("transport", "B5:G8")).ravel()
    limits = np.r_[
        read_columns("transport", "I11:I14")[0], -np.ravel(read_columns("transport", "B16:G16"))
    ]
    sums = np.r_[np.kron(np.eye(4), np.ones(6)), -np.kron(np.ones(4), np.eye(6))]
    reference = optimize.linprog(costs, sums, limits)
    result, values = fit_example("transport")
    assert_allclose(values, reference.x, atol=1e-9)
    prices = reference.ineqlin.marginals * np.repeat([1, -1], [4, 6])
    assert_allclose(result.constraints["multiplier"], prices, atol=1e-9)


@pytest.mark.parametrize("name", ["titanic", "retention", "transport"])
def test_the_builder_still_makes_the_workbook_that_is_shipped(name, tmp_path):
    built = openpyxl.load_workbook(build_workbook(EXAMPLES[name], tmp_path / "built.xlsx"))["Model"]
    assert list(built.values) == list(load_sheet(name).values)
    assert {k: v.value for k, v in built.defined_names.items()} == {
        k: v.value for k, v in load_sheet(name).defined_names.items()
    }
