"""Batches and compiled chains give the same values as formulas that are parsed separately."""

import random

import pytest

from sheetml.engine import EngineOptions, Strategy
from tests.in_memory_workbooks import (
    assert_values_equal,
    calculate_cells,
    create_calculator,
    read_cells,
)

WITHOUT_SKELETONS = EngineOptions.excluding(Strategy.SINGLE_CELL_BATCH, Strategy.COMPILED_CHAIN)
TEMPLATES = [
    "={c}*{n}+{c}-{e}",
    '=IF({c}>{n},{c}&"a""{n}",{t})',
    "=SUM({r},{e})/COUNT({r})+MAX({r})",
    "=IFERROR(VLOOKUP({c},$A$1:$B$30,{k},FALSE),T!{c})",
    "=INDEX({r},{k})&MEDIAN({r},{{1,2}})&'T'!{c}",
    "={r}+1E+2-LOG10({n})%",
    "=SUMPRODUCT({r}*{n})+SUM(A:A,3:3 A:B)",
    "=ROUND({e},{k})+ROW()+Gone!{c}",
]


@pytest.mark.parametrize("template", TEMPLATES)
def test_skeleton_matches_separate_parsing(template):
    generator = random.Random(template)
    cells = {"A1:B30": [generator.choice([1, 2, 3.5, -4, "x", None, True, 0]) for _ in range(60)]}
    cells["T!A1:B30"] = list(range(60))
    for row in range(1, 41):
        top = generator.randint(1, 25)
        cells[f"D{row}"] = template.format(
            c=f"{generator.choice('AB')}${generator.randint(1, 30)}",
            e=f"D{generator.randint(1, row - 1)}" if row > 9 else "A1",
            r=f"A{top}:A{top + generator.randint(0, 5)}",
            n=generator.randint(0, 40) / 8,
            k=generator.randint(1, 3),
            t=f'"B{row}"',
        )
    actual = calculate_cells(cells, "D1:D40")
    assert_values_equal(actual, calculate_cells(cells, "D1:D40", WITHOUT_SKELETONS))


NESTED_TEMPLATES = [
    *("{}+{}", "{}-{}+{}", "({})*{}", "{}/{}", "-{}", "+{}", "{}%", "({})^2", "{}&{}", "({}>{})"),
    *("({}={})", "IF({},{},{})", "IF({}>1,{})", "IF({},,{})", "IFERROR({},{})", "CHOOSE({},{},{})"),
    *("SUM({},{})", "MAX({},{},{})", "COUNT({},{})", "COUNTA({})", "AND({},{})", "AVERAGEA({},{})"),
    *("ROUND({},{})", "ABS({})", "LEN({})", "ISBLANK({})", "ISREF({})", "N({})", "TYPE({})"),
    *("SUM(A2:A9,{})", "INDEX(A1:A30,{})", "COUNTIF(A1:B30,{})", "SUMPRODUCT(T!A1:A3*{})"),
    *("SUM({{1,2}}*{})", "SUM({{1,TRUE}},{})", "SUM({{1,1}},{})", "MATCH({},B:B,0)", "({})"),
]


def generate_formulas(generator, row_count, max_lag):
    """Generate random formulas over all kinds, which read up to `max_lag` rows above them."""

    def generate_term(row, depth):
        if depth and generator.random() < 0.8:
            return generator.choice(NESTED_TEMPLATES).format(
                *(generate_term(row, depth - 1) for _ in range(3))
            )
        cell = f"{generator.choice('AB')}{generator.randint(1, 33)}"
        precedent = f"D{generator.randint(max(1, row - max_lag), row - 1)}" if row > 1 else cell
        return generator.choice(
            [cell, cell, f"T!{cell}", precedent, "2", "0.5", '"3"', '"x"', "TRUE", "A3:A2"]
        )

    constants = [1, 2, 3.5, -4, "x", "7", None, True, 0, "#N/A"]
    cells = {
        f"{sheet}A1:B30": [generator.choice(constants) for _ in range(60)] for sheet in ("", "T!")
    }
    return cells | {
        f"D{row}": f"={generate_term(row, generator.randint(0, 3))}"
        for row in range(1, row_count + 1)
    }


@pytest.mark.parametrize("seed", range(3))
def test_batch_of_distinct_formulas_matches_separate_parsing(seed):
    cells = generate_formulas(random.Random(seed), 1200, 1200)
    actual = calculate_cells(cells, "D1:D1200", EngineOptions(min_instruction_batch_size=0))
    assert_values_equal(actual, calculate_cells(cells, "D1:D1200", WITHOUT_SKELETONS), 0, 0)


CHAIN_TEMPLATES = [
    *("{p}*{n}+{c}", "IF({p}>{n},{c},{p}/2+{n})", "MAX({p},{c})-{n}", "ROUND({p}*0.9+{n},2)"),
    *("SQRT(ABS({p}))+{n}", "EXP(-ABS({p}))*{n}", "IFERROR({n}/({c}-2),{p})", "({p}>{c})+{n}"),
    *("AVERAGE(A1:A5,{p})+{n}", "MIN(A2:A4,{p})*{n}", "{n}+{p}/2+COUNT(A6:A9)"),
    "SUMPRODUCT(A1:A2,A3:A4)*{n}-{p}/2",
]


def generate_chain(generator, templates, values, row_count=900):
    cells = {"A1:A30": [generator.choice(values) for _ in range(30)], "D1": 1}
    for row in range(2, row_count + 1):
        cell, number = f"A{generator.randint(1, 31)}", generator.randint(1, 900) / 1000
        cells[f"D{row}"] = "=" + generator.choice(templates).format(
            p=f"D{row - 1}", c=cell, n=number
        )
    return cells


@pytest.mark.parametrize("values", [[1, 2, 3.5], [1, 2, 3.5, -4, "7", None, True]])
def test_compiled_chain_matches_separate_parsing(values):
    cells = generate_chain(random.Random(1), CHAIN_TEMPLATES, values)
    actual = calculate_cells(cells, "D1:D900")
    assert_values_equal(actual, calculate_cells(cells, "D1:D900", WITHOUT_SKELETONS))


def test_most_of_a_chain_is_compiled():
    cells = {f"B{row}": f"=B{row - 1}+{row}" for row in range(2, 1001)} | {"B1": 1}
    calculator = create_calculator(cells)
    assert read_cells(calculator, "B1000") == 1000 * 1001 / 2
    assert calculator.strategy_counts[Strategy.BLOCK] < 100


@pytest.mark.parametrize("odd_value", [2, None, "7", True])
def test_short_ranges_in_a_chain_are_unrolled(odd_value):
    cells = {f"B{row}": f"=AVERAGE(A{row - 2}:B{row - 1})+{row}" for row in range(3, 601)}
    cells |= {"A1:A600": 2, "A300": odd_value, "B1:B2": 1}
    expected = [1, 1]
    for row in range(3, 601):
        constant_count = 1 if odd_value != 2 and row in (301, 302) else 2
        expected.append((sum(expected[-2:]) + 2 * constant_count) / (2 + constant_count) + row)
    calculator = create_calculator(cells)
    assert_values_equal(read_cells(calculator, "B1:B600"), expected)
    assert calculator.strategy_counts[Strategy.BLOCK] < 100


def test_sum_in_a_chain_cancels_to_zero():
    cells = {f"D{row}": f"=SUM(A1:A3)*{row}+D{row - 1}" for row in range(2, 101)}
    assert calculate_cells(cells | {"A1:A3": [0.1, 0.2, -0.3], "D1": 0}, "D100") == 0


@pytest.mark.parametrize(
    ("start", "power", "expected"), [(0, 0, "#NUM!"), (1e-160, 2, 0), (-8, 1 / 3, -2)]
)
def test_evaluator_corrects_a_compiled_chain(start, power, expected):
    cells = {f"B{row}": f"=B{row - 1}^A{2 * row}" for row in range(2, 101)}
    cells |= {"B1": start, "A1:A200": 1, "A180": power}
    assert_values_equal(calculate_cells(cells, "B89:B100"), [start] + [expected] * 11, atol=0)


def test_only_the_final_addition_flushes_cancellation():
    templates = ["=A1-{0}+{0}-0.1-0.2", "=(A1-{0}+{0}-0.1-0.2)", "=1*(A1-{0}+{0}-0.1-0.2)"]
    cells = {f"B{row}": templates[row % 3].format("0" * row) for row in range(1, 31)} | {"A1": 0.3}
    rounding_error = 0.3 - 0.1 - 0.2
    assert calculate_cells(cells, "B1:B30") == [rounding_error, rounding_error, 0] * 10


@pytest.mark.parametrize(
    "invalid_text", ['"open', "'open", "T[open", "{1,2", "1E999", "A9999999", "T!5"]
)
def test_syntax_error_does_not_affect_other_formulas(invalid_text):
    cells = {f"B{row}": f'={row}&"}}]\'"' for row in range(1, 21)} | {
        "B5": f"={invalid_text}",
        "T!A1": 1,
    }
    actual = calculate_cells(cells, "B6:B20")
    assert actual == [f"{row}}}]'" for row in range(6, 21)]


def test_formulas_with_one_skeleton_are_batched():
    cells = {f"B{row}": f"=A{10 - row}*{row}" for row in range(1, 10)} | {"A1:A9": 2}
    calculator = create_calculator(cells)
    assert read_cells(calculator, "B1:B9") == list(range(2, 20, 2))
    assert calculator.strategy_counts == {Strategy.SINGLE_CELL_BATCH: 9}


def test_unsupported_cell_affects_only_its_dependents():
    cells = {f"B{row}": f"=A{2 * row}+{row}" for row in range(1, 10)} | {"A4": "=MACRO()"}
    calculator = create_calculator(cells)
    calculator.calculate()
    assert [entry.area.address for entry in calculator.unsupported_cells] == ["B2", "A4"]
