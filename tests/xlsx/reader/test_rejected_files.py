import contextlib
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sheetml import xlsx
from sheetml.errors import SheetmlError
from sheetml.xlsx.writer import save_document
from tests.xlsx.raw_packages import (
    MAIN_NAMESPACE,
    build_package,
    build_worksheet_xml,
    get_values_by_address,
    read_test_sheet,
    set_cell_value,
)

COMPOUND_FILE = bytes.fromhex("d0cf11e0a1b11ae1")
ROWS = (
    '<row r="1"><c r="A1"><v>1.5</v></c><c r="B1" t="inlineStr"><is><t>a</t></is></c></row>'
    '<row r="2"><c r="A2" t="str"><f t="shared" ref="A2:B2" si="0">A1&amp;"x"</f><v>x</v></c>'
    '<c r="B2"><f t="shared" si="0"/></c><c r="C2" s="1"/></row>'
)


def get_error_message(path):
    with pytest.raises(SheetmlError) as caught:
        xlsx.read_document(path)
    assert path.name in str(caught.value)
    return str(caught.value).replace(str(path), "")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"a,b\n1,2\n", "CSV"),
        (COMPOUND_FILE + bytes(600), ".xls format"),
        (COMPOUND_FILE + "EncryptedPackage".encode("utf-16-le"), "encrypted"),
        (b"PK\x03\x04" + bytes(100), "truncated"),
    ],
)
def test_other_files(tmp_path, content, cause):
    (path := tmp_path / "book.xlsx").write_bytes(content)
    assert cause in get_error_message(path)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        (["mimetype", "content.xml"], ".ods"),
        (["xl/workbook.bin"], ".xlsb"),
        (["photo.jpg"], "not an Excel workbook"),
    ],
)
def test_other_zip_files(tmp_path, members, cause):
    with zipfile.ZipFile(path := tmp_path / "book.xlsx", "w") as archive:
        for name in members:
            archive.writestr(name, "")
    assert cause in get_error_message(path)


def test_no_file(tmp_path):
    assert "does not exist" in get_error_message(tmp_path / "book.xlsx")
    assert "directory" in get_error_message(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("</v></c>", "</c>", "not well-formed"),
        ("</row>", "", "not well-formed"),
        ("&amp;", "&", "not well-formed"),
        ("1.5", "1,5", "A1 holds '1,5'"),
        ('t="str"', 't="s"', "A2"),
        ('si="0"/>', 'si="1"/>', "B2"),
        ('r="C2"', 'r="XFE2"', "XFE2"),
    ],
)
def test_corrupt_sheets(tmp_path, old, new, cause):
    assert cause in get_error_message(build_package(tmp_path, ROWS.replace(old, new, 1)))


def test_entities_are_not_resolved(tmp_path):
    (other := tmp_path / "other.txt").write_text("7")
    doctype = f'<!DOCTYPE a [<!ENTITY e SYSTEM "{other.as_uri()}">]>'
    sheet = doctype + build_worksheet_xml('<row r="1"><c r="A1"><v>&e;</v></c></row>')
    assert "DOCTYPE" in get_error_message(build_package(tmp_path, sheet_xml=sheet))
    strings = f'{doctype}<sst xmlns="{MAIN_NAMESPACE}"><si><t>&e;</t></si></sst>'
    assert "DOCTYPE" in get_error_message(build_package(tmp_path, sharedStrings=strings))


@pytest.mark.parametrize(("size", "cause"), [(4_200_000_000, "4.2 GB"), (10, "checksum")])
def test_false_uncompressed_size(tmp_path, size, cause):
    content = bytearray((path := build_package(tmp_path, ROWS)).read_bytes())
    offset = content.rindex(b"PK\x01\x02") + 24
    content[offset : offset + 4] = size.to_bytes(4, "little")
    path.write_bytes(content)
    assert cause in get_error_message(path)


def test_columns_that_span_too_many_cells(tmp_path, monkeypatch):
    monkeypatch.setattr("sheetml.xlsx.reader.cell_decoder.MAX_CELLS", 1000)
    distant_row = '<row r="5000"><c r="A5000"><v>1</v></c></row>'
    assert "too large" in get_error_message(build_package(tmp_path, ROWS + distant_row))


@settings(max_examples=300)
@given(
    offset=st.integers(0, len(ROWS)),
    deleted_length=st.integers(0, 6),
    new=st.text("<>/\"'=& crfvt1A-", max_size=3),
)
def test_mutated_sheet_is_rejected_or_can_be_saved(tmp_path, offset, deleted_length, new):
    with contextlib.suppress(SheetmlError):
        document = xlsx.read_document(
            build_package(tmp_path, ROWS[:offset] + new + ROWS[offset + deleted_length :])
        )
        set_cell_value(sheet := document.workbook.sheets["S"], "A1:D3", 4.0)
        save_document(document, out := tmp_path / "out.xlsx")
        assert get_values_by_address(read_test_sheet(out)) == get_values_by_address(sheet)


@settings(max_examples=200)
@given(offset=st.integers(0, 2000), byte=st.integers(0, 255))
def test_mutated_file_is_rejected_or_read_correctly(tmp_path, offset, byte):
    content = bytearray((path := build_package(tmp_path, ROWS)).read_bytes())
    content[offset % len(content)] = byte
    path.write_bytes(content)
    with contextlib.suppress(SheetmlError):
        assert get_values_by_address(read_test_sheet(path)) == {"A1": 1.5, "B1": "a", "A2": "x"}
