"""State probabilities at one time, as a table to read."""

import pandas as pd

from msvi_core.output.formatting import MISSING_MARK


def tabulate_probabilities_by_group(probabilities: pd.DataFrame) -> pd.DataFrame:
    """Return `state_probabilities` at one time with a row per group and a column per state."""
    rows = []
    table = probabilities if "group" in probabilities else probabilities.assign(group="All")
    for group, estimates in table.groupby("group", sort=False):
        cells = {"Patients": group, "Still followed": int(estimates["followed"].iloc[0])}
        for row in estimates.itertuples():
            text = f"{row.probability:.1%} ({100 * row.low:.1f} to {100 * row.high:.1f})"
            cells[f"In {row.state}"] = MISSING_MARK if pd.isna(row.probability) else text
        rows.append(cells)
    return pd.DataFrame(rows)
