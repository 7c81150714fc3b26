"""However a write fails, every file that existed stays as it was."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

import sheetml
from sheetml.errors import SheetmlError
from tests.workbook_files import write_line_fit

posix_only = pytest.mark.skipif(os.name == "nt", reason="It needs links, signals or limits")
CALLS = {
    "fit": lambda output: sheetml.fit("line.xlsx", output=output),
    "calc": lambda output: sheetml.calc("line.xlsx", output=output),
    "new": lambda output: sheetml.new("linear", "data.csv", target="y", fit=True, output=output),
}
for_each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def read_files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_line_fit("line.xlsx")
    Path("data.csv").write_text("x,y\n1,2.1\n2,4\n3,5.9\n4,8.1\n")
    Path("earlier.xlsx").write_bytes(b"an earlier result")


@pytest.fixture
def assert_rejected(monkeypatch):
    """Checks that a call is rejected before any formula is calculated, and changes no file."""

    def check(call, output, cause):
        before = read_files()
        monkeypatch.setattr("sheetml.engine.Calculator.calculate", lambda *_: pytest.fail("late"))
        with pytest.raises(SheetmlError, match=cause):
            call(output)
        assert read_files() == before

    return check


def run_after(preparation, *arguments):
    code = f"{preparation}\nfrom sheetml.cli import main\nmain()"
    return subprocess.run([sys.executable, "-B", "-c", code, *arguments], capture_output=True)


@for_each_call
@pytest.mark.parametrize("output", ["out.xlsm", "out.xls", "out"])
def test_a_wrong_suffix(assert_rejected, call, output):
    assert_rejected(call, output, "Name it out.xlsx")


@pytest.mark.parametrize(
    ("name", "output"), [*((name, "out.xlsx") for name in CALLS), ("fit", True), ("new", True)]
)
def test_read_only_directory(assert_rejected, monkeypatch, name, output):
    # Permissions do not bind an administrator, so the denial is simulated.
    def deny(*_, **__):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(Path, "touch", deny)
    assert_rejected(CALLS[name], output, "may not write in its directory")


@for_each_call
def test_a_read_only_output(assert_rejected, monkeypatch, call):
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert_rejected(call, "earlier.xlsx", "read-only")


@posix_only
@for_each_call
@pytest.mark.parametrize("lock", ["~$earlier.xlsx", ".~lock.earlier.xlsx#"])
def test_an_output_that_is_open(assert_rejected, call, lock):
    Path(lock).write_bytes(b"owner")
    assert_rejected(call, "earlier.xlsx", "open in Excel")


@posix_only
@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(
    ("name", "input_name"), [("fit", "line.xlsx"), ("calc", "line.xlsx"), ("new", "data.csv")]
)
def test_an_output_that_is_a_link_to_an_input(assert_rejected, link, name, input_name):
    link(Path("other.xlsx"), input_name)
    assert_rejected(CALLS[name], "other.xlsx", "is the input")


@posix_only
def test_output_that_is_the_input_through_a_linked_directory(assert_rejected):
    Path("here").symlink_to(".")
    assert_rejected(CALLS["fit"], "here/line.xlsx", "is the input")


@posix_only
def test_an_output_that_is_a_pipe(assert_rejected):
    os.mkfifo("pipe.xlsx")
    assert_rejected(CALLS["calc"], "pipe.xlsx", "device")


@posix_only
def test_a_link_to_an_earlier_result_stays_a_link():
    Path("latest.xlsx").symlink_to("earlier.xlsx")
    CALLS["calc"]("latest.xlsx")
    assert Path("latest.xlsx").is_symlink()
    assert sheetml.load("earlier.xlsx")["B6"] == 2.1


@posix_only
@pytest.mark.parametrize("output", [["-o", "earlier.xlsx"], ["--in-place"], []])
def test_full_disk(output):
    before = read_files()
    set_size_limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    process = run_after(set_size_limit, "fit", "line.xlsx", *output)
    assert (process.returncode, read_files()) == (1, before)
    assert b"No file was changed" in process.stderr


@pytest.mark.parametrize("output", [["-o", "earlier.xlsx"], ["--in-place"]])
def test_a_process_that_ends_in_the_middle_of_a_write(output):
    before = read_files()
    end = (
        "import os, sheetml.xlsx.writer.save as save\n"
        "save.write_archive = lambda file, _: (file.write(b'PK'), file.flush(), os._exit(9))"
    )
    assert run_after(end, "fit", "line.xlsx", *output).returncode == 9
    assert {name: old for name, old in read_files().items() if ".sheetml-tmp" not in name} == before
    assert CALLS["fit"]("earlier.xlsx").status == "optimal"
