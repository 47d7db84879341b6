"""One patient's predicted course, a second profile beside it, and a file of new patients."""

from copy import deepcopy
from dataclasses import replace
from functools import partial

import streamlit as st

import msvi_core as msvi
from msvi_core import pipeline
from msvi_core.methods.ranking.records import format_value
from msvi_core.methods.risk.follow_up_limit import FollowUpError
from msvi_core.methods.risk.forecast import Start
from msvi_core.methods.risk.outcome import Outcome
from msvi_core.methods.risk.patient import (
    PatientCourse,
    predict_course,
    select_influential_variables,
    tabulate_patient_risks,
)
from msvi_core.output import risk_text
from msvi_core.output.charts.patient import plot_patient_courses, plot_patient_drivers
from msvi_core.output.labels import Labels
from msvi_core.output.risk_tables import tabulate_courses
from pages.components import display, risk_steps
from pages.components.connection import get_workspace
from pages.components.errors import render_error
from pages.components.inputs import (
    bind_attribute,
    bind_value,
    make_option_arguments,
    render_uploader,
)
from pages.components.jobs import run_cached_job
from pages.components.risk_steps import RiskContext
from pages.components.text import escape_markdown
from pages.session.choices import FileChoice
from pages.session.risk_choices import Profile, RiskChoices, Value

_PROFILE_NAMES = ("Patient A", "Patient B")
_FORM_VARIABLE_COUNT = 8


def render_patient(context: RiskContext) -> None:
    """Render the form of each profile with its prediction, then the file of new patients."""
    model, choices = context.model.value, get_workspace().get_view(RiskChoices)
    st.info(risk_text.RESEARCH_NOTICE, icon=":material/science:")
    variables = _get_form_variables(context, choices)
    courses = {}
    columns = st.columns(len(choices.profiles), border=True)
    for name, profile, column in zip(_PROFILE_NAMES, choices.profiles, columns, strict=False):
        with column:
            if course := _render_profile(context, name, profile, variables):
                courses[name] = course
    _render_form_controls(model, choices, variables)
    calibration_slot = st.container()
    if courses:
        display.render_chart(plot_patient_courses(model, courses), "patient course")
        display.render_table(tabulate_courses(courses, model.time_unit))
    for name, course in courses.items():
        outcome = replace(context.outcome, horizon=course.horizon)
        display.render_chart(plot_patient_drivers(model, course, outcome, name), name)
    st.subheader("A file of new patients")
    _render_patient_file(context, choices)
    with calibration_slot:  # Last, so that starting its job does not delay the prediction.
        risk_steps.render_calibration(context)


def _get_form_variables(context: RiskContext, choices: RiskChoices) -> list[str]:
    model = context.model.value
    if choices.form_variables is not None and set(choices.form_variables) <= set(model.predictors):
        return choices.form_variables
    states = tuple(dict.fromkeys(profile.get_state(model) for profile in choices.profiles))

    def select_variables() -> list[str]:
        names = [model.process.strata] if model.process.strata else []
        for state in states:
            start = model.make_start(state)
            names += select_influential_variables(
                model, start, context.outcome, _FORM_VARIABLE_COUNT
            )
        return list(dict.fromkeys(names))

    key = context.model.key, context.outcome, states
    return get_workspace().get_or_compute("form variables", key, select_variables)


def _render_form_controls(
    model: msvi.RiskModel, choices: RiskChoices, variables: list[str]
) -> None:
    def set_comparison(is_on: bool) -> None:
        choices.profiles[1:] = [deepcopy(choices.profiles[0])] if is_on else []

    labels = Labels(model.predictors)
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        binding = bind_value("second profile", len(choices.profiles) > 1, set_comparison)
        st.toggle("Compare with a second patient", **binding)
        with st.popover("Choose the variables"):
            st.multiselect(
                "Variables in the form",
                **make_option_arguments(
                    {n: labels.get_label(n) for n in model.predictors}, variables
                ),
                **bind_value(
                    "form variables", variables, partial(setattr, choices, "form_variables")
                ),
            )
        st.caption("An empty field, or a variable that is not in the form, is averaged over.")


def _render_profile(
    context: RiskContext, name: str, profile: Profile, variables: list[str]
) -> PatientCourse | None:
    """Render one profile's inputs under its prediction, and return its course."""
    model, outcome = context.model.value, context.outcome
    summary_slot, state = st.container(), profile.get_state(model)
    known = [variable for variable in variables if state in model.predictors[variable].known_in]
    values = {variable: profile.get_value(model, variable) for variable in known}
    with st.container(horizontal=True, vertical_alignment="bottom"):
        _render_start_inputs(model, name, profile)
        for variable, value in values.items():
            predictor = model.predictors[variable]
            key, write = f"{name} value {variable}", partial(profile.values.__setitem__, variable)
            arguments = bind_value(key, value, write)
            arguments.update(placeholder="Unknown", width=240)
            label = escape_markdown(Labels(model.predictors).get_heading(variable))
            if predictor.limits:
                st.number_input(
                    label,
                    value=None,
                    step=_choose_step(*predictor.limits),
                    format="%g",
                    **arguments,
                )
            else:
                st.selectbox(label, predictor.values, index=None, **arguments)
    with summary_slot:
        try:
            start = _make_start(model, profile)
            course, limit_message = get_workspace().get_or_compute(
                f"course of {name}",
                (context.model.key, outcome, start, values),
                partial(_predict_within_follow_up, model, values, start, outcome),
            )
        except msvi.DataError as error:
            render_error(error)
            return None
        outcome = replace(outcome, horizon=course.horizon)
        if limit_message:
            st.warning(escape_markdown(limit_message), title="The horizon is shortened")
        estimate, interval = risk_text.format_prediction(course.outcome, outcome, model.time_unit)
        heading = f"{name}: {risk_text.format_outcome(outcome, model.time_unit, None)}"
        st.metric(escape_markdown(heading), escape_markdown(estimate))
        st.caption(escape_markdown(f"95% interval: {interval}."))
    for problem in course.problems:
        predictor = model.predictors[problem.variable]
        limits = " to ".join(map(format_value, predictor.limits or ()))
        text = f"{predictor.label} {problem.description}. The cohort's range is {limits}."
        st.warning(escape_markdown(text), icon=":material/warning:")
    return course


def _predict_within_follow_up(
    model: msvi.RiskModel, values: dict[str, Value], start: Start, outcome: Outcome
) -> tuple[PatientCourse, str]:
    """Predict as far towards the horizon as the follow-up allows, with the reason if it is less."""
    try:
        return predict_course(model, values, start, outcome), ""
    except FollowUpError as error:
        if not error.max_horizon:
            raise
        shortened = replace(outcome, horizon=error.max_horizon)
        return predict_course(model, values, start, shortened), str(error)


def _render_start_inputs(model: msvi.RiskModel, name: str, profile: Profile) -> None:
    binding = bind_value(
        f"{name} state", profile.get_state(model), partial(setattr, profile, "state")
    )
    st.selectbox("Present state", list(model.process.hazards), width=240, **binding)
    labels = {"time_in_state": f"{model.time_unit.capitalize()} in this state"}
    if model.process.uses_entry_time:
        labels["entry_time"] = f"{model.time_unit.capitalize()} before entering it"
    for field, label in labels.items():
        write = partial(setattr, profile, field)
        value = getattr(profile, field)
        value = model.follow_up_start.time if value is None else value
        binding = bind_value(f"{name} {field}", value, write)
        st.number_input(escape_markdown(label), 0.0, step=1.0, format="%g", width=240, **binding)


def _make_start(model: msvi.RiskModel, profile: Profile) -> Start:
    entry_time = profile.entry_time if model.process.uses_entry_time else None
    return model.make_start(profile.get_state(model), profile.time_in_state, entry_time)


def _choose_step(low: float, high: float) -> float:
    return 1.0 if high - low >= 5 else 0.1 if high - low >= 0.5 else 0.01


def _render_patient_file(context: RiskContext, choices: RiskChoices) -> None:
    model, outcome = context.model.value, context.outcome

    def set_file(uploads: list[pipeline.Upload]) -> None:
        choices.patient_file = FileChoice(uploads[0])

    render_uploader("One row per patient, with the cohort's column names", set_file)
    if (file := choices.patient_file) is None:
        return
    input_file, on_error = file.to_input_file(), partial(render_error, file=file)
    table = run_cached_job(
        "new patients",
        input_file.cache_key,
        lambda _: pipeline.load_table([input_file]),
        "Reading the file",
        on_error=on_error,
    )
    if table is None:
        return
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        states = {state: state for state in model.process.hazards}
        start = model.make_start(display.select_option("They start in", states, "file start"))
        columns = {"": "None"} | {str(name): str(name) for name in table.columns}
        id_column = display.select_option("Id column", columns, "file id") or None
        st.toggle("Average over absent columns", **bind_attribute(choices, "allow_absent"))
    predict = partial(
        tabulate_patient_risks,
        *(model, table, start, outcome),
        id_column=id_column,
        allow_absent=choices.allow_absent,
    )
    key = context.model.key, input_file.cache_key, start, outcome, id_column, choices.allow_absent
    risks = run_cached_job(
        "new risks",
        key,
        lambda progress: predict(progress=progress),
        "Predicting",
        queued=True,
        on_error=on_error,
    )
    if risks is not None:
        name = escape_markdown(file.upload.name)
        st.warning(f"This table of {name} is patient-level: keep it as you keep the data.")
        display.render_table(risks)
        display.render_table_download("Risks (patient-level)", "patient_risks.csv", key, risks)
