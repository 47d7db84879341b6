import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from msvi_core import Reading, Settings, WorkerError
from msvi_core.cli import main
from msvi_core.cli.options import get_option_name
from msvi_core.methods.risk import outcome_ranking
from msvi_core.output.exports import EXPORTS
from msvi_core.samples import EXAMPLE
from msvi_core.study import Design

MAIN = "import sys; from msvi_core.cli import main; sys.exit(main())"


@pytest.fixture
def patients(tmp_path, monkeypatch):
    """400 synthetic patients in ward.csv, one with a negative time, and their CRP in labs.csv."""
    monkeypatch.chdir(tmp_path)
    table = pd.read_csv(EXAMPLE.path, nrows=400)
    table.loc[0, "icu_day"] = -1
    laboratory = table[["patient_id", "crp"]].rename(columns={"patient_id": "key"})
    laboratory.to_csv("labs.csv", index=False)
    table = table.loc[:, :"sex"]
    table.to_csv("ward.csv", index=False)
    return table


@pytest.fixture
def run_msvi(capsys):
    """Run a command line in this process, and return its exit status and standard error."""

    def run_command(command):
        status = main(command.split())
        captured = capsys.readouterr()
        assert not captured.out
        return status, captured.err

    return run_command


def read_directory(path):
    return {file.name: file.read_bytes() for file in Path(path).iterdir()}


def read_saved_analysis(directory):
    return json.loads(Path(directory, "analysis.json").read_bytes())


def test_rank_prints_assumptions_and_replays_exactly(patients, run_msvi):
    status, output = run_msvi(
        "rank ward.csv --variables labs.csv --variables-id key --seed 3 --groups both=age,crp"
        " --missing age=59 --end-of-follow-up 28 --table1-group-by sex --table2-variables age"
        " --table2-increments age=10 --workers 1 --out first"
    )
    assert status == 0
    for phrase in ("assumed", "icu_day", "1 patient set aside (row 2)", "Patient-level"):
        assert phrase in output
    first = read_directory("first")
    assert set(first) == {*EXPORTS, "suggested-mapping.json"}
    assert set(pd.read_csv("first/importance.csv")["variable"]) == {"age", "sex", "crp"}
    saved = read_saved_analysis("first")
    assert saved["settings"]["groups"] == {"both": ["age", "crp"]}
    assert saved["file"]["reading"]["missing"] == {"age": ["59"]}
    assert saved["table2"]["increments"] == {"age": 10}
    assert b"patients, by sex" in first["report.html"]

    replay = "rank ward.csv --analysis first/analysis.json --out second"
    assert "--variables" in run_msvi(replay)[1]
    assert "the same as those that were saved" in run_msvi(f"{replay} --variables labs.csv")[1]
    second = read_directory("second")
    for name in EXPORTS.keys() - {"results.xlsx", "manuscript.docx"}:  # These hold timestamps.
        assert first[name] == second[name], name

    patients[:-20].to_csv("ward.csv", index=False)
    output = run_msvi(f"{replay} --variables labs.csv")[1]
    assert "The data differ" in output
    assert "differ from those that were saved" in output


def test_rank_validates_an_outcome_and_a_later_run_removes_its_files(patients, run_msvi):
    status, output = run_msvi("rank ward.csv --outcome Death --horizon 14 --score age --out out")
    assert status == 0
    assert "Death by day 14" in output
    assert read_saved_analysis("out")["risk"]["horizon"] == 14
    assert pd.read_csv("out/outcome_importance.csv")["variable"][0] == "age"
    sheets = pd.read_excel("out/results.xlsx", None)
    assert sheets["Outcome"]["Variable"][0] == "age"
    assert "AUC of age" in sheets["Validation"]

    assert run_msvi("rank ward.csv --adjust-for --out out")[0] == 0
    assert read_saved_analysis("out")["settings"]["adjust_for"] == []
    assert {"outcome_importance.csv", "risk_model.json"}.isdisjoint(read_directory("out"))


def test_rank_stacks_several_files(patients, run_msvi):
    patients[:150].to_csv("spring.csv", index=False)
    patients[150:].to_csv("autumn.csv", index=False)
    status, output = run_msvi("rank spring.csv autumn.csv --adjust-for sex --out out")
    assert status == 0
    assert "Of 400 patients, 399 were analysed" in output
    saved = read_saved_analysis("out")
    assert [saved["file"]["name"], saved["other_files"][0]["name"]] == ["spring.csv", "autumn.csv"]
    assert saved["settings"]["adjust_for"] == ["sex"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("rank absent.csv --out out", "absent.csv"),
        ("rank ward.csv --out labs.csv", "needs a writable directory"),
        ("rank problems.csv --out .", "would overwrite"),
        ("rank ward.csv --mapping labs.csv --out out", "not a saved mapping"),
        ("rank ward.csv --trees 50 --out out", "adaptive"),
        ("rank ward.csv --seed many --out out", "seed"),
        ("rank ward.csv --workers 0 --out out", "number of workers"),
        ("rank ward.csv --groups age --out out", "--groups takes a name"),
        ("rank ward.csv --types age=text --types age=number --out out", "Choose one"),
        ("rank ward.csv --variables labs.csv --missing crpp=9 --out out", 'nearest are "crp"'),
        ("rank ward.csv --table1-variables aeg --out out", "Table 1 names 'aeg'"),
        ("rank ward.csv --table2-variables aeg --out out", "aeg"),
        ("rank ward.csv --outcome Dead --out out", "--outcome must be one of Ward, ICU, Death"),
        ("rank labs.csv --out out", "--mapping"),
        ("study --patients 3 --out out", "patients"),
    ],
)
def test_invalid_input_gives_a_message_and_no_files(patients, run_msvi, command, message):
    status, output = run_msvi(command)
    assert status == 1
    assert message in output
    assert "Ranking" not in output
    assert not Path("out").exists()


def test_corrections_accumulate_and_reach_the_file_with_the_column(patients, run_msvi):
    def get_readings(options):
        assert run_msvi(f"rank ward.csv --variables labs.csv --out out {options}")[0] == 0
        saved = read_saved_analysis("out")
        return saved["file"]["reading"], saved["second_file"]["reading"]

    first, second = get_readings(
        "--variables-id key --missing age=50 --missing age=51 --missing CRP=999 --types age=number"
    )
    assert (first["missing"], second["missing"]) == ({"age": ["50", "51"]}, {"crp": ["999"]})
    first, second = get_readings(
        "--analysis out/analysis.json --missing sex=U --types sex=category"
    )
    assert first["missing"] == {"age": ["50", "51"], "sex": ["U"]}
    assert first["types"] == {"age": "number", "sex": "category"}
    assert second["missing"] == {"crp": ["999"]}


def test_worker_error_gives_a_message(patients, run_msvi, monkeypatch):
    def raise_worker_error(*arguments):
        raise WorkerError("A worker process ended unexpectedly.")

    monkeypatch.setattr("msvi_core.cli.rank.run_command", raise_worker_error)
    assert run_msvi("rank ward.csv --out out") == (
        1,
        "msvi: A worker process ended unexpectedly.\n",
    )


def test_ambiguity_names_its_option(patients, run_msvi):
    pd.concat([patients, patients[:3]]).to_csv("ward.csv", index=False)
    mapping = EXAMPLE.mapping.replace(variables=["age"])
    Path("mapping.json").write_text(mapping.to_json(), encoding="utf-8")
    command = "rank ward.csv --mapping mapping.json --out out"
    assert "--drop-duplicates" in run_msvi(command)[1]
    assert run_msvi(f"{command} --drop-duplicates")[0] == 0


def test_interruption_while_replacing_outputs_keeps_earlier_results(
    patients, run_msvi, monkeypatch
):
    Path("out").mkdir()
    earlier = dict.fromkeys(EXPORTS, b"earlier")
    for name, data in earlier.items():
        Path("out", name).write_bytes(data)
    replaced_reports = []

    def replace_or_interrupt(source, destination):
        if source.parent.name == "new" and source.name == "results.xlsx":
            replaced_reports.append(Path("out/report.html").read_bytes())
            raise KeyboardInterrupt
        source.rename(destination)

    monkeypatch.setattr(Path, "replace", replace_or_interrupt)
    status, output = run_msvi("rank ward.csv --out out")
    assert (status, output.splitlines()[-1]) == (130, "msvi: Stopped.")
    assert b"<!doctype html>" in replaced_reports[0]
    assert read_directory("out") == earlier


def test_failed_run_still_clears_what_a_killed_run_left(patients, run_msvi):
    Path("out/.unfinished-abc").mkdir(parents=True)
    Path("out/.unfinished-abc/residuals.csv").write_bytes(b"patient")
    assert run_msvi("rank absent.csv --out out")[0] == 1
    assert read_directory("out") == {}


def test_study_writes_one_row_per_replicate_method_and_transition(patients, run_msvi):
    design = "--replicates 2 --patients 100 --methods cox adaptive --ward-icu 1 -1"
    status, output = run_msvi(f"study {design} --workers 1 --out out")
    assert status == 0
    assert "Cox regression" in output
    assert len(pd.read_csv("out/losses.csv")) == 2 * 2 * 3


@pytest.mark.parametrize(
    ("command", "schema"), [("rank", Settings), ("rank", Reading), ("study", Design)]
)
def test_every_schema_field_is_an_option(capsys, command, schema):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    help_text = capsys.readouterr().out
    assert all(get_option_name(name) in help_text for name in schema.model_fields)


def test_help_works_in_a_cp1252_console():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    output = subprocess.check_output([sys.executable, "-c", MAIN, "study", "-h"], env=environment)
    assert "Ward -> ICU" in " ".join(output.decode("cp1252").split())


def test_ctrl_c_during_imports_gives_no_traceback():
    interrupt_on_import = (
        # A shell's background job inherits SIGINT as ignored.
        "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler);"
        " sys.addaudithook(lambda event, args: event == 'import' and"
        f" args[0] == 'pandas' and signal.raise_signal({signal.SIGINT}));"
    )
    command = [sys.executable, "-c", interrupt_on_import + MAIN, "rank", "--help"]
    completed = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (completed.returncode, completed.stderr) == (130, "msvi: Stopped.\n")


def test_commands_do_not_import_slow_libraries_at_start_up():
    slow = "{'docx', 'lifelines', 'openpyxl', 'plotly', 'scipy.stats', 'sklearn', 'streamlit'}"
    code = f"import sys, msvi_core.cli.rank, msvi_core.cli.study; print({slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_blocking_question_stops_ranking_until_answered(patients, run_msvi):
    is_dead = patients["death"].isin([1, "yes", "Yes"])
    table = patients[["patient_id", "last_seen_day", "age"]].assign(died=1 + is_dead)
    table.to_csv("coded.csv", index=False)
    status, output = run_msvi("rank coded.csv --out out")
    assert status == 1
    assert "death_value:died=2" in output
    assert "--answer 'KEY=VALUE'" in output
    assert not Path("out").exists()

    assert run_msvi("rank coded.csv --answer death_value:died=2 --out out")[0] == 0
    assert list(pd.read_csv("out/transitions.csv")["events"]) == [is_dead.sum()]
    assert "Answer: " in Path("out/report.html").read_text(encoding="utf-8")


def test_open_questions_are_printed_last_and_in_the_report(patients, run_msvi):
    patients.loc[:19, "age"] = 999
    patients.to_csv("ward.csv", index=False)
    status, output = run_msvi("rank ward.csv --out out")
    assert status == 0
    assert "missing:age=" in output.partition("Written to")[2]
    assert "Open question: 999 in" in Path("out/report.html").read_text(encoding="utf-8")


def test_scheduler_gives_the_same_files(patients, run_msvi):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp://"}
    assert run_msvi("rank ward.csv --out local --workers 1")[0] == 0
    with distributed.LocalCluster(n_workers=1, processes=False, **options) as cluster:
        status, _ = run_msvi(f"rank ward.csv --out remote --scheduler {cluster.scheduler_address}")
    assert status == 0
    local, remote = read_directory("local"), read_directory("remote")
    for name in ("importance.csv", "outcome_importance.csv", "risk_model.json"):
        assert local[name] == remote[name]


def test_rank_says_why_default_risk_is_refused(patients, run_msvi, monkeypatch):
    monkeypatch.setattr(outcome_ranking, "MAX_MINUTES", 0)
    status, messages = run_msvi("rank ward.csv --out results --workers 1")
    assert status == 0
    assert "No risks were predicted. Ranking" in messages
