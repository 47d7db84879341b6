import numpy as np
import pytest
from lifelines.utils import concordance_index

import msvi_core as msvi
from msvi_core.methods.survival.concordance import estimate_concordance, split_folds
from msvi_core.methods.survival.risk_sets import build_risk_sets
from tests.cohorts import build_cohort_from_paths, load_sample_cohort

DEATH = msvi.Transition("Ward", "Death")


def test_concordance_matches_lifelines():
    cohort = load_sample_cohort("covid")
    risk_set = build_risk_sets(cohort, "reset")[DEATH]
    score = cohort.variables["age"].to_numpy()[risk_set.piece] // 10
    expected = concordance_index(risk_set.stop, -score, risk_set.event)
    assert estimate_concordance([(risk_set, score)]).value == pytest.approx(expected)


def test_concordance_delayed_entry_excludes_earlier_events():
    cohort = build_cohort_from_paths("Ward 0 ICU 1 Death 3", "Ward 0 ICU 2 . 9", "Ward 0 ICU 5 . 9")
    risk_set = build_risk_sets(cohort, "forward")[msvi.Transition("ICU", "Death")]
    assert estimate_concordance([(risk_set, np.array([1.0, 0.0, 2.0]))]).value == 1


def test_concordance_delayed_entry_and_clustering_match_r():
    # concordance(Surv(start, time, to == 0) ~ I(age %/% 10), v, reverse = TRUE, cluster = id),
    # with v the ventilated stays of sir.cont
    cohort = load_sample_cohort("ventilation")
    risk_set = build_risk_sets(cohort, "forward")[msvi.Transition("Ventilated", "Not ventilated")]
    score = cohort.variables["age"].to_numpy()[risk_set.piece] // 10
    # Scores are compared in quantile bins, which here merge the rarest two decades.
    assert estimate_concordance([(risk_set, score)]) == pytest.approx(
        (0.465424, 0.018910), abs=1e-4
    )


def test_split_folds_partitions_patients():
    risk_set = build_risk_sets(load_sample_cohort("transfers"), "reset")[
        msvi.Transition("Ward", "ICU")
    ]
    tested = []
    for train, test in split_folds(risk_set, 5, np.random.default_rng(0)):
        assert not set(risk_set.patient[train]) & set(risk_set.patient[test])
        tested += list(test)
    assert sorted(tested) == list(range(len(risk_set)))
