"""What is predicted: a state by a horizon, and the paths that lead to it."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msvi_core.errors import DataError

OutcomeMeasure = Literal["risk", "time"]


@dataclass(frozen=True)
class Outcome:
    """Entering `state` by `horizon` (measure "risk"), or the time in it until then ("time")."""

    state: str
    horizon: float
    measure: OutcomeMeasure = "risk"

    def __post_init__(self) -> None:
        if not 0 < self.horizon < math.inf:
            raise DataError(f"The horizon must be a positive number; got {self.horizon}.")
        if self.measure not in ("risk", "time"):
            raise DataError(f"`measure` must be 'risk' or 'time'; got {self.measure!r}.")


class OutcomePath(NamedTuple):
    """One of the disjoint sets of paths whose probabilities add up to the outcome's.

    "direct" paths pass through no transient state but `state`, where most patients start. Any other
    path is counted "after" the least visited state on it; "other" pools the rarest states.
    """

    kind: Literal["direct", "after", "other"]
    state: str
    avoided_states: frozenset[str]
    """The states on neither these paths nor those of the earlier sets."""

    @property
    def column(self) -> str:
        """The column of `rank_outcome` that holds this part of the risk difference."""
        if self.kind == "other":
            return "after_other_states"
        return f"directly_from_{self.state}" if self.kind == "direct" else f"after_{self.state}"
