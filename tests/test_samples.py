from functools import cache

import numpy as np
import pandas as pd
import pytest

import msvi_core as msvi
from msvi_core.methods.cox.solver import fit_cox
from msvi_core.methods.survival.risk_sets import build_risk_sets
from msvi_core.samples import EXAMPLE, SAMPLES, TEMPLATE
from msvi_core.study.synthetic_covid import simulate_covid_table
from msvi_core.study.synthetic_extract import simulate_extract
from msvi_core.study.synthetic_transfers import simulate_transfer_log


@cache
def load_sample_cohort(key):
    return msvi.build_cohort(msvi.read_tables(SAMPLES[key].paths), SAMPLES[key].mapping)


def count_transitions(cohort):
    return cohort.stays.groupby(["state", "next_state"], observed=True).size().to_dict()


def test_seeds_reproduce_files():
    pd.testing.assert_frame_equal(
        pd.read_csv(EXAMPLE.path), simulate_covid_table(), check_dtype=False
    )
    log = pd.read_excel(SAMPLES["transfers"].path)
    pd.testing.assert_frame_equal(log, simulate_transfer_log(), check_dtype=False)
    for path, table in zip(SAMPLES["extract"].paths, simulate_extract().values(), strict=True):
        expected = table.to_csv(index=False, float_format="%g")
        assert path.read_text().splitlines() == expected.splitlines()


@pytest.mark.parametrize("key", SAMPLES)
def test_sample_has_no_problems_and_is_labelled(key):
    cohort, sample = load_sample_cohort(key), SAMPLES[key]
    assert cohort.problems.empty
    assert sample.description.startswith(f"{cohort.patient_count:,} ")
    synthetic = key != "ventilation"
    assert (
        sample.title.startswith("Synthetic")
        == sample.path.name.startswith("synthetic")
        == synthetic
    )


def test_example_has_transition_counts_of_paper():
    counts = count_transitions(load_sample_cohort("covid"))
    assert (counts["Ward", "ICU"], counts["Ward", "Death"], counts["ICU", "Death"]) == (
        852,
        75,
        414,
    )


def test_example_has_documented_effects():
    cohort = load_sample_cohort("covid")
    at_risk = build_risk_sets(cohort, "reset")[msvi.Transition("ICU", "Death")]
    x = cohort.variables.iloc[at_risk.piece]
    both = (x["diabetes"].cat.codes == 1) & (x["hypertension"].cat.codes == 1)
    terms = [x["age"] / 10, ((x["sodium"] - 138) / 4) ** 2, np.log2(x["d_dimer"].fillna(800)), both]
    fit = fit_cox(np.column_stack(terms).astype(float), at_risk)
    assert np.all(abs(fit.coefficient - np.log([1.35, 1.28, 1.28, 3.32])) < 3 * fit.standard_error)


def test_log_has_returns_readmissions_direct_admissions_and_changing_values():
    cohort = load_sample_cohort("transfers")
    in_icu = (cohort.stays["state"] == "ICU").groupby(cohort.stays["patient"], observed=True)
    assert count_transitions(cohort)["ICU", "Ward"] > 100
    assert (in_icu.sum() > 1).sum() > 20
    assert in_icu.first().sum() > 100
    assert len(cohort.pieces) > len(cohort.stays) + 500


def test_template_mapping_is_suggested():
    table = msvi.read_table(TEMPLATE)
    cohort = msvi.build_cohort(table, msvi.suggest_mapping(table))
    assert cohort.patient_count == 6
    assert sum(count_transitions(cohort).values()) == 8
    assert list(cohort.variables) == ["age", "sex", "diabetes", "spo2"]


def test_extract_has_documented_effects_and_no_leak():
    cohort = load_sample_cohort("extract")
    at_risk = build_risk_sets(cohort, "reset")[msvi.Transition("ICU", "Death")]
    x = cohort.variables.iloc[at_risk.piece]
    terms = [np.log2(x["Creatinine"]), x["age"] / 10, np.log2(x["Platelets"])]
    fit = fit_cox(np.column_stack(terms), at_risk)
    assert np.all(abs(fit.coefficient - np.log([2.46, 1.35, 1])) < 3 * fit.standard_error)
