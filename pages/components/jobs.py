"""Jobs as the user sees them: a value, or else progress, an error or a way to try again."""

from collections.abc import Callable
from typing import Any, TypeVar

import streamlit as st

from msvi_core import DataError
from msvi_core.progress import Progress
from pages.components.connection import get_workspace
from pages.components.errors import render_error
from pages.components.text import escape_markdown
from pages.session.errors import InternalError
from pages.session.jobs import Job, JobState

T = TypeVar("T")

_INITIAL_WAIT_SECONDS = 0.6
_POLL_SECONDS = 0.3


def run_cached_job(
    name: str,
    key: object,
    work: Callable[[Progress], T],
    label: str,
    *,
    requested: bool | None = None,
    queued: bool = False,
    on_error: Callable[[DataError], None] = render_error,
) -> T | None:
    """Return `work(progress)`, computed once in the background; until then render its state.

    Parameters
    ----------
    name : str
        The job's name in the workspace, which keeps one job of each name.
    key : object
        Everything that the value depends on, compared with `==`.
    work : callable
        Computes the value. It must not call Streamlit.
    label : str
        What the job does, such as 'Ranking'.
    requested : bool, optional
        For work behind a button, that button's value: the job starts only when it is True.
    queued : bool
        Run in a worker process, through the queue that visitors share; use it for fitting models.
        `work` and its value must then pickle, and its side effects are lost.
    on_error : callable
        Renders the job's error.

    Returns
    -------
    value or None
        None unless the job has succeeded. The page reruns when the job ends.
    """
    jobs = get_workspace().jobs
    job: Job[T] | None = jobs.get_job(name, key)
    if job is None and requested is False:
        return None
    if job is None or (requested and job.state in (JobState.FAILED, JobState.CANCELLED)):
        job = jobs.start_job(name, key, work, queued)
        job.wait_until_finished(_INITIAL_WAIT_SECONDS)
    # One slot in every state, so that the elements after it keep their positions.
    slot, state = st.empty(), job.state
    if state is JobState.SUCCEEDED:
        return job.value
    with slot.container():
        if state in (JobState.QUEUED, JobState.RUNNING):
            _render_progress(job, name, label)
            return None
        if state is JobState.FAILED:
            on_error(job.error)
        else:
            st.info(f"{label} was cancelled.")
        can_retry = state is JobState.CANCELLED or isinstance(job.error, InternalError)
        if can_retry and requested is None and st.button("Try again", key=f"retry {name}"):
            jobs.start_job(name, key, work, queued)
            st.rerun()
    return None


@st.fragment(run_every=_POLL_SECONDS)
def _render_progress(job: Job[Any], name: str, label: str) -> None:
    if not job.is_active:
        st.rerun()
    if position := job.queue_position:
        detail = f": waiting for a free processor core, number {position} in the queue"
    else:
        detail = f": {escape_markdown(job.message)}" if job.message else "…"
    with st.container(horizontal=True, vertical_alignment="bottom", key=f"progress {name}"):
        st.progress(job.fraction, label + detail)
        st.button("Cancel", key=f"cancel {name}", on_click=job.cancel)
