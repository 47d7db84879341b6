"""Background computations, which survive clicks and reloads, and the cache of their values."""

import threading
from collections.abc import Callable, Iterator
from enum import Enum, auto
from itertools import chain
from typing import Any, Generic, TypeVar

from msvi_core.errors import Cancelled, DataError
from msvi_core.parallel import use_workers
from msvi_core.progress import Progress
from msvi_core.threads import limit_blas_threads
from pages.session.errors import convert_exception
from pages.session.memory import estimate_bytes
from pages.session.worker import partial_listener
from pages.session.worker_pool import Request, WorkerPool

T = TypeVar("T")

MAX_EARLIER_FITS = 3


class JobState(Enum):
    """The life cycle of a job. The last three states are final."""

    QUEUED = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    CANCELLED = auto()


def publish_partial(value: object) -> None:
    """From inside a job's work, make `value` the job's `partial_value`."""
    partial_listener.get()(value)


class Job(Generic[T]):
    """One computation, started on construction.

    Parameters
    ----------
    key : object
        Stands for everything that the value depends on; compared with `==`.
    work : callable
        `work(progress)` returns the value.
    pool : WorkerPool, optional
        Runs `work` in a worker process. Without it, `work` runs in a thread of the server.
    owner : object, optional
        Identifies the workspace to `pool`.
    """

    value: T
    """Set in state SUCCEEDED."""
    error: DataError
    """Set in state FAILED."""

    def __init__(
        self,
        key: object,
        work: Callable[[Progress], T],
        pool: WorkerPool | None = None,
        owner: object = None,
    ) -> None:
        self.key = key
        self.state = JobState.QUEUED if pool else JobState.RUNNING
        self.fraction, self.message = 0.0, ""
        self.partial_value: Any = None
        self.size_bytes = 0
        self.is_queued_work = pool is not None
        self._pool = pool
        self._lock, self._finished_event = threading.Lock(), threading.Event()
        self._request = Request(
            owner,
            threading.Event(),
            on_start=lambda: self._set_state(JobState.RUNNING),
            on_progress=self._set_progress,
            on_partial_value=lambda value: setattr(self, "partial_value", value),
        )
        threading.Thread(target=self._run_work, args=(work,), daemon=True).start()

    @property
    def is_active(self) -> bool:
        """Whether the job is queued or running."""
        return self.state in (JobState.QUEUED, JobState.RUNNING)

    @property
    def queue_position(self) -> int | None:
        """The position in the queue, from 1, or None if the job is not waiting."""
        return self._pool.get_position(self._request) if self._pool else None

    def cancel(self) -> None:
        """Stop the work. A job that has finished keeps its state."""
        self._set_state(JobState.CANCELLED)
        self._request.cancel_event.set()

    def wait_until_finished(self, timeout_seconds: float) -> None:
        """Block until the state is final or `timeout_seconds` have passed."""
        self._finished_event.wait(timeout_seconds)

    def _set_state(self, state: JobState) -> None:
        with self._lock:
            if self.is_active:
                self.state = state
            if not self.is_active:
                self._finished_event.set()

    def _set_progress(self, fraction: float, message: str) -> None:
        self.fraction, self.message = min(max(fraction, 0.0), 1.0), message

    def _report_progress(self, fraction: float, message: str) -> None:
        self._set_progress(fraction, message)
        if self.state is JobState.CANCELLED:
            raise Cancelled

    def _run_work(self, work: Callable[[Progress], T]) -> None:
        try:
            if self._pool:
                self.value = self._pool.run_work(work, self._request)
            else:
                partial_listener.set(self._request.on_partial_value)
                # Only the pool's workers are replaced once their patients' data is forgotten.
                with limit_blas_threads(), use_workers(1):
                    self.value = work(self._report_progress)
            self.size_bytes = estimate_bytes(self.value)
            self._set_state(JobState.SUCCEEDED)
        except Cancelled:
            self._set_state(JobState.CANCELLED)
        except Exception as error:
            self.error = convert_exception(error)
            self._set_state(JobState.FAILED)


class JobCache:
    """The latest job of each name in one workspace.

    A finished job stays until another of its name starts, so changing a choice and changing it
    back costs no computation. Of queued work, which is slow and has small values, the cache also
    keeps the `MAX_EARLIER_FITS` jobs before the latest.
    """

    def __init__(self, pool: WorkerPool | None = None) -> None:
        self.owner = object()
        """Identifies this cache to the pool, which must not keep the cache itself alive."""
        self._pool = pool
        self._jobs: dict[str, Job[Any]] = {}
        self._earlier_jobs: dict[str, list[Job[Any]]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._jobs or name in self._earlier_jobs

    def __iter__(self) -> Iterator[Job[Any]]:
        return chain(list(self._jobs.values()), *self._earlier_jobs.copy().values())

    @property
    def is_busy(self) -> bool:
        """Whether any job is queued or running."""
        return any(job.is_active for job in self)

    def start_job(
        self, name: str, key: object, work: Callable[[Progress], T], queued: bool = False
    ) -> Job[T]:
        """Replace the job called `name`. If `queued`, `work` runs in a worker process."""
        job = Job(key, work, self._pool if queued else None, self.owner)
        self._set_latest_job(name, job)
        return job

    def get_job(self, name: str, key: object) -> Job[Any] | None:
        """Return the job called `name` if it has this `key`. An active one of another key ends."""
        job = self._jobs.get(name)
        if job and job.key == key:
            return job
        if job and job.is_active:
            self._jobs.pop(name, job).cancel()
        return self._find_earlier_job(name, key)

    def get_value(self, name: str, key: object) -> Any:
        """Return the value of the job called `name`; None unless it succeeded with this `key`."""
        job = self._jobs.get(name)
        job = job if job and job.key == key else self._find_earlier_job(name, key)
        return job.value if job and job.state is JobState.SUCCEEDED else None

    def get_succeeded_jobs(self) -> dict[str, Job[Any]]:
        """Return a snapshot for `restore_jobs`."""
        jobs = self._jobs.copy()
        return {name: job for name, job in jobs.items() if job.state is JobState.SUCCEEDED}

    def restore_jobs(self, jobs: dict[str, Job[Any]]) -> None:
        """Put `jobs` back, in place of those with the same names."""
        for name, job in jobs.items():
            self._set_latest_job(name, job)

    def drop_intermediate_values(self) -> None:
        """Forget the values that are recomputed without being requested, such as parsed tables."""
        for name, job in self.get_succeeded_jobs().items():
            if not job.is_queued_work:
                self._jobs.pop(name, None)

    def clear_jobs(self) -> None:
        """Cancel and forget every job."""
        for job in self:
            job.cancel()
        self._jobs, self._earlier_jobs = {}, {}

    def _set_latest_job(self, name: str, job: Job[Any]) -> None:
        previous, self._jobs[name] = self._jobs.get(name, job), job
        if previous is job:
            return
        previous.cancel()
        if previous.is_queued_work and previous.state is JobState.SUCCEEDED:
            earlier = [previous, *self._earlier_jobs.get(name, ())]
            self._earlier_jobs[name] = list(dict.fromkeys(earlier))[:MAX_EARLIER_FITS]

    def _find_earlier_job(self, name: str, key: object) -> Job[Any] | None:
        return next((job for job in self._earlier_jobs.get(name, ()) if job.key == key), None)
