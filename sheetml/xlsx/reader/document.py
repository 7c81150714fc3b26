"""Read a workbook file into a `Document`, or reject it with the cause and the fix."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sheetml.errors import SheetmlError
from sheetml.grid import ExcelTable, Workbook
from sheetml.xlsx.archive import MAX_PACKAGE_BYTES, read_archive
from sheetml.xlsx.package import Package
from sheetml.xlsx.reader.external_links import read_external_links
from sheetml.xlsx.reader.number_formats import read_number_formats, read_style_formats
from sheetml.xlsx.reader.rich_errors import apply_rich_errors, read_rich_errors
from sheetml.xlsx.reader.shared_strings import read_shared_strings
from sheetml.xlsx.reader.workbook_part import WorkbookPart, find_workbook_part
from sheetml.xlsx.reader.worksheet import SheetSource, has_active_filter, read_sheet
from sheetml.xlsx.scanner.cell_keys import parse_ref
from sheetml.xlsx.xml_parsing import CorruptFileError, Element, decode_xstring, is_true

# The OLE container of .xls files and of encrypted packages.
_COMPOUND_FILE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_ZIP_SIGNATURE = b"PK"
_MAX_ITERATIONS = 32_767
_SAVE_AS_HINT = "Open it in Excel or LibreOffice and save it as .xlsx."


@dataclass(eq=False, repr=False)
class Document:
    """A workbook, and the package that it was read from."""

    path: Path
    workbook: Workbook
    # Every tab in order, including chart sheets.
    sheet_names: list[str]
    content: bytes
    package: Package
    workbook_part_name: str
    sheet_sources: dict[str, SheetSource]

    @cached_property
    def sha256(self) -> str:
        """The hash of the file as it was read."""
        import hashlib

        return hashlib.sha256(self.content).hexdigest()


def read_document(path: Path, content: bytes | None = None) -> Document:
    """Read an .xlsx or .xlsm file into memory. The file is not held open.

    If `content` is given, it is parsed instead, and `path` need not exist.
    """
    try:
        return _parse_document(path, content or read_workbook_bytes(path))
    except CorruptFileError as error:
        raise build_corrupt_file_error(path, error) from None
    except MemoryError:
        raise SheetmlError(
            f"{path} is too large to hold in memory.",
            "Delete the sheets, and any isolated cells far below the data, that the model does not "
            "need.",
        ) from None


def build_corrupt_file_error(path: Path, error: CorruptFileError) -> SheetmlError:
    return SheetmlError(
        f"{path} is corrupt: {error}.",
        "Copy or download it again, or see whether Excel can repair it.",
    )


def read_workbook_bytes(path: Path) -> bytes:
    """Read the file at `path`, and check by its signature that it is a zip file."""
    if path.is_dir():
        raise SheetmlError(f"{path} is a directory.", "Name a workbook in it.")
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise SheetmlError(f"{path} does not exist.", "Check its name and directory.") from None
    except OSError as error:
        raise SheetmlError(
            f"{path} cannot be read: {error.strerror}.",
            "Check that you may open it, and that no other program has locked it.",
        ) from None
    check_file_signature(path, content)
    return content


def check_file_signature(path: Path, content: bytes) -> None:
    """Raise unless `content`, which `path` names in the message, is a zip file."""
    if not content:
        raise SheetmlError(f"{path} is empty.", "Save or download the workbook again.")
    if content.startswith(_COMPOUND_FILE_SIGNATURE):
        if "EncryptedPackage".encode("utf-16-le") in content:
            raise SheetmlError(
                f"{path} is encrypted.",
                "Remove its password in Excel (File > Info > Protect Workbook) and save a copy.",
            )
        raise SheetmlError(f"{path} is in the old .xls format.", _SAVE_AS_HINT)
    if not content.startswith(_ZIP_SIGNATURE):
        raise SheetmlError(
            f"{path} is not a workbook; it may be CSV or other text, which has no formulas.",
            _SAVE_AS_HINT,
        )


def _read_workbook_part(path: Path, package: Package) -> WorkbookPart:
    """Read the workbook part, after rejecting zip files that are too large or in other formats."""
    uncompressed_size = sum(member.size for member in package.members.values())
    if uncompressed_size > MAX_PACKAGE_BYTES:
        raise SheetmlError(
            f"{path} would unpack to {uncompressed_size / 1e9:.1f} GB, and the limit is "
            f"{MAX_PACKAGE_BYTES / 1e9:.0f} GB.",
            "Delete the sheets that the model does not need.",
        )
    if "mimetype" in package and "content.xml" in package:
        raise SheetmlError(f"{path} is an OpenDocument (.ods) file.", _SAVE_AS_HINT)
    part_name = find_workbook_part(package)
    if "xl/workbook.bin" in package:
        raise SheetmlError(f"{path} is a binary (.xlsb) workbook.", _SAVE_AS_HINT)
    workbook_part = None if part_name is None else WorkbookPart(package, part_name)
    if workbook_part is None or not workbook_part.is_workbook:
        raise SheetmlError(
            f"{path} is a zip file but not an Excel workbook.",
            "Unzip it, or export it as .xlsx from the program that made it.",
        )
    if not workbook_part.worksheet_parts:
        raise CorruptFileError("it has no worksheet")
    return workbook_part


def _create_workbook(workbook_part: WorkbookPart) -> Workbook:
    """Create a workbook with the names, links and settings of `workbook_part`, but no sheets."""
    worksheets, active_tab = workbook_part.worksheet_parts, workbook_part.active_tab
    get_setting = workbook_part.get_setting
    workbook = Workbook(
        names=workbook_part.read_defined_names(),
        active_sheet=active_tab if active_tab in worksheets else next(iter(worksheets)),
        date1904=is_true(get_setting("workbookPr", "date1904")),
        is_iterative=is_true(get_setting("calcPr", "iterate")),
        links=read_external_links(workbook_part),
        has_displayed_precision=get_setting("calcPr", "fullPrecision") in ("0", "false"),
    )
    iteration_count = get_setting("calcPr", "iterateCount") or ""
    if iteration_count.isdecimal():
        workbook.max_iterations = min(max(int(iteration_count), 1), _MAX_ITERATIONS)
    return workbook


def _parse_document(path: Path, content: bytes) -> Document:
    package = Package(read_archive(content))
    workbook_part = _read_workbook_part(path, package)
    package.is_strict = workbook_part.is_strict
    workbook = _create_workbook(workbook_part)
    shared_strings = read_shared_strings(package, workbook_part.part_name)
    rich_errors = read_rich_errors(package, workbook_part.part_name)
    style_formats: list[str] = []
    if workbook.has_displayed_precision:
        style_formats = read_style_formats(package, workbook_part.part_name)

    sheet_sources = {}
    for name, part in workbook_part.worksheet_parts.items():
        try:
            sheet, source = read_sheet(name, package[part], shared_strings, workbook.date1904)
            table_roots = list(map(package.read_xml, package.find_related_parts(part, "table")))
            tables = [_parse_table(root, name) for root in table_roots]
            sheet.is_filtered |= any(map(has_active_filter, table_roots))
            if workbook.has_displayed_precision:
                sheet.number_formats = read_number_formats(source, style_formats)
            apply_rich_errors(sheet, source, rich_errors)
        except CorruptFileError as error:
            raise CorruptFileError(f"in the sheet {name!r}, {error}") from None
        sheet.is_hidden = name in workbook_part.hidden_tabs
        sheet_sources[name] = source
        workbook.sheets[name] = sheet
        workbook.tables |= {table.name.lower(): table for table in tables}
    sheet_names = list(workbook_part.tabs)
    return Document(
        path, workbook, sheet_names, content, package, workbook_part.part_name, sheet_sources
    )


def _parse_table(root: Element, sheet: str) -> ExcelTable:
    columns = root.iterfind("{*}tableColumns/{*}tableColumn")
    return ExcelTable(
        decode_xstring(root.get("displayName") or root.get("name", "")),
        parse_ref(sheet, root.get("ref", "")),
        tuple(decode_xstring(column.get("name", "")) for column in columns),
        header_row_count=int(root.get("headerRowCount") != "0"),
        totals_row_count=int(root.get("totalsRowCount", "0") != "0"),
    )
