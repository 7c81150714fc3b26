"""Read an Office Open XML package (ECMA-376). `writer` patches a changed workbook into it."""

from sheetml.xlsx.reader.document import Document, read_document, read_workbook_bytes

__all__ = ["Document", "read_document", "read_workbook_bytes"]
