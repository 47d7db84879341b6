"""The one path by which independent fits run: serially, on local cores, or on a Dask cluster.

Every task is seeded by its arguments and runs with one BLAS thread, so results do not depend on
the number of workers.
"""

import multiprocessing
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

import joblib
from joblib.externals.loky.process_executor import ShutdownExecutorError

from msvi_core.errors import Cancelled, DataError, WorkerError
from msvi_core.process_pool import (
    ProcessPool,
    import_modules,
    start_executor,
    stop_executors,
    take_snapshot,
)
from msvi_core.progress import Progress, ignore_progress, make_step_callback
from msvi_core.threads import limit_blas_threads

T = TypeVar("T")

# The least estimated serial time that repays each way of running in parallel.
MIN_SECONDS_FOR_PROCESSES = 0.3
MIN_SECONDS_FOR_THREADS = 0.1
_SCHEDULER_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class _Workers:
    count: int = -1
    dask_client: Any = None


_ALL_CORES, _SERIAL = _Workers(), _Workers(1)
_workers = ContextVar("workers", default=_ALL_CORES)


@contextmanager
def use_workers(worker_count: int = -1, scheduler: str | None = None) -> Iterator[None]:
    """Choose where the fits inside the `with` block run. By default they use every core.

    Parameters
    ----------
    worker_count : int
        The maximum number of local workers, or -1 for one per core.
    scheduler : str, optional
        The address of a Dask scheduler, to use its workers instead. They receive the patients'
        rows, so the cluster must be as trusted as this machine.

    Raises
    ------
    DataError
        If `worker_count` is invalid or the scheduler does not answer.
    """
    if worker_count < 1 and worker_count != -1:
        raise DataError(
            f"The number of workers is 1 or more, or -1 for one per core; got {worker_count}."
        )
    client = None if scheduler is None else _connect_scheduler(scheduler)
    token = _workers.set(_Workers(worker_count, client))
    try:
        yield
    finally:
        _workers.reset(token)
        if client is not None:
            client.close()


def start_workers(estimated_seconds: float, module_names: Sequence[str] = ()) -> None:
    """Let the workers start while the caller prepares a job of about `estimated_seconds`.

    An idle worker also imports `module_names`.
    """
    worker_count = _count_local_workers(estimated_seconds, use_threads=False)
    if worker_count > 1 and _workers.get().dask_client is None:
        executor = start_executor(worker_count - 1)
        if module_names:
            executor.submit(import_modules, module_names)


def run_tasks(
    function: Callable[..., T],
    argument_tuples: Sequence[tuple[Any, ...]],
    progress: Progress = ignore_progress,
    *,
    estimated_seconds: float,
    labels: Sequence[str] | None = None,
    use_threads: bool = False,
) -> list[T]:
    """Return `function(*arguments, progress=callback)` for each of `argument_tuples`, in order.

    `estimated_seconds` is the serial time of all tasks, which decides whether workers are worth
    using. `labels` name the tasks in progress messages. Set `use_threads` if `function`
    releases the GIL. Tasks started from within a parallel task run serially.
    """
    results = iterate_tasks(
        function,
        argument_tuples,
        progress,
        estimated_seconds=estimated_seconds,
        labels=labels,
        use_threads=use_threads,
    )
    return [result for _, result in sorted(results, key=lambda pair: pair[0])]


def iterate_tasks(
    function: Callable[..., T],
    argument_tuples: Sequence[tuple[Any, ...]],
    progress: Progress = ignore_progress,
    *,
    estimated_seconds: float,
    labels: Sequence[str] | None = None,
    use_threads: bool = False,
) -> Generator[tuple[int, T], None, None]:
    """Like `run_tasks`, but yield (task index, result) as each task finishes.

    Raises `WorkerError` if a worker dies or the scheduler is lost.
    """
    task_count = len(argument_tuples)
    labels = labels or [""] * task_count
    client = _workers.get().dask_client
    worker_count = _count_local_workers(estimated_seconds, use_threads) if task_count > 1 else 1
    with limit_blas_threads():
        if client is None and worker_count == 1:
            for index, arguments in enumerate(argument_tuples):
                callback = make_step_callback(progress, index, task_count, labels[index])
                callback(0, "")
                yield index, function(*arguments, progress=callback)
            return
        progress(0, labels[0] if labels else "")
        calls = [partial(_run_task, function, *task) for task in enumerate(argument_tuples)]
        if client is None:
            results = _iterate_locally(calls, worker_count, use_threads)
        else:
            failure = "The connection to the Dask scheduler or one of its workers was lost."
            results = _iterate_calls(calls, failure, backend="dask", n_jobs=-1, client=client)
        with closing(results):
            for finished_count, (index, result) in enumerate(results, 1):
                yield index, result
                progress(finished_count / task_count, labels[index])


def _count_local_workers(estimated_seconds: float, use_threads: bool) -> int:
    """Return how many tasks to run at once: 1 for a small job, or within another's worker."""
    is_small = estimated_seconds < (
        MIN_SECONDS_FOR_THREADS if use_threads else MIN_SECONDS_FOR_PROCESSES
    )
    is_nested = joblib.parallel.get_active_backend()[0].nesting_level
    if is_small or is_nested or multiprocessing.current_process().daemon:
        return 1
    return _count_cores() if _workers.get().count == -1 else _workers.get().count


def _iterate_locally(
    calls: Sequence[Callable[..., T]], worker_count: int, use_threads: bool
) -> Generator[T, None, None]:
    """Yield the results of `calls` from threads, which may hand them to worker processes."""
    is_aborted = threading.Event()

    def check_abort(fraction: float, message: str) -> None:
        if is_aborted.is_set():
            raise Cancelled

    local_calls: list[Callable[[], T]] = [partial(call, check_abort) for call in calls]
    if not use_threads:
        pool, pairs = ProcessPool(worker_count), zip(local_calls, take_snapshot(calls), strict=True)
        local_calls = [partial(pool.run_call, *pair) for pair in pairs]
    failure = (
        "A worker process ended unexpectedly, usually for lack of memory. Try again with fewer"
        " workers or fewer variables."
    )
    try:
        yield from _iterate_calls(local_calls, failure, backend="threading", n_jobs=worker_count)
    except BaseException:
        is_aborted.set()
        if not use_threads:
            stop_executors()
        raise


def _iterate_calls(
    calls: Sequence[Callable[[], T]], failure_message: str, **backend_options: Any
) -> Generator[T, None, None]:
    """Yield the results of `calls` as they finish on the joblib backend of `backend_options`."""
    try:
        with joblib.parallel_config(**backend_options):
            parallel = joblib.Parallel(return_as="generator_unordered", batch_size=1)
        results = parallel(joblib.delayed(call)() for call in calls)
        try:
            for result in results:  # noqa: UP028 (`yield from` would close it with a warning)
                yield result
        except GeneratorExit:
            _abort_tasks(results)
            raise
    except _list_worker_errors() as error:
        raise WorkerError(failure_message) from error


def _abort_tasks(results: Generator[Any, None, None]) -> None:
    """Abort joblib's pending tasks. It does so silently on an error, but warns on `close`."""

    class Aborted(Exception):
        pass

    try:
        results.throw(Aborted())
    except (Aborted, StopIteration):
        return


def _run_task(
    function: Callable[..., T],
    index: int,
    arguments: tuple[Any, ...],
    progress: Progress = ignore_progress,
) -> tuple[int, T]:
    """Return `index` and the task's result, computed with one BLAS thread and no nested pool."""
    progress(0, "")  # Raises if the job was aborted while this task waited.
    token = _workers.set(_SERIAL)
    try:
        with limit_blas_threads():
            return index, function(*arguments, progress=progress)
    finally:
        _workers.reset(token)


@cache
def _count_cores() -> int:
    return int(joblib.cpu_count())


def _list_worker_errors() -> tuple[type[BaseException], ...]:
    """Return the exceptions by which joblib and Dask report a lost worker or scheduler."""
    errors: tuple[type[BaseException], ...] = (
        BrokenExecutor,
        CancelledError,
        ShutdownExecutorError,
    )
    if distributed := sys.modules.get("distributed"):
        errors += (distributed.KilledWorker, distributed.comm.CommClosedError)
    return errors


def _connect_scheduler(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise DataError("A scheduler needs Dask: pip install '.[cluster]'.") from None
    try:
        return Client(address, timeout=_SCHEDULER_TIMEOUT_SECONDS)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise DataError(f"No Dask scheduler answers at {address}: {error}") from None
