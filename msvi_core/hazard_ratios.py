"""A paper's Table 2 from a cohort, with or without a ranking."""

from collections.abc import Sequence

import pandas as pd

from msvi_core.analysis import analyse
from msvi_core.data.cohort import Cohort
from msvi_core.methods.cox.options import CoxOptions
from msvi_core.methods.cox.tables import tabulate_models
from msvi_core.progress import Progress, ignore_progress, make_step_callback
from msvi_core.result import Result
from msvi_core.settings import Settings


def estimate_hazard_ratios(
    cohort: Cohort,
    variables: Sequence[str] | None = None,
    adjust_for: Sequence[str] | None = None,
    *,
    reference_levels: dict[str, str] | None = None,
    increments: dict[str, float] | None = None,
    settings: Settings | None = None,
    result: Result | None = None,
    progress: Progress = ignore_progress,
) -> pd.DataFrame:
    """Estimate crude and adjusted cause-specific hazard ratios for every transition.

    The models are Cox's, with Efron's ties. A number whose effect is curved gets a restricted
    cubic spline, and missing values are imputed from the model's other variables.

    Parameters
    ----------
    cohort : Cohort
        The patients' stays and variables.
    variables : sequence of str, optional
        The variables to list. By default, each transition's clear variables.
    adjust_for : sequence of str, optional
        Confounders: each variable gets its own model, with these alone. By default, the
        settings' `adjust_for` if they have one; otherwise the variables share one model.
    reference_levels : dict, optional
        Reference levels of categorical variables, such as {"sex": "F"}.
    increments : dict, optional
        The increase that a number's ratio refers to, such as {"age": 10}.
    settings : Settings, optional
        Gives the clock and strata. Ignored if `result` is given.
    result : Result, optional
        The cohort's ranking. It is computed if neither it nor `variables` is given. An effect
        that it marks as time-varying gets a ratio per period.
    progress : callable, optional
        Called as `progress(fraction, message)`.

    Returns
    -------
    DataFrame
        A row per transition, variable and contrast:

        - origin, target, variable, contrast (text) and form (such as "linear");
        - level and reference for a category, or value and reference_value for a number;
        - period_start and period_stop, for a time-varying effect;
        - patients and events with the level (for a number, with a recorded value), and
          reference_patients and reference_events, all within the period if there is one;
        - crude_hazard_ratio, crude_low, crude_high, crude_p;
        - hazard_ratio, low, high (95%) and p, all adjusted;
        - variable_p (all of the variable's terms) and ph_p (proportional hazards);
        - note, which says why a ratio is NaN.

    Raises
    ------
    DataError
        If a variable or level is unknown.
    """
    settings = result.settings if result else settings or Settings()
    options = CoxOptions(
        variables=variables,
        adjust_for=settings.adjust_for if adjust_for is None else adjust_for,
        reference_levels=reference_levels or {},
        increments=increments or {},
    )
    if result is None and variables is None:
        result = analyse(cohort, settings, make_step_callback(progress, 0, 2))
        progress = make_step_callback(progress, 1, 2)
    return tabulate_models(cohort, settings, options, result, progress).hazard_ratios
