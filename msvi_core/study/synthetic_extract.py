"""A synthetic hospital extract of three tables. sample_data/README.md lists its effects."""

import numpy as np
import pandas as pd

from msvi_core.study.simulator import Hazard, simulate_stays

_FIRST_DAY = pd.Timestamp("2024-01-01")
_TESTS = {
    # unit, median, standard deviation of the logarithm, ratio in ICU, decimals
    "Lactate": ("mmol/L", 1.5, 0.45, 1.5, 1),
    "Creatinine": ("mg/dL", 1.0, 0.4, 1.2, 2),
    "CRP": ("mg/L", 50, 0.8, 1.4, 0),
    "Platelets": ("10^9/L", 230, 0.3, 0.9, 0),
}
_ROUTINE_INTERVAL_DAYS = 3
_MAX_LEAD_DAYS = 1 / 24


def _count_doublings(variables: pd.DataFrame, test: str) -> pd.Series:
    return np.log2(variables[test] / _TESTS[test][1])


HAZARDS = (
    Hazard("Ward", "ICU", 0.035, lambda x: 0.8 * _count_doublings(x, "Lactate")),
    Hazard("Ward", "Death", 0.008, lambda x: 0.05 * (x["age"] - 65)),
    Hazard("Ward", "Discharge", 0.14, lambda x: -0.25 * _count_doublings(x, "CRP")),
    Hazard("ICU", "Ward", 0.16, lambda x: 0.0),
    Hazard(
        "ICU",
        "Death",
        0.045,
        lambda x: 0.9 * _count_doublings(x, "Creatinine") + 0.03 * (x["age"] - 65),
    ),
)


def simulate_extract(admission_count: int = 1200, seed: int = 2025) -> dict[str, pd.DataFrame]:
    """Simulate the tables of a hospital's extract.

    Parameters
    ----------
    admission_count : int
        The number of admissions.
    seed : int
        The seed of the random numbers.

    Returns
    -------
    dict of str to DataFrame
        "transfers" (a row per stay), "admissions" (a row each) and "labs" (a row per result).
    """
    rng = np.random.default_rng(seed)

    def draw_entry_results(entering: pd.DataFrame) -> pd.DataFrame:
        is_icu = (entering["state"] == "ICU").to_numpy()
        results = {
            test: np.round(median * ratio**is_icu * rng.lognormal(0, sigma, len(entering)), digits)
            for test, (_, median, sigma, ratio, digits) in _TESTS.items()
        }
        return entering.assign(**results)

    patients = pd.DataFrame(
        {
            "age": np.round(18 + 80 * rng.beta(3.5, 2.4, admission_count)).astype(int),
            "sex": rng.choice(["Female", "Male"], admission_count),
            "diabetes": rng.choice(["No", "Yes"], admission_count, p=[0.75, 0.25]),
        }
    )
    first_state = rng.choice(["Ward", "ICU"], admission_count, p=[0.88, 0.12])
    variables = patients.assign(**dict.fromkeys(_TESTS, np.nan))
    stays = simulate_stays(variables, HAZARDS, first_state, np.inf, rng, draw_entry_results)
    admission_days = np.sort(rng.uniform(1, 300, admission_count))
    ids = np.array([f"SYN-{number + 1:04}" for number in range(admission_count)])

    def to_timestamps(rows: pd.DataFrame, column: str) -> pd.Series:
        days = rows[column] + admission_days[rows["patient"]]
        return (_FIRST_DAY + pd.to_timedelta(days, unit="D")).dt.round("s")

    last_stays = stays.drop_duplicates("patient", keep="last").reset_index(drop=True)
    results = _simulate_results(stays, rng)
    return {
        "transfers": pd.DataFrame(
            {
                "admission_id": ids[stays["patient"]],
                "unit": stays["state"],
                "in_time": to_timestamps(stays, "start"),
                "out_time": to_timestamps(stays, "stop"),
            }
        ),
        "admissions": pd.DataFrame({"admission_id": ids})
        .join(patients)
        .assign(outcome=last_stays["next_state"]),
        "labs": pd.DataFrame(
            {
                "admission_id": ids[results["patient"]],
                "result_time": to_timestamps(results, "time"),
                "test": results["test"],
                "value": results["value"],
                "unit": results["test"].map(lambda test: _TESTS[test][0]),
            }
        ),
    }


def _simulate_results(stays: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Return each stay's results: one set just before it starts, then routine repeats."""
    lengths = stays["stop"] - stays["start"]
    previous_lengths = lengths.groupby(stays["patient"]).shift().fillna(np.inf)
    lead = np.minimum(_MAX_LEAD_DAYS, previous_lengths) * rng.uniform(0.1, 0.9, len(stays))
    repeat_counts = np.maximum(0, (lengths - _MAX_LEAD_DAYS) // _ROUTINE_INTERVAL_DAYS).astype(int)
    repeats = stays.loc[stays.index.repeat(repeat_counts)]
    elapsed = (repeats.groupby(level=0).cumcount() + 1) * _ROUTINE_INTERVAL_DAYS
    repeats = repeats.assign(time=repeats["start"] + elapsed)
    for test, (_, _, sigma, _, digits) in _TESTS.items():
        # Platelets have no effect, but fall before death: a later value would leak the outcome.
        is_falling = (repeats["next_state"] == "Death") & (test == "Platelets")
        drift = rng.lognormal(0, sigma / 2, len(repeats)) * np.where(is_falling, 0.5, 1)
        repeats[test] = np.round(repeats[test] * drift, digits)
    rows = pd.concat([stays.assign(time=stays["start"] - lead), repeats])
    results = rows.melt(["patient", "time"], list(_TESTS), "test")
    return results.sort_values(["patient", "time"], kind="stable", ignore_index=True)
