"""The files that `python -m docs.functions` generates match the function declarations."""

import re
import subprocess
import sys
from collections import Counter

from docs import functions
from sheetml.functions.registry import INDEX_PATH


def test_reference_page_is_up_to_date():
    assert functions.PAGE_PATH.read_text("utf-8") == functions.render_page()


def test_module_index_is_up_to_date():
    assert INDEX_PATH.read_text("ascii") == functions.render_index()


def test_function_lookup_imports_only_the_declaring_module():
    code = (
        "import sys; from sheetml.functions import find_function as f; f('CONVERT'); f('NONE'); "
        "print(*(name for name, module in sys.modules.items() if name == 'scipy' "
        "or 'functions.library.' in name and not hasattr(module, '__path__')))"
    )
    command = [sys.executable, "-c", code]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stdout.split() == ["sheetml.functions.library.engineering.units"]


def test_no_function_is_declared_twice():
    """Which declaration applied would depend on the other functions that a workbook uses."""
    sources = "".join(path.read_text("utf-8") for path in INDEX_PATH.parent.glob("library/**/*.py"))
    names = " ".join(re.findall(r'@function\(\s*"([^"]+)"', sources)).split()
    assert len(names) > 300
    assert [name for name, count in Counter(names).items() if count > 1] == []
