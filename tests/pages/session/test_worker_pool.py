import os
import signal
import time

import psutil
import pytest

from msvi_core import DataError
from pages.session.jobs import MAX_EARLIER_FITS, Job, JobCache, JobState, publish_partial
from pages.session.worker_pool import WorkerPool

TIMEOUT_SECONDS = 120


@pytest.fixture(scope="module")
def pool():
    pool = WorkerPool(core_count=1, max_waiting=2)
    yield pool
    pool.stop_workers()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def run_job(pool, work):
    job = Job("key", work, pool)
    job.wait_until_finished(TIMEOUT_SECONDS)
    return job


def start_blocking_job(pool, owner=None, reports_progress=True):
    def block_worker(progress):
        publish_partial(os.getpid())
        while True:
            time.sleep(0.01)
            if reports_progress:
                progress(0.5, "blocking")

    job = Job("key", block_worker, pool, owner)
    wait_until(lambda: job.partial_value)
    return job


def test_value_and_error_come_from_another_process(pool):
    def raise_error(progress):
        raise DataError("No such column.")

    assert run_job(pool, lambda progress: os.getpid()).value != os.getpid()
    assert str(run_job(pool, raise_error).error) == "No such column."


def test_prepared_worker_starts_its_pool_before_the_job():
    pool = WorkerPool(core_count=2, max_waiting=0)
    try:
        pool.start_workers()
        pool.prepare_job(estimated_seconds=60)
        worker = psutil.Process(pool.get_process_ids()[-1])
        wait_until(worker.children)
        assert run_job(pool, lambda progress: os.getpid()).value == worker.pid
    finally:
        pool.stop_workers()


def test_cache_keeps_bounded_number_of_earlier_fits(pool):
    cache, keys = JobCache(pool), range(MAX_EARLIER_FITS + 2)
    for key in keys:
        job = cache.start_job("result", key, lambda progress, key=key: -key, queued=True)
        job.wait_until_finished(TIMEOUT_SECONDS)
    assert [cache.get_value("result", key) for key in keys] == [None, -1, -2, -3, -4]
    assert cache.get_job("result", 1).value == -1


def test_queue_is_bounded_and_prefers_owner_without_running_job(pool):
    running = start_blocking_job(pool, "first")
    second_job = Job("key", lambda progress: 1, pool, "first")
    wait_until(lambda: second_job.queue_position == 1)
    other_job = Job("key", lambda progress: 2, pool, "other")
    wait_until(lambda: other_job.queue_position == 1)
    assert (second_job.state, second_job.queue_position) == (JobState.QUEUED, 2)
    assert "The server is busy" in str(run_job(pool, lambda progress: 3).error)
    running.cancel()
    wait_until(lambda: not second_job.is_active and not other_job.is_active)
    assert (second_job.value, other_job.value) == (1, 2)
    assert pool.get_process_ids() == [running.partial_value]


def test_killed_worker_fails_its_job_and_is_replaced(pool):
    job = start_blocking_job(pool)
    os.kill(job.partial_value, signal.SIGKILL)
    job.wait_until_finished(TIMEOUT_SECONDS)
    assert "was stopped" in str(job.error)
    assert run_job(pool, lambda progress: 4).value == 4


def test_worker_that_ignores_cancel_is_replaced(pool):
    job = start_blocking_job(pool, reports_progress=False)
    job.cancel()
    assert run_job(pool, lambda progress: os.getpid()).value != job.partial_value
