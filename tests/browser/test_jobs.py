"""What the server runs and holds, as probed_app.py reports it."""

import os
import signal
import time

import pytest

from tests.browser.driver import PROBED_APP, TIMEOUT_MS, start_server
from tests.browser.fake_analysis import ENDLESS_SEED, FAILING_SEED, UNRENDERABLE_SEED


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("server") / "log.txt"


@pytest.fixture(scope="module")
def server(log):
    with log.open("w") as file, start_server(PROBED_APP, log=file, MSVI_CORES="1") as running:
        yield running


@pytest.fixture
def visitor(open_browser):
    """Forgets its data afterwards, so that the next test starts with an empty server."""
    visitor = open_browser()
    yield visitor
    forget_data(visitor)


def forget_data(visitor):
    visitor.click_button("Your data", wait=False)
    visitor.click_button("Forget my data now")
    visitor.close_dialog()


def wait_until(server, **expected):
    deadline = time.monotonic() + TIMEOUT_MS / 1000
    while not expected.items() <= (state := server.read_probe()).items():
        assert time.monotonic() < deadline, state
        time.sleep(0.3)


def rank_with_seed(visitor, seed):
    visitor.click_button("More settings")
    visitor.fill_input("Seed", seed)
    visitor.close_dialog()
    visitor.click_button("Rank", wait=False)


def test_large_upload_stays_in_memory(visitor, server, make_cohort, write_csv):
    path = write_csv(make_cohort(40_000))
    assert path.stat().st_size > 2**20
    visitor.upload_files(path)
    visitor.expect_text("40,000 rows")
    assert set(server.read_probe()["spooled_writes"]) == {"in_memory"}


def test_navigation_and_reload_start_no_job(visitor, server, make_cohort, write_csv):
    initial_counts = server.read_probe()["job_counts"]
    visitor.rank_files(write_csv(make_cohort()))
    job_counts = server.read_probe()["job_counts"]
    started = {name: count - initial_counts.get(name, 0) for name, count in job_counts.items()}
    assert started == {"file 0": 1, "table": 1, "cohort": 1, "result": 1}

    visitor.click_button("Ward → Death")
    visitor.fill_input("Variables shown", 2)
    for title in ("Data", "States", "Pathways", "Robustness", "Report", "Ranking"):
        visitor.open_page(title)
    visitor.reload_page()
    visitor.expect_text("Ward → Death: the variables that matter most")
    assert len(visitor.get_chart_labels()) == 2
    visitor.select_option("Learner", "Random forest")
    visitor.select_option("Learner", "Adaptive")
    visitor.expect_text("the variables that matter most")
    assert server.read_probe()["job_counts"] == job_counts


def test_job_survives_navigation_and_ends_on_cancel_error_or_kill(
    visitor, server, log, make_cohort, write_csv
):
    visitor.rank_files(write_csv(make_cohort()))
    rank_with_seed(visitor, ENDLESS_SEED)
    visitor.expect_text("without end")
    visitor.open_page("Pathways")
    visitor.open_page("Ranking", wait=False)
    visitor.expect_text("without end")
    visitor.page.reload()
    visitor.expect_text("without end")
    assert server.read_probe()["running_count"] == 1
    visitor.click_button("Cancel")
    visitor.expect_text("Ranking was cancelled")
    wait_until(server, running_count=0)

    visitor.click_button("Rank", wait=False)
    visitor.expect_text("without end")
    os.kill(server.read_probe()["worker_ids"][0], signal.SIGKILL)
    visitor.expect_text("The process that ran this step was stopped")

    rank_with_seed(visitor, FAILING_SEED)
    visitor.expect_text("an internal error (RuntimeError)")
    assert "RuntimeError" in log.read_text()
    assert "P0-0000" not in log.read_text() + visitor.get_text()
    rank_with_seed(visitor, UNRENDERABLE_SEED)
    visitor.expect_text("an internal error (AttributeError)")
    visitor.is_error_expected = True
    rank_with_seed(visitor, 1)
    visitor.expect_text("the variables that matter most")


def test_second_visitor_sees_queue_position(visitor, open_browser, make_cohort, write_csv):
    path = write_csv(make_cohort())
    visitor.rank_files(path)
    rank_with_seed(visitor, ENDLESS_SEED)
    visitor.expect_text("without end")
    second = open_browser()
    second.upload_files(path)
    second.open_page("Ranking")
    second.click_button("Rank", wait=False)
    second.expect_text("number 1 in the queue")
    visitor.click_button("Cancel")
    second.expect_text("the variables that matter most")
    forget_data(second)


def test_forget_releases_data_jobs_and_downloads(
    visitor, open_browser, server, make_cohort, write_csv
):
    visitor.rank_files(write_csv(make_cohort()))
    with visitor.page.expect_download() as download:
        visitor.click_button("CSV")
    url = download.value.url
    rank_with_seed(visitor, ENDLESS_SEED)
    visitor.expect_text("without end")
    assert visitor.context.request.get(url).status == 200
    assert open_browser().context.request.get(url).status == 404
    state = server.read_probe()
    assert state["data_object_count"] > 0

    forget_data(visitor)
    visitor.expect_text("have been removed from the server")
    assert visitor.context.request.get(url).status == 404
    wait_until(server, running_count=0, data_object_count=0)
    visitor.page.wait_for_timeout(3000)
    assert server.read_probe()["worker_ids"] != state["worker_ids"]
