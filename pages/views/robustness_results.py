"""The robustness checks of a tab: how they run, how they are shown, and which are finished."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import streamlit as st

import msvi_core as msvi
from msvi_core.methods.cox.subgroups import SubgroupComparison
from msvi_core.output import charts
from msvi_core.output.cox_tables import build_subgroup_table
from msvi_core.output.cox_text import conclude_comparison, conclude_subgroups
from msvi_core.output.formatting import describe_time_scale
from msvi_core.output.masking import find_rare_levels, mask_subgroups, suppress_subgroup_counts
from msvi_core.output.result_tables import build_agreement_table
from msvi_core.output.tables import encode_csv
from msvi_core.progress import Progress
from msvi_core.robustness import Comparison
from msvi_core.text import format_count
from pages.components import display
from pages.components.connection import get_workspace
from pages.components.jobs import run_cached_job
from pages.components.steps import Keyed
from pages.components.text import escape_markdown, format_bullets

Kind = Literal["Methods", "Clocks", "Subgroups"]


@dataclass(frozen=True)
class Check:
    """One robustness check. `detail` is the measure of Methods, or the variable of Subgroups."""

    kind: Kind
    detail: str = ""

    @property
    def job_name(self) -> str:
        """The name of its job in the workspace."""
        return f"robustness {self.kind} {self.detail}"

    def get_key(self, result: Keyed[msvi.Result]) -> object:
        """Return everything that the check's value depends on."""
        options = get_workspace().choices.table2.values if self.kind == "Subgroups" else None
        return result.key, repr(options)


@dataclass
class _RequestedChecks:
    checks: list[Check] = field(default_factory=list)


def list_comparisons(result: Keyed[msvi.Result]) -> list[Comparison | SubgroupComparison]:
    """Return the finished checks of `result`, in the order requested. Starts nothing."""
    workspace = get_workspace()
    checks = workspace.get_view(_RequestedChecks).checks
    values = (workspace.jobs.get_value(check.job_name, check.get_key(result)) for check in checks)
    return [value for value in values if value is not None]


def render_check(
    cohort: msvi.Cohort, result: Keyed[msvi.Result], check: Check, requested: bool
) -> None:
    """Render the state or the outcome of `check`, which starts if `requested`."""
    checks = get_workspace().get_view(_RequestedChecks).checks
    if requested and check not in checks:
        checks.append(check)
    key, work = check.get_key(result), _make_work(cohort, result.value, check)
    value = run_cached_job(check.job_name, key, work, "Comparing", requested=requested, queued=True)
    if isinstance(value, SubgroupComparison):
        _render_subgroups(cohort, result.value, value, (check, key))
    elif value is not None:
        _render_ranks(cohort, value, (check, key))


def _make_work(
    cohort: msvi.Cohort, result: msvi.Result, check: Check
) -> Callable[[Progress], Comparison | SubgroupComparison]:
    if check.kind == "Clocks":
        return partial(msvi.compare_clocks, cohort, result.settings)
    if check.kind == "Methods":
        if check.detail == "held_out":
            return partial(msvi.compare_methods, cohort, result.settings, measure="held_out")
        return partial(msvi.compare_methods, cohort, result.settings)
    options = get_workspace().choices.table2.build_schema()
    return partial(msvi.compare_subgroups, cohort, result, check.detail, options=options)


def _render_subgroups(
    cohort: msvi.Cohort, result: msvi.Result, comparison: SubgroupComparison, key: object
) -> None:
    st.info(escape_markdown(conclude_subgroups(comparison, cohort)), title="Conclusion")
    transition = display.select_transition(cohort.transitions)
    provenance = f"Cox models as on the Ranking page; {describe_time_scale(result.settings)}."
    figure = charts.plot_subgroups(cohort, comparison, transition, provenance)
    display.render_chart(figure, "subgroups")
    if (panel := display.render_panel("Table of every transition", "subgroups")).open:
        with panel:
            display.render_table(build_subgroup_table(comparison, cohort).to_frame())

    def encode_ratios() -> bytes:
        masked = mask_subgroups(comparison, find_rare_levels(cohort)).hazard_ratios
        return encode_csv(suppress_subgroup_counts(masked).assign(subgroups_of=comparison.variable))

    display.render_download("Hazard ratios by subgroup", "subgroups.csv", key, encode_ratios)


def _render_ranks(cohort: msvi.Cohort, comparison: Comparison, key: object) -> None:
    workspace = get_workspace()
    conclusion = workspace.get_or_compute(
        "conclusion", comparison, partial(conclude_comparison, comparison)
    )
    st.info(escape_markdown(conclusion), title="Conclusion")
    if comparison.skipped:
        runs_by_reason: dict[str, list[str]] = {}
        for run, reason in comparison.skipped.items():
            runs_by_reason.setdefault(reason, []).append(run)
        lines = (f"{reason} ({'; '.join(runs)})" for reason, runs in runs_by_reason.items())
        title = f"{format_count(len(comparison.skipped), 'run')} left out"
        st.warning(format_bullets(lines), title=title)
    transition = display.select_transition(cohort.transitions)
    figure = workspace.get_or_compute(
        f"ranks of {transition}",
        comparison,
        lambda: charts.plot_rank_comparison(cohort, comparison, transition),
    )
    display.render_chart(figure, "comparison")
    if (panel := display.render_panel("Table of every variable", "agreement")).open:
        with panel:
            display.render_table(build_agreement_table(comparison).to_frame())
    display.render_table_download("Every run's ranks", "comparison.csv", key, comparison.ranks)
