"""Table 2 and the other tables of Cox models, with small counts suppressed."""

from typing import Any

import pandas as pd

from msvi_core.data.cohort import Cohort
from msvi_core.methods.cox.subgroups import SubgroupComparison
from msvi_core.output.cox_text import describe_contrast
from msvi_core.output.document.model import Column, Interval, Table
from msvi_core.output.labels import Labels
from msvi_core.output.masking import (
    PERIOD_KEYS,
    format_masked_count,
    suppress_level_counts,
    suppress_subgroup_counts,
)
from msvi_core.output.result_tables import make_transition_column, make_variable_column
from msvi_core.result import HAZARD_RATIO_LEVEL


def build_hazard_ratio_table(hazard_ratios: pd.DataFrame, cohort: Cohort, note: str = "") -> Table:
    """Return `CoxCompanion.hazard_ratios` as a paper's Table 2, grouped by transition."""
    rows, labels = hazard_ratios.reset_index(drop=True), Labels(cohort.labels)
    contrasts = [_format_contrast(row, cohort) for row in rows.itertuples()]
    columns = [
        make_transition_column(rows),
        make_variable_column(rows, labels),
        Column("Contrast", pd.Series(contrasts, dtype=object)),
        Column("Events/patients", _format_level_counts(suppress_level_counts(rows)), "statistic"),
        _make_ratio_column("Crude HR", rows, "crude_"),
        Column("Crude p", rows["crude_p"], "p_value", is_detail=True),
        _make_ratio_column("Adjusted HR", rows),
        Column("p", rows["p"], "p_value"),
        Column("p of the whole variable", rows["variable_p"], "p_value", is_detail=True),
        Column("Proportional hazards p", rows["ph_p"], "p_value", is_detail=True),
        Column("Form", rows["form"], is_detail=True),
        Column("Note", rows["note"], is_detail=True),
    ]
    caption = "Crude and adjusted cause-specific hazard ratios (Cox models)"
    return Table("Hazard ratios", caption, columns, note, is_grouped=True)


def build_cox_model_table(models: pd.DataFrame, labels: Labels) -> Table:
    """Return `CoxCompanion.models`, one row per transition."""
    columns = [
        make_transition_column(models),
        Column("Stays", models["stays"], "count"),
        Column("Events", models["events"], "count"),
        Column("Terms", models["terms"], "count"),
        Column("Clustered by patient", models["clustered"].map({True: "yes", False: "no"})),
        Column("Proportional hazards p", models["ph_p"], "p_value"),
        Column("Adjusted for", models["adjusted_for"].map(labels.format_variables)),
        Column("Note", models["note"]),
    ]
    return Table("Cox models", "The Cox model of each transition", columns)


def build_subgroup_table(comparison: SubgroupComparison, cohort: Cohort) -> Table:
    """Return the hazard ratios of `comparison`, grouped by transition and variable."""
    rows, labels = comparison.hazard_ratios.reset_index(drop=True), Labels(cohort.labels)
    is_total = rows["subgroup"].isna()
    headings = [
        f"{transition}: {labels.get_label(row.variable)}, {_format_contrast(row, cohort)}"
        for transition, row in zip(
            make_transition_column(rows).values, rows.itertuples(), strict=True
        )
    ]
    columns = [
        Column("Transition and variable", pd.Series(headings, dtype=object)),
        Column("Subgroup", rows["subgroup"].mask(is_total, "All patients")),
        Column("Events/patients", _format_counts(suppress_subgroup_counts(rows)), "statistic"),
        _make_ratio_column("Adjusted HR", rows),
        Column("Heterogeneity p", rows["heterogeneity_p"].where(is_total), "p_value"),
        Column("Note", rows["note"]),
    ]
    label = labels.get_label(comparison.variable)
    return Table(f"By {label}", f"Hazard ratios by {label}", columns, is_grouped=True)


def _make_ratio_column(heading: str, rows: pd.DataFrame, prefix: str = "") -> Column:
    interval = Interval(rows[f"{prefix}low"], rows[f"{prefix}high"], HAZARD_RATIO_LEVEL)
    return Column(heading, rows[f"{prefix}hazard_ratio"], "number", interval)


def _format_contrast(row: Any, cohort: Cohort) -> str:
    """Return a row's contrast with its unit and period, or the note that explains its absence."""
    return str(row.note) if pd.isna(row.contrast) else describe_contrast(row, cohort)


def _format_counts(rows: pd.DataFrame, prefix: str = "") -> pd.Series:
    """Return 'events/patients' of the masked `rows`, or '' where there are no counts."""
    events, patients = (
        rows[prefix + name].map(format_masked_count) for name in ("events", "patients")
    )
    return (events + "/" + patients).where(rows[f"{prefix}patients"].notna(), "").astype(object)


def _format_level_counts(rows: pd.DataFrame) -> pd.Series:
    """Return the counts of each row, followed by those of its reference level."""
    counts, reference = _format_counts(rows), _format_counts(rows, "reference_")
    # Every contrast of a number rests on the same patients, so they are given once per period.
    is_repeated = rows.duplicated(PERIOD_KEYS)
    return (counts + " vs " + reference).where(reference != "", counts.mask(is_repeated, ""))
