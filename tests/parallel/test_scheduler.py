import os
import subprocess
import sys

import pytest

from sheetml import parallel
from sheetml.errors import SheetmlError
from sheetml.parallel import workers
from tests.parallel import tasks


def test_fast_tasks_run_in_process_and_report_progress():
    messages = []
    with parallel.use_progress_listener(messages.append):
        results = parallel.run_ordered(tasks.get_seed_and_pid, "abc", 1, "Letters")
    assert {pid for _, _, pid in results} == {os.getpid()}
    assert len({seed for _, seed, _ in results}) == 3
    assert messages[-1] == "Letters: 3 of 3"


def test_workers_give_the_same_order_seeds_and_errors():
    in_process = parallel.run_ordered(tasks.get_seed_and_pid, range(200), 7, "")
    with parallel.use_workers(jobs=2):
        in_workers = parallel.run_ordered(tasks.get_seed_and_pid, range(200), 7, "")
        with pytest.raises(SheetmlError, match="Invalid item"):
            parallel.run_ordered(tasks.raise_error, range(4), 0, "")
    assert [result[:2] for result in in_workers] == [result[:2] for result in in_process]
    assert os.getpid() not in {pid for _, _, pid in in_workers}


def test_slow_tasks_are_dispatched_automatically(monkeypatch):
    monkeypatch.setattr(workers, "MIN_SECONDS_TO_START_POOL", 0.3)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    pids = parallel.run_ordered(tasks.sleep_and_get_pid, range(30), 0, "")
    assert pids[0] == os.getpid() != pids[-1]


def test_item_that_kills_its_worker_does_not_affect_other_items():
    results = {}
    with parallel.use_workers(jobs=2):
        parallel.run_unordered(
            tasks.exit_on_item_three, range(6), 0, results.__setitem__, lambda _: "lost"
        )
    assert results == {0: 0, 1: 1, 2: 2, 3: "lost", 4: 4, 5: 5}


def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import operator\nfrom sheetml import parallel\nprint('once')\n"
        "with parallel.use_workers(jobs=2):\n"
        "    print(parallel.run_ordered(operator.add, [1, 1, 1], 0, ''))\n"
    )
    process = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=60)
    assert (process.stdout, process.stderr) == ("once\n[1, 2, 3]\n", "")


def test_interrupt_within_a_task_propagates():
    def recover_from_interrupt(item, seed):
        parallel.reraise_interrupt_if_required()
        return item

    with pytest.raises(KeyboardInterrupt):
        parallel.run_ordered(recover_from_interrupt, [1], 0, "")
    assert recover_from_interrupt(1, 0) == 1
