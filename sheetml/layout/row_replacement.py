"""Record that data rows are replaced, so that the new rows inherit none of the old ones' state."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sheetml.formula.reference_updates import find_references
from sheetml.grid import Area, Sheet, Workbook
from sheetml.grid.row_replacement import RowReplacement, relocate_area
from sheetml.layout.row_count_constants import RowCountEdit
from sheetml.layout.text_addresses import update_text_addresses


@contextmanager
def track_row_replacement(
    workbook: Workbook,
    areas: Sequence[Area],
    is_horizontal: bool,
    is_append: bool,
    count_edits: Sequence[RowCountEdit] = (),
) -> Iterator[list[str]]:
    """Enclose the code that resizes `areas` for new rows.

    The new rows are visible, and saving removes the notes, links and filters of the old ones. With
    `is_append`, the old rows come first in the new data, and keep all of those. On exit, addresses
    in text are updated, and the yielded list gets a sentence for each, and for each of
    `count_edits`.
    """
    old_splice_counts = {name: len(sheet.splices) for name, sheet in workbook.sheets.items()}
    hidden_offsets_by_area = []
    for area in areas:
        sheet = workbook.sheets[area.sheet]
        first_row, last_row = area.get_span(is_horizontal)
        first_new_row = last_row + 1 if is_append else first_row
        sheet.splices += (RowReplacement(area, is_horizontal, first_new_row, 0),)
        hidden_offsets = [
            row - first_row for row in sheet.hidden_rows if first_row <= row < first_new_row
        ]
        hidden_offsets_by_area.append((area, hidden_offsets))

    adjustments: list[str] = []
    yield adjustments

    splices = [
        splice
        for name, old_count in old_splice_counts.items()
        for splice in workbook.sheets[name].splices[old_count:]
        if splice.length_change
    ]
    adjustments += update_text_addresses(workbook, splices)
    adjustments += [edit.describe(splices) for edit in count_edits]
    for area, hidden_offsets in hidden_offsets_by_area:
        sheet = workbook.sheets[area.sheet]
        if not is_horizontal and (resized_area := relocate_area(area, splices)):
            if not is_append:
                _unhide_filtered_rows(workbook, sheet, resized_area)
            _unhide_rows(sheet, resized_area)
            sheet.hidden_rows |= {resized_area.top + offset for offset in hidden_offsets}


def _unhide_rows(sheet: Sheet, area: Area) -> None:
    rows = range(area.top, area.bottom + 1)
    sheet.hidden_rows = frozenset(row for row in sheet.hidden_rows if row not in rows)


def _unhide_filtered_rows(workbook: Workbook, sheet: Sheet, data_area: Area) -> None:
    """Unhide the rows of the filters that intersect `data_area`, as saving clears those filters."""
    if not sheet.is_filtered:
        return
    tables = workbook.tables.values()
    filter_areas = [table.area for table in tables if table.area.sheet == sheet.name]
    if name := workbook.find_name("_xlnm._FilterDatabase", sheet.name):
        references = find_references(sheet.name, name.text, sheet.name)
        filter_areas += [reference.area for reference in references]
    for area in filter(data_area.intersect, filter_areas):
        _unhide_rows(sheet, area)
    sheet.is_filtered = any(
        area.top <= row <= area.bottom for area in filter_areas for row in sheet.hidden_rows
    )
