import numpy as np
import pandas as pd
import pytest

from sheetml.data import read_data

STATISTICS = {
    "Total": np.sum,
    "Mean": np.mean,
    "Median": np.median,
    "SD": lambda values: np.std(values, ddof=1),
    "Min": np.min,
    "Max": np.max,
    "Count": len,
}
# A language that has no label in the source.
FINNISH = ["Yhteensä", "Keskiarvo", "Mediaani", "Keskihajonta", "Pienin", "Suurin", "Lukumäärä"]


@pytest.fixture
def read_lines(tmp_path):
    def read(lines):
        (tmp_path / "d.csv").write_text("\n".join(lines), "utf-8")
        return read_data(tmp_path / "d.csv")

    return read


def format_row(label, numbers):
    return ",".join([*[label] * (label is not None), *(f"{number:.2f}" for number in numbers)])


def generate_numbers(generator, row_count):
    return generator.normal([50, 8, 300], [10, 3, 90], (row_count, 3))


@pytest.mark.parametrize("has_empty_line", [False, True])
@pytest.mark.parametrize("language", ["English", "Finnish", "empty", "no column", "in id column"])
def test_summary_rows_are_verified_by_their_values(read_lines, language, has_empty_line):
    generator = np.random.default_rng(0)
    for _ in range(15):
        numbers = generate_numbers(generator, int(generator.integers(8, 40)))
        prefix = {"no column": None, "in id column": ""}.get(language, "n")
        lines = ["a,b,c" if prefix is None else "id,a,b,c"]
        lines += [
            format_row(None if prefix is None else f"{prefix}{index}", row)
            for index, row in enumerate(numbers)
        ]
        lines += [""] * has_empty_line
        for index in generator.permutation(len(STATISTICS))[: generator.integers(3, 8)]:
            name, compute = list(STATISTICS.items())[index]
            label = {"English": name, "empty": "", "no column": None}.get(language, FINNISH[index])
            lines.append(format_row(label, map(compute, numbers.T)))
        assert read_lines(lines).get_column("a").to_scalars() == pytest.approx(
            numbers[:, 0], abs=0.006
        )


@pytest.mark.parametrize("label", ["Mean", "Total", "Max", "Min", "SD", "Count", "Pat"])
def test_observation_with_the_name_of_a_statistic_is_retained(read_lines, label):
    generator = np.random.default_rng(1)
    for _ in range(20):
        numbers = generate_numbers(generator, 12)
        names = [f"n{index}" for index in range(12)]
        names[generator.choice([0, 5, 11])] = label
        lines = list(map(format_row, names, numbers, strict=True))
        lines.insert(int(generator.choice([5, 10, 12])), "")
        assert read_lines(["id,a,b,c", *lines]).row_count == 12


@pytest.mark.parametrize("level_count", [2, 3, 5, 10])
def test_ratings_are_not_taken_for_their_own_statistics(read_lines, level_count):
    generator = np.random.default_rng(2)
    for _ in range(60):
        ratings = generator.integers(0, level_count, generator.integers([4, 1], [30, 6]))
        lines = [",".join(map(str, row)) for row in ratings]
        assert read_lines([",".join("abcde"[: ratings.shape[1]]), *lines]).row_count == len(ratings)


@pytest.mark.parametrize(
    "rows",
    [
        ["100,20,1", "200,20,1", "100,40,3", "200,40,3", "150,30,2"],
        ["100,20,1", "200,20,1", "100,40,3", "200,40,3", *["150,30,2"] * 3],
        [f"{index},{index},{index}" for index in range(1001)],
        [f"{2**power},{2**power},{2**power}" for power in range(20)],
        ["0,0,0", "1,1,1", "2,2,2", "3,3,3", "4,4,4", "5,5,5"],
        ["1.25,2.5,3.75", "2.25,3.5,4.75", "9.25,9.5,9.75", "9.25,9.5,9.75"],
    ],
    ids=[
        "center point",
        "replicated center",
        "long counter",
        "doubling",
        "counter",
        "replicate of the maximum",
    ],
)
def test_designed_rows_are_retained(read_lines, rows):
    assert read_lines(["a,b,c", *rows]).row_count == len(rows)


@pytest.mark.parametrize(
    "text",
    [
        "All Total,130,160|x,10,20|x,40,50|y,70,80|y,10,10",
        "x,10,20|x,40,50|Mean,25,35||y,70,80|y,10,10|Mean,40,45",
        "x,10,20|x,40,50|x Total,50,70|y,70,80|y Total,70,80|N Total,120,150|z,10,10|z Total,10,10",
        "x,10,20|x,40,50|y,70,80|y,10,10||Total,999,888",
        "x,10,20|x,40,50|y,70,80|y,10,10||,Mean,Mean|,32.5,40",
        "x,10,20|x,40,50|y,70,80|y,10,10||Mean,32.5,40|Skewness,0.85,0.63",
    ],
    ids=["first", "group means", "nested", "stale", "heading", "unknown statistic"],
)
def test_summary_layouts(read_lines, text):
    assert read_lines(["g,a,b", *text.split("|")]).get_column("a").to_scalars() == [10, 40, 70, 10]


@pytest.mark.parametrize(("label", "compute"), [("Yhteensä", np.sum), ("Moyenne", np.mean)])
def test_summary_under_each_group(read_lines, label, compute):
    lines = ["g,a,b,c"]
    for index, group in enumerate(generate_numbers(np.random.default_rng(3), 40).reshape(8, 5, 3)):
        lines += [format_row(f"g{index}", row) for row in group]
        lines.append(format_row(label, compute(group, axis=0)))
    table = read_lines(lines)
    assert table.row_count == 40
    assert label not in table.get_column("g").to_scalars()


def test_row_index_after_an_empty_line_is_no_count(read_lines):
    generator = np.random.default_rng(5)
    lines = [f"{index},{generator.normal():.1f}" for index in range(50)]
    for position in range(35, 50):
        assert read_lines(["t,y", *lines[:position], "", *lines[position:]]).row_count == 50


def test_irregular_rows_of_a_wide_questionnaire_are_retained(read_lines):
    generator = np.random.default_rng(4)
    for _ in range(10):
        rows = [[f"n{n}", *map(str, generator.integers(1, 6, 25))] for n in range(30)]
        rows[20][0], rows[24][0], rows[27][3] = "Max", "", "refused"
        lines = [",".join(row) for row in rows]
        header = ",".join(f"q{number}" for number in range(26))
        assert read_lines([header, *lines[:-1], "", lines[-1]]).row_count == 30


def test_summary_rows_do_not_decide_a_columns_type(read_lines):
    rows = ["1,12%,3.5", "2,15%,4.5", "3,18%,8.5"]
    summaries = ["Count,3,3", "Mean,15%,5.5", "Min,12%,3.5", "Max,18%,8.5"]
    table = read_lines(["id,rate,y", *rows, *summaries])
    assert table.get_column("id").to_scalars() == [1, 2, 3]
    assert table.get_column("rate").to_scalars() == [0.12, 0.15, 0.18]


def test_total_row_of_a_data_frame():
    frame = pd.DataFrame({"a": [1.5, 4.25, 7.0, 2.0], "b": [2, 5, 8, 1]})
    frame.loc["Total"] = frame.sum()
    table = read_data(frame, verbatim=True)
    assert table.get_column("b").to_scalars() == [2, 5, 8, 1]
    assert table.index.tolist() == [0, 1, 2, 3]
