"""From a cohort and settings to a result."""

from msvi_core.data.cohort import Cohort
from msvi_core.methods.workload import estimate_process_seconds
from msvi_core.parallel import start_workers
from msvi_core.progress import Progress, ignore_progress
from msvi_core.result import Result
from msvi_core.settings import Settings


def analyse(
    cohort: Cohort, settings: Settings | None = None, progress: Progress = ignore_progress
) -> Result:
    """Rank the variables of each transition, with a verdict on whether to trust the ranking.

    Parameters
    ----------
    cohort : Cohort
        From `build_cohort`.
    settings : Settings, optional
        By default, the adaptive learner with each variable adjusted for all the others.
    progress : callable, optional
        Called as `progress(fraction, message)`. Raise `Cancelled` from it to abort.

    Returns
    -------
    Result

    Raises
    ------
    DataError
        If the cohort has no transition or no variable, or `settings` does not apply to it.
    """
    start_workers(estimate_process_seconds(cohort))
    # Deferred, so that this process and new workers import the learners at the same time.
    from msvi_core.transition_fits import rank_transitions

    return rank_transitions(cohort, settings or Settings(), progress)
