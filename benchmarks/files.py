"""The examples at benchmark sizes. Each is built once and kept in `benchmarks/generated`."""

import re
import sys
import zipfile
from pathlib import Path

import sheetml
from benchmarks import formulas
from benchmarks.layouts import LAYOUTS
from benchmarks.optimization import PROBLEMS
from sheetml.grid import format_column
from workbooks.builders import EXAMPLES, build_workbook

GENERATED_DIRECTORY = Path(__file__).parent / "generated"
SHARED_FORMULA_ROWS = 64


def build_example(name: str, shared: bool = False, **sizes: int) -> Path:
    """With `shared`, fills are saved as Excel saves them; otherwise each formula is written out."""
    stem = "-".join([name, *map(str, sizes.values())]) + ("-shared" if shared else "")
    path = GENERATED_DIRECTORY / f"{stem}.xlsx"
    if not path.exists():
        GENERATED_DIRECTORY.mkdir(exist_ok=True)
        source = build_example(name, **sizes) if shared else None
        print(f"Building {path.name}", file=sys.stderr)
        temporary_path = path.with_stem("unfinished")
        if source:
            _share_formulas(source, temporary_path)
        elif name in formulas.SHEETS:
            formulas.build_formula_workbook(name, temporary_path, **sizes)
        else:
            build_workbook((EXAMPLES | LAYOUTS | PROBLEMS)[name], temporary_path, **sizes)
        temporary_path.replace(path)
    return path


def write_titanic_data(row_count: int) -> Path:
    """Write the data of the Titanic workbook with `row_count` rows as a CSV file."""
    if not (path := GENERATED_DIRECTORY / f"titanic-{row_count}.csv").exists():
        book = sheetml.load(build_example("titanic", rows=row_count))
        book.to_frame(f"A5:G{row_count + 5}", header=True).to_csv(path, index=False)
    return path


def _share_formulas(source: Path, target: Path) -> None:
    """Convert filled formulas to shared formulas, in runs of the length that Excel uses."""
    fills = {
        format_column(formula.area.left).encode(): (fill_index, formula.area)
        for fill_index, formula in enumerate(sheetml.load(source).workbook.sheets["Model"].formulas)
        if formula.area.shape[0] > 1 and formula.area.shape[1] == 1
    }
    shared_indices: dict[tuple[int, int], int] = {}

    def convert_cell(cell: re.Match[bytes]) -> bytes:
        start_tag, column, row, text = cell[1], cell[2], int(cell[3]), cell[4]
        fill_index, area = fills.get(column, (0, None))
        if area is None or not area.top <= row <= area.bottom:
            return cell[0]
        run_index, row_offset = divmod(row - area.top, SHARED_FORMULA_ROWS)
        index = shared_indices.setdefault((fill_index, run_index), len(shared_indices))
        if row_offset:
            return b'%s<f t="shared" si="%d"/>' % (start_tag, index)
        span = b"%s%d:%s%d" % (column, row, column, min(row + SHARED_FORMULA_ROWS - 1, area.bottom))
        return b'%s<f t="shared" ref="%s" si="%d">%s</f>' % (start_tag, span, index, text)

    with (
        zipfile.ZipFile(source) as source_archive,
        zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as target_archive,
    ):
        for part in source_archive.namelist():
            content = source_archive.read(part)
            if part == "xl/worksheets/sheet1.xml":
                content = re.sub(
                    rb'(<c r="([A-Z]+)(\d+)"[^>]*>)<f>([^<]*)</f>', convert_cell, content
                )
            target_archive.writestr(part, content)
