import openpyxl
import pytest

from sheetml.data import read_data
from sheetml.errors import SheetmlError

FIRST = "g,x,y|a,1,7|b,2,3|a,4,9|b,8,2"
EXPECTED = {"g": ["a", "b", "a", "b"], "x": [1, 2, 4, 8], "y": [7, 3, 9, 2]}


@pytest.fixture(params=[".csv", ".xlsx"])
def read_grid(request, tmp_path):
    def read(text):
        path = tmp_path / f"d{request.param}"
        if request.param == ".csv":
            path.write_text(text.replace("|", "\n"))
        else:
            workbook = openpyxl.Workbook()
            for line in text.split("|"):
                fields = line.split(",")
                workbook.active.append([int(f) if f.isdigit() else f or None for f in fields])
            workbook.save(path)
        return read_data(path)

    return read


def get_columns(table):
    return {name: table.get_column(name).to_scalars() for name in table.columns}


@pytest.mark.parametrize(
    "text",
    [
        FIRST + "||site,lat,lon|p,50,60|q,51,61",
        FIRST + "|site,lat,lon|p,50,60|q,51,61",
        FIRST + "|,,|Sites,,|site,lat,lon,height|p,50,60,5|q,51,61,6",
        FIRST + "||code,name|p,Pisa|q,Quito|r,Rome|s,Sofia|t,Turin",
        FIRST + "||g,2023,2024|a,50,60|b,51,61",
        FIRST + "||Statistic,x,y|Slope,50,60",
        "Device,K2,|Gain,5,|Range,9,||" + FIRST,
        "g,x,y,,name,value|a,1,7,,slope,5|b,2,3,,offset,6|a,4,9,,,|b,8,2,,,",
        "g,x,y,,,|a,1,7,,,|b,2,3,,name,value|a,4,9,,slope,5|b,8,2,,offset,6|,,,,scale,7",
        "rate,5,,g,x,y|,,,a,1,7|,,,b,2,3|,,,a,4,9|,,,b,8,2",
        "g,x,,y|a,1,,7|b,2,,3|a,4,,9|b,8,,2",
        "g,x,y|a,1,7|b,2,3||g,x,y|a,4,9|g,x,y|b,8,2",
        "g,x,y||a,1,7||b,2,3||a,4,9||b,8,2",
    ],
)
def test_only_the_main_table_is_read(read_grid, text):
    assert get_columns(read_grid(text)) == EXPECTED


@pytest.mark.parametrize("second", ["||Test set|g,x,y|a,5,5", "||y,g,x|5,a,6"])
def test_second_table_with_the_same_columns_is_rejected(read_grid, second):
    with pytest.raises(SheetmlError, match=r"second table with the same columns in row [78]"):
        read_grid(FIRST + second)


def test_error_for_a_missing_column_names_the_other_table(read_grid):
    with pytest.raises(SheetmlError, match=r"no column 'lat'.*second table from row 7"):
        read_grid(FIRST + "||site,lat,lon|p,50,60").get_column("lat")


@pytest.mark.parametrize("row", ["c,absent,absent", "a,low,high", "c,n/a,-", "|c,absent,absent"])
def test_observation_with_words_is_no_header(read_grid, row):
    assert read_grid(f"{FIRST}|{row}|b,6,5").row_count == 6


@pytest.mark.parametrize("second", ["Calibration|a,3,4|b,5,6", "a,900,800|b,700,600"])
def test_second_table_without_a_header_is_rejected(read_grid, second):
    with pytest.raises(SheetmlError, match="second table, with no header, from row 8"):
        read_grid(f"{FIRST}|a,5,5||{second}")


@pytest.mark.parametrize("second", ["a,3,4|b,5,6", "a,900,4|b,700,6", "a,3,|b,5,"])
def test_rows_continue_after_an_empty_row(read_grid, second):
    assert read_grid(f"{FIRST}|a,5,5||{second}").row_count == 7
