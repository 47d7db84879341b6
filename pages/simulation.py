"""Simulation: how well each method ranks on known truth, and whether a cohort is big enough."""

import streamlit as st

from pages.components import display
from pages.views.simulation_power import render_power
from pages.views.simulation_study import render_study

st.title("Test the methods on known truth")
display.render_tabs(
    "simulation", {"Simulation study": render_study, "Is my cohort big enough?": render_power}
)
