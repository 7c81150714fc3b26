"""In a vectorized `--by` fit, a (0, 0) row is an observation."""

import numpy as np
from pytest import approx
from scipy.optimize import curve_fit

import sheetml
from tests.workflows.batch.test_vectorized_fit import generate_groups, write_model


def test_each_group_counts_its_origin_row(tmp_path):
    book, data = write_model(tmp_path, term="=(B{0}-$B$2*A{0}/($B$3+A{0}))^2"), generate_groups(9)
    assert 0 < (data.y == 0).sum() < 9
    result = sheetml.fit_many(book, data=data, by="g", fix="B1=0")
    for entry in result.entries:
        group_rows = data[data.g == entry.group["g"]]
        covariance = curve_fit(
            lambda x, maximum, half_saturation: maximum * x / (half_saturation + x),
            group_rows.x,
            group_rows.y,
            [20, 2],
        )[1]
        errors = [parameter["std_error"] for parameter in entry.summary["parameters"][-2:]]
        assert errors == approx(np.sqrt(np.diag(covariance)), rel=1e-4)
