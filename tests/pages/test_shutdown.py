"""However the server ends, it leaves no worker process and prints no traceback."""

import signal
import sys
import time

import psutil
import pytest

from tests.browser.driver import start_server


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGINT", "SIGKILL"])
def test_signal_ends_server_and_workers(signal_name, tmp_path):
    log_path = tmp_path / "log.txt"
    with log_path.open("w") as log, start_server(log=log, MSVI_CORES="1") as server:
        deadline = time.monotonic() + 120
        while not (workers := psutil.Process(server.process.pid).children(recursive=True)):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        server.process.send_signal(getattr(signal, signal_name))
        server.process.wait(120)
        while any(map(is_running, workers)):
            assert time.monotonic() < deadline
            time.sleep(0.05)
    assert "Traceback" not in log_path.read_text()


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
