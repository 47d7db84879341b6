"""Cox's partial likelihood with Efron's ties, and its derivatives.

They come from cumulative sums, so the cost is linear in the number of pieces, with strata and
delayed entry too.
"""

import numpy as np
from scipy.sparse import csc_array

from msvi_core.methods.arrays import Floats, Ints
from msvi_core.methods.survival.risk_sets import RiskSet


class EfronLikelihood:
    """The partial likelihood at `beta`, with `offset` added to each piece's log hazard.

    The k-th of d tied events has k/d of them removed from its risk set.
    """

    def __init__(self, design: Floats, risk_set: RiskSet, beta: Floats, offset: Floats) -> None:
        self.design, self.risk_set, self.beta, self.offset = design, risk_set, beta, offset
        self._entry, self._exit, tie_counts, _ = risk_set.event_times
        self._time_count = len(tie_counts)
        events = np.flatnonzero(risk_set.event)
        self.events = events[np.argsort(self._exit[events], kind="stable")]
        self._time_index = self._exit[self.events] - 1
        self._tie_count = tie_counts[self._time_index]
        tie_rank = np.arange(len(events)) - (tie_counts.cumsum() - tie_counts)[self._time_index]
        self._removed_fraction = tie_rank / self._tie_count

        log_risk = design @ beta + offset
        self._risk = np.exp(log_risk)
        self._total_risk = self._sum_at_risk(self._risk[:, None])[:, 0]
        self._mean = self._sum_at_risk(design * self._risk[:, None]) / self._total_risk[:, None]
        self.log_likelihood = log_risk[self.events].sum() - np.log(self._total_risk).sum()

    def compute_score(self, event_weight: Floats | float = 1.0) -> Floats:
        """Return the weighted sum of the Schoenfeld residuals."""
        residuals = self.design.take(self.events, axis=0) - self._mean
        return np.asarray((event_weight * np.ones(len(residuals))) @ residuals)

    def compute_information(self, event_weight: Floats | float = 1.0) -> Floats:
        """Return the weighted sum of the covariances of the design within each risk set."""
        exposure = self._accumulate_events((event_weight / self._total_risk)[:, None])
        second_moment = (self.design * exposure).T @ self.design
        return np.asarray(second_moment - (self._mean.T * event_weight) @ self._mean)

    def compute_expected(self) -> Floats:
        """Return each piece's expected event count."""
        return self._accumulate_events(1 / self._total_risk[:, None])[:, 0]

    def compute_expected_scores(self) -> Floats:
        """Return each piece's deviation from the risk sets' means, summed over its hazard."""
        means = self._accumulate_events(self._mean / self._total_risk[:, None])
        return self.design * self.compute_expected()[:, None] - means

    def compute_score_residuals(self) -> Floats:
        """Return each piece's contribution to the score."""
        residuals = -self.compute_expected_scores()
        tied_mean = self._sum_ties(self._mean) / self._tie_count[:, None]
        residuals[self.events] += self.design[self.events] - tied_mean
        return residuals

    def _sum_ties(self, event_values: Floats) -> Floats:
        """For each event, sum `event_values` over the events at the same time."""
        return sum_rows(self._time_index, event_values, self._time_count).take(self._time_index, 0)

    def _sum_at_risk(self, values: Floats) -> Floats:
        """For each event, sum `values` over the pieces in its risk set."""
        bin_count = self._time_count + 1
        outflow = sum_rows(self._exit, values, bin_count)
        if self._entry.any():
            outflow -= sum_rows(self._entry, values, bin_count)
        totals = np.cumsum(outflow[::-1], axis=0).take(bin_count - 2 - self._time_index, axis=0)
        if self._time_count < len(self.events):
            totals -= self._removed_fraction[:, None] * self._sum_ties(values.take(self.events, 0))
        return np.asarray(totals)

    def _accumulate_events(self, event_values: Floats) -> Floats:
        """For each piece, sum `event_values` over the events during it, times its risk."""
        cumulative = sum_rows(self._time_index + 1, event_values, self._time_count + 1).cumsum(0)
        sums = cumulative.take(self._exit, axis=0) - cumulative.take(self._entry, axis=0)
        sums[self.events] -= self._sum_ties(event_values * self._removed_fraction[:, None])
        return np.asarray(sums * self._risk[:, None])


def sum_rows(group: Ints, values: Floats, group_count: int | None = None) -> Floats:
    """Return the sum of the rows of `values` in each group, in one pass over them."""
    shape = (group_count or group.max() + 1, len(group))
    indicator = csc_array((np.ones(len(group)), group, np.arange(len(group) + 1)), shape)
    return np.asarray(indicator @ values)
