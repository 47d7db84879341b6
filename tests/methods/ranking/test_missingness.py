import numpy as np

from msvi_core.methods.ranking.missingness import build_notes
from tests.cohorts import simulate_death_cohort, simulate_normal_variables


def test_notes_name_missing_hospital_and_fill_in_value():
    table = simulate_normal_variables(600, 5).assign(hospital=np.tile(list("ABC"), 200))
    table["smoker"] = table.index % 2 == 0
    table["x0"] = table["x0"].mask(table["hospital"] == "C")
    table["x1"] = table["x1"].mask(table.index < 150, 0.25)
    table["x2"] = table["x2"].clip(lower=-0.5)  # A limit of detection.
    table["x3"] = table["x3"].mask(table.index < 200)  # Missing in every hospital.
    table["x4"] = table["x4"].where(table["smoker"])  # Not applicable.
    notes = build_notes(simulate_death_cohort(table, lambda x: 0))
    assert notes.fillna("").to_numpy().tolist() == [
        ["x0", "missing_in_group", "hospital", "C", "", 200],
        ["x1", "fill_in_value", "", "", 0.25, 150],
    ]
