"""Vectorized scan of the `sheetData` element of a worksheet part.

`chunks` splits the part into chunks of whole rows. `tag_scanner` finds the byte offsets of a
chunk's tags and attributes, and `cell_scanner` interprets them as rows, cells, formulas and values.
Strings are `ByteSpans` and cell addresses are integer keys, so that no step loops over cells.
"""
