"""Risk model, outcome ranking, validation: the steps after the ranking, as in `steps`."""

from dataclasses import dataclass
from functools import partial

import streamlit as st

import msvi_core as msvi
from msvi_core import pipeline
from msvi_core.errors import CensoredDischargeError
from msvi_core.methods.ranking.encoding import list_grouping_variables
from msvi_core.methods.risk.cohort_summary import FollowUpStart
from msvi_core.methods.risk.outcome import Outcome
from msvi_core.output import risk_text
from msvi_core.progress import Progress
from msvi_core.risk.analysis import RiskAnalysis
from msvi_core.risk.validate import HeldOutModels, fit_held_out_models, list_score_variables
from pages.components.connection import get_workspace
from pages.components.errors import render_error
from pages.components.inputs import bind_attribute
from pages.components.jobs import run_cached_job
from pages.components.steps import Keyed
from pages.components.text import escape_markdown
from pages.session.risk_choices import RiskChoices

_MODEL_JOB = "risk model"


@dataclass(frozen=True, eq=False)
class RiskContext:
    """The model in use with the chosen outcome, and the cohort if there is one."""

    model: Keyed[msvi.RiskModel]
    outcome: Outcome
    cohort: Keyed[msvi.Cohort] | None
    is_loaded: bool = False
    """Whether the model comes from a file."""

    @property
    def uses_saved_validation(self) -> bool:
        """Whether no cohort is loaded, or only the one that the saved model was fitted to."""
        if self.cohort is None:
            return True
        return self.is_loaded and self.model.value.is_fitted_to(self.cohort.value)


def get_fitted_model(
    cohort: Keyed[msvi.Cohort], result: Keyed[msvi.Result]
) -> Keyed[msvi.RiskModel] | None:
    """Return the risk model of the ranking's fits. The caller has confirmed the censoring."""
    work = partial(
        msvi.fit_risk_model, cohort.value, None, result=result.value, censoring_confirmed=True
    )
    model = run_cached_job(_MODEL_JOB, result.key, work, "Composing the transitions", queued=True)
    return None if model is None else Keyed(model, result.key)


def get_outcome_ranking(context: RiskContext) -> RiskAnalysis | None:
    """Return the ranking of the variables for the outcome."""
    model, outcome = context.model.value, context.outcome
    cohort = context.cohort if context.is_loaded else None
    rank = partial(
        msvi.rank_outcome,
        *(model, outcome.state, outcome.horizon),
        measure=outcome.measure,
        cohort=cohort.value if cohort else None,
    )
    ranking = run_cached_job(
        "outcome ranking",
        (context.model.key, cohort and cohort.key, outcome),
        lambda progress: rank(progress=progress),
        "Ranking for the outcome",
        queued=True,
    )
    start = FollowUpStart.from_cohort(cohort.value) if cohort else None
    return None if ranking is None else RiskAnalysis(model, outcome, ranking, start)


def get_validation(context: RiskContext) -> msvi.RiskValidation | None:
    """Return the validation that is chosen; without a new cohort, the one saved with the model."""
    if context.cohort is None or context.uses_saved_validation:
        return context.model.value.validation
    choices, cohort = get_workspace().get_view(RiskChoices), context.cohort
    by, score = get_validation_variables(context)
    model: Keyed[msvi.RiskModel] | Keyed[HeldOutModels] | None = context.model
    is_confirmed = True
    if not context.is_loaded and choices.validation == "external" and choices.second_cohort:
        if (second := _get_second_cohort(cohort)) is None:
            return None
        cohort, is_confirmed = second, choices.second_censoring_confirmed
    elif not context.is_loaded:
        model = _get_held_out_models(cohort, context.model, by)
    if model is None:
        return None
    state, horizon = _get_validated_state(context), context.outcome.horizon
    validate = partial(
        msvi.validate_risk_model,
        *(cohort.value, state, horizon),
        by=by,
        score=score,
        model=model.value,
        censoring_confirmed=is_confirmed,
    )
    return run_cached_job(
        "risk validation",
        (model.key, cohort.key, state, horizon, by, score, is_confirmed),
        lambda progress: validate(progress=progress),
        "Checking the calibration",
        queued=True,
        on_error=_render_validation_error,
    )


def get_validation_variables(context: RiskContext) -> tuple[str | None, str | None]:
    """Return the grouping variable and the score that are chosen, where the cohort has them."""
    choices = get_workspace().get_view(RiskChoices)
    groupings, scores = list_validation_variables(context)
    uses_groups = choices.validation == "groups" or context.is_loaded
    return (
        choices.by if uses_groups and choices.by in groupings else None,
        choices.score if choices.score in scores else None,
    )


def list_validation_variables(context: RiskContext) -> tuple[list[str], list[str]]:
    """Return the variables that can define groups, and those that can be a score."""
    if (cohort := context.cohort) is None:
        return [], []
    return get_workspace().get_or_compute(
        "validation variables",
        cohort.key,
        lambda: (list_grouping_variables(cohort.value), list_score_variables(cohort.value)),
    )


def has_fitted_model(result: Keyed[msvi.Result]) -> bool:
    """Return whether the Risk page has composed a model from `result`."""
    return get_workspace().jobs.get_value(_MODEL_JOB, result.key) is not None


def get_current_risk(cohort: Keyed[msvi.Cohort], result: Keyed[msvi.Result]) -> RiskAnalysis | None:
    """Return the chosen outcome's ranking and validation for the reports.

    It is None if the Risk page has not been opened for `result`. Whatever that page left unfinished
    is computed, with its progress rendered.
    """
    if (fitted := get_workspace().jobs.get_value(_MODEL_JOB, result.key)) is None:
        return None
    model = Keyed(fitted, result.key)
    try:
        outcome = get_workspace().get_view(RiskChoices).get_outcome(model.value)
        model.value.check_outcome(outcome)
    except msvi.DataError:
        outcome = model.value.default_outcome
    context = RiskContext(model, outcome, cohort)
    risk = get_outcome_ranking(context)
    return risk and risk.with_validation(get_validation(context))


def render_calibration(context: RiskContext) -> msvi.RiskValidation | None:
    """Render the line on calibration that accompanies every risk, and return its validation."""
    with st.container():
        validation = get_validation(context)
        text = escape_markdown(risk_text.summarise_calibration(validation))
        if validation and risk_text.is_miscalibrated(validation):
            st.warning(text, icon=":material/warning:")
        else:
            st.caption(text)
    return validation


def _get_validated_state(context: RiskContext) -> str:
    """The time in the only starting state has no risk to validate, so the default one's is."""
    model, state = context.model.value, context.outcome.state
    is_start = context.outcome.measure == "time" and state == model.start_states[0]
    return model.default_outcome.state if is_start else state


def _get_held_out_models(
    cohort: Keyed[msvi.Cohort], model: Keyed[msvi.RiskModel], by: str | None
) -> Keyed[HeldOutModels] | None:
    key = cohort.key, model.value.settings, by
    work = partial(fit_held_out_models, cohort.value, by, model.value.settings)
    name = "risk folds" if by is None else "risk group folds"
    models = run_cached_job(name, key, work, "Checking the calibration", queued=True)
    return None if models is None else Keyed(models, key)


def _get_second_cohort(first: Keyed[msvi.Cohort]) -> Keyed[msvi.Cohort] | None:
    """Build the second cohort with the first one's mapping."""
    files = get_workspace().get_view(RiskChoices).second_cohort
    inputs, mapping = [file.to_input_file() for file in files], first.value.mapping

    def load_cohort(_: Progress) -> msvi.Cohort:
        assert mapping is not None
        return pipeline.load_cohort(inputs, mapping)

    key = tuple(file.cache_key for file in inputs), mapping
    on_error = partial(render_error, file=files[0])
    cohort = run_cached_job(
        "second cohort", key, load_cohort, "Reading the cohort", on_error=on_error
    )
    if cohort and cohort.excluded_count:
        st.caption(
            f"{cohort.excluded_count:,} of the second cohort's {cohort.patients_in_file:,} patients"
            " were set aside, because their rows make no valid path."
        )
    return None if cohort is None else Keyed(cohort, key)


def _render_validation_error(error: msvi.DataError) -> None:
    st.warning(escape_markdown(error.labelled_message), title="This risk cannot be validated")
    if isinstance(error, CensoredDischargeError):
        choices = get_workspace().get_view(RiskChoices)
        st.checkbox(
            "The second cohort's censored patients were not discharged",
            **bind_attribute(choices, "second_censoring_confirmed"),
        )
