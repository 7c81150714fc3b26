"""The HTML report, opened in Chromium."""

import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from pytest import approx
from sklearn.svm import SVC

import sheetml
from sheetml import SheetmlError
from sheetml.modeling.evaluation import read_template_predictions
from sheetml.modeling.roles import Roles
from sheetml.reports.classifier.decision_function import DecisionFunction
from sheetml.reports.html import row_table
from tests.workbook_files import WORKBOOKS, write_line_fit

MARKUP_TEXT = "</script><img src=x onerror=alert(1)>"
THAI_TEXT = "อายุ $x$"
OFFLINE_ARGUMENTS = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]


@pytest.fixture(scope="module")
def browser():
    if (executable := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable, args=OFFLINE_ARGUMENTS)


@pytest.fixture
def open_report(browser):
    """Yield a function to open a report, which must cause no request, error or dialog."""
    page, events = browser.new_page(offline=True), []
    for kind in ("pageerror", "console", "dialog"):
        page.on(kind, lambda event: events.append(event))
    page.on(
        "request", lambda request: request.is_navigation_request() or events.append(request.url)
    )
    yield lambda result: page.goto(result.output.as_uri()) and page
    page.close()
    assert events == []


@pytest.fixture(scope="module")
def titanic_report(tmp_path_factory):
    fitted_path = tmp_path_factory.mktemp("report") / "titanic.xlsx"
    sheetml.fit(WORKBOOKS / "titanic.xlsx", output=fitted_path, level=0.9)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(row_table, "MAX_ROW_COUNT", 60)
        return sheetml.report(fitted_path)


def test_report_has_status_formulas_intervals_and_figures(titanic_report, open_report):
    page = open_report(titanic_report)
    assert (titanic_report.output.name, titanic_report.warnings) == ("titanic.html", ())
    assert page.inner_text(".status b") == "Optimal"
    assert page.inner_text(".goal") == "Maximize Model!L2 (Sum of LL): -177.0138599"
    assert page.inner_text(".formula-list li:nth-child(2) code") == "P(1) = EXP(f(X))/(1+EXP(f(X)))"
    assert "0.505176" in page.inner_text("body")
    titles = page.locator("figcaption b").all_inner_texts()
    assert {
        *("Coefficients with 90% intervals", "ROC", "Convergence", "The objective's surface"),
        *("Binned residuals", "Age by class"),
    } <= set(titles)
    assert all(svg.bounding_box()["width"] > 300 for svg in page.locator("figure svg").all())


def test_first_screen_has_the_verdict_equation_metrics_and_coefficients(
    titanic_report, open_report
):
    page = open_report(titanic_report)
    page.set_viewport_size({"width": 1280, "height": 800})
    summary = page.locator("#summary").bounding_box()
    assert summary["y"] + summary["height"] < 800
    text = page.inner_text("#summary")
    assert all(part in text for part in ("3.401 - 1.153 × Pclass", "AUC", "0.7586", "0.505176"))


def test_rows_sort_and_expand(titanic_report, open_report):
    page = open_report(titanic_report)
    page.click("#rows th:has-text('Share')")
    # The passenger with the largest term: aged 2, in first class, and did not survive.
    assert page.inner_text("#rows tbody td") == "298"
    page.click("#rows tbody tr")
    steps = [row.split("\t") for row in page.locator(".calculation tr").all_inner_texts()]
    assert [step[:3] for step in steps if step[1] == "Age"] == [["D246", "Age", "2"]]
    assert ["LOG(P(1 or 0))", "LOG(0.05408269)"] in [step[3:] for step in steps]
    page.click("#rows th:has-text('Share')")
    shares = page.locator("#rows tr[aria-expanded] td:nth-child(4)").all_inner_texts()
    assert list(map(float, shares)) == sorted(map(float, shares))


def test_printed_report_fits_the_page_width(titanic_report, open_report):
    page = open_report(titanic_report)
    page.set_viewport_size({"width": 680, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 680
    assert page.locator("#rows tr[aria-expanded]:visible").count() == 40


def test_workbook_text_is_escaped(tmp_path, open_report):
    book = write_line_fit(
        tmp_path / "a&b.xlsx", A1=THAI_TEXT, A2=MARKUP_TEXT, A5="{{ 7*7 }}", B5=MARKUP_TEXT, C8=0.25
    )
    page = open_report(sheetml.report(book))
    page.click("#rows tbody tr")
    assert page.locator("img").count() == 0
    assert page.title() == "Fit of a&b.xlsx"
    assert MARKUP_TEXT in page.inner_text(".calculation")
    assert "{{ 7*7 }}" in page.inner_text("#model")
    assert THAI_TEXT in page.locator("svg text").all_text_contents()
    assert "S!C8" in page.inner_text("#findings")


def test_sampled_table_has_the_most_influential_rows_and_a_note(titanic_report):
    text = titanic_report.output.read_text("utf-8")
    assert "60 of the 714 rows: the 15 most influential, and a random sample" in text
    assert '"L357"' in text


@pytest.mark.parametrize("template", ["svm", "svm-kernel"])
def test_decision_function_matches_scikit_learn(tmp_path, template):
    rng = np.random.default_rng(1)
    points, labels = rng.normal(size=(40, 2)), np.arange(40) % 2
    points += labels[:, None]
    data = pd.DataFrame({"a": points[:, 0], "b": points[:, 1], "y": labels})
    settings = ["cost=1"] + ["kernel=rbf", "gamma=0.5"] * (template == "svm-kernel")
    path = tmp_path / "model.xlsx"
    sheetml.new(template, data, target="y", set=settings, standardize=False, fit=True, output=path)
    assert "Support vectors" in sheetml.report(path).output.read_text("utf-8")

    book = sheetml.load(path)
    book.calculate()
    roles = Roles(book.workbook)
    function = DecisionFunction.from_predictions(
        book.calculator,
        roles["target"].first_cell,
        read_template_predictions(roles, book.calculator),
    )
    test_points = rng.normal(size=(25, 2))
    kernel = "rbf" if template == "svm-kernel" else "linear"
    expected = SVC(kernel=kernel, gamma=0.5, tol=1e-10).fit(points, labels)
    assert function.evaluate(list(test_points.T))[1] == approx(
        expected.decision_function(test_points), abs=1e-4
    )


def test_rejected_report_writes_no_file(tmp_path):
    book = write_line_fit(tmp_path / "a.xlsx")
    with pytest.raises(SheetmlError, match=r"Name it .*b\.html"):
        sheetml.report(book, output=tmp_path / "b.xlsx")
    with pytest.raises(SheetmlError, match="no fit to report"):
        sheetml.report(book, subject_to=["B1>=2", "B1<=1"])
    assert list(tmp_path.iterdir()) == [book]
