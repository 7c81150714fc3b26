import openpyxl
import pandas as pd
import pytest

import sheetml
from sheetml.data import read_data, reconcile_units, restore_verbatim
from sheetml.errors import SheetmlError
from sheetml.grid import Values

# 2024-10-27, when Berlin's clocks went back at 01:00 UTC.
TRANSITION_DAY = 45592


def read_column(fields, header="x", **options):
    return read_data(pd.DataFrame({header: fields}), **options)


@pytest.mark.parametrize(
    ("fields", "expected_unit", "expected"),
    [
        (["60000 g", "500 g"], "kg", [60, 0.5]),
        (["2 lb", "10 lbs"], "kg", [0.90718474, 4.5359237]),
        (["2 KG", "3 Kg"], "kg", [2, 3]),
        (["2 MW", "3 MW"], "mW", [2e9, 3e9]),
        (["2 mW", "3 mW", "1 MW"], "mW", [2, 3, 1e9]),
        (["5 mg/dL", "7 mg/dL"], "g/L", [0.05, 0.07]),
        (["EUR 5", "7 €"], "€", [5, 7]),
        (["1 year", "18 months"], "months", [12, 18]),
        (["5", "7"], "kg", [5, 7]),
        (["5 crates", "1 crate"], "crates", [5, 1]),
    ],
)
def test_column_is_converted_to_the_expected_unit(fields, expected_unit, expected):
    table = reconcile_units(read_column(fields), {"x": expected_unit})
    assert table.get_column("x").to_scalars() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("field", "unit"), [("€5", "$"), ("5 m", "kg"), ("5 °F", "°C"), ("5%", "kg"), ("R$5", "$")]
)
def test_inconvertible_unit_is_rejected(field, unit):
    with pytest.raises(SheetmlError, match=r"column x .* is in .*, but the model's is in "):
        reconcile_units(read_column([field]), {"x": unit})


@pytest.mark.parametrize(
    ("header", "field", "unit", "model_value", "expected"),
    [
        ("x", "0.2", "%", 0.12, 0.2),
        ("x", "20", "%", 0.12, None),
        ("x", "20%", "", 0.12, 0.2),
        ("x", "20%", "", 12.0, None),
        ("x (%)", "20%", "", 12.0, 20),
        ("x (%)", "20", "%", 0.12, 0.2),
    ],
)
def test_percentages_against_plain_numbers(header, field, unit, model_value, expected):
    arguments = (
        read_column([field], header),
        {header: unit},
        {header: Values.from_scalars([model_value])},
    )
    if expected is None:
        with pytest.raises(SheetmlError, match="plain numbers"):
            reconcile_units(*arguments)
    else:
        assert reconcile_units(*arguments).get_column(header).item() == pytest.approx(expected)


def test_plain_number_among_percentages_is_rejected():
    with pytest.raises(SheetmlError, match="14 in the column x has no % sign"):
        read_column(["12%", "15%", "14"]).get_column("x")


def test_headers_that_differ_in_a_unit_prefix_are_two_columns():
    table = read_data(pd.DataFrame({"P (mW)": [1.0], "P (MW)": [2.0]}))
    assert [table.get_column(name).item() for name in ("p (mW)", "p (MW)")] == [1, 2]
    assert read_column([1.0], "P (mW)").find_column_name("P (MW)") is None


def test_units_of_a_unit_row_and_of_number_formats(tmp_path):
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    formats = ["General", "0.0%", '0 "kg"', "#,##0 [$€-407]", '0.0,"kW"', '0"%"', '"$"#,##0_)']
    for row in (list("abcdefg"), ["[ms]"], [1] * 7, [2] * 7, [4] * 7):
        sheet.append(row)
        for cell, code in zip(sheet[sheet.max_row], formats, strict=True):
            cell.number_format = code
    workbook.save(tmp_path / "d.xlsx")
    units = read_data(tmp_path / "d.xlsx").units
    assert units == {"a": "ms", "b": "%", "c": "kg", "d": "€", "g": "$"}


@pytest.mark.parametrize("source_type", ["csv", "parquet", "frame", "objects"])
def test_timestamps_across_a_daylight_saving_change_are_in_utc(tmp_path, source_type):
    times = pd.date_range("2024-10-27", periods=4, freq="h", tz="UTC").tz_convert("Europe/Berlin")
    source = pd.DataFrame({"t": times, "y": [3, 1, 4, 1]})
    if source_type == "objects":
        source = source.astype({"t": object})
    elif source_type != "frame":
        getattr(source, f"to_{source_type}")(tmp_path / "d", index=False)
        source = tmp_path / "d"
    hours = (read_data(source).get_column("t").numbers - TRANSITION_DAY) * 24
    assert hours == pytest.approx([0, 1, 2, 3], abs=1e-6)


def test_local_midnights_are_dates_unless_the_model_is_in_utc():
    table = read_column(["2024-10-27T00:00+02:00", "2024-10-28T00:00+01:00"])
    assert table.get_column("x").to_scalars() == [TRANSITION_DAY, TRANSITION_DAY + 1]
    table = reconcile_units(read_column(["2024-10-27T00:00+06:00"]), {"x": "UTC"})
    assert table.get_column("x").item() == TRANSITION_DAY - 0.25


def test_timestamps_with_and_without_an_offset_are_rejected():
    with pytest.raises(SheetmlError, match="has no UTC offset"):
        read_column(["2024-10-27 08:00+02:00", "2024-10-27 09:00"]).get_column("x")


@pytest.mark.parametrize(
    ("fields", "parsed"),
    [
        (["+15550100", "+15550101"], None),
        (["1.10", "1.1"], None),
        (["1E5", "2E3"], None),
        (["60 kg", "n/a"], None),
        (["2024-10-27T08:00+02:00"] * 2, None),
        (["1.50", "-2.25"], [1.5, -2.25]),
        (["2024-10-27"] * 2, [TRANSITION_DAY] * 2),
    ],
)
def test_verbatim_columns_are_parsed_only_where_lossless(fields, parsed):
    table = read_column(fields, verbatim=True)
    assert restore_verbatim(table, as_text=True).get_column("x").to_scalars() == fields
    assert restore_verbatim(table, as_text=False).get_column("x").to_scalars() == (parsed or fields)


def write_model(path, header="x", number_format="General", labels=None):
    """The least-squares slope of y on x through the origin."""
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.append([header, "y", "Unit" if labels else None, "Squared error", None, 1])
    for row, label in enumerate(labels or [None] * 4, 2):
        scale = f'*IF(C{row}="mW",1,1000)' if labels else ""
        sheet.append([row / 10, row / 5, label, f"=(B{row}-$F$1*A{row}{scale})^2"])
        sheet.cell(row, 1).number_format = number_format
    sheet["F2"] = "=SUM(D2:D5)"
    workbook.save(path)
    return path


OPTIONS = {"minimize": "F2", "vary": "F1"}


@pytest.mark.parametrize("append", [False, True])
@pytest.mark.parametrize(("header", "code"), [("x (kg)", "General"), ("x", '0.0 "kg"')])
def test_hand_built_sheet_gives_its_unit(tmp_path, header, code, append):
    path = write_model(tmp_path / "m.xlsx", header, code)
    data = pd.DataFrame({header: ["500 g", "700 g", "1100 g"], "y": [1, 1.4, 2.2]})
    result = sheetml.fit(path, data=data, append=append, **OPTIONS)
    assert result.parameters["value"].tolist() == pytest.approx([2])


def test_percent_format_of_a_sheet_rejects_percentage_points(tmp_path):
    path = write_model(tmp_path / "m.xlsx", number_format="0%")
    with pytest.raises(SheetmlError, match="the model's is in %"):
        sheetml.fit(path, data=pd.DataFrame({"x": [20, 35], "y": [1, 3]}), **OPTIONS)


def test_formula_that_would_take_megawatts_for_milliwatts_is_rejected(tmp_path):
    path = write_model(tmp_path / "m.xlsx", labels=["mW", "W", "mW", "W"])
    data = pd.DataFrame({"x": [1, 2], "y": [1, 3], "Unit": ["MW", "W"]})
    with pytest.raises(SheetmlError, match=r"'MW' where Unit \(column C\) has 'mW'"):
        sheetml.fit(path, data=data, **OPTIONS)


def test_groups_are_converted_and_unit_prefixes_stay_apart(tmp_path):
    path = write_model(tmp_path / "m.xlsx", "x (kg)")
    gains = {"mW": 1, "MW": 2, "kW": 3, "W": 4, "GW": 5}
    rows = [(g, f"{x}000 g", x * b + e) for g, b in gains.items() for x, e in ((1, 2), (2, -1))]
    data = pd.DataFrame(rows, columns=["g", "x (kg)", "y"])
    table = sheetml.fit_many(path, data=data, by="g", **OPTIONS).table
    assert dict(zip(table["g"], table.iloc[:, 4], strict=True)) == pytest.approx(gains)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (
            ["$1.5 million", "$3 million", "$2 billion", "$500 K", "$250000"],
            [1.5, 3, 2e3, 0.5, 0.25],
        ),
        (["$4 /kg", "$5 /kg", "$2 /lb"], [4, 5, "$2 /lb"]),
        (["4 mg", "5 mg", "6 MG", "2 Mg"], [4, 5, 6, "2 Mg"]),
    ],
)
def test_suffix_is_part_of_the_unit(texts, expected):
    assert read_data(pd.DataFrame({"x": texts})).get_column("x").to_scalars() == expected
