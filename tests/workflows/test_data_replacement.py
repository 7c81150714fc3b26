import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner

import sheetml
from sheetml.cli.group import command_group as command
from sheetml.errors import SheetmlError

PROBLEM = {"minimize": "G8", "vary": "B10:B11"}
ORIGINAL_ROWS = pd.DataFrame({"Dose (mg)": [1, 2, 4, 5, 7, 9.0], "y": [2, 3, 7, 6, 11, 12.0]})


def write_model(directory, **cells):
    """Write a linear model, with its total and its coefficients under the data."""
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = "S"
    sheet.append(["No", "Name", "One", *ORIGINAL_ROWS, "fit", "square"])
    for row, (x, y) in enumerate(ORIGINAL_ROWS.values.tolist(), 2):
        formulas = f"=$B$10*C{row}+$B$11*D{row}", f"=(E{row}-F{row})^2"
        sheet.append([row - 1, f"case {row}", 1, x, y, *formulas])
    for address, value in ({"G8": "=SUM(G2:G7)", "B10": 0, "B11": 0} | cells).items():
        sheet[address] = value
    book.save(directory / "model.xlsx")
    return directory / "model.xlsx"


def generate_rows(row_count):
    x, noise = np.random.default_rng(row_count).normal(size=(2, row_count))
    return pd.DataFrame({"Y": 1 + 2 * x + noise, "extra": "e", "dose (mg) ": x})


def approximate_least_squares(*frames):
    x, y = (
        np.concatenate([frame.filter(regex=name).iloc[:, 0] for frame in frames])
        for name in ("mg", "^[yY]")
    )
    return pytest.approx(np.polyfit(x, y, 1)[::-1], rel=1e-9)


@pytest.mark.parametrize("row_count", [3, 6, 50])
@pytest.mark.parametrize("append", [False, True])
def test_fit_uses_the_new_rows(tmp_path, row_count, append):
    new_rows, output_path = generate_rows(row_count), tmp_path / "out.xlsx"
    result = sheetml.fit(
        write_model(tmp_path), data=new_rows, append=append, output=output_path, **PROBLEM
    )
    assert result.parameters["value"].to_numpy() == (
        approximate_least_squares(ORIGINAL_ROWS, new_rows)
        if append
        else approximate_least_squares(new_rows)
    )
    total_row_count = row_count + 6 * append
    sheet = openpyxl.load_workbook(output_path)["S"]
    assert sheet[f"G{total_row_count + 2}"].value == f"=SUM(G2:G{total_row_count + 1})"
    assert [cell.value for cell in sheet[total_row_count + 1][:3]] == [total_row_count, None, 1]
    assert "nothing for Name (column B)" in result.warnings[0]
    # The problem is saved with its new addresses, and the report sheets do not prevent a refit.
    assert sheetml.fit(output_path, data=ORIGINAL_ROWS).parameters[
        "value"
    ].to_numpy() == approximate_least_squares(ORIGINAL_ROWS)


def test_command_reports_the_replaced_range(tmp_path):
    generate_rows(20).to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False)
    arguments = ["fit", str(write_model(tmp_path)), "--minimize", "G8", "--vary", "B10:B11"]
    arguments += ["--data", str(tmp_path / "new.csv")]
    assert "Replaced S!A2:E7 (6 rows) with 20 rows" in CliRunner().invoke(command, arguments).stdout
    fields = json.loads(CliRunner().invoke(command, [*arguments, "--json", "--append"]).stdout)
    assert (fields["data"]["replaced"], fields["data"]["range"]) == ("S!A2:E7", "S!A2:E27")
    assert [parameter["cell"] for parameter in fields["parameters"]] == ["S!B30", "S!B31"]


def test_options_refer_to_addresses_before_resizing(tmp_path):
    new_rows = generate_rows(20)
    result = sheetml.fit(
        write_model(tmp_path, C11=1.5), data=new_rows, fix="B10=1", subject_to="B11<=C11", **PROBLEM
    )
    assert result.book["B24:B25"] == [[1], [pytest.approx(1.5)]]


def test_missing_value_is_not_treated_as_zero(tmp_path):
    new_rows = generate_rows(12).astype(object)
    new_rows.iloc[2, 0], new_rows.iloc[5, 2] = None, "high"
    result = sheetml.fit(write_model(tmp_path), data=new_rows, **PROBLEM)
    assert result.parameters["value"].to_numpy() == approximate_least_squares(
        generate_rows(12).drop([2, 5])
    )
    assert "Left out: Y has no number in row 3 of the DataFrame." in result.warnings
    recurrence_cells = {f"F{row}": f"=$B$10+$B$11*D{row}+F{row - 1}/2" for row in range(3, 8)}
    with pytest.raises(SheetmlError, match="depend on earlier rows"):
        sheetml.fit(write_model(tmp_path, **recurrence_cells), data=new_rows, **PROBLEM)


def test_rows_outside_the_objective_require_data_range(tmp_path):
    path, new_rows = write_model(tmp_path, G8="=SUM(G2:G5)"), generate_rows(9)
    with pytest.raises(SheetmlError, match=r"--data-range A2:E5 .* --data-range A2:E7"):
        sheetml.fit(path, data=new_rows, **PROBLEM)
    result = sheetml.fit(path, data=new_rows, data_range="A2:E5", **PROBLEM)
    assert result.parameters["value"].to_numpy() == approximate_least_squares(new_rows)
    assert result.book["D11:E12"] == ORIGINAL_ROWS.values[4:].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"data": generate_rows(5).drop(columns="Y")},
            "no column 'y', which the model reads from S!A2:E7",
        ),
        (
            {"data": generate_rows(5).assign(Y="yes")},
            "holds numbers in the sheet, but Y .* 'yes' in row 1",
        ),
        ({"data": generate_rows(5).assign(Y=np.nan)}, "No row"),
        ({"data": "nowhere.csv"}, "cannot be read"),
        ({"append": True}, "need --data"),
    ],
)
def test_rejected_data_leave_the_book_unchanged(tmp_path, options, message):
    book = sheetml.load(write_model(tmp_path))
    with pytest.raises(SheetmlError, match=message):
        sheetml.fit(book, **options, **PROBLEM)
    assert book["D2:E7"] == ORIGINAL_ROWS.values.tolist()


def test_the_data_file_is_never_the_output(tmp_path):
    generate_rows(5).to_excel(data := tmp_path / "new.xlsx")
    with pytest.raises(SheetmlError, match=r"new\.xlsx is the input"):
        sheetml.fit(write_model(tmp_path), data=f"{data}#Sheet1", output=data, **PROBLEM)
