import datetime
import shutil
import struct
import subprocess
import zipfile

import openpyxl
import pandas as pd
import pytest

from sheetml.data import read_data
from sheetml.errors import SheetmlError


def write_text(path, header, encoding, separator=","):
    rows = [[header, "y"], *([str(x), str(x * x % 7)] for x in range(20))]
    path.write_bytes("\r\n".join(map(separator.join, rows)).encode(encoding))
    return path


@pytest.mark.parametrize(
    ("encoding", "header", "reported"),
    [
        ("cp1252", "Température", "cp1252"),
        ("cp1250", "Wartość", "cp1250"),
        ("cp1250", "Łukasz", "cp1250"),
        ("cp1251", "Область", "cp1251"),
        ("cp874", "น้ำหนัก", "cp874"),
        ("cp932", "サイズ①", "cp932"),
        ("utf-8", "Año", "utf-8"),
        ("utf-8-sig", "Año", "utf-8"),
        ("utf-16", "น้ำหนัก", "utf-16-le"),
    ],
)
def test_encoding_is_detected_and_reported(tmp_path, encoding, header, reported):
    table = read_data(write_text(tmp_path / "d.txt", header, encoding, "\t"))
    assert (list(table.columns), table.encoding) == ([header, "y"], reported)


def test_code_page_is_detected_after_many_ascii_lines(tmp_path):
    (path := tmp_path / "d.csv").write_bytes(
        ("g,y\n" + "a,1\n" * 5000 + "Müller,2").encode("cp1252")
    )
    assert read_data(path).get_column("g").to_scalars()[-1] == "Müller"


@pytest.mark.parametrize("encoding", ["cp850", "mac-roman", "utf-16-le", "utf-8-sig"])
def test_encoding_parameter(tmp_path, encoding):
    table = read_data(write_text(tmp_path / "d.csv", "Año", encoding), encoding=encoding)
    assert list(table.columns) == ["Año", "y"]


@pytest.mark.parametrize(
    ("actual", "requested", "message"),
    [
        ("cp1252", "utf-8", "Line 1 of d.csv is not utf-8"),
        ("cp1252", "klingon", "klingon is not a text encoding"),
        ("cp1252", "hex", "hex is not a text encoding"),
        ("utf-16-le", None, "--encoding utf-16-le"),
    ],
)
def test_wrong_encoding_is_rejected(tmp_path, actual, requested, message):
    with pytest.raises(SheetmlError, match=message):
        read_data(write_text(tmp_path / "d.csv", "Año", actual), encoding=requested)


def test_stray_null_character_is_ignored(tmp_path):
    (tmp_path / "d.csv").write_text("g,y\na\0,1\nb,2\n\0\0\0\0")
    assert read_data(tmp_path / "d.csv").get_column("g").to_scalars() == ["a", "b"]


def test_text_under_a_workbooks_name(tmp_path):
    assert read_data(write_text(tmp_path / "d.xls", "x", "utf-16", "\t")).row_count == 20
    (tmp_path / "d.xls").write_text("<html><table><tr><td>x</td></tr></table></html>")
    with pytest.raises(SheetmlError, match="is HTML or XML"):
        read_data(tmp_path / "d.xls")


def test_data_frame_labels_need_not_be_text():
    columns = pd.MultiIndex.from_tuples([("dose", 1), ("dose", 2)])
    index = pd.period_range("2024-01", periods=2, freq="M", name=0)
    table = read_data(pd.DataFrame([[1, 2], [4, 3]], index, columns), verbatim=True)
    assert list(table.columns) == ["0", "dose 1", "dose 2"]
    assert table.get_column(("dose", 2)).to_scalars() == [2, 3]
    assert (table.get_column(0).to_scalars(), table.date_columns) == ([45292, 45323], {"0"})
    assert table.index.equals(index)


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
@pytest.mark.parametrize("suffix", ["xls", "ods"])
def test_workbook_that_libreoffice_saved(tmp_path, suffix):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = "Read me"
    sheet = workbook.create_sheet("Till")
    for row in (
        [],
        [None, "Name", "Day", "Price", "Paid"],
        [None, "José", datetime.date(2024, 1, 31), 1234.5, True],
        [None, "Bo", datetime.datetime(2024, 2, 1, 6), "=-1/4", False],
        [None, "Al", datetime.date(2024, 2, 29), "=1/0", True],
        [None, "Total", None, 1234.25],
    ):
        sheet.append(row)
    workbook.copy_worksheet(sheet).sheet_state = "hidden"
    workbook.save(tmp_path / "d.xlsx")
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", suffix, "d.xlsx"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=True, timeout=300)
    path = tmp_path / f"d.{suffix}"
    for source in (path, f"{path}#till"):
        table = read_data(source)
        assert {name: column.to_scalars() for name, column in table.columns.items()} == {
            "Name": ["José", "Bo", "Al"],
            "Day": [45322, 45323.25, 45351],
            "Price": [1234.5, -0.25, None],
            "Paid": [True, False, True],
        }
        assert (table.date_columns, table.line_numbers.tolist()) == ({"Day"}, [3, 4, 5])
    path.write_bytes(path.read_bytes()[:600])
    with pytest.raises(SheetmlError, match="cannot be read as a workbook"):
        read_data(path)


def encode_record(record_type, body=b""):
    """A record of MS-XLSB 2.1.4 whose body is shorter than 128 bytes."""
    header = [record_type] if record_type < 128 else [record_type % 128 + 128, record_type // 128]
    return bytes([*header, len(body)]) + body


def encode_string(text):
    return struct.pack("<I", len(text)) + text.encode("utf-16-le")


def test_binary_workbook(tmp_path):
    bundle = struct.pack("<II", 0, 1) + encode_string("rId1") + encode_string("Data")
    workbook = [(131, b""), (143, b""), (156, bundle), (144, b""), (157, bytes(26)), (132, b"")]
    sheet = [(129, b""), (148, struct.pack("<4I", 0, 2, 0, 1)), (145, b"")]
    for row_index, row in enumerate([["x", "y"], [1.5, 7.0], [2.5, -3.0]]):
        sheet.append((0, struct.pack("<I21x", row_index)))
        for column_index, value in enumerate(row):
            cell = struct.pack("<II", column_index, 0)
            is_text = isinstance(value, str)
            body = encode_string(value) if is_text else struct.pack("<d", value)
            sheet.append((6 if is_text else 5, cell + body))
    sheet += [(146, b""), (130, b"")]
    with zipfile.ZipFile(tmp_path / "d.xlsb", "w") as archive:
        for part, records in {"workbook": workbook, "worksheets/sheet1": sheet}.items():
            archive.writestr(f"xl/{part}.bin", b"".join(encode_record(*item) for item in records))
        archive.writestr(
            "xl/_rels/workbook.bin.rels",
            '<Relationships><Relationship Id="rId1" Target="worksheets/sheet1.bin" Type="http://'
            'schemas.openxmlformats.org/officeDocument/2006/relationships/worksheet"/>'
            "</Relationships>",
        )
        archive.writestr(
            "_rels/.rels",
            '<Relationships><Relationship Id="rId1" Target="xl/workbook.bin" Type="http://'
            'schemas.openxmlformats.org/officeDocument/2006/relationships/officeDocument"/>'
            "</Relationships>",
        )
    table = read_data(tmp_path / "d.xlsb")
    assert [column.to_scalars() for column in table.columns.values()] == [[1.5, 2.5], [7, -3]]


@pytest.mark.parametrize(
    ("pattern", "unit"),
    [("£{}", "£"), ("¥{}", "¥"), ("€{}", "€"), ("{} µg", "μg"), ("{}°C", "°C"), ("{} m³", "m3")],
)
def test_unit_symbol_in_a_named_code_page(tmp_path, pattern, unit):
    lines = ["x,y", *(f"{pattern.format(index + 0.5)},{index % 3}" for index in range(30))]
    (path := tmp_path / "d.csv").write_text("\n".join(lines), "cp1252")
    table = read_data(path, encoding="cp1252")
    assert table.get_column("x").to_scalars() == [index + 0.5 for index in range(30)]
    assert (table.encoding, table.units) == ("cp1252", {"x": unit})


@pytest.mark.parametrize(("sign", "encoding"), [("฿", "cp874"), ("£", "cp1252")])
def test_misread_currency_sign_is_rejected(tmp_path, sign, encoding):
    (path := tmp_path / "d.csv").write_text(
        f"x,y\n{sign}1.50,1\n{sign}2.50,4\n{sign}1.50,2", encoding
    )
    with pytest.raises(SheetmlError, match="may be a currency sign"):
        read_data(path)
    assert read_data(path, encoding=encoding).get_column("x").to_scalars() == [1.5, 2.5, 1.5]
