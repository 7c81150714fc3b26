"""Random cell values, for tests that compare two ways of evaluating the same formulas."""

from tests.in_memory_workbooks import create_calculator

NUMBERS = [0, 1, 1, 2, 2, 3, 5, 0.25, 0.5, 2.5, -1, -3.5]
NON_NUMBERS = [None, None, True, False, "a", "A", "ab", "b", "", "2", "#N/A", "#DIV/0!"]


def generate_values(generator, count, non_number_fraction, non_numbers=NON_NUMBERS):
    return [
        generator.choice(non_numbers if generator.random() < non_number_fraction else NUMBERS)
        for _ in range(count)
    ]


def calculate_formula_cells(cells, **options):
    """List the results of all formulas in row-major order. An unsupported one is None."""
    calculator = create_calculator(cells, **options)
    calculator.calculate()
    workbook = calculator.workbook
    formula_cells = {
        cell for formula in workbook.sheets["S"].formulas for cell in formula.area.iter_cells()
    }
    return [workbook.read(cell.area).item() for cell in sorted(formula_cells)]
