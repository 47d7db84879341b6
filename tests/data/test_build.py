"""What holds for any cohort, tried on seeded random ones."""

import numpy as np
import pandas as pd
import pytest

import msvi_core as msvi
from tests.data.helpers import (
    EVENTS,
    PATIENTS,
    STAYS,
    get_exclusions,
    make_cohort,
)

STATES = [
    {"name": "ICU", "time": "icu_in", "until": "icu_out"},
    {"name": "Died", "time": "Died", "final": True},
    {"name": "Home", "time": "Home", "final": True},
]
LAYOUTS = {
    "patients": PATIENTS | {"states": STATES, "last_seen": "seen"},
    "stays": STAYS | {"next_state": "then"},
    "events": EVENTS,
}
VARIABLES = {"variables": ["age", "sex"]}


def generate_layouts(rng, shortest):
    """One cohort in each layout. With `shortest` 0, moves fall on the same day."""
    rows = {layout: [] for layout in LAYOUTS}
    for patient in range(60):
        baseline = {
            "id": f"p{patient}",
            "age": rng.integers(20, 90),
            "sex": rng.choice(["F", "M", None]),
        }
        units = ["Ward", "ICU", "Ward"][rng.integers(2) :][: rng.integers(1, 4)]
        ending = rng.choice(["Died", "Home", None])
        lengths = rng.integers(shortest, 5, len(units))
        lengths[0] += 1
        if units[-1] == "Ward":
            lengths[-1] += 1  # One row cannot tell a return for no time from no return.
        times = np.cumsum([0, *lengths])
        wide = {ending or "seen": times[-1]}
        for unit, start, stop, then in zip(
            units, times, times[1:], [*units[1:], ending], strict=False
        ):
            rows["stays"].append(baseline | {"unit": unit, "in": start, "out": stop, "then": then})
            rows["events"] += [
                baseline | {"unit": unit, "at": t} for t in (start, *range(start + 1, stop, 2))
            ]
            if unit == "ICU":
                wide |= {"icu_in": start, "icu_out": stop if then == "Ward" else None}
        rows["events"].append(baseline | {"unit": ending or units[-1], "at": times[-1]})
        rows["patients"].append(baseline | wide)
    return {layout: pd.DataFrame(records) for layout, records in rows.items()}


def assert_cohorts_equal(one, other):
    for part in ("stays", "pieces", "variables"):
        pd.testing.assert_frame_equal(
            getattr(one, part), getattr(other, part), check_categorical=False
        )
    assert set(one.transitions) == set(other.transitions)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("end", [None, 5])
def test_three_layouts_give_the_same_cohort(seed, end):
    tables = generate_layouts(np.random.default_rng(seed), shortest=0)
    first, *others = (
        make_cohort(tables[name], keys | VARIABLES, end_of_follow_up=end)
        for name, keys in LAYOUTS.items()
    )
    assert first.patient_count == 60
    for other in others:
        assert_cohorts_equal(first, other)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_row_order_dtypes_and_dates_change_nothing(seed, layout):
    rng = np.random.default_rng(seed)
    rows = generate_layouts(rng, shortest=int(layout == "events"))[layout]
    keys = LAYOUTS[layout] | VARIABLES
    expected = make_cohort(rows, keys)
    shuffled = rows.sample(frac=1, random_state=seed)
    for same in (
        shuffled,
        shuffled.fillna({"sex": ""}).astype(str),
        shuffled.astype("category"),
        shuffled.convert_dtypes(),
        shuffled.convert_dtypes(dtype_backend="pyarrow"),
        shuffled.astype(object).set_index("id"),
        shuffled.rename(columns=str.upper),
    ):
        assert_cohorts_equal(expected, make_cohort(same, keys))

    admitted = pd.Timestamp("2020-02-20 07:30") + pd.to_timedelta(rows.id.str[1:].astype(int), "D")
    times = [name for name in rows.select_dtypes("number") if name != "age"]
    dated = rows.assign(
        **{n: admitted + pd.to_timedelta(rows[n], "D") for n in times}, start=admitted
    )
    keys |= {"start": "start"} if layout == "patients" else {}
    assert_cohorts_equal(expected, make_cohort(dated, keys))
    text = dated.to_csv(index=False, sep=";", date_format="%d.%m.%Y %H:%M")
    assert_cohorts_equal(expected, make_cohort(msvi.read_table(text.encode()), keys))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_corrupted_table_accounts_for_every_patient(seed, layout):
    rng = np.random.default_rng(seed)
    rows = generate_layouts(rng, shortest=0)[layout].astype(object)
    for _ in range(20):
        column = rng.choice(rows.columns[1:])
        donor = rows[column].iloc[rng.integers(len(rows))]
        rows.loc[rng.integers(len(rows)), column] = [None, donor, donor, -1, "oops"][
            rng.integers(5)
        ]
    cohort = make_cohort(rows, LAYOUTS[layout] | VARIABLES, missing={"age": [-1]})
    stays, excluded = cohort.stays, get_exclusions(cohort)
    assert sorted([*stays.patient.unique(), *excluded]) == sorted(rows.id.unique())
    assert (cohort.patients_in_file, cohort.excluded_count) == (60, len(excluded))
    assert (stays.start <= stays.stop).all()
    follows = stays.patient == stays.patient.shift()
    assert (stays.start == stays.stop.shift())[follows].all()
    assert (stays.state == stays.next_state.shift())[follows].all()
    assert not stays.state.isin(cohort.final_states).any()
    spans = cohort.pieces.groupby("stay").agg(start=("start", "first"), stop=("stop", "last"))
    np.testing.assert_array_equal(spans, stays[["start", "stop"]])
