"""An unexpected exception in a batch is logged, and raised under SHEETML_DEBUG."""

import pytest

import sheetml
from sheetml.workflows.batch import task, vectorized_fit
from tests.workflows.batch.test_vectorized_fit import generate_groups, write_model


@pytest.mark.parametrize(
    ("module", "function_name", "method", "expected_counts"),
    [
        (vectorized_fit, "solve_batch", "auto", {"optimal": 4}),
        (task, "run_fit", "newton", {"failed": 4}),
    ],
    ids=["vectorized fit falls back", "individual fit fails"],
)
def test_internal_error_is_logged_or_raised(
    tmp_path, monkeypatch, caplog, module, function_name, method, expected_counts
):
    monkeypatch.setattr(module, function_name, lambda *_, **__: 1 / 0)
    path = write_model(tmp_path)
    options = {"data": generate_groups(4), "by": "g", "method": method, "jobs": 1}
    monkeypatch.delenv("SHEETML_DEBUG", raising=False)
    assert sheetml.fit_many(path, **options).counts == expected_counts
    assert caplog.records[0].exc_info[0] is ZeroDivisionError
    monkeypatch.setenv("SHEETML_DEBUG", "1")
    with pytest.raises(ZeroDivisionError):
        sheetml.fit_many(path, **options)
