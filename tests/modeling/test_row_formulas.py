"""Each step of a template reaches its objective, and stays right far in the tails."""

import html
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special

import sheetml
from sheetml.engine import Calculator
from sheetml.grid import Values
from sheetml.modeling.catalog import list_builtin_templates
from sheetml.modeling.roles import Roles
from sheetml.modeling.row_formulas import list_row_formulas
from sheetml.modeling.template_state import get_solver_variables
from sheetml.optimize import SavedModel
from tests.modeling.datasets import get_coefficients, load_dataset, split_features_and_target

# The starts of the headers of columns that are computed from the fit, and are no step towards it.
OUTPUTS = {
    "cox": ("Baseline hazard", "Survival"),
    "negative-binomial": ("Residual",),
    "linear-normal": ("f(X)", "Residual"),
    "one-vs-rest": ("P(",),
    "perceptron": ("f(",),
    "poisson": ("Residual",),
    "scorecard": ("Lost", "Score", "Reason", "Event score"),
    "svm-kernel": ("Limit", "f(X)", "On the margin", "b at"),
}


def find_column(roles, header):
    step = next(
        step for step in list_row_formulas(roles) if roles.read_headers(step.area)[0] == header
    )
    return step.area._replace(bottom=roles["each row"].bottom)


def list_objective_areas(name, roles):
    if name == "svm-hard":
        return [find_column(roles, "Margin(yes)")]
    if get_solver_variables(roles):
        return [SavedModel(roles.workbook, "Model").read_objective()[0]]
    if "state" in roles:
        return [*roles.get_areas("cost"), *roles.get_areas("next")]
    return (
        roles.get_areas("coefficients") if name == "linear-normal" else [find_column(roles, "LL")]
    )


@pytest.mark.parametrize("name", list_builtin_templates())
def test_changing_any_step_changes_the_objective(name):
    book = sheetml.load(list_builtin_templates()[name])
    roles, generator = Roles(book.workbook), np.random.default_rng(0)
    for area in [*get_solver_variables(roles), *roles.get_areas("state")[:1]]:
        start = book.calculator.read(area).numbers
        book.calculator.set_values(
            [(area, Values(start + generator.uniform(0.001, 0.01, area.shape)))]
        )
    book.calculate()
    areas = list_objective_areas(name, roles)
    outputs = ("Prediction", "Right", "Correct", *OUTPUTS.get(name, ()))
    steps = [
        s for s in list_row_formulas(roles) if not roles.read_headers(s.area)[0].startswith(outputs)
    ]
    # The normal equation reads the features directly.
    assert steps or name == "linear-normal"

    def changes_objective(step, text):
        workbook = book.workbook.copy()
        column = step.area._replace(bottom=roles["each row"].bottom)
        workbook.sheets["Model"].set_formula(column, text)
        calculator = Calculator(workbook)
        return any(
            calculator.read(area).find_differences(book.workbook.read(area)).any() for area in areas
        )

    for step in steps:
        # Of a perceptron's score, only the sign counts.
        edits = (f"0.7*({step.text})+ROW()/100", f"-({step.text})")
        assert any(changes_objective(step, text) for text in edits), roles.read_headers(step.area)


@pytest.mark.parametrize(
    ("formula", "link"), [("NORMSDIST({})", "Probit"), ("1-EXP(-EXP({}))", "CLogLog")]
)
def test_an_edited_probability_is_fitted(formula, link):
    frame = load_dataset("titanic")[:300]
    book = sheetml.new("logistic", frame, target="target").book
    roles = Roles(book.workbook)
    text = formula.format(find_column(roles, "f(X)").first_cell.address)
    book.workbook.sheets["Model"].set_formula(roles["probability"], text)
    book.rebuild_calculator()
    result, (x, y) = sheetml.fit(book), split_features_and_target(frame)
    family = sm.families.Binomial(getattr(sm.families.links, link)())
    expected = sm.GLM(y, sm.add_constant(x), family).fit(method="newton")
    assert result.status == "optimal"
    assert_allclose(get_coefficients(result), expected.params, rtol=1e-6)
    assert_allclose(result.parameters["std_error"].astype(float), expected.bse, rtol=1e-4)


def test_a_score_is_the_sum_of_the_points_table():
    book = sheetml.fit(list_builtin_templates()["scorecard"]).book
    scores = str(find_column(Roles(book.workbook), "Score"))
    expected = np.ravel(book[scores]) + 7
    book["Bins!C35:C38"] = (np.array(book["Bins!C35:C38"]) + 7).tolist()
    assert_allclose(np.ravel(book[scores]), expected)


@pytest.mark.parametrize(
    ("name", "log_cdf"),
    [("logistic", special.log_expit), ("probit", special.log_ndtr), ("softmax", special.log_expit)],
)
def test_log_likelihood_is_right_for_any_predictor(name, log_cdf):
    sizes = np.array([1, 6.4, 6.6, 9, 24.9, 25.1, 33, 38, 600, 720, 5000])
    x, y = np.tile([*sizes, *-sizes], 2), np.repeat([0, 1], 2 * len(sizes))
    book = sheetml.new(name, pd.DataFrame({"x": x, "y": y}), target="y", features="x").book
    roles = Roles(book.workbook)
    book[str(get_solver_variables(roles)[0])] = [[0, 1]]
    actual = np.ravel(book[str(find_column(roles, "LL"))])
    assert_allclose(actual, log_cdf((2 * y - 1) * x), rtol=1e-6, atol=1e-10)


@pytest.mark.parametrize("name", list_builtin_templates())
def test_number_formats_show_negative_numbers_in_their_first_section(name):
    """LibreOffice drops the minus sign in any later section of a conditional format."""
    styles = zipfile.ZipFile(list_builtin_templates()[name]).read("xl/styles.xml").decode()
    for code in map(html.unescape, re.findall(r'formatCode="([^"]*)"', styles)):
        is_count = code.startswith("[=1]")
        assert is_count or ";" not in code or re.match(r"\[<\d+\]", code)
