"""Links to other workbooks read the values that the package caches."""

import pickle
import zipfile

import pytest
import xlsxwriter

import sheetml
from tests import workbook_files

MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
CACHE = f"""<externalLink xmlns="{MAIN}"><externalBook xmlns:r="{RELATIONSHIPS}" r:id="rId1">
<sheetNames><sheetName val="S"/><sheetName val="Q 2"/><sheetName val="Empty"/></sheetNames>
<definedNames><definedName name="Rate" refersTo="='S'!$B$2"/><definedName name="Lost"/>
<definedName name="Rate" refersTo="='Q 2'!$B$1" sheetId="1"/></definedNames>
<sheetDataSet><sheetData sheetId="0">
<row r="1"><cell r="A1" t="str"><v>tea</v></cell><cell r="B1"><v>2</v></cell></row>
<row r="2"><cell r="A2" t="str"><v>rice</v></cell><cell r="B2"><v>5</v></cell></row>
<row r="3"><cell r="A3" t="str"><v>oil</v></cell><cell r="B3"><v>11</v></cell></row>
<row r="9"><cell r="D9" t="b"><v>1</v></cell><cell r="E9" t="e"><v>#N/A</v></cell></row>
</sheetData><sheetData sheetId="1"><row r="1"><cell r="B1"><v>100</v></cell></row></sheetData>
<sheetData sheetId="2" refreshError="1"/></sheetDataSet></externalBook></externalLink>"""


def write_linked(path, cells, cache=CACHE):
    """Every formula of sheet S is saved with the value -1."""
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet("S")
        workbook.define_name("Prices", "=[1]S!$B$1:$B$3")
        for address, content in cells.items():
            if isinstance(content, str):
                sheet.write_formula(address, content, value=-1)
            else:
                sheet.write(address, content)
    with zipfile.ZipFile(path) as package:
        parts = {name: package.read(name).decode() for name in package.namelist()}
    for name, marker, addition in [
        (
            "xl/workbook.xml",
            "<definedNames>",
            '<externalReferences><externalReference r:id="rId50"/></externalReferences>',
        ),
        (
            "xl/_rels/workbook.xml.rels",
            "</Relationships>",
            f'<Relationship Id="rId50" Type="{RELATIONSHIPS}/externalLink" '
            'Target="externalLinks/externalLink1.xml"/>',
        ),
    ]:
        parts[name] = parts[name].replace(marker, addition + marker)
    parts["xl/externalLinks/externalLink1.xml"] = cache
    parts["xl/externalLinks/_rels/externalLink1.xml.rels"] = (
        '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
        f'<Relationship Id="rId1" Type="{RELATIONSHIPS}/externalLinkPath" '
        'Target="data/price%20list.xlsx" TargetMode="External"/></Relationships>'
    )
    with zipfile.ZipFile(path, "w") as package:
        for name, text in parts.items():
            package.writestr(name, text)
    return path


EXPECTED = {
    "=[1]S!B2*2": 10,
    "='[1]Q 2'!$B$1": 100,
    "=[1]S!A1&[1]S!C1": "tea",
    "=[1]S!C2": 0,
    "=[1]S!D9": True,
    "=ISNA([1]S!E9)": True,
    "=SUM([1]S!B:B)": 18,
    "=SUM(Prices)": 18,
    "=SUBTOTAL(9,[1]S!B1:B3)": 18,
    "=[1]!Rate": 5,
    '=VLOOKUP("oil",[1]S!$A:$B,2,FALSE)': 11,
    '=INDEX([1]S!B1:B3,MATCH("rice",[1]S!A1:A3,0))': 5,
    '=SUMPRODUCT(([1]S!A1:A3<>"tea")*[1]S!B1:B3)': 16,
    "=ROWS([1]S!A1:A3)+ROW([1]S!A2)": 5,
    "='[1]Q 2'!Rate": 100,
    "=SUM('[1]S:Q 2'!B1)": 102,
    "='[price list.xlsx]S'!B3": 11,
}


def test_cached_values_are_read(tmp_path):
    cells = {f"B{row}": formula for row, formula in enumerate(EXPECTED, 1)}
    path = write_linked(tmp_path / "in.xlsx", cells)
    result = pickle.loads(pickle.dumps(sheetml.calc(path, get=cells)))
    assert list(result.values.values()) == list(EXPECTED.values())
    assert not result.unsupported


def test_filled_link_in_fit_report_and_saved_file(tmp_path):
    cells = {"D1": 0, "D2": "=SUM(B1:B3)"}
    for row, observed in enumerate([6, 15, 33], 1):
        cells |= {f"A{row}": observed, f"B{row}": f"=(A{row}-$D$1*[1]S!B{row})^2"}
    path, output = write_linked(tmp_path / "in.xlsx", cells), tmp_path / "out.xlsx"
    result = sheetml.fit(path, minimize="D2", vary="D1", output=output)
    assert result.status == "optimal"
    assert result.to_dict()["links"] == [{"source": "data/price list.xlsx", "cells": ["S!B1:B3"]}]
    assert "Linked to price list.xlsx: S!B1:B3" in repr(result)
    assert workbook_files.load_cached_values(output)["S"]["D1"].value == pytest.approx(3)
    assert "[1]S!B3" in repr(sheetml.explain(output, "B3"))
    with zipfile.ZipFile(output) as package:
        assert package.read("xl/externalLinks/externalLink1.xml").decode() == CACHE


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ('=SUMIF([1]S!A1:A3,"tea",[1]S!B1:B3)', "SUMIF on another workbook"),
        ('=COUNTIF(Prices,">2")', "COUNTIF on another workbook"),
        ("=OFFSET([1]S!B1,1,0)", "OFFSET on another workbook"),
        ("=INDIRECT(\"'[price list.xlsx]S'!B1\")", "INDIRECT on another workbook"),
        ("=[1]Empty!A1", "no cached value"),
        ("=[1]!Lost", "no cached value"),
        ("=[2]S!A1", "no cached value"),
    ],
)
def test_saved_value_is_kept_if_the_source_is_needed(tmp_path, formula, cause):
    path = write_linked(tmp_path / "in.xlsx", {"A1": 1, "B1": f"{formula}*A1"})
    result = sheetml.calc(path, get="B1")
    assert (result.values, result.taken_from_file, result.links) == ({"B1": -1}, ["S!B1"], [])
    assert cause in result.warnings[0]
    assert sheetml.calc(path, set={"A1": 2}).not_calculated == ["S!B1"]


@pytest.mark.parametrize("cache", ["<externalLink", CACHE.replace("<v>5<", "<v>five<")])
def test_corrupt_cache_affects_only_its_formulas(tmp_path, cache):
    path = write_linked(tmp_path / "in.xlsx", {"A1": "=1+1", "B1": "=[1]S!B1"}, cache)
    result = sheetml.calc(path, get="A1")
    assert (result.values, result.taken_from_file) == ({"A1": 2}, ["S!B1"])
