import json
import signal
import subprocess
import sys

import pytest

from sheetml.cli import run
from tests.workbook_files import write_line_fit


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_line_fit("line.xlsx")
    write_line_fit("overwritten.xlsx", C8=0.25)
    run(["fit", "line.xlsx"])


@pytest.mark.parametrize(
    ("command", "code", "status", "text"),
    [
        ("explain line.xlsx C7", 0, "explained", "Squared error = (y-(Intercept+Slope*x))^2"),
        ("explain line.xlsx", 0, "explained", "SSE = SUM(Squared error)"),
        ("explain line.xlsx --row 7", 0, "explained", "(4-(0+0*2))^2"),
        ("explain line.xlsx F9 --dependents", 0, "explained", "There are none."),
        ("explain line.xlsx Other!A1", 1, "failed", ""),
        ("check line.fit.xlsx", 0, "clean", "No findings."),
        ("check overwritten.xlsx", 3, "findings", "S!C8"),
        ("fit overwritten.xlsx", 0, "optimal", "[typed-number]"),
        ("verify line.fit.xlsx", 0, "verified", "Passed"),
        ("verify line.xlsx", 1, "failed", ""),
        ("diff line.xlsx line.xlsx", 0, "same", "the same"),
        ("diff line.xlsx overwritten.xlsx", 3, "different", "0.25"),
        ("diff line.xlsx", 2, "failed", ""),
    ],
)
def test_exit_codes_text_and_json(capsys, command, code, status, text):
    capsys.readouterr()
    assert run(command.split()) == code
    assert text in capsys.readouterr().out
    assert run([*command.split(), "--json"]) == code
    assert json.loads(capsys.readouterr().out)["status"] == status


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C cannot be sent to one process")
def test_watch_prints_a_line_for_each_save_until_it_is_stopped():
    command = [sys.executable, "-m", "sheetml", "fit", "line.xlsx", "--watch", "--json"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        try:
            first = json.loads(process.stdout.readline())
            write_line_fit("line.xlsx", B10=15)
            second = json.loads(process.stdout.readline())
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 0
        finally:
            process.kill()
    coefficients = [fit["parameters"][1]["value"] for fit in (first, second)]
    assert coefficients == pytest.approx([1.99, 2.99])
