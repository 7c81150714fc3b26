import pytest

from sheetml.parallel.threads import MAX_THREADS, map_chunks


@pytest.mark.parametrize("is_large", [False, True])
def test_results_are_in_order_and_chunks_are_produced_lazily(is_large):
    produced = []

    def produce_chunks():
        for index in range(50):
            produced.append(index)
            yield index

    results = map_chunks(lambda index: (index, len(produced)), produce_chunks(), is_large, "")
    assert [index for index, _ in results] == list(range(50))
    assert max(count - index for index, count in results) <= MAX_THREADS + 1


@pytest.mark.parametrize("is_large", [False, True])
def test_error_of_the_first_failing_chunk_is_raised(is_large):
    with pytest.raises(ValueError, match="'x'"):
        map_chunks(int, ["1", "x", "y", "4"], is_large, "")
