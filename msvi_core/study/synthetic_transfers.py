"""A synthetic bed-transfer log. sample_data/README.md lists its effects."""

import numpy as np
import pandas as pd

from msvi_core.study.simulator import Hazard, simulate_stays

_OPENS, _EXPORTED = pd.Timestamp("2024-01-01"), pd.Timestamp("2024-10-01")


def _compute_age_decades(x: pd.DataFrame) -> pd.Series:
    return (x["age"] - 65) / 10


HAZARDS = (
    Hazard("Ward", "Ward", 0.12, lambda x: 0.0),  # a move between beds, with a new score
    Hazard("Ward", "ICU", 0.025, lambda x: 0.3 * (x["news2"] - 4) + 0.7 * (x["sepsis"] == "Yes")),
    Hazard(
        "Ward", "Death", 0.005, lambda x: 0.4 * _compute_age_decades(x) + 0.35 * (x["frailty"] - 4)
    ),
    Hazard("Ward", "Discharge", 0.12, lambda x: -0.15 * (x["news2"] + x["frailty"] - 8)),
    Hazard("ICU", "Ward", 0.17, lambda x: -0.12 * (x["news2"] - 8)),
    Hazard(
        "ICU", "Death", 0.035, lambda x: 0.25 * (x["news2"] - 8) + 0.3 * _compute_age_decades(x)
    ),
)


def simulate_transfer_log(patients: int = 1500, seed: int = 2024) -> pd.DataFrame:
    """Return one row per bed assignment, departure, or patient still present at the export."""
    rng = np.random.default_rng(seed)

    def score_on_arrival(entering: pd.DataFrame) -> pd.DataFrame:
        mean = 3.2 + 4.5 * (entering["state"] == "ICU") + 1.0 * (entering["sepsis"] == "Yes")
        return entering.assign(news2=rng.binomial(20, mean / 20))

    age = np.round(18 + 80 * rng.beta(3.5, 2.4, patients))
    variables = pd.DataFrame(
        {
            "news2": 0,
            "age": age,
            "sex": rng.choice(["Female", "Male"], patients),
            "frailty": np.clip(np.round(rng.normal(4 + (age - 65) / 20, 1.4)), 1, 9),
            "specialty": rng.choice(
                ["Medicine", "Surgery", "Oncology"], patients, p=[0.6, 0.3, 0.1]
            ),
            "sepsis": rng.choice(["No", "Yes"], patients, p=[0.8, 0.2]),
            "diabetes": rng.choice(["No", "Yes"], patients, p=[0.75, 0.25]),
            "bmi": np.round(27 * np.exp(rng.normal(0, 0.17, patients)), 1),
        }
    )
    variables["bmi"] = variables["bmi"].mask(rng.random(patients) < 0.1)
    days_open = (_EXPORTED - _OPENS).days
    admitted = np.sort(rng.uniform(0, days_open - 1, patients))
    first_state = rng.choice(["Ward", "ICU"], patients, p=[0.88, 0.12])
    stays = simulate_stays(
        variables, HAZARDS, first_state, days_open - admitted, rng, score_on_arrival
    )

    last = stays.drop_duplicates("patient", keep="last")
    ends = last.assign(
        state=last["next_state"].fillna(last["state"]), start=last["stop"], news2=np.nan
    )
    rows = pd.concat([stays, ends], ignore_index=True)
    day = rows["start"] + admitted[rows["patient"]]
    log = pd.DataFrame(
        {
            "patient_id": rows["patient"].map(lambda number: f"SYN-{number + 1:04}"),
            "timestamp": (_OPENS + pd.to_timedelta(day, unit="D")).dt.round("s"),
            "location": rows["state"],
        }
    )
    return log.join(rows[list(variables)]).sort_values(
        "timestamp", kind="stable", ignore_index=True
    )
