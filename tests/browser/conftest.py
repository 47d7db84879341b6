import os
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from tests.browser.driver import CHROMIUM_PATH, Visitor, launch_chromium, start_server


@pytest.fixture(scope="session", autouse=True)
def require_chromium():
    if CHROMIUM_PATH is None:
        if os.environ.get("CI"):
            pytest.fail("CI must run the browser tests: install chromium.")
        pytest.skip("The browser tests need chromium on the PATH.")


# Playwright keeps an event loop running while it is open, which must not reach other tests.
@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as running:
        yield running


@pytest.fixture(scope="session")
def server():
    with start_server() as running:
        yield running


@pytest.fixture
def open_browser(browser, server):
    """Opens another browser, and fails the test if it requests an external address."""
    visitors = []

    def open_visitor(path=""):
        visitors.append(Visitor(browser, server.url))
        return visitors[-1].visit_path(path)

    yield open_visitor
    for visitor in visitors:
        with closing(visitor.context):
            assert visitor.external_requests == []


@pytest.fixture
def visitor(open_browser):
    return open_browser()


@pytest.fixture
def write_csv(tmp_path):
    def write_table(table, name="cohort.csv", **options):
        table.to_csv(tmp_path / name, index=False, **options)
        return tmp_path / name

    return write_table


@pytest.fixture
def make_cohort():
    """Makes synthetic patients: age raises the rate of death, low oxygen that of ICU."""

    def make_table(patient_count=500, seed=0):
        rng = np.random.default_rng(seed)
        age, oxygen = rng.normal(size=(2, patient_count))
        rates = np.array([0.05 * np.exp(-oxygen), 0.04 * np.exp(age), np.full(patient_count, 0.08)])
        waiting_times = rng.exponential(1 / rates)
        first, day = waiting_times.argmin(axis=0), waiting_times.min(axis=0).round(1) + 0.1
        icu = first == 0
        died = np.where(icu, rng.random(patient_count) < 1 / (1 + np.exp(-1.5 * age)), first == 1)
        end = (day + icu * (1 + rng.exponential(8, patient_count))).round(1)
        return pd.DataFrame(
            {
                "patient_id": [f"P{seed}-{number:04}" for number in range(patient_count)],
                "icu_day": np.where(icu, day.round(1), np.nan),
                "death_day": np.where(died, end, np.nan),
                "discharge_day": np.where(died, np.nan, end),
                "age": (62 + 12 * age).round(),
                "oxygen": (90 + 3 * oxygen).round(1),
                "sex": rng.choice(["Female", "Male"], patient_count),
                "sodium": rng.normal(139, 4, patient_count).round(),
            }
        )

    return make_table
