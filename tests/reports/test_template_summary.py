"""What a template's report says of its equation and its metrics."""

import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
import statsmodels.api as sm

import sheetml

GENERATOR = np.random.default_rng(0)
LIFETIMES = pd.DataFrame(
    {"Hours": 50 * GENERATOR.weibull(1.5, 40), "Failed": GENERATOR.integers(0, 2, 40)}
)


def test_the_equation_marks_standardized_features():
    result = sheetml.new(
        "linear", LIFETIMES, target="Failed", features="Hours", standardize=True, fit=True
    )
    hours = LIFETIMES.Hours
    reference = sm.OLS(
        LIFETIMES.Failed, sm.add_constant((hours - hours.mean()) / hours.std(ddof=0))
    )
    (slope,) = re.findall(r"([\d.]+) × z\(Hours\)", str(result))
    assert float(slope) == pytest.approx(abs(reference.fit().params["Hours"]), 1e-3)
    assert "z(x) = (x - mean) / standard deviation" in str(result)


@pytest.mark.parametrize("event", ["Failed", "[Hours]<60"])
def test_the_weibull_template_has_no_metrics(event):
    result = sheetml.new("weibull", LIFETIMES, target="Hours", column=f"event={event}", fit=True)
    assert "AIC" in str(result) and "R²" not in str(result)


def test_a_censored_lifetime_does_not_predict_its_event_flag():
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.append(["Hours", "Failed", "Cumulative hazard", "LL"])
    for row, (hours, failed) in enumerate(LIFETIMES.itertuples(index=False), 2):
        term = f"=B{row}*LN($F$1*C{row}/A{row})-C{row}"
        sheet.append([hours, failed, f"=(A{row}/$F$2)^$F$1", term])
    sheet["F1"], sheet["F2"], sheet["F3"] = 1, 50, "=SUM(D2:D41)"
    report = str(sheetml.fit(workbook, maximize="F3", vary="F1:F2"))
    assert "AIC" in report and "R²" not in report


def test_the_norm_of_a_hard_margin_svm_is_not_a_sum_of_squared_residuals():
    cases = pd.DataFrame({"u": [0, 1, 0, 3, 4, 3], "v": [0, 0, 1, 3, 3, 4], "y": [*"aaabbb"]})
    report = str(sheetml.new("svm-hard", cases, target="y", features="u,v", fit=True))
    assert "Accuracy" in report and "AIC" not in report and "residuals" not in report
