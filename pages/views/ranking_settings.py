"""The controls of `Settings`: the learner and the adjustment in view, the rest in a menu."""

from collections.abc import Iterable
from itertools import count

import streamlit as st

from msvi_core import Cohort, Settings
from msvi_core.methods.ranking.encoding import list_grouping_variables
from msvi_core.output.labels import Labels
from msvi_core.settings import CHOICES, TUNING_PARAMETERS
from pages.components.connection import get_workspace
from pages.components.inputs import bind_value, make_option_arguments
from pages.components.schema_form import SchemaForm
from pages.components.steps import Keyed
from pages.components.streamlit_internals import DeltaGenerator, get_session_state
from pages.components.text import escape_markdown
from pages.session.pinned_result import format_setting

_MENU_SETTINGS = ("clock", "strata", "seed", "rank_history", "groups")
_ADJUSTMENT_LABELS = {False: "All other variables", True: "My confounders"}


def render_settings(cohort: Keyed[Cohort]) -> DeltaGenerator:
    """Render the controls, and return the area beside them for the Rank button."""
    form = SchemaForm(get_workspace().choices.settings)
    labels = Labels(cohort.value.labels)
    variables = {name: labels.get_label(name) for name in cohort.value.variables}
    is_adaptive = form["learner"] == "adaptive"
    names = ["learner"] if is_adaptive else ["learner", "risk_index", "measure"]
    with st.container(horizontal=True, vertical_alignment="bottom"):
        for name in names:
            form.render_input(name, width=200)
        if is_adaptive:
            _render_adjustment(form)
        st.space("stretch")
        menu = st.popover("More settings", key="more settings", on_change="rerun")
        button_area = st.container(width=90)
    with st.container():
        if is_adaptive and form["adjust_for"] is not None:
            hint = "None: each variable alone (crude)"
            form.render_multiselect("adjust_for", variables, label="Confounders", placeholder=hint)
    selected = [CHOICES[name][form[name]] for name in names]
    lines = [f"**{choice.label}.** {choice.explanation}" for choice in selected]
    if changes := _describe_menu_changes(form):
        lines.append(f"**Under More settings:** {escape_markdown('; '.join(changes))}")
    st.caption("  \n".join(lines))
    if menu.open:
        with menu, st.container(width=620):
            _render_menu(form, cohort, variables)
            _render_groups(form.values.setdefault("groups", {}), variables, labels)
    return button_area


def _render_adjustment(form: SchemaForm) -> None:
    def set_adjustment(uses_confounders: bool) -> None:
        choices = get_workspace().choices
        if not uses_confounders:
            choices.last_confounders = list(form["adjust_for"] or ())
        form.values["adjust_for"] = choices.last_confounders if uses_confounders else None

    st.selectbox(
        "Adjust for",
        _ADJUSTMENT_LABELS,
        format_func=_ADJUSTMENT_LABELS.__getitem__,
        width=200,
        help="Adjusted for all the others, a variable ranks by what it alone adds. Choose your own"
        " confounders, such as age and sex, to rank each variable adjusted for those only.",
        **bind_value("adjustment", form["adjust_for"] is not None, set_adjustment),
    )


def _list_tuning_parameters(form: SchemaForm) -> list[str]:
    return [name for name, learners in TUNING_PARAMETERS.items() if form["learner"] in learners]


def _describe_menu_changes(form: SchemaForm) -> list[str]:
    """Return the label and value of each setting in the menu that is not at its default."""
    fields = Settings.model_fields
    return [
        f"{fields[name].title}: {format_setting(name, form[name])}"
        for name in (*_MENU_SETTINGS, *_list_tuning_parameters(form))
        if form[name] not in (None, fields[name].default)
    ]


def _render_menu(form: SchemaForm, cohort: Keyed[Cohort], variables: dict[str, str]) -> None:
    strata = get_workspace().get_or_compute(
        "strata", cohort.key, lambda: list_grouping_variables(cohort.value)
    )
    with st.grid(3, wrap=False):
        clock_help = " ".join(f"{label}: {text}" for label, text in CHOICES["clock"].values())
        form.render_input("clock", help=clock_help)
        options = {name: variables.get(name, name) for name in strata}
        form.render_select("strata", options, placeholder="Nothing")
        form.render_input("seed")
        for name in _list_tuning_parameters(form):
            form.render_input(name, placeholder="Automatic")
    form.render_input("rank_history", label="Also rank time of entry and earlier stays")


def _render_groups(groups: dict[str, list[str]], variables: dict[str, str], labels: Labels) -> None:
    def add_group() -> None:
        state = get_session_state()
        if state["group members"]:
            groups[make_group_name(state["group name"], groups)] = state["group members"]
            state["group name"], state["group members"] = "", []
        else:
            st.toast("Choose the group's variables first.")

    def remove_group(name: str) -> None:
        groups.pop(name, None)

    with st.form("group", border=False):
        columns = st.columns([3, 4, 2], vertical_alignment="bottom")
        columns[0].text_input(
            "Name a group",
            placeholder="Such as Comorbidity",
            key="group name",
            help=Settings.model_fields["groups"].description,
        )
        columns[1].multiselect(
            "Its variables", key="group members", **make_option_arguments(variables)
        )
        columns[2].form_submit_button("Add group", on_click=add_group, width="stretch")
    for group, names in groups.items():
        with st.container(horizontal=True, vertical_alignment="center"):
            members = escape_markdown(labels.format_variables(names, 12))
            st.markdown(f"**{escape_markdown(group)}**: {members}", width="stretch")
            st.button("Remove", f"remove {group}", on_click=remove_group, args=(group,))


def make_group_name(typed_name: str, existing_names: Iterable[str]) -> str:
    """Return `typed_name`, numbered if it is empty or among `existing_names`."""
    name, taken = typed_name.strip(), set(existing_names)
    if name and name not in taken:
        return name
    candidates = (f"{name or 'Group'} {number}" for number in count(2 if name else 1))
    return next(candidate for candidate in candidates if candidate not in taken)
