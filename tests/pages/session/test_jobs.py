from threading import Event

import pytest

from msvi_core import DataError
from pages.session.errors import InternalError
from pages.session.jobs import Job, JobCache, JobState, publish_partial

TIMEOUT_SECONDS = 60


def run_until_cancelled(progress):
    while True:
        progress(0.5, "")
        Event().wait(0.01)


@pytest.mark.parametrize(
    ("raised", "expected_type", "expected_text"),
    [
        (DataError("No such column."), DataError, "No such column."),
        (MemoryError(), InternalError, "out of memory"),
        (KeyError("patient 7"), InternalError, "KeyError"),
    ],
)
def test_failure_becomes_message_without_data(raised, expected_type, expected_text, caplog):
    def raise_error(progress):
        raise raised

    job = Job("key", raise_error)
    job.wait_until_finished(TIMEOUT_SECONDS)
    assert (job.state, type(job.error)) == (JobState.FAILED, expected_type)
    assert expected_text in str(job.error)
    assert "patient 7" not in str(job.error) + caplog.text


def test_none_is_a_value_and_cancel_keeps_final_state():
    job = Job("key", lambda progress: publish_partial("half"))
    job.wait_until_finished(TIMEOUT_SECONDS)
    job.cancel()
    assert (job.state, job.value, job.partial_value) == (JobState.SUCCEEDED, None, "half")


def test_changed_key_cancels_active_job_and_keeps_finished_one():
    cache = JobCache()
    active = cache.start_job("active", "old", run_until_cancelled)
    cache.start_job("finished", "old", lambda progress: 7).wait_until_finished(TIMEOUT_SECONDS)
    assert cache.get_job("active", "new") is cache.get_job("finished", "new") is None
    assert active.state is JobState.CANCELLED
    assert (cache.get_value("finished", "new"), cache.get_value("finished", "old")) == (None, 7)
