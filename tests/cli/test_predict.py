from io import StringIO
from pathlib import Path

import pandas as pd
import pytest

import msvi_core as msvi
from msvi_core.cli import main
from tests.methods.risk.known_models import build_exact_model, compute_true_probabilities


@pytest.fixture(autouse=True)
def _input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    msvi.save_risk_model(build_exact_model(), "model.json")
    Path("new.csv").write_text("mrn;A;b;c\n007;Yes;1;N\n=1+1;maybe;0;Y\n")
    Path("short.csv").write_text("mrn,a\n1,yes\n2,no\n")


def test_predict_writes_risk_of_each_row(capsys):
    arguments = "predict model.json new.csv --id mrn --horizon 28 --start-state ICU"
    assert main(arguments.split()) == 0
    output = capsys.readouterr()
    risks = pd.read_csv(StringIO(output.out), dtype={"id": str})
    expected = compute_true_probabilities({"a": 1, "b": 1, "c": 0}, 28, "ICU")["Death"]
    assert risks["risk"][0] == pytest.approx(expected, abs=0.002)
    assert risks["id"].tolist() == ["007", "'=1+1"]
    for phrase in ("notes on 1 row", "has not been checked", "For research only"):
        assert phrase in output.err


def test_predict_averages_over_absent_columns_only_if_allowed(capsys):
    assert main(["predict", "model.json", "short.csv", "--out", "risks.csv"]) == 1
    assert "no column for b and c" in capsys.readouterr().err
    assert main(["predict", "model.json", "short.csv", "--out", "risks.csv", "--allow-absent"]) == 0
    assert pd.read_csv("risks.csv")["missing_values"].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("new.csv new.csv", "not a saved risk model"),
        ("model.json new.csv --out new.csv", "would overwrite"),
        ("model.json new.csv --horizon 900", "longest follow-up"),
        ("model.json new.csv --outcome Dead", "Choose from"),
    ],
)
def test_predict_rejects_invalid_arguments(capsys, arguments, message):
    assert main(["predict", *arguments.split()]) == 1
    assert message in capsys.readouterr().err
