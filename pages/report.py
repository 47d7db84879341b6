"""Report: the files for a reviewer or a manuscript."""

import streamlit as st

from msvi_core.output.methods_text import describe_methods
from pages.components import display, steps
from pages.components.censoring import confirm_censoring
from pages.components.text import escape_markdown
from pages.views import report_contents, report_downloads

display.render_heading("Hand the results over")
cohort, mapping = steps.require_cohort()
result = steps.require_result(cohort)
with st.container():
    confirm_censoring(cohort)
downloads_slot = st.container()
report_contents.render_table1_options(cohort)
with downloads_slot:
    analysis = report_contents.get_complete_analysis(cohort, mapping, result)
    if analysis:
        report_downloads.render_downloads(analysis)
        report_contents.render_omissions(analysis.value)

if analysis:
    report_contents.render_table1_preview(analysis.value)
    if (panel := display.render_panel("Methods text, written from your settings", "methods")).open:
        with panel:
            for paragraph in describe_methods(analysis.value):
                st.markdown(escape_markdown(paragraph))
