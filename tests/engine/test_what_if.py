"""Scenarios and traces on an overlay."""

import numpy as np
import pytest

from sheetml.autodiff import Evaluation, Trace, as_node, create_inputs
from sheetml.engine import Strategy, parse_areas, trace_outputs
from sheetml.errors import SheetmlError
from sheetml.grid import Values
from tests.in_memory_workbooks import create_calculator, read_cells, set_cells

MODEL = {"A1": 2, "B1": "=A1^2", "C1": "=B1+A1+D1", "D1": 0}


def evaluate_scenario(calculator, value, output_address, **options):
    """Evaluate `output_address` with `value` in A1."""
    input_area, output_area = parse_areas(calculator.workbook, f"A1,{output_address}", "S")
    assignments = [(input_area, Values(np.reshape(value, (1, 1))))]
    return trace_outputs(calculator, assignments, [output_area], **options)


def test_scenario_leaves_the_workbook_unchanged():
    calculator = create_calculator(MODEL)
    assert evaluate_scenario(calculator, 3.0, "C1").outputs[0].item() == 12
    assert read_cells(calculator, "A1:C1") == [2, 4, 6]


def test_repeated_scenario_sees_an_edit():
    calculator = create_calculator(MODEL | {"D1": "=E1*10"})
    assert evaluate_scenario(calculator, 3.0, "C1").outputs[0].item() == 12
    set_cells(calculator, "E1", 1)
    assert evaluate_scenario(calculator, 3.0, "C1").outputs[0].item() == 22


def test_frozen_area_keeps_its_value():
    calculator = create_calculator(MODEL)
    frozen_areas = parse_areas(calculator.workbook, "B1", "S")
    scenario = evaluate_scenario(calculator, 3.0, "C1", frozen_areas=frozen_areas)
    assert scenario.outputs[0].item() == 4 + 3


def test_required_area_is_recalculated_on_the_overlay():
    calculator = create_calculator(MODEL)
    required_areas = parse_areas(calculator.workbook, "C1", "S")
    scenario = evaluate_scenario(calculator, 3.0, "B1", required_areas=required_areas)
    assert [values.item() for values in scenario.outputs] == [9]
    assert scenario.overlay.read(required_areas[0]).item() == 12


@pytest.mark.parametrize("use_loops", [True, False])
def test_traced_recurrence_has_the_derivative_of_its_closed_form(use_loops):
    calculator = create_calculator({"A1": 1, "B1": 1, "B2:B11": "=B1*$A$1"})
    calculator.calculate()
    calculator.strategy_counts.clear()
    with Trace():
        inputs = create_inputs(np.ones(1))
        (output,) = evaluate_scenario(calculator, inputs, "B11", use_loops=use_loops).outputs
        node = as_node(output.numbers)
    assert Evaluation(inputs.node, np.array([2.0])).compute_jacobian(node).item() == 10 * 2**9
    assert (Strategy.COMPILED_LOOP in calculator.strategy_counts) == use_loops


def test_unsupported_cell_in_a_scenario_is_an_error():
    with pytest.raises(SheetmlError, match=r"S!B1 .* MACRO\. The fit needs that cell"):
        evaluate_scenario(create_calculator({"A1": 1, "B1": "=MACRO(A1)"}), 3.0, "B1")
