import re
import zipfile

import pytest
import xlsxwriter
from xlsxwriter.utility import quote_sheetname

from sheetml.engine import Calculator
from sheetml.errors import SheetmlError
from sheetml.formula import FormulaSyntaxError, encode_formula, parse_formula
from sheetml.formula.prefixes import get_function_prefix
from sheetml.formula.syntax_tree import TableReference
from sheetml.functions import load_all_functions
from sheetml.functions.formula_validation import encode_user_formula
from sheetml.grid import Area, quote_sheet_name
from tests.in_memory_workbooks import build_workbook


def evaluate_formula(text):
    workbook = build_workbook({"A1:A2": [3, 4], "D1": f"={text}"})
    return Calculator(workbook).read(Area("S", 1, 4, 1, 4)).item()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SUM( A1, 1e-3 )", "SUM( A1, 1e-3 )"),
        ("norm.s.inv(0.5)", "_xlfn.NORM.S.INV(0.5)"),
        ("SORT(_xlfn.FILTER(A:A,B:B))", "_xlfn._xlws.SORT(_xlfn._xlws.FILTER(A:A,B:B))"),
        ('"IFS(x)"&ERROR.TYPE(A1)', '"IFS(x)"&ERROR.TYPE(A1)'),
        ("_xlfn.UNLISTED(1)+_xll.Macro(2)", "_xlfn.UNLISTED(1)+_xll.Macro(2)"),
        ("LET(x,x+1,y,X,x*y)+x", "_xlfn.LET(_xlpm.x,x+1,_xlpm.y,_xlpm.X,_xlpm.x*_xlpm.y)+x"),
        ("LET(x,{1,2},SUM(x,rate))", "_xlfn.LET(_xlpm.x,{1,2},SUM(_xlpm.x,rate))"),
        (
            "LET(f,LAMBDA(a,[b],a+b),f(1))",
            "_xlfn.LET(_xlpm.f,_xlfn.LAMBDA(_xlpm.a,_xlop.b,_xlpm.a+_xlpm.b),_xlpm.f(1))",
        ),
        ("BYROW(A1:B2,sum)", "_xlfn.BYROW(A1:B2,_xleta.SUM)"),
        ("SUM(S!A1#)", "SUM(_xlfn.ANCHORARRAY(S!A1))"),
        ("@A:A+@INDEX(B:B,1+1)", "_xlfn.SINGLE(A:A)+_xlfn.SINGLE(INDEX(B:B,1+1))"),
        ("Sales[@Price]", "Sales[[#This Row],[Price]]"),
        ("R2_fit!A1+Jan:C14x!B2+Jan:Dec!B2", "'R2_fit'!A1+'Jan:C14x'!B2+Jan:Dec!B2"),
        ("[1]Data!A1+#REF!A1+S!#REF!", "[1]Data!A1+#REF!A1+S!#REF!"),
    ],
)
def test_formula_is_encoded_idempotently(text, expected):
    assert encode_user_formula(text, "It") == expected
    assert encode_user_formula(expected, "It") == encode_formula(expected, "It") == expected


def test_encoded_variables_have_the_same_value():
    text = "LET(x,A1,f,LAMBDA(a,[b],IF(ISOMITTED(b),a*x,b)),f(A2))"
    assert evaluate_formula(encode_user_formula(text, "It")) == 12


def test_function_prefixes_agree_with_xlsxwriter(tmp_path):
    names = list(load_all_functions())
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"use_future_functions": True}) as workbook:
        workbook.add_worksheet().write_column("A1", [f"={name}(1)" for name in names])
    xml = zipfile.ZipFile(tmp_path / "a.xlsx").read("xl/worksheets/sheet1.xml").decode()
    expected = dict(zip(names, re.findall(r"<f[^>]*>([^<(]*)", xml), strict=True))
    differences = {name for name in names if get_function_prefix(name) + name != expected[name]}
    # XlsxWriter's list lacks these.
    newest = "ENCODEURL GROUPBY PERCENTOF PIVOTBY REGEXEXTRACT REGEXREPLACE REGEXTEST TRIMRANGE"
    assert differences <= set(newest.split())


@pytest.mark.parametrize(
    "name",
    ["R2_fit", "C14dating", "rc3x", "R", "c", "RC", "R1C1", "FY24", "2024", "It's", "Rate", "RCx"],
)
def test_sheet_quoting_agrees_with_xlsxwriter(name):
    assert quote_sheet_name(name) == quote_sheetname(name)


@pytest.mark.parametrize("value", ["a" * 256, 'a"' * 300, "a" + "😀" * 200])
def test_long_literal_is_split_and_keeps_its_value(value):
    encoded = encode_formula('"' + value.replace('"', '""') + '"', "It")
    chunks = [chunk.replace('""', '"') for chunk in re.findall(r'"((?:[^"]|"")*)"', encoded)]
    assert max(len(chunk.encode("utf-16-le")) // 2 for chunk in chunks) == 255
    assert evaluate_formula(encoded) == value


@pytest.mark.parametrize(
    ("build_formula", "limit", "message"),
    [
        (lambda length: "1" + " " * (length - 4) + "+1", 8192, "8,193 characters"),
        (lambda depth: "ABS(" * (depth + 1) + "1" + ")" * (depth + 1), 64, "64 levels"),
        (lambda count: f"SUM({','.join('1' * count)})", 255, "256 arguments"),
        (lambda length: '{"' + "a" * length + '"}', 255, "array constant"),
        (lambda count: f"LOG({','.join('2' * count)})", 2, "LOG does not take 3 arguments"),
    ],
)
def test_formula_beyond_a_limit_is_rejected(build_formula, limit, message):
    assert encode_user_formula(build_formula(limit), "It") == build_formula(limit)
    with pytest.raises(SheetmlError, match=f"^The feature x .*{message}"):
        encode_user_formula(build_formula(limit + 1), "The feature x")


@pytest.mark.parametrize(
    ("specifier", "rows", "columns"),
    [
        ("[#This Row],y", ("#this row",), ("y",)),
        (" [#Headers], [#Data], x:y ", ("#headers", "#data"), ("x", "y")),
        ("[x]:unit price", (), ("x", "unit price")),
        ("x:[a, b]", (), ("x", "a, b")),
        ("@x:[y]", ("#this row",), ("x", "y")),
        ("[#Data],'#1", ("#data",), ("#1",)),
        ("[#All],[ padded ]", ("#all",), (" padded ",)),
        ("size '[m']", (), ("size [m]",)),
    ],
)
def test_table_column_without_brackets(specifier, rows, columns):
    assert parse_formula(f"Data[{specifier}]") == TableReference("Data", rows, columns)


@pytest.mark.parametrize("specifier", ["[x],[y]", "[x]y", "[#Data],", "[x]:[y]:[z]"])
def test_malformed_table_specifier_is_rejected(specifier):
    with pytest.raises(FormulaSyntaxError):
        parse_formula(f"Data[{specifier}]")
