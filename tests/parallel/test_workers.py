"""Complete fits give the same results in this process, in local workers and on a Dask cluster."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import sheetml
from sheetml import parallel
from sheetml.optimize.strategies import restart_runner
from sheetml.parallel import executors
from tests.workbook_files import WORKBOOKS, load_cached_values, write_line_fit

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def cluster(tmp_path):
    """Start a scheduler and two workers in empty directories. Yield its address and all three."""
    distributed = pytest.importorskip("distributed")
    scheduler_file, processes = tmp_path / "scheduler.json", []

    def start_dask(*arguments):
        (directory := tmp_path / f"machine{len(processes)}").mkdir()
        command = [
            sys.executable,
            "-m",
            "dask",
            *arguments,
            "--scheduler-file",
            scheduler_file,
            *LOOPBACK,
        ]
        processes.append(subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL))

    try:
        start_dask("scheduler", "--port", "0")
        for _ in range(2):
            start_dask("worker", "--nthreads", "1", "--no-nanny")
        with distributed.Client(
            scheduler_file=scheduler_file, timeout=60, set_as_default=False
        ) as client:
            client.wait_for_workers(2, timeout=60)
        yield json.loads(scheduler_file.read_text())["address"], processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def get_json_without_timings(result):
    return result.to_dict() | {"timings": None}


def test_cluster_needs_no_shared_directory_and_survives_a_worker_failure(
    cluster, tmp_path, monkeypatch
):
    address, (scheduler, *workers) = cluster
    monkeypatch.chdir(tmp_path)
    for n in range(16):
        write_line_fit(f"book{n}.xlsx", B10=10 + n)

    def kill_first_worker(activity):
        if activity.startswith("Fitted 3 "):
            workers[0].kill()

    with parallel.use_progress_listener(kill_first_worker):
        on_cluster = sheetml.fit_many("book*.xlsx", cluster=address, workbooks="fitted")
    assert workers[0].wait(10) != 0 and workers[1].poll() is None
    in_process = sheetml.fit_many("book*.xlsx", jobs=1)
    assert on_cluster.table.drop(columns="Output").equals(in_process.table)
    assert load_cached_values(Path("fitted/book15.fit.xlsx"))["S"]["B2"].value == pytest.approx(
        1.99 + 3
    )
    bootstrap_results = [
        sheetml.fit("book0.xlsx", bootstrap=20, **options) for options in ({}, {"cluster": address})
    ]
    assert get_json_without_timings(bootstrap_results[0]) == get_json_without_timings(
        bootstrap_results[1]
    )
    with (
        parallel.use_progress_listener(
            lambda activity: activity.startswith("Fitted 3 ") and scheduler.kill()
        ),
        pytest.raises(sheetml.SheetmlError, match="scheduler has stopped"),
    ):
        sheetml.fit_many("book*.xlsx", cluster=address, output="fits.csv")
    assert sheetml.fit_many("book*.xlsx", jobs=1, output="fits.csv").resumed >= 3


def test_invalid_cluster_address_is_explained(tmp_path):
    pytest.importorskip("distributed")
    with pytest.raises(sheetml.SheetmlError, match="dask scheduler"):
        sheetml.fit(write_line_fit(tmp_path / "a.xlsx"), cv=2, cluster="nonsense://127.0.0.1:0")


def test_restarts_folds_and_resamples_do_not_depend_on_the_workers(monkeypatch):
    monkeypatch.setattr(restart_runner, "MIN_WORKER_COST", 0.0)
    monkeypatch.setattr(restart_runner, "MAX_BATCH_SIZE", 1)
    results, messages = [], []
    for count in (1, 2):
        with parallel.use_progress_listener(messages.append):
            results.append(sheetml.fit(WORKBOOKS / "weibull.xlsx", cv=3, bootstrap=10, jobs=count))
    assert any(text.startswith("Restart") and text.endswith("4 of 4") for text in messages)
    assert get_json_without_timings(results[0]) == get_json_without_timings(results[1])


def test_pickled_tasks_contain_no_platform_specific_paths(tmp_path, monkeypatch):
    """A Windows path cannot be unpickled on a worker that runs Linux."""
    sent, submit = [], executors.ProcessPool.submit
    monkeypatch.setattr(
        executors.ProcessPool,
        "submit",
        lambda *arguments: (sent.extend(arguments[3:]), submit(*arguments))[1],
    )
    books = [write_line_fit(tmp_path / f"{name}.xlsx") for name in "ab"]
    sheetml.fit_many(books, workbooks=tmp_path / "out", jobs=2)
    sheetml.fit(books[0], cv=2, bootstrap=4, jobs=2)
    assert sent and not any(b"pathlib" in content for content in sent)
