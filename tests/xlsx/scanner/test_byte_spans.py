import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sheetml.xlsx.scanner.byte_spans import (
    ByteSpans,
    format_numbers,
    interleave_spans,
    replace_spans,
)


@given(st.lists(st.tuples(st.binary(max_size=70), st.binary(max_size=3))), st.binary(max_size=4))
def test_interleaving_equals_joining(pairs, constant):
    first, second = (ByteSpans.from_strings([pair[side] for pair in pairs]) for side in (0, 1))
    expected = b"".join(prefix + constant + suffix for prefix, suffix in pairs)
    assert interleave_spans(first, constant, second).tobytes() == expected


@given(st.lists(st.tuples(*[st.binary(max_size=20)] * 3)), st.binary(max_size=9))
def test_splicing_replaces_each_span(triples, tail):
    original = b"".join(unchanged + old for unchanged, old, _ in triples) + tail
    ends = np.cumsum([len(unchanged + old) for unchanged, old, _ in triples], dtype=np.int64)
    starts = ends - np.array([len(old) for _, old, _ in triples], np.int64)
    spliced = replace_spans(
        original, starts, ends, ByteSpans.from_strings([new for *_, new in triples])
    )
    assert spliced == b"".join(unchanged + new for unchanged, _, new in triples) + tail


@given(st.lists(st.one_of(st.binary(max_size=9), st.from_regex(rb"[0-9]{1,9}", fullmatch=True))))
def test_integers_of_up_to_eight_digits_are_parsed(strings):
    expected = [int(s) if s.isdigit() and len(s) <= 8 else -1 for s in strings]
    assert (
        ByteSpans.from_strings([*strings, b"padding!"])[:-1].parse_integers().tolist() == expected
    )


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False)))
def test_formatted_numbers_round_trip(numbers):
    texts = format_numbers(np.array(numbers, float)).to_list()
    assert list(map(float, texts)) == numbers
    assert not any(text.endswith(b".0") or text == b"-0" for text in texts)
