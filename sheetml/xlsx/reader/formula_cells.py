"""A worksheet's formula elements: normal, shared, array and data table formulas."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sheetml.grid import Formula, FormulaKind
from sheetml.xlsx.reader.cell_decoder import decode_utf8
from sheetml.xlsx.scanner.byte_spans import WORD_BYTES, ByteSpans, Int64Array, pack_word
from sheetml.xlsx.scanner.cell_keys import format_cell_key, parse_ref
from sheetml.xlsx.scanner.cell_scanner import ChunkScan
from sheetml.xlsx.xml_parsing import CorruptFileError, is_true, unescape_texts

_ATTRIBUTE = re.compile(r' (\w+)="([^"]*)"')


class FormulaCells(NamedTuple):
    """The n cells with a normal or shared formula, in row-major order, and the other formulas."""

    keys: Int64Array  # (n,)
    # The `si` attribute of a shared formula, and -1 for a normal one.
    shared_indices: NDArray[np.int32]  # (n,)
    # Of the cells that share a formula, only the master has text.
    texts: ByteSpans  # (n,)
    # Array formulas and data tables.
    array_formulas: list[Formula]

    @classmethod
    def from_scan(cls, scan: ChunkScan, sheet: str) -> FormulaCells:
        keys = scan.keys.take(scan.formula_cell_indices)
        texts = scan.tags.get_text_spans(scan.formulas)
        type_words = scan.formulas.attributes[b"t"].get_first_words()
        shared_indices = get_shared_formula_indices(scan)
        is_array = type_words == pack_word(b"array")
        is_array_or_table = is_array | (type_words == pack_word(b"dataTable"[:WORD_BYTES]))
        array_formulas = []
        for index in np.flatnonzero(is_array_or_table).tolist():
            # The attributes of the cell and of its formula, which have no name in common but `t`.
            cell_start = scan.tags.starts[scan.formulas.tag_indices[index] - 1]
            start_tags = scan.xml[cell_start : scan.formulas.content_starts[index]]
            attributes = dict(_ATTRIBUTE.findall(start_tags.decode("latin-1")))
            area = parse_ref(sheet, attributes.get("ref") or format_cell_key(keys.item(index)))
            if not is_array[index]:
                text = _format_data_table(attributes)
                array_formulas.append(Formula(area, text, area.first_cell, FormulaKind.DATA_TABLE))
            elif text := decode_formula_texts(texts[index : index + 1])[0]:
                is_dynamic_array = "cm" in attributes
                array_formulas.append(
                    Formula(area, text, area.first_cell, FormulaKind.ARRAY, is_dynamic_array)
                )
        # Excel leaves an empty <f> in the cells that a volatile array spills into.
        indices = np.flatnonzero(~is_array_or_table & ((texts.lengths > 0) | (shared_indices >= 0)))
        return cls(
            keys[indices],
            shared_indices[indices].astype(np.int32),
            texts[indices].compact_buffer(),
            array_formulas,
        )

    @classmethod
    def concatenate(cls, chunks: Sequence[FormulaCells]) -> FormulaCells:
        return cls(
            np.concatenate([chunk.keys for chunk in chunks]),
            np.concatenate([chunk.shared_indices for chunk in chunks]),
            ByteSpans.concatenate([chunk.texts for chunk in chunks]),
            [formula for chunk in chunks for formula in chunk.array_formulas],
        )

    def find_masters(self, cell_indices: Int64Array) -> Int64Array:
        """Return the index of the master cell of the shared formula at each of `cell_indices`."""
        if not len(cell_indices):
            return cell_indices
        all_masters = np.flatnonzero((self.texts.lengths > 0) & (self.shared_indices >= 0))
        shared_indices = self.shared_indices.take(cell_indices)
        first_master_table = np.full(self.shared_indices.max() + 1, -1, np.int32)
        # Assigning in reverse leaves the first master for each shared index.
        first_master_table[self.shared_indices[all_masters[::-1]]] = all_masters[::-1]
        first_masters = first_master_table.take(shared_indices)
        if first_masters.min() < 0:
            address = format_cell_key(self.keys.item(cell_indices[first_masters.argmin()]))
            raise CorruptFileError(f"the shared formula that {address} uses is missing")
        if np.count_nonzero(first_master_table >= 0) < len(all_masters):
            # A reused shared index refers to the nearest preceding master, or else to the first.
            # The binary search is over (shared index, cell index) pairs, packed into 64 bits.
            pairs = np.sort(self.shared_indices[all_masters].astype(np.int64) << 32 | all_masters)
            queries = shared_indices.astype(np.int64) << 32 | np.maximum(
                cell_indices, first_masters
            )
            masters: Int64Array = pairs[pairs.searchsorted(queries, "right") - 1] & 0xFFFFFFFF
            return masters
        return first_masters.astype(np.int64)


def _format_data_table(attributes: dict[str, str]) -> str:
    """Format a data table's formula as Excel displays it: TABLE(row input, column input)."""
    first_input, second_input = (
        "#REF!" if is_true(attributes.get(deleted_flag)) else attributes.get(input_cell, "#REF!")
        for deleted_flag, input_cell in (("del1", "r1"), ("del2", "r2"))
    )
    if is_true(attributes.get("dt2D")):
        return f"TABLE({first_input},{second_input})"
    is_row_input = is_true(attributes.get("dtr"))
    return f"TABLE({first_input},)" if is_row_input else f"TABLE(,{first_input})"


def get_shared_formula_indices(scan: ChunkScan) -> Int64Array:
    """Return the `si` attribute of each formula in `scan`, or -1 if it is not a shared formula."""
    attributes = scan.formulas.attributes
    is_shared = attributes[b"t"].get_first_words() == pack_word(b"shared")
    return np.where(is_shared, attributes[b"si"].parse_integers(), -1)


def decode_formula_texts(spans: ByteSpans) -> list[str]:
    return [text.removeprefix("=") for text in unescape_texts(decode_utf8(spans))]
