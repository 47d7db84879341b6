"""A ranking that hangs or fails on certain seeds. Worker processes import it by name."""

import time
from dataclasses import replace

from msvi_core.analysis import analyse

ENDLESS_SEED, FAILING_SEED, UNRENDERABLE_SEED = 1001, 1002, 1003


def analyse_by_seed(cohort, settings, progress):
    if settings.seed == FAILING_SEED:
        raise RuntimeError(cohort.stays["patient"].iloc[0])
    while settings.seed == ENDLESS_SEED:
        progress(0.5, "without end")
        time.sleep(0.02)
    result = analyse(cohort, settings, progress)
    return replace(result, transitions=None) if settings.seed == UNRENDERABLE_SEED else result
