"""Read tables of data from files and DataFrames, with their column types and units."""

from sheetml.data.csv_files import write_csv
from sheetml.data.readers import DataSource, read_data
from sheetml.data.table import DataTable
from sheetml.data.units.conversion import reconcile_units
from sheetml.data.verbatim import restore_verbatim

__all__ = [
    "DataSource",
    "DataTable",
    "read_data",
    "reconcile_units",
    "restore_verbatim",
    "write_csv",
]
