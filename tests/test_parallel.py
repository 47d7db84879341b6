import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import joblib
import numpy as np
import psutil
import pytest

from msvi_core import Cancelled, DataError, process_pool
from msvi_core.errors import WorkerError
from msvi_core.parallel import iterate_tasks, run_tasks, use_workers

LONG = 1000
"""An estimate of the serial time, in seconds, that always starts a pool."""


def get_process_id(progress):
    time.sleep(0.05)
    return os.getpid()


def list_process_ids(estimated_seconds):
    return run_tasks(get_process_id, [()] * 8, estimated_seconds=estimated_seconds)


@pytest.fixture
def ready_worker():
    """Two slots, of which the worker has finished its imports."""
    process_pool.start_executor(1).submit(int).result()
    with use_workers(2):
        yield


@pytest.mark.parametrize("use_threads", [False, True])
@pytest.mark.parametrize("worker_count", [1, 2])
def test_results_keep_task_order(worker_count, use_threads):
    def square_later(value, progress):
        time.sleep(0.1 if value == 0 else 0)
        return value**2

    with use_workers(worker_count):
        squares = run_tasks(
            square_later, [(0,), (1,), (2,)], estimated_seconds=LONG, use_threads=use_threads
        )
    assert squares == [0, 1, 4]


def test_only_large_jobs_are_shared_with_a_worker(ready_worker):
    assert set(list_process_ids(0.01)) == {os.getpid()}
    assert len(set(list_process_ids(LONG)) - {os.getpid()}) == 1


def test_job_does_not_wait_for_a_starting_worker():
    busy = process_pool.start_executor(1).submit(time.sleep, 600)
    try:
        with use_workers(2):
            assert set(list_process_ids(LONG)) == {os.getpid()}
        assert not busy.done()
    finally:
        process_pool.stop_executors()


def test_worker_killed_between_jobs_is_replaced(ready_worker):
    killed = process_pool.start_executor(1).submit(os._exit, 9)
    assert killed.exception() is not None
    assert len(list_process_ids(LONG)) == 8


def test_tasks_inside_a_daemon_process_run_serially(ready_worker, monkeypatch):
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    assert set(list_process_ids(LONG)) == {os.getpid()}


def test_snapshot_shares_array_data_but_not_attributes():
    original = {"values": np.ones(10)}
    snapshot = process_pool.take_snapshot(original)
    original["cached"] = True
    assert list(snapshot) == ["values"]
    assert np.shares_memory(snapshot["values"], original["values"])


def test_tasks_inside_a_callers_joblib_worker_run_serially():
    def is_serial():
        process_ids = run_tasks(lambda progress: os.getpid(), [()] * 3, estimated_seconds=LONG)
        return set(process_ids) == {os.getpid()}

    assert joblib.Parallel(2)([joblib.delayed(is_serial)()]) == [True]


def test_large_arrays_do_not_pass_through_files(ready_worker):
    def get_type(values, progress):
        time.sleep(0.1)
        return type(values)

    types = run_tasks(get_type, [(np.ones(10**6),)] * 4, estimated_seconds=LONG)
    assert types == [np.ndarray] * 4


def test_cancellation_stops_every_running_task_without_warning(ready_worker, recwarn):
    worker = psutil.Process(process_pool.start_executor(1).submit(os.getpid).result())
    report_times = []

    def report_forever(is_endless, progress):
        while is_endless:
            progress(0, "")
            report_times.append(time.monotonic())
            time.sleep(0.01)

    def cancel_after_first(fraction, message):
        if fraction:
            raise Cancelled("by the test")

    tasks = [(False,), *[(True,)] * 5]
    with pytest.raises(Cancelled, match="by the test"):
        run_tasks(report_forever, tasks, cancel_after_first, estimated_seconds=LONG)
    time.sleep(0.1)
    report_count = len(report_times)
    time.sleep(0.1)
    assert len(report_times) == report_count
    assert not worker.is_running()
    assert not recwarn.list


def test_killed_worker_gives_plain_error_after_finished_results(ready_worker):
    def exit_in_worker(parent_id, progress):
        time.sleep(0.2 if os.getpid() == parent_id else 1)
        return "finished" if os.getpid() == parent_id else os._exit(9)

    results = iterate_tasks(exit_in_worker, [(os.getpid(),)] * 50, estimated_seconds=LONG)
    assert next(results)[1] == "finished"
    with pytest.raises(WorkerError, match="worker process ended unexpectedly"):
        list(results)


def test_lost_scheduler_gives_plain_error():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp://"}
    with (
        distributed.LocalCluster(n_workers=1, processes=False, **options) as cluster,
        use_workers(scheduler=cluster.scheduler_address),
    ):
        results = iterate_tasks(
            lambda seconds, progress: time.sleep(seconds), [(0,), *[(1,)] * 20], estimated_seconds=0
        )
        next(results)
        cluster.close()
        with pytest.raises(WorkerError, match="Dask scheduler"):
            list(results)


@pytest.mark.skipif(sys.platform == "win32", reason="SIGTERM is POSIX")
def test_sigterm_leaves_no_worker():
    script = """
import os, time
from msvi_core.parallel import run_tasks, use_workers
def wait_forever(progress):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(600)
with use_workers(2):
    run_tasks(wait_forever, [(), ()], estimated_seconds=1000)
"""
    command, root = [sys.executable, "-c", script], Path(__file__).parents[1]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=root) as parent:
        process_ids = {int(parent.stdout.readline()) for _ in range(2)}
        workers = [psutil.Process(pid) for pid in process_ids - {parent.pid}]
        parent.send_signal(signal.SIGTERM)
    assert workers
    _, remaining = psutil.wait_procs(workers, timeout=10)
    assert [worker for worker in remaining if worker.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.skipif(sys.platform == "win32", reason="Process groups are POSIX")
def test_ctrl_c_while_a_worker_starts_gives_no_traceback():
    script = """
import signal, time
from msvi_core.parallel import start_workers, use_workers
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
try:
    with use_workers(2):
        start_workers(1000)
    print(flush=True)
    time.sleep(600)
except KeyboardInterrupt:
    time.sleep(0.5)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command, root = [sys.executable, "-c", script], Path(__file__).parents[1]
    with subprocess.Popen(command, cwd=root, start_new_session=True, **pipes) as parent:
        parent.stdout.readline()
        time.sleep(0.2)
        os.killpg(parent.pid, signal.SIGINT)
        assert parent.communicate(timeout=60)[1] == b""


def test_invalid_worker_count_is_refused():
    with pytest.raises(DataError, match="got 0"), use_workers(0):
        pass


def test_error_keeps_both_messages_across_processes():
    error = pickle.loads(pickle.dumps(DataError("key", labelled_message="Label")))
    assert (str(error), error.labelled_message) == ("key", "Label")
