"""`Book.to_function`: a batch must equal recalculating one scenario at a time."""

import pickle

import numpy as np
import pytest
from scipy.optimize import least_squares, minimize

import sheetml
from sheetml import ErrorValue, SheetmlError
from sheetml.grid import Values
from sheetml.workflows.batch.book_function import compute_trial_seeds
from tests.in_memory_workbooks import assert_values_equal, build_workbook
from tests.workbook_files import WORKBOOKS, write_line_fit

TABLE = {"H1:J5": [[-2, 10, "a"], [0, 20, "b"], [1, None, "c"], [2, "text", 4], [3, "#N/A", 5]]}
# {0}, {1} and {2} stand for subexpressions.
FORMULA_PATTERNS = [
    *(f"({{0}}{operator}{{1}})" for operator in ("+", "-", "*", "/", "^", ">", "=", "&")),
    *(f"{name}({{0}})" for name in ("LN", "SQRT", "EXP", "ABS", "INT", "ISERROR", "ISNA", "FACT")),
    *(f"{name}({{0}},{{1}})" for name in ("MAX", "SUM", "MOD", "AND", "IFERROR", "IFNA", "COUNT")),
    "IF({0}>0,{1},{2})",
    'IF({0}>1,"high",{1})',
    "IF({0}<0,NA(),{1})",
    "CHOOSE({0},{1},{2},7)",
    "ROUND({0},1)",
    "ERROR.TYPE({0})",
    "NORM.INV({0}/3,{1},1)",
    "BINOM.DIST(2,5,{0}/3,TRUE)",
    "PMT({0}/10,{1},100)",
    "VLOOKUP({0},$H$1:$J$5,2)",
    "VLOOKUP({0},$H$1:$J$5,3,FALSE)",
    "XLOOKUP({0},$H$1:$H$5,$I$1:$I$5,{1})",
    "INDEX($I$1:$I$5,{0})",
    "MATCH({0},$A$1:$C$1,0)",
    'SUMIF($A$1:$C$1,">"&{0})',
    "SUM(OFFSET($H$1,{0},0,2))",
    "MEDIAN($A$1:$C$1,{0})",
    "RANDBETWEEN({0},4)",
]


@pytest.fixture(scope="module")
def create_book(tmp_path_factory):
    template = sheetml.load(write_line_fit(tmp_path_factory.mktemp("function") / "line.xlsx"))

    def create(cells, **names):
        book = template.copy()
        book.replace_workbook(build_workbook(cells, names))
        return book

    return create


def assert_batch_equals_loop(book, inputs, outputs, scenarios, seed=None):
    """Compare with assigning each scenario to a copy of `book`. Return the batch's result."""
    if not isinstance(scenarios, Values):
        scenarios = Values(np.array(scenarios, float))
    result = book.to_function(inputs, outputs).evaluate_scenarios(scenarios, seed=seed)
    book = book.copy()
    for row, trial_seed in enumerate(compute_trial_seeds(seed or 0, 0, scenarios.shape[0])):
        scalars = iter(scenarios[row].to_scalars())
        for reference in inputs:
            book[reference] = [next(scalars) for _ in range(book.resolve_area(reference).size)]
        if seed is not None:
            book.calculator.set_seed(int(trial_seed))
        expected = [
            scalar
            for reference in outputs
            for scalar in book.calculator.read(book.resolve_area(reference)).to_scalars()
        ]
        assert_values_equal(result.values[row].to_scalars(), expected, rtol=1e-9, atol=0)
    return result


def generate_expression(random, leaves, depth):
    if depth == 0 or random.random() < 0.2:
        return str(random.choice(leaves))
    operands = [generate_expression(random, leaves, depth - 1) for _ in range(3)]
    return str(random.choice(FORMULA_PATTERNS)).format(*operands)


def generate_sheet(random):
    """Generate two chained formulas, and a recurrence across columns that depends on them."""
    leaves = ["$A$1", "$B$1", "$C$1", "2"]
    return {
        **TABLE,
        "A1:C1": [1, 2, 0.5],
        "A2": "=" + generate_expression(random, leaves, 2),
        "B2": "=" + generate_expression(random, [*leaves, "$A$2"], 2),
        "A8": "=A1",
        "B8:K8": "=A8/2+" + generate_expression(random, [*leaves, "A8", "A8"], 1),
    }


def generate_scenarios(random, count):
    """Mix integers, which hit the edges of domains and exact matches, with real numbers."""
    numbers = random.uniform(-3, 4, (count, 3))
    return np.where(random.random(numbers.shape) < 0.6, numbers.round() + 0.0, numbers)


@pytest.mark.parametrize("seed", range(15))
def test_batch_equals_recalculation_on_generated_sheets(create_book, seed):
    random = np.random.default_rng(seed)
    book, scenarios = create_book(generate_sheet(random)), generate_scenarios(random, 30)
    assert_batch_equals_loop(book, ["A1:C1"], ["A2:B2", "K8"], scenarios, seed)


@pytest.mark.parametrize("path", sorted(WORKBOOKS.glob("*.xlsx")), ids=lambda path: path.stem)
def test_batch_equals_recalculation_on_examples(path):
    book = sheetml.load(path)
    if not book.workbook.list_solver_sheets():
        # Without a model, the last formula is a function of its first numeric precedents.
        block = book.calculator.graph.components[-1][0]
        outputs, inputs = [str(block.area)], [str(min(block.precedents).first_cell)]
    else:
        outputs = ["solver_opt"]
        inputs = [str(area) for area in book.resolve_areas("solver_adj")]
    base = book.to_function(inputs, outputs).base_inputs.numbers
    noise = np.random.default_rng(0).normal(size=(16, base.size))
    scales = np.geomspace(1e-3, 3, len(noise))[:, None]
    result = assert_batch_equals_loop(
        book, inputs, outputs, base + noise * scales * (abs(base) + 0.01)
    )
    assert result.fallback_count < len(noise) / 2


@pytest.mark.parametrize(
    "formula",
    [
        "=SQRT(A1)/B1",
        "=IFERROR(1/A1,-1)+IF(B1=0,0,1/B1)",
        "=1/(1/A1)+A1^B1",
        '=IF(A1>0,"gain",IF(A1<0,NA(),TRUE))',
        "=VLOOKUP(A1,H1:J5,2)",
        '=(1/A1="a")',
        '=COUNTIF(F1:G1,TRUE)+10*COUNTIF(A1:B1,"<>TRUE")+100*COUNTIF(F1:G1,1)',
        "=IFERROR(TRUNC(B1,1/A1),-7)",
        '=IFERROR(COUNTIF(D1:E1,">0")+RANK(1,D1:E1)+SUMIF(A1:B1,">0",D1:E1),-7)',
        "=IF(SUM(A1/10,0.2,-0.3)=0,1,0)+(A1/10+0.2-0.3)",
        "=ISNA(IF(B1>0,1/A1,MATCH(A1,H1:H5,0)))",
    ],
)
def test_branches_lookups_and_errors_need_no_fallback(create_book, formula):
    book = create_book({**TABLE, "A1:B1": 1, "C1": formula, "D1:E1": "=1/A1", "F1:G1": "=A1>0"})
    grid = [(a, b) for a in (-3, -1, 0, 1, 2, 3) for b in (-1, 0, 2)]
    function = book.to_function(["A1:B1"], ["C1"])
    expected = assert_batch_equals_loop(book, ["A1:B1"], ["C1"], grid).values.to_scalars()
    result = function.evaluate_scenarios(np.array(grid * 8, float))
    assert_values_equal(result.values.to_scalars(), expected * 8, atol=0)
    assert result.fallback_count == 0


def test_constant_recurrence_keeps_the_guard_of_its_branch(create_book):
    book = create_book({"A1": 1, "A2": 1, "B2:K2": '=A2+LEN(IF($A$1>0,"yes","no"))'})
    assert book.to_function("A1", "K2")([1, -1]).tolist() == [31, 21]


@pytest.mark.parametrize(
    "formula", ["=IRR(A2:F2)", "=PMT(A1/100,12,1)", "=YEAR(EDATE(40000,A1*9))", "=FACT(A1)"]
)
def test_solvers_and_untraceable_functions_are_batched(create_book, formula):
    book = create_book({"A1": 1, "A2": -9, "B2:F2": "=$A$1", "B1": formula})
    result = assert_batch_equals_loop(book, ["A1"], ["B1"], np.linspace(5, -2, 15)[:, None])
    assert result.fallback_count == 0


def test_overflow_is_an_error_even_if_ieee_arithmetic_recovers(create_book):
    book = create_book({"A1": 1, "B1": "=1/(1+A1*A1)"})
    result = book.to_function("A1", "B1").evaluate([1, 1e200])
    assert result.values.tolist() == [0.5, ErrorValue("#NUM!")]


def test_fallback_is_reported_with_its_cell(create_book):
    book = create_book({"A1": 1, "B1": '=LEN(TEXT(A1,"0.0"))'})
    result = book.to_function("A1", "B1").evaluate([1, 10, 100, 1000])
    assert result.values.tolist() == [3, 4, 5, 6]
    assert result.fallback_count == 3
    assert "S!B1" in next(iter(result.fallback_reasons))


def test_call_shapes_and_jacobian(create_book):
    cells = {
        "A1": 0.05,
        "A2": 30,
        "A3": "=-PMT(A1,A2,1000)",
        "B1:B3": [1, 2, 3],
        "C1:C3": "=B1^2*$A$1",
    }
    book = create_book(cells, Rate="S!$A$1", Years="S!$A$2", Payment="S!$A$3")
    payment = book.to_function(["Rate", "Years"], "Payment")
    rates, years = np.linspace(0.01, 0.1, 7)[:, None], np.array([10, 30])
    assert type(payment(0.05, 30)) is float
    np.testing.assert_allclose(payment(rates, years), 1000 * rates / (1 - (1 + rates) ** -years))
    discount = 1.05**-30
    expected = [
        1000 / (1 - discount) - 50 * 30 * discount / 1.05 / (1 - discount) ** 2,
        -50 * discount * np.log(1.05) / (1 - discount) ** 2,
    ]
    np.testing.assert_allclose(payment.jacobian(0.05, 30), expected, rtol=1e-12)
    assert payment.jacobian(rates, years).shape == (7, 2, 2)
    assert payment([], 30).shape == (0,)
    squares = book.to_function("B1:B3", ["C1:C3", "A3"])
    assert [output.shape for output in squares(np.ones((4, 3)))] == [(4, 3), (4,)]
    np.testing.assert_allclose(squares.jacobian([1, 2, 3])[:3], np.diag([0.1, 0.2, 0.3]))
    assert book["A1:A2"] == [[0.05], [30]]


def test_jacobian_follows_branches_and_flags_differences(create_book):
    book = create_book({"A1:B1": 2, "C1": '=IF(A1>0,A1^2,"none")', "D1": '=A1*VALUE(B1&"")'})
    np.testing.assert_array_equal(book.to_function("A1", "C1").jacobian([3, -1]), [[6], [np.nan]])
    jacobian = book.to_function("A1:B1", "D1").compute_jacobian()
    np.testing.assert_allclose(jacobian.derivatives, [[2, 2]], rtol=1e-8)
    assert jacobian.is_exact.tolist() == [True, False]


def test_text_and_blank_inputs_and_one_cell_of_a_fill(create_book):
    book = create_book({"A1": "low", "B1:B3": "=ROW()", "C1": '=IF(A1="high",10,1)*SUM(B1:B3)'})
    scenarios = Values.from_scalars(["high", 5.0, "low", 5.0, None, None, 1.0, True] * 8)
    assert_batch_equals_loop(book, ["A1", "B2"], ["C1"], scenarios.reshape(-1, 2))
    assert book.to_function(["A1", "B2"], "C1")(["high", "low"], 6).tolist() == [100, 10]


def test_random_trials_do_not_depend_on_chunks_or_pickling(create_book):
    cells = {
        "A1": 0,
        "A2:A41": "=MAX(0,A1+NORM.INV(RAND(),0,1))",
        "B1": "=SUM(A1:A41)+RANDBETWEEN(1,6)+SUM(RANDARRAY(3))",
    }
    book = create_book(cells)
    function, scenarios = book.to_function([], "B1"), np.zeros((200, 0))
    result = function.evaluate_scenarios(scenarios, seed=3)
    assert result.fallback_count == 0
    assert len(np.unique(result.values.numbers)) == 200
    tail = pickle.loads(pickle.dumps(function)).evaluate_scenarios(
        scenarios[150:], seed=3, first_trial=150, chunk_size=1
    )
    np.testing.assert_array_equal(tail.values.numbers, result.values.numbers[150:])
    assert_batch_equals_loop(book, [], ["B1"], scenarios[:5], seed=3)
    assert function() == book["B1"]


def test_scipy_accepts_the_function(tmp_path):
    book = sheetml.load(write_line_fit(tmp_path / "line.xlsx"))
    loss = book.to_function(["B1", "B2"], "B3")
    np.testing.assert_allclose(minimize(loss, [0, 0], jac=loss.jacobian).x, [0.05, 1.99], atol=1e-6)
    errors = book.to_function("B1:B2", "C6:C7")
    solution = least_squares(errors, [1, 1], errors.jacobian, gtol=1e-15)
    np.testing.assert_allclose(solution.x, [0.2, 1.9], atol=1e-3)


@pytest.mark.parametrize(
    ("inputs", "arguments", "message"),
    [
        (["A1", "A1:B1"], (), "both contain"),
        (["A1", "B1"], (1, 2, 3), "got 3 arguments"),
        (["A1", "B1"], ([1, 2], [1, 2, 3]), "do not broadcast"),
        (["A1:B1"], ([1, 2, 3],), r"must have the shape \(2,\)"),
        (["A1", "B1"], (1, np.array([1, np.nan])), "B1 cannot hold nan"),
        (["A1", "B1"], (np.ones((10**5, 1)), np.ones(10**5)), "exceed the limit"),
    ],
)
def test_invalid_calls_are_rejected(create_book, inputs, arguments, message):
    book = create_book({"A1:B1": 1, "C1": "=A1+B1"})
    with pytest.raises(SheetmlError, match=message):
        book.to_function(inputs, "C1")(*arguments)
