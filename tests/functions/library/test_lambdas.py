"""LET, LAMBDA and the functions that call one. The values follow from Microsoft's definitions."""

import math

import numpy as np
import pytest

from sheetml.autodiff import Trace, build_gradient, create_inputs, get_primal_value
from sheetml.engine import Calculator, trace_outputs
from sheetml.errors import SheetmlError
from sheetml.grid import Area, Values
from tests.functions.formula_tables import assert_evaluates_to, parametrize_formulas
from tests.in_memory_workbooks import assert_values_equal, build_workbook, calculate_cells

CELLS = {"A1:C2": [1, 2, 3, 4, 5, 6], "E1:E3": ["a", None, "#N/A"]}
NAMES = {
    "Factorial": "_xlfn.LAMBDA(_xlpm.n,IF(_xlpm.n=0,1,_xlpm.n*Factorial(_xlpm.n-1)))",
    "Euclid": "LAMBDA(a,b,IF(b=0,a,Euclid(b,MOD(a,b))))",
    "Triangle": "LAMBDA(n,IF(n=0,0,n+Triangle(n-1)))",
    "Taxed": "LAMBDA(x,x*(1+S!$H$1))",
    "Here": "ROW()",
}


@parametrize_formulas("""
LET(x,2,y,x*3,x+y) → 8 | LET(x,8,LET(x,2,x+x)*x) → 32 | LET(x,1,x)+x → #NAME? | LET(1,2,3) → #VALUE!
LET(r,A1:C2,SUM(r)/ROWS(r)) → 10.5 | LET(r,A1:C1*2,SUM(r)) → 12 | LET(c,B2,ROW(c)) → 2
LET(x,1/0,5) → 5 | LET(_xlpm.X,3,_xlpm.x^2) → 9 | LET(c,E2,ISBLANK(c)) → TRUE
LAMBDA(x,y,x-y)(5,3) → 2 | LAMBDA(7)() → 7 | LAMBDA(x,x) → #CALC! | (LAMBDA(x,-x))(2) → -2
LAMBDA(x,x)(1,2) → #VALUE! | LAMBDA(x,y,x)(1) → #VALUE! | LAMBDA(x,x,x)(1,2) → #VALUE!
LAMBDA(x,LAMBDA(y,x^y))(2)(3) → 8 | LET(k,2,f,LAMBDA(x,k*x),LET(k,100,f(3))) → 6
LAMBDA(x,_xlop.y,ISOMITTED(y))(1) → TRUE | LAMBDA(x,y,ISOMITTED(y))(1,) → TRUE
LAMBDA(x,y,ISOMITTED(y))(1,E2) → FALSE | LET(f,3,f(1)) → #VALUE!
LET(f,IF(A1=1,LAMBDA(x,x+1),LAMBDA(x,x-1)),f(5)) → 6
LET(f,LAMBDA(g,n,IF(n<2,n,g(g,n-1)+g(g,n-2))),f(f,10)) → 55
MAP(A1:C2,LAMBDA(x,x^2)) → {1,4,9;16,25,36} | MAP(A1:B1,{10,20},LAMBDA(x,y,x+y)) → {11,22}
MAP(A1:B2,LAMBDA(c,ROW(c)*10+COLUMN(c))) → {11,12;21,22} | MAP(A1:B1,LAMBDA(x,{1,2})) → #CALC!
MAP(E1:E3,LAMBDA(x,IFERROR(x&"!","none"))) → {"a!";"!";"none"} | MAP(A1:B1,3) → #VALUE!
MAP({1,2,3},LAMBDA(n,SUM(SEQUENCE(n)))) → {1,3,6} | MAP(A1:C1,LAMBDA(c,SUM(A1:c))) → {1,3,6}
MAP({1,2},LAMBDA(a,SUM(MAP({1,2},LAMBDA(b,SUM(MAP({1,2},LAMBDA(d,a*b*d)))))))) → {9,18}
BYROW(A1:C2,LAMBDA(r,MAX(r)-MIN(r))) → {2;2} | BYCOL(A1:C2,_xleta.SUM) → {5,7,9}
BYROW(A1:C2*2,LAMBDA(r,TEXTJOIN("-",,r))) → {"2-4-6";"8-10-12"} | BYROW(A1:C2,LAMBDA(r,r)) → #CALC!
BYCOL(A1:C2,LAMBDA(c,COUNTIF(c,">2"))) → {1,1,2} | BYROW(A1:C2,LAMBDA(a,b,a)) → #VALUE!
MAKEARRAY(2,3,LAMBDA(r,c,r*10+c)) → {11,12,13;21,22,23} | MAKEARRAY(0,1,LAMBDA(r,c,1)) → #VALUE!
REDUCE(1,A1:C2,LAMBDA(a,x,a*x)) → 720 | REDUCE(,A1:C2,LAMBDA(a,x,a*x)) → 720
REDUCE(0,{1,2},LAMBDA(a,x,VSTACK(a,x*5))) → {0;5;10} | REDUCE(A1:C1,_xleta.MAX) → 3
SCAN(0,A1:C2,_xleta.SUM) → {1,3,6;10,15,21} | SCAN("",{"a","b"},LAMBDA(a,x,x&a)) → {"a","ba"}
SCAN(0,{1,2},LAMBDA(a,x,HSTACK(a,x))) → #CALC! | SCAN(0,{1,2},3) → #VALUE!
""")
def test_let_lambda_and_higher_order_functions(formula, expected):
    assert_evaluates_to(formula, expected, CELLS)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("=Factorial(A1)", [math.factorial(n) for n in (5, 0, 12, 3)]),
        ("=Euclid(A1,18)", [math.gcd(n, 18) for n in (5, 0, 12, 3)]),
        ("=SUM(MAP({1,2},LAMBDA(k,Triangle(k*A1))))", [70, 0, 378, 27]),
        ("=REDUCE(0,{1,2,3},LAMBDA(a,k,a*A1+k))", [38, 3, 171, 18]),
        ("=Taxed(A1)", [7.5, 0, 18, 4.5]),
        ("=Here", [1, 2, 3, 4]),
    ],
)
def test_cells_of_a_block_branch_and_recurse_independently(formula, expected):
    cells = {"B1:B4": formula, "A1:A4": [5, 0, 12, 3], "H1": "=1/2"}
    assert_values_equal(calculate_cells(cells, "B1:B4", names=NAMES), expected)


def test_recursion_depth_is_limited():
    assert calculate_cells({"A1": "=Triangle(1000)"}, "A1", names=NAMES) == 500500
    with pytest.raises(SheetmlError, match="calls itself more than 1,024"):
        calculate_cells({"A1": "=Triangle(-1)"}, "A1", names=NAMES)


def test_derivatives_propagate_through_lambdas():
    formula = "=LET(f,LAMBDA(x,(x-A1)^2),SUM(MAP(B1:B3,f))+REDUCE(1,B1:B3,LAMBDA(p,x,p*A1)))"
    calculator = Calculator(build_workbook({"A1": 2, "B1:B3": [1, 2, 6], "C1": formula}))
    input_area, output_area = Area("S", 1, 1, 1, 1), Area("S", 1, 3, 1, 3)
    with Trace() as trace:
        x = create_inputs(np.array([2.0]))
        scenario = trace_outputs(calculator, [(input_area, Values(x.reshape(1, 1)))], [output_area])
        output = scenario.outputs[0].numbers
        assert get_primal_value(output).item() == 17 + 8
        gradient = trace.evaluate(build_gradient(output.node, x.node))
        assert gradient.item() == -2 * (9 - 6) + 3 * 4
        assert not trace.guards
