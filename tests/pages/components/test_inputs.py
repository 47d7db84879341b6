from streamlit.testing.v1 import AppTest

from pages.components import inputs
from pages.components.inputs import make_option_arguments


def test_a_short_list_is_whole_and_keeps_a_choice_that_no_longer_fits():
    arguments = make_option_arguments({"a": "First", "b": "Second"}, ["gone"])
    assert [*map(arguments["format_func"], arguments["options"])] == ["First", "Second", "gone"]
    assert not arguments["accept_new_options"]


def test_a_long_list_is_cut_and_takes_typed_names():
    arguments = make_option_arguments([f"gene_{k}" for k in range(20_000)], ["gene_19999"])
    assert len(arguments["options"]) == 501
    assert arguments["options"][-1] == "gene_19999"
    assert arguments["accept_new_options"]


def render_bound_checkbox():
    import streamlit as st

    from pages.components.inputs import bind_value

    model = st.session_state.setdefault("model", {"final": False})
    st.checkbox("Final", **bind_value("final", model["final"], lambda v: model.update(final=v)))


def test_bound_widget_writes_edit_but_not_value_sent_with_fragment_run(monkeypatch):
    app = AppTest.from_function(render_bound_checkbox, default_timeout=120).run()
    app.checkbox[0].check().run()
    assert app.session_state["model"] == {"final": True}
    monkeypatch.setattr(inputs, "is_fragment_run", lambda: True)
    app.checkbox[0].uncheck().run()
    assert app.session_state["model"] == {"final": True}
    assert app.checkbox[0].value
