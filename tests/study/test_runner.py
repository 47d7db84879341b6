import shutil
from pathlib import Path

import pandas as pd
import pytest

import msvi_core
from msvi_core import Cancelled, DataError, parallel
from msvi_core.study import (
    METHODS,
    Design,
    compute_mean_losses,
    compute_ranking_loss,
    loss_table,
    run_study,
)
from msvi_core.study.loss import compare_with_best_method
from msvi_core.study.runner import read_other_version_losses

SMALL_DESIGN = Design(
    patients=200, variables=4, replicates=3, methods=["boosting_martingale", "adaptive"]
)


@pytest.fixture(autouse=True)
def _one_worker():
    with parallel.use_workers(1):
        yield


@pytest.fixture(scope="module")
def serial_losses():
    with parallel.use_workers(1):
        return run_study(SMALL_DESIGN)


def cancel_at(limit):
    def report_progress(fraction, message):
        if fraction >= limit:
            raise Cancelled("limit reached")

    return report_progress


@pytest.mark.parametrize(
    ("importance", "loss"),
    [
        ([9, 5, 1], 0),
        ([5, 9, 1], 1),
        ([1, 5, 9], 1 + 3 + 2),
        ([4, 4, 4], 3),
        ([float("nan"), -1, -2], 1 + 3),
    ],
)
def test_ranking_loss_by_hand(importance, loss):
    assert compute_ranking_loss(importance, [-3, 2, 0]) == loss


def test_the_table_gives_means_with_monte_carlo_errors():
    rows = [(0, "adaptive", 0.5), (0, "cox", 1.0), (1, "cox", 3.0)]
    losses = pd.DataFrame(rows, columns=["replicate", "method", "loss"])
    losses = losses.assign(origin="Ward", target="ICU")
    assert compute_mean_losses(losses)["method"].tolist() == ["cox", "adaptive"]
    assert loss_table(losses).to_dict("records") == [
        {
            "Transition": "Ward → ICU",
            "Cox regression": "2.000 (1.000)",
            "Adaptive (default)": "0.500",
        }
    ]


def test_every_method_runs_and_those_on_the_martingale_find_a_strong_effect():
    losses = run_study(Design(patients=300, variables=3, replicates=1, ward_icu=[0, 0, 5]))
    assert losses["method"].value_counts().to_dict() == dict.fromkeys(METHODS, 3)
    actual = losses.query("target == 'ICU'").set_index("method")["loss"]
    assert actual[["boosting_martingale", "forest_martingale", "cox", "adaptive"]].eq(0).all()
    assert losses["loss"].notna().all()


def test_a_cohort_without_events_ties_every_variable():
    design = SMALL_DESIGN.replace(follow_up=1e-6, replicates=1, ward_icu=[1], methods=["cox"])
    first = run_study(design).iloc[0]
    assert first["events"] == 0
    assert first["loss"] == pytest.approx(3 / 2 / 12**0.5, rel=0.1)


def test_losses_do_not_depend_on_worker_count(serial_losses, monkeypatch):
    monkeypatch.setattr(parallel, "MIN_SECONDS_FOR_PROCESSES", 0)
    with parallel.use_workers(2):
        pd.testing.assert_frame_equal(run_study(SMALL_DESIGN), serial_losses, check_exact=True)


def test_dask_gives_same_losses(serial_losses):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        with parallel.use_workers(scheduler=cluster.scheduler_address):
            actual = run_study(SMALL_DESIGN)
        assert cluster.scheduler.n_tasks >= 6
    pd.testing.assert_frame_equal(actual, serial_losses, check_exact=True)


def test_watch_receives_first_result_immediately(serial_losses):
    seen = []
    with pytest.raises(Cancelled, match="limit"):
        run_study(SMALL_DESIGN, watch=seen.append, progress=cancel_at(0.1))
    pd.testing.assert_frame_equal(seen[0], serial_losses[:3])


def test_resume_after_truncated_line(serial_losses, tmp_path):
    with pytest.raises(Cancelled, match="limit"):
        run_study(SMALL_DESIGN, output_directory=tmp_path, progress=cancel_at(0.5))
    with (tmp_path / "study.jsonl").open("a") as file:
        file.write('{"replicate": 1, "met')
    fractions = []
    actual = run_study(
        SMALL_DESIGN, output_directory=tmp_path, progress=lambda done, _: fractions.append(done)
    )
    assert sorted(set(fractions)) == [3 / 6, 4 / 6, 5 / 6, 1]
    pd.testing.assert_frame_equal(actual, serial_losses, check_exact=True)
    fewer = run_study(SMALL_DESIGN.replace(replicates=1), output_directory=tmp_path)
    pd.testing.assert_frame_equal(fewer, serial_losses[:6], check_exact=True)


def test_format_1_still_opens_and_is_not_mixed_with_another_design(tmp_path):
    shutil.copy(Path(__file__).with_name("format_1.jsonl"), tmp_path / "study.jsonl")
    before = (tmp_path / "study.jsonl").read_bytes()
    design = Design(replicates=2, methods=["cox"])
    assert len(run_study(design, output_directory=tmp_path)) == 6
    with pytest.raises(DataError, match="patients was 1000, now 500"):
        run_study(design.replace(patients=500), output_directory=tmp_path)
    assert (tmp_path / "study.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    ("text", "message"), [('{"format_version": 99}\n', "newer msvi"), ("notes\n", "not a study")]
)
def test_invalid_checkpoint_is_rejected_and_kept(tmp_path, text, message):
    (tmp_path / "study.jsonl").write_text(text)
    with pytest.raises(DataError, match=message):
        run_study(SMALL_DESIGN, output_directory=tmp_path)
    assert (tmp_path / "study.jsonl").read_text() == text


def test_resume_under_new_version_keeps_old_results_and_never_averages_them(tmp_path, monkeypatch):
    monkeypatch.setattr(msvi_core, "__version__", "9.0.0")
    path = Path(shutil.copy(Path(__file__).with_name("format_1.jsonl"), tmp_path / "study.jsonl"))
    before = path.read_bytes()
    design = Design(replicates=2, methods=["cox"])
    old = run_study(design, output_directory=tmp_path)
    assert old["loss"][1] == 0.7368210117987373
    assert set(old["msvi_version"]) == {"0.1.0"}

    new = run_study(design.replace(replicates=3), output_directory=tmp_path)
    assert new["msvi_version"].tolist() == ["9.0.0"] * 9
    assert path.read_bytes().startswith(before)
    pd.testing.assert_frame_equal(read_other_version_losses(design, tmp_path), old)
    means = compute_mean_losses(pd.concat([old, new])).query("target == 'ICU'")
    assert dict(zip(means["label"], means["replicates"], strict=True)) == {
        "Cox regression, msvi 0.1.0": 2,
        "Cox regression": 3,
    }


def test_format_2_opens(tmp_path):
    shutil.copy(Path(__file__).with_name("format_2.jsonl"), tmp_path / "study.jsonl")
    losses = run_study(Design(replicates=3, methods=["cox"]), output_directory=tmp_path)
    assert losses["msvi_version"].tolist() == ["0.2.0"] * 9
    assert losses["events"][:3].tolist() == [487, 325, 241]


def test_comparison_with_best_method_is_paired():
    losses = {"cox": [1.0, 5.0, 9.0], "adaptive": [1.5, 5.6, 9.5], "forest_time": [3.0, 4.0, 9.0]}
    table = pd.DataFrame(losses).reset_index(names="replicate")
    comparison = compare_with_best_method(table.melt("replicate", None, "method", "loss"))
    assert comparison["method"].tolist() == ["cox", "forest_time", "adaptive"]
    assert comparison["is_worse"].tolist() == [False, False, True]
