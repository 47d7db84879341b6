"""An analysis with everything that its output files share, each computed once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from msvi_core.data.cohort import Cohort, Transition
from msvi_core.data.leaks import leak_warnings
from msvi_core.errors import DataError
from msvi_core.methods.baseline import baseline_table
from msvi_core.methods.censoring import is_discharge_censored
from msvi_core.methods.cox import CoxCompanion, cox_companion
from msvi_core.methods.cox.subgroups import SubgroupComparison
from msvi_core.output.labels import Labels
from msvi_core.output.masking import (
    RareLevels,
    find_rare_levels,
    mask_cox_levels,
    mask_result,
    mask_subgroups,
)
from msvi_core.output.saved import RiskOptions, SavedAnalysis
from msvi_core.output.transition_rows import select_supported_rows
from msvi_core.progress import Progress, ignore_progress
from msvi_core.result import Result
from msvi_core.risk.analysis import RiskAnalysis, analyse_risk
from msvi_core.robustness import Comparison

MAX_DESCRIBED_VARIABLES = 150
"""Of more variables than this, the baseline table and the leak check take the best ranked."""

_MAX_DEFAULT_RISK_STATES = 4
"""The cost of predicting risks grows steeply with the number of transient states."""
_MAX_TABLE1_VARIABLES = 25
_DEMOGRAPHIC_NAMES = frozenset({"age", "sex", "gender", "anchor_age"})


@dataclass(frozen=True, eq=False)
class Analysis:
    """A cohort, its result and the choices behind them: the input of every export.

    Parameters
    ----------
    cohort : Cohort
    result : Result
        The ranking of `cohort`.
    saved : SavedAnalysis
        The files, mapping and options.
    comparisons : sequence of Comparison or SubgroupComparison
        The robustness checks that were run on `cohort`.
    risk_analysis : RiskAnalysis, optional
        The outcome ranking, if it is already made; otherwise it is made from `saved.risk`.
    """

    cohort: Cohort
    result: Result
    saved: SavedAnalysis
    comparisons: Sequence[Comparison | SubgroupComparison] = ()
    risk_analysis: RiskAnalysis | None = None

    def __post_init__(self) -> None:
        # Files that mixed one cohort's patients with another's ranking would look plausible.
        counts = self.cohort.stays.groupby(["state", "next_state"], observed=True).size()
        for row in self.result.transitions.itertuples():
            if (count := counts.get((row.origin, row.target), 0)) != row.events:
                raise DataError(
                    f"`result` is not a ranking of `cohort`: it has {row.events:,} events of"
                    f" {Transition(row.origin, row.target)}, and the cohort has {count:,}."
                )

    def compute_shared_tables(self) -> None:
        """Fill the caches that several files read, before each file gets a copy of this object."""
        _ = self.masked_result, self.cox, self.risk, self.table1, self.leaking_variables

    @cached_property
    def masked_result(self) -> Result:
        """The result without the names of rare levels. Shareable files use only this."""
        return mask_result(self.result, self._rare_levels)

    @cached_property
    def masked_subgroups(self) -> list[SubgroupComparison]:
        """The subgroup comparisons, without the names of rare levels."""
        subgroups = (c for c in self.comparisons if isinstance(c, SubgroupComparison))
        return [mask_subgroups(comparison, self._rare_levels) for comparison in subgroups]

    @cached_property
    def labels(self) -> Labels:
        """The variables' labels and units."""
        return Labels(self.result.labels)

    @cached_property
    def cox(self) -> CoxCompanion:
        """The Cox models of Table 2, without the names of rare levels."""
        companion = cox_companion(self.cohort, self.result, options=self.saved.table2)
        masked = mask_cox_levels(companion.hazard_ratios, self._rare_levels)
        return replace(companion, hazard_ratios=masked)

    @property
    def risk(self) -> RiskAnalysis | None:
        """The outcome ranking, computed on first use; see `compute_risk`."""
        return self._risk_or_refusal if isinstance(self._risk_or_refusal, RiskAnalysis) else None

    @property
    def risk_refusal(self) -> str | None:
        """Sentences on why the default outcome was refused. Censored discharge has its own."""
        if isinstance(self._risk_or_refusal, str) and self.shows_probabilities:
            return f"No risks were predicted. {self._risk_or_refusal}"
        return None

    @cached_property
    def baseline(self) -> pd.DataFrame:
        """The baseline table of every variable, up to `MAX_DESCRIBED_VARIABLES`."""
        return baseline_table(self.cohort, self._described_variables, self.saved.table1.group_by)

    @cached_property
    def table1(self) -> pd.DataFrame:
        """The baseline table of the chosen variables, or else of `default_table1_variables`."""
        options = self.saved.table1
        variables = options.variables or self.default_table1_variables
        return baseline_table(self.cohort, variables, options.group_by)

    @cached_property
    def default_table1_variables(self) -> list[str]:
        """Age, sex, the strata, the confounders and the best-ranked variables with evidence."""
        names, settings = self.cohort.variables.columns, self.result.settings
        if len(names) <= _MAX_TABLE1_VARIABLES:
            return list(names)
        ranked = self.result.importance.sort_values("rank", kind="stable")
        candidates = [
            *(name for name in names if name.casefold() in _DEMOGRAPHIC_NAMES),
            *filter(None, [settings.strata, *(settings.adjust_for or ())]),
            *select_supported_rows(ranked, "clear")["variable"],
            *select_supported_rows(ranked, "possible")["variable"],
        ]
        chosen = [name for name in dict.fromkeys(candidates) if name in names] or list(names)
        return chosen[:_MAX_TABLE1_VARIABLES]

    @cached_property
    def shows_probabilities(self) -> bool:
        """False while censoring looks like discharge and the user has not confirmed it."""
        return self.saved.censoring_confirmed or not is_discharge_censored(self.cohort)

    @cached_property
    def leaking_variables(self) -> list[str]:
        """The variables that all but reveal an outcome."""
        described = replace(self.cohort, variables=self.cohort.variables[self._described_variables])
        return list(dict.fromkeys(leak_warnings(described)["variable"]))

    @cached_property
    def _risk_or_refusal(self) -> RiskAnalysis | str | None:
        return self.risk_analysis or _compute_risk_or_refusal(self.cohort, self.result, self.saved)

    @cached_property
    def _rare_levels(self) -> RareLevels:
        return find_rare_levels(self.cohort)

    @cached_property
    def _described_variables(self) -> Sequence[str]:
        names = self.cohort.variables.columns
        if len(names) <= MAX_DESCRIBED_VARIABLES:
            return list(names)
        ranked = self.result.importance.sort_values("rank", kind="stable")["variable"].unique()
        return list(names[names.isin(ranked[:MAX_DESCRIBED_VARIABLES])])


def compute_risk(
    cohort: Cohort, result: Result, saved: SavedAnalysis, progress: Progress = ignore_progress
) -> RiskAnalysis | None:
    """Rank and validate the outcome that `saved.risk` describes.

    With default options None is returned if that would need new fits, take long or fail. With
    other options, a `DataError` says what is wrong.
    """
    risk = _compute_risk_or_refusal(cohort, result, saved, progress)
    return risk if isinstance(risk, RiskAnalysis) else None


def _compute_risk_or_refusal(
    cohort: Cohort, result: Result, saved: SavedAnalysis, progress: Progress = ignore_progress
) -> RiskAnalysis | str | None:
    """`compute_risk`, with the error's message in place of a default ranking that failed."""
    options = saved.risk
    is_default = options == RiskOptions()
    transient_count = cohort.stays["state"].nunique()
    if is_default and (not result.models or transient_count > _MAX_DEFAULT_RISK_STATES):
        return None
    try:
        return analyse_risk(
            cohort,
            result,
            options.outcome,
            options.horizon,
            measure=options.outcome_measure,
            validate=options.cross_validate,
            by=options.validate_by,
            score=options.score,
            censoring_confirmed=saved.censoring_confirmed,
            progress=progress,
        )
    except DataError as error:
        if is_default:
            return error.labelled_message
        raise
