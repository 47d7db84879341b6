import sys

import pytest

from msvi_core.parallel import use_workers


@pytest.fixture(scope="session", autouse=True)
def serial_fits():
    """Keeps fits in the test's process, where its patches apply, unless it asks for workers."""
    with use_workers(1):
        yield


@pytest.fixture(autouse=True)
def restore_main_module(monkeypatch):
    """Streamlit's `AppTest` replaces `__main__`, which every spawned process would then run."""
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
