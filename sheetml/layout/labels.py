"""Labels for cells, from the workbook's defined names and from the captions next to the cells.

Solver joins the nearest text to the left and above at any distance, which misleads on a crowded
sheet. Here a text is a caption only if it belongs to the same table as the cell, and a row or
column of cells is labeled from the side whose captions distinguish its cells.
"""

from collections.abc import Iterable
from itertools import takewhile
from typing import Literal, NamedTuple

import numpy as np

from sheetml.engine import parse_areas
from sheetml.errors import SheetmlError
from sheetml.grid import MAX_COLUMNS, MAX_ROWS, Area, Cell, Kind, Workbook

CaptionSide = Literal["left", "above", "right", "below"]

_MAX_LABEL_LENGTH = 100
# How many rows above and below are searched for a repeat of a caption.
_CATEGORY_RADIUS = 20
# The blank cells allowed between a cell and its caption. A long caption overflows into, or is
# merged with, a few blank cells to its right.
_MAX_BLANK_COUNTS: dict[CaptionSide, int] = {"left": 3, "above": 1, "right": 0, "below": 0}


class Caption(NamedTuple):
    """A text next to an area, or "" if there is none. `distance` counts the cells in between."""

    text: str = ""
    distance: int = 0


def find_label(workbook: Workbook, cell: Cell) -> str:
    """Return the defined name of `cell`, or else its caption, or else ""."""
    return find_labels(workbook, [cell.area])[0]


def find_labels(
    workbook: Workbook, areas: Iterable[Area], defined_names: dict[Area, str] | None = None
) -> list[str]:
    """Return a label for each cell of `areas`, in row-major order.

    For repeated calls, pass the result of `find_defined_names` as `defined_names`.
    """
    names = find_defined_names(workbook) if defined_names is None else defined_names
    labels: list[str] = []
    for area in areas:
        if area.size == 1:
            labels.append(names.get(area) or _find_cell_label(workbook, area))
        else:
            range_labels = _find_range_labels(workbook, area, names)
            for cell, label in zip(area.iter_cells(), range_labels, strict=True):
                labels.append(names.get(cell.area, label))
    return labels


def find_captions(
    workbook: Workbook, area: Area, side: CaptionSide, prefer_outermost: bool = False
) -> list[Caption]:
    """Return the caption on `side` of each row or column of `area`.

    It is the nearest text of the same table, or with `prefer_outermost` the farthest.
    """
    sheet, top, left, bottom, right = area
    search_area = {
        "left": Area(sheet, top, 1, bottom, left - 1),
        "above": Area(sheet, 1, left, top - 1, right),
        "right": Area(sheet, top, right + 1, bottom, min(right + 1, MAX_COLUMNS)),
        "below": Area(sheet, bottom + 1, left, min(bottom + 1, MAX_ROWS), right),
    }[side]
    is_row_caption = side in ("left", "right")
    captions = [Caption()] * area.shape[0 if is_row_caption else 1]
    if not search_area.size:
        return captions
    # Shape (caption count, search length), where axis 1 is the distance from `area`.
    values = workbook.read(search_area).map_arrays(
        lambda array: (array if is_row_caption else array.T)[:, ::-1]
    )
    if values.texts is None:
        return captions
    is_blank, is_text = values.dense_kinds == Kind.BLANK, values.dense_kinds == Kind.TEXT
    is_value = ~is_blank & ~is_text
    blank_counts = np.cumsum(is_blank, axis=1)
    is_past_value = np.cumsum(is_value, axis=1) > 0
    max_blank_counts = np.where(is_past_value, 1, _MAX_BLANK_COUNTS[side])
    # A value beyond a blank belongs to another table, and so does any text beyond that value.
    is_other_table = np.logical_or.accumulate(is_value & (blank_counts > 0), axis=1)
    candidates = np.argwhere(is_text & ~is_other_table & (blank_counts <= max_blank_counts))
    for index, distance in (candidates[::-1] if prefer_outermost else candidates).tolist():
        if not captions[index].text:
            captions[index] = Caption(normalize_label(values.texts[index, distance]), distance)
    return captions


def normalize_label(text: str, max_length: int = _MAX_LABEL_LENGTH) -> str:
    """Shorten `text` to one line. A symbol, such as the `<=` beside a constraint, gives ""."""
    label = " ".join(text.split()).rstrip(":= ")
    if not any(map(str.isalnum, label)):
        return ""
    if len(label) <= max_length:
        return label
    return label[: max_length - 1].rstrip() + "…"


def find_defined_names(workbook: Workbook) -> dict[Area, str]:
    """Return the first visible name of each named area, except Solver's and Excel's own names."""
    names_by_area: dict[Area, str] = {}
    for name in workbook.names.values():
        if name.is_hidden or name.name.lower().startswith(("solver_", "_xl")):
            continue
        try:
            areas = parse_areas(workbook, name.text, name.sheet or workbook.active_sheet)
        except SheetmlError:
            # The name denotes a constant, a formula or deleted cells.
            continue
        if len(areas) == 1:
            names_by_area.setdefault(areas[0], name.name)
    return names_by_area


def _find_text_cell_label(workbook: Workbook, area: Area) -> str:
    """Label a cell that holds text, where an adjacent text may be another value, such as a class.

    A caption counts if it ends in a colon, or if an adjacent number has a caption in line with it.
    """
    sides: tuple[CaptionSide, CaptionSide] = ("left", "above")
    for side in sides:
        (caption,) = find_captions(workbook, area, side)
        if not caption.text:
            continue
        is_left = side == "left"
        cell_index, _ = area.get_span(is_left)
        caption_index = cell_index - caption.distance - 1
        raw_text = str(workbook.read(area.with_span(is_left, caption_index, caption_index)).item())
        if is_left and raw_text.rstrip().endswith((":", "=")):
            return caption.text
        # If an adjacent row or column has several numbers, the caption heads all their cells.
        cross_index, _ = area.get_span(not is_left)
        neighborhood = area.with_span(not is_left, max(1, cross_index - 1), cross_index + 1)
        neighborhood = neighborhood.with_span(is_left, caption_index + 1, cell_index + 1)
        is_number = workbook.read(neighborhood).dense_kinds == Kind.NUMBER
        is_table = (is_number.sum(axis=1 if is_left else 0) > 1).any()
        if not is_table and _has_captioned_neighbor(workbook, area, side, caption.distance):
            return caption.text
    return ""


def _find_cell_label(workbook: Workbook, area: Area) -> str:
    """Label a single cell by its caption to the left, above, or both, or else to the right."""
    if workbook.read(area).dense_kinds.item() == Kind.TEXT:
        return _find_text_cell_label(workbook, area)
    (left,) = find_captions(workbook, area, "left")
    (above,) = find_captions(workbook, area, "above")
    if left.text and _is_table_content(workbook, area, left):
        left = Caption()
    if not left.text and not above.text:
        return find_captions(workbook, area, "right")[0].text
    if not left.text or not above.text:
        return left.text or above.text
    is_in_vertical_list = _has_captioned_neighbor(workbook, area, "left")
    is_in_horizontal_list = _has_captioned_neighbor(workbook, area, "above")
    if is_in_vertical_list and is_in_horizontal_list and left.distance:
        return f"{left.text}, {above.text}"
    if is_in_vertical_list or is_in_horizontal_list:
        return left.text if is_in_vertical_list else above.text
    return left.text if left.distance <= above.distance else above.text


def _is_table_content(workbook: Workbook, area: Area, caption: Caption) -> bool:
    """Return whether the `caption` left of `area` belongs to a table of data instead.

    It does if it is a category that repeats in its column, or a header beyond a blank cell.
    """
    column = area.left - caption.distance - 1
    top, bottom = max(1, area.top - _CATEGORY_RADIUS), min(MAX_ROWS, area.top + _CATEGORY_RADIUS)
    values = workbook.read(Area(area.sheet, top, column, bottom, column)).to_scalars()
    offset = area.top - top
    values_above, text, values_below = values[:offset], values[offset], values[offset + 1 :]
    for outward_values in (values_above[::-1], values_below):
        if text in takewhile(lambda value: value is not None, outward_values):
            return True
    is_beyond_blank = workbook.read(Cell(area.sheet, area.top, column + 1).area).item() is None
    has_number_below = bool(values_below) and isinstance(values_below[0], float)
    return caption.distance > 0 and is_beyond_blank and has_number_below


def _has_captioned_neighbor(
    workbook: Workbook, area: Area, side: CaptionSide, distance: int | None = None
) -> bool:
    """Return whether an adjacent value has its own caption on `side`, at `distance` if given."""
    steps = ((-1, 0), (1, 0)) if side == "left" else ((0, -1), (0, 1))
    for row_step, column_step in steps:
        neighbor = Cell(area.sheet, area.top + row_step, area.left + column_step)
        if min(neighbor.row, neighbor.column) < 1:
            continue
        if workbook.read(neighbor.area).dense_kinds.item() in (Kind.TEXT, Kind.BLANK):
            continue
        (caption,) = find_captions(workbook, neighbor.area, side)
        if caption.text and distance in (None, caption.distance):
            return True
    return False


def _find_caption_texts(
    workbook: Workbook, area: Area, side: CaptionSide, fallback_side: CaptionSide
) -> list[str]:
    """Return the most distinctive captions on `side`, or if it has none on `fallback_side`."""
    texts = [caption.text for caption in find_captions(workbook, area, side)]
    if len(set(texts)) < len(texts):
        # The nearest column may hold categories, with the names farther out.
        outer_captions = find_captions(workbook, area, side, prefer_outermost=True)
        outer_texts = [caption.text for caption in outer_captions]
        if len(set(outer_texts)) > len(set(texts)):
            texts = outer_texts
    if any(texts) or len(texts) == 1:
        return texts
    return [caption.text for caption in find_captions(workbook, area, fallback_side)]


def _find_range_labels(workbook: Workbook, area: Area, names: dict[Area, str]) -> list[str]:
    """Label a matrix by row and column captions, and a vector by captions or numbered names."""
    row_captions = _find_caption_texts(workbook, area, "left", "right")
    column_captions = _find_caption_texts(workbook, area, "above", "below")
    if min(area.shape) > 1:
        return [
            ", ".join(filter(None, (row_caption, column_caption)))
            for row_caption in row_captions
            for column_caption in column_captions
        ]
    if len(row_captions) == 1:
        cell_captions, (vector_caption,) = column_captions, row_captions
    else:
        cell_captions, (vector_caption,) = row_captions, column_captions
    vector_name = names.get(area, vector_caption)
    if not vector_name:
        return cell_captions
    # A single text along a vector of cells is a title for them all.
    if sum(map(bool, cell_captions)) == 1 and len(cell_captions) > 2:
        cell_captions = [""] * len(cell_captions)
    return [text or f"{vector_name} {number}" for number, text in enumerate(cell_captions, 1)]
