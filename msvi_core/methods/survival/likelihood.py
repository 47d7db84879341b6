"""The profile likelihood of a hazard model, with grouped ties, periods and a known frailty.

An exit that is alone at its time contributes as in Cox's partial likelihood. Where m stays end at
one time, as in whole days, each ended somewhere within the interval. With x the interval's
cumulative hazard, it then contributes

    N log x − x / m + (1 − 1 / m) log((1 − exp(−x)) / x),

which is Cox's term for m = 1, agrees with Efron's approximation for small x, and tends to the
grouped-time (complementary log-log) likelihood as m grows. Competing exits count towards m.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from msvi_core.methods.arrays import Floats, Ints, sum_by_index
from msvi_core.methods.survival.frailty import compute_frailty_variance, estimate_frailty
from msvi_core.methods.survival.risk_sets import RiskSet

MAX_PERIODS = 8
MIN_PERIOD_EVENTS = 10
MAX_LOG_RATIO = 12.0
"""Log hazard ratios are clipped here, so that one overshooting step cannot overflow."""
EM_ITERATIONS = 3
"""Updates of the baseline hazard for ties, and for frailties, in one evaluation."""


@dataclass(frozen=True, eq=False)
class LikelihoodState:
    """The likelihood at given log hazard ratios, with the baseline hazard profiled out.

    Attributes
    ----------
    ratio
        Hazard ratios including the frailty, as (period or 1, piece).
    increments
        The baseline hazard of the interval that ends at each event time.
    expected
        Each piece's expected event count.
    tied_hazard, tied_shortfall
        For each tied exit: the hazard x of its last interval, and the part of x that it escaped.
    frailty, frailty_variance
        Each piece's posterior mean frailty, and its prior variance; scalars if there is none.
    log_likelihood
        Up to a constant that depends on `frailty_variance`.
    """

    ratio: Floats
    increments: Floats
    expected: Floats
    tied_hazard: Floats
    tied_shortfall: Floats
    frailty: Floats
    frailty_variance: Floats
    log_likelihood: float


class HazardLikelihood:
    """The likelihood of one transition, with follow-up cut into periods of equal event counts.

    Parameters
    ----------
    risk_set
        The pieces at risk, with at least one event.
    period_edges
        The periods to use, as in the attribute; by default, quantiles of the event times.

    Attributes
    ----------
    period_edges
        Period p is (period_edges[p], period_edges[p + 1]].
    period_fractions
        Each period's fraction of the events.
    times
        The value of each of `risk_set.event_times`.
    """

    def __init__(self, risk_set: RiskSet, period_edges: Floats | None = None) -> None:
        self.risk_set = risk_set
        entry, exit_, event_counts, _ = risk_set.event_times
        self._event_rows = np.flatnonzero(risk_set.event)
        self.times = np.empty(len(event_counts))
        self.times[exit_[self._event_rows] - 1] = risk_set.stop[self._event_rows]
        self.period_edges = _find_period_edges(risk_set) if period_edges is None else period_edges
        self.period_count = len(self.period_edges) - 1
        self._period_of_time = np.searchsorted(self.period_edges[1:-1], self.times)
        self._event_period = self._period_of_time[exit_[self._event_rows] - 1]
        period_events = np.bincount(self._event_period, minlength=self.period_count)
        self.period_fractions = period_events / len(self._event_rows)

        rows = np.flatnonzero(
            risk_set.is_exit & (exit_ > entry) & (self.times[exit_ - 1] == risk_set.stop)
        )
        exit_counts = np.bincount(exit_[rows] - 1)[exit_[rows] - 1]
        self._tied_rows = rows[exit_counts > 1]
        self._tied_time = exit_[self._tied_rows] - 1
        self._tied_period = self._period_of_time[self._tied_time]
        self._grouped_weight = 1 - 1 / exit_counts[exit_counts > 1]

    def evaluate_at(
        self,
        log_ratio: Floats,
        log_variance: Floats | None = None,
        start: LikelihoodState | None = None,
    ) -> LikelihoodState:
        """Profile the baseline hazard out at `log_ratio`, given as (period or 1, piece).

        Parameters
        ----------
        log_ratio
            The mean of each piece's log hazard ratio.
        log_variance
            Its variance, where values are imputed. It is integrated out as a gamma frailty.
        start
            A nearby state, whose frailties start the iteration.
        """
        ratio = np.exp(log_ratio.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO))
        if log_variance is None:
            return self._estimate_baseline(ratio, np.ones(()), np.zeros(()))
        variance = compute_frailty_variance(self.risk_set, log_variance)
        ratio *= np.exp(variance / 2)
        state = self._estimate_baseline(ratio, start.frailty if start else np.ones(()), variance)
        for _ in range(EM_ITERATIONS - 1):
            frailty = estimate_frailty(self.risk_set, variance, state.expected / state.frailty)
            state = self._estimate_baseline(ratio, frailty, variance)
        return state

    def compute_residuals(self, state: LikelihoodState) -> Floats:
        """Return N − E, the gradient in the log hazard ratios, in the shape of `state.ratio`."""
        if len(state.ratio) == 1:
            return (self.risk_set.event - state.expected)[None]
        return self.period_events - self.compute_period_expected(state)

    def compute_period_expected(self, state: LikelihoodState) -> Floats:
        """Return the expected event counts as float32 (period, piece)."""
        hazard = np.concatenate([[0.0], np.cumsum(state.increments)])
        expected = np.diff(hazard.take(self._period_bounds), axis=0)
        expected *= state.ratio
        expected[self._tied_period, self._tied_rows] -= state.tied_shortfall
        return expected.astype(np.float32)

    def compute_weights(self, state: LikelihoodState) -> Floats:
        """Return the curvature weights as float32 (period, piece).

        They are (N + 2E) / 3, which makes the quadratic approximation accurate to third order, less
        the information that is lost to grouped times and to the frailty.
        """
        weights = self.compute_period_expected(state)
        weights *= 2 / 3
        weights[self._event_period, self._event_rows] += 1 / 3
        half_hazard = np.minimum(state.tied_hazard / 2, 50)
        tie_loss = self._grouped_weight * (1 - (half_hazard / np.sinh(half_hazard)) ** 2)
        tied_cells = self._tied_period, self._tied_rows
        weights[tied_cells] = np.maximum(weights[tied_cells] - tie_loss, 0)
        if state.frailty_variance.ndim:
            stay = self.risk_set.stay
            stay_expected = sum_by_index(stay, state.expected / state.frailty)[stay]
            weights /= (1 + state.frailty_variance * stay_expected).astype(np.float32)
        return weights

    def estimate_dispersion(self, state: LikelihoodState) -> float:
        """Estimate the patients' residual variance over the model's, less one standard error.

        It exceeds 1 where a patient's repeated stays are alike. Dividing the log likelihood by it
        has the effect of a cluster-robust variance.
        """
        patient, event = self.risk_set.patient, self.risk_set.event
        excess = sum_by_index(patient, event - state.expected) ** 2 - sum_by_index(patient, event)
        return 1 + max(0.0, float((excess.sum() - np.sqrt(excess @ excess)) / event.sum()))

    @cached_property
    def period_events(self) -> Floats:
        """The observed event counts as float32 (period, piece)."""
        events = np.zeros((self.period_count, len(self.risk_set)), np.float32)
        events[self._event_period, self._event_rows] = 1
        return events

    @cached_property
    def _period_bounds(self) -> Ints:
        """Event-time indices (period + 1, piece): in period p, [bounds[p], bounds[p + 1])."""
        entry, exit_, _, stratum = self.risk_set.event_times
        first_cell = self.period_count * np.arange(self.risk_set.stratum.max() + 1)
        bounds: Ints = np.searchsorted(
            self.period_count * stratum + self._period_of_time,
            np.arange(self.period_count + 1)[:, None] + first_cell,
        ).take(self.risk_set.stratum, axis=1)
        np.minimum(np.maximum(bounds, entry, out=bounds), exit_, out=bounds)
        return bounds

    def _estimate_baseline(
        self, ratio: Floats, frailty: Floats, frailty_variance: Floats
    ) -> LikelihoodState:
        """Maximise over the baseline hazard with the frailties fixed."""
        event_times = self.risk_set.event_times
        entry, exit_, event_counts, _ = event_times
        ratio = ratio * frailty
        is_by_period = len(ratio) > 1
        if is_by_period:
            entry, exit_ = self._period_bounds[:-1].ravel(), self._period_bounds[1:].ravel()
        at_risk = event_times._replace(entry=entry, exit=exit_).sum_at_risk(ratio.ravel())
        tied_ratio = ratio[self._tied_period if is_by_period else 0, self._tied_rows]

        # The fraction of its last interval for which a tied exit was no longer at risk.
        escaped = self._grouped_weight / 2
        for _ in range(EM_ITERATIONS if len(tied_ratio) else 1):
            removed = sum_by_index(self._tied_time, tied_ratio * escaped, len(at_risk))
            increments = event_counts / np.maximum(at_risk - removed, 1e-12)
            tied_hazard = np.maximum(increments[self._tied_time] * tied_ratio, 1e-6)
            probability = -np.expm1(-tied_hazard)
            used, escaped = escaped, self._grouped_weight * (1 / probability - 1 / tied_hazard)
        shortfall = increments[self._tied_time] * tied_ratio * used

        hazard = np.concatenate([[0.0], np.cumsum(increments)])
        expected = ((hazard[exit_] - hazard[entry]).reshape(ratio.shape) * ratio).sum(axis=0)
        log_likelihood = (
            np.log(ratio[self._event_period if is_by_period else 0, self._event_rows]).sum()
            + event_counts @ np.log(increments)
            - expected.sum()
            + self._grouped_weight @ (tied_hazard + np.log(probability / tied_hazard))
        )
        if frailty_variance.ndim:
            log_prior = (np.log(frailty) - frailty + 1) / frailty_variance
            log_likelihood += log_prior @ self.risk_set.stay_fraction
        expected[self._tied_rows] -= shortfall
        return LikelihoodState(
            ratio,
            increments,
            expected,
            tied_hazard,
            shortfall,
            frailty,
            frailty_variance,
            float(log_likelihood),
        )


def compute_frailty_offset(log_variance: Floats, exit_fraction: float) -> Floats:
    """Return the constant log hazard ratio that stands for a frailty, for predictions.

    With variance v of the log hazard, it is v / 2 at entry. It fades as the patients with high
    values leave, here as for a gamma frailty at a stay's mean cumulative hazard, `exit_fraction`.
    """
    return np.asarray(log_variance / 2 - np.log1p(np.expm1(log_variance) * exit_fraction))


def _find_period_edges(risk_set: RiskSet) -> Floats:
    """Cut follow-up at quantiles of the event times, leaving at least one event in each period."""
    times = np.sort(risk_set.stop[risk_set.event])
    period_count = min(MAX_PERIODS, max(len(times) // MIN_PERIOD_EVENTS, 1))
    cuts = np.unique(times[np.arange(1, period_count) * len(times) // period_count - 1])
    return np.concatenate([[risk_set.start.min()], cuts[cuts < times[-1]], [risk_set.stop.max()]])
