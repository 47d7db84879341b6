"""The dashboard's entry point. Start it with `streamlit run app.py`."""

from typing import Any

import streamlit as st
from starlette.middleware import Middleware

from pages.components import display, navigation
from pages.components.connection import connect_workspace
from pages.components.errors import render_error
from pages.components.server import BrowserCookieMiddleware, lifespan
from pages.components.styles import apply_styles
from pages.components.workspace_controls import render_workspace_controls
from pages.session.errors import convert_exception


def main() -> None:
    """Render the selected page for this tab's workspace."""
    apply_styles()
    page = st.navigation(navigation.list_pages(), position="top")
    with st.container(key="connection"):
        if not connect_workspace():
            return
        display.enable_chart_downloads()
    render_workspace_controls(page.title)
    try:
        page.run()
    except Exception as error:
        render_uncaught_error(error)


def render_uncaught_error(error: Exception) -> bool:
    """Report an exception from a page, a callback or a dialog. Returns True: it is handled."""
    with st.container(key=f"page-error-{id(error)}"):
        render_error(convert_exception(error))
    return True


APP_OPTIONS: dict[str, Any] = {
    "lifespan": lifespan,
    "middleware": [Middleware(BrowserCookieMiddleware)],
    "on_script_error": render_uncaught_error,
}
app = st.App(main, **APP_OPTIONS)
