"""The state of one browser tab. Nothing in it is shared between tabs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from pages.session.choices import Choices
from pages.session.jobs import Job, JobCache
from pages.session.worker_pool import WorkerPool

T = TypeVar("T")

MAX_CHECKPOINTS = 10


@dataclass(eq=False)
class Checkpoint:
    """The choices and results that a replacement displaced; `description` says what happened."""

    description: str
    choices: Choices
    jobs: dict[str, Job[Any]]


@dataclass
class Notice:
    """Sentences shown above the page on which they first appear, until the user leaves it."""

    sentences: list[str]
    page_name: str | None = None
    offers_undo: bool = False


class Workspace:
    """The choices, jobs, view state and undo history of a tab. `pool` runs its queued jobs."""

    def __init__(self, pool: WorkerPool | None = None) -> None:
        self.choices = Choices()
        self.jobs = JobCache(pool)
        self.undo_stack: list[Checkpoint] = []
        self.redo_stack: list[Checkpoint] = []
        self.notice: Notice | None = None
        self.is_ranking_requested = False
        """The ranking starts as soon as the Ranking page has a cohort."""
        self._views: dict[str, Any] = {}
        self._memo: dict[str, tuple[object, Any]] = {}

    @property
    def has_work(self) -> bool:
        """Whether losing the workspace would lose anything."""
        return bool(self.choices.files or self.choices.draft or any(self.jobs) or self.undo_stack)

    @property
    def size_bytes(self) -> int:
        """The estimated memory of the uploads and the jobs' values, undo history included."""
        checkpoints = [*self.undo_stack, *self.redo_stack]
        jobs = {*self.jobs, *(job for saved in checkpoints for job in saved.jobs.values())}
        upload_sizes = {
            id(file.upload): len(file.upload.data)
            for choices in (self.choices, *(saved.choices for saved in checkpoints))
            for file in choices.files
        }
        return sum(job.size_bytes for job in jobs) + sum(upload_sizes.values())

    def get_view(self, state_type: type[T]) -> T:
        """Return this tab's instance of `state_type`, a dataclass whose fields all have defaults.

        It survives reloads and new files, so check that a name stored in it is still valid.
        """
        # By name, since a class that a page script defines is a new object on every run.
        name = f"{state_type.__module__}.{state_type.__qualname__}"
        if name not in self._views:
            self._views[name] = state_type()
        view: T = self._views[name]
        return view

    def get_or_compute(self, name: str, key: object, compute: Callable[[], T]) -> T:
        """Return `compute()`, reused while `key` stays equal. For work too brief to be a job."""
        entry = self._memo.get(name)
        if entry is None or entry[0] != key:
            entry = self._memo[name] = key, compute()
        value: T = entry[1]
        return value

    def save_checkpoint(self, description: str) -> None:
        """Call before replacing choices, so that every page offers to undo `description`."""
        if not (self.choices.files or self.choices.draft):
            return
        self.undo_stack = [*self.undo_stack, self._make_checkpoint(description)][-MAX_CHECKPOINTS:]
        self.redo_stack, self.notice = [], Notice([description], offers_undo=True)
        self.is_ranking_requested = False

    def add_notice(self, sentences: list[str]) -> None:
        """Append `sentences` to the notice above the page."""
        self.notice = self.notice or Notice([])
        self.notice.sentences += sentences

    def undo_replacement(self) -> None:
        """Return to the last checkpoint. The present state goes to the redo stack."""
        self._swap_checkpoint(self.undo_stack, self.redo_stack)

    def redo_replacement(self) -> None:
        """Reverse `undo_replacement`."""
        self._swap_checkpoint(self.redo_stack, self.undo_stack)

    def drop_checkpoint_values(self) -> None:
        """Free the tables and results of the undo history, which keeps its files and choices."""
        for checkpoint in (*self.undo_stack, *self.redo_stack):
            checkpoint.jobs = {}

    def drop_intermediate_values(self) -> None:
        """Free what is recomputed without being requested."""
        self.drop_checkpoint_values()
        self.jobs.drop_intermediate_values()
        self._memo = {}

    def release_data(self) -> None:
        """Cancel every job and drop every reference to the user's data."""
        self.jobs.clear_jobs()
        self.choices, self.notice = Choices(), None
        self.undo_stack, self.redo_stack, self._views, self._memo = [], [], {}, {}

    def _make_checkpoint(self, description: str) -> Checkpoint:
        return Checkpoint(description, self.choices.copy_choices(), self.jobs.get_succeeded_jobs())

    def _swap_checkpoint(self, source: list[Checkpoint], target: list[Checkpoint]) -> None:
        if not source:
            return
        checkpoint = source.pop()
        target.append(self._make_checkpoint(checkpoint.description))
        self.choices, self.notice, self.is_ranking_requested = checkpoint.choices, None, False
        self.jobs.restore_jobs(checkpoint.jobs)
