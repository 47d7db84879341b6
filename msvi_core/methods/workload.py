"""The size of a transition's work, which decides how the transitions run in parallel."""

from msvi_core.data.cohort import Cohort

MIN_ROWS_FOR_THREADS = 400_000
"""From here, NumPy's work outside the GIL dominates, and worker processes would copy gigabytes."""

_SECONDS_PER_TASK, _SECONDS_PER_VARIABLE, _SECONDS_PER_CELL = 0.05, 0.002, 6e-7


def estimate_base_seconds(row_count: int, variable_count: int) -> float:
    """Return the rough time of the passes over one transition's data that every learner makes."""
    per_variable = _SECONDS_PER_VARIABLE + _SECONDS_PER_CELL * row_count
    return _SECONDS_PER_TASK + per_variable * variable_count


def estimate_process_seconds(cohort: Cohort) -> float:
    """Return the rough time of a ranking that processes could share; 0 if threads will share it."""
    if len(cohort.pieces) >= MIN_ROWS_FOR_THREADS:
        return 0.0
    return len(cohort.transitions) * estimate_base_seconds(*cohort.variables.shape)
