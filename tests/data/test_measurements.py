"""Timed measurements as variables: never a later value."""

import pickle

import numpy as np
import pandas as pd
import pytest

import msvi_core as msvi
from msvi_core.data import limits
from tests.data.helpers import EVENTS, STAYS, format_paths, get_exclusions, make_cohort
from tests.data.readers.builders import write_files

NAN = np.nan
MOVES = """id,unit,at
    a,Ward,2024-01-01T12:00 a,ICU,2024-01-03T12:00 a,Died,2024-01-06T12:00
    b,Ward,2024-02-01T12:00 b,Home,2024-02-02T00:00"""
LABS = """id,time,test,value
    a,2024-01-05T12:00,lactate,9 a,2024-01-01T11:00,lactate,1 a,2024-01-02T06:00,lactate,2
    a,2024-01-03T12:00,lactate,3 a,2024-01-06T12:00,lactate,20 b,2024-02-01T18:00,lactate,4"""


def read_extract(directory, moves=MOVES, labs=LABS, **others):
    return msvi.read_tables(write_files(directory, labs=labs, moves=moves, **others))


def assert_pieces(cohort, expected, name="lactate"):
    actual = np.column_stack([cohort.pieces.start, cohort.pieces.stop, cohort.variables[name]])
    np.testing.assert_allclose(actual, expected)


def build_lactate_cohort(table, **keys):
    return make_cohort(table, EVENTS | {"variables": ["lactate"]}, **keys)


def test_entry_uses_last_value_known_on_entering_each_state(tmp_path):
    cohort = build_lactate_cohort(read_extract(tmp_path))
    assert_pieces(cohort, [[0, 2, 1], [2, 5, 3], [0, 0.5, NAN]])


def test_changing_splits_stays_at_each_new_value(tmp_path):
    cohort = build_lactate_cohort(read_extract(tmp_path), measurement_timing="changing")
    expected = [[0, 0.75, 1], [0.75, 2, 2], [2, 4, 3], [4, 5, 9], [0, 0.25, NAN], [0.25, 0.5, 4]]
    assert_pieces(cohort, expected)
    assert cohort.pieces.stay.tolist() == [0, 0, 1, 1, 2, 2]


def test_window_moves_start_of_follow_up(tmp_path):
    cohort = build_lactate_cohort(read_extract(tmp_path), measurement_window_hours=24)
    assert format_paths(cohort) == {"a": "Ward 1 ICU 2 Died 5"}
    assert_pieces(cohort, [[1, 2, 2], [2, 5, 3]])
    assert list(get_exclusions(cohort)) == ["b"]


def test_result_counts_from_the_time_it_was_stored(tmp_path):
    labs = """id,charttime,storetime,itemid,valuenum,valueuom
        a,2024-01-01T09:00,2024-01-01T10:00,50813,1,mmol/L
        a,2024-01-01T11:00,2024-01-01T13:00,50813,2,mmol/L"""
    table = read_extract(tmp_path, labs=labs, items="itemid,label 50813,lactate 50912,creatinine")
    cohort = build_lactate_cohort(table)
    assert_pieces(cohort, [[0, 2, 1], [2, 5, 2], [0, 0.5, NAN]])
    assert cohort.labels["lactate"].unit == "mmol/L"


def test_date_without_time_counts_from_end_of_day(tmp_path):
    labs = "id,date,test,value a,2024-01-01,lactate,1 a,2024-01-03,lactate,5"
    cohort = build_lactate_cohort(read_extract(tmp_path, labs=labs))
    assert_pieces(cohort, [[0, 2, NAN], [2, 5, 1], [0, 0.5, NAN]])


@pytest.mark.parametrize("date", ["2024-01-01", "2024-01-01T00:00", "workbook"])
def test_date_among_timestamps_counts_from_end_of_day(date, tmp_path):
    labs = f"id,time,test,value a,{date},lactate,200 a,2024-01-02T18:00,lactate,90"
    files = write_files(tmp_path, labs=labs.replace("workbook", "2024-01-01"), moves=MOVES)
    if date == "workbook":
        frame = msvi.read_table(files[0])
        frame.to_excel(tmp_path / "labs.xlsx", index=False)
        files = [tmp_path / "labs.xlsx", files[1]]
    cohort = build_lactate_cohort(msvi.read_tables(files), measurement_timing="changing")
    expected = [[0, 0.5, NAN], [0.5, 1.25, 200], [1.25, 2, 90], [2, 5, 90], [0, 0.5, NAN]]
    assert_pieces(cohort, expected)
    assert "measurement_date_only" in cohort.problems.code.tolist()


def test_midnight_result_does_not_replace_later_result_of_its_day(tmp_path):
    labs = "id,time,test,value a,2024-01-02T00:00,lactate,1 a,2024-01-02T18:00,lactate,5"
    cohort = build_lactate_cohort(read_extract(tmp_path, labs=labs))
    assert_pieces(cohort, [[0, 2, NAN], [2, 5, 5], [0, 0.5, NAN]])


def test_only_first_result_of_day_is_baseline_without_times_of_day(tmp_path):
    moves = "id,unit,at a,Ward,2024-01-01 a,ICU,2024-01-02 a,Died,2024-01-04"
    labs = "id,date,test,value a,2024-01-01,lactate,9 a,2024-01-01,lactate,200"
    cohort = build_lactate_cohort(read_extract(tmp_path, moves, labs))
    assert_pieces(cohort, [[0, 1, 9], [1, 3, 200]])
    assert cohort.problems.code.tolist() == ["measurement_same_day"]


@pytest.mark.parametrize("day", ["2024-01-0{}", "{}"])
@pytest.mark.parametrize("step", [1, -1])
def test_baseline_is_earliest_result_of_day_in_either_file_order(day, step, tmp_path):
    first, second, third = map(day.format, "123")
    moves = f"id,unit,at a,Ward,{first} a,ICU,{second} a,Died,{third}"
    rows = [f"a,{first},lactate,9", f"a,{first},lactate,200", f"a,{third},lactate,50"]
    labs = " ".join(["id,day,test,value", *rows[::step]])
    cohort = build_lactate_cohort(read_extract(tmp_path, moves, labs))
    assert cohort.variables.lactate.tolist() == [9, 200]
    assert cohort.problems.code.tolist() == ["measurement_same_day"]


@pytest.mark.parametrize(
    ("time_name", "times"),
    [
        ("at", (0, 2.5, 5)),
        ("hours", (0, 60, 120)),
        ("at", ("2024-01-01T08:00", "2024-01-03T20:00", "2024-01-06T08:00")),
    ],
)
def test_day_number_counts_from_end_of_day_beside_times_of_day(time_name, times, tmp_path):
    moves = "id,unit,{} a,Ward,{} a,ICU,{} a,Died,{}".format(time_name, *times)
    labs = "id,days,test,value a,0,lactate,3 a,2,lactate,7"
    cohort = build_lactate_cohort(read_extract(tmp_path, moves, labs), time=time_name)
    np.testing.assert_array_equal(cohort.variables.lactate, [NAN, 3])
    assert "measurement_date_only" in cohort.problems.code.tolist()


def test_whole_number_among_fractional_days_is_exact(tmp_path):
    moves = "id,unit,at a,Ward,0 a,ICU,2.5 a,Died,5"
    labs = "id,day,test,value a,0,lactate,3 a,2,lactate,7 a,0.5,ph,7.1"
    assert_pieces(
        build_lactate_cohort(read_extract(tmp_path, moves, labs)), [[0, 2.5, 3], [2.5, 5, 7]]
    )


@pytest.mark.parametrize(
    ("header", "later_date", "expected"),
    [
        ("sample_time,report_date", "04", NAN),
        ("sample_time,lab_date", "05", NAN),
        ("result_time,sample_date", "04", 3),
        ("result_datetime,result_date", "04", 3),
        ("measurement_datetime,measurement_date", "04", 3),
    ],
)
def test_report_date_defers_timed_sample_of_its_day(header, later_date, expected, tmp_path):
    labs = f"""id,{header},test,value a,2024-01-01T11:00,2024-01-01,lactate,3
        a,2024-01-04T11:00,2024-01-{later_date},lactate,7"""
    cohort = build_lactate_cohort(read_extract(tmp_path, labs=labs))
    np.testing.assert_array_equal(cohort.variables.lactate, [expected, 3, NAN])


@pytest.mark.parametrize("reported", ["2024-01-01", "2024-01-02", "2024-01-02T09:00"])
@pytest.mark.parametrize("step", [1, -1])
def test_latest_sample_counts_among_results_reported_together(reported, step, tmp_path):
    rows = [f"a,2024-01-01T{hour}:00,{reported},lactate,{hour}" for hour in (13, 18)]
    labs = " ".join(["id,sample_time,reported,test,value", *rows[::step]])
    cohort = build_lactate_cohort(read_extract(tmp_path, labs=labs))
    np.testing.assert_array_equal(cohort.variables.lactate, [NAN, 18, NAN])


def test_serial_dates_are_times(tmp_path):
    labs = "id,result_time,test,value a,45292.25,lactate,1 a,45292.75,lactate,5"
    cohort = build_lactate_cohort(read_extract(tmp_path, labs=labs))
    assert_pieces(cohort, [[0, 2, 1], [2, 5, 5], [0, 0.5, NAN]])


def test_time_zones_are_compared_in_utc(tmp_path):
    moves = "id,unit,at a,Ward,2024-01-01T12:00+02:00 a,Died,2024-01-02T12:00+02:00"
    labs = "id,time,test,value a,2024-01-01T09:30Z,lactate,1 a,2024-01-01T11:00Z,lactate,5"
    assert_pieces(build_lactate_cohort(read_extract(tmp_path, moves, labs)), [[0, 1, 1]])


@pytest.mark.parametrize(("time_name", "scale"), [("at", 1), ("hours", 24)])
def test_elapsed_times_are_converted_to_one_unit(time_name, scale, tmp_path):
    moves = f"id,unit,{time_name} a,Ward,0 a,ICU,{2 * scale} a,Died,{5 * scale}"
    labs = "id,hours_since_admission,test,value a,0,lactate,1 a,47,lactate,2 a,49,lactate,7"
    cohort = build_lactate_cohort(read_extract(tmp_path, moves, labs), time=time_name)
    assert cohort.variables.lactate.tolist() == [1, 2]


def test_offsets_count_from_each_rows_own_origin(tmp_path):
    # In ICU on days 1 to 2 and 3 to 4; each row's minutes count from its own entry.
    moves = """id,stay_id,admit_offset,out_offset,end_offset,status
        a,1,-1440,1440,5760,Died a,2,-4320,1440,2880,Died"""
    labs = """stay_id,result_offset,test,value
        1,-10,lactate,1 1,10,lactate,2 2,-10,lactate,3 2,10,lactate,4"""
    keys = {"layout": "stays", "id": "id", "origin": "admit_offset", "stop": "out_offset"}
    keys |= {"end": "end_offset", "outcome": "status", "gap_state": "Ward", "time_unit": "minutes"}
    table = read_extract(tmp_path, moves, labs)
    cohort = make_cohort(table, keys, convert_to_days=True, variables=["lactate"])
    assert_pieces(cohort, [[0, 1, NAN], [1, 2, 1], [2, 3, 2], [3, 4, 3], [4, 5, 4]])


def test_incompatible_time_scales_raise(tmp_path):
    with pytest.raises(msvi.DataError, match="mapped times are numbers"):
        build_lactate_cohort(read_extract(tmp_path, "id,unit,at a,Ward,0 a,Died,3"))
    labs = "id,time,test,value a,0,lactate,1 a,5,lactate,2"
    with pytest.raises(msvi.DataError, match="no stated unit"):
        build_lactate_cohort(read_extract(tmp_path, labs=labs))


@pytest.mark.parametrize("header", ["id,drawn,what,amount", "id,drawn,lactate,ph"])
def test_unfamiliar_long_and_wide_tables_are_detected(header, tmp_path):
    cells = ("lactate,1.5", "lactate,2.5") if "what" in header else ("1.5,7.4", "2.5,7.3")
    labs = f"{header} a,2024-01-01T10:00,{cells[0]} a,2024-01-02T10:00,{cells[1]}"
    cohort = build_lactate_cohort(read_extract(tmp_path, labs=labs))
    np.testing.assert_array_equal(cohort.variables.lactate, [1.5, 2.5, NAN])


def test_each_unit_is_its_own_variable_and_words_are_levels(tmp_path):
    labs = """id,time,test,value,units
        a,2024-01-01T10:00,cr,1.1,mg/dL b,2024-02-01T10:00,cr,97,umol/L
        a,2024-01-01T10:00,pcr,positive, b,2024-02-01T10:00,pcr,negative,"""
    names = ["cr (mg/dL)", "cr (umol/L)", "pcr"]
    variables = make_cohort(read_extract(tmp_path, labs=labs), EVENTS, variables=names).variables
    np.testing.assert_array_equal(variables[names[:2]], [[1.1, NAN], [1.1, NAN], [NAN, 97]])
    assert variables.pcr.tolist() == ["positive", "positive", "negative"]


def test_missing_code_raises_until_listed_and_then_keeps_earlier_value(tmp_path):
    table = read_extract(tmp_path, labs=LABS.replace("lactate,3", "lactate,999"))
    with pytest.raises(msvi.NeedsChoice, match="holds 999 in 1 row"):
        build_lactate_cohort(table)
    cohort = build_lactate_cohort(table, missing={"lactate": ["999"]})
    np.testing.assert_array_equal(cohort.variables.lactate, [1, 2, NAN])


def test_measurements_survive_pandas_operations(tmp_path):
    table = pickle.loads(pickle.dumps(read_extract(tmp_path)))
    other = read_extract(tmp_path, MOVES.replace(" a,", " c,"), LABS.replace(" a,", " c,"))
    table = pd.concat([table, other[other.id == "c"]]).sample(frac=1, random_state=0)
    table = table.merge(pd.DataFrame({"id": ["a", "b", "c"], "age": 50}), on="id")
    np.testing.assert_array_equal(build_lactate_cohort(table).variables.lactate, [1, 3, NAN, 1, 3])


def test_too_many_intervals_raise(tmp_path, monkeypatch):
    hourly = [
        f"a,2024-01-0{day}T{hour}:00,lactate,{hour}" for day in "24" for hour in range(10, 24)
    ]
    table = read_extract(tmp_path, labs=" ".join([LABS, *hourly]))
    monkeypatch.setattr(limits, "MAX_CELLS", table.size)
    with pytest.raises(msvi.DataError, match="34 intervals"):
        build_lactate_cohort(table, measurement_timing="changing")


@pytest.mark.parametrize("timing", ["entry", "changing"])
def test_values_agree_with_merge_asof(timing):
    rng = np.random.default_rng(0)
    stays = pd.DataFrame({"id": np.repeat(np.arange(60), 2), "unit": ["Ward", "ICU"] * 60})
    lengths = pd.Series(rng.integers(1, 6, 120))
    stays["out"] = lengths.groupby(stays.id).cumsum()
    stays["in"], stays["next"] = stays.out - lengths, ["ICU", "Died"] * 60
    labs = pd.DataFrame({"id": rng.integers(0, 60, 900), "day": rng.integers(-2, 24, 900) / 2})
    labs = labs.assign(test=rng.choice(["p", "q"], 900), value=rng.integers(2, 7, 900))
    table = msvi.read_tables([stays, labs.set_index("id")])
    cohort = make_cohort(
        table, STAYS, next_state="next", variables=["p", "q"], measurement_timing=timing
    )
    pieces = cohort.pieces.assign(
        id=cohort.stays.patient.astype(int)[cohort.pieces.stay].to_numpy()
    )
    assert (pieces.stop - pieces.start).sum() == lengths.sum()
    # Under "changing", a piece's value must also be the last one known just before it stops.
    for times in [pieces.start, pieces.stop - 0.01][: 1 + (timing == "changing")]:
        queries = pieces.assign(day=times).sort_values("day")
        for test, results in labs.sort_values("day", kind="stable").groupby("test"):
            expected = pd.merge_asof(queries, results, on="day", by="id").value
            np.testing.assert_array_equal(cohort.variables[test][queries.index], expected)
