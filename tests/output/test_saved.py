import json
from pathlib import Path

import pytest

import msvi_core as msvi
from msvi_core.output.saved import FORMAT, SavedAnalysis, Upload
from msvi_core.pipeline import InputFile
from msvi_core.samples import EXAMPLE


def read_saved_text(format_version):
    return Path(__file__).with_name(f"analysis_format_{format_version}.json").read_bytes()


@pytest.mark.parametrize("format_version", range(1, FORMAT + 1))
def test_every_format_version_opens(format_version):
    saved = SavedAnalysis.from_json(read_saved_text(format_version))
    assert saved.settings == msvi.Settings(learner="boosting", trees=50, seed=7)
    cohort = saved.cohort(Upload.open(EXAMPLE.path))
    assert cohort.stays["stop"].max() == 28
    assert cohort.variables["spo2"].isin([99]).sum() == 0
    assert SavedAnalysis.from_json(saved.to_json()) == saved


def test_format_1_keeps_every_choice_and_its_second_file():
    second = Upload(
        "labs.csv",
        b"key,marker\nnobody,1\n"
        + EXAMPLE.path.read_bytes().splitlines()[1].split(b",")[0]
        + b",7\n",
    )
    values = json.loads(read_saved_text(1)) | {"second_id": "key", "censoring_confirmed": True}
    values["second_file"] = {"name": "labs.csv", "sha256": second.sha256, "reading": {}}
    values["mapping"]["variables"].append("marker")
    saved = SavedAnalysis.from_json(json.dumps(values))
    assert saved.cohort(Upload.open(EXAMPLE.path), second).variables["marker"].iloc[0] == 7
    resaved = json.loads(saved.to_json())
    assert resaved["format"] == FORMAT
    for key in ("second_id", "censoring_confirmed", "versions", "tables_sha256"):
        assert resaved[key] == values[key]
    assert resaved["mapping"].items() >= values["mapping"].items()


def test_input_files_round_trip_in_order():
    readings = [{"sheet": "2024"}, {"role": "join"}, {"role": "variables", "join_id": "key"}]
    files = [
        InputFile(Upload(f"{index}.csv", bytes([index])), msvi.Reading(**reading))
        for index, reading in enumerate(readings)
    ]
    saved = SavedAnalysis.from_json(SavedAnalysis.from_inputs(files, EXAMPLE.mapping).to_json())
    assert saved.files == tuple(file.to_saved() for file in files)
    assert (saved.second_file.name, saved.second_id) == ("2.csv", "key")


def test_exported_analysis_round_trips_and_detects_other_results(analysis, exported_files):
    saved = SavedAnalysis.from_json(exported_files["analysis.json"])
    assert saved.replace(tables_sha256=None) == analysis.saved
    assert saved.reproduced_by(analysis.result)
    assert not saved.reproduced_by(msvi.analyse(analysis.cohort, msvi.Settings(seed=1)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"format": FORMAT + 1, "new": 1}), "Update msvi"),
        (b"\xff\x00{", "not JSON"),
        ("[]", "not a saved analysis"),
        (EXAMPLE.mapping.to_json(), "a saved mapping is another kind"),
        (json.dumps({"format": 1}), "mapping"),
    ],
    ids=["newer", "binary", "list", "mapping", "incomplete"],
)
def test_other_files_are_refused(text, message):
    with pytest.raises(msvi.DataError, match=message):
        SavedAnalysis.from_json(text)


def test_differences_name_other_data_and_versions():
    upload, other = Upload("a.csv", b"1"), Upload("b.csv", b"2")
    saved = SavedAnalysis(file=upload.saved(), mapping=EXAMPLE.mapping)
    assert saved.differences(Upload("renamed.csv", b"1")) == []
    assert "b.csv is not a file that was analysed" in saved.differences(other)[0]
    assert "b.csv is not a file that was analysed" in saved.differences(upload, other)[0]
    assert "saved with 0.0" in saved.replace(versions={"numpy": "0.0"}).differences(upload)[0]
    joined = saved.replace(second_file=other.saved())
    assert "had more files" in joined.differences(upload)[0]
    with pytest.raises(msvi.DataError, match=r"also used b\.csv"):
        joined.cohort(upload)
