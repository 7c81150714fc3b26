"""Interpret a sheet's layout (labels, data rows and columns), and resize it as Excel would."""

from sheetml.layout.data_columns import (
    DataColumn,
    find_header,
    find_id_column,
    find_multiplied_columns,
)
from sheetml.layout.data_detection import find_data_range
from sheetml.layout.data_range import AddressMapping, DataRange, replace_data
from sheetml.layout.labels import find_label, find_labels
from sheetml.layout.resize import resize_range
from sheetml.layout.row_replacement import track_row_replacement
from sheetml.layout.sheet_removal import remove_sheets

__all__ = [
    "AddressMapping",
    "DataColumn",
    "DataRange",
    "find_data_range",
    "find_header",
    "find_id_column",
    "find_label",
    "find_labels",
    "find_multiplied_columns",
    "remove_sheets",
    "replace_data",
    "resize_range",
    "track_row_replacement",
]
