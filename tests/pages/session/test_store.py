import numpy as np
import pandas as pd
import pytest

from msvi_core import DataError
from msvi_core.pipeline import Upload
from pages.session.config import ServerLimits
from pages.session.memory import estimate_bytes
from pages.session.store import RemovalReason, TabId, WorkspaceStore

FIRST, SECOND, THIRD = (TabId(browser, "tab") for browser in "abc")


class Clock:
    seconds = 0.0

    def __call__(self):
        self.seconds += 1e-3
        return self.seconds


def add_file(store, tab_id, size_bytes=10):
    workspace = store.open_workspace(tab_id)
    workspace.choices.replace_files([Upload("cohort.csv", bytes(size_bytes))])
    return workspace


def add_value(workspace, size_bytes):
    job = workspace.jobs.start_job("table", "key", lambda progress: np.zeros(size_bytes, np.int8))
    job.wait_until_finished(60)


def test_same_tab_id_in_other_browser_gets_empty_workspace():
    store = WorkspaceStore(ServerLimits())
    assert add_file(store, FIRST) is store.open_workspace(FIRST)
    assert not store.open_workspace(SECOND).has_work
    assert list(store.list_workspaces("b")) == [SECOND]


def test_idle_time_counts_from_last_use():
    store = WorkspaceStore(ServerLimits(idle_minutes=1), clock := Clock())
    workspace = add_file(store, FIRST)
    add_file(store, SECOND)
    clock.seconds = 50
    store.find_workspace(FIRST)
    store.open_workspace(SECOND)
    clock.seconds = 70
    store.enforce_limits()
    assert list(store.list_workspaces()) == [SECOND]
    assert not workspace.choices.files
    assert store.pop_removal_reason(FIRST) is RemovalReason.IDLE
    assert store.pop_removal_reason(FIRST) is None


def test_memory_cap_drops_recomputable_values_before_oldest_workspace():
    store = WorkspaceStore(ServerLimits(max_memory_mb=1), Clock())
    first = add_file(store, FIRST, 400_000)
    add_value(first, 400_000)
    add_file(store, SECOND, 400_000)
    store.enforce_limits()
    assert first.choices.files
    assert "table" not in first.jobs
    add_file(store, THIRD, 400_000)
    store.enforce_limits()
    assert list(store.list_workspaces()) == [SECOND, THIRD]
    assert store.pop_removal_reason(FIRST) is RemovalReason.MEMORY


def test_workspace_over_cap_alone_evicts_no_other():
    store = WorkspaceStore(ServerLimits(max_memory_mb=1), Clock())
    add_file(store, FIRST)
    add_file(store, SECOND, 2_000_000)
    store.enforce_limits()
    assert list(store.list_workspaces()) == [FIRST]
    assert store.pop_removal_reason(SECOND) is RemovalReason.TOO_LARGE


def test_undo_restores_files_and_results_and_redo_reverses_it():
    workspace = add_file(WorkspaceStore(ServerLimits()), FIRST)
    add_value(workspace, 5)
    workspace.save_checkpoint("Replaced.")
    workspace.choices.replace_files([Upload("other.csv", b"")])
    add_value(workspace, 7)
    workspace.undo_replacement()
    assert workspace.choices.file_names == ["cohort.csv"]
    assert len(workspace.jobs.get_value("table", "key")) == 5
    workspace.redo_replacement()
    assert workspace.choices.file_names == ["other.csv"]
    assert len(workspace.jobs.get_value("table", "key")) == 7


def test_size_estimate_matches_pandas():
    names = [f"patient {number:05}" for number in range(20_000)]
    table = pd.DataFrame({"a": np.arange(20_000.0), "b": names, "c": pd.Categorical(names)})
    expected = table.memory_usage(deep=True).sum()
    assert 0.8 * expected < estimate_bytes({"twice": [table, table]}) < 1.2 * expected


@pytest.mark.parametrize("text", ["0", "-1", "nan", "inf", "two"])
def test_limits_must_be_positive_numbers(text):
    assert (
        ServerLimits.from_environment({"MSVI_IDLE_MINUTES": "90"}).idle_description == "90 minutes"
    )
    with pytest.raises(DataError, match="MSVI_IDLE_MINUTES must be a positive number"):
        ServerLimits.from_environment({"MSVI_IDLE_MINUTES": text})
