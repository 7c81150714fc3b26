"""The decision boundary that a fit draws on the Fit sheet, against scikit-learn."""

import re
import zipfile

import numpy as np
import openpyxl
import pytest
from lxml import etree
from numpy.testing import assert_allclose
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.svm import SVC

import sheetml
from sheetml.modeling.roles import Roles
from tests.modeling.datasets import fit_template, load_dataset, split_features_and_target

IRIS = load_dataset("iris").iloc[::3, [0, 3, 4]]


def read_boundary_points(path):
    """Return the (count, 2) points of the boundary chart by series name; empty without one."""
    with zipfile.ZipFile(path) as package:
        parts = [package.read(name) for name in package.namelist() if re.search(r"chart\d", name)]
    points = {}
    for part in (part for part in parts if b"Decision boundary" in part):
        for series in etree.fromstring(part).iterfind(".//{*}ser"):
            x, y = (
                [float(value.text) for value in series.iterfind(f"{{*}}{axis}//{{*}}v")]
                for axis in ("xVal", "yVal")
            )
            points.setdefault(series.findtext("{*}tx//{*}v"), []).extend(zip(x, y, strict=True))
    return {name: np.array(pairs) for name, pairs in points.items()}


def test_boundary_and_margin_of_an_svm(tmp_path):
    frame = IRIS[IRIS.target != "setosa"]
    points = read_boundary_points(fit_template("svm", frame, output=tmp_path / "a.xlsx").output)
    score = SVC(kernel="linear", tol=1e-10).fit(*split_features_and_target(frame)).decision_function
    assert_allclose(score(points["Boundary"]), 0, atol=0.01)
    assert_allclose(abs(score(points["Margin"])), 1, atol=0.01)
    rows = frame[frame.target == "virginica"].iloc[:, :2]
    assert_allclose(points["virginica"][: len(rows)], rows)


def test_two_classes_tie_on_the_boundary_of_several(tmp_path):
    result = fit_template("discriminant", IRIS, output=tmp_path / "a.xlsx")
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(*split_features_and_target(IRIS))
    probabilities = expected.predict_proba(read_boundary_points(result.output)["Boundary"])
    _, second, first = np.sort(probabilities).T
    assert_allclose(first, second, atol=0.03)
    assert (probabilities.max(axis=0) > 0.4).all()


@pytest.mark.parametrize("hidden", ["row", "column"])
def test_hidden_cells_are_not_drawn(tmp_path, hidden):
    path = sheetml.new("naive-bayes", IRIS, target="target", output=tmp_path / "a.xlsx").output
    cell, workbook = Roles(sheetml.load(path).workbook)["features"].first_cell, openpyxl.open(path)
    sheet = workbook["Model"]
    (sheet.row_dimensions[cell.row] if hidden == "row" else sheet.column_dimensions["D"]).hidden = 1
    workbook.save(path)
    points = read_boundary_points(sheetml.fit(path, output=tmp_path / "b.xlsx").output)
    visible_rows = IRIS[IRIS.target == "setosa"].iloc[1:, :2].to_numpy() if hidden == "row" else []
    assert {*map(tuple, points.get("setosa", []))} == {*map(tuple, visible_rows)}
