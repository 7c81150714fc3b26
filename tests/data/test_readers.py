import csv
import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

from sheetml.data import read_data, write_csv
from sheetml.errors import SheetmlError
from sheetml.grid import ErrorValue, Values

CLEAN = {
    "Name": ["José", "Bo, Jr", "Al"],
    "Day": [45322, 45323, 45351],
    "Price": [1234.5, -0.25, 7],
}
ROWS = 'José,2024-01-31,1234.5\n"Bo, Jr",2024-02-01,-0.25\nAl,2024-02-29,7\n'
HEADER = "Name,Day,Price\n"


@pytest.fixture
def read_table(tmp_path):
    def read(text):
        (tmp_path / "d.csv").write_bytes(text.encode())
        return read_data(tmp_path / "d.csv")

    return read


def get_columns(table, names=CLEAN):
    return {name: table.get_column(name).to_scalars() for name in names}


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ROWS,
        "\ufeff" + (HEADER + ROWS).replace("\n", "\r\n") + ",,\r\n,,\r\n",
        "Sales\nExported,2024-03-01\n\n name , DAY,pri_ce\n" + ROWS,
        "Who,,Money\n" + HEADER + ",date,EUR\n" + ROWS + "Total,,1241.25\n\nSource: the till\n",
        "sep=;\nName;Day;Price\nJose\u0301;31.01.2024;1.234,5\nBo, Jr;1.2.24;-0,25\nAl;29.2.24;7",
        'Name\tDay\tPrice\nJosé\t1/31/24\t$1,234.50\nBo, Jr\t2/1/24\t(0.25)\n\nAl\t2/29/24\t"7"',
        "Price;Name;Day\n1 234,5 kg;José;31 Jan 2024\n−0,25 kg;Bo, Jr;Feb 1, 2024\n7;Al;2024/02/29",
    ],
)
def test_files_as_people_save_them_give_one_table(read_table, text):
    assert get_columns(parsed := read_table(text)) == CLEAN
    assert parsed.date_columns == {parsed.resolve_column_name("Day")}


def test_rows_keep_their_line_numbers_and_exclusions_are_reported(read_table):
    parsed = read_table('t\n\nx,y\n1,"a\nb"\n\n2,c\n3,Total\n')
    assert parsed.line_numbers.tolist() == [4, 7]
    assert parsed.notes == ("Left out as totals or other summaries: row 8 of d.csv.",)
    assert read_table("x,y\n1,a\n2,b\n9,Total\n").row_count == 3


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("1|n/a|NA|-|#DIV/0!|2.5", [1, None, None, None, None, 2.5]),
        ("1|about 2|3|inf|1e999|4", [1, "about 2", 3, "inf", "1e999", 4]),
        ("12%|.5|1E-2", [0.12, 0.5, 0.01]),
        (".5|+3|1E-2", [0.5, 3, 0.01]),
        ("1 kg|2kg|3 g|4 m", [1, 2, 0.003, "4 m"]),
        ("$ 5.50|$ -|$ (2.00)", [5.5, 0, -2]),
        ("1 Jan 2024 14:00 +0200|2024-01-01T07:00+01:00[Europe/Rome]", [45292.5, 45292.25]),
        ("TRUE|false|", [True, False, None]),
        ("007|120", ["007", "120"]),
        ("12345678901234567|1", ["12345678901234567", "1"]),
        ("EU|NA|n/a", ["EU", "NA", None]),
        ("all|some|None|NA|1", ["all", "some", "None", None, "1"]),
        ("May|1-2|null|=1+1", ["May", "1-2", None, "=1+1"]),
        ("2024-01-01 12:00|2024-01-02T06:00:00Z", [45292.5, 45293.25]),
    ],
)
def test_a_column_is_typed_as_a_whole(read_table, fields, expected):
    text = "n,x\n" + "".join(f"{n},{field}\n" for n, field in enumerate(fields.split("|")))
    assert read_table(text).get_column("x").to_scalars() == expected


def test_one_column_of_decimal_commas(read_table):
    assert read_table("x\n1,5\n2,25\n3\n").get_column("x").to_scalars() == [1.5, 2.25, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n,x\n1,01/02/2024\n2,03/04/2024", "row 2: 01/02/2024 in the column x could have the day"),
        ("n;x\n1;5\n2;1.234", "row 3: 1.234 in the column x could have a decimal or a thousands"),
        ("n,x,X\n1,2,3\n2,3,4", "two columns named 'x'"),
    ],
)
def test_ambiguous_column_is_rejected_only_when_it_is_used(read_table, text, message):
    assert read_table(text).get_column("n").to_scalars() == [1, 2]
    with pytest.raises(SheetmlError, match=message):
        read_table(text).get_column("x")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows of data"),
        ("1,2\n3,4\n", "no headers"),
        ("a,b\n1,2\n3,4\n1,234,5\n", "Line 4 of d.csv has 3 fields"),
        ('a,b\n1,2\n3,"x\n5,6\n', "quotation mark on line 3"),
    ],
)
def test_invalid_files_are_rejected(read_table, text, message):
    with pytest.raises(SheetmlError, match=message):
        read_table(text)


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = "Read me"
    sheet = book.create_sheet("Till")
    for row in (
        ["Sales"],
        [],
        [None, *CLEAN],
        [None, "José", datetime.date(2024, 1, 31), "1,234.5"],
        [None, "Bo, Jr", datetime.date(2024, 2, 1), "=-1/4"],
        [None, "Al", "2024-02-29", 7],
    ):
        sheet.append(row)
    book.save(path := tmp_path / "d.xlsx")
    parsed = read_data(path)
    assert (get_columns(parsed), parsed.date_columns, parsed.line_numbers.tolist()) == (
        CLEAN,
        {"Day"},
        [4, 5, 6],
    )
    assert read_data(path, date1904=True).get_column("Day").item() == 45322 - 1462
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(SheetmlError, match=r"d\.xlsx#Till"):
        read_data(path)
    assert get_columns(read_data(f"{path}#till")) == CLEAN


def test_a_data_frame_and_parquet(tmp_path):
    days = pd.to_datetime(["2024-01-31", "2024-02-01", "2024-02-29"]).tz_localize("Asia/Tokyo")
    nullable_columns = {
        "n": pd.array([1, None, 3], "Int64"),
        "kind": pd.Categorical(["a", None, "b"]),
    }
    frame = pd.DataFrame(CLEAN | {"Day": days} | nullable_columns).set_index("Name")
    frame.to_parquet(tmp_path / "d.parquet")
    for parsed in map(read_data, (frame, tmp_path / "d.parquet")):
        assert (get_columns(parsed), parsed.date_columns) == (CLEAN, {"Day"})
        assert get_columns(parsed, nullable_columns) == {
            "n": [1, None, 3],
            "kind": ["a", None, "b"],
        }


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_numbers_that_pandas_writes_are_read_exactly(read_table, separator, quoting):
    random = np.random.default_rng(0)
    numbers = random.normal(size=(300, 3)) * 10.0 ** random.integers(-20, 20, (300, 3))
    numbers[:, 1:][random.random((300, 2)) < 0.1] = np.nan
    decimal = "," if separator == ";" else "."
    frame = pd.DataFrame(numbers, columns=list("abc"))
    parsed = read_table(frame.to_csv(sep=separator, decimal=decimal, quoting=quoting, index=False))
    np.testing.assert_array_equal(
        np.array(list(get_columns(parsed, "abc").values()), float).T, numbers
    )


def test_written_text_stays_text(tmp_path):
    mixed = Values.from_scalars(["=1+1", "@x", 'a,"b"', -1.0, 0.1, True, None, ErrorValue("#N/A")])
    days = Values.from_scalars([45322.0] * 7 + [None])
    write_csv(tmp_path / "out.csv", {"+x": mixed, "Día": days}, dates=["Día"])
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        first, second = zip(*csv.reader(file), strict=True)
    assert first == ("'+x", "'=1+1", "'@x", 'a,"b"', "-1", "0.1", "TRUE", "", "#N/A")
    assert second == ("Día", *["2024-01-31"] * 7, "")


@pytest.mark.parametrize(
    "text",
    [
        "x,1,2\nx,4,5\nx Total,5,7\ny,7,8\ny,1,1\ny Total,8,9\nGrand Total,13,16",
        "x,1,2\nSubtotal,1,2\nx,4,5\ny,7,8\ny,1,1\nSubtotal,12,14",
        "x,1,2\nx,4,5\ny,7,8\ny,1,1\nTotal sales,13,",
        "x,1,2\nx,4,5\ny,7,8\ny,1,1\n,13,16",
        "x,1,2\nx,4,5\ny,7,8\ny,1,1\nSum,13,16\nAverage,3.25,4\n\nSource: the till",
    ],
)
def test_totals_and_subtotals_are_no_data(read_table, text):
    parsed = read_table("g,a,b\n" + text)
    assert get_columns(parsed, "ab") == {"a": [1, 4, 7, 1], "b": [2, 5, 8, 1]}
    assert any("totals" in note for note in parsed.notes)


def test_a_grade_called_average_is_no_total(read_table):
    random = np.random.default_rng(0)
    for _ in range(30):
        grades, flags = random.choice(["Average", "Good"], 40), random.integers(0, 2, 40)
        rows = "".join(f"{grade},{flag},2020\n" for grade, flag in zip(grades, flags, strict=True))
        assert read_table("g,a,b\n" + rows).row_count == 40


def test_a_first_row_with_a_stray_word_is_no_row_of_units(read_table):
    assert read_table("x,g\nunknown,a\n1,a\n2,b\n").get_column("x").to_scalars() == [
        "unknown",
        1,
        2,
    ]


def test_amount_in_another_currency_is_not_parsed_as_a_number(read_table):
    assert read_table("x\n$5\n7\n$6\n€12\n").get_column("x").to_scalars() == [5, 7, 6, "€12"]


def test_columns_that_disagree_on_the_decimal_point_decide_nothing(read_table):
    parsed = read_table('x,picks,y\n1.234,"1,2",0.5\n2.500,"3,4",0.5\n3.125,"1,5",0.5\n')
    with pytest.raises(SheetmlError, match="decimal or a thousands separator"):
        parsed.get_column("x")


def test_labels_that_would_become_one_number_stay_text(tmp_path):
    (path := tmp_path / "d.csv").write_text("well,dose,y\n1E2,1,1.1\n10E1,2.5,1.10\n")
    parsed = read_data(path, labels=["Well", "dose"])
    assert get_columns(parsed, parsed.columns) == {
        "well": ["1E2", "10E1"],
        "dose": [1, 2.5],
        "y": [1.1, 1.1],
    }


def test_data_frame_dtypes_are_respected():
    parsed = read_data(
        pd.DataFrame(
            {
                "x": pd.Series([1.234, 2.125], dtype=object),
                "picks": ["1,2", "3,4"],
                "wait": pd.to_timedelta([36, 48], unit="h"),
                "grade": pd.Categorical([1, 2]),
            }
        )
    )
    assert get_columns(parsed, ["x", "wait"]) == {"x": [1.234, 2.125], "wait": [1.5, 2]}
    assert parsed.categorical_columns == {"grade"}
