"""Validate the files that sheetml writes with LibreOffice and openxml-audit."""

import shutil
import subprocess

import pytest
from openxml_audit import OpenXmlValidator

ALWAYS_RECALCULATE_SETTINGS = """<oor:items xmlns:oor="http://openoffice.org/2001/registry">
<item oor:path="/org.openoffice.Office.Calc/Formula/Load">
<prop oor:name="OOXMLRecalcMode"><value>0</value></prop></item></oor:items>"""


def recalculate_with_libreoffice(paths, output_directory):
    """Recalculate every formula, save the workbooks in `output_directory`, and list them."""
    if not shutil.which("soffice"):
        pytest.skip("LibreOffice is not installed")
    settings = output_directory / "profile" / "user" / "registrymodifications.xcu"
    settings.parent.mkdir(parents=True)
    settings.write_text(ALWAYS_RECALCULATE_SETTINGS)
    profile = f"-env:UserInstallation={(output_directory / 'profile').as_uri()}"
    command = [
        "soffice",
        profile,
        "--headless",
        "--convert-to",
        "xlsx",
        "--outdir",
        output_directory,
    ]
    subprocess.run([*command, *paths], capture_output=True, check=True, timeout=300)
    return [output_directory / f"{path.stem}.xlsx" for path in paths]


def list_schema_errors(path):
    """List the errors, apart from the optional theme and shared strings that a new file lacks."""
    errors = list_validation_errors(path)
    return [error for error in errors if "inline-string" not in error and "/theme" not in error]


def list_validation_errors(path):
    """List the errors that openxml-audit finds in a file."""
    return [str(error) for error in OpenXmlValidator().validate(path).errors]
