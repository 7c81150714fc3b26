"""The limits in docs/limits.md. Each command runs under a cap on memory and processor time."""

import json
import subprocess
import sys
import zipfile

import pytest

import sheetml
from tests.workbook_files import LINE_MODEL, write_line_fit
from tests.xlsx.raw_packages import (
    MAIN_NAMESPACE,
    RELATIONSHIPS_NAMESPACE,
    build_package,
    build_rows_xml,
    build_worksheet_xml,
    read_parts,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The caps need Linux")

# The caps are on address space, of which threads and libraries reserve far more than they use.
LIMITED_SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from sheetml.cli import run
code = run(sys.argv[1:])
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0], file=sys.stderr)
sys.exit(code)
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")


def run_limited(*arguments, megabytes=200):
    """The exit code and the JSON."""
    command = [sys.executable, "-c", LIMITED_SCRIPT, *map(str, arguments), "--json"]
    process = subprocess.run(command, capture_output=True)
    assert process.stdout, process.stderr
    assert int(process.stderr.split()[-1]) < megabytes * 1024
    return process.returncode, json.loads(process.stdout)


def get_error_message(*arguments, **limits):
    code, result = run_limited(*arguments, **limits)
    assert code == 1
    return result["error"]


@pytest.mark.parametrize("kind", ['t="array"', 't="dataTable" r1="A1"'])
def test_array_formula_over_a_full_sheet(tmp_path, kind):
    path = build_package(
        tmp_path, f'<row r="2"><c r="B2"><f {kind} ref="B2:XFD1048576">1</f></c></row>'
    )
    assert "S!B2:XFD1048576" in get_error_message("calc", path)


@pytest.mark.parametrize(
    "option",
    [["--set", "D1:XFC999999=1"], ["--vary", "D1:M999999"], ["--subject-to", "D1:XFC999999>=0"]],
)
def test_a_huge_range_in_an_option(option):
    assert "999999" in get_error_message("fit", write_line_fit("line.xlsx"), *option)


def test_a_huge_range_in_a_saved_model():
    path = write_line_fit("line.xlsx", {**LINE_MODEL, "adj": "{}!$D:$XFD"})
    assert "the limit is 2,000,000" in get_error_message("fit", path)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("SUM(SEQUENCE(1000000,10000))", "60,000,000 values"),
        ("SUMPRODUCT(ROW(F:F)*COLUMN(20:20))", "60,000,000 values"),
        ("(" * 4000 + "1" + ")" * 4000, "150 levels"),
        ("1" + "%" * 8000, "nested"),
        ("LET(f,LAMBDA(g,n,g(g,n+1)),f(f,1))", "1,024"),
    ],
    ids=["sequence", "product", "brackets", "percents", "recursion"],
)
def test_a_formula_past_a_limit_is_left_to_excel(formula, cause):
    code, result = run_limited("calc", write_line_fit("line.xlsx", E1=f"={formula}"), "--get", "B3")
    assert (code, result["values"]["B3"]) == (3, pytest.approx(220.83))
    assert cause in result["warnings"][0]


def test_a_recursion_that_branches(monkeypatch):
    monkeypatch.setattr("sheetml.functions.closures.MAX_RECURSIVE_CALLS", 500)
    doubling = "=LET(f,LAMBDA(g,n,IF(n=0,1,g(g,n-1)+g(g,n-1))),f(f,{}))"
    path = write_line_fit("line.xlsx", E1=doubling.format(7), E2=doubling.format(60))
    result = sheetml.calc(path, get="E1")
    assert result.values == {"E1": 128}
    assert "S!E2 uses a LAMBDA that makes more than 500 calls" in result.warnings[0]


def test_excels_deepest_and_longest_formulas_are_calculated():
    path = write_line_fit(
        "line.xlsx", E1="=" + "IF(1,1+" * 64 + "2" + ")" * 64, E2="=1" + "+1" * 4000
    )
    assert sheetml.calc(path, get="E1:E2").values["E1:E2"] == [[66], [4001]]


@pytest.mark.parametrize("distant_cells", [["XFD1048576"], ["A1048576", "B1048576"]])
def test_distant_cells_use_little_memory(distant_cells):
    path = write_line_fit(
        "line.xlsx", B3="=SUM(C:C)", E1="=COUNT(F:XFC)", **dict.fromkeys(distant_cells, 7)
    )
    code, result = run_limited("fit", path, "-o", "out.xlsx")
    assert (code, result["objective"]["value"]) == (0, pytest.approx(0.027))
    assert sheetml.load("out.xlsx")[distant_cells[0]] == 7


@pytest.mark.parametrize(("rows", "distant_cell"), [(3, "XFD1048574"), (9, "XFD1048576")])
def test_distant_cell_survives_data_replacement(tmp_path, rows, distant_cell):
    (tmp_path / "new.csv").write_text("x,y\n" + "".join(f"{x},{3 * x}\n" for x in range(rows)))
    sheetml.fit(write_line_fit("line.xlsx", XFD1048576=7), data="new.csv", output="out.xlsx")
    book = sheetml.load("out.xlsx")
    assert (book["B2"], book[distant_cell]) == (pytest.approx(3), 7)
    assert book["XFD1048570:XFD1048576"].count([7]) == 1


def test_a_million_formatted_empty_rows_cost_little(tmp_path):
    empty = "".join(f'<row r="{n}"><c r="A{n}" s="1"/></row>' for n in range(2, 1_048_577))
    path = build_package(tmp_path, build_rows_xml({(1, 2): "<f>COUNTA(A:A)+1</f>"}) + empty)
    assert run_limited("calc", path, "--get", "B1", "-o", "out.xlsx")[1]["values"] == {"B1": 1}


def test_a_part_that_is_too_large_to_hold(tmp_path):
    path = build_package(tmp_path, sharedStrings=f'<sst xmlns="{MAIN_NAMESPACE}"/>')
    content = bytearray(path.read_bytes())
    offset = content.rindex(b"PK\x01\x02") + 24
    content[offset : offset + 4] = (3_000_000_000).to_bytes(4, "little")
    path.write_bytes(content)
    assert "sharedStrings.xml would unpack to 3.0 GB" in get_error_message("calc", path)


def test_xml_outside_rows_is_not_buffered_without_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("sheetml.xlsx.scanner.chunks.MAX_PENDING_BYTES", 1_000_000)
    with pytest.raises(sheetml.SheetmlError, match="outside its rows"):
        sheetml.load(
            build_package(
                tmp_path, sheet_xml=build_worksheet_xml("", before_sheet_data="<cols/>" * 500_000)
            )
        )


def test_entity_expansion_is_rejected(tmp_path):
    levels = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    strings = f'<!DOCTYPE sst [<!ENTITY e0 "a">{levels}]><sst><si><t>&e12;</t></si></sst>'
    assert "sharedStrings" in get_error_message(
        "calc", build_package(tmp_path, sharedStrings=strings)
    )


def test_a_link_to_another_workbook_is_kept_and_not_followed(tmp_path):
    other = write_line_fit(tmp_path / "other.xlsx")
    external_book = f'<externalBook xmlns:r="{RELATIONSHIPS_NAMESPACE}" r:id="a"/>'
    link = f'<externalLink xmlns="{MAIN_NAMESPACE}">{external_book}</externalLink>'
    rows = build_rows_xml(
        {(1, 1): "<f>[1]S!B6</f><v>5</v>", (1, 2): f"<f>'[{other.name}]S'!B6</f>"}
    )
    path = build_package(tmp_path, rows, externalLink=link)
    links = "xl/_rels/externalLink.xml.rels"
    with zipfile.ZipFile(path, "a") as archive:
        target = f'Target="{other.as_uri()}" TargetMode="External"'
        archive.writestr(links, f'<Relationships><Relationship Id="a" {target}/></Relationships>')
    result = sheetml.calc(path, get=["A1", "B1"], output="out.xlsx")
    assert result.values == {"A1": 5, "B1": None}
    assert read_parts("out.xlsx")[links] == read_parts(path)[links]
