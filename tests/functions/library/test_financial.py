"""Financial functions against Microsoft's documented examples and against derivations."""

import numpy as np
import pytest

from sheetml.errors import SheetmlError
from tests.functions.formula_tables import assert_matches_example, parametrize_formulas
from tests.functions.test_derivatives import START, TracedFormula, expand_formulas
from tests.in_memory_workbooks import assert_values_equal, calculate_cells, evaluate_formula

CASH_FLOWS = {
    "A1:A6": [-70000, 12000, 15000, 18000, 21000, 26000],
    "B1:B5": [-10000, 2750, 4250, 3250, 2750],
    "C1:C5": [39448, 39508, 39751, 39859, 39904],
    "D1:D5": [-100, "text", None, True, 121],
}


@parametrize_formulas("""
    FV(0.06/12,10,-200,-500,1) → 2581.40
    FV(0.12/12,12,-1000) → 12682.50
    FV(0,10,-5,-1) → 51
    FV(1e-12,10,-1) → 10.000000000045
    FV(-2,3,0,1) → 1
    FV(-2,0.5,1) → #NUM!
    FV(-1,-3,1) → #DIV/0!
    PV(0.08/12,240,500,,0) → -59777.15
    PV(-1,2,3) → #DIV/0!
    PMT(0.08/12,10,10000) → -1037.03
    PMT(0.08/12,10,10000,,1) → -1030.16
    PMT(0.06/12,216,0,50000) → -129.08
    PMT(0,4,100) → -25
    PMT(0.1,0,100) → #NUM!
    PMT("ten",1,1) → #VALUE!
    NPER(0.01,-100,-1000,10000,1) → 59.6738657
    NPER(0.01,-100,-1000) → -9.57859404
    NPER(0,-10,50) → 5
    NPER(0.1,-5,100) → #NUM!
    RATE(48,-200,8000) → 0.00770147
    RATE(2,0,-100,121) → 0.100000000000
    RATE(10,-10,100) → 0
    RATE(10,10,100) → #NUM!
    IPMT(0.1/12,1,36,8000) → -66.67
    IPMT(0.1,3,3,8000) → -292.45
    IPMT(0.1,1,3,8000,0,1) → 0
    IPMT(0.1,4,3,8000) → #NUM!
    PPMT(0.1/12,1,24,2000) → -75.62
    PPMT(0.08,10,10,200000) → -27598.05
    CUMIPMT(0.09/12,360,125000,13,24,0) → -11135.23
    CUMIPMT(0.09/12,360,125000,1,1,0) → -937.50
    CUMPRINC(0.09/12,360,125000,13,24,0) → -934.1071234
    CUMPRINC(0.05,7,900,1,7,1) → -900
    CUMPRINC(0.05,7,900,3,2,1) → #NUM!
    CUMIPMT(0.05,7,900,1,2,2) → #NUM!
    ISPMT(0.1/12,1,36,8000000) → -64814.81
    EFFECT(0.0525,4) → 0.0535427
    NOMINAL(0.053543,4) → 0.05250032
    EFFECT(0.05,0.5) → #NUM!
    RRI(96,10000,11000) → 0.0009933
    RRI(1,10,-11) → #NUM!
    PDURATION(0.025,2000,2200) → 3.86
    DOLLARDE(1.02,16) → 1.125
    DOLLARDE(1.1,32) → 1.3125
    DOLLARFR(1.125,16) → 1.02
    DOLLARFR(1.5,0) → #DIV/0!

    NPV(0.1,-10000,3000,4200,6800) → 1188.44
    NPV(0.1,D1:D5) → 9.0909090909
    NPV(-1,1) → #DIV/0!
    SUM(NPV({0,1},4,4)) → 11
    IRR(A1:A6) → 0.0866
    IRR(A1:A5) → -0.0212
    IRR(A1:A3,-0.1) → -0.4435
    IRR(D:D) → 0.210000000000
    IRR({-1000,1}) → -0.999000000000
    IRR({-1,1000}) → 999
    IRR({-100,230,-132},0.05) → 0.100000000000
    IRR({-100,230,-132},0.3) → 0.200000000000
    IRR({1,2}) → #NUM!
    IRR({-1,3,-3}) → #NUM!
    MIRR({-120000,39000,30000,21000,37000,46000},0.1,0.12) → 0.126094
    MIRR({1,2},0.1,0.1) → #DIV/0!
    XNPV(0.09,B1:B5,C1:C5) → 2086.65
    XNPV(0.09,B1:B5,C1:C4) → #NUM!
    XNPV(0.09,{1,2},{9,8}) → #NUM!
    XIRR(B1:B5,C1:C5) → 0.37336253
    XIRR(B1:B9,C1:C9) → 0.37336253
    XIRR(D1:D5,C1:C5) → #VALUE!
    FVSCHEDULE(1,{0.09,0.11,0.1}) → 1.33089
    FVSCHEDULE(1,D1:D2) → #VALUE!

    SLN(30000,7500,10) → 2250
    SLN(1,1,0) → #DIV/0!
    SYD(30000,7500,10,1) → 4090.91
    SYD(30000,7500,10,11) → #NUM!
    DB(1000000,100000,6,1,7) → 186083.33
    DB(1000000,100000,6,2,7) → 259639.42
    DB(1000000,100000,6,7,7) → 15845.10
    DB(1000000,100000,6,8,7) → #NUM!
    DDB(2400,300,3650,1) → 1.32
    DDB(2400,300,10,2,1.5) → 306
    DDB(2400,300,10,10) → 22.12
    VDB(2400,300,120,6,18) → 396.31
    VDB(2400,300,120,6,18,1.5) → 311.81
    VDB(2400,300,10,0,0.875,1.5) → 315
    VDB(2400,300,10,0,10,1) → 2100
    VDB(100,0,5,0,5,2,TRUE) → 92.224
    VDB(100,0,5,3,2) → #NUM!
    AMORLINC(2400,d2008-8-19,d2008-12-31,300,1,0.15,1) → 360
    AMORLINC(2400,d2008-7-1,d2009-1-1,300,0,0.15) → 180
    AMORLINC(2400,d2008-7-1,d2009-1-1,300,6,0.15) → 120
    AMORLINC(2400,d2008-7-1,d2009-1-1,300,7,0.15) → 0
""")
def test_annuities_cash_flows_and_depreciation(formula, expected):
    assert_matches_example(formula, expected, CASH_FLOWS)


@parametrize_formulas("""
    COUPDAYBS(d2011-1-25,d2011-11-15,2,1) → 71
    COUPDAYS(d2011-1-25,d2011-11-15,2,1) → 181
    COUPDAYSNC(d2011-1-25,d2011-11-15,2,1) → 110
    COUPNCD(d2011-1-25,d2011-11-15,2,1) → d2011-5-15
    COUPPCD(d2011-1-25,d2011-11-15,2,1) → d2010-11-15
    COUPPCD(d2011-1-25,d2012-2-29,2) → d2010-8-31
    COUPNUM(d2007-1-25,d2008-11-15,2,1) → 4
    COUPNUM(d2007-1-25,d2008-11-15,3) → #NUM!
    COUPNUM(d2008-11-15,d2008-11-15,2) → #NUM!
    PRICE(d2008-2-15,d2017-11-15,0.0575,0.065,100,2,0) → 94.63436
    PRICE(d2020-1-1,d2030-1-1,0.05,0,100,1) → 150
    PRICE(d2020-7-1,d2021-1-1,0,0.5,100,1) → 80
    YIELD(d2008-2-15,d2016-11-15,0.0575,95.04287,100,2,0) → 0.065000
    YIELD(d2020-7-1,d2021-1-1,0,80,100,1) → 0.5
    YIELD(d2020-1-1,d2022-1-1,0,400,100,1) → -0.500000000000
    DURATION(d2018-7-1,d2048-1-1,0.08,0.09,2,1) → 10.9191453
    DURATION(d2020-1-1,d2022-1-1,0.5,0,1) → 1.750000000000
    MDURATION(d2008-1-1,d2016-1-1,0.08,0.09,2,1) → 5.73567
    ACCRINT(d2008-3-1,d2008-8-31,d2008-5-1,0.1,1000,2,0) → 16.666667
    ACCRINT(d2010-1-1,d2010-7-1,d2012-4-1,0.1,1000,2) → 225
    ACCRINT(d2010-1-1,d2010-7-1,d2010-1-1,0.1,1000,2) → #NUM!
    ACCRINTM(d2008-4-1,d2008-6-15,0.1,1000,3) → 20.54794521
    ODDFPRICE(d2008-11-11,d2021-3-1,d2008-10-15,d2009-3-1,0.0785,0.0625,100,2,1) → 113.5977
    ODDFYIELD(d2008-11-11,d2021-3-1,d2008-10-15,d2009-3-1,0.0575,84.5,100,2,0) → 0.0772
    ODDFPRICE(d2008-9-11,d2021-3-1,d2008-10-15,d2009-3-1,0.0785,0.0625,100,2,1) → #NUM!
    ODDLPRICE(d2008-2-7,d2008-6-15,d2007-10-15,0.0375,0.0405,100,2,0) → 99.8783
    ODDLYIELD(d2008-4-20,d2008-6-15,d2007-12-24,0.0375,99.875,100,2,0) → 0.04519
    DISC(d2020-1-1,d2020-7-1,98,100) → 0.040000000000
    INTRATE(d2008-2-15,d2008-5-15,1000000,1014420,2) → 0.05768
    YIELDDISC(d2008-2-16,d2008-3-1,99.795,100,2) → 0.052823
    PRICEDISC(d2008-2-16,d2008-3-1,0.0525,100,2) → 99.79583
    RECEIVED(d2008-2-15,d2008-5-15,1000000,0.0575,2) → 1014584.65
    PRICEMAT(d2008-2-15,d2008-4-13,d2007-11-11,0.061,0.061,0) → 99.98450
    YIELDMAT(d2008-3-15,d2008-11-3,d2007-11-8,0.0625,100.0123,0) → 0.060954
    TBILLPRICE(d2008-3-31,d2008-6-1,0.09) → 98.45
    TBILLYIELD(d2008-3-31,d2008-6-1,98.45) → 0.091417
    TBILLEQ(d2008-3-31,d2008-6-1,0.0914) → 0.094151
    TBILLPRICE(d2008-3-31,d2009-6-1,0.09) → #NUM!
    TBILLEQ(TRUE,100,0.09) → #VALUE!
""")
def test_securities(formula, expected):
    assert_matches_example(formula, expected)


def test_vdb_with_half_year_convention_matches_the_macrs_table():
    cells = {"A1:A6": [1, 2, 3, 4, 5, 6], "B1:B6": "=VDB(100,0,5,MAX(0,A1-1.5),MIN(5,A1-0.5))"}
    assert_values_equal(calculate_cells(cells, "B1:B6"), [20, 32, 19.2, 11.52, 11.52, 5.76])


@pytest.mark.parametrize("formula", ["XIRR({0,-1,2},{1,2,400})", "VDB(100,200,5,0,1)"])
def test_undocumented_cases_are_rejected(formula):
    with pytest.raises(SheetmlError, match=formula.partition("(")[0]):
        evaluate_formula(f"={formula}")


@pytest.mark.parametrize(
    ("price", "inverse", "dates"),
    [
        ("PRICE", "YIELD", "A1,A1+B1"),
        ("ODDFPRICE", "ODDFYIELD", "A1,EDATE(A1+B1,24),A1-40,A1+B1"),
        ("ODDLPRICE", "ODDLYIELD", "A1,A1+B1,A1-40"),
    ],
)
def test_yield_inverts_price_in_a_block_and_cell_by_cell(price, inverse, dates):
    rng = np.random.default_rng(0)
    terms = np.stack(
        [
            rng.integers(40000, 45000, 30),
            rng.integers(5, 900, 30),
            rng.uniform(0, 0.3, 30),
            rng.choice([1, 2, 4], 30),
            rng.integers(0, 5, 30),
        ],
        axis=1,
    )
    cells = {
        "A1:E30": terms.tolist(),
        "F1:F30": f"={price}({dates},0.05,C1,100,D1,E1)",
        "G1:G30": f"={inverse}({dates},0.05,F1,100,D1,E1)",
    }
    assert_values_equal(calculate_cells(cells, "G1:G30"), terms[:, 2].tolist(), atol=1e-10)
    assert_values_equal(
        calculate_cells(cells, "F1:F30"), calculate_cells(cells, "F1:F30", cell_by_cell=True)
    )


DIFFERENTIABLE_FORMULAS = expand_formulas("""
    FV(p,r*D1,q,s,1) PV(p,r*D1,q,s) PMT(p,r*D1,q,s,1) NPER(p,-s,q,r) RATE(9*r,-p,s,q)
    IPMT(p,D1,9*r,s,q,1) PPMT(p,D1,9*r,s) CUMIPMT(p,9*r,s,D1,7,0) CUMPRINC(p,9*r,s,D1,7,1)
    ISPMT(p,D1,9*r,s) EFFECT(p,D2) NOMINAL(p,D2) RRI(r,q,s) PDURATION(p,q,s) NPV(p,x) NPV(A1,y)
    PMT(p-0.31,10,s) NPER(p-0.31,-q,s) NPV(p-0.31,y) IRR(x-1) MIRR(x-1,p,q) FVSCHEDULE(s,x)
    XNPV(p,x,D$1:D$5*200) XIRR(x-1,D$1:D$5*200) SLN(s,q,r) SYD(s,q,9*r,D1) DDB(s,p,9*r,D1)
    VDB(s,p,9*r,0,D3) PRICE(4000,7000,p,q,s*30,2) YIELD(4000,7000,p,s*30,r*50,2,D1)
    DURATION(4000,7000,p,q,2) MDURATION(4000,7000,p,q,2) DURATION(4000,7000,p,q/999,2)
    ODDFYIELD(400,7000,300,EDATE(7000,-204),p,s*30,100,2) ODDLPRICE(400,700,300,p,q,100,2)
    ACCRINT(300,500,400,p,s,2) DISC(400,500,r,s) RECEIVED(400,500,s,p) TBILLEQ(400,500+70*D1,p)
    PRICEMAT(400,500,300,p,q) CONVERT(s,"F","C")
""")


@pytest.mark.parametrize("formula", DIFFERENTIABLE_FORMULAS)
def test_derivatives_match_finite_differences(formula):
    traced = TracedFormula(formula)
    assert not traced.guards
    traced.assert_jacobian_matches_finite_differences()


@pytest.mark.parametrize(
    "formula", expand_formulas("IRR(x-1) RATE(9*r,-p,s) YIELD(400,7000,p,s*30,100,2)")
)
def test_root_is_solved_again_far_from_the_traced_point(formula):
    traced, distant_x = TracedFormula(formula), START * [0.5, 1.5, 2, 0.7, 9]
    np.testing.assert_allclose(
        traced.evaluation.with_inputs(distant_x).evaluate(traced.node), traced.calculate(distant_x)
    )
