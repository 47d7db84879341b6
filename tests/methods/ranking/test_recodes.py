import numpy as np
import pandas as pd
import pytest

import msvi_core as msvi
from msvi_core.methods.ranking.preparation import prepare_tasks
from tests.cohorts import simulate_death_cohort, simulate_normal_variables


def find_recodes(table, **settings):
    cohort = simulate_death_cohort(table, lambda x: 0)
    [task] = prepare_tasks(cohort, msvi.Settings(**settings)).tasks.values()
    return {name: reason.kept_variable for name, reason in task.left_out.items()}


@pytest.fixture(scope="module")
def table():
    unit = np.random.default_rng(0).choice(list("ABCD"), 800)
    return simulate_normal_variables(800, 3).assign(unit=unit)


RECODES = {
    "threshold": ("x0", lambda x: x["x0"] > 0.5),
    "rare threshold": ("x0", lambda x: x["x0"] > 2),
    "normal range": ("x0", lambda x: x["x0"].abs() > 1),
    "classes": ("x0", lambda x: pd.cut(x["x0"], [-9, -1, 0, 1, 9], labels=list("dbca"))),
    "other unit": ("x0", lambda x: (88.4 * x["x0"]).round()),
    "decreasing": ("x0", lambda x: np.exp(-x["x0"])),
    "merged levels": ("unit", lambda x: x["unit"].isin(["A", "C"])),
    "mistyped unit": ("x0", lambda x: (50 * x["x0"]).round().mask(x.index == 7, 120)),
    "mistyped twice": ("x0", lambda x: (x["x0"] > 0) ^ x.index.isin([3, 4])),
    "partly missing": ("x0", lambda x: (1.0 * (x["x0"] > 0)).mask(x.index % 2 == 0)),
}


@pytest.mark.parametrize("kind", RECODES)
def test_recode_left_out_in_any_column_order(table, kind):
    source, recode = RECODES[kind]
    extended = table.assign(derived=recode(table))
    assert find_recodes(extended) == find_recodes(extended.iloc[:, ::-1]) == {"derived": source}


@pytest.mark.parametrize(
    "derive",
    [
        lambda x: x["x0"] + 0.05 * x["x1"],
        lambda x: x["x0"] + 0.2 * x["x1"] > 0,
        lambda x: (4 * (x["x0"] + 0.2 * x["x1"])).round(),
        lambda x: x["x0"] == x["x0"].max(),
    ],
)
def test_correlated_variable_is_no_recode(table, derive):
    assert find_recodes(table.assign(derived=derive(table))) == {}


@pytest.mark.parametrize("lowest", [75, 90])
def test_numerator_is_no_recode_of_a_ratio(lowest):
    """With a few denominators, the ratio determines the numerator, but by a sawtooth."""
    rng = np.random.default_rng(0)
    spo2 = rng.integers(lowest, 101, 5000)
    fio2 = rng.choice([0.21, 0.3, 0.45], 5000, p=[0.96, 0.02, 0.02])
    assert find_recodes(pd.DataFrame({"spo2": spo2, "ratio": (spo2 / fio2).round()})) == {}


def test_recode_kept_where_source_is_often_missing(table):
    extended = table.assign(high=table["x0"] > 0, x0=table["x0"].mask(table.index % 2 == 0))
    assert find_recodes(extended) == {}


def test_confounder_is_never_dropped_for_another_variable(table):
    extended = table.assign(high=table["x0"] > 0, doubled=2 * table["x1"])
    assert find_recodes(extended, adjust_for=["high", "doubled"]) == {"x1": "doubled"}


def test_effect_clear_beside_recode_and_groups_remain(table):
    extended = table.assign(high=table["x0"] > 0.5, constant=1.0)
    cohort = simulate_death_cohort(extended, lambda x: 0.9 * (x["x0"] > 0.5))
    groups = {"flags": ["high"], "unranked": ["constant"], "x0": ["x1", "x2"]}
    result = msvi.analyse(cohort, msvi.Settings(groups=groups))
    assert result.importance.query("evidence == 'clear'")["variable"].tolist() == ["x0"]
    assert "recode of x0" in result.left_out.set_index("variable").loc["high", "reason"]
    named = result.groups.set_index("group")
    assert named["variables"].to_dict() == {"flags": ("x0",), "x0": ("x1", "x2"), "unranked": ()}
    assert named["importance"].isna().to_dict() == {"flags": False, "x0": False, "unranked": True}
