"""`--by`: a vectorized fit must give each group the result of its individual fit."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.optimize import curve_fit

import sheetml
from sheetml.optimize.strategies.batch import _BatchSolver
from sheetml.workflows.batch.task import TaskFitter
from tests.workbook_files import list_rows, load_cached_values, write_workbook

CURVE = "$B$1+$B$2*A{0}/($B$3+A{0})"
SQUARE = f"=(B{{0}}-({CURVE}))^2"
POISSON = "=EXP($B$1+$B$2*A{0}/9+$B$3*(A{0}>4))-B{0}*($B$1+$B$2*A{0}/9+$B$3*(A{0}>4))"


def write_model(directory, term=SQUARE, objective="=SUM(C7:C12)", solver=None, **cell_overrides):
    cells = {"A1": "Base", "A2": "Rise", "A3": "Half", "B1": 0, "B2": 1, "B3": 1, "B4": objective}
    cells |= {"A6": "x", "B6": "y", "C6": "Term"}
    for row, (x, y) in enumerate(zip([0.5, 1, 2, 4, 8, 9], [3, 4, 6, 7, 9, 9], strict=True), 7):
        cells |= {f"A{row}": x, f"B{row}": y, f"C{row}": term.format(row)}
    names = {"opt": "{}!$B$4", "adj": "{}!$B$1:$B$3", "typ": "2", "neg": "2", **(solver or {})}
    return write_workbook(directory / "model.xlsx", {"S": cells | cell_overrides}, {"S": names})


def generate_groups(count=6):
    """Generate groups of 12, 13 and 14 rows."""
    generator, frames = np.random.default_rng(1), []
    for index in range(count):
        x = np.linspace(0, 9, 12 + index % 3)
        y = generator.normal(0.1 + index % 2 + (20 + index) * x / (2 + x), 0.5)
        frames.append(pd.DataFrame({"g": f"G{index}", "x": x, "y": np.abs(y).round()}))
    return pd.concat(frames, ignore_index=True)


@pytest.fixture
def individual_tasks(monkeypatch):
    """The tasks that were fitted individually."""
    tasks, fit_task = [], TaskFitter.__call__
    monkeypatch.setattr(
        TaskFitter,
        "__call__",
        lambda *arguments: (tasks.append(arguments[1]), fit_task(*arguments))[1],
    )
    return tasks


def assert_matches_single_fits(result, book, data, **options):
    for entry in result.entries[1::2]:
        single_fit = sheetml.fit(book, data=data[data.g == entry.group["g"]], **options)
        assert entry.summary["status"] == single_fit.status
        assert entry.summary["objective"] == approx(single_fit.objective, rel=1e-9)
        for actual, expected in zip(
            entry.summary["parameters"], single_fit.to_dict()["parameters"], strict=True
        ):
            assert (actual["cell"], actual["name"]) == (expected["cell"], expected["name"])
            assert actual["value"] == approx(expected["value"], rel=1e-6, abs=1e-9)
            assert (actual["std_error"] or -1) == approx(expected["std_error"] or -1, rel=1e-6)


@pytest.mark.parametrize(
    ("model_options", "options"),
    [
        ({}, {"fix": "B1=0.5"}),
        ({"objective": "=SQRT(SUM(C7:C12)/COUNT(B7:B12))"}, {}),
        ({"term": SQUARE + "/(1+A{0})"}, {"objective_is": "chi-square"}),
        ({"term": POISSON}, {}),
        ({"term": POISSON, "objective": "=AVERAGE(C7:C12)"}, {}),
        ({"objective": "=SUM(C7:C12)+0.1*B3^2"}, {}),
        ({"B2": "=MAX(B7:B12)"}, {"subject_to": "B1>=0.6"}),
        ({"solver": {"neg": "1"}}, {}),
    ],
    ids=["fixed", "rmse", "chi-square", "likelihood", "mean", "penalty", "bound", "non-negative"],
)
def test_vectorized_fit_matches_single_fits(tmp_path, individual_tasks, model_options, options):
    book, data = write_model(tmp_path, **model_options), generate_groups()
    result = sheetml.fit_many(book, data=data, by="g", jobs=1, **options)
    assert_matches_single_fits(result, book, data, **options)
    # The scale of a mean differs with the length of the group.
    assert len(individual_tasks) == (6 if "AVERAGE" in str(model_options) else 0)


def test_groups_with_missing_values_match_curve_fit(tmp_path, individual_tasks):
    data = generate_groups(30)
    data.loc[[3, 40], "y"] = np.nan
    table = sheetml.fit_many(write_model(tmp_path), data=data, by="g").table.set_index("g")
    for name, group_rows in data.dropna().groupby("g"):
        values, covariance = curve_fit(
            lambda x, a, b, c: a + b * x / (c + x), group_rows.x, group_rows.y, [0, 20, 2]
        )
        row = table.loc[name]
        assert list(row[["Base", "Rise", "Half"]]) == approx(values, abs=1e-3)
        assert list(row[["Base SE", "Rise SE", "Half SE"]]) == approx(
            np.diag(covariance) ** 0.5, rel=1e-4
        )
        assert row.Rows == len(group_rows)
    assert "Left out: y has no number in row" in table.Message["G0"]
    assert table.Message.count() == 2 and not individual_tasks


def test_template_groups_match_statsmodels(tmp_path, individual_tasks):
    data, book = generate_groups(), tmp_path / "linear.xlsx"
    sheetml.new("linear", data[:12], target="y", features="x", standardize=False, output=book)
    for entry in sheetml.fit_many(book, data=data, by="g").entries:
        group_rows = data[data.g == entry.group["g"]]
        expected = sm.OLS(group_rows.y, sm.add_constant(group_rows.x)).fit()
        assert [parameter["value"] for parameter in entry.summary["parameters"]] == approx(
            list(expected.params)
        )
        assert [parameter["std_error"] for parameter in entry.summary["parameters"]] == approx(
            list(expected.bse)
        )
    assert not individual_tasks


def test_restarts_escape_local_optima(tmp_path, individual_tasks):
    book = write_model(tmp_path, "=(B{0}-$B$1-$B$2*SIN($B$3*A{0}))^2")
    x, frequencies = np.linspace(0, 6, 25), np.linspace(0.8, 2.6, 12)
    noise = np.random.default_rng(0).normal(0, 0.01, 25)
    data = pd.concat(
        pd.DataFrame({"g": index, "x": x, "y": 3 * np.sin(index * x) + noise})
        for index in frequencies
    )
    table = sheetml.fit_many(book, data=data, by="g", subject_to=["B3>=0", "B3<=4"]).table
    assert list(table.Half) == approx(frequencies, abs=0.01) and not individual_tasks


def test_division_by_zero_fails_only_its_group(tmp_path):
    book, data = write_model(tmp_path, "=(B{0}-$B$1-$B$2/(1+$B$3/A{0}))^2"), generate_groups()
    data = data[(data.x > 0) | (data.g == "G3")]
    result = sheetml.fit_many(book, data=data, by="g", jobs=1)
    assert result.counts == {"optimal": 5, "failed": 1} and result.status == "mixed"
    assert "#DIV/0!" in result.entries[3].summary["reason"]


def test_diverging_group_is_not_optimal(tmp_path):
    data = generate_groups()
    data.loc[data.g == "G1", "y"] = data.x + 0.02 * data.x**2
    result = sheetml.fit_many(
        write_model(tmp_path), data=data, by="g", subject_to="B3>=0.1", jobs=1
    )
    assert result.counts == {"optimal": 5, "best_found": 1}
    assert "No finite optimum" in result.entries[1].summary["reason"]


def test_non_smooth_model_is_fitted_individually(tmp_path, individual_tasks):
    book, data = write_model(tmp_path, "=ABS(B{0}-$B$1-$B$2*A{0}-$B$3*A{0}^2)"), generate_groups(4)
    assert_matches_single_fits(sheetml.fit_many(book, data=data, by="g", jobs=1), book, data)
    assert len(individual_tasks) == 4


def test_bound_may_depend_on_the_group_data(tmp_path):
    cap_cells = {"D6": "cap", **{f"D{row}": 30 + row % 2 for row in range(7, 13)}}
    data = generate_groups().assign(cap=lambda frame: 30.0 + frame.g.str[1:].astype(int))
    book = write_model(tmp_path, **cap_cells)
    table = sheetml.fit_many(book, data=data, by="g", subject_to="B2>=MAX(D7:D12)", jobs=1).table
    assert list(table.Rise) == approx(range(30, 36))


def test_groups_by_dates_and_by_variant_spellings(tmp_path):
    data = generate_groups(2).assign(day=datetime(2024, 3, 1))
    data.loc[0, "g"] = "=G0"
    data.loc[1:11, "g"] = "=g0 "
    output = tmp_path / "fits.xlsx"
    result = sheetml.fit_many(write_model(tmp_path), data=data, by=["G", "day"], output=output)
    assert "is taken to be the group" in result.warnings[0]
    assert [row[:4] for row in list_rows(load_cached_values(output)["Fits"])] == [
        ["g", "day", "Status", "Rows"],
        ["=G0", datetime(2024, 3, 1), "optimal", 12],
        ["G1", datetime(2024, 3, 1), "optimal", 13],
    ]
    assert "\n'=G0,2024-03-01,optimal" in result.save(tmp_path / "fits.csv").read_text("utf-8")


@pytest.mark.parametrize("names", [["1E2", "10E1"], ["1.1", "1.10"]])
def test_names_that_read_as_one_number_are_different_groups(tmp_path, names):
    generate_groups(2).replace({"G0": names[0], "G1": names[1]}).to_csv(
        tmp_path / "a.csv", index=False
    )
    table = sheetml.fit_many(write_model(tmp_path), data=tmp_path / "a.csv", by="g").table
    assert (list(table.g), list(table.Rows)) == (names, [12, 13])


def test_row_without_a_group_is_rejected(tmp_path):
    data = generate_groups(2)
    data.loc[4, "g"] = None
    with pytest.raises(sheetml.SheetmlError, match="has no g in row"):
        sheetml.fit_many(write_model(tmp_path), data=data, by="g")


def test_group_name_cannot_escape_the_output_directory(tmp_path):
    data = generate_groups(2).replace({"G0": "../../up", "G1": "..\\..\\up"})
    sheetml.fit_many(write_model(tmp_path), data=data, by="g", workbooks=tmp_path / "out", jobs=1)
    output_paths = sorted((tmp_path / "out").iterdir())
    assert [path.name for path in output_paths] == [
        "model .._.._up.fit-2.xlsx",
        "model .._.._up.fit.xlsx",
    ]
    assert load_cached_values(output_paths[0])["S"]["A19"].value == 9


def test_restarts_escape_local_optima_in_small_scale_groups(tmp_path):
    book, x = write_model(tmp_path, "=(B{0}-$B$1-$B$2*SIN($B$3*A{0}))^2"), np.linspace(0, 6, 25)
    generator, count = np.random.default_rng(0), 600
    frequencies, amplitudes = (
        generator.normal(1, 0.04, count),
        3 * np.exp(generator.normal(0, 1, count)),
    )
    outlier_indices = generator.choice(count, 2, replace=False)
    frequencies[outlier_indices], amplitudes[outlier_indices] = 2.6, [0.2, 0.5]
    y = amplitudes[:, None] * (
        np.sin(frequencies[:, None] * x) + generator.normal(0, 0.1, (count, 25))
    )
    data = pd.DataFrame({"g": np.arange(count).repeat(25), "x": np.tile(x, count), "y": y.ravel()})
    table = sheetml.fit_many(book, data=data, by="g", subject_to=["B3>=0", "B3<=4"]).table
    assert list(table.Half) == approx(frequencies, abs=0.1)


def test_diverging_solution_backtracks_from_overflow(tmp_path, individual_tasks, monkeypatch):
    describe_divergences = _BatchSolver._describe_divergences

    def diverge_further(solver):
        reasons = describe_divergences(solver)
        solver.x[list(reasons), 1] = 5000
        return reasons

    monkeypatch.setattr(_BatchSolver, "_describe_divergences", diverge_further)
    book, data = (
        write_model(tmp_path, "=(B{0}-$B$1/(1+EXP($B$2*($B$3-A{0}))))^2"),
        generate_groups(),
    )
    step = np.where(data.x > 4.5, 10, -1) - 0.5 * np.cos(3 * data.x)
    data["y"] = np.where(data.g == "G0", step, data.y)
    summary = sheetml.fit_many(book, data=data, by="g", jobs=1).entries[0].summary
    low, high = (step[(data.g == "G0") & side] for side in (data.x < 4.5, data.x > 4.5))
    assert summary["status"] == "best_found" and not individual_tasks
    assert summary["parameters"][1]["value"] * summary["parameters"][2]["value"] < 709
    assert summary["objective"] == approx(np.sum(low**2) + np.sum((high - high.mean()) ** 2))
