"""Selection of rows from the tables that start with the columns origin and target."""

from typing import Any

import pandas as pd

from msvi_core.data.cohort import Transition
from msvi_core.methods.ranking.evidence import SIGNAL
from msvi_core.result import Result, select_transition_rows


def list_transitions(table: pd.DataFrame) -> list[Transition]:
    """Return the distinct transitions of `table`, in order of first appearance."""
    return list(dict.fromkeys(map(Transition, table["origin"], table["target"])))


def select_supported_rows(table: pd.DataFrame, *evidence: str) -> pd.DataFrame:
    """Return the rows with one of the `evidence` labels, in transitions that have a signal."""
    is_selected = table["evidence"].isin(evidence)
    return table[is_selected & (table["verdict"] == SIGNAL) if "verdict" in table else is_selected]


def select_absorbed_rows(importance: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of variables that are clear alone and have no evidence once adjusted."""
    rows = select_supported_rows(importance, "none")
    return rows[rows["crude_evidence"] == "clear"]


def get_transition_summary(result: Result, transition: Transition) -> Any:
    """Return the row of `result.transitions` for `transition`, as a named tuple."""
    return next(select_transition_rows(result.transitions, transition).itertuples())
